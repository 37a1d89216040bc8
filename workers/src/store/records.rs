//! Verdicts, results and the samples behind them.

use std::collections::{HashMap, HashSet};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use juror_core::{Digest, Job, JobResult, RubricRef, Status, Verdict};

use super::{
    Database, Result, StoreError,
    batch::Batcher,
    session::Session,
    sql::{Sql, runs},
};

#[derive(Clone)]
pub struct Records {
    database: Database,
    verdicts: Batcher<Digest, Option<String>>,
    scored: Batcher<String, Option<String>>,
    /// Answers a result with the scored one that already has its id, if there is one.
    writes: Batcher<Write, Option<String>>,
}

#[derive(Clone)]
enum Write {
    Verdict { content_hash: Digest, verdict: String },
    Result(ResultRow),
    Nothing,
}

#[derive(Clone)]
struct ResultRow {
    id: String,
    job_id: String,
    rubric: Option<String>,
    version: Option<u32>,
    status: Status,
    result: String,
    job: Option<String>,
}

/// Which results to list. A field that is `None` matches all.
#[derive(Default)]
pub struct Filter {
    pub rubric: Option<String>,
    pub version: Option<u32>,
    pub status: Option<Status>,
    pub job_id: Option<String>,
    pub with_samples: bool,
}

impl Filter {
    pub fn of(rubric: Option<&RubricRef>) -> Self {
        let version = rubric.and_then(|rubric| rubric.version);
        Self { rubric: rubric.map(|rubric| rubric.name.clone()), version, ..Self::default() }
    }
}

impl Records {
    pub(super) fn new(database: Database) -> Self {
        let [for_verdicts, for_scored, for_writes] = [(); 3].map(|()| database.clone());
        Self {
            database,
            verdicts: Batcher::spawn(move |hashes| find_verdicts(for_verdicts.clone(), hashes)),
            scored: Batcher::spawn(move |ids| find_scored(for_scored.clone(), ids)),
            writes: Batcher::spawn(move |writes| write(for_writes.clone(), writes)),
        }
    }

    pub async fn verdict(&self, content_hash: Digest) -> Result<Option<Verdict>> {
        parse(self.verdicts.ask(content_hash).await?)
    }

    /// The verdict is committed with the next result that is saved, or before it.
    pub fn keep_verdict(&self, content_hash: Digest, verdict: &Verdict) {
        let verdict = serde_json::to_string(verdict).expect("a verdict serialises");
        self.writes.tell(Write::Verdict { content_hash, verdict });
    }

    /// The `scored` result with this id.
    pub async fn scored(&self, id: &str) -> Result<Option<JobResult>> {
        parse(self.scored.ask(id.to_owned()).await?)
    }

    /// Stores `result`, in place of an error or a skip with its id. If a `scored` result has the
    /// id, that one stands and is returned.
    pub async fn save(&self, result: &JobResult, job: Option<&Job>) -> Result<Option<JobResult>> {
        let row = ResultRow {
            id: result.id.clone(),
            job_id: result.job_id.clone(),
            rubric: result.rubric.name.clone(),
            version: result.rubric.version,
            status: result.status,
            result: serde_json::to_string(result)?,
            job: job.map(Job::encode),
        };
        parse(self.writes.ask(Write::Result(row)).await?)
    }

    /// Results, oldest first, each with its job if the filter asks for that.
    pub fn list(
        &self,
        filter: Filter,
    ) -> impl Stream<Item = Result<(JobResult, Option<serde_json::Value>)>> {
        self.rows(filter).map(|row| {
            let (result, job) = row?;
            Ok((serde_json::from_str(&result)?, parse(job)?))
        })
    }

    /// The same, as JSON.
    pub fn rows(&self, filter: Filter) -> impl Stream<Item = Result<(String, Option<String>)>> {
        let pages = stream::try_unfold((filter, 0), async |(filter, after)| {
            let rows = self.page(&filter, after).await?;
            Ok::<_, StoreError>(rows.last().map(|row| row.0).map(|last| (rows, (filter, last))))
        });
        let rows =
            pages.map_ok(|rows| stream::iter(rows).map(|(_, result, job)| Ok((result, job))));
        rows.try_flatten().boxed()
    }

    /// The job behind a result.
    pub async fn job_of(&self, id: &str) -> Result<Option<serde_json::Value>> {
        let sql =
            Sql::new("SELECT job FROM samples JOIN results ON seq = result_seq WHERE id = $1");
        let row = self.database.reader().await?.row::<(String,)>(sql.bind(id)).await?;
        parse(row.map(|(job,)| job))
    }

