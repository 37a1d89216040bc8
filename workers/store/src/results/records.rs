//! Writes results, with their samples and the judges' verdicts, and looks them up by key. All of
//! this is on a job's path, so it goes through group commits.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use juror_base::model::JobKeys;
use juror_core::{Answer, Digest, Job, JobResult, Status, Usd};

use super::{
    index::entry::{self, Entry},
    loose_verdicts,
};
use crate::{
    Database, Forgettings, Index, Result,
    db::{
        group_commit::GroupCommit,
        session::Session,
        sql::{MOST_KEYS, Sql},
    },
};

/// Limits the search for earlier samples, in case an application gives all its jobs one id.
const MOST_EARLIER_SAMPLES: i64 = 16;

/// The stored results, their samples, and the cache of verdicts.
#[derive(Clone)]
pub struct Records {
    pub(super) database: Database,
    pub(super) index: Index,
    pub forgettings: Forgettings,
    /// Looks up a verdict's JSON and its cost in nano-dollars.
    verdicts: GroupCommit<Digest, Option<(String, i64)>>,
    /// Looks up a result's JSON by its id.
    results: GroupCommit<String, Option<String>>,
    /// Writes rows. The answer for a result is the JSON of a scored result that has its id already,
    /// if there is one.
    writes: GroupCommit<Write, Option<String>>,
}

/// The job that a verdict or a result is for. Neither is written if the job has been forgotten.
#[derive(Clone, Default)]
pub struct Asker {
    pub keys: JobKeys,
    pub received_at: Timestamp,
}

#[derive(Clone)]
enum Write {
    Verdict(VerdictRow),
    Result(ResultRow),
    /// Writes nothing, so that its caller can wait for all that was queued before it.
    Nothing,
}

#[derive(Clone)]
struct VerdictRow {
    content_hash: Digest,
    verdict: String,
    cost: Usd,
    /// What the judge wrote, as a JSON string, in which a NUL is safe.
    reply: Option<String>,
    asker: Asker,
}

#[derive(Clone)]
struct ResultRow {
    id: String,
    asker: Asker,
    rubric: Option<String>,
    version: Option<u32>,
    status: Status,
    result: String,
    job: Option<String>,
    /// The content hashes of the result's verdicts, one after another.
    verdicts: Vec<u8>,
    finished_at: Timestamp,
    entry: Entry,
}

impl Records {
    pub(crate) fn new(database: Database, forgettings: Forgettings) -> Self {
        let [for_verdicts, for_results, for_writes] = [(); 3].map(|()| database.clone());
        Self {
            index: Index(database.clone()),
            database,
            forgettings: forgettings.clone(),
            verdicts: GroupCommit::spawn(move |hashes| find_verdicts(for_verdicts.clone(), hashes)),
            results: GroupCommit::spawn(move |ids| find_results(for_results.clone(), ids)),
            writes: GroupCommit::spawn(move |writes| {
                write(for_writes.clone(), forgettings.clone(), writes)
            }),
        }
    }

    /// Looks up a cached verdict, with what its call cost.
    pub async fn verdict(&self, content_hash: Digest) -> Result<Option<(Answer, Usd)>> {
        let Some((json, nanos)) = self.verdicts.ask(content_hash).await? else { return Ok(None) };
        Ok(Some((serde_json::from_str(&json)?, Usd::from_nanos(nanos as u64))))
    }

    /// Queues a verdict, which is committed no later than the next result that is saved. The
    /// returned future is ready after the first try at writing it, and may be dropped unpolled.
    pub fn keep_verdict(
        &self,
        content_hash: Digest,
        (verdict, cost): &(Answer, Usd),
        reply: Option<String>,
        asker: Asker,
    ) -> impl Future<Output = ()> + use<> {
        let verdict = serde_json::to_string(verdict).expect("a verdict serialises");
        let kept = self.writes.enqueue_and_wait(Write::Verdict(VerdictRow {
            content_hash,
            verdict,
            cost: *cost,
            reply: reply.map(|text| serde_json::Value::from(text).to_string()),
            asker,
        }));
        // The group commit logs a failure, and tries the write again.
        async { drop(kept.await) }
    }

