//! Sends parked jobs back to the queue once their calls have ended. The store keeps each until the
//! broker has it.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, stream};

use crate::{
    broker::IntakePublisher,
    config::Settings,
    metrics::Metrics,
    model::{Error, Result},
    store::Store,
};

const TURN: Duration = Duration::from_millis(250);
/// Without a judge that has batches, jobs may still be parked from an earlier config.
const IDLE_TURN: Duration = Duration::from_secs(60);
const COUNTING_TURN: Duration = Duration::from_secs(1);
const SWEEPING_TURN: Duration = Duration::from_secs(10);

pub struct ParkedJobs {
    pub store: Store,
    pub metrics: Metrics,
    pub settings: Settings,
}

impl ParkedJobs {
    /// Never returns.
    pub async fn run(self) {
        let (mut settings, config) = (self.settings.clone(), self.settings.borrow().clone());
        let finding_parked = async {
            while !self.store.batches.parked_count().await.is_ok_and(|count| count > 0) {
                tokio::time::sleep(IDLE_TURN).await;
                let _ = self.store.batches.sweep(config.retention).await;
            }
        };
        let batching = settings.wait_for(|config| config.judges.values().any(|judge| judge.batch));
        tokio::select! { () = finding_parked => {}, () = batching.map(drop) => {} }
        let publisher = IntakePublisher::default();
        let waking = async {
            loop {
                match self.wake_some(&publisher).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => tracing::warn!("parked jobs wait: {error}"),
                }
                tokio::time::sleep(TURN).await;
            }
        };
        // The worker's own connection reports a login that is refused.
        tokio::join!(publisher.keep_open(config.broker.clone()), waking, self.count_and_sweep());
    }

    /// Says whether there were any.
    async fn wake_some(&self, publisher: &IntakePublisher) -> Result<bool> {
        if !publisher.is_open() {
            return Ok(false);
        }
        let (lease, jobs) = self.store.batches.take_due().await?;
        if jobs.is_empty() {
            return Ok(false);
        }
        let jobs = Vec::from_iter(jobs.into_iter().map(|(job, state)| (job.into(), state)));
        publisher
            .send(stream::iter(jobs))
            .await
            .map_err(|error| Error::unavailable(format!("{error:#}")))?;
        Ok(self.store.batches.unpark(lease).await.map(|()| true)?)
    }

    async fn count_and_sweep(&self) {
        let (mut swept, retention) = (Instant::now(), self.settings.borrow().retention);
        loop {
            if let Ok(count) = self.store.batches.parked_count().await {
                self.metrics.batches.show_parked(count);
            }
            if swept.elapsed() >= SWEEPING_TURN && self.store.batches.sweep(retention).await.is_ok()
            {
                swept = Instant::now();
            }
            tokio::time::sleep(COUNTING_TURN).await;
        }
    }
}