    /// In pages, so that a slow reader keeps no statement open.
    async fn page(
        &self,
        filter: &Filter,
        after: i64,
    ) -> Result<Vec<(i64, String, Option<String>)>> {
        let sql = Sql::new(
            "SELECT seq, result,
                    CASE WHEN $5 THEN (SELECT job FROM samples WHERE result_seq = seq) END
             FROM results
             WHERE seq > $6 AND ($1 IS NULL OR rubric = $1) AND ($2 IS NULL OR version = $2)
               AND ($3 IS NULL OR status = $3) AND ($4 IS NULL OR job_id = $4)
             ORDER BY seq LIMIT $7",
        )
        .bind(filter.rubric.as_deref())
        .bind(filter.version)
        .bind(filter.status.map(Status::as_str))
        .bind(filter.job_id.as_deref().map(str::as_bytes))
        .bind(filter.with_samples)
        .bind(after)
        .bind(if filter.with_samples { 64_i64 } else { 1024 });
        self.database.reader().await?.patient().rows(sql).await
    }

    pub(super) async fn flush(&self) {
        let _ = self.writes.ask(Write::Nothing).await;
    }
}

fn parse<T: serde::de::DeserializeOwned>(json: Option<String>) -> Result<Option<T>> {
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}

async fn find_verdicts(database: Database, hashes: Vec<Digest>) -> Result<Vec<Option<String>>> {
    let mut session = database.reader().await?;
    let mut found = HashMap::new();
    for run in runs(&hashes) {
        let sql = Sql::new("SELECT content_hash, verdict FROM verdicts WHERE content_hash IN");
        let sql = sql.list(run.iter().map(Digest::as_bytes));
        found.extend(session.rows::<(Vec<u8>, String)>(sql).await?);
    }
    Ok(hashes.iter().map(|hash| found.get(hash.as_bytes()).cloned()).collect())
}

async fn find_scored(database: Database, ids: Vec<String>) -> Result<Vec<Option<String>>> {
    let found = scored_by_id(&mut database.reader().await?, &ids).await?;
    Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
}

async fn scored_by_id(session: &mut Session, ids: &[String]) -> Result<HashMap<String, String>> {
    let mut found = HashMap::new();
    for run in runs(ids) {
        let sql = Sql::new("SELECT id, result FROM results WHERE status = 'scored' AND id IN");
        found.extend(session.rows::<(String, String)>(sql.list(run)).await?);
    }
    Ok(found)
}

async fn write(database: Database, writes: Vec<Write>) -> Result<Vec<Option<String>>> {
    let (mut verdicts, mut results) = (Vec::new(), Vec::new());
    for write in &writes {
        match write {
            Write::Verdict { content_hash, verdict } => verdicts.push((content_hash, verdict)),
            Write::Result(row) => results.push(row),
            Write::Nothing => {}
        }
    }
    // One row per id, and a scored one if there is any. Its twins are told what stands.
    let scored: HashSet<_> =
        results.iter().filter(|row| row.status == Status::Scored).map(|row| &row.id).collect();
    let mut seen = HashSet::new();
    let mut chosen = results.clone();
    chosen.retain(|row| {
        (row.status == Status::Scored || !scored.contains(&row.id)) && seen.insert(&row.id)
    });

    // Processes that lock rows in one order cannot deadlock.
    chosen.sort_unstable_by_key(|row| &row.id);
    verdicts.sort_by_key(|(content_hash, _)| content_hash.as_bytes());

    let mut transaction = database.transaction().await?;
    insert_verdicts(&mut transaction, &verdicts).await?;
    let written = insert_results(&mut transaction, &chosen).await?;
    let mut outranked = Vec::new();
    if written < results.len() {
        outranked.extend(results.iter().map(|row| row.id.clone()));
    }
    let standing = scored_by_id(&mut transaction, &outranked).await?;
    transaction.commit().await?;

    let answer = |write: &Write| match write {
        Write::Result(row) => standing.get(&row.id).filter(|other| **other != row.result).cloned(),
        Write::Verdict { .. } | Write::Nothing => None,
    };
    Ok(writes.iter().map(answer).collect())
}

async fn insert_verdicts(session: &mut Session, verdicts: &[(&Digest, &String)]) -> Result<()> {
    for run in runs(verdicts) {
        let rows = run.iter().map(|&(hash, verdict)| [hash.as_bytes().into(), verdict.into()]);
        let sql = Sql::new("INSERT INTO verdicts (content_hash, verdict)").values(rows);
        session.run(sql.then(" ON CONFLICT DO NOTHING")).await?;
    }
    Ok(())
}

