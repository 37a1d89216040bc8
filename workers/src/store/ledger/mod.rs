//! The ledger: a call's worst case is held before it starts, and settled once when it ends.

mod adjustment;
mod blocks;
mod books;
mod caps;
mod controls;
mod demand;
mod history;
mod rows;
mod savings;
mod standing;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use juror_core::{Account, Amount, Budget, Digest, Fit, Lane, Window};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use self::books::{Answer, Entry};
pub use self::{
    adjustment::{Adjusted, Adjustment},
    blocks::{BlockKind, JudgeBlock},
    controls::Controls,
    savings::{Saved, SavedBy, Savings},
};
use super::{Database, Result, group_commit::GroupCommit, members::gone_after, session::Session};
use crate::model::Priority;

/// How long a hold outlives its call's time-out: time to be granted, and time to be settled.
const GRACE: Duration = Duration::from_secs(10);

pub const LOW_PRIORITY_PERCENT: u64 = 80;

#[derive(Clone)]
pub struct Ledger {
    database: Database,
    entries: GroupCommit<Entry, Answer>,
    settlements: watch::Receiver<()>,
    /// From a random start, so that a batch's holds are neighbours in the table.
    next_id: Arc<AtomicI64>,
    member: i64,
}

/// What one call needs.
#[derive(Clone)]
pub struct Claim {
    pub judge: Arc<str>,
    pub lane: Lane,
    pub line: Arc<CostKey>,
    /// The claim is held in all of these and in the members' others that cover it, or in none.
    pub budgets: Arc<[Budget]>,
    /// Its job's, for the members' split budgets.
    pub tags: Arc<BTreeMap<String, String>>,
    pub worst_case: Amount,
    pub timeout: Duration,
    pub priority: Priority,
    /// A hold for a batch is open for hours, so such holds leave room for others.
    pub is_batched: bool,
    /// With one, the claim is not granted while another member asks the same, or once one has.
    pub content_hash: Option<Digest>,
}

impl Claim {
    /// Whether the claim may take the budget only up to [`LOW_PRIORITY_PERCENT`].
    pub fn is_low_priority_in(&self, budget: &Budget) -> bool {
        self.priority == Priority::Low && budget.scope.lane.is_none()
    }
}

/// What a call is for, by which a budget's spend is broken down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CostKey {
    pub rubric: String,
    pub version: u32,
    pub model: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Granted {
    caps_tokens: bool,
    /// Whether a member that is gone had a hold for the same verdict.
    was_lost_before: bool,
}

/// Why a claim was not granted.
#[derive(Clone, Debug, PartialEq)]
pub enum NoRoom {
    /// The budget that fits it worst.
    Budget { budget: Box<Budget>, fit: Fit, resets_in: Option<Duration> },
    /// The judge takes no calls until someone resumes it.
    Blocked(JudgeBlock),
    /// The judge answered some process with 429, and takes no calls for this long.
    Throttled(Duration),
    /// Another process pays for the same verdict, or has.
    AskedElsewhere,
}

/// What a call's outcome means for every later call to its judge.
#[derive(Clone)]
pub enum NewBlock {
    Halt(String),
    Throttle(Duration),
}

/// How a call is charged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charge {
    /// What the judge reported, or nothing for a call that providers do not bill.
    Known(Amount),
    /// The whole hold, since the call may have been billed.
    Presumed,
}

/// A budget in its current window.
pub struct BudgetStatus {
    /// With the cap that is in force.
    pub budget: Budget,
    pub overridden: bool,
    pub window: Window,
    pub now: Timestamp,
    pub account: Account,
    /// Spend from before the store kept lines has none.
    pub lines: Vec<(Option<CostKey>, Account)>,
    /// What operators have added to `account`, and taken from it.
    pub adjusted: Adjusted,
}

/// A split budget in its current window.
pub struct SplitStatus {
    pub tag: String,
    /// What a value that has spent nothing has.
    pub each: BudgetStatus,
    pub values: Vec<BudgetStatus>,
}

