//! What budgets did not have to pay. No cap depends on it, so it is summed in memory and written
//! now and then.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use juror_core::Budget;
use parking_lot::Mutex;
use serde::Serialize;
use strum::IntoStaticStr;

use super::rows::AccountKey;
use crate::{Database, Result, sql::Sql};

/// What spared a budget some spend.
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

/// Nano-dollars that have been saved since the last write.
type Unwritten = HashMap<(AccountKey, SavedBy), i64>;

#[derive(Clone)]
pub struct Savings {
    database: Database,
    unwritten: Arc<Mutex<Unwritten>>,
}

impl Savings {
    pub(crate) fn new(database: Database) -> Self {
        Self { database, unwritten: Arc::default() }
    }

    /// Credits each budget with a saving. A split budget has one sum for all of its values.
    pub fn add<'a>(&self, budgets: impl IntoIterator<Item = &'a Budget>, by: SavedBy, nanos: i64) {
        let now = Timestamp::now();
        for budget in budgets.into_iter().filter(|_| nanos != 0) {
            let key = AccountKey::of_window(Budget::base_name(&budget.name), budget.per, now);
            self.add_to((key, by), nanos);
        }
    }

    fn add_to(&self, key: (AccountKey, SavedBy), nanos: i64) {
        let mut unwritten = self.unwritten.lock();
        let sum = unwritten.entry(key).or_default();
        *sum = sum.saturating_add(nanos);
    }

    /// Adds the sums in memory to the store. A sum that cannot be written is kept for the next
    /// time.
    pub async fn write(&self) {
        let unwritten = std::mem::take(&mut *self.unwritten.lock());
        for ((key, by), nanos) in unwritten {
            let sql = Sql::new("INSERT INTO savings (budget, period, window_start, source, nanos)")
                .values([[(&key.budget).into(), (&key.period).into(), key.window_start.into(), <&str>::from(by).into(), nanos.into()]])
                .then(" ON CONFLICT (budget, period, window_start, source) DO UPDATE SET nanos = savings.nanos + excluded.nanos");
            if let Err(error) = async { self.database.writer().await?.run(sql).await }.await {
                tracing::debug!("savings will be written later: {error}");
                self.add_to((key, by), nanos);
            }
        }
    }

    /// The stored savings of a budget's window at `now`.
    pub async fn of(&self, budget: &Budget, now: Timestamp) -> Result<Saved> {
        let key = AccountKey::at(budget, now);
        let sql = Sql::new(
            "SELECT source, nanos FROM savings WHERE budget = $1 AND period = $2 AND window_start = $3",
        );
        let rows: Vec<(String, i64)> = self
            .database
            .reader()
            .await?
            .rows(sql.bind(&key.budget).bind(&key.period).bind(key.window_start))
            .await?;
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
