//! The ledger: a call's worst case is held before it starts, and settled once when it ends.

mod books;
mod rows;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use juror_core::{Account, Amount, Budget, Fit, Window};
use tokio::{sync::watch, time::Instant};

use self::books::{Books, Entry};
use super::{Database, Result, batch::Batcher, now};

/// How long a hold outlives its call's time-out: time to be granted, and time to be settled.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Ledger {
    database: Database,
    entries: Batcher<Entry, Result<(), NoRoom>>,
    settlements: watch::Receiver<()>,
}

/// What one call needs.
#[derive(Clone)]
pub struct Claim {
    pub judge: Arc<str>,
    /// The claim is held in all of these, or in none.
    pub budgets: Arc<[Budget]>,
    pub worst_case: Amount,
    pub timeout: Duration,
}

/// Why a claim was not granted.
#[derive(Clone, Debug, PartialEq)]
pub enum NoRoom {
    /// The budget that fits it worst.
    Budget { budget: Budget, fit: Fit, resets_at: Option<Timestamp> },
    /// The judge passed a hold, and takes no calls until someone resumes it.
    Halted(String),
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
pub struct Standing {
    pub window: Window,
    pub account: Account,
}

/// Proof that the ledger holds a call's worst case. Only [`Ledger::hold`] makes one, and a judge
/// takes no call without one.
pub struct Hold {
    id: i64,
    judge: Arc<str>,
    entries: Batcher<Entry, Result<(), NoRoom>>,
    /// Dropped before its call begins, a hold is released. After that it stays, and expires.
    release_on_drop: bool,
    start_by: Instant,
}

impl Ledger {
    pub(super) fn new(database: Database) -> Self {
        let (settled, settlements) = watch::channel(());
        let for_entries = database.clone();
        let entries = Batcher::spawn(move |entries: Vec<Entry>| {
            let (database, settled) = (for_entries.clone(), settled.clone());
            async move {
                let mut transaction = database.write().await?;
                let now = now(&mut transaction).await?;
                let answers = books::apply(&mut transaction, now, &entries).await?;
                transaction.commit().await?;
                if entries.iter().any(|entry| matches!(entry, Entry::Settle { .. })) {
                    settled.send_replace(());
                }
                Ok(answers)
            }
        });
        Self { database, entries, settlements }
    }

    /// Returns once the hold is durable.
    pub async fn hold(&self, claim: &Claim) -> Result<Result<Hold, NoRoom>> {
        loop {
            // Made first, so that it is released if this future is dropped or the reply is lost.
            let mut hold = Hold {
                id: fastrand::i64(..),
                judge: claim.judge.clone(),
                entries: self.entries.clone(),
                release_on_drop: true,
                start_by: Instant::now() + GRACE / 2,
            };
            let entry = Entry::Hold { id: hold.id, claim: claim.clone() };
            if let Err(no_room) = self.entries.ask(entry).await? {
                hold.release_on_drop = false;
                return Ok(Err(no_room));
            }
            // A call that began later could outlive its hold.
            if Instant::now() < hold.start_by {
                return Ok(Ok(hold));
            }
        }
    }

    /// Answers as [`Ledger::hold`] would, and holds nothing.
    pub async fn would_hold(&self, claim: &Claim) -> Result<Result<(), NoRoom>> {
        self.entries.ask(Entry::Enquire(claim.clone())).await
    }

    /// Changes each time that this process settles a hold from now on.
    pub fn settlements(&self) -> watch::Receiver<()> {
        let mut settlements = self.settlements.clone();
        settlements.mark_unchanged();
        settlements
    }

    /// Each budget's standing, once expired holds have become presumed spend.
    pub async fn standings(&self, budgets: &[Budget]) -> Result<Vec<Standing>> {
        let mut transaction = self.database.write().await?;
        let now = now(&mut transaction).await?;
        let mut books = Books::open(&mut transaction, now).await?;
        let mut standings = Vec::new();
        for budget in budgets {
            let account = books.current(budget).await?;
            standings.push(Standing { window: budget.per.window(now), account });
        }
        books.close().await?;
        transaction.commit().await?;
        Ok(standings)
    }

    /// The names of halted judges.
    pub async fn halted(&self) -> Result<Vec<String>> {
        let halts = rows::halts(&mut *self.database.readers.acquire().await?).await?;
        Ok(halts.into_keys().collect())
    }

    /// Lifts a halt, and returns its reason if there was one.
    pub async fn resume(&self, judge: &str) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("DELETE FROM halted_judges WHERE judge = $1 RETURNING reason");
        let mut transaction = self.database.write().await?;
        let reason = query.bind(judge).fetch_optional(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(reason)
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

    /// Closes the hold. With `halt`, the judge stops in the same transaction. If the store stays
    /// out of reach, the hold expires into presumed spend.
    pub async fn settle(mut self, charge: Charge, halt: Option<String>) -> Result<()> {
        self.release_on_drop = false;
        let mut delays = [100, 1000].map(Duration::from_millis).into_iter();
        loop {
            let halt = halt.clone().map(|reason| (self.judge.clone(), reason));
            let settled = self.entries.ask(Entry::Settle { id: self.id, charge, halt }).await;
            match delays.next() {
                Some(delay) if settled.is_err() => tokio::time::sleep(delay).await,
                _ => return settled.map(drop),
            }
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.release_on_drop {
            let charge = Charge::Known(Amount::default());
            self.entries.tell(Entry::Settle { id: self.id, charge, halt: None });
        }
    }
}
