//! A worker: it takes jobs from the broker for as long as both the broker and the store can be
//! reached. `delivery.rs` has what happens to each job.

mod delivery;
mod flight;
mod home;
mod memory;
mod setup;
mod sinks;
mod triage;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use juror_base::{
    config::{BrokerConfig, prefetch},
    metrics::Metrics,
    model::{Readiness, background, doubling, is_invalid},
};
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::delivery::{Handler, Shared};
pub use self::{
    setup::{Setup, SetupBuilder, Setups},
    sinks::run_sinks,
};
use crate::broker::{Publisher, Subscription, Taken};

const LONGEST_RECONNECT_WAIT: Duration = Duration::from_secs(5);
const RECONNECTING: ExponentialBuilder =
    doubling(Duration::from_millis(250), LONGEST_RECONNECT_WAIT);
/// Setting up needs a timeout, because a quorum queue that lacks a majority of its nodes never
/// answers.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(60);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "the broker does not answer";
const PUBLISHER_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Consumes jobs, and spawns a task for each.
pub struct Worker {
    setups: Setups,
    shared: Arc<Shared>,
    readiness: watch::Sender<Readiness>,
    store_in_contact: watch::Receiver<bool>,
    /// Whether the store takes results. One that answers may still refuse writes.
    saves_results: watch::Receiver<bool>,
    /// The jobs in progress. The tracker is closed from the start, so that `wait` ends whenever it
    /// is empty.
    jobs: TaskTracker,
}

impl Worker {
    pub fn new(
        setups: Setups,
        metrics: Metrics,
        readiness: watch::Sender<Readiness>,
        store_in_contact: watch::Receiver<bool>,
    ) -> Self {
        let ready =
            metrics.series().gauge("juror_worker_ready", "1 while /readyz answers 200.", &[]);
        let mut state = readiness.subscribe();
        background::spawn("showing readiness", async move {
            while state.changed().await.is_ok() {
                ready
                    .with_label_values::<&str>(&[])
                    .set((*state.borrow() == Readiness::Ready).into());
            }
        });
        let saves_results = setups.borrow().pipeline.saves_results();
        let prefetch = prefetch(setups.borrow().config.concurrency);
        let shared = Shared::new(metrics, prefetch).into();
        let jobs = TaskTracker::new();
        jobs.close();
        readiness.send_replace(Readiness::NotConsuming);
        Self { setups, shared, readiness, store_in_contact, saves_results, jobs }
    }

    /// Works until `stop`, connecting again whenever the broker is lost.
    pub async fn run(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let mut has_connected = false;
        let mut waits = RECONNECTING.build();
        let mut failures = 0;
        loop {
            let config = self.setups.borrow().config.clone();
            let mut broker = config.broker.clone();
            // Start with another node after each failure, since one that is cut off from its
            // cluster still accepts connections.
            broker.nodes.rotate_left(failures % config.broker.nodes.len());
            let connecting = connect(&broker, config.concurrency, stop);
            let Some(connected) = stop.run_until_cancelled(connecting).await else { break };
            let ended = match connected {
                Ok((publisher, mut subscription)) => {
                    has_connected = true;
                    let publisher = Arc::new(publisher);
                    let since = Instant::now();
                    let ended = self.consume(&publisher, &mut subscription, stop).await;
                    self.readiness.send_replace(Readiness::NotConsuming);
                    tokio::join!(subscription.close(), publisher.close());
                    // Only a connection that has lasted resets the backoff.
                    if since.elapsed() > LONGEST_RECONNECT_WAIT {
                        waits = RECONNECTING.build();
                    }
                    ended
                }
                // At start-up, a refused login is a mistake in the config, and no retry helps.
                Err(error) if !has_connected && is_invalid(&error) => return Err(error),
                Err(error) => Err(error),
            };
            if let Err(error) = ended {
                failures += 1;
                let wait = waits.next().unwrap_or_default();
                tracing::warn!("{error:#}; connecting again in {wait:?}");
                stop.run_until_cancelled(tokio::time::sleep(wait)).await;
            }
        }
        // Let the calls that outlived their connection finish. They are paid for, and the store
        // keeps their verdicts for the redelivered jobs.
        self.jobs.wait().await;
        Ok(())
    }

