//! A batched call's life: it joins with its hold, and ends with its settlement.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use juror_base::model::JudgeTerms;
use juror_core::{Amount, Digest, Lane, Usage, Usd};
use serde::{Deserialize, Serialize};

use super::{Batches, ENDED, Selector, UNSENT};
use crate::{
    Charge, Claim, CostKey, Database, Ledger, NewBlock, NoRoom, Result,
    ledger::{Answer, BatchHold},
    session::{Session, time},
    sql::{MOST_KEYS, Sql, runs},
};

/// A call that wants to go in a batch.
#[derive(Clone)]
pub struct NewCall {
    /// The call's identity, which is its content hash unless the verdict is asked for afresh.
    pub key: Digest,
    /// The judge's batch key.
    pub judge: String,
    /// The claim to make if the call is new. With `None`, only an existing call is looked for.
    pub claim: Option<Claim>,
    pub body: String,
    /// The estimated input tokens, which count against `batch_queued_tokens`.
    pub tokens: u32,
    /// When the job stops waiting for batches, and goes to the ordinary API.
    pub deadline: Option<Timestamp>,
    pub discount: f64,
    pub priced_at: Timestamp,
    pub judge_terms: Arc<JudgeTerms>,
    pub job: Selector,
}

/// What [`Batches::join`] found or did.
#[derive(Clone)]
pub enum Joined {
    /// The call exists, and has not ended.
    Open,
    /// The call has ended. The number is the id of its hold.
    Ended(i64, CallOutcome),
    /// There is no such call, and no claim was given to make one.
    Absent,
    /// The ledger refused the call's hold.
    NoRoom(NoRoom),
}

/// What any process needs to charge a call. It is stored with the call, since the config and the
/// prices may change before the batch ends.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub line: CostKey,
    pub lane: Lane,
    nanos: u64,
    tokens: u64,
    pub caps_tokens: bool,
    pub discount: f64,
    pub priced_at: Timestamp,
    /// The judge's settings when the call joined, or `None` if a release that stored none made it.
    #[serde(default)]
    pub judge: Option<JudgeTerms>,
}

impl Terms {
    pub fn worst_case(&self) -> Amount {
        Amount { usd: Usd::from_nanos(self.nanos), tokens: self.tokens, calls: 1 }
    }
}

/// How a call ended. It is stored until its job has read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallOutcome {
    /// The reply's HTTP status and body, or else why there is no reply.
    pub reply: Result<(u16, String), String>,
    pub cost: Usd,
    pub usage: Usage,
}

/// A call whose hold is not settled yet.
pub struct OpenCall {
    pub(super) key: Vec<u8>,
    pub hold: i64,
    pub terms: Terms,
}

/// The settlement of one call.
pub struct CallEnd {
    pub call: OpenCall,
    pub charge: Charge,
    /// What the job will read. With `None` the call is deleted, and its job asks again.
    pub outcome: Option<CallOutcome>,
    /// The judge to halt and the reason, if the call took more than its hold.
    pub halt: Option<(Arc<str>, NewBlock)>,
}

/// How many of one judge's calls have not ended.
pub struct OpenCounts {
    pub unsent: u64,
    pub in_batches: u64,
    /// When the oldest of them joined.
    pub oldest: Option<Timestamp>,
}

impl CallEnd {
    /// The end of a call that was never sent, whose hold is released without a charge.
    pub fn withdrawn(call: OpenCall) -> Self {
        Self { call, charge: Charge::Known(Amount::default()), outcome: None, halt: None }
    }
}

impl Batches {
    /// Finds the call with this key, or else makes it and its hold.
    pub async fn join(&self, call: NewCall) -> Result<Joined> {
        self.joins.ask(call).await
    }

    /// Deletes an ended call that leaves no verdict. If several jobs share the call, only the one
    /// that deletes it gets true, so the reply is used once.
    pub async fn discard(&self, key: Digest, hold: i64) -> Result<bool> {
        let sql = Sql::new("DELETE FROM batch_calls WHERE key = $1 AND hold = $2 RETURNING hold");
        let sql = sql.bind(key.as_bytes()).bind(hold);
        Ok(self.database.writer().await?.row::<(i64,)>(sql).await?.is_some())
    }

    /// The calls of one batch that have not ended.
    pub async fn open_calls(&self, judge: &str, batch: i64) -> Result<Vec<OpenCall>> {
        let sql =
            Sql::new("SELECT key, hold, terms FROM batch_calls WHERE judge = $1 AND batch = $2");
        open_calls(
            &mut self.database.reader().await?.without_timeout(),
            sql.bind(judge).bind(batch),
        )
        .await
    }

