//! The store, in SQLite or PostgreSQL: the ledger, rubric versions, verdicts, results, samples, spans and labels.

mod alarms;
mod audit;
mod batches;
mod copy;
mod database;
mod erasure;
mod group_commit;
mod index;
mod labels;
mod ledger;
mod listing;
mod loose_verdicts;
mod members;
mod migrations;
mod paging;
mod postgres;
mod query;
mod records;
mod rubrics;
mod session;
mod spans;
mod sql;
mod tasks;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use backon::Retryable;

use self::database::Database;
pub use self::{
    alarms::{Alarms, Ended, LiveScore, Turn},
    audit::{Audit, AuditEntry, Author},
    batches::{
        Batch, BatchLimits, Batches, CallEnd, CallOutcome, Joined, NewCall, OpenCall, ParkedJob,
        Stage, Step, Waiting,
    },
    copy::CopiedTable,
    erasure::{Erasure, Forgotten},
    index::{Index, entry::StoredFacts},
    labels::{KeptSample, StoredLabels},
    ledger::{
        Adjusted, Adjustment, BlockKind, BudgetStatus, Charge, Claim, Controls, CostKey, Hold,
        JudgeBlock, LOW_PRIORITY_PERCENT, Ledger, NewBlock, NoRoom, Saved, SavedBy, Savings,
        SplitStatus,
    },
    listing::StoredResult,
    members::{Members, Rate, Share},
    paging::{Order, Samples},
    query::{Cursor, FactsPage, ResultQuery},
    records::Records,
    rubrics::{Rubrics, StoredVersion},
    spans::{Spans, WITHOUT_SESSION},
    tasks::{LEASE, Task, Tasks},
};
use crate::{
    config::Location,
    model::{Error, doubling},
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const START_RETRY: Duration = Duration::from_secs(2);

/// A failure of the store. Every job in a batch gets a copy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the store failed: {cause}")]
pub struct StoreError {
    cause: Arc<str>,
    is_refusal: bool,
}

impl StoreError {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self { cause: cause.to_string().into(), is_refusal: false }
    }

    fn silent() -> Self {
        Self::new("it does not answer")
    }

    /// A refusal is for the user to mend.
    fn explained(self) -> anyhow::Error {
        if self.is_refusal { Error::invalid(self.cause).into() } else { self.into() }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        if let sqlx::Error::PoolTimedOut = error {
            Self::silent()
        } else {
            Self { is_refusal: database::is_refusal(&error), ..Self::new(database::plain(&error)) }
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(format!("a row cannot be read: {error}"))
    }
}

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Store {
    pub ledger: Ledger,
    pub savings: Savings,
    pub batches: Batches,
    pub controls: Controls,
    pub members: Members,
    pub records: Records,
    pub index: Index,
    pub labels: StoredLabels,
    pub rubrics: Rubrics,
    pub audit: Audit,
    pub erasure: Erasure,
    pub spans: Spans,
    pub tasks: Tasks,
    pub alarms: Alarms,
    database: Database,
    place: String,
}

impl Store {
    /// Opens the store, and creates or upgrades it if need be.
    pub async fn open(location: &Location) -> anyhow::Result<Self> {
        let store = Self::unprepared(location);
        store.prepare().await?;
        Ok(store)
    }

    /// A store that is of no use until [`Store::prepare`] has succeeded.
    pub fn unprepared(location: &Location) -> Self {
        let database = Database::new(location);
        let spans = Spans::new(database.clone());
        let member = fastrand::i64(..);
        let ledger = Ledger::new(database.clone(), member);
        let batches = Batches::new(database.clone(), ledger.clone());
        Self {
            ledger,
            savings: Savings::new(database.clone()),
            controls: Controls::new(database.clone()),
            members: Members::new(database.clone(), member),
            records: Records::new(database.clone()),
            index: Index(database.clone()),
            labels: StoredLabels(database.clone()),
            rubrics: Rubrics::new(database.clone()),
            audit: Audit::new(database.clone()),
            erasure: Erasure::new(database.clone(), spans.clone(), batches.clone()),
            batches,
            spans,
            tasks: Tasks(database.clone()),
            alarms: Alarms(database.clone()),
            database,
            place: location.to_string(),
        }
    }

    /// Makes the first connection, and creates or upgrades the store if need be.
    pub async fn prepare(&self) -> anyhow::Result<()> {
        let prepared = self.database.prepare().await;
        prepared.with_context(|| format!("cannot open the store {}", self.place))
    }

    /// A worker that lacked one would pay for calls and lose their verdicts.
    pub async fn check_rights(&self, keeps_spans: bool, batches: bool) -> anyhow::Result<()> {
        let Some(right) = self.database.missing_right(keeps_spans, batches).await? else {
            return Ok(());
        };
        Err(Error::invalid(format!("the store {} must grant its user {right}", self.place)).into())
    }

    /// Tries a process's start until it succeeds, or fails in a way that no retry cures. PostgreSQL
    /// may still be starting. A file that cannot be opened will not mend itself.
    pub async fn when_possible<T, F>(&self, start: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let is_server = matches!(self.database, Database::Postgres(_));
        let cause = |error: &anyhow::Error| {
            error.downcast_ref::<StoreError>().filter(|_| is_server).cloned()
        };
        let started = start
            .retry(doubling(START_RETRY, START_RETRY))
            .when(|error| cause(error).is_some_and(|it| !it.is_refusal))
            .notify(|error, wait| tracing::warn!("{error:#}; trying again in {wait:?}"))
            .await;
        started.map_err(|error| match cause(&error) {
            Some(it) => {
                Error::invalid(format!("cannot use the store {}: {}", self.place, it.cause)).into()
            }
            None => error,
        })
    }

    /// Finishes the writes that nobody waited for, if the store can be reached.
    pub async fn close(&self) {
        let closing = async {
            tokio::join!(
                self.ledger.flush(),
                self.records.flush(),
                self.savings.write(),
                self.members.leave()
            );
            self.database.close().await;
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    }
}
