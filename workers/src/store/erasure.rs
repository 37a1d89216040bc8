//! Deletes results with their samples, cached verdicts, spans and labels. The ledger is not touched.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_core::traffic::SCOPE_TAG;
use serde::Deserialize;

use super::{
    Alarms, Author, Batches, Database, Index, Result, ResultQuery, StoredLabels, audit, batches,
    loose_verdicts::{self, hashes},
    session::Session,
    spans::{Spans, Whose},
    sql::{Sql, runs},
};

const PAGE: usize = 512;

#[derive(Clone)]
pub struct Erasure(Database, Spans, Batches);

#[derive(serde::Serialize)]
pub struct Forgotten {
    #[serde(rename = "forgotten")]
    pub results: u64,
    pub verdicts_without_results: u64,
    pub spans: u64,
    /// Those that were waiting for a batch.
    pub parked_jobs: u64,
    pub labels: u64,
}

/// What erasing reads of a result. One that cannot be read must not hold up the others.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    finished_at: Option<Timestamp>,
    job_id: String,
    session: Option<String>,
    tags: BTreeMap<String, String>,
}

/// Of a session's sample.
#[derive(Default, Deserialize)]
struct Turns {
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    trace_id: Option<String>,
}

impl Outline {
    fn of(result: &str) -> Self {
        serde_json::from_str(result).unwrap_or_default()
    }
}

impl Erasure {
    pub(super) fn new(database: Database, spans: Spans, batches: Batches) -> Self {
        Self(database, spans, batches)
    }

    /// Deletes what is older than `age`, and says how many results that was.
    pub async fn prune(&self, age: Duration) -> Result<u64> {
        self.1.expire(Some(age)).await?;
        // Its user may have no rights on these tables, and then has put nothing there.
        let _ = self.2.sweep(Some(age)).await;
        let now = self.0.reader().await?.now().await?;
        let (now, cutoff, mut erased) = (now.as_millisecond(), (now - age).as_millisecond(), 0);
        loop {
            // Read before the results, which give a date to those of their verdicts that have none.
            let sql = Sql::new(
                "SELECT content_hash FROM verdicts WHERE made_at < $1 ORDER BY made_at LIMIT $2",
            );
            let due: Vec<(Vec<u8>,)> =
                self.0.reader().await?.rows(sql.bind(cutoff).bind(PAGE as i64)).await?;
            erased += self.prune_results(now, cutoff).await?;
            if !due.is_empty() {
                let mut transaction = self.0.transaction().await?.patient();
                delete_verdicts(&mut transaction, due.iter().map(|row| &row.0[..]), cutoff).await?;
                transaction.commit().await?;
            }
            if due.len() < PAGE {
                return Ok(erased);
            }
        }
    }

    /// Each row that is due is deleted or given its true date, so none is met twice.
    async fn prune_results(&self, now: i64, cutoff: i64) -> Result<u64> {
        let mut erased = 0;
        loop {
            let sql = Sql::new(
                "SELECT seq, finished_at, result, verdicts FROM results
                 WHERE finished_at < $1 ORDER BY finished_at LIMIT $2",
            );
            let due: Vec<(i64, i64, String, Option<Vec<u8>>)> =
                self.0.reader().await?.rows(sql.bind(cutoff).bind(PAGE as i64)).await?;
            let (mut old, mut young, mut young_verdicts) = (Vec::new(), Vec::new(), Vec::new());
            for (seq, dated, result, verdicts) in &due {
                let own = Outline::of(result).finished_at.map(Timestamp::as_millisecond);
                match own.unwrap_or(if *dated == 0 { now } else { *dated }) {
                    finished_at if finished_at < cutoff => old.push(*seq),
                    finished_at => {
                        young.push([*seq, finished_at]);
                        young_verdicts.extend(hashes(verdicts));
                    }
                }
            }
            erased += self.erase(&old, cutoff).await?.len() as u64;
            self.date(&young, young_verdicts, now).await?;
            if due.len() < PAGE {
                return Ok(erased);
            }
        }
    }

