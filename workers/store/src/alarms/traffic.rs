//! What the watches read of live traffic: results as they are stored, and when each rule last matched.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use juror_base::model::Facts;
use juror_core::{CauseKind, Slice, SliceKind, sampling::Inclusion, tags::ALWAYS_TAG};

use super::Alarms;
use crate::{
    Cursor, Result, StoredFacts,
    db::{session::time, sql::Sql},
    results::{
        index::entry::{WITHOUT_TAGS, packed_keys},
        query::IS_TRAFFIC,
    },
};

/// Leaves out a later revision of a trace, unless it has the trace's first score. Columns are
/// wrapped in expressions, so that the search can use only the index by job id.
const IS_FIRST_REVISION: &str = " AND (revision IS NULL OR (
    SELECT TRUE FROM result_index AS earlier WHERE earlier.job_id = own.job_id
    AND earlier.seq + 0 < own.seq AND earlier.rubric || '' = own.rubric AND earlier.lane = 'live'
    AND COALESCE(earlier.cause, '') NOT IN ('sampled_out', 'not_applicable', 'replaced')
    AND (earlier.score IS NOT NULL OR own.score IS NULL) LIMIT 1) IS NULL)";

/// What a watch needs of one result from live traffic.
pub struct LiveResult {
    pub cursor: Cursor,
    pub rubric: String,
    pub version: u32,
    pub cause: Option<CauseKind>,
    /// Whether the judge scored a sample that Juror had shortened.
    pub is_cut: bool,
    pub facts: Facts,
}

/// How many of a rubric's live jobs ended in one way.
pub struct Ended {
    /// The rubric's name, or `None` if the jobs named a rubric that does not exist.
    pub rubric: Option<String>,
    pub cause: Option<String>,
    pub count: u64,
    pub earliest_sample: Option<Timestamp>,
}

impl Alarms {
    /// Whether the index still lacks results that an earlier release stored.
    pub async fn is_index_refilling(&self) -> Result<bool> {
        let sql = Sql::new("SELECT last FROM index_backlog WHERE done < last");
        Ok(self.0.reader().await?.row::<(i64,)>(sql).await?.is_some())
    }

    /// Reads the live results of these rubrics whose `seq` is above `from` and at most `to`, in
    /// order. It leaves out those that late feedback added, for which drawn ones have stood.
    pub async fn live_results(
        &self,
        rubrics: &[&str],
        from: i64,
        to: i64,
    ) -> Result<Vec<LiveResult>> {
        type Row = (i64, String, Option<i64>, Option<String>, Option<i64>, Vec<u8>);
        if rubrics.is_empty() || from >= to {
            return Ok(Vec::new());
        }
        let added_late = Slice {
            kind: SliceKind::Tag(ALWAYS_TAG.to_owned()),
            value: Inclusion::AddedLate.as_str().to_owned(),
        };
        let sql = Sql::new("SELECT seq, rubric, version, cause, score, ")
            .then(WITHOUT_TAGS)
            .then(" FROM result_index AS own")
            .with(" WHERE seq > ", from)
            .with(" AND seq <= ", to)
            .then(" AND lane = 'live' AND rubric || ''")
            .among(rubrics, |name| *name)
            .then(IS_TRAFFIC)
            .with(" AND instr(result_facts, ", packed_keys(&added_late))
            .then(") = 0")
            .then(IS_FIRST_REVISION);
        let rows = self.0.reader().await?.rows(sql.then(" ORDER BY seq")).await?;
        let result = |(seq, rubric, version, cause, score, facts): Row| {
            let facts = StoredFacts::all(&facts, false).next()?.facts();
            Some(LiveResult {
                cursor: Cursor(seq),
                rubric,
                version: version? as u32,
                cause: CauseKind::ALL.into_iter().find(|it| Some(it.as_str()) == cause.as_deref()),
                is_cut: score.is_some() && facts.score.is_none(),
                facts,
            })
        };
        Ok(rows.into_iter().filter_map(result).collect())
    }

    /// Finds the earliest sample time among a rubric's live results from `first` on. An alarm's
    /// `--since` needs it, since a late trace has a time long before its arrival.
    pub async fn earliest_sample(&self, rubric: &str, first: Cursor) -> Result<Option<Timestamp>> {
        let sql = Sql::new("SELECT MIN(sampled_at + 0) FROM result_index")
            .with(" WHERE seq >= ", first.0)
            .with(" AND lane = 'live' AND rubric || '' = ", rubric)
            .then(IS_TRAFFIC);
        let row: Option<(Option<i64>,)> = self.0.reader().await?.row(sql).await?;
        Ok(row.and_then(|(time,)| sample_time(time)))
    }

    /// Counts the live results whose `seq` is above `from` and at most `to`, by rubric and cause.
    pub async fn endings(&self, from: i64, to: i64) -> Result<Vec<Ended>> {
        if from >= to {
            return Ok(Vec::new());
        }
        let sql = Sql::new(
            "SELECT CASE WHEN version IS NOT NULL THEN rubric END, cause, COUNT(*), MIN(sampled_at)
             FROM result_index",
        );
        let sql = sql.with(" WHERE seq > ", from).with(" AND seq <= ", to);
        let rows =
            self.0.reader().await?.rows(sql.then(" AND lane = 'live' GROUP BY 1, 2")).await?;
        let ended = |(rubric, cause, count, earliest): (_, _, i64, _)| Ended {
            rubric,
            cause,
            count: count as u64,
            earliest_sample: sample_time(earliest),
        };
        Ok(rows.into_iter().map(ended).collect())
    }

    /// Records that these rules have just matched traffic. There must be at least one.
    pub async fn note_matches(&self, rules: &BTreeSet<String>) -> Result<()> {
        let mut session = self.0.writer().await?;
        let now = session.now().await?;
        let sql = Sql::new("INSERT INTO rule_traffic (rule, matched_at)")
            .values(rules.iter().map(|rule| [rule.into(), now.into()]))
            .then(" ON CONFLICT (rule) DO UPDATE SET matched_at = excluded.matched_at");
        session.run(sql).await
    }

    /// Returns when each rule last matched traffic, by the rule's name.
    pub async fn last_matches(&self) -> Result<BTreeMap<String, Timestamp>> {
        let sql = Sql::new("SELECT rule, matched_at FROM rule_traffic");
        let rows = self.0.reader().await?.rows::<(String, i64)>(sql).await?;
        rows.into_iter().map(|(rule, at)| Ok((rule, time(at)?))).collect()
    }
}

fn sample_time(microseconds: Option<i64>) -> Option<Timestamp> {
    Timestamp::from_microsecond(microseconds?).ok()
}
