//! Writes results, with their samples and the judges' verdicts. This is on a job's path, so it
//! goes through group commits.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use juror_base::model::{JobKeys, JobState};
use juror_core::{Answer, Digest, Job, JobResult, Slice, Status, Usd};

use super::{
    index::{
        entry::{self, Entry},
        unindexed::DURING_A_BACKLOG,
    },
    key::{ResultKey, start_of},
    lookup::{self, Found, Lookup},
    loose_verdicts,
};
use crate::{
    Database, Forgettings, Index, Known, Result,
    db::{group_commit::GroupCommit, session::Session, sql::Sql},
    samples::{self, StoredSample, WHOLE_JOB},
};

/// Limits the search for earlier samples, in case an application gives all its jobs one id.
const MOST_EARLIER_SAMPLES: i64 = 16;

/// The stored results, their samples, and the cache of verdicts.
#[derive(Clone)]
pub struct Records {
    pub(super) database: Database,
    pub(super) index: Index,
    pub forgettings: Forgettings,
    pub(super) lookups: GroupCommit<Lookup, Found>,
    /// Writes rows. The answer for a result is the JSON of a scored result that has its id already,
    /// if there is one.
    writes: GroupCommit<Write, Option<String>>,
}

/// The job that a verdict or a result is for. Neither is written if the job has been forgotten.
#[derive(Clone, Default)]
pub struct Asker {
    pub keys: JobKeys,
    pub received_at: Timestamp,
    /// Whether the job quotes samples that `keys` do not name. Any `forget` then counts as its own.
    pub quotes_other_samples: bool,
}

impl Asker {
    pub fn of(job: &Job, state: &JobState) -> Self {
        let JobState { received_at, quotes_other_samples, .. } = *state;
        Self { keys: job.into(), received_at, quotes_other_samples }
    }

    pub fn is_forgotten(&self, known: &Known) -> bool {
        match self.quotes_other_samples {
            true => known.may_cover(self.received_at),
            false => known.covers(&self.keys, self.received_at),
        }
    }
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
    result: Arc<str>,
    sample: Option<StoredSample>,
    /// The content hashes of the result's verdicts, one after another.
    verdicts: Vec<u8>,
    finished_at: Timestamp,
    entry: Entry,
}

/// What came of saving a result.
pub enum SavedResult {
    /// The result is stored as this JSON, which a worker publishes too.
    Written(Arc<str>),
    /// This scored result had the id already, and stays.
    Outranked(Box<JobResult>),
}

impl ResultRow {
    fn key(&self) -> ResultKey<'_> {
        ResultKey { job_id: &self.asker.keys.job_id, id: &self.id }
    }
}

impl Records {
    pub(crate) fn new(database: Database, forgettings: Forgettings) -> Self {
        let for_lookups = database.clone();
        let for_writes = database.clone();
        Self {
            index: Index(database.clone()),
            database,
            forgettings: forgettings.clone(),
            lookups: GroupCommit::spawn(move |lookups| {
                let database = for_lookups.clone();
                async move { lookup::find(&mut database.reader().await?, &lookups).await }
            }),
            writes: GroupCommit::spawn(move |writes| {
                write(for_writes.clone(), forgettings.clone(), writes)
            }),
        }
    }