    /// Takes jobs from one connection, until it breaks or the worker has stopped and drained.
    async fn consume(
        &self,
        publisher: &Arc<Publisher>,
        subscription: &mut Subscription,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        // A job that ends without an ack cancels `broken`, and so does leaving this function. That
        // tells the other jobs that the broker will deliver them again.
        let broken = CancellationToken::new();
        let mut store = self.store_in_contact.clone();
        let mut saves = self.saves_results.clone();
        let mut setups = self.setups.clone();
        let _abandons_jobs = broken.clone().drop_guard();
        let mut check = tokio::time::interval(PUBLISHER_CHECK_INTERVAL);
        loop {
            let stopping = stop.is_cancelled();
            // A judge that a reload adds has queues of its own, so the subscription must restart.
            let has_new_judges =
                subscription.add_judges(&setups.borrow_and_update().config.broker.judges);
            if has_new_judges {
                timeout(CANCEL_TIMEOUT, subscription.cancel()).await.context(NO_ANSWER)??;
            }
            let has_store = *store.borrow_and_update() & *saves.borrow_and_update();
            // Without the store this worker could only hand jobs back, so it leaves them to workers
            // that may still reach the store.
            if stopping || !has_store {
                let state = if stopping { Readiness::NotConsuming } else { Readiness::NoStore };
                self.readiness.send_replace(state);
                timeout(CANCEL_TIMEOUT, subscription.cancel()).await.context(NO_ANSWER)??;
            } else if !subscription.is_started() {
                let starting = timeout(SET_UP_TIMEOUT, subscription.start());
                let Some(started) = stop.run_until_cancelled(starting).await else { return Ok(()) };
                started.context(NO_ANSWER)??;
                self.readiness.send_replace(Readiness::Ready);
                tracing::info!("consuming jobs");
            }
            if stopping && subscription.is_drained() {
                self.jobs.wait().await;
                return Ok(());
            }
            tokio::select! {
                () = broken.cancelled() => bail!("a job could not be handed back to the broker"),
                () = stop.cancelled(), if !stopping => {}
                _ = store.changed() => {}
                _ = saves.changed() => {}
                Ok(()) = setups.changed() => {}
                _ = check.tick() => self.check(publisher)?,
                taken = subscription.next(), if !subscription.is_drained() => {
                    if let Some(taken) = taken? {
                        self.spawn(taken, publisher, &broken);
                    }
                }
            }
        }
    }

    /// Fails if the connection is lost, and otherwise shows in the readiness whether the broker is
    /// blocking publishers.
    fn check(&self, publisher: &Publisher) -> anyhow::Result<()> {
        ensure!(publisher.is_connected(), "the broker was lost");
        let state = *self.readiness.borrow();
        match (state, publisher.is_blocked()) {
            (Readiness::Ready, true) => {
                self.readiness.send_replace(Readiness::BrokerBlocked);
                tracing::warn!(
                    "the broker takes no messages; it is short of memory, disk or nodes, or a queue is full"
                );
            }
            (Readiness::BrokerBlocked, false) => {
                self.readiness.send_replace(Readiness::Ready);
                tracing::info!("the broker takes messages again");
            }
            _ => {}
        }
        Ok(())
    }

    fn spawn(&self, taken: Taken, publisher: &Arc<Publisher>, broken: &CancellationToken) {
        let handler = Handler { setup: self.setups.borrow().clone(), shared: self.shared.clone() };
        let publisher = publisher.clone();
        // If the job ends in any way but an ack, even by a panic, this guard resets the connection,
        // so that the broker delivers the job again.
        let unacked = broken.clone().drop_guard();
        let broken = broken.clone();
        self.jobs.spawn(async move {
            match handler.handle(taken, &publisher, broken).await {
                Ok(()) => drop(unacked.disarm()),
                Err(error) => tracing::warn!("a job will be delivered again: {error:#}"),
            }
        });
    }
}

async fn connect(
    broker: &BrokerConfig,
    concurrency: u16,
    stop: &CancellationToken,
) -> anyhow::Result<(Publisher, Subscription)> {
    let set_up = async {
        let publisher = Publisher::open(broker, stop.clone()).await?;
        Ok((publisher, Subscription::open(broker, concurrency).await?))
    };
    timeout(SET_UP_TIMEOUT, set_up).await.context(NO_ANSWER)?
}
