//! Handles one delivery from the broker. The delivery is acked last, once the broker has confirmed
//! whatever replaces it: a result, a postponed job or a dead letter.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_base::{
    metrics::{Metrics, Unanswered},
    model::{JobKeys, JobState, LONGEST_STAY, Queue},
};
use juror_core::{
    Cause, CauseKind, InvalidJob, Job, JobIds, JobResult, Status, limits::JOB_VALUES, size,
};
use juror_engine::{
    judge::unquoted,
    pipeline::{Outcome, STORE_WAIT},
};
use lapin::message::Delivery;
use parking_lot::Mutex;
use tokio::{sync::RwLock, time::timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    Setup,
    flight::Flight,
    home::Home,
    memory::Memory,
    triage::{Handling, triage},
};
use crate::broker::{Envelope, Publisher, Taken};

/// A shadow job that is older than this is dropped in place of being postponed again.
const SHADOW_PATIENCE: Duration = Duration::from_secs(3600);
/// How long a job that runs alone may stay in the worker. That is longer than usual, since it first
/// waits for every other job's call to end.
const LONGEST_STAY_ALONE: Duration = Duration::from_secs(12 * 60);
/// The shortest time between two warnings about postponed jobs, since an outage postpones many for
/// one reason.
const POSTPONED_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Handles one delivery, with the setup that was in force when it came.
pub(super) struct Handler {
    pub(super) setup: Arc<Setup>,
    pub(super) shared: Arc<Shared>,
}

/// What all of a worker's deliveries have in common.
pub(super) struct Shared {
    metrics: Metrics,
    /// Live jobs hold this lock for reading. A suspect that must run alone holds it for writing.
    running: RwLock<()>,
    memory: Memory,
    postponed_logged: Mutex<Option<Instant>>,
}

impl Shared {
    pub(super) fn new(metrics: Metrics, prefetch: u16) -> Self {
        Self {
            metrics,
            running: RwLock::default(),
            memory: Memory::new(prefetch),
            postponed_logged: Mutex::default(),
        }
    }
}

fn crashed() -> Cause {
    CauseKind::WorkerCrashed.because("workers kept ending while they had this job")
}

impl Handler {
    /// Takes a delivery all the way to its ack. `abandoned` fires if the connection is lost.
    pub(super) async fn handle(
        &self,
        mut taken: Taken,
        publisher: &Publisher,
        abandoned: CancellationToken,
    ) -> anyhow::Result<()> {
        let mut envelope = Envelope::read(&taken.delivery.properties);
        envelope.state.unacked = envelope.state.unacked.saturating_add(taken.unacked);
        envelope.state.abandoned = abandoned;
        let flight = Flight::new(&self.setup.pipeline, &taken, &mut envelope.state);
        flight.run(Box::pin(self.dispatch(&mut taken, envelope, &flight, publisher))).await
    }

    /// Does with the delivery what [`triage`] decides.
    async fn dispatch(
        &self,
        taken: &mut Taken,
        mut envelope: Envelope,
        flight: &Flight<'_>,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        let Taken { delivery, queue, .. } = taken;
        envelope.state.queue = queue.clone();
        self.shared.metrics.jobs.delivered(std::mem::replace(&mut envelope.state.has_waited, true));
        match triage(queue, envelope.state.unacked, self.setup.pipeline.policy(&envelope.state)) {
            Handling::MoveToSuspects => {
                self.shared.metrics.jobs.postponed();
                flight.publish(publisher.suspect(delivery, &envelope)).await?;
            }
            Handling::DeadLetterUnread => {
                flight.publish(self.dead_letter(delivery, None, &crashed(), publisher)).await?
            }
            Handling::Drop => self.shared.metrics.jobs.unanswered(Unanswered::DroppedShadow),
            handling => self.score_or_move(delivery, envelope, handling, flight, publisher).await?,
        }
        Ok(())
    }

