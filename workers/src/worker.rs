//! Takes jobs from the broker through the pipeline. A delivery is acked last, once the broker has
//! confirmed whatever takes its place.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use juror_core::{CauseKind, Job, JobIds};
use lapin::message::Delivery;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    broker::{Envelope, Publisher, Subscription},
    config::{BrokerConfig, MAX_CONCURRENCY},
    exit::is_bad_input,
    metrics::Metrics,
    pipeline::{Outcome, Pipeline},
};

const LONGEST_RECONNECT_WAIT: Duration = Duration::from_secs(5);
/// A backlog postpones many jobs for one reason, and the log gives it this often.
const POSTPONED_LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Worker {
    pipeline: Pipeline,
    metrics: Metrics,
    consuming: Arc<AtomicBool>,
    jobs: TaskTracker,
    postponed_logged: Mutex<Option<Instant>>,
}

impl Worker {
    pub fn new(pipeline: Pipeline, metrics: Metrics, consuming: Arc<AtomicBool>) -> Arc<Self> {
        let (jobs, postponed_logged) = (TaskTracker::new(), Mutex::default());
        jobs.close();
        Arc::new(Self { pipeline, metrics, consuming, jobs, postponed_logged })
    }

    /// Works until `stop`, connecting again whenever the broker is lost.
    pub async fn run(
        self: &Arc<Self>,
        broker: &BrokerConfig,
        concurrency: u16,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        // More jobs than calls, so that the next ones are ready and cache hits need not wait.
        let prefetch = (concurrency * 2).clamp(128, MAX_CONCURRENCY);
        let (mut has_connected, mut wait) = (false, Duration::ZERO);
        let connect = || async {
            let publisher = Publisher::open(broker, stop.clone()).await?;
            anyhow::Ok((publisher, Subscription::open(broker, prefetch).await?))
        };
        while let Some(connected) = stop.run_until_cancelled(connect()).await {
            let ended = match connected {
                Ok((publisher, subscription)) => {
                    has_connected = true;
                    let since = Instant::now();
                    let ended = self.consume(publisher.into(), subscription, stop).await;
                    // A connection that breaks at once is no recovery.
                    if since.elapsed() > LONGEST_RECONNECT_WAIT {
                        wait = Duration::ZERO;
                    }
                    ended
                }
                Err(error) if !has_connected && is_bad_input(&error) => return Err(error),
                Err(error) => Err(error),
            };
            if let Err(error) = ended {
                wait = (wait * 2).clamp(Duration::from_millis(250), LONGEST_RECONNECT_WAIT);
                tracing::warn!("{error:#}; connecting again in {wait:?}");
                stop.run_until_cancelled(tokio::time::sleep(wait)).await;
            }
        }
        // Calls that outlived their connection are paid for, and the store keeps their verdicts.
        self.jobs.wait().await;
        Ok(())
    }

    async fn consume(
        self: &Arc<Self>,
        publisher: Arc<Publisher>,
        mut subscription: Subscription,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        self.consuming.store(true, Ordering::Relaxed);
        tracing::info!("consuming jobs");
        let broken = CancellationToken::new();
        let taking = async {
            let mut stopping = false;
            loop {
                tokio::select! {
                    () = broken.cancelled() => bail!("a job could not be handed back to the broker"),
                    () = stop.cancelled(), if !stopping => {
                        stopping = true;
                        self.consuming.store(false, Ordering::Relaxed);
                        subscription.cancel().await?;
                    }
                    delivery = subscription.deliveries.next() => match delivery {
                        Some(delivery) => self.spawn(delivery.context("the broker was lost")?, &publisher, &broken),
                        None if stopping => break,
                        None => bail!("the broker ended the subscription"),
                    },
                }
            }
            self.jobs.wait().await;
            Ok(())
        };
        let ended = taking.await;
        self.consuming.store(false, Ordering::Relaxed);
        subscription.close().await;
        publisher.close().await;
        ended
    }

    fn spawn(
        self: &Arc<Self>,
        delivery: Delivery,
        publisher: &Arc<Publisher>,
        broken: &CancellationToken,
    ) {
        let (worker, publisher) = (self.clone(), publisher.clone());
        // However the job ends short of an ack, the connection is reset and it is delivered again.
        let unacked = broken.clone().drop_guard();
        self.jobs.spawn(async move {
            match worker.handle(delivery, &publisher).await {
                Ok(()) => drop(unacked.disarm()),
                Err(error) => tracing::warn!("a job will be delivered again: {error:#}"),
            }
        });
    }

    async fn handle(&self, delivery: Delivery, publisher: &Publisher) -> anyhow::Result<()> {
        self.replace(&delivery, publisher).await?;
        ensure!(delivery.acker.ack(Default::default()).await?, "its channel has closed");
        Ok(())
    }

    /// Publishes what takes the delivery's place: a result, a wait, or a dead letter.
    async fn replace(&self, delivery: &Delivery, publisher: &Publisher) -> anyhow::Result<()> {
        let Envelope { mut progress, still_to_wait } = Envelope::read(&delivery.properties);
        if !still_to_wait.is_zero() {
            return publisher.postpone(delivery, progress, still_to_wait).await;
        }
        let outcome = match Job::decode(&delivery.data, &mut JobIds::default()) {
            Ok(job) => self.pipeline.score(&job, "", &mut progress).await,
            Err(invalid) => match &invalid.id {
                Some(id) => self.pipeline.reject(&invalid, "", id).await,
                // Nobody could match a result to it.
                None => {
                    return self
                        .bury(delivery, &CauseKind::InvalidJob.because(invalid), 0, publisher)
                        .await;
                }
            },
        };
        match outcome {
            Outcome::Ended { result, dead } => {
                publisher.result(&result).await?;
                match &result.cause {
                    Some(cause) if dead => {
                        self.bury(delivery, cause, result.attempts, publisher).await
                    }
                    _ => Ok(()),
                }
            }
            Outcome::Later { after, why } => {
                publisher.postpone(delivery, progress, after).await?;
                self.metrics.postponed();
                let mut logged = self.postponed_logged.lock().expect("no holder panics");
                if logged.is_none_or(|at| at.elapsed() >= POSTPONED_LOG_INTERVAL) {
                    *logged = Some(Instant::now());
                    tracing::warn!("jobs are waiting in the broker: {why}");
                }
                Ok(())
            }
        }
    }

    /// The log leaves out the cause's message, which can quote the sample.
    async fn bury(
        &self,
        delivery: &Delivery,
        cause: &juror_core::Cause,
        attempts: u32,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        publisher.bury(delivery, cause, attempts).await?;
        self.metrics.dead_letter(cause.kind);
        tracing::warn!(cause = cause.kind.as_str(), "a job went to the dead queue");
        Ok(())
    }
}