    pub async fn result(&self, id: &str) -> Result<Option<JobResult>> {
        parse(self.results.ask(id.to_owned()).await?)
    }

    /// Returns the first few results of a job id, each as JSON with its job. The copies that labels
    /// keep come first.
    pub async fn earlier_samples(&self, job_id: &str) -> Result<Vec<(String, Option<String>)>> {
        let sql = Sql::new(
            "SELECT result, job FROM (
                 SELECT 0 AS ordinal, result, job FROM labelled_samples WHERE job_id = ",
        );
        let sql = sql.with("", entry::indexed(job_id)).with(
            " UNION ALL SELECT seq, result, job FROM result_index JOIN results USING (seq)
                 LEFT JOIN samples ON result_seq = seq WHERE result_index.job_id = ",
            entry::indexed(job_id),
        );
        let sql = sql.with(") AS earlier ORDER BY ordinal LIMIT ", MOST_EARLIER_SAMPLES);
        self.database.reader().await?.rows(sql).await
    }

    /// Stores `result`, replacing any error or skip with its id. A score never changes, so if a
    /// scored result has the id already, that result stays and is returned.
    pub async fn save(
        &self,
        result: &JobResult,
        job: Option<&Job>,
        verdicts: &[Digest],
    ) -> Result<Option<JobResult>> {
        let row = ResultRow {
            id: result.id.clone(),
            asker: Asker { keys: result.into(), received_at: result.received_at },
            rubric: result.rubric.name.clone(),
            version: result.rubric.version,
            status: result.status,
            result: serde_json::to_string(result)?,
            job: job.map(Job::encode),
            verdicts: verdicts.iter().flat_map(Digest::as_bytes).copied().collect(),
            finished_at: result.finished_at,
            entry: Entry::of(result),
        };
        parse(self.writes.ask(Write::Result(row)).await?)
    }

    /// Waits for one try at all the writes that have been queued.
    pub async fn flush(&self) {
        if let Err(error) = self.writes.ask(Write::Nothing).await {
            tracing::debug!("the verdicts that were queued may not be stored: {error}");
        }
    }
}

/// Parses a column of JSON that may be null.
pub(crate) fn parse<T: serde::de::DeserializeOwned>(json: Option<String>) -> Result<Option<T>> {
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}

async fn find_verdicts(
    database: Database,
    hashes: Vec<Digest>,
) -> Result<Vec<Option<(String, i64)>>> {
    let mut session = database.reader().await?;
    let mut found = HashMap::new();
    for run in hashes.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT content_hash, verdict, nanos FROM verdicts WHERE content_hash");
        let sql = sql.among(run, Digest::as_bytes);
        let rows = session.rows::<(Vec<u8>, String, i64)>(sql).await?;
        found.extend(rows.into_iter().map(|(hash, verdict, nanos)| (hash, (verdict, nanos))));
    }
    Ok(hashes.iter().map(|hash| found.get(hash.as_bytes()).cloned()).collect())
}

async fn find_results(database: Database, ids: Vec<String>) -> Result<Vec<Option<String>>> {
    let found = by_id(&mut database.reader().await?, "", &ids).await?;
    Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
}

/// Reads the JSON of the results that have these ids and meet `condition`.
async fn by_id(
    session: &mut Session,
    condition: &'static str,
    ids: &[String],
) -> Result<HashMap<String, String>> {
    let mut found = HashMap::new();
    for run in ids.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT id, result FROM results WHERE id").among(run, |id| id);
        found.extend(session.rows::<(String, String)>(sql.then(condition)).await?);
    }
    Ok(found)
}

