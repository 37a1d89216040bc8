//! Tasks that keep a process in step with the store, the broker and the rest of the fleet.

use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use juror_base::{
    config::{BrokerConfig, Settings},
    metrics::{Activity, Metrics, QueueDepths},
};
use juror_store::Store;
use prometheus::GaugeVec;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Next, Stepped, Task, WorkerContext};
use crate::{app::prices, broker::Depths, worker::Setups};

const SECOND: Duration = Duration::from_secs(1);
/// How long a worker leaves the index alone after it found another process updating it.
const BUSY_INDEX_WAIT: Duration = Duration::from_secs(30);
const SPEND_INTERVAL: Duration = Duration::from_secs(15);
const DEPTHS_INTERVAL: Duration = Duration::from_secs(2);
const DEPTHS_TIMEOUT: Duration = Duration::from_secs(10);

/// Empties the in-memory cache of verdicts whenever the audit trail grows, because the new entry
/// may be a `juror forget`.
pub fn audit_trail(worker: &WorkerContext) -> Task {
    let follower = AuditFollower { worker: worker.clone(), latest_entry: None };
    Task::new("audit_trail", SECOND, follower, |follower| follower.step().boxed())
}

struct AuditFollower {
    worker: WorkerContext,
    latest_entry: Option<i64>,
}

impl AuditFollower {
    async fn step(&mut self) -> Stepped {
        let latest = self.worker.store.audit.latest().await;
        let latest = latest.context("the audit trail cannot be read")?;
        if std::mem::replace(&mut self.latest_entry, latest) != latest {
            self.worker.setup().pipeline.cache.clear_memory();
            tracing::debug!("following a change in the audit trail");
        }
        Ok(Next::AfterInterval)
    }
}

/// Shares this worker's demand and savings with the fleet, and shows which judges are paused.
pub fn pacing(worker: &WorkerContext) -> Task {
    async fn step(worker: &WorkerContext) -> Stepped {
        let setup = worker.setup();
        setup.pipeline.admission.show_pauses();
        worker.store.savings.write().await;
        setup.pipeline.admission.update_pacing().await.context("pacing is not updated")?;
        Ok(Next::AfterInterval)
    }
    Task::new("pacing", SECOND, worker.clone(), |worker| step(worker).boxed()).waiting_first()
}

/// Works through the backlog of the index of results, so that a reader seldom has to.
pub fn index(store: &Store) -> Task {
    async fn step(store: &Store) -> Stepped {
        let is_up_to_date =
            store.index.try_catch_up().await.context("the index of results is behind")?;
        Ok(if is_up_to_date { Next::AfterInterval } else { Next::After(BUSY_INDEX_WAIT) })
    }
    Task::new("index", SECOND, store.clone(), |store| step(store).boxed())
}

/// Downloads the price table when that is due, and follows other processes' downloads.
pub fn prices(worker: &WorkerContext) -> Task {
    async fn step(worker: &WorkerContext) -> Stepped {
        let config = worker.setup().config.clone();
        if prices::uses_the_table(&config) {
            prices::try_refresh(&worker.store, &config).await.context(prices::NOT_REFRESHED)?;
        }
        Ok(Next::AfterInterval)
    }
    Task::new("prices", prices::POLL_INTERVAL, worker.clone(), |worker| step(worker).boxed())
        .waiting_first()
}

/// Records what each budget has spent so far, for the chart on the overview.
pub fn spend_history(worker: &WorkerContext) -> Task {
    async fn step(worker: &WorkerContext) -> Stepped {
        const FAILURE: &str = "the budgets' spend is not recorded";
        let config = worker.setup().config.clone();
        let ledger = &worker.store.ledger;
        for status in ledger.statuses(&config.budgets).await.context(FAILURE)? {
            ledger.note_spend(&status).await.context(FAILURE)?;
        }
        Ok(Next::AfterInterval)
    }
    Task::new("spend_history", SPEND_INTERVAL, worker.clone(), |worker| step(worker).boxed())
}

/// Reads how many messages wait in the broker, for the metrics and the overview. The series are
/// absent while the broker is out of reach, since old numbers would mislead.
pub fn queue_depths(settings: &Settings, metrics: &Metrics) -> Task {
    let help = "Messages that wait in the broker.";
    let watcher = DepthWatcher {
        settings: settings.clone(),
        connection: None,
        gauge: metrics.series().gauge("juror_queue_messages", help, &["queue"]),
        series_count: 0,
        activity: metrics.activity.clone(),
    };
    Task::new("queue_depths", DEPTHS_INTERVAL, watcher, |watcher| watcher.step().boxed())
}

struct DepthWatcher {
    settings: Settings,
    connection: Option<Depths>,
    gauge: GaugeVec,
    series_count: usize,
    activity: Activity,
}

impl DepthWatcher {
    async fn step(&mut self) -> Stepped {
        let config = self.settings.borrow().clone();
        let depths = Box::pin(self.read(&config.broker)).await;
        let shown = depths.as_deref().unwrap_or_default();
        // A reload can remove a sink, whose series must then go.
        if std::mem::replace(&mut self.series_count, shown.len()) != shown.len() {
            self.gauge.reset();
        }
        for (kind, depth) in shown {
            self.gauge.with_label_values(&[kind]).set((*depth).into());
        }
        self.activity.set_queues(depths.as_ref().ok().cloned());
        depths.map(|_| Next::AfterInterval).context("the queues' depths are unknown")
    }

    /// Keeps the connection for the next step, unless the read fails.
    async fn read(&mut self, broker: &BrokerConfig) -> anyhow::Result<QueueDepths> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Depths::open(broker).await?,
        };
        let answer = timeout(DEPTHS_TIMEOUT, connection.read(broker)).await;
        let depths = answer.context("the broker does not answer").flatten();
        if depths.is_ok() {
            self.connection = Some(connection);
        } else {
            connection.close().await;
        }
        depths
    }
}

/// Carries the fleet's batches on until `stop`. A reload closes the old setup's admission, and the
/// new setup takes over once the old one has finished its step.
pub async fn run_batches(mut setups: Setups, stop: CancellationToken) {
    loop {
        let setup = setups.borrow_and_update().clone();
        let admission = &setup.pipeline.admission;
        admission.run_batches(false, admission.closing()).await;
        if !matches!(stop.run_until_cancelled(setups.changed()).await, Some(Ok(()))) {
            return;
        }
    }
}
