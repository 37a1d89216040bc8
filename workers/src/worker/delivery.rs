//! One delivery. It is acked last, once the broker has confirmed whatever takes its place.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::ensure;
use jiff::Timestamp;
use juror_core::{Cause, CauseKind, DetailedResult, InvalidJob, Job, JobIds, Status};
use lapin::message::Delivery;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use super::{
    Setup,
    memory::{self, Memory},
    triage::{Handling, triage},
};
use crate::{
    broker::{Envelope, Publisher, Taken},
    judge::unquoted,
    metrics::{Metrics, Unanswered},
    model::Queue,
    pipeline::Outcome,
};

/// A shadow job that is older than this waits no more.
const SHADOW_PATIENCE: Duration = Duration::from_secs(3600);
/// A backlog postpones many jobs for one reason, and the log gives it this often.
const POSTPONED_LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Handler {
    pub(super) setup: Arc<Setup>,
    pub(super) shared: Arc<Shared>,
}

/// What all of a worker's deliveries have in common.
pub(super) struct Shared {
    metrics: Metrics,
    /// A job that runs alone takes all of it.
    running: RwLock<()>,
    memory: Memory,
    postponed_logged: Mutex<Option<Instant>>,
}

impl Shared {
    pub(super) fn new(metrics: Metrics) -> Self {
        Self {
            metrics,
            running: RwLock::default(),
            memory: Memory::new(),
            postponed_logged: Mutex::default(),
        }
    }
}

impl Handler {
    pub(super) async fn handle(
        &self,
        mut taken: Taken,
        publisher: &Publisher,
        abandoned: CancellationToken,
    ) -> anyhow::Result<()> {
        let Taken { delivery, queue, unacked } = &mut taken;
        let queue = &*queue;
        let mut envelope = Envelope::read(&delivery.properties);
        envelope.state.unacked = envelope.state.unacked.saturating_add(*unacked);
        envelope.state.abandoned = abandoned;
        let (size, policy) =
            (memory::size(&delivery.data), self.setup.pipeline.policy(&envelope.state));
        envelope.state.queue = match queue {
            _ if policy.is_best_effort => Queue::Shadow,
            _ if memory::is_large(size) => Queue::Large,
            queue => queue.clone(),
        };
        self.shared.metrics.jobs.delivered(std::mem::replace(&mut envelope.state.has_waited, true));
        let crashed =
            || CauseKind::WorkerCrashed.because("workers kept ending while they had this job");
        let _room = self.shared.memory.reserve(queue, size).await;
        match triage(queue, envelope.state.unacked, memory::is_large(size), policy) {
            Handling::Score => {
                let _beside_others = self.shared.running.read().await;
                self.replace(delivery, envelope, None, publisher).await?;
            }
            Handling::ScoreBestEffort => self.replace(delivery, envelope, None, publisher).await?,
            handling @ (Handling::ScoreAlone | Handling::GiveUp) => {
                let _alone = self.shared.running.write().await;
                let given_up = (handling == Handling::GiveUp).then(crashed);
                self.replace(delivery, envelope, given_up, publisher).await?;
            }
            Handling::MoveToSuspects => {
                self.shared.metrics.jobs.postponed();
                publisher.suspect(delivery, &envelope).await?;
            }
            Handling::MoveToLarge => {
                self.shared.metrics.jobs.postponed();
                publisher.postpone(delivery, envelope.state, envelope.still_to_wait).await?;
            }
            Handling::DeadLetterUnread => {
                self.dead_letter(delivery, None, &crashed(), publisher).await?
            }
            Handling::Drop => self.shared.metrics.jobs.unanswered(Unanswered::DroppedShadow),
        }
        ensure!(delivery.acker.ack(Default::default()).await?, "its channel has closed");
        Ok(())
    }

