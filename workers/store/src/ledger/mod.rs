//! The ledger, which keeps the bill within the cap.
//!
//! Each budget has an *account* for each window, with a *line* for each rubric version and model.
//! Before a call starts, it makes a *claim*. If every budget has room for the call's worst case,
//! the ledger books that amount as a *hold*. When the call ends, a *settlement* closes the hold and
//! books the real cost. A hold that is never settled expires, and is *presumed* spent.
//!
//! Every entry is made under one lock that the whole fleet shares. The rules are in `books/`.

mod adjustment;
mod blocks;
mod books;
mod caps;
mod controls;
mod demand;
mod forgetting;
mod history;
mod pruning;
mod pseudonyms;
mod refusals;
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
use juror_base::model::Priority;
use juror_core::{Account, Amount, Budget, Digest, Fit, Lane, Redactor, Window};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use self::books::Entry;
pub use self::{
    adjustment::{Adjusted, Adjustment},
    blocks::{BlockKind, JudgeBlock},
    controls::Controls,
    forgetting::ForgottenValue,
    savings::{Saved, SavedBy, Savings},
};
use super::{Database, Result, group_commit::GroupCommit, members::gone_after, session::Session};

/// How long a hold outlives its call's timeout: time to be granted, and time to be settled.
const GRACE: Duration = Duration::from_secs(10);

/// How much of a shared budget low-priority calls may use. The rest is kept for live traffic.
pub const LOW_PRIORITY_PERCENT: u64 = 80;

/// One process's handle on the fleet's ledger.
#[derive(Clone)]
pub struct Ledger {
    database: Database,
    /// Queues entries, so that those which arrive together share one transaction.
    entries: GroupCommit<Entry, Answer<Granted>>,
    settlements: watch::Receiver<()>,
    /// The id of the next hold. Ids count up from a random start, so that holds which are written
    /// together are neighbours in the table.
    next_id: Arc<AtomicI64>,
    /// This process's id in the `members` table.
    member: i64,
    /// The redactor whose key recognises the tag values that have been forgotten.
    redactor: watch::Sender<Redactor>,
}

/// A request for a hold on one call's worst case.
#[derive(Clone)]
pub struct Claim {
    pub judge: Arc<str>,
    pub lane: Lane,
    /// The line of each account that the hold is booked on.
    pub line: Arc<CostKey>,
    /// The claiming process's budgets for the call, none of them split. The hold is booked in all
    /// of these and in the other members' budgets that cover the call, or in none.
    pub budgets: Arc<[Budget]>,
    /// The job's tags, which choose its account in each of the other members' split budgets.
    pub tags: Arc<BTreeMap<String, String>>,
    pub worst_case: Amount,
    /// How long the call may take. The hold expires soon after that.
    pub timeout: Duration,
    pub priority: Priority,
    /// Whether the call goes in a provider's batch. Such a hold is open for hours, so it must leave
    /// room for ordinary calls.
    pub is_batched: bool,
    /// The verdict that the call asks for. If it is set, the claim is refused while another member
    /// asks for that verdict, or once the verdict is stored.
    pub content_hash: Option<Digest>,
}

impl Claim {
    /// Whether the claim may use `budget` only up to [`LOW_PRIORITY_PERCENT`]. A budget for one
    /// lane is not shared between lanes, so it keeps no reserve.
    pub fn is_low_priority_in(&self, budget: &Budget) -> bool {
        self.priority == Priority::Low && budget.scope.lane.is_none()
    }

    /// How much of `budget` may be taken once the claim is granted.
    fn usable_percent(&self, budget: &Budget) -> u64 {
        match self.priority {
            Priority::BeyondTheDraw if Budget::value_of(&budget.name).is_some() => 50,
            _ if self.is_low_priority_in(budget) => LOW_PRIORITY_PERCENT,
            _ => 100,
        }
    }
}

/// What a call is for. An account has one line for each, which is how spend is broken down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CostKey {
    pub rubric: String,
    pub version: u32,
    pub model: String,
}