    /// The keys of all of a judge's calls that have not ended.
    pub async fn open_keys(&self, judge: &str) -> Result<HashSet<Vec<u8>>> {
        let sql =
            Sql::new("SELECT key FROM batch_calls WHERE judge = $1 AND batch >= 0").bind(judge);
        let rows: Vec<(Vec<u8>,)> = self.database.reader().await?.rows(sql).await?;
        Ok(rows.into_iter().map(|(key,)| key).collect())
    }

    /// Settles these calls, and wakes their parked jobs. Returns those that had not already ended.
    pub async fn end(&self, ends: Vec<CallEnd>) -> Result<Vec<CallEnd>> {
        if ends.is_empty() {
            return Ok(ends);
        }
        let mut locked = self.database.locked().await?;
        let ended = self.end_in(&mut locked, ends).await?;
        locked.commit().await.map(|()| ended)
    }

    /// Withdraws the calls with these keys, unless they are already in a batch.
    pub async fn withdraw(&self, keys: &[Digest]) -> Result<()> {
        for run in keys.chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT key, hold, terms FROM batch_calls WHERE key")
                .among(run, Digest::as_bytes);
            self.withdraw_where(sql.with(" AND batch = ", UNSENT)).await?;
        }
        Ok(())
    }

    /// Withdraws the calls that `select` finds, and returns how many there were.
    pub(super) async fn withdraw_where(&self, select: Sql<'_>) -> Result<usize> {
        let mut locked = self.database.locked().await?;
        let calls = open_calls(&mut locked, select).await?;
        let ended =
            self.end_in(&mut locked, calls.into_iter().map(CallEnd::withdrawn).collect()).await?;
        locked.commit().await.map(|()| ended.len())
    }

    /// Does the work of [`Batches::end`] in a transaction that has the ledger's lock.
    pub(super) async fn end_in(
        &self,
        locked: &mut Session,
        mut ends: Vec<CallEnd>,
    ) -> Result<Vec<CallEnd>> {
        let now = locked.now().await?;
        // Leave out the calls that another process has ended. A call whose job was forgotten is
        // settled, but its reply is not kept.
        let mut keeps_reply = HashMap::new();
        for run in ends.chunks(MOST_KEYS) {
            let sql = Sql::new(
                "SELECT hold, whose IS NOT NULL FROM batch_calls WHERE batch >= 0 AND key",
            );
            keeps_reply
                .extend(locked.rows::<(i64, bool)>(sql.among(run, |end| &end.call.key[..])).await?);
        }
        ends.retain(|end| keeps_reply.contains_key(&end.call.hold));
        self.ledger
            .settle_in(
                locked,
                now,
                ends.iter().map(|end| (end.call.hold, end.charge, end.halt.clone())),
            )
            .await?;
        // Store each outcome for its job to read, and delete the calls that have none to keep.
        let mut kept = Vec::new();
        let mut dropped = Vec::new();
        for CallEnd { call, outcome, .. } in &ends {
            match outcome.as_ref().filter(|_| keeps_reply[&call.hold]) {
                Some(outcome) => kept.push((&call.key[..], serde_json::to_string(outcome)?)),
                None => dropped.push(&call.key[..]),
            }
        }
        for run in runs(&kept) {
            let sql = Sql::new("WITH ends (ended_key, how) AS (")
                .values(run.iter().map(|(key, outcome)| [(*key).into(), outcome.into()]))
                .with(") UPDATE batch_calls SET outcome = how, batch = ", ENDED)
                .with(", since = ", now);
            locked.run(sql.then(" FROM ends WHERE key = ended_key")).await?;
        }
        for run in dropped.chunks(MOST_KEYS) {
            locked
                .run(Sql::new("DELETE FROM batch_calls WHERE key").among(run, |key| *key))
                .await?;
        }
        // Delete the request bodies, and make the jobs that wait for these calls due.
        for run in ends.chunks(MOST_KEYS) {
            locked
                .run(
                    Sql::new("DELETE FROM batch_bodies WHERE hold").among(run, |end| end.call.hold),
                )
                .await?;
            let wake = Sql::new("UPDATE parked_jobs SET")
                .with(" due_at = ", now)
                .then(" WHERE lease IS NULL AND waits_for");
            locked.run(wake.among(run, |end| &end.call.key[..])).await?;
        }
        Ok(ends)
    }

    /// Counts a judge's calls that have not ended.
    pub async fn open_counts(&self, judge: &str) -> Result<OpenCounts> {
        let sql = Sql::new(
            "SELECT batch, COUNT(*), MIN(since) FROM batch_calls WHERE judge = $1 AND batch >= 0 GROUP BY batch",
        );
        let rows: Vec<(i64, i64, i64)> =
            self.database.reader().await?.rows(sql.bind(judge)).await?;
        let count = |is_sent| {
            rows.iter().filter(|row| (row.0 != UNSENT) == is_sent).map(|row| row.1 as u64).sum()
        };
        let oldest = rows.iter().map(|row| row.2).min().map(time).transpose()?;
        Ok(OpenCounts { unsent: count(false), in_batches: count(true), oldest })
    }
}