/// Commits one batch of verdicts and results, and answers each as [`Records::save`] describes.
async fn write(
    database: Database,
    forgettings: Forgettings,
    writes: Vec<Write>,
) -> Result<Vec<Option<String>>> {
    // 1. Drop the rows of forgotten jobs. `known` is held until the commit, so a `forget` that
    // begins meanwhile waits for this batch, and then finds its rows.
    let known = forgettings.fresh().await?;
    let mut verdicts = Vec::new();
    let mut results = Vec::new();
    for write in &writes {
        match write {
            Write::Verdict(VerdictRow { asker, .. }) | Write::Result(ResultRow { asker, .. })
                if known.covers(&asker.keys, asker.received_at) => {}
            Write::Verdict(row) => verdicts.push(row),
            Write::Result(row) => results.push(row),
            Write::Nothing => {}
        }
    }
    // 2. Choose one row for each id, and a scored one if there is any.
    let scored: HashSet<_> =
        results.iter().filter(|row| row.status == Status::Scored).map(|row| &row.id).collect();
    let mut seen = HashSet::new();
    let mut chosen = results.clone();
    chosen.retain(|row| {
        (row.status == Status::Scored || !scored.contains(&row.id)) && seen.insert(&row.id)
    });

    // 3. Write in the order of the keys, since processes that lock rows in one order cannot
    // deadlock.
    chosen.sort_unstable_by_key(|row| &row.id);
    verdicts.sort_by_key(|row| row.content_hash.as_bytes());

    let mut transaction = database.transaction().await?;
    insert_verdicts(&mut transaction, &verdicts).await?;
    let written = insert_results(&mut transaction, &chosen).await?;
    note_loose_verdicts(&mut transaction, &verdicts, &written).await?;

    // 4. If any result was not written, read the scored results that stand in their stead.
    let mut outranked = Vec::new();
    if written.len() < results.len() {
        outranked.extend(results.iter().map(|row| row.id.clone()));
    }
    let standing = by_id(&mut transaction, " AND status = 'scored'", &outranked).await?;
    transaction.commit().await?;

    let answer = |write: &Write| match write {
        Write::Result(row) => standing.get(&row.id).filter(|other| **other != row.result).cloned(),
        Write::Verdict(_) | Write::Nothing => None,
    };
    Ok(writes.iter().map(answer).collect())
}

async fn insert_verdicts(session: &mut Session, verdicts: &[&VerdictRow]) -> Result<()> {
    let now = Timestamp::now();
    let inserting = session.insert::<_, (), _>(
        "INSERT INTO verdicts (content_hash, verdict, nanos, reply, made_at)",
        verdicts,
        |row| {
            [
                row.content_hash.as_bytes().into(),
                (&row.verdict).into(),
                row.cost.nanos().into(),
                row.reply.as_deref().into(),
                now.into(),
            ]
        },
        " ON CONFLICT DO NOTHING",
    );
    inserting.await.map(drop)
}

/// Notes the new verdicts that no result in this batch names, and clears the note of earlier
/// verdicts that one now names. Most verdicts arrive with their result, and need neither.
async fn note_loose_verdicts(
    session: &mut Session,
    verdicts: &[&VerdictRow],
    results: &[&ResultRow],
) -> Result<()> {
    let made: HashSet<_> = verdicts.iter().map(|row| row.content_hash.as_bytes()).collect();
    let named: HashSet<_> =
        results.iter().flat_map(|row| row.verdicts.chunks(size_of::<Digest>())).collect();
    loose_verdicts::add(session, made.difference(&named).copied().collect()).await?;
    loose_verdicts::remove(session, named.difference(&made).copied().collect()).await.map(drop)
}