    /// Publishes what takes the delivery's place: a result, a wait, or a dead letter.
    async fn replace(
        &self,
        delivery: &mut Delivery,
        Envelope { mut state, still_to_wait }: Envelope,
        given_up: Option<Cause>,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        if !still_to_wait.is_zero() {
            self.shared.metrics.jobs.postponed();
            return publisher.postpone(delivery, state, still_to_wait).await;
        }
        let job = self.decode(delivery);
        let outcome = match (&job, given_up) {
            (Ok(job), _) if self.setup.pipeline.is_obsolete(job, &state).await => None,
            (Ok(job), None) => Some(self.setup.pipeline.score(job, "", &mut state).await),
            (Ok(job), Some(cause)) => Some(self.setup.pipeline.give_up(job, cause, &state).await),
            (Err(invalid), _) => match &invalid.id {
                Some(id) => Some(self.setup.pipeline.reject(invalid, "", id).await),
                // Nobody could match a result to it.
                None => {
                    return self
                        .dead_letter(
                            delivery,
                            None,
                            &CauseKind::InvalidJob.because(invalid),
                            publisher,
                        )
                        .await;
                }
            },
        };
        let is_overdue = || {
            self.setup.pipeline.policy(&state).is_best_effort
                && state.received_at + SHADOW_PATIENCE < Timestamp::now()
        };
        match outcome {
            Some(Outcome::Ended { result, dead, is_repeat }) => {
                self.shared.metrics.jobs.answered(
                    &result,
                    is_repeat,
                    state.submitted_at.unwrap_or(state.received_at),
                );
                self.answer(delivery, job.ok().as_ref(), &result, dead, publisher).await
            }
            Some(Outcome::Parked) => {
                self.shared.metrics.jobs.postponed();
                Ok(())
            }
            Some(Outcome::Snooze { after, why }) if !is_overdue() => {
                self.shared.metrics.jobs.postponed();
                let is_crowded = after.is_zero() && matches!(state.queue, Queue::Judge(_));
                publisher.postpone(delivery, state, after).await?;
                if is_crowded || self.setup.pipeline.gate.closing().is_cancelled() {
                    return Ok(());
                }
                let mut logged = self.shared.postponed_logged.lock().expect("no holder panics");
                if logged.is_none_or(|at| at.elapsed() >= POSTPONED_LOG_INTERVAL) {
                    *logged = Some(Instant::now());
                    tracing::warn!(
                        job_id = job.ok().map(|job| job.id),
                        "jobs are waiting in the broker: {}",
                        unquoted(&why)
                    );
                }
                Ok(())
            }
            _ => {
                self.shared.metrics.jobs.unanswered(Unanswered::DroppedShadow);
                Ok(())
            }
        }
    }

    /// Whatever the worker sends on to another queue is redacted too.
    fn decode(&self, delivery: &mut Delivery) -> Result<Job, InvalidJob> {
        let (job, redactor) =
            (Job::decode(&delivery.data, &mut JobIds::default()), &self.setup.pipeline.redactor);
        if !redactor.is_on() {
            return job;
        }
        let job = job.map(|job| redactor.job(job));
        delivery.data = match &job {
            Ok(job) => job.encode().into(),
            Err(_) => redactor.label(&String::from_utf8_lossy(&delivery.data)).into_owned().into(),
        };
        job
    }

    /// The log leaves out reasons and the messages of causes, which can quote the sample.
    async fn answer(
        &self,
        delivery: &Delivery,
        job: Option<&Job>,
        result: &DetailedResult,
        dead: bool,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        publisher.result(result).await?;
        let (job_id, rubric, cause) = (
            &result.job_id,
            &result.rubric,
            result.cause.as_ref().map(|cause| cause.kind.as_str()),
        );
        match result.status {
            Status::Error => tracing::warn!(job_id, %rubric, cause, "a job ended as an error"),
            status => tracing::debug!(job_id, %rubric, cause, "a job was {}", status.as_str()),
        }
        // Shadow work is dropped sooner than that it holds a live job up.
        if let Some(job) = job
            && let Some(state) = self.setup.pipeline.second_opinion(job, result).await
            && publisher
                .shadow(delivery, &Envelope { state, still_to_wait: Duration::ZERO })
                .await
                .is_err()
        {
            self.shared.metrics.jobs.shadow_unsent();
        }
        match &result.cause {
            Some(cause) if dead => self.dead_letter(delivery, Some(result), cause, publisher).await,
            _ => Ok(()),
        }
    }

    async fn dead_letter(
        &self,
        delivery: &Delivery,
        result: Option<&DetailedResult>,
        cause: &Cause,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        if result.is_none() {
            self.shared.metrics.jobs.unanswered(Unanswered::Dead);
        }
        publisher.dead_letter(delivery, cause, result.map_or(0, |result| result.attempts)).await?;
        self.shared.metrics.jobs.dead_letter(cause.kind);
        tracing::warn!(
            job_id = result.map(|result| &result.job_id),
            cause = cause.kind.as_str(),
            "a job went to the dead queue"
        );
        Ok(())
    }
}
