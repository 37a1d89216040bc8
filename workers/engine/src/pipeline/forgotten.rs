//! Stops a job that `juror forget` has named. A call that has begun still ends, and the ledger
//! counts it.

use std::{sync::Arc, time::Duration};

use juror_base::model::JobState;
use juror_core::{CauseKind, Job};
use juror_store::{Asker, Forgettings, Known};

use super::{Pipeline, step_error::StepError};

impl Pipeline {
    pub fn forgettings(&self) -> &Forgettings {
        &self.records.forgettings
    }

    /// Whether a `forget` has named the job since it was received. For a job that quotes other
    /// samples, any `forget` counts.
    pub fn is_forgotten(&self, job: &Job, state: &JobState) -> bool {
        covers(&self.forgettings().known(), job, state)
    }

    /// Fails if the job has been forgotten. Otherwise it returns a guard, and a new `forget` waits
    /// until the guard is dropped, so the caller can store the job's text without being missed.
    pub(super) fn unless_forgotten(
        &self,
        job: Option<&Job>,
        state: &JobState,
    ) -> Result<Arc<Known>, StepError> {
        let known = self.forgettings().known();
        if job.is_some_and(|job| covers(&known, job, state)) {
            // A snooze, unlike a failure, lets an equal job that was waiting for the same call go
            // on and ask for itself.
            let why = "a job was forgotten".to_owned();
            return Err(StepError::Snooze { after: Duration::ZERO, why });
        }
        Ok(known)
    }

    /// Returns once the job is forgotten.
    pub(super) async fn until_forgotten(&self, job: &Job, state: &JobState) {
        self.forgettings().first(|known| covers(known, job, state)).await;
    }

    /// Turns whatever stopped a forgotten job of a command into a skip, so that the command goes on
    /// with its other jobs. A worker drops such a job itself.
    pub(super) fn skip_if_forgotten(
        &self,
        error: StepError,
        job: &Job,
        state: &JobState,
    ) -> StepError {
        match !self.policy(state).is_queued() && self.is_forgotten(job, state) {
            true => CauseKind::NotApplicable
                .because("`juror forget` may have deleted its sample since it was read")
                .into(),
            false => error,
        }
    }
}

fn covers(known: &Known, job: &Job, state: &JobState) -> bool {
    known.may_cover(state.received_at) && Asker::of(job, state).is_forgotten(known)
}
