//! What budgets did not have to pay. No cap counts it, so it is summed in memory and written now and then.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::Timestamp;
use juror_core::Budget;
use serde::Serialize;
use strum::IntoStaticStr;

use super::rows::AccountKey;
use crate::{
    model::SplitBudget,
    store::{Database, Result, sql::Sql},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SavedBy {
    Cache,
    Batches,
    Escalation,
}

/// In dollars, for one window of a budget.
#[derive(Clone, Copy, Default, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Saved {
    pub cache: f64,
    pub batches: f64,
    /// An estimate, which is below zero where juries cost more than they spare.
    pub escalation: f64,
}

type Unwritten = HashMap<(AccountKey, SavedBy), i64>;

#[derive(Clone)]
pub struct Savings(Database, Arc<Mutex<Unwritten>>);

impl Savings {
    pub(in crate::store) fn new(database: Database) -> Self {
        Self(database, Arc::default())
    }

    fn unwritten(&self) -> MutexGuard<'_, Unwritten> {
        self.1.lock().expect("no holder panics")
    }

    /// A budget with `each` has one sum for all of its values.
    pub fn add<'a>(&self, budgets: impl IntoIterator<Item = &'a Budget>, by: SavedBy, nanos: i64) {
        let now = Timestamp::now();
        for budget in budgets.into_iter().filter(|_| nanos != 0) {
            let mut key = AccountKey::at(budget, now);
            key.0.truncate(SplitBudget::parts(&budget.name).0.len());
            self.add_to((key, by), nanos);
        }
    }

    fn add_to(&self, key: (AccountKey, SavedBy), nanos: i64) {
        let mut unwritten = self.unwritten();
        let sum = unwritten.entry(key).or_default();
        *sum = sum.saturating_add(nanos);
    }

    /// What cannot be written is kept for the next time.
    pub async fn write(&self) {
        let unwritten = std::mem::take(&mut *self.unwritten());
        for ((key, by), nanos) in unwritten {
            let sql = Sql::new("INSERT INTO savings (budget, period, window_start, source, nanos)")
                .values([[(&key.0).into(), (&key.1).into(), key.2.into(), <&str>::from(by).into(), nanos.into()]])
                .then(" ON CONFLICT (budget, period, window_start, source) DO UPDATE SET nanos = savings.nanos + excluded.nanos");
            if async { self.0.writer().await?.run(sql).await }.await.is_err() {
                self.add_to((key, by), nanos);
            }
        }
    }

    pub async fn of(&self, budget: &Budget, now: Timestamp) -> Result<Saved> {
        let key = AccountKey::at(budget, now);
        let sql = Sql::new(
            "SELECT source, nanos FROM savings WHERE budget = $1 AND period = $2 AND window_start = $3",
        );
        let rows: Vec<(String, i64)> =
            self.0.reader().await?.rows(sql.bind(&key.0).bind(&key.1).bind(key.2)).await?;
        let of = |by: SavedBy| {
            rows.iter().find(|row| row.0 == <&str>::from(by)).map_or(0.0, |row| row.1 as f64 / 1e9)
        };
        Ok(Saved {
            cache: of(SavedBy::Cache),
            batches: of(SavedBy::Batches),
            escalation: of(SavedBy::Escalation),
        })
    }
}
