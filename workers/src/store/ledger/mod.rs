//! The ledger: a call's worst case is held before it starts, and settled once when it ends.

mod adjustment;
mod blocks;
mod books;
mod caps;
mod controls;
mod demand;
mod history;
mod rows;
#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use juror_core::{Account, Amount, Budget, Fit, Lane, Window};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use self::books::{Answer, Entry};
pub use self::{
    adjustment::{Adjusted, Adjustment},
    blocks::{BlockKind, JudgeBlock},
    controls::Controls,
};
use super::{Database, Result, group_commit::GroupCommit, members::gone_after};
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
}

/// What one call needs.
#[derive(Clone)]
pub struct Claim {
    pub judge: Arc<str>,
    pub lane: Lane,
    pub line: Arc<CostKey>,
    /// The claim is held in all of these and in the members' others that cover it, or in none.
    pub budgets: Arc<[Budget]>,
    pub worst_case: Amount,
    pub timeout: Duration,
    pub priority: Priority,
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
    granted: Granted,
}

impl Ledger {
    pub(super) fn new(database: Database) -> Self {
        let (settled, settlements) = watch::channel(());
        let for_entries = database.clone();
        let entries = GroupCommit::spawn(move |entries: Vec<Entry>| {
            let (database, settled) = (for_entries.clone(), settled.clone());
            async move {
                let mut transaction = database.locked().await?;
                let now = transaction.now().await?;
                let answers = books::apply(&mut transaction, now, &entries).await?;
                transaction.commit().await?;
                if entries.iter().any(|entry| matches!(entry, Entry::Settle { .. })) {
                    settled.send_replace(());
                }
                Ok(answers)
            }
        });
        Self { database, entries, settlements, next_id: Arc::new(fastrand::i64(..).into()) }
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

    pub(super) async fn flush(&self) {
        let _ = self.entries.ask(Entry::Nothing).await;
    }
}

impl Hold {
    /// Marks the call as begun: from here on, money may have been spent.
    pub fn begin(&mut self) {
        self.release_on_drop = false;
    }

    /// Whether one of its budgets caps tokens.
    pub fn caps_tokens(&self) -> bool {
        self.granted.caps_tokens
    }

    /// Closes the hold, and applies `brake` in the same transaction. After an error it is tried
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
