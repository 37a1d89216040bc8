//! Gathers calls into batches, and records how far each batch has come.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use juror_base::model::JudgeTerms;
use serde::{Deserialize, Serialize};

use super::{Batches, CallEnd, UNSENT, calls::open_calls};
use crate::{
    Result, Task,
    session::time,
    sql::{MOST_KEYS, Sql},
    tasks,
};

/// A call that is still unsent this long after its wait is withdrawn, since its hold is in a window
/// that may have ended.
const STALE: SignedDuration = SignedDuration::from_hours(24);
const WITHDRAWN_AT_ONCE: i64 = 1024;

/// When waiting calls become a batch, and how large it may be.
#[derive(Clone, Copy)]
pub struct BatchLimits {
    /// The oldest call waits this long for others.
    pub wait: Duration,
    /// If set, the batch is made early once no call has joined for this long.
    pub lull: Option<Duration>,
    pub calls: u64,
    pub bytes: u64,
    /// The most input tokens in all of the judge's batches that have not ended.
    pub queued_tokens: Option<u64>,
}

/// A row of `batches`, as it was last read or advanced.
pub struct Batch {
    pub id: i64,
    pub made_at: Timestamp,
    pub stage: Stage,
    /// The store's time when the row was read.
    pub now: Timestamp,
    /// The stage as it is stored. An update compares it, to notice a change by another process.
    pub(super) json: String,
}

/// How far a batch has come, and what the provider has of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stage {
    pub step: Step,
    /// The provider's id for the uploaded calls, where its API takes a file.
    pub file: Option<String>,
    /// Whether the provider may have an upload other than `file`.
    pub has_stray_file: bool,
    pub provider_id: Option<String>,
    /// Whether Juror has asked the provider to cancel the batch.
    pub is_cancelled: bool,
    /// The judge that the batch goes to. It is set at the first step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<JudgeTerms>,
}

/// The steps of a batch, in order.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    #[default]
    Gathered,
    Uploading,
    /// The provider may have the batch. By `until`, the request has either arrived or never will.
    Submitting {
        at: Timestamp,
        until: Timestamp,
        calls: u64,
    },
    Running,
    /// The batch has no calls any more, and only the provider's copies remain to be deleted.
    Finished,
}

impl Batches {
    /// The kind of the tasks that carry this judge's batches on. Each one's key is a batch's id.
    pub fn task_kind(judge: &str) -> String {
        format!("batch {judge}")
    }

    /// Makes a batch of the judge's unsent calls, if `limits` say that they have waited enough, and
    /// schedules its task. Returns whether it made one.
    pub async fn gather(&self, judge: &str, limits: BatchLimits) -> Result<bool> {
        let waiting = || {
            Sql::new("SELECT COUNT(*), MIN(since), MAX(since) FROM batch_calls WHERE judge = $1 AND batch = 0").bind(judge)
        };
        let is_due = |row: Option<(i64, Option<i64>, Option<i64>)>, now: Timestamp| {
            let Some((count, Some(first), Some(last))) = row else { return false };
            let has_waited = |since: i64, wait: Duration| {
                since + wait.as_millis() as i64 <= now.as_millisecond()
            };
            count as u64 >= limits.calls
                || has_waited(first, limits.wait)
                || limits.lull.is_some_and(|lull| has_waited(last, lull))
        };
        // Look without the ledger's lock first, since usually nothing is due.
        let mut reader = self.database.reader().await?;
        if !is_due(reader.row(waiting()).await?, reader.now().await?) {
            return Ok(false);
        }
        drop(reader);
        // Under the lock, choose the oldest calls that fit.
        let mut locked = self.database.locked().await?;
        let now = locked.now().await?;
        let mut chosen = Vec::new();
        let mut bytes = 0;
        let mut tokens = 0;
        if is_due(locked.row(waiting()).await?, now) {
            let others = Sql::new("SELECT tokens FROM batches WHERE judge = $1").bind(judge);
            let queued: u64 =
                locked.rows::<(i64,)>(others).await?.iter().map(|row| row.0 as u64).sum();
            let sql = Sql::new(
                "SELECT key, bytes, tokens FROM batch_calls WHERE judge = $1 AND batch = 0 ORDER BY since LIMIT $2",
            );
            for (key, own_bytes, own_tokens) in
                locked.rows::<(Vec<u8>, i64, i64)>(sql.bind(judge).bind(limits.calls)).await?
            {
                let more_bytes = bytes + own_bytes as u64;
                let more_tokens = tokens + own_tokens as u64;
                let fits = more_bytes <= limits.bytes
                    && limits.queued_tokens.is_none_or(|most| queued + more_tokens <= most);
                // A call that fits no batch is tried alone, so that the provider decides.
                if !(fits || (chosen.is_empty() && queued == 0)) {
                    break;
                }
                (bytes, tokens) = (more_bytes, more_tokens);
                chosen.push(key);
            }
        }
        // Move the calls into a new batch, with a task that any process can take.
        let id = fastrand::i64(1..);
        for run in chosen.chunks(MOST_KEYS) {
            locked
                .run(
                    Sql::new("UPDATE batch_calls SET")
                        .with(" batch = ", id)
                        .then(" WHERE key")
                        .among(run, |key| &key[..]),
                )
                .await?;
        }
        if !chosen.is_empty() {
            let row = [
                id.into(),
                judge.into(),
                now.into(),
                tokens.into(),
                serde_json::to_string(&Stage::default())?.into(),
            ];
            locked
                .run(
                    Sql::new("INSERT INTO batches (id, judge, made_at, tokens, stage)")
                        .values([row]),
                )
                .await?;
            let task =
                Task { key: id.to_string(), kind: Self::task_kind(judge), wait: Duration::ZERO };
            tasks::schedule(&mut locked, &[task], |_| None, now).await?;
        }
        locked.commit().await.map(|()| !chosen.is_empty())
    }

