//! Takes jobs from the broker for as long as both it and the store can be reached.

mod assembler;
mod delivery;
mod memory;
mod parked;
mod setup;
mod sinks;
mod triage;
mod upkeep;
mod watching;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::delivery::{Handler, Shared};
pub use self::{
    assembler::Assembler,
    parked::ParkedJobs,
    setup::{Parts, Setup, Setups},
    sinks::run_sinks,
    upkeep::{expire_spans, run_batches, upkeep, watch_queues},
    watching::{note_rule_traffic, report_vitals, watch_for_alarms},
};
use crate::{
    broker::{Publisher, Subscription, Taken},
    config::{BrokerConfig, prefetch},
    metrics::Metrics,
    model::{Readiness, doubling, is_invalid},
};

const LONGEST_RECONNECT_WAIT: Duration = Duration::from_secs(5);
const RECONNECTING: ExponentialBuilder =
    doubling(Duration::from_millis(250), LONGEST_RECONNECT_WAIT);
/// A queue without a majority of its nodes answers nothing.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(60);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "the broker does not answer";
const PUBLISHER_CHECK: Duration = Duration::from_millis(250);

pub struct Worker {
    setups: Setups,
    shared: Arc<Shared>,
    readiness: watch::Sender<Readiness>,
    store_in_contact: watch::Receiver<bool>,
    saves_results: watch::Receiver<bool>,
    jobs: TaskTracker,
}

impl Worker {
    pub fn new(
        setups: Setups,
        metrics: Metrics,
        readiness: watch::Sender<Readiness>,
        store_in_contact: watch::Receiver<bool>,
    ) -> Self {
        let (ready, mut state) = (
            metrics.series().gauge("juror_worker_ready", "1 while /readyz answers 200.", &[]),
            readiness.subscribe(),
        );
        tokio::spawn(async move {
            while state.changed().await.is_ok() {
                ready
                    .with_label_values::<&str>(&[])
                    .set((*state.borrow() == Readiness::Ready).into());
            }
        });
        let saves_results = setups.borrow().pipeline.saves_results();
        let (shared, jobs) = (Shared::new(metrics).into(), TaskTracker::new());
        jobs.close();
        readiness.send_replace(Readiness::NotConsuming);
        Self { setups, shared, readiness, store_in_contact, saves_results, jobs }
    }

    /// Works until `stop`, connecting again whenever the broker is lost.
    pub async fn run(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let (mut has_connected, mut waits, mut failures) = (false, RECONNECTING.build(), 0);
        loop {
            let config = self.setups.borrow().config.clone();
            let (mut broker, prefetch) = (config.broker.clone(), prefetch(config.concurrency));
            // A node that is cut off from its cluster still answers.
            broker.nodes.rotate_left(failures % config.broker.nodes.len());
            let connecting = connect(&broker, prefetch, stop);
            let Some(connected) = stop.run_until_cancelled(connecting).await else { break };
            let ended = match connected {
                Ok((publisher, mut subscription)) => {
                    has_connected = true;
                    let (publisher, since) = (Arc::new(publisher), Instant::now());
                    let ended = self.consume(&publisher, &mut subscription, stop).await;
                    self.readiness.send_replace(Readiness::NotConsuming);
                    tokio::join!(subscription.close(), publisher.close());
                    // A connection that breaks at once is no recovery.
                    if since.elapsed() > LONGEST_RECONNECT_WAIT {
                        waits = RECONNECTING.build();
                    }
                    ended
                }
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
        // Calls that outlived their connection are paid for, and the store keeps their verdicts.
        self.jobs.wait().await;
        Ok(())
    }

    async fn consume(
        &self,
        publisher: &Arc<Publisher>,
        subscription: &mut Subscription,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (broken, mut store) = (CancellationToken::new(), self.store_in_contact.clone());
        let (mut saves, mut setups) = (self.saves_results.clone(), self.setups.clone());
        let _abandons_jobs = broken.clone().drop_guard();
        let mut check = tokio::time::interval(PUBLISHER_CHECK);
        loop {
            let stopping = stop.is_cancelled();
            let has_new_judges =
                subscription.add_judges(&setups.borrow_and_update().config.broker.judges);
            if has_new_judges {
                timeout(CANCEL_TIMEOUT, subscription.cancel()).await.context(NO_ANSWER)??;
            }
            let has_store = *store.borrow_and_update() & *saves.borrow_and_update();
            // Without a store it could only hand jobs back, and other workers may have one.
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
        // However the job ends short of an ack, the connection is reset and it is delivered again.
        let (unacked, broken) = (broken.clone().drop_guard(), broken.clone());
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
    prefetch: u16,
    stop: &CancellationToken,
) -> anyhow::Result<(Publisher, Subscription)> {
    let set_up = async {
        let publisher = Publisher::open(broker, stop.clone()).await?;
        Ok((publisher, Subscription::open(broker, prefetch).await?))
    };
    timeout(SET_UP_TIMEOUT, set_up).await.context(NO_ANSWER)?
}