impl BudgetStatus {
    pub fn unused(budget: Budget, now: Timestamp) -> Self {
        let (window, account) = (budget.per.window(now), Account::default());
        Self {
            budget,
            overridden: false,
            window,
            now,
            account,
            lines: Vec::new(),
            adjusted: Adjusted::default(),
        }
    }
}

/// Proof that the ledger holds a call's worst case. Only [`Ledger::hold`] makes one, and a judge
/// takes no call without one.
pub struct Hold {
    id: i64,
    judge: Arc<str>,
    entries: GroupCommit<Entry, Answer>,
    /// Dropped before its call begins, a hold is released. After that it stays, and expires.
    release_on_drop: bool,
    start_by: Instant,
    content_hash: Option<Digest>,
    granted: Granted,
}

impl Ledger {
    pub(super) fn new(database: Database, member: i64) -> Self {
        let (settled, settlements) = watch::channel(());
        let for_entries = database.clone();
        let lock = move || {
            let database = for_entries.clone();
            async move { database.locked_for_lookups().await }
        };
        let entries =
            GroupCommit::spawn_under(lock, move |mut transaction, entries: Vec<Entry>| {
                let settled = settled.clone();
                async move {
                    let answers = books::apply(&mut transaction, None, member, &entries).await?;
                    transaction.commit().await?;
                    if entries.iter().any(|entry| matches!(entry, Entry::Settle { .. })) {
                        settled.send_replace(());
                    }
                    Ok(answers)
                }
            });
        Self { database, entries, settlements, next_id: Arc::new(fastrand::i64(..).into()), member }
    }

    /// Returns once the hold is durable.
    pub async fn hold(&self, claim: &Claim) -> Result<Result<Hold, NoRoom>> {
        loop {
            // Made first, so that it is released if this future is dropped or the reply is lost.
            let mut hold = Hold {
                id: self.next_id.fetch_add(1, Ordering::Relaxed),
                judge: claim.judge.clone(),
                entries: self.entries.clone(),
                release_on_drop: true,
                start_by: Instant::now() + GRACE / 2,
                content_hash: claim.content_hash,
                granted: Granted::default(),
            };
            let entry = Entry::Hold { id: hold.id, claim: claim.clone() };
            match self.entries.ask(entry).await? {
                Ok(granted) => hold.granted = granted,
                Err(no_room) => {
                    hold.release_on_drop = false;
                    return Ok(Err(no_room));
                }
            }
            // A call that began later could outlive its hold.
            if Instant::now() < hold.start_by {
                return Ok(Ok(hold));
            }
        }
    }

    /// Answers as [`Ledger::hold`] would, and holds nothing.
    pub async fn would_hold(&self, claim: &Claim) -> Result<Result<(), NoRoom>> {
        Ok(self.entries.ask(Entry::Enquire(claim.clone())).await?.map(drop))
    }

    /// Whether another process that is alive has a call for this verdict in flight.
    pub async fn is_asked_elsewhere(&self, content_hash: Digest) -> Result<bool> {
        let mut reader = self.database.reader().await?;
        let now = reader.now().await?;
        rows::is_asked_elsewhere(&mut reader, now, self.member, content_hash).await
    }

    /// For holds that outlive their process. `locked` has the ledger's lock, and goes on to note
    /// what each is for. Gives each one's id, and whether one of its budgets caps tokens.
    pub(super) async fn hold_in(
        &self,
        locked: &mut Session,
        now: Timestamp,
        claims: Vec<Claim>,
    ) -> Result<Vec<Result<(i64, bool), NoRoom>>> {
        let first = self.next_id.fetch_add(claims.len() as i64, Ordering::Relaxed);
        let ids = (0..).map(|number| first.wrapping_add(number));
        let entries: Vec<_> =
            ids.clone().zip(claims).map(|(id, claim)| Entry::Hold { id, claim }).collect();
        let answers = books::apply(locked, Some(now), self.member, &entries).await?;
        Ok(ids
            .zip(answers)
            .map(|(id, answer)| answer.map(|granted| (id, granted.caps_tokens)))
            .collect())
    }

