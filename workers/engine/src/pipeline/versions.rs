//! Picks the version of a rubric that scores a job. A job from the queue follows the rubric's
//! rollout, unless it pins a version with `NAME@N`.

use std::{sync::Arc, time::Duration};

use juror_base::model::{JobState, Policy};
use juror_core::{Job, JobResult, Lane, Stage, Status, tags::NO_REPLY_TAG};

use super::{
    Pipeline,
    step_error::{Failure, StepError},
};
use crate::catalog::{self, Version};

/// How often a job that waits for its call checks that its version is still the right one.
const RECHECK: Duration = Duration::from_secs(1);

impl Pipeline {
    /// Finds the job's version, and notes it in `state`. A new version gets fresh attempts.
    pub(super) async fn pick_version(
        &self,
        job: &Job,
        state: &mut JobState,
        policy: Policy,
    ) -> Result<Arc<Version>, StepError> {
        // A job that names no rubric can never be scored as it is, so it goes to the dead queue.
        let mut reference = catalog::reference(job)
            .map_err(|cause| StepError::Final(Failure::new(cause, job.rubric.is_none())))?;
        if state.in_shadow {
            reference.version = state.version;
        } else if policy.follows_rollout && reference.version.is_none() {
            let rollout = self.catalog.rollout(&reference.name).await?;
            let tried = state.version.filter(|_| state.attempts > 0 || state.batched_at.is_some());
            let tried = state.held_for_version.or(tried);
            reference.version = Some(rollout.version_for(&reference.name, &job.id, tried));
        }
        let version = self.catalog.resolve(&reference).await?;
        if state.version.replace(version.number) != Some(version.number) {
            state.tries.clear();
        }
        Ok(version)
    }

    /// Returns once the job should no longer start the call that it waits for: the rollout has
    /// moved on, a newer revision replaces the job, or the broker has taken it back. A job that
    /// is not from the queue stops waiting only if it is forgotten.
    pub(super) async fn unwanted(&self, job: Option<&Job>, state: &JobState, policy: Policy) {
        let Some(job) = job else { return std::future::pending().await };
        if !policy.is_queued() {
            return self.until_forgotten(job, state).await;
        }
        let moved_on = async {
            loop {
                tokio::time::sleep(RECHECK).await;
                if Box::pin(self.has_moved_on(job, state)).await {
                    break;
                }
            }
        };
        state.abandoned.run_until_cancelled(moved_on).await;
    }

    async fn has_moved_on(&self, job: &Job, state: &JobState) -> bool {
        let picked = self.pick_version(job, &mut state.clone(), self.policy(state)).await;
        picked.is_ok_and(|now| Some(now.number) != state.version)
            || self.is_obsolete(job, state).await
            || self.is_replaced(job, state).await.is_ok_and(|is_replaced| is_replaced)
    }

    /// Returns the state for a shadow job, if a candidate version should also score this sample.
    pub async fn second_opinion(&self, job: &Job, result: &JobResult) -> Option<JobState> {
        let reference = catalog::reference(job).ok().filter(|it| it.version.is_none())?;
        if result.lane != Lane::Live
            || result.status == Status::Skipped
            || job.tags.contains_key(NO_REPLY_TAG)
        {
            return None;
        }
        let rollout = self.catalog.rollout(&reference.name).await.ok()?;
        let version = rollout.candidate_for(Stage::Shadow, &reference.name, &job.id);
        (version.is_some() && version != result.rubric.version).then(|| JobState {
            version,
            in_shadow: true,
            ..JobState::again(result)
        })
    }

    /// Whether the job is a shadow job for a version that is no longer on trial.
    pub async fn is_obsolete(&self, job: &Job, state: &JobState) -> bool {
        if !state.in_shadow {
            return false;
        }
        let Ok(reference) = catalog::reference(job) else { return false };
        let rollout = self.catalog.rollout(&reference.name).await;
        matches!(rollout, Ok(rollout) if rollout.trial.map(|trial| trial.version) != state.version)
    }
}