    /// Withdraws the unsent calls that are past their deadline or stale.
    pub async fn withdraw_overdue(&self, judge: &str, wait: Duration) -> Result<()> {
        loop {
            let mut reader = self.database.reader().await?;
            let now = reader.now().await?;
            let overdue = |most: i64| {
                Sql::new("SELECT key, hold, terms FROM batch_calls WHERE judge = $1 AND batch = 0 AND (deadline <= $2 OR since < $3) LIMIT $4")
                    .bind(judge).bind(now).bind(now - wait - STALE).bind(most)
            };
            if open_calls(&mut reader, overdue(1)).await?.is_empty() {
                return Ok(());
            }
            drop(reader);
            self.withdraw_where(overdue(WITHDRAWN_AT_ONCE)).await?;
        }
    }

    pub async fn batch(&self, id: i64) -> Result<Option<Batch>> {
        let mut reader = self.database.reader().await?;
        let row = reader
            .row::<(i64, String)>(
                Sql::new("SELECT made_at, stage FROM batches WHERE id = $1").bind(id),
            )
            .await?;
        let Some((made_at, json)) = row else { return Ok(None) };
        Ok(Some(Batch {
            id,
            made_at: time(made_at)?,
            stage: serde_json::from_str(&json)?,
            now: reader.now().await?,
            json,
        }))
    }

    /// The providers' ids of all batches that have one.
    pub async fn provider_ids(&self) -> Result<Vec<String>> {
        let stages = self
            .database
            .reader()
            .await?
            .rows::<(String,)>(Sql::new("SELECT stage FROM batches"))
            .await?;
        Ok(stages
            .iter()
            .filter_map(|row| serde_json::from_str::<Stage>(&row.0).ok()?.provider_id)
            .collect())
    }

    /// Each call's hold and body. A call whose job is forgotten has none.
    pub async fn bodies(&self, judge: &str, batch: &Batch) -> Result<Vec<(i64, String)>> {
        let sql = Sql::new(
            "SELECT batch_calls.hold, body FROM batch_calls JOIN batch_bodies ON batch_bodies.hold = batch_calls.hold WHERE judge = $1 AND batch = $2 ORDER BY since",
        );
        self.database.reader().await?.without_timeout().rows(sql.bind(judge).bind(batch.id)).await
    }

    /// Whether any call of the batch is past its deadline.
    pub async fn is_overdue(&self, judge: &str, batch: &Batch) -> Result<bool> {
        let sql = Sql::new(
            "SELECT hold FROM batch_calls WHERE judge = $1 AND batch = $2 AND deadline <= $3 LIMIT 1",
        );
        Ok(self
            .database
            .reader()
            .await?
            .row::<(i64,)>(sql.bind(judge).bind(batch.id).bind(batch.now))
            .await?
            .is_some())
    }

    /// Moves a batch to `stage`. Returns false, and changes nothing, if another process has moved
    /// it since it was read, so only one process ever submits it. A finished batch gives its open
    /// calls back, to go in another.
    pub async fn advance(&self, judge: &str, batch: &mut Batch, stage: Stage) -> Result<bool> {
        let json = serde_json::to_string(&stage)?;
        let mut locked = self.database.locked().await?;
        let is_finished = stage.step == Step::Finished;
        let sql = Sql::new(
            "UPDATE batches SET stage = $1, tokens = CASE WHEN $2 THEN 0 ELSE tokens END WHERE id = $3 AND stage = $4 RETURNING id",
        );
        let is_own = locked
            .row::<(i64,)>(sql.bind(&json).bind(is_finished).bind(batch.id).bind(&batch.json))
            .await?
            .is_some();
        if is_own && is_finished {
            let forgotten = Sql::new(
                "SELECT key, hold, terms FROM batch_calls WHERE judge = $1 AND batch = $2 AND whose IS NULL",
            );
            let forgotten = open_calls(&mut locked, forgotten.bind(judge).bind(batch.id)).await?;
            self.end_in(&mut locked, forgotten.into_iter().map(CallEnd::withdrawn).collect())
                .await?;
            locked
                .run(
                    Sql::new("UPDATE batch_calls SET batch = $1 WHERE judge = $2 AND batch = $3")
                        .bind(UNSENT)
                        .bind(judge)
                        .bind(batch.id),
                )
                .await?;
        }
        locked.commit().await?;
        if is_own {
            (batch.stage, batch.json) = (stage, json);
        }
        Ok(is_own)
    }

    /// Deletes a finished batch's row.
    pub async fn remove(&self, batch: &Batch) -> Result<()> {
        self.database
            .writer()
            .await?
            .run(Sql::new("DELETE FROM batches WHERE id = $1").bind(batch.id))
            .await
    }
}