/// What the ledger found out while it granted a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Granted {
    /// Whether any budget of the hold caps tokens.
    caps_tokens: bool,
    /// Whether another member has a hold for the same verdict, and has gone silent or let it
    /// expire.
    was_lost_before: bool,
}

/// The ledger's answer to a claim. A refusal is a normal outcome, unlike an error of the store.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer<T> {
    Granted(T),
    Refused(NoRoom),
}

impl<T> Answer<T> {
    /// What was granted, or else the error that `refuse` makes of the refusal.
    pub fn granted_or<E>(self, refuse: impl FnOnce(NoRoom) -> E) -> Result<T, E> {
        match self {
            Self::Granted(granted) => Ok(granted),
            Self::Refused(no_room) => Err(refuse(no_room)),
        }
    }

    fn map<U>(self, change: impl FnOnce(T) -> U) -> Answer<U> {
        match self {
            Self::Granted(granted) => Answer::Granted(change(granted)),
            Self::Refused(no_room) => Answer::Refused(no_room),
        }
    }
}

/// A hold for a call in a batch. It has no [`Hold`], because it outlives the process that made it.
#[derive(Clone, Copy)]
pub(super) struct BatchHold {
    pub(super) id: i64,
    pub(super) caps_tokens: bool,
}

/// Why a claim was not granted.
#[derive(Clone, Debug, PartialEq)]
pub enum NoRoom {
    /// A budget has no room. Of several, this is the one that the claim fits worst.
    Budget { budget: Box<Budget>, fit: Fit, resets_in: Option<Duration> },
    /// The judge takes no calls until someone resumes it.
    Blocked(JudgeBlock),
    /// The judge answered some process with 429, and takes no calls for this long.
    Throttled(Duration),
    /// Another process is paying for the same verdict, or has already stored it.
    AskedElsewhere,
}

/// A block that one call's outcome puts on every later call to its judge, in the whole fleet.
#[derive(Clone)]
pub enum NewBlock {
    /// No call starts until an operator resumes the judge. The text says why.
    Halt(String),
    /// The judge answered 429, so no call starts for this long.
    Throttle(Duration),
}

/// What a settlement books as spend.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charge {
    /// What the judge reported, or nothing for a call that providers do not bill.
    Known(Amount),
    /// The whole hold, since the call may have been billed.
    Presumed,
}

/// The statement of one budget's account in its current window.
pub struct BudgetStatus {
    /// The budget, with the cap that is in force, which may be another member's or an operator's.
    pub budget: Budget,
    /// Whether `juror budget set` chose the dollar cap.
    pub overridden: bool,
    pub window: Window,
    pub now: Timestamp,
    /// The sum of `lines`.
    pub account: Account,
    /// The balance of each line. A line has no key if its spend is older than lines, or was added
    /// by an adjustment that named no rubric.
    pub lines: Vec<(Option<CostKey>, Account)>,
    /// The net amount that operators have added to this window's spend. `account` includes it.
    pub adjusted: Adjusted,
}

/// The statements of a split budget's values in the current window.
pub struct SplitStatus {
    pub tag: String,
    /// The status of a value that has spent nothing and has no cap of its own.
    pub each: BudgetStatus,
    pub values: Vec<BudgetStatus>,
}

impl BudgetStatus {
    /// The status of a budget that has spent and holds nothing.
    pub fn unused(budget: Budget, now: Timestamp) -> Self {
        let window = budget.per.window(now);
        let account = Account::default();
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
    entries: GroupCommit<Entry, Answer<Granted>>,
    /// True until the call begins. A hold that is dropped before then is released, and one that is
    /// dropped later stays until it expires, since the call may have been billed.
    release_on_drop: bool,
    /// The latest time at which the call can start and still end before the hold expires.
    start_by: Instant,
    content_hash: Option<Digest>,
    granted: Granted,
}

impl Ledger {
    pub(super) fn new(database: Database, member: i64) -> Self {
        let (settled, settlements) = watch::channel(());
        let (redactor, current_redactor) = watch::channel(Redactor::default());
        let for_entries = database.clone();
        let lock = move || {
            let database = for_entries.clone();
            async move { database.locked_for_lookups().await }
        };
        let entries =
            GroupCommit::spawn_under(lock, move |mut transaction, entries: Vec<Entry>| {
                let settled = settled.clone();
                let redactor = current_redactor.borrow().clone();
                async move {
                    let answers =
                        books::apply(&mut transaction, None, member, &redactor, &entries).await?;
                    transaction.commit().await?;
                    if entries.iter().any(|entry| matches!(entry, Entry::Settle { .. })) {
                        settled.send_replace(());
                    }
                    Ok(answers)
                }
            });
        Self {
            database,
            entries,
            settlements,
            next_id: Arc::new(fastrand::i64(..).into()),
            member,
            redactor,
        }
    }