    /// Scores a job if it is in its home queue, is due, and gets memory in time. Otherwise it sends
    /// the job back to the broker, to its home queue.
    async fn score_or_move(
        &self,
        delivery: &mut Delivery,
        mut envelope: Envelope,
        handling: Handling,
        flight: &Flight<'_>,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        let Shared { memory, running, .. } = &*self.shared;
        let is_alone = matches!(handling, Handling::ScoreAlone | Handling::GiveUp);
        let deadline = Instant::now() + if is_alone { LONGEST_STAY_ALONE } else { LONGEST_STAY };
        envelope.state.hand_back_at = Some(deadline);

        // Suspects and shadow jobs are scored wherever they came from.
        let Home { queue: home, mut reservation } =
            Home::find(&delivery.data, &envelope.state, &self.setup.pipeline, memory).await;
        let from = std::mem::replace(&mut envelope.state.queue, home);
        let is_at_home = from == envelope.state.queue
            || from == Queue::Suspects
            || handling == Handling::ScoreBestEffort;

        // These guards are held until the job has been scored.
        let mut _beside_others = None;
        let mut _alone = None;
        let waiting = async {
            if let Some(reservation) = &mut reservation {
                reservation.wait().await;
            }
            if is_alone {
                _alone = Some(running.write().await);
            } else if handling == Handling::Score {
                _beside_others = Some(running.read().await);
            }
        };
        let is_due = is_at_home && envelope.still_to_wait.is_zero();
        if is_due && timeout_at(deadline.into(), waiting).await.is_ok() {
            let given_up = (handling == Handling::GiveUp).then(crashed);
            return self.replace(delivery, envelope.state, given_up, flight, publisher).await;
        }
        self.shared.metrics.jobs.postponed();
        flight.publish(publisher.postpone(delivery, envelope.state, envelope.still_to_wait)).await
    }