/// Runs `select`, which must give the columns `key`, `hold` and `terms`.
pub(super) async fn open_calls(session: &mut Session, select: Sql<'_>) -> Result<Vec<OpenCall>> {
    let read = |(key, hold, terms): (Vec<u8>, i64, String)| {
        Ok(OpenCall { key, hold, terms: serde_json::from_str(&terms)? })
    };
    session.rows(select).await?.into_iter().map(read).collect()
}

/// Commits a group of [`Batches::join`] requests, and answers each.
///
/// An ended call's row stays until its verdict is stored, and the ledger looks for the verdict
/// after the row is found missing. So no call is paid for twice.
pub(super) async fn join(
    database: Database,
    ledger: Ledger,
    calls: Vec<NewCall>,
) -> Result<Vec<Joined>> {
    let mut locked = database.locked().await?;
    let now = locked.now().await?;
    // Find the calls that exist already.
    let mut known = HashMap::new();
    for run in calls.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT key, hold, outcome FROM batch_calls WHERE key")
            .among(run, |call| call.key.as_bytes());
        for (key, hold, outcome) in locked.rows::<(Vec<u8>, i64, Option<String>)>(sql).await? {
            let outcome = outcome.map(|json| serde_json::from_str(&json)).transpose()?;
            known.insert(key, outcome.map_or(Joined::Open, |outcome| Joined::Ended(hold, outcome)));
        }
    }
    // Claim one hold for each new key.
    let mut seen = HashSet::new();
    let new = calls.iter().filter_map(|call| Some((call, call.claim.as_ref()?)));
    let new: Vec<_> = new
        .filter(|(call, _)| !known.contains_key(call.key.as_bytes()) && seen.insert(call.key))
        .collect();
    let mut rows = Vec::new();
    if !new.is_empty() {
        let holds = ledger
            .hold_in(&mut locked, now, new.iter().map(|(_, claim)| (*claim).clone()).collect())
            .await?;
        for ((call, claim), hold) in new.into_iter().zip(holds) {
            if let Answer::Granted(BatchHold { id: hold, caps_tokens }) = hold {
                let line = CostKey::clone(&claim.line);
                let Amount { usd, tokens, .. } = claim.worst_case;
                let terms = Terms {
                    line,
                    lane: claim.lane,
                    nanos: usd.nanos(),
                    tokens,
                    caps_tokens,
                    discount: call.discount,
                    priced_at: call.priced_at,
                    judge: Some(JudgeTerms::clone(&call.judge_terms)),
                };
                rows.push((
                    call,
                    hold,
                    serde_json::to_string(&terms)?,
                    serde_json::to_string(&call.job)?,
                ));
            }
            known.insert(
                call.key.as_bytes().to_vec(),
                match hold {
                    Answer::Granted(_) => Joined::Open,
                    Answer::Refused(no_room) => Joined::NoRoom(no_room),
                },
            );
        }
    }
    // Store the calls that were granted, in the same transaction as their holds.
    for run in runs(&rows) {
        let row = run.iter().map(|(call, hold, terms, whose)| {
            [
                call.key.as_bytes().into(),
                (&call.judge).into(),
                UNSENT.into(),
                (*hold).into(),
                now.into(),
                call.deadline.map(Timestamp::as_millisecond).into(),
                (call.body.len() as u64).into(),
                u64::from(call.tokens).into(),
                terms.into(),
                whose.into(),
            ]
        });
        locked.run(Sql::new("INSERT INTO batch_calls (key, judge, batch, hold, since, deadline, bytes, tokens, terms, whose)").values(row)).await?;
        let bodies = run.iter().map(|(call, hold, ..)| [(*hold).into(), (&call.body).into()]);
        locked.run(Sql::new("INSERT INTO batch_bodies (hold, body)").values(bodies)).await?;
    }
    locked.commit().await?;
    Ok(calls
        .iter()
        .map(|call| known.get(call.key.as_bytes()).cloned().unwrap_or(Joined::Absent))
        .collect())
}
