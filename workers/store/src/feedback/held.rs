//! Jobs that a rule's `always` would judge if a certain outside score came for them.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use juror_base::model::{JobKeys, JobState, OutsideScore};
use juror_core::{Job, Slice};

use super::{Feedback, TRACE_TAG};
use crate::{
    LEASE, Result,
    db::{
        session::{RowLock, time},
        sql::{MOST_KEYS, Sql},
    },
    results::index::entry::indexed,
};

/// A job as it is to be sent once its score has come.
pub struct HeldJob<'a> {
    pub job: &'a Job,
    pub state: &'a JobState,
    /// The slices of outside scores, any of which makes the job due.
    pub wanted: &'a [Slice],
    pub held_for: Duration,
}

/// Held jobs whose scores have come, and that no other process takes for a while.
pub struct DueJobs {
    /// Each job's JSON, with its state.
    pub jobs: Vec<(String, JobState)>,
    /// The `due_at` that marks these rows as taken.
    taken_until: i64,
    keys: Vec<(Vec<u8>, String, Vec<u8>)>,
}

/// A slice as the column `wanted` has it. Neither a name nor a number has a space in it.
fn as_wanted(slice: &Slice) -> String {
    format!(" {slice} ")
}

impl Feedback {
    /// Holds a job, in place of an earlier one with its id, rubric and variant.
    pub async fn hold(&self, HeldJob { job, state, wanted, held_for }: HeldJob<'_>) -> Result<()> {
        let json = job.encode();
        let rubric = job.rubric.as_deref().unwrap_or_default();
        let mut writer = self.0.writer().await?;
        let row = [
            job.id.as_bytes().into(),
            rubric.split('@').next().unwrap_or(rubric).into(),
            indexed(job.variant.as_deref().unwrap_or_default()).into(),
            job.tags.get(TRACE_TAG).map(|id| indexed(id)).into(),
            job.session.as_deref().map(indexed).into(),
            String::from_iter(wanted.iter().map(as_wanted)).into(),
            (json.len() as u64).into(),
            (writer.now().await? + held_for).into(),
            serde_json::to_string(&JobKeys::from(job))?.into(),
            serde_json::to_string(state)?.into(),
            (&json).into(),
        ];
        let sql = Sql::new(
            "INSERT INTO held_jobs
             (job_id, rubric, variant, trace_id, session, wanted, bytes, expires_at, job_keys, state, job)",
        );
        let sql = sql.values([row]).then(
            " ON CONFLICT (job_id, rubric, variant) DO UPDATE SET trace_id = excluded.trace_id,
              session = excluded.session, wanted = excluded.wanted, bytes = excluded.bytes,
              expires_at = excluded.expires_at, job_keys = excluded.job_keys, state = excluded.state,
              job = excluded.job",
        );
        writer.run(sql).await
    }

    /// Makes the held jobs due that wait for any of these scores.
    pub(super) async fn make_due(&self, scores: &[&OutsideScore]) -> Result<()> {
        let mut ids_by_slice = BTreeMap::<_, Vec<_>>::new();
        for given in scores {
            ids_by_slice.entry(as_wanted(&given.slice())).or_default().push(given.id.as_bytes());
        }
        let mut writer = self.0.writer().await?;
        let now = writer.now().await?;
        for (slice, ids) in &ids_by_slice {
            for some in ids.chunks(MOST_KEYS) {
                let sql = Sql::new("UPDATE held_jobs")
                    .with(" SET due_at = ", now)
                    .with(" WHERE due_at IS NULL AND expires_at > ", now)
                    .with(" AND replace(wanted, ", slice)
                    .then(", '') <> wanted AND (job_id")
                    .among(some, |id| *id)
                    .then(" OR trace_id")
                    .among(some, |id| *id)
                    .then(" OR session")
                    .among(some, |id| *id);
                writer.run(sql.then(")")).await?;
            }
        }
        Ok(())
    }

    /// Takes up to `most` due jobs. They fall due again unless [`Self::release`] follows soon.
    pub async fn take_due(&self, most: u64) -> Result<DueJobs> {
        let mut reader = self.0.reader().await?;
        let now = reader.now().await?;
        let taken_until = (now + LEASE).as_millisecond();
        let mut due = DueJobs { jobs: Vec::new(), taken_until, keys: Vec::new() };
        // Usually nothing is due, and a read is much cheaper than a write.
        let any = Sql::new("SELECT due_at FROM held_jobs").with(" WHERE due_at <= ", now);
        if reader.row::<(i64,)>(any.then(" LIMIT 1")).await?.is_none() {
            return Ok(due);
        }
        drop(reader);

        let mut writer = self.0.writer().await?;
        let sql = Sql::new("UPDATE held_jobs")
            .with(" SET due_at = ", taken_until)
            .then(" WHERE (job_id, rubric, variant) IN (SELECT job_id, rubric, variant FROM held_jobs")
            .with(" WHERE due_at <= ", now)
            .with(" ORDER BY due_at LIMIT ", most)
            .then(writer.locking(RowLock::UnlessLocked))
            .then(") RETURNING job_id, rubric, variant, state, job");
        type Row = (Vec<u8>, String, Vec<u8>, String, String);
        for (job_id, rubric, variant, state, job) in writer.rows::<Row>(sql).await? {
            due.keys.push((job_id, rubric, variant));
            due.jobs.push((job, serde_json::from_str(&state)?));
        }
        Ok(due)
    }

    /// Deletes jobs that were taken, once the broker has them.
    pub async fn release(&self, taken: &DueJobs) -> Result<()> {
        let mut transaction = self.0.transaction().await?;
        for (job_id, rubric, variant) in &taken.keys {
            let sql = Sql::new("DELETE FROM held_jobs")
                .with(" WHERE job_id = ", &job_id[..])
                .with(" AND rubric = ", rubric)
                .with(" AND variant = ", &variant[..])
                .with(" AND due_at = ", taken.taken_until);
            transaction.run(sql).await?;
        }
        transaction.commit().await
    }

    /// Says until when a job with this id is held, if one is.
    pub async fn held_until(&self, job_id: &str) -> Result<Option<Timestamp>> {
        let sql = Sql::new("SELECT MAX(expires_at) FROM held_jobs")
            .with(" WHERE job_id = ", job_id.as_bytes());
        let row = self.0.reader().await?.row::<(Option<i64>,)>(sql).await?;
        row.and_then(|row| row.0).map(time).transpose()
    }
}
