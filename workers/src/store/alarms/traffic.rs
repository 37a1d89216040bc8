//! What the watches read of live traffic: results as they are stored, and when each rule last matched.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Alarms;
use crate::{
    model::Facts,
    store::{Cursor, Result, StoredFacts, session::time, sql::Sql},
};

/// Leaves out a score whose session, or whose trace in an earlier revision, has had one. Columns
/// are wrapped in expressions, so that each search can use only the index that finds few rows.
const IS_FIRST: [&str; 2] = [
    " AND (session IS NULL OR (SELECT TRUE FROM result_index AS earlier WHERE earlier.session = own.session",
    " AND (revision IS NULL OR (SELECT TRUE FROM result_index AS earlier WHERE earlier.job_id = own.job_id",
];
const IS_EARLIER: &str = " AND earlier.seq + 0 < own.seq AND earlier.rubric || '' = own.rubric
    AND earlier.version = own.version AND earlier.lane = 'live' AND earlier.score IS NOT NULL
    LIMIT 1) IS NULL)";

pub struct LiveScore {
    pub place: Cursor,
    pub rubric: String,
    pub version: u32,
    pub facts: Facts,
}

/// How many of a rubric's live jobs ended in one way.
pub struct Ended {
    /// `None` for one that does not exist.
    pub rubric: Option<String>,
    pub cause: Option<String>,
    pub count: u64,
}

impl Alarms {
    /// Those after `from` and up to `to`, in order, with one for each session.
    pub async fn scores(&self, rubrics: &[&str], [from, to]: [i64; 2]) -> Result<Vec<LiveScore>> {
        if rubrics.is_empty() || from >= to {
            return Ok(Vec::new());
        }
        let sql =
            Sql::new("SELECT seq, rubric, version, substr(facts, 1, 80) FROM result_index AS own")
                .with(" WHERE seq > ", from)
                .with(" AND seq <= ", to)
                .then(" AND lane = 'live' AND score IS NOT NULL AND rubric || ''")
                .among(rubrics, |name| *name);
        let sql = IS_FIRST.into_iter().fold(sql, |sql, search| sql.then(search).then(IS_EARLIER));
        let rows = self.0.reader().await?.rows(sql.then(" ORDER BY seq")).await?;
        let score = |(seq, rubric, version, facts): (i64, String, Option<i64>, Vec<u8>)| {
            let facts = StoredFacts::all(&facts, false).next()?.facts();
            Some(LiveScore { place: Cursor(seq), rubric, version: version? as u32, facts })
        };
        Ok(rows.into_iter().filter_map(score).collect())
    }

    pub async fn endings(&self, [from, to]: [i64; 2]) -> Result<Vec<Ended>> {
        if from >= to {
            return Ok(Vec::new());
        }
        let sql = Sql::new(
            "SELECT CASE WHEN version IS NOT NULL THEN rubric END, cause, COUNT(*) FROM result_index",
        );
        let sql = sql.with(" WHERE seq > ", from).with(" AND seq <= ", to);
        let rows =
            self.0.reader().await?.rows(sql.then(" AND lane = 'live' GROUP BY 1, 2")).await?;
        let ended =
            |(rubric, cause, count): (_, _, i64)| Ended { rubric, cause, count: count as u64 };
        Ok(rows.into_iter().map(ended).collect())
    }

    pub async fn note_matches(&self, rules: &BTreeSet<String>) -> Result<()> {
        let mut session = self.0.writer().await?;
        let now = session.now().await?;
        let sql = Sql::new("INSERT INTO rule_traffic (rule, matched_at)")
            .values(rules.iter().map(|rule| [rule.into(), now.into()]))
            .then(" ON CONFLICT (rule) DO UPDATE SET matched_at = excluded.matched_at");
        session.run(sql).await
    }

    /// By rule.
    pub async fn last_matches(&self) -> Result<BTreeMap<String, Timestamp>> {
        let sql = Sql::new("SELECT rule, matched_at FROM rule_traffic");
        let rows = self.0.reader().await?.rows::<(String, i64)>(sql).await?;
        rows.into_iter().map(|(rule, at)| Ok((rule, time(at)?))).collect()
    }
}
