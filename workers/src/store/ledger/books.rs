//! The ledger's rules, applied to a batch of entries inside one transaction.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use juror_core::{Account, Budget, Fit, WhenExhausted};
use sqlx::SqliteConnection;

use super::{
    Charge, Claim, GRACE, NoRoom,
    rows::{self, AccountKey, HoldRow},
};
use crate::store::Result;

pub(super) enum Entry {
    Hold {
        id: i64,
        claim: Claim,
    },
    Enquire(Claim),
    /// `halt` names a judge, and why it must stop.
    Settle {
        id: i64,
        charge: Charge,
        halt: Option<(Arc<str>, String)>,
    },
    Nothing,
}

/// Applies `entries` in order, and answers each.
pub(super) async fn apply(
    connection: &mut SqliteConnection,
    now: Timestamp,
    entries: &[Entry],
) -> Result<Vec<Result<(), NoRoom>>> {
    let mut books = Books::open(connection, now).await?;
    let settling = entries.iter().filter_map(|entry| match entry {
        Entry::Settle { id, .. } => Some(*id),
        _ => None,
    });
    books.holds = rows::take_holds(books.connection, &settling.collect::<Vec<_>>()).await?;

    let mut answers = Vec::with_capacity(entries.len());
    for entry in entries {
        answers.push(match entry {
            Entry::Hold { id, claim } => books.hold(*id, claim).await?,
            Entry::Enquire(claim) => books.room_for(claim).await?,
            Entry::Settle { id, charge, halt } => {
                if let Some((judge, reason)) = halt {
                    books.halt(judge, reason).await?;
                }
                Ok(books.settle(*id, *charge).await?)
            }
            Entry::Nothing => Ok(()),
        });
    }
    books.close().await?;
    Ok(answers)
}

/// The rows that one transaction works on. Each is read once and written once.
pub(super) struct Books<'a> {
    connection: &'a mut SqliteConnection,
    now: Timestamp,
    /// As read, and as they are now.
    accounts: HashMap<AccountKey, (Account, Account)>,
    /// Holds that the table does not have: new ones, and those taken out to be settled.
    holds: HashMap<i64, HoldRow>,
    halts: HashMap<String, String>,
}

impl<'a> Books<'a> {
    /// Starts by turning expired holds into presumed spend, whichever process opened them.
    pub(super) async fn open(connection: &'a mut SqliteConnection, now: Timestamp) -> Result<Self> {
        let expired = rows::expire_holds(connection, now).await?;
        let halts = rows::halts(connection).await?;
        let mut books =
            Self { connection, now, accounts: HashMap::new(), holds: HashMap::new(), halts };
        for hold in expired {
            for key in &hold.accounts {
                books.account(key).await?.presume(hold.amount);
            }
        }
        Ok(books)
    }

    pub(super) async fn close(self) -> Result<()> {
        for (key, (read, account)) in &self.accounts {
            if read != account {
                rows::save_account(self.connection, key, account).await?;
            }
        }
        rows::insert_holds(self.connection, &self.holds.iter().collect::<Vec<_>>()).await
    }

    pub(super) async fn current(&mut self, budget: &Budget) -> Result<Account> {
        Ok(*self.account(&AccountKey::at(budget, self.now)).await?)
    }

    async fn room_for(&mut self, claim: &Claim) -> Result<Result<(), NoRoom>> {
        if let Some(reason) = self.halts.get(&*claim.judge) {
            return Ok(Err(NoRoom::Halted(reason.clone())));
        }
        let mut fits = Vec::with_capacity(claim.budgets.len());
        for budget in claim.budgets.iter() {
            fits.push((self.current(budget).await?.fit(claim.worst_case, &budget.cap), budget));
        }
        // Of two exhausted budgets, one that skips decides: waiting out the other would not help.
        let worst = fits
            .into_iter()
            .max_by_key(|(fit, budget)| (*fit, budget.when_exhausted == WhenExhausted::Skip));
        Ok(match worst {
            Some((fit, budget)) if fit != Fit::Now => {
                let resets_at = budget.per.window(self.now).end;
                Err(NoRoom::Budget { budget: budget.clone(), fit, resets_at })
            }
            _ => Ok(()),
        })
    }

    async fn hold(&mut self, id: i64, claim: &Claim) -> Result<Result<(), NoRoom>> {
        if let Err(no_room) = self.room_for(claim).await? {
            return Ok(Err(no_room));
        }
        let accounts: Vec<_> =
            claim.budgets.iter().map(|budget| AccountKey::at(budget, self.now)).collect();
        for key in &accounts {
            self.account(key).await?.hold(claim.worst_case);
        }
        let expires_at = self.now + claim.timeout + GRACE;
        self.holds
            .insert(id, HoldRow { accounts, amount: claim.worst_case, expires_at, expired: false });
        Ok(Ok(()))
    }

    /// Charges the windows in which the hold opened. Settling a hold again changes nothing.
    async fn settle(&mut self, id: i64, charge: Charge) -> Result<()> {
        let Some(hold) = self.holds.remove(&id) else { return Ok(()) };
        for key in &hold.accounts {
            let account = self.account(key).await?;
            if hold.expired {
                account.reopen(hold.amount);
            }
            match charge {
                Charge::Known(amount) => account.settle(hold.amount, amount),
                Charge::Presumed => account.presume(hold.amount),
            }
        }
        Ok(())
    }

    async fn halt(&mut self, judge: &str, reason: &str) -> Result<()> {
        if self.halts.contains_key(judge) {
            return Ok(());
        }
        tracing::error!(
            judge,
            "halting the judge: {reason}; then run `juror judge resume {judge}`"
        );
        self.halts.insert(judge.to_owned(), reason.to_owned());
        rows::insert_halt(self.connection, judge, reason).await
    }

    async fn account(&mut self, key: &AccountKey) -> Result<&mut Account> {
        if !self.accounts.contains_key(key) {
            let account = rows::load_account(self.connection, key).await?;
            self.accounts.insert(key.clone(), (account, account));
        }
        Ok(&mut self.accounts.get_mut(key).expect("it was just inserted").1)
    }
}