    /// A handle whose statements are read through `database`. The group commit is still shared.
    pub(super) fn reading_through(&self, database: &Database) -> Self {
        Self { database: database.clone(), ..self.clone() }
    }

    /// From now on, forgotten values are hashed and recognised with this redactor's key.
    pub fn use_key_of(&self, redactor: &Redactor) {
        self.redactor.send_replace(redactor.clone());
    }

    fn redactor(&self) -> Redactor {
        self.redactor.borrow().clone()
    }

    /// Claims a hold. A granted hold is durable by the time that this returns.
    pub async fn hold(&self, claim: &Claim) -> Result<Answer<Hold>> {
        loop {
            // The `Hold` is made first, so that it releases the entry if this future is dropped or
            // the store's reply is lost.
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
                Answer::Granted(granted) => hold.granted = granted,
                Answer::Refused(no_room) => {
                    hold.release_on_drop = false;
                    return Ok(Answer::Refused(no_room));
                }
            }
            // A hold that took too long to arrive could expire during its call. It is dropped,
            // which releases it, and claimed again.
            if Instant::now() < hold.start_by {
                return Ok(Answer::Granted(hold));
            }
        }
    }

    /// Answers as [`Ledger::hold`] would, and holds nothing.
    pub async fn would_hold(&self, claim: &Claim) -> Result<Answer<()>> {
        Ok(self.entries.ask(Entry::Enquire(claim.clone())).await?.map(drop))
    }

    /// Whether another process that is alive has a call for this verdict in flight.
    pub async fn is_asked_elsewhere(&self, content_hash: Digest) -> Result<bool> {
        let mut reader = self.database.reader().await?;
        let now = reader.now().await?;
        rows::is_asked_elsewhere(&mut reader, now, self.member, content_hash).await
    }

    /// Claims holds for calls in a batch, in the caller's transaction. `locked` has the ledger's
    /// lock, so the caller can store each call together with its hold.
    pub(super) async fn hold_in(
        &self,
        locked: &mut Session,
        now: Timestamp,
        claims: Vec<Claim>,
    ) -> Result<Vec<Answer<BatchHold>>> {
        let first = self.next_id.fetch_add(claims.len() as i64, Ordering::Relaxed);
        let ids = (0..).map(|number| first.wrapping_add(number));
        let entries: Vec<_> =
            ids.clone().zip(claims).map(|(id, claim)| Entry::Hold { id, claim }).collect();
        let answers =
            books::apply(locked, Some(now), self.member, &self.redactor(), &entries).await?;
        Ok(ids
            .zip(answers)
            .map(|(id, answer)| {
                answer.map(|granted| BatchHold { id, caps_tokens: granted.caps_tokens })
            })
            .collect())
    }

    /// The ids of the holds from [`Ledger::hold_in`] that the caps now in force have no room for.
    pub(super) async fn past_their_caps_in(
        &self,
        locked: &mut Session,
        claims: &[(i64, Claim)],
    ) -> Result<Vec<i64>> {
        books::past_their_caps(locked, &self.redactor(), claims).await
    }

