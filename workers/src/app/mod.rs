//! Use cases. Each takes a request, and gives a report that serialises or a typed error. None prints,
//! reads a flag or knows an exit status, so a command and a route can call the same one.

pub mod alarms;
pub mod analyses;
pub mod backfill;
pub mod budget;
pub mod closing;
pub mod dead;
pub mod doctor;
pub mod explain;
pub mod improve;
pub mod jobs;
pub mod judge;
pub mod labels;
mod offline;
pub mod rescoring;
pub mod results;
pub mod retry;
pub mod review;
pub mod rollout;
pub mod rubric;
pub mod rules;
pub mod score;
pub mod status;
pub mod store;
pub mod submit;
pub mod suite;
pub mod summaries;

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::OnceCell;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    config::Config,
    model::{Error, Observer, Result},
    store::{AuditEntry, Store},
};

/// How long a command that ends goes on with a step of a batch. The next run can take it up.
const LAST_BATCH_STEP: std::time::Duration = std::time::Duration::from_secs(30);

/// What every use case works with. The store is opened when one first needs it.
pub struct App {
    pub config: Config,
    observer: Arc<dyn Observer>,
    store: OnceCell<Store>,
    /// Whether the store may have writes that nobody waits for.
    has_scored: AtomicBool,
    /// What carries batches on, until it is cancelled.
    batch_runners: (TaskTracker, CancellationToken),
}

impl App {
    pub fn new(config: Config, observer: Arc<dyn Observer>) -> Self {
        Self {
            config,
            observer,
            store: OnceCell::new(),
            has_scored: false.into(),
            batch_runners: Default::default(),
        }
    }

    /// For a server, which has its store already.
    pub fn with_store(self, store: Store) -> Self {
        Self { store: OnceCell::new_with(Some(store)), ..self }
    }

    /// Finishes the store's writes, and leaves the fleet.
    pub async fn close(&self) {
        if let Some(store) = self.store.get()
            && self.has_scored.swap(false, Ordering::Relaxed)
        {
            let (runners, stop) = &self.batch_runners;
            stop.cancel();
            if !runners.is_empty() && runners.close() {
                let _ = tokio::time::timeout(LAST_BATCH_STEP, runners.wait()).await;
                store.records.flush().await;
                let _ = store.batches.sweep(self.config.retention).await;
            }
            store.close().await;
        }
    }

    /// Oldest first.
    pub async fn audit_trail(&self) -> Result<Vec<AuditEntry>> {
        match self.existing_store().await? {
            Some(store) => Ok(store.audit.entries().await?),
            None => Ok(Vec::new()),
        }
    }

    /// Tags as redaction leaves them.
    fn as_stored(&self, tags: &[(String, String)]) -> Vec<(String, String)> {
        tags.iter()
            .map(|(name, value)| (name.clone(), self.config.redactor.label(value).into()))
            .collect()
    }

    fn note(&self, message: impl Display) {
        self.observer.note(&message.to_string());
    }

    /// Creates it if need be.
    async fn store(&self) -> Result<&Store> {
        Ok(self.store.get_or_try_init(|| Store::open(&self.config.store)).await?)
    }

    /// For use cases that only look, and so should leave no file behind.
    async fn existing_store(&self) -> Result<Option<&Store>> {
        if self.config.store.exists() { self.store().await.map(Some) } else { Ok(None) }
    }

    /// In an incident, a change to a store that was made up on the spot must not pass for done.
    async fn known_store(&self) -> Result<&Store> {
        if !self.config.store.exists() && !self.config.store_is_named {
            return Err(Error::not_found(
                "there is no store here; set JUROR_STORE, or --config, as the workers have it",
            ));
        }
        self.store().await
    }

    /// For a change that workers are meant to follow.
    async fn store_to_change(&self) -> Result<&Store> {
        let store = self.known_store().await?;
        if store.members.shares().await?.is_empty() {
            self.note(format_args!("No worker with a judge uses {} now.", self.config.store));
        }
        Ok(store)
    }
}