    /// Gives each `[seq, finished_at]` its time, and the verdicts that have none the time `now`.
    async fn date(&self, results: &[[i64; 2]], mut verdicts: Vec<&[u8]>, now: i64) -> Result<()> {
        if results.is_empty() {
            return Ok(());
        }
        verdicts.sort_unstable();
        let mut transaction = self.0.transaction().await?.patient();
        for run in runs(&verdicts) {
            let sql =
                Sql::new("UPDATE verdicts SET made_at = $1 WHERE made_at = 0 AND content_hash IN");
            transaction.run(sql.bind(now).list(run.iter().copied())).await?;
        }
        for run in runs(results) {
            let sql = Sql::new("WITH dates (dated_seq, moment) AS (")
                .values(run.iter().map(|row| row.map(Into::into)))
                .then(") UPDATE results SET finished_at = moment FROM dates WHERE seq = dated_seq");
            transaction.run(sql).await?;
        }
        transaction.commit().await
    }

    /// Deletes the results that match any of `queries`, and every verdict that no result names.
    /// `what` goes to the audit trail, with the number of results.
    pub async fn forget(
        &self,
        mut queries: Vec<ResultQuery>,
        what: &str,
        by: &Author,
    ) -> Result<Forgotten> {
        let (index, mut verdicts_without_results) = (Index(self.0.clone()), 0);
        index.catch_up().await?;
        let (mut whose, mut sessions) = (Whose::default(), BTreeSet::new());
        whose.sessions.extend(queries.iter().filter_map(|query| query.job_id.clone()));
        let named = self.1.traces_of(whose.sessions.iter()).await?;
        for query in queries.iter().filter(|query| !query.tags.is_empty()) {
            whose.traces.extend(self.1.tagged(&query.tags).await?);
        }
        let of_trace =
            |id| ResultQuery { tags: vec![("trace_id".to_owned(), id)], ..ResultQuery::default() };
        queries.extend(named.into_iter().map(of_trace));
        let asked = queries.clone();
        self.2.sweep(None).await?;
        let alarms = Alarms(self.0.clone());
        let evidence = alarms.all().await?.into_iter().filter_map(|alarm| alarm.evidence);
        let linked = BTreeSet::from_iter(evidence.flat_map(|it| it.samples).map(|it| it.job_id));
        let mut unlinked = BTreeSet::new();
        let mut results = self
            .erase_matches(queries, &mut |Outline { job_id, session, mut tags, .. }| {
                unlinked.extend(linked.get(&job_id));
                match tags.get(SCOPE_TAG).map(String::as_str) {
                    Some("session") => drop(whose.sessions.insert(job_id)),
                    Some(_) => sessions.extend(session),
                    None => {}
                }
                whose.traces.extend(tags.remove("trace_id"));
            })
            .await?;
        // A session's sample has the text of each of its traces.
        let (spans, of_traces) = self.1.forget(whose).await?;
        let whole = |id: &String| ResultQuery {
            tags: vec![(SCOPE_TAG.into(), "session".into())],
            ..ResultQuery::of_job(id)
        };
        results +=
            self.erase_matches(sessions.union(&of_traces).map(whole).collect(), &mut drop).await?;
        let is_meant = |job_id: &String, tags: &BTreeMap<String, String>| {
            let matches = |query: &ResultQuery| {
                query.job_id.as_ref().is_none_or(|id| id == job_id)
                    && query.tags.iter().all(|(name, value)| tags.get(name) == Some(value))
            };
            let is_a_session = tags.get(SCOPE_TAG).is_some_and(|scope| scope == "session");
            asked.iter().any(matches)
                || (is_a_session && (sessions.contains(job_id) || of_traces.contains(job_id)))
        };
        alarms.forget(|id, tags| unlinked.contains(id) || is_meant(id, tags)).await?;
        let parked_jobs =
            self.2.forget(&|job: &batches::Whose| is_meant(&job.job_id, &job.tags)).await?;
        // A labelled sample may have outlived the spans that tie a session to its traces.
        let named: BTreeSet<_> = asked.iter().filter_map(|query| query.job_id.as_deref()).collect();
        let mut is_labelled = |result: &str, job: Option<&str>| {
            let Outline { job_id, tags, session, .. } = Outline::of(result);
            let Turns { turns } =
                job.and_then(|job| serde_json::from_str(job).ok()).unwrap_or_default();
            let of_session = session.filter(|_| tags.contains_key(SCOPE_TAG));
            let traces = turns.into_iter().filter_map(|turn| turn.trace_id);
            let mut wholes = traces.chain(tags.get("trace_id").cloned()).chain(of_session);
            is_meant(&job_id, &tags) || wholes.any(|id| named.contains(&*id))
        };
        let labels = StoredLabels(self.0.clone()).forget(&mut is_labelled).await?;
        let mut page = loose_verdicts::after(&self.0, &[]).await?;
        while let Some(last) = page.last() {
            // A result may have named some of them since.
            index.apply_changes().await?;
            let mut transaction = self.0.transaction().await?.patient();
            let loose =
                loose_verdicts::remove(&mut transaction, page.iter().map(Vec::as_slice).collect())
                    .await?;
            verdicts_without_results +=
                delete_verdicts(&mut transaction, loose.iter().map(Vec::as_slice), i64::MAX)
                    .await?;
            transaction.commit().await?;
            page = loose_verdicts::after(&self.0, last).await?;
        }
        audit::commit(self.0.locked().await?, format!("forget {what} (results: {results})"), by)
            .await?;
        if let Database::Sqlite { .. } = self.0 {
            self.0.writer().await?.run(Sql::new("PRAGMA wal_checkpoint(TRUNCATE)")).await?;
        }
        Ok(Forgotten { results, verdicts_without_results, spans, parked_jobs, labels })
    }

