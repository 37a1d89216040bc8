//! All of Juror's SQL. A [`Store`] is one SQLite file or PostgreSQL database, with a field for each
//! thing that it keeps.
//!
//! `db/` talks to the two databases, `ledger/` keeps the money, `results/` writes and reads
//! results, and each other module has a table or a few of its own.

mod alarms;
mod audit;
mod batches;
mod copy;
mod db;
mod erasure;
mod feedback;
mod forgettings;
mod labels;
mod ledger;
mod members;
mod quotes;
mod redaction_key;
mod results;
mod rubrics;
mod samples;
mod spans;
mod tasks;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use backon::Retryable;
use juror_base::{
    config::Location,
    model::{Error, ErrorCause, doubling},
};

pub use self::{
    alarms::{Alarms, Cycle, Ended, LiveResult},
    audit::{Audit, AuditEntry, Author},
    batches::{
        Batch, BatchLimits, Batches, CallEnd, CallOutcome, Joined, NewCall, OpenCall, ParkedJob,
        Stage, Step, Terms, Waiting,
    },
    copy::CopiedTable,
    erasure::{Erasure, Forgotten, Swept, Wanted},
    feedback::{DueJobs, Feedback, HeldJob},
    forgettings::{Forgettings, Known, Marks},
    labels::{KeptSample, NewReview, Removed, ReviewSelector, SampleSource, StoredLabels},
    ledger::{
        Adjusted, Adjustment, BlockKind, BudgetStatus, Charge, Claim, Controls, CostKey,
        ForgottenValue, Hold, JudgeBlock, LOW_PRIORITY_PERCENT, Ledger, NewBlock, NoRoom, Saved,
        SavedBy, Savings, SplitStatus,
    },
    members::{Members, Rate, Share},
    results::{
        facts::FactsPage,
        index::{Index, entry::StoredFacts},
        key::ResultKey,
        listing::StoredResult,
        lookup::Earlier,
        query::{Cursor, ResultQuery, Samples},
        records::{Asker, Records, SavedResult},
        scan::Order,
    },
    rubrics::{Rubrics, StoredVersion},
    spans::{Spans, WITHOUT_SESSION},
    tasks::{LEASE, Task, Tasks},
};
use self::{
    db::{
        database::{self, Database},
        group_commit, session, sql,
    },
    results::records,
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const START_RETRY_DELAY: Duration = Duration::from_secs(2);

/// A failure of the store. It can be cloned, because every request in a failed group commit gets
/// the same error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the store failed: {cause}")]
pub struct StoreError {
    cause: Arc<str>,
    /// Whether the store turned down the login, a right or a setting, so that no retry can help.
    is_refusal: bool,
}

impl StoreError {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self { cause: cause.to_string().into(), is_refusal: false }
    }

    /// The error for a timeout.
    fn silent() -> Self {
        Self::new("it does not answer")
    }

    /// Turns a refusal into an [`Error::invalid`], which tells callers that the user must mend it.
    fn explained(self) -> anyhow::Error {
        if self.is_refusal { Error::invalid(self.cause).into() } else { self.into() }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error).caused_by(ErrorCause::StoreFailed)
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

/// One process's handle on the store. Its clones share their connections.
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
    pub feedback: Feedback,
    pub rubrics: Rubrics,
    pub audit: Audit,
    pub erasure: Erasure,
    pub forgettings: Forgettings,
    pub spans: Spans,
    pub tasks: Tasks,
    pub alarms: Alarms,
    database: Database,
    /// The connections of [`Store::for_pages`].
    pages_database: Database,
    /// Where the store is, as messages show it.
    location: String,
}

impl Store {
    /// Opens the store, and creates or upgrades it if need be.
    pub async fn open(location: &Location) -> anyhow::Result<Self> {
        let store = Self::unprepared(location);
        store.prepare().await?;
        Ok(store)
    }

    /// Makes a handle without connecting. Call [`Store::prepare`] before using it.
    pub fn unprepared(location: &Location) -> Self {
        let database = Database::new(location);
        let spans = Spans::new(database.clone());
        let member = fastrand::i64(..);
        let ledger = Ledger::new(database.clone(), member);
        let batches = Batches::new(database.clone(), ledger.clone());
        let forgettings = Forgettings::new(database.clone(), member);
        Self {
            ledger,
            savings: Savings::new(database.clone()),
            controls: Controls::new(database.clone()),
            members: Members::new(database.clone(), member, forgettings.clone()),
            records: Records::new(database.clone(), forgettings.clone()),
            index: Index(database.clone()),
            labels: StoredLabels(database.clone()),
            feedback: Feedback(database.clone()),
            rubrics: Rubrics::new(database.clone()),
            audit: Audit::new(database.clone()),
            erasure: Erasure::new(
                database.clone(),
                spans.clone(),
                batches.clone(),
                forgettings.clone(),
            ),
            forgettings,
            batches,
            spans,
            tasks: Tasks(database.clone()),
            alarms: Alarms(database.clone()),
            pages_database: database.with_own_readers(),
            database,
            location: location.to_string(),
        }
    }

    /// A handle for the pages and the API. It reads results, labels, feedback and budgets, which
    /// can take long, through connections that no job uses.
    pub fn for_pages(&self) -> Self {
        let database = &self.pages_database;
        Self {
            ledger: self.ledger.reading_through(database),
            records: self.records.reading_through(database),
            index: Index(database.clone()),
            labels: StoredLabels(database.clone()),
            feedback: Feedback(database.clone()),
            ..self.clone()
        }
    }

    /// Makes the first connection, and creates or upgrades the store if need be.
    pub async fn prepare(&self) -> anyhow::Result<()> {
        let prepared = self.database.prepare().await;
        prepared.with_context(|| format!("cannot open the store {}", self.location))
    }

    /// Fails if the PostgreSQL user lacks a right that jobs need. A worker checks this as it
    /// starts, because it would otherwise pay for calls and then lose their verdicts.
    pub async fn check_rights(&self, keeps_spans: bool, batches: bool) -> anyhow::Result<()> {
        let Some(right) = self.database.missing_right(keeps_spans, batches).await? else {
            return Ok(());
        };
        let why = format!("the store {} must grant its user {right}", self.location);
        Err(Error::invalid(why).caused_by(ErrorCause::MissingRight).into())
    }

    /// Retries `start` while PostgreSQL is unreachable, since the server may still be starting. A
    /// refusal is not retried, and nor is any failure of SQLite, because neither mends itself.
    pub async fn retry_until_reachable<T, F>(&self, start: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let is_server = matches!(self.database, Database::Postgres { .. });
        let cause = |error: &anyhow::Error| {
            error.downcast_ref::<StoreError>().filter(|_| is_server).cloned()
        };
        let started = start
            .retry(doubling(START_RETRY_DELAY, START_RETRY_DELAY))
            .when(|error| cause(error).is_some_and(|it| !it.is_refusal))
            .notify(|error, wait| tracing::warn!("{error:#}; trying again in {wait:?}"))
            .await;
        started.map_err(|error| match cause(&error) {
            Some(refusal) => {
                Error::invalid(format!("cannot use the store {}: {}", self.location, refusal.cause))
                    .into()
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
            self.pages_database.close().await;
            self.database.close().await;
        };
        if tokio::time::timeout(CLOSE_TIMEOUT, closing).await.is_err() {
            tracing::debug!("the store did not finish its writes within {CLOSE_TIMEOUT:?}");
        }
    }
}