    /// Settles holds from [`Ledger::hold_in`], in the caller's transaction. Each comes as its id,
    /// its charge, and any block with the name of the judge to block.
    pub(super) async fn settle_in(
        &self,
        locked: &mut Session,
        now: Timestamp,
        charges: impl Iterator<Item = (i64, Charge, Option<(Arc<str>, NewBlock)>)>,
    ) -> Result<()> {
        let entries: Vec<_> = charges
            .map(|(id, charge, new_block)| Entry::Settle { id, charge, new_block })
            .collect();
        books::apply(locked, Some(now), self.member, &self.redactor(), &entries).await.map(drop)
    }

    /// A receiver that is notified each time that this process settles a hold from now on.
    pub fn settlements(&self) -> watch::Receiver<()> {
        let mut settlements = self.settlements.clone();
        settlements.mark_unchanged();
        settlements
    }

    /// The status of each whole budget among `budgets`, and then of the other members' whole
    /// budgets. It takes the ledger's lock, and first books overdue holds as presumed spend.
    pub async fn statuses(&self, budgets: &[Budget]) -> Result<Vec<BudgetStatus>> {
        let mut transaction = self.database.locked().await?;
        let now = transaction.now().await?;
        let seen_since = now - gone_after(&self.database);
        let statuses = books::statuses(&mut transaction, now, seen_since, budgets).await?;
        transaction.commit().await?;
        Ok(statuses)
    }

    /// Answers as [`Ledger::statuses`] does, but from a snapshot, so that it holds up no call.
    pub async fn peek(&self, budgets: &[Budget]) -> Result<Vec<BudgetStatus>> {
        let mut snapshot = self.database.snapshot().await?;
        let now = snapshot.now().await?;
        let statuses =
            books::peek(&mut snapshot, now, now - gone_after(&self.database), budgets).await?;
        snapshot.commit().await.map(|()| statuses)
    }

    /// The status of each split budget among `own`, and then of the other members' split budgets,
    /// from a snapshot.
    pub async fn peek_split(&self, own: &[Budget]) -> Result<Vec<SplitStatus>> {
        let mut snapshot = self.database.snapshot().await?.without_timeout();
        let now = snapshot.now().await?;
        let statuses =
            books::split_statuses(&mut snapshot, now, now - gone_after(&self.database), own)
                .await?;
        snapshot.commit().await.map(|()| statuses)
    }

    /// Waits until the entries that are already queued have been committed.
    pub(super) async fn flush(&self) {
        if let Err(error) = self.entries.ask(Entry::Nothing).await {
            tracing::debug!("the ledger could not be flushed: {error}");
        }
    }
}

impl Hold {
    /// Marks the call as begun: from here on, money may have been spent.
    pub fn begin(&mut self) {
        self.release_on_drop = false;
    }

    /// Whether other processes wait for this call's verdict, and do not pay for it themselves.
    pub fn reserves_a_verdict(&self) -> bool {
        self.content_hash.is_some()
    }

    /// Whether any budget of the hold caps tokens, so that using more than were held is an overrun.
    pub fn caps_tokens(&self) -> bool {
        self.granted.caps_tokens
    }

    /// Lowers the holds that dead processes left for this same call from `from` to `to`. The reply
    /// to this call has shown that the worst case was only `to`, so presuming more would waste
    /// budget.
    pub fn lower_lost_calls(&self, from: Amount, to: impl FnOnce() -> Option<Amount>) {
        if let Some(content_hash) = self.content_hash.filter(|_| self.granted.was_lost_before)
            && let Some(to) = to()
        {
            self.entries.enqueue(Entry::Lower { content_hash, from, to });
        }
    }

    /// Closes the hold, and applies `new_block` in the same transaction. After an error it is tried
    /// again for as long as the process lives, ahead of any new hold.
    pub async fn settle(mut self, charge: Charge, new_block: Option<NewBlock>) -> Result<()> {
        self.release_on_drop = false;
        let new_block = new_block.map(|new_block| (self.judge.clone(), new_block));
        self.entries
            .enqueue_and_wait(Entry::Settle { id: self.id, charge, new_block })
            .await
            .map(drop)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.release_on_drop {
            let charge = Charge::Known(Amount::default());
            self.entries.enqueue(Entry::Settle { id: self.id, charge, new_block: None });
        }
    }
}