    /// Says how many that was.
    async fn erase_matches(
        &self,
        queries: Vec<ResultQuery>,
        visit: &mut (dyn FnMut(Outline) + Send),
    ) -> Result<u64> {
        let (index, mut count) = (Index(self.0.clone()), 0);
        for query in queries {
            let mut pages = index.find(ResultQuery { with_replaced: true, ..query }, PAGE);
            while let Some(page) = pages.try_next().await? {
                let erased =
                    self.erase(&page.iter().map(|it| it.0).collect::<Vec<_>>(), i64::MAX).await?;
                count += erased.len() as u64;
                erased.iter().for_each(|result| visit(Outline::of(result)));
            }
        }
        Ok(count)
    }

    /// Spares a result that has been written again since, and so is not from `before` any more.
    /// Returns those that it deleted.
    async fn erase(&self, seqs: &[i64], before: i64) -> Result<Vec<String>> {
        if seqs.is_empty() {
            return Ok(Vec::new());
        }
        let mut transaction = self.0.transaction().await?.patient();
        let mut erased = Vec::<(i64, Option<Vec<u8>>, String)>::new();
        for run in runs(seqs) {
            let sql = Sql::new("DELETE FROM results WHERE finished_at < $1 AND seq IN");
            let sql =
                sql.bind(before).list(run.iter().copied()).then(" RETURNING seq, verdicts, result");
            erased.extend(transaction.rows(sql).await?);
        }
        for run in runs(&erased) {
            let sql = Sql::new("DELETE FROM samples WHERE result_seq IN");
            transaction.run(sql.list(run.iter().map(|row| row.0))).await?;
        }
        let verdicts: Vec<_> = erased.iter().flat_map(|row| hashes(&row.1)).collect();
        delete_verdicts(&mut transaction, verdicts, i64::MAX).await?;
        transaction.commit().await?;
        Index(self.0.clone())
            .apply_changes()
            .await
            .map(|()| erased.into_iter().map(|row| row.2).collect())
    }
}

/// Deletes those of `hashes` that were made before `before`, and says how many that was.
async fn delete_verdicts(
    transaction: &mut Session,
    hashes: impl IntoIterator<Item = &[u8]>,
    before: i64,
) -> Result<u64> {
    let (mut hashes, mut deleted) = (Vec::from_iter(hashes), Vec::<(Vec<u8>,)>::new());
    hashes.sort_unstable();
    for run in runs(&hashes) {
        let sql = Sql::new("DELETE FROM verdicts WHERE made_at < $1 AND content_hash IN");
        let sql = sql.bind(before).list(run.iter().copied()).then(" RETURNING content_hash");
        deleted.extend(transaction.rows(sql).await?);
    }
    loose_verdicts::remove(transaction, deleted.iter().map(|row| &row.0[..]).collect()).await?;
    Ok(deleted.len() as u64)
}