    /// Settles holds from [`Ledger::hold_in`]. A block comes with the name of its judge.
    pub(super) async fn settle_in(
        &self,
        locked: &mut Session,
        now: Timestamp,
        charges: impl Iterator<Item = (i64, Charge, Option<(Arc<str>, NewBlock)>)>,
    ) -> Result<()> {
        let entries: Vec<_> = charges
            .map(|(id, charge, new_block)| Entry::Settle { id, charge, new_block })
            .collect();
        books::apply(locked, Some(now), self.member, &entries).await.map(drop)
    }

    /// Changes each time that this process settles a hold from now on.
    pub fn settlements(&self) -> watch::Receiver<()> {
        let mut settlements = self.settlements.clone();
        settlements.mark_unchanged();
        settlements
    }

    /// The standing of these budgets and then of the members' others, once expired holds have
    /// become presumed spend.
    pub async fn statuses(&self, budgets: &[Budget]) -> Result<Vec<BudgetStatus>> {
        let mut transaction = self.database.locked().await?;
        let now = transaction.now().await?;
        let seen_since = now - gone_after(&self.database);
        let statuses = books::statuses(&mut transaction, now, seen_since, budgets).await?;
        transaction.commit().await?;
        Ok(statuses)
    }

    /// The same from a snapshot, for readers that must not hold up a call.
    pub async fn peek(&self, budgets: &[Budget]) -> Result<Vec<BudgetStatus>> {
        let mut snapshot = self.database.snapshot().await?;
        let now = snapshot.now().await?;
        let statuses =
            books::peek(&mut snapshot, now, now - gone_after(&self.database), budgets).await?;
        snapshot.commit().await.map(|()| statuses)
    }

    /// The standing of these split budgets and of the members' others, from a snapshot.
    pub async fn peek_split(&self, own: &[crate::model::SplitBudget]) -> Result<Vec<SplitStatus>> {
        let mut snapshot = self.database.snapshot().await?.patient();
        let now = snapshot.now().await?;
        let statuses =
            books::split_statuses(&mut snapshot, now, now - gone_after(&self.database), own)
                .await?;
        snapshot.commit().await.map(|()| statuses)
    }

    pub(super) async fn flush(&self) {
        let _ = self.entries.ask(Entry::Nothing).await;
    }
}

impl Hold {
    /// Marks the call as begun: from here on, money may have been spent.
    pub fn begin(&mut self) {
        self.release_on_drop = false;
    }

    /// Whether other processes wait for its verdict, and do not ask the same.
    pub fn tells_of_a_verdict(&self) -> bool {
        self.content_hash.is_some()
    }

    /// Whether one of its budgets caps tokens.
    pub fn caps_tokens(&self) -> bool {
        self.granted.caps_tokens
    }

    /// For a call whose worst case was `from`, and is now known to have been `to`. That goes for the
    /// same call too where a process that died had made it.
    pub fn lower_lost_calls(&self, from: Amount, to: impl FnOnce() -> Option<Amount>) {
        if let Some(content_hash) = self.content_hash.filter(|_| self.granted.was_lost_before)
            && let Some(to) = to()
        {
            self.entries.tell(Entry::Lower { content_hash, from, to });
        }
    }

    /// Closes the hold, and applies `new_block` in the same transaction. After an error it is tried
    /// again for as long as the process lives, ahead of any new hold.
    pub async fn settle(mut self, charge: Charge, new_block: Option<NewBlock>) -> Result<()> {
        self.release_on_drop = false;
        let new_block = new_block.map(|new_block| (self.judge.clone(), new_block));
        self.entries.insist(Entry::Settle { id: self.id, charge, new_block }).await.map(drop)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.release_on_drop {
            let charge = Charge::Known(Amount::default());
            self.entries.tell(Entry::Settle { id: self.id, charge, new_block: None });
        }
    }
}