/// Writes results, with their samples and their rows in the index. Returns the results that were
/// written, which are all but those whose id has a score already.
async fn insert_results<'a>(
    session: &mut Session,
    results: &[&'a ResultRow],
) -> Result<Vec<&'a ResultRow>> {
    let inserting = session.insert::<_, (String, i64, bool), _>(
        "INSERT INTO results (id, job_id, rubric, version, status, result, verdicts, finished_at, is_indexed)",
        results,
        |row| {
            [
                (&row.id).into(),
                row.asker.keys.job_id.as_bytes().into(),
                row.rubric.as_deref().into(),
                row.version.into(),
                row.status.as_str().into(),
                (&row.result).into(),
                row.verdicts[..].into(),
                row.finished_at.into(),
                true.into(),
            ]
        },
        " ON CONFLICT (id) DO UPDATE SET status = excluded.status, result = excluded.result,
          verdicts = excluded.verdicts, finished_at = excluded.finished_at, is_indexed = FALSE
          WHERE results.status <> 'scored' RETURNING id, seq, is_indexed",
    );
    let written: HashMap<_, _> =
        inserting.await?.into_iter().map(|(id, seq, is_new)| (id, (seq, is_new))).collect();
    // `is_indexed` comes back true only for a new row. A result that replaced another is indexed
    // later, from the note that the update trigger has made.
    let entries: Vec<_> = results
        .iter()
        .filter_map(|row| Some((written.get(&row.id).filter(|(_, is_new)| *is_new)?.0, &row.entry)))
        .collect();
    entry::insert(session, &entries).await?;
    let samples: Vec<_> = results
        .iter()
        .filter_map(|row| Some((written.get(&row.id)?.0, row.job.as_ref()?)))
        .collect();
    let inserting = session.insert::<_, (), _>(
        "INSERT INTO samples (result_seq, job)",
        &samples,
        |&(seq, job)| [seq.into(), job.into()],
        " ON CONFLICT (result_seq) DO UPDATE SET job = excluded.job",
    );
    inserting.await?;
    Ok(results.iter().copied().filter(|row| written.contains_key(&row.id)).collect())
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;
    use serde_json::json;

    use super::*;
    use crate::{
        ResultQuery,
        tests::{Scratch, on_both_stores},
    };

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
        let records = &store.records;
        let first = result("scored", "first \0 😀");
        assert_eq!(records.save(&result("error", ""), None, &[]).await.unwrap(), None);
        assert_eq!(records.result("r").await.unwrap(), Some(result("error", "")));
        assert_eq!(records.save(&first, None, &[]).await.unwrap(), None);
        for later in [result("scored", "second"), result("skipped", "")] {
            assert_eq!(records.save(&later, None, &[]).await.unwrap().as_ref(), Some(&first));
        }
        assert_eq!(records.result("r").await.unwrap(), Some(first));
    }

    async fn processes_that_save_the_same_ids_at_once_agree(scratch: Scratch) {
        let process = async |seed: u64| {
            let store = scratch.open().await;
            let own = result("scored", &seed.to_string());
            let mut twins: Vec<_> = (0..1100)
                .map(|id| {
                    let mut twin = own.clone();
                    twin.id = id.to_string();
                    twin
                })
                .collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut twins);
            let saves = twins.iter().map(async |twin| {
                let standing = store.records.save(twin, None, &[]).await.unwrap();
                (twin.id.clone(), standing.unwrap_or(twin.clone()))
            });
            futures_util::future::join_all(saves).await.into_iter().collect::<HashMap<_, _>>()
        };
        let (first, second) = tokio::join!(process(1), process(2));
        assert!(first == second);

        let all = ResultQuery::of_job("j\0");
        let store = scratch.open().await;
        let listed: Vec<_> = store.records.list(all, false).try_collect().await.unwrap();
        assert_eq!(listed.len(), 1100);
        assert!(listed.iter().all(|(result, _)| *result == first[&result.id]));
    }

    async fn twins_in_one_batch_agree_on_the_scored_result(scratch: Scratch) {
        let store = scratch.open().await;
        let twins = [result("error", ""), result("scored", "first"), result("scored", "second")];
        let saves = twins.iter().map(|twin| store.records.save(twin, None, &[]));
        let standing = futures_util::future::try_join_all(saves).await.unwrap();
        assert_eq!(standing, [Some(twins[1].clone()), None, Some(twins[1].clone())]);
    }
}
