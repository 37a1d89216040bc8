//! Parked jobs: jobs from the queue that wait in the store, and not in the broker, until their
//! batched calls have ended.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use juror_base::model::JobState;
use juror_core::{Digest, Hasher, Job};
use serde::Serialize;

use super::{Batches, ENDED, Selector, Stage, UNSENT};
use crate::{
    Database, LEASE, Result,
    session::time,
    sql::{MOST_KEYS, Sql, runs},
};

/// A job goes back to the queue after this long in any case, since its call's judge may be in no
/// worker's config any more.
const LONGEST_STAY: SignedDuration = SignedDuration::from_hours(26);
const WOKEN_AT_ONCE: i64 = 256;
const WOKEN_BYTES: usize = 8 << 20;

/// A job to park, with the key of the call that it waits for.
#[derive(Clone)]
pub struct ParkedJob {
    /// A hash of the job, so that a job that is delivered twice is parked once.
    id: Digest,
    waits_for: Digest,
    whose: Selector,
    job: String,
    state: JobState,
}

impl ParkedJob {
    /// `verdicts` are the keys of the verdicts that the job has so far.
    pub fn new(job: &Job, state: JobState, waits_for: Digest, verdicts: &[Digest]) -> Self {
        let verdicts = verdicts.iter().map(|key| hex::encode(key.as_bytes())).collect();
        let whose = Selector { verdicts, ..job.into() };
        let text = job.encode();
        let id = Hasher::new("parked")
            .part(&text)
            .optional(state.version.filter(|_| state.in_shadow).map(u32::to_be_bytes));
        Self { id: id.finish(), waits_for, whose, job: text, state }
    }
}

/// A parked job, as `juror explain` shows it.
#[derive(Serialize)]
pub struct Waiting {
    pub rubric: Option<String>,
    pub since: Option<Timestamp>,
    /// `gathering`, `running`, or `ended` for a job that is about to go on.
    pub stage: &'static str,
    /// The provider's id for the batch.
    pub batch: Option<String>,
    pub deadline: Option<Timestamp>,
}

impl Batches {
    /// Parks a job, and returns once that is durable.
    pub async fn park(&self, job: ParkedJob) -> Result<()> {
        self.parks.ask(job).await
    }

    /// Leases some of the jobs that are due. Returns the lease, for [`Batches::unpark`], and each
    /// job's JSON and state.
    pub async fn take_due(&self) -> Result<(i64, Vec<(String, JobState)>)> {
        let lease = fastrand::i64(..);
        let mut reader = self.database.reader().await?;
        let now = reader.now().await?;
        let due = |most: i64| {
            Sql::new("SELECT parked_jobs.id, CAST(OCTET_LENGTH(job) AS BIGINT) FROM parked_jobs JOIN parked_samples ON parked_samples.id = parked_jobs.id WHERE due_at <= $1 ORDER BY due_at LIMIT $2").bind(now).bind(most)
        };
        if reader.row::<(Vec<u8>, i64)>(due(1)).await?.is_none() {
            return Ok((lease, Vec::new()));
        }
        drop(reader);
        let mut locked = self.database.locked().await?;
        let mut bytes = 0;
        let mut ids: Vec<(Vec<u8>, i64)> = locked.rows(due(WOKEN_AT_ONCE)).await?;
        ids.retain(|(_, own)| {
            bytes += *own as usize;
            bytes - (*own as usize) < WOKEN_BYTES
        });
        for run in ids.chunks(MOST_KEYS) {
            let sql = Sql::new("UPDATE parked_jobs SET")
                .with(" lease = ", lease)
                .with(", due_at = ", now + LEASE);
            locked.run(sql.then(" WHERE id").among(run, |row| &row.0[..])).await?;
        }
        locked.commit().await?;
        let sql = Sql::new(
            "SELECT job, state FROM parked_jobs JOIN parked_samples ON parked_samples.id = parked_jobs.id WHERE lease = $1",
        );
        let rows: Vec<(String, String)> =
            self.database.reader().await?.rows(sql.bind(lease)).await?;
        Ok((
            lease,
            rows.into_iter()
                .map(|(job, state)| {
                    (job, serde_json::from_str(&state).unwrap_or_else(|_| JobState::start()))
                })
                .collect(),
        ))
    }

