//! Use cases. Each takes a request, and gives a report that serialises or a typed error. None
//! prints, reads a flag or knows an exit status, so a command and a route can call the same one.

pub mod alarms;
pub mod analyses;
pub mod backfill;
pub mod browsing;
pub mod budget;
pub mod closing;
pub mod dead;
pub mod discover;
pub mod doctor;
pub mod explain;
pub mod export;
pub mod improve;
pub mod jobs;
pub mod judge;
pub mod labels;
mod offline;
pub mod prices;
mod queue_erasure;
pub mod rescoring;
pub mod results;
pub mod retry;
pub mod review;
pub mod rollout;
pub mod rubric;
pub mod rules;
pub mod score;
pub mod served;
pub mod status;
pub mod store;
pub mod submit;
pub mod suite;
pub mod summaries;
pub mod trial;
pub mod why;

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use juror_base::{
    config::Config,
    model::{Error, Observer, Result},
};
use juror_engine::catalog::{Catalog, ServedFiles, Written};
use juror_store::{AuditEntry, Author, Store};
use tokio::sync::OnceCell;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long an ending command waits for a step of a batch. The next run takes over from there.
const LAST_BATCH_STEP: std::time::Duration = std::time::Duration::from_secs(30);

/// What every use case works with. The store is opened when one first needs it.
pub struct App {
    pub config: Config,
    observer: Arc<dyn Observer>,
    store: OnceCell<Store>,
    /// A server's loaded rubric files. A command has none, and reads the folder when it needs to.
    served_files: Option<Arc<ServedFiles>>,
    /// Whether this app has scored jobs, so that it has writes to flush and a fleet to leave.
    has_scored: AtomicBool,
    /// The tasks that carry a command's batches on, and the token that stops them.
    batch_runners: (TaskTracker, CancellationToken),
}

impl App {
    pub fn new(config: Config, observer: Arc<dyn Observer>) -> Self {
        Self {
            config,
            observer,
            store: OnceCell::new(),
            served_files: None,
            has_scored: false.into(),
            batch_runners: Default::default(),
        }
    }

    /// Returns the rubric files and the shipped rubrics. A mistake in a file is an error for a
    /// command, but a server goes on with the file's last good wording.
    fn written_rubrics(&self) -> Result<Vec<Written>> {
        match &self.served_files {
            Some(files) => Ok(files.written()),
            None => Ok(Catalog::of_files(&self.config.rubrics, None)?.0.written()),
        }
    }

    /// Returns what is wrong in the rubric files. Each message names its file.
    fn rubric_mistakes(&self) -> Vec<String> {
        match &self.served_files {
            Some(files) => files.mistakes(),
            None => ServedFiles::load(&self.config.rubrics).mistakes(),
        }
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
                if let Err(error) = store.batches.sweep(self.config.retention).await {
                    tracing::warn!("no batched calls have expired: {error}");
                }
            }
            store.close().await;
        }
    }

    /// Lists who changed what the fleet does, the oldest entry first.
    pub async fn audit_trail(&self) -> Result<Vec<AuditEntry>> {
        match self.existing_store().await? {
            Some(store) => Ok(store.audit.entries().await?),
            None => Ok(Vec::new()),
        }
    }

    /// Records who did something that has no entry of its own in the audit trail.
    pub async fn record(&self, change: String, by: &Author) -> Result<()> {
        Ok(self.store().await?.audit.record(change, by).await?)
    }

    /// Redacts the values of tags, so that a filter matches what the store has.
    fn as_stored(&self, tags: &[(String, String)]) -> Vec<(String, String)> {
        let todays_form =
            |name, value| self.config.redactor.stored_forms(name, value).swap_remove(0);
        tags.iter()
            .map(|(name, value)| (name.clone(), todays_form(name.as_str(), value.as_str())))
            .collect()
    }

    fn note(&self, message: impl Display) {
        self.observer.note(&message.to_string());
    }

    /// Opens the store, and creates it if it does not exist.
    async fn store(&self) -> Result<&Store> {
        let open = || async {
            let store = Store::open(&self.config.store).await?;
            store.check_redaction_key(&self.config).await?;
            anyhow::Ok(store)
        };
        Ok(self.store.get_or_try_init(|| Box::pin(open())).await?)
    }

    /// Opens the store only if it exists, so that a use case that only reads leaves no file behind.
    async fn existing_store(&self) -> Result<Option<&Store>> {
        if self.config.store.exists() { self.store().await.map(Some) } else { Ok(None) }
    }

    /// Opens a store that exists or that the user has named. Otherwise a command that is run in the
    /// wrong folder would change a new, empty store, and seem to have worked.
    async fn known_store(&self) -> Result<&Store> {
        if !self.config.store.exists() && !self.config.store_is_named {
            return Err(Error::not_found(
                "there is no store here; set JUROR_STORE, or --config, as the workers have it",
            ));
        }
        self.store().await
    }

    /// Opens the store for a change that workers should follow, and says so if none uses it.
    async fn store_to_change(&self) -> Result<&Store> {
        let store = self.known_store().await?;
        if store.members.shares().await?.is_empty() {
            self.note(format_args!("No worker with a judge uses {} now.", self.config.store));
        }
        Ok(store)
    }
}
