//! One delivery. It is acked last, once the broker has confirmed whatever takes its place.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::ensure;
use jiff::Timestamp;
use juror_core::{Cause, CauseKind, Job, JobIds};
use lapin::message::Delivery;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{Envelope, Publisher, Taken},
    metrics::Metrics,
    pipeline::{Outcome, Pipeline},
};

/// A crash returns every job that the worker had. After this many, a job becomes a suspect.
const SUSPECT_AFTER: i64 = 3;
/// From here a suspect runs alone, so that no other job's crash is put down to it.
const ALONE_AFTER: i64 = 5;
/// A suspect that is returned this often ends as an error.
const GUILTY_AFTER: i64 = 8;
/// Even reading it may be what kills, so it goes to the dead queue unread.
const UNREADABLE_AFTER: i64 = 10;
/// A shadow job that is older than this waits no more.
const SHADOW_PATIENCE: Duration = Duration::from_secs(3600);
/// A backlog postpones many jobs for one reason, and the log gives it this often.
const POSTPONED_LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Handler {
    pipeline: Pipeline,
    metrics: Metrics,
    /// A job that runs alone takes all of it.
    floor: RwLock<()>,
    postponed_logged: Mutex<Option<Instant>>,
}

impl Handler {
    pub(super) fn new(pipeline: Pipeline, metrics: Metrics) -> Self {
        Self { pipeline, metrics, floor: RwLock::default(), postponed_logged: Mutex::default() }
    }

    pub(super) async fn handle(
        &self,
        taken: Taken,
        publisher: &Publisher,
        abandoned: CancellationToken,
    ) -> anyhow::Result<()> {
        let Taken { delivery, suspect, unacked } = &taken;
        let mut envelope = Envelope::read(&delivery.properties);
        envelope.progress.unacked = envelope.progress.unacked.saturating_add(*unacked);
        envelope.progress.abandoned = abandoned;
        let unacked = envelope.progress.unacked;
        let crashed =
            || CauseKind::WorkerCrashed.because("workers kept ending while they had this job");
        match (suspect, unacked) {
            (_, SUSPECT_AFTER..) if envelope.progress.in_shadow => self.metrics.shadow_dropped(),
            _ if envelope.progress.in_shadow => {
                self.replace(delivery, envelope, None, publisher).await?
            }
            (false, SUSPECT_AFTER..) => publisher.suspect(delivery, &envelope).await?,
            (true, UNREADABLE_AFTER..) => self.bury(delivery, &crashed(), 0, publisher).await?,
            (true, ALONE_AFTER..) => {
                let _alone = self.floor.write().await;
                let verdict = (unacked >= GUILTY_AFTER).then(crashed);
                self.replace(delivery, envelope, verdict, publisher).await?;
            }
            _ => {
                let _beside_others = self.floor.read().await;
                self.replace(delivery, envelope, None, publisher).await?;
            }
        }
        ensure!(delivery.acker.ack(Default::default()).await?, "its channel has closed");
        Ok(())
    }

    /// Publishes what takes the delivery's place: a result, a wait, or a dead letter.
    async fn replace(
        &self,
        delivery: &Delivery,
        Envelope { mut progress, still_to_wait }: Envelope,
        given_up: Option<Cause>,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        if !still_to_wait.is_zero() {
            return publisher.postpone(delivery, progress, still_to_wait).await;
        }
        let job = Job::decode(&delivery.data, &mut JobIds::default());
        let outcome = match (&job, given_up) {
            (Ok(job), _) if self.pipeline.is_obsolete(job, &progress).await => return Ok(()),
            (Ok(job), None) => self.pipeline.score(job, "", &mut progress).await,
            (Ok(job), Some(cause)) => self.pipeline.give_up(job, cause, &progress).await,
            (Err(invalid), _) => match &invalid.id {
                Some(id) => self.pipeline.reject(invalid, "", id).await,
                // Nobody could match a result to it.
                None => {
                    let cause = CauseKind::InvalidJob.because(invalid);
                    return self.bury(delivery, &cause, 0, publisher).await;
                }
            },
        };
        match outcome {
            Outcome::Ended { result, dead } => {
                publisher.result(&result).await?;
                if let Ok(job) = &job
                    && let Some(progress) = self.pipeline.second_opinion(job, &result).await
                {
                    self.shadow(delivery, &Envelope { progress, still_to_wait }, publisher).await;
                }
                match &result.cause {
                    Some(cause) if dead && !progress.in_shadow => {
                        self.bury(delivery, cause, result.attempts, publisher).await
                    }
                    _ => Ok(()),
                }
            }
            Outcome::Later { .. }
                if progress.in_shadow
                    && progress.received_at + SHADOW_PATIENCE < Timestamp::now() =>
            {
                self.metrics.shadow_dropped();
                Ok(())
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

    /// Shadow work is dropped sooner than that it holds a live job up.
    async fn shadow(&self, delivery: &Delivery, envelope: &Envelope, publisher: &Publisher) {
        if publisher.shadow(delivery, envelope).await.is_err() {
            self.metrics.shadow_dropped();
        }
    }

    /// The log leaves out the cause's message, which can quote the sample.
    async fn bury(
        &self,
        delivery: &Delivery,
        cause: &Cause,
        attempts: u32,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        publisher.bury(delivery, cause, attempts).await?;
        self.metrics.dead_letter(cause.kind);
        tracing::warn!(cause = cause.kind.as_str(), "a job went to the dead queue");
        Ok(())
    }
}
