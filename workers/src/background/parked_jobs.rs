//! Sends parked jobs back to the queue once their batched calls have ended. The store keeps each
//! job until the broker has confirmed it, so a crash loses none.

use std::time::Duration;

use anyhow::Context;
use futures_util::{FutureExt, stream};
use juror_base::{config::Settings, metrics::Metrics};
use juror_store::Store;
use tokio_util::sync::CancellationToken;

use super::{Next, Stepped, Task};
use crate::broker::IntakePublisher;

const REQUEUE_INTERVAL: Duration = Duration::from_millis(250);
const COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// How often a worker with no batching judge looks for jobs that an earlier config has parked.
pub(super) const IDLE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct ParkedJobs {
    store: Store,
    metrics: Metrics,
    settings: Settings,
    publisher: IntakePublisher,
    /// Fires once batches are found to be in use. Most fleets never use them, and until then a
    /// worker opens no connection for parked jobs and seldom asks the store about them.
    in_use: CancellationToken,
}

/// Says whether a judge uses batches, or jobs are still parked from an earlier config.
pub(super) async fn are_batches_in_use(store: &Store, settings: &Settings) -> bool {
    let has_batching_judge = settings.borrow().judges.values().any(|judge| judge.batch);
    if has_batching_judge {
        return true;
    }
    // Without batches, the store's user needs no rights on their tables, so this may well fail.
    let count = store.batches.parked_count().await;
    count
        .inspect_err(|error| tracing::debug!("parked jobs cannot be counted: {error}"))
        .is_ok_and(|count| count > 0)
}

impl ParkedJobs {
    pub fn new(store: &Store, metrics: &Metrics, settings: &Settings) -> Self {
        Self {
            store: store.clone(),
            metrics: metrics.clone(),
            settings: settings.clone(),
            publisher: IntakePublisher::default(),
            in_use: CancellationToken::new(),
        }
    }

    /// Publishes the parked jobs that are due.
    pub fn requeue(&self) -> Task {
        Task::new("parked_jobs", REQUEUE_INTERVAL, self.clone(), |parked| {
            parked.requeue_some().map(|stepped| stepped.context("parked jobs wait")).boxed()
        })
    }

    /// Notices when batches come into use, and from then on exports the number of parked jobs.
    pub fn count(&self) -> Task {
        Task::new("parked_count", COUNT_INTERVAL, self.clone(), |parked| {
            parked.show_count().boxed()
        })
        .woken_by(self.settings.clone())
    }

    /// Keeps a connection to the broker open from the moment that batches are in use.
    pub async fn stay_connected(self) {
        self.in_use.cancelled().await;
        let broker = self.settings.borrow().broker.clone();
        // This ends only if the login is refused, which the worker's own connection reports.
        self.publisher.keep_open(broker).await;
    }

    async fn requeue_some(&self) -> Stepped {
        if !self.publisher.is_open() {
            return Ok(Next::AfterInterval);
        }
        let (lease, jobs) = self.store.batches.take_due().await?;
        if jobs.is_empty() {
            return Ok(Next::AfterInterval);
        }
        let jobs = Vec::from_iter(jobs.into_iter().map(|(job, state)| (job.into(), state)));
        self.publisher.send(stream::iter(jobs)).await?;
        self.store.batches.unpark(lease).await?;
        Ok(Next::After(Duration::ZERO))
    }

    async fn show_count(&self) -> Stepped {
        if !self.in_use.is_cancelled() && !are_batches_in_use(&self.store, &self.settings).await {
            return Ok(Next::After(IDLE_INTERVAL));
        }
        self.in_use.cancel();
        let count = self.store.batches.parked_count().await;
        self.metrics.batches.show_parked(count.context("parked jobs cannot be counted")?);
        Ok(Next::AfterInterval)
    }
}