    /// A handle whose queries go through `database`. The group commits are still shared.
    pub(crate) fn reading_through(&self, database: &Database) -> Self {
        Self { database: database.clone(), index: Index(database.clone()), ..self.clone() }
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

    /// Returns the first few results of a job id, each as JSON with its job. The copies that labels
    /// keep come first.
    pub async fn earlier_samples(&self, job_id: &str) -> Result<Vec<(String, Option<String>)>> {
        let sql = Sql::new("SELECT result, ")
            .then(WHOLE_JOB)
            .then(" FROM (SELECT 0 AS ordinal, result, job, stored_sample FROM labelled_samples")
            .with(" WHERE job_id = ", entry::indexed(job_id))
            .then(" UNION ALL SELECT seq, result, job, stored_sample FROM results")
            .then(" LEFT JOIN samples ON result_seq = seq WHERE seq IN (")
            .with("SELECT seq FROM result_index WHERE job_id = ", entry::indexed(job_id))
            .then(" UNION SELECT seq")
            .then(DURING_A_BACKLOG)
            .with(" = ", start_of(job_id))
            .with(" AND job_id = ", job_id.as_bytes())
            .then(")");
        let sql = sql.with(") AS earlier ORDER BY ordinal LIMIT ", MOST_EARLIER_SAMPLES);
        self.database.reader().await?.rows(sql).await
    }

    /// Stores `result`, replacing any error or skip with its id. A score never changes.
    pub async fn save(
        &self,
        result: &JobResult,
        job: Option<&Job>,
        verdicts: &[Digest],
    ) -> Result<SavedResult> {
        let fields = job.map(Job::all_fields);
        let json = Arc::<str>::from(serde_json::to_string(result)?);
        let row = ResultRow {
            id: result.id.clone(),
            asker: Asker {
                keys: result.into(),
                received_at: result.received_at,
                quotes_other_samples: false,
            },
            rubric: result.rubric.name.clone(),
            version: result.rubric.version,
            status: result.status,
            result: json.clone(),
            sample: fields.map(StoredSample::of),
            verdicts: verdicts.iter().flat_map(Digest::as_bytes).copied().collect(),
            finished_at: result.finished_at,
            entry: Entry::of(result, &fields.map(Slice::in_sample).unwrap_or_default()),
        };
        let standing = parse(self.writes.ask(Write::Result(row)).await?)?;
        Ok(standing.map_or(SavedResult::Written(json), SavedResult::Outranked))
    }

    /// Stores a change to a scored result's sample rate or tags. A trigger has it indexed again.
    pub async fn rewrite(&self, result: &JobResult) -> Result<()> {
        let sql = Sql::new("UPDATE results")
            .with(" SET result = ", serde_json::to_string(result)?)
            .with(" WHERE substr(job_id, 1, 64) = ", start_of(&result.job_id))
            .with(" AND id = ", &result.id);
        self.database.writer().await?.run(sql).await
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

/// Commits one batch of verdicts and results, and answers each with the JSON of any result that
/// outranks it.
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
                if asker.is_forgotten(&known) => {}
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
    let mut standing = HashMap::new();
    if written.len() < results.len() {
        let keys = Vec::from_iter(results.iter().map(|row| Lookup::from(row.key())));
        let found = lookup::find(&mut transaction, &keys).await?;
        let stored = results.iter().zip(found).filter_map(|(row, it)| Some((&row.id, it.result?)));
        standing.extend(stored.filter(|(_, json)| is_scored(json)));
    }
    transaction.commit().await?;

    let answer = |write: &Write| match write {
        Write::Result(row) => {
            standing.get(&row.id).filter(|other| ***other != *row.result).cloned()
        }
        Write::Verdict(_) | Write::Nothing => None,
    };
    Ok(writes.iter().map(answer).collect())
}

fn is_scored(result: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct Outcome {
        status: Status,
    }
    serde_json::from_str(result).is_ok_and(|Outcome { status }| status == Status::Scored)
}

async fn insert_verdicts(session: &mut Session, verdicts: &[&VerdictRow]) -> Result<()> {
    let now = Timestamp::now();
    let inserting = session.over_rows::<_, (), _>(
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
    let inserting = session.over_rows::<_, (String, i64, bool), _>(
        "INSERT INTO results (id, job_id, rubric, version, status, result, verdicts, finished_at, is_indexed)",
        results,
        |row| {
            [
                (&row.id).into(),
                row.asker.keys.job_id.as_bytes().into(),
                row.rubric.as_deref().into(),
                row.version.into(),
                row.status.as_str().into(),
                (&*row.result).into(),
                row.verdicts[..].into(),
                row.finished_at.into(),
                true.into(),
            ]
        },
        " ON CONFLICT (substr(job_id, 1, 64), id)
          DO UPDATE SET status = excluded.status, result = excluded.result,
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
        .filter_map(|row| Some((written.get(&row.id)?.0, row.sample.as_ref()?)))
        .collect();
    samples::attach(session, &samples).await?;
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

    /// Saves a result, and returns the one that outranks it, if any.
    async fn save(records: &Records, result: &JobResult) -> Option<JobResult> {
        match records.save(result, None, &[]).await.unwrap() {
            SavedResult::Written(json) => {
                assert_eq!(serde_json::from_str::<JobResult>(&json).unwrap(), *result);
                None
            }
            SavedResult::Outranked(standing) => Some(*standing),
        }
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
        assert_eq!(save(records, &result("error", "")).await, None);
        assert_eq!(records.result((&first).into()).await.unwrap(), Some(result("error", "")));
        assert_eq!(save(records, &first).await, None);
        for later in [result("scored", "second"), result("skipped", "")] {
            assert_eq!(save(records, &later).await.as_ref(), Some(&first));
        }
        assert_eq!(records.result((&first).into()).await.unwrap(), Some(first));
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
                let standing = save(&store.records, twin).await;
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
        let saves = twins.iter().map(|twin| save(&store.records, twin));
        let standing = futures_util::future::join_all(saves).await;
        assert_eq!(standing, [Some(twins[1].clone()), None, Some(twins[1].clone())]);
    }
}