    /// Deletes the jobs of a lease, once the broker has them. A job that has been parked again
    /// since has lost the lease, and stays.
    pub async fn unpark(&self, lease: i64) -> Result<()> {
        let mut locked = self.database.locked().await?;
        locked.run(Sql::new("DELETE FROM parked_samples WHERE id IN (SELECT id FROM parked_jobs WHERE lease = $1)").bind(lease)).await?;
        locked.run(Sql::new("DELETE FROM parked_jobs WHERE lease = $1").bind(lease)).await?;
        locked.commit().await
    }

    pub async fn parked_count(&self) -> Result<u64> {
        let row = self
            .database
            .reader()
            .await?
            .row::<(i64,)>(Sql::new("SELECT COUNT(*) FROM parked_jobs"))
            .await?;
        Ok(row.map_or(0, |row| row.0 as u64))
    }

    /// The parked jobs with this id, one for each rubric that waits.
    pub async fn waiting(&self, job_id: &str) -> Result<Vec<Waiting>> {
        let sql = Sql::new(
            "SELECT job, state, batch, deadline, stage FROM parked_jobs
             JOIN parked_samples ON parked_samples.id = parked_jobs.id
             LEFT JOIN batch_calls ON key = waits_for LEFT JOIN batches ON batches.id = batch WHERE job_id = $1",
        );
        let read = |(job, state, batch, deadline, stage): (
            String,
            String,
            Option<i64>,
            Option<i64>,
            Option<String>,
        )| {
            Ok(Waiting {
                rubric: serde_json::from_str::<serde_json::Value>(&job)?["rubric"]
                    .as_str()
                    .map(str::to_owned),
                since: serde_json::from_str::<JobState>(&state)?.batched_at,
                stage: match batch {
                    Some(UNSENT) => "gathering",
                    Some(ENDED) | None => "ended",
                    Some(_) => "running",
                },
                batch: stage
                    .map(|json| serde_json::from_str::<Stage>(&json))
                    .transpose()?
                    .and_then(|it| it.provider_id),
                deadline: deadline.map(time).transpose()?,
            })
        };
        self.database
            .reader()
            .await?
            .rows(sql.bind(job_id.as_bytes()))
            .await?
            .into_iter()
            .map(read)
            .collect()
    }
}

/// Commits a group of [`Batches::park`] requests. A job whose call has already ended is due at
/// once.
pub(super) async fn park(database: Database, jobs: Vec<ParkedJob>) -> Result<Vec<()>> {
    let mut rows = Vec::new();
    for job in BTreeMap::from_iter(jobs.iter().map(|job| (job.id, job))).into_values() {
        rows.push((job, serde_json::to_string(&job.whose)?, serde_json::to_string(&job.state)?));
    }
    let mut locked = database.locked().await?;
    let now = locked.now().await?;
    let mut open = HashSet::new();
    for run in jobs.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT key FROM batch_calls WHERE batch >= 0 AND key")
            .among(run, |job| job.waits_for.as_bytes());
        open.extend(locked.rows::<(Vec<u8>,)>(sql).await?.into_iter().map(|row| row.0));
    }
    for run in runs(&rows) {
        let row = run.iter().map(|(job, whose, state)| {
            let due_at =
                if open.contains(job.waits_for.as_bytes()) { now + LONGEST_STAY } else { now };
            [
                job.id.as_bytes().into(),
                job.whose.job_id.as_bytes().into(),
                job.waits_for.as_bytes().into(),
                due_at.into(),
                whose.into(),
                state.into(),
            ]
        });
        let sql = Sql::new("INSERT INTO parked_jobs (id, job_id, waits_for, due_at, whose, state)")
            .values(row);
        let again = " ON CONFLICT (id) DO UPDATE SET waits_for = excluded.waits_for, due_at = excluded.due_at, whose = excluded.whose, state = excluded.state, lease = NULL";
        locked.run(sql.then(again)).await?;
        let samples = run.iter().map(|(job, ..)| [job.id.as_bytes().into(), (&job.job).into()]);
        locked
            .run(
                Sql::new("INSERT INTO parked_samples (id, job)")
                    .values(samples)
                    .then(" ON CONFLICT DO NOTHING"),
            )
            .await?;
    }
    locked.commit().await.map(|()| vec![(); jobs.len()])
}