/// Returns how many were written.
async fn insert_results(session: &mut Session, results: &[&ResultRow]) -> Result<usize> {
    let mut written = HashMap::new();
    for run in runs(results) {
        let rows =
            run.iter().map(|ResultRow { id, job_id, rubric, version, status, result, .. }| {
                let (job_id, rubric) = (job_id.as_bytes().into(), rubric.as_deref().into());
                [
                    id.into(),
                    job_id,
                    rubric,
                    (*version).into(),
                    status.as_str().into(),
                    result.into(),
                ]
            });
        let sql = Sql::new("INSERT INTO results (id, job_id, rubric, version, status, result)");
        let sql = sql.values(rows).then(
            " ON CONFLICT (id) DO UPDATE SET status = excluded.status, result = excluded.result
              WHERE results.status <> 'scored' RETURNING id, seq",
        );
        written.extend(session.rows::<(String, i64)>(sql).await?);
    }
    let samples: Vec<_> = results
        .iter()
        .filter_map(|row| Some((*written.get(&row.id)?, row.job.as_ref()?)))
        .collect();
    for run in runs(&samples) {
        let rows = run.iter().map(|&(seq, job)| [seq.into(), job.into()]);
        let sql = Sql::new("INSERT INTO samples (result_seq, job)").values(rows);
        let sql = sql.then(" ON CONFLICT (result_seq) DO UPDATE SET job = excluded.job");
        session.run(sql).await?;
    }
    Ok(written.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::tests::{Scratch, on_both_stores};

    fn result(status: &str, reason: &str) -> JobResult {
        let result = json!({
            "id": "r", "job_id": "j\0", "rubric": {}, "lane": "live", "status": status,
            "reason": reason, "cached": false, "cost_usd": 0.000412, "sample_rate": 1.0,
            "usage": juror_core::Usage::default(), "attempts": 1, "tags": {},
            "received_at": "2026-12-01T10:00:00Z", "finished_at": "2026-12-01T10:00:00Z",
        });
        serde_json::from_value(result).unwrap()
    }

    on_both_stores!(
        a_success_replaces_a_failure_and_then_stands,
        twins_in_one_batch_agree_on_the_scored_result,
        processes_that_save_the_same_ids_at_once_agree,
    );

    async fn a_success_replaces_a_failure_and_then_stands(scratch: Scratch) {
        let store = scratch.open().await;
        let (records, first) = (&store.records, result("scored", "first \0 😀"));
        assert_eq!(records.save(&result("error", ""), None).await.unwrap(), None);
        assert_eq!(records.scored("r").await.unwrap(), None);
        assert_eq!(records.save(&first, None).await.unwrap(), None);
        for later in [result("scored", "second"), result("skipped", "")] {
            assert_eq!(records.save(&later, None).await.unwrap().as_ref(), Some(&first));
        }
        assert_eq!(records.scored("r").await.unwrap(), Some(first));
    }

    async fn processes_that_save_the_same_ids_at_once_agree(scratch: Scratch) {
        let process = async |seed: u64| {
            let (store, own) = (scratch.open().await, result("scored", &seed.to_string()));
            let mut twins: Vec<_> =
                (0..1100).map(|id| JobResult { id: id.to_string(), ..own.clone() }).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut twins);
            let saves = twins.iter().map(async |twin| {
                let standing = store.records.save(twin, None).await.unwrap();
                (twin.id.clone(), standing.unwrap_or(twin.clone()))
            });
            futures_util::future::join_all(saves).await.into_iter().collect::<HashMap<_, _>>()
        };
        let (first, second) = tokio::join!(process(1), process(2));
        assert!(first == second);

        let job_id = Some("j\0".to_owned());
        let all = Filter { job_id, ..Filter::default() };
        let store = scratch.open().await;
        let listed: Vec<_> = store.records.list(all).try_collect().await.unwrap();
        assert_eq!(listed.len(), 1100);
        assert!(listed.iter().all(|(result, _)| *result == first[&result.id]));
    }

    async fn twins_in_one_batch_agree_on_the_scored_result(scratch: Scratch) {
        let store = scratch.open().await;
        let twins = [result("error", ""), result("scored", "first"), result("scored", "second")];
        let saves = twins.iter().map(|twin| store.records.save(twin, None));
        let standing = futures_util::future::try_join_all(saves).await.unwrap();
        assert_eq!(standing, [Some(twins[1].clone()), None, Some(twins[1].clone())]);
    }
}
