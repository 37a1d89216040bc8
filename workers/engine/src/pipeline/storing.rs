//! The ways in which a job leaves the pipeline for the store: as a result, or parked for a batch.

use juror_base::model::{JobKeys, JobState, Policy};
use juror_core::{
    Cause, Digest, InvalidJob, Job, JobResult, Status, Usage, Usd, sampling::Inclusion,
};
use juror_store::SavedResult;

use super::{
    Outcome, Pipeline,
    result_builder::ResultBuilder,
    step_error::{Failure, STORE_WAIT, StepError},
};
use crate::catalog::Version;

impl Pipeline {
    /// Stores a result, with its sample and the keys of the cached verdicts that it rests on. If
    /// the store already has a score with the same id, that score is the outcome instead.
    pub(super) async fn save(
        &self,
        mut result: JobResult,
        job: Option<&Job>,
        verdict_keys: &[Digest],
        dead: bool,
        policy: Policy,
    ) -> Outcome {
        // A judge's raw reply may quote the sample, so it is kept only where samples are.
        result.raw_reply.take_if(|_| !self.keeps_samples);
        let job = job.filter(|_| self.keeps_samples);
        let dead = dead && policy.dead_letters;
        let ended = |result: JobResult, json| Outcome::Ended {
            result: result.into(),
            json,
            dead,
            is_repeat: false,
        };
        if !policy.stores {
            return ended(result, None);
        }
        match self.records.save(&result, job, verdict_keys).await {
            Ok(SavedResult::Written(json)) => ended(result, Some(json)),
            Ok(SavedResult::Outranked(standing)) => repeat(*standing),
            Err(error) => {
                if policy.is_queued() {
                    self.store_health.fail(&error, &self.records, result, job, verdict_keys);
                }
                Outcome::Snooze { after: STORE_WAIT, why: error.to_string() }
            }
        }
    }

    /// Stores a result that is not a failure, and counts its score in the metrics if it is new.
    pub(super) async fn save_and_count(
        &self,
        result: JobResult,
        job: &Job,
        version: &Version,
        verdict_keys: &[Digest],
        policy: Policy,
    ) -> Outcome {
        let outcome = self.save(result, Some(job), verdict_keys, false, policy).await;
        if let Outcome::Ended { result, is_repeat: false, .. } = &outcome
            && result.status == Status::Scored
            && Inclusion::of(&result.tags) != Some(Inclusion::AddedLate)
        {
            self.metrics.jobs.scored(result, version.rubric.scale());
            self.metrics.verdicts.scored(result, &version.rubric);
        }
        outcome
    }

    /// Leaves the job in the store until the call with `call_key` has ended in its batch.
    pub(super) async fn park(
        &self,
        job: &Job,
        state: &mut JobState,
        call_key: Digest,
        verdict_keys: &[Digest],
    ) -> Outcome {
        // A parked job passes through the broker when it is woken, like one that was snoozed.
        state.note_verdicts(verdict_keys);
        let parking = async {
            let _known = self.unless_forgotten(Some(job), state)?;
            Ok::<_, StepError>(self.admission.park(job, state, call_key, verdict_keys).await?)
        };
        match parking.await {
            Ok(()) => Outcome::Parked,
            Err(error) => Outcome::Snooze { after: STORE_WAIT, why: error.into_message() },
        }
    }

    /// Ends a job as dead without evaluating or storing its sample, which may be what made earlier
    /// deliveries fail.
    pub async fn give_up(&self, job: &Job, cause: Cause, state: &JobState) -> Outcome {
        let policy = self.policy(state);
        let result = ResultBuilder::new(job, "", policy).failed(Failure::new(cause, true), state);
        self.save(result, None, &[], true, policy).await
    }

    /// Stores an error for a line of a file that is not a valid job. The result has `stand_in_id`
    /// as its job id, unless the line has an id of its own.
    pub async fn reject(&self, invalid: &InvalidJob, location: &str, stand_in_id: &str) -> Outcome {
        let keys = JobKeys {
            job_id: stand_in_id.to_owned(),
            session: invalid.owner.session.clone(),
            tags: invalid.owner.tags.clone(),
        };
        self.reject_as(invalid, location, keys).await
    }

    /// Stores an error for something that is not a valid job. The result gets the session and the
    /// tags in `keys`, so that `forget` can find it.
    pub async fn reject_as(&self, invalid: &InvalidJob, location: &str, keys: JobKeys) -> Outcome {
        let policy = self.policy(&JobState::start());
        // Nothing here has been redacted yet, and even the message may quote a field.
        let message = self.redactor.tag_value("", &invalid.message).into_owned();
        let invalid = &InvalidJob { message, ..invalid.clone() };
        let mut result = ResultBuilder::unreadable(invalid, location, &keys.job_id, policy);
        result.session = keys.session.and_then(|it| Some(self.redactor.session(&it)?.into_owned()));
        for (name, value) in keys.tags {
            let value = self.redactor.tag_value(&name, &value).into_owned();
            result.tags.insert(name, value);
        }
        self.save(result, None, &[], true, policy).await
    }
}

/// The outcome of a job whose score was stored already. A worker publishes that result unchanged,
/// since the first publish may have been lost.
pub(super) fn repeat(standing: JobResult) -> Outcome {
    Outcome::Ended { result: standing.into(), json: None, dead: false, is_repeat: true }
}

/// A command shows a score that was stored already as cached and free.
pub(super) fn show_as_free(standing: &mut JobResult) {
    standing.cached = true;
    standing.cost_usd = Usd::ZERO;
    standing.attempts = 0;
    standing.usage = Usage::default();
}
