//! Stops a job from the queue that `juror forget` has named. A call that has begun still ends, and
//! the ledger counts it.

use std::{sync::Arc, time::Duration};

use juror_base::model::JobState;
use juror_core::Job;
use juror_store::{Forgettings, Known};

use super::{Pipeline, step_error::StepError};

impl Pipeline {
    pub fn forgettings(&self) -> &Forgettings {
        &self.records.forgettings
    }

    /// Fails if the job has been forgotten. Otherwise it returns a guard, and a new `forget` waits
    /// until the guard is dropped, so the caller can store the job's text without being missed.
    pub(super) fn unless_forgotten(
        &self,
        job: Option<&Job>,
        state: &JobState,
    ) -> Result<Arc<Known>, StepError> {
        let known = self.forgettings().known();
        let is_forgotten = known.may_cover(state.received_at)
            && self.policy(state).is_queued()
            && job.is_some_and(|job| known.covers(&job.into(), state.received_at));
        if is_forgotten {
            // The worker drops this job. A snooze, unlike a failure, lets an equal job that was
            // waiting for the same call go on and ask for itself.
            let why = "a job was forgotten".to_owned();
            return Err(StepError::Snooze { after: Duration::ZERO, why });
        }
        Ok(known)
    }
}