    /// Scores the job, or ends it with the cause `given_up`, and publishes the outcome: a result, a
    /// postponed job or a dead letter.
    async fn replace(
        &self,
        delivery: &mut Delivery,
        mut state: JobState,
        given_up: Option<Cause>,
        flight: &Flight<'_>,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        let job = self.decode(delivery);
        job.iter().for_each(|job| flight.note_decoded(job));
        if flight.may_publish().is_none() {
            return Ok(());
        }
        let outcome = match (&job, given_up) {
            (Ok(job), _) if self.setup.pipeline.is_obsolete(job, &state).await => None,
            (Ok(job), None) => Some(self.setup.pipeline.score(job, "", &mut state).await),
            (Ok(job), Some(cause)) => Some(self.setup.pipeline.give_up(job, cause, &state).await),
            (Err(invalid), _) => match &invalid.id {
                Some(_) => {
                    let keys = JobKeys::of_json(&delivery.data).unwrap_or_default();
                    Some(Box::pin(self.setup.pipeline.reject_as(invalid, "", keys)).await)
                }
                // Without an id nobody could match a result to the job, so it only gets a dead
                // letter.
                None => {
                    let cause = CauseKind::InvalidJob.because(invalid);
                    return flight
                        .publish(self.dead_letter(delivery, None, &cause, publisher))
                        .await;
                }
            },
        };

        let (outcome, following) = self.with_following(job.as_ref().ok(), outcome).await;

        // A `forget` may have named the job meanwhile. A later one waits until this is published.
        let Some(_known) = flight.may_publish() else { return Ok(()) };
        let is_overdue = || {
            self.setup.pipeline.policy(&state).is_best_effort
                && state.received_at + SHADOW_PATIENCE < Timestamp::now()
        };
        match outcome {
            Some(Outcome::Ended { result, json, dead, is_repeat }) => {
                self.shared.metrics.jobs.answered(
                    &result,
                    is_repeat,
                    state.submitted_at.unwrap_or(state.received_at),
                );
                publisher.result(&result, json.as_deref()).await?;
                for (job, state) in following {
                    let job = job.encode_for_a_worker();
                    Box::pin(publisher.following(job.as_bytes(), state)).await?;
                }
                self.follow_up(delivery, job.ok().as_ref(), &result, dead, publisher).await
            }
            Some(Outcome::Held) => {
                self.shared.metrics.jobs.unanswered(Unanswered::NotDrawn);
                Ok(())
            }
            Some(Outcome::Parked) => {
                self.shared.metrics.jobs.postponed();
                Ok(())
            }
            Some(Outcome::Snooze { after, why }) if !is_overdue() => {
                self.shared.metrics.jobs.postponed();
                // A move to a judge's own queue, and a hand-back at a reload or a stop, are
                // routine, so they are not logged.
                let is_crowded = after.is_zero() && matches!(state.queue, Queue::Judge(_));
                publisher.postpone(delivery, state, after).await?;
                if is_crowded || self.setup.pipeline.admission.closing().is_cancelled() {
                    return Ok(());
                }
                let mut logged = self.shared.postponed_logged.lock();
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
            // This is a shadow job that has waited too long, or whose trial has ended.
            Some(Outcome::Snooze { .. }) | None => {
                self.shared.metrics.jobs.unanswered(Unanswered::DroppedShadow);
                Ok(())
            }
        }
    }

    /// Adds the jobs of the rubrics that follow a low score. If the store cannot say which those
    /// are, the job comes again later, and then finds its stored result.
    async fn with_following(
        &self,
        job: Option<&Job>,
        outcome: Option<Outcome>,
    ) -> (Option<Outcome>, Vec<(Job, JobState)>) {
        let (Some(job), Some(Outcome::Ended { result, .. })) = (job, &outcome) else {
            return (outcome, Vec::new());
        };
        match self.setup.pipeline.following_jobs(job, result).await {
            Ok(following) => (outcome, following),
            Err(error) => {
                (Some(Outcome::Snooze { after: STORE_WAIT, why: error.to_string() }), Vec::new())
            }
        }
    }

    /// Parses and redacts the job. The delivery's own bytes are redacted too, even if they are no
    /// valid job, because they may be sent on to another queue.
    fn decode(&self, delivery: &mut Delivery) -> Result<Job, InvalidJob> {
        let redactor = &self.setup.pipeline.redactor;
        let decoded = match size::has_more_values(&delivery.data, JOB_VALUES) {
            true => Err(InvalidJob::too_many_values()),
            false => Job::decode(&delivery.data, &mut JobIds::under(redactor)),
        };
        let job = decoded.inspect_err(|_| {
            let redacted = match redactor.tag_value("", &String::from_utf8_lossy(&delivery.data)) {
                Cow::Owned(redacted) => redacted,
                Cow::Borrowed(_) => return,
            };
            delivery.data = redacted.into();
        })?;
        let Some(redacted) = redactor.job_if_changed(&job) else { return Ok(job) };
        delivery.data = redacted.encode_for_a_worker().into();
        Ok(redacted)
    }

    /// Logs a published result, and publishes any shadow job and dead letter that follow. The log
    /// leaves out reasons and the messages of causes, which can quote the sample.
    async fn follow_up(
        &self,
        delivery: &mut Delivery,
        job: Option<&Job>,
        result: &JobResult,
        dead: bool,
        publisher: &Publisher,
    ) -> anyhow::Result<()> {
        let JobResult { job_id, rubric, .. } = result;
        let cause = result.cause.as_ref().map(|cause| cause.kind.as_str());
        match result.status {
            Status::Error => tracing::warn!(job_id, %rubric, cause, "a job ended as an error"),
            status => tracing::debug!(job_id, %rubric, cause, "a job was {}", status.as_str()),
        }
        // A shadow job that the broker does not take is dropped, so that it never holds up a live
        // job.
        if let Some(job) = job
            && let Some(state) = self.setup.pipeline.second_opinion(job, result).await
            && publisher
                .shadow(delivery, &Envelope { state, still_to_wait: Duration::ZERO })
                .await
                .is_err()
        {
            self.shared.metrics.jobs.shadow_unsent();
        }
        // A dead letter must not hold secrets, so it gets the verdicts of the exact checks in their
        // place.
        if let Some(job) = job.filter(|job| dead && job.with_secrets().is_some()) {
            delivery.data = Box::pin(self.setup.pipeline.as_dead_letter(job, result)).await.into();
        }
        match &result.cause {
            Some(cause) if dead => self.dead_letter(delivery, Some(result), cause, publisher).await,
            _ => Ok(()),
        }
    }

    /// Publishes the delivery to the dead queue. `result` is `None` for a job that ends without
    /// one.
    async fn dead_letter(
        &self,
        delivery: &Delivery,
        result: Option<&JobResult>,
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
