//! A rule's `always`: a job in one of its slices is judged whatever the draw, at a sample rate of 1.
//!
//! An outside score may come long after its job. So every job that such a score could bring in is
//! held in the store, drawn or not, and comes again if the score does. One that was not drawn is
//! then judged, and one that was has its rate raised to 1. Both get the same chance of that, so
//! means stay unbiased whether scores come early, late or too late.

use juror_base::model::{JobState, Policy};
use juror_core::{
    Job, JobResult, Slice, SliceKind,
    sampling::{Always, Chance, Inclusion},
    tags::ALWAYS_TAG,
};
use juror_store::HeldJob;

use super::{Pipeline, step_error::StepError};
use crate::catalog::Version;

impl Pipeline {
    /// Gives the job a chance of 1 if it is in one of the slices now, and otherwise holds it for any
    /// outside score that would put it there. `chance` is that of its rule.
    pub(super) async fn apply_always(
        &self,
        job: &Job,
        version: &Version,
        (always, chance): (&Always, Chance),
        state: &mut JobState,
    ) -> Result<(), StepError> {
        let is_drawn = chance.takes(&job.id, job.session.as_deref());
        let wanted =
            Vec::from_iter(always.slices.iter().filter(|it| it.kind.is_a_score()).cloned());
        let mut is_in = always.slices.iter().any(|slice| self.as_stored(slice).holds(job));
        if !is_in && !wanted.is_empty() {
            // The version is pinned, so that both kinds of late job count under the same one.
            let mut pinned = job.clone();
            pinned.set_rubric(&format!("{}@{}", version.rubric.name(), version.number));
            let inclusion = if is_drawn { Inclusion::Drawn } else { Inclusion::AddedLate };
            let later =
                JobState { received_at: state.received_at, ..JobState::included(inclusion) };
            let held =
                HeldJob { job: &pinned, state: &later, wanted: &wanted, held_for: always.wait() };
            let feedback = &self.admission.store().feedback;
            let _known = self.unless_forgotten(Some(job), state)?;
            feedback.hold(held).await?;
            is_in =
                feedback.of_job(&job.into()).await?.iter().any(|it| wanted.contains(&it.slice()));
        }
        if is_in {
            state.inclusion = Some(if is_drawn { Inclusion::Drawn } else { Inclusion::Added });
            (state.chance, state.paced) = (Some(Chance::CERTAIN), true);
        }
        Ok(())
    }

    /// The slice with a tag's value as a redacted job has it.
    fn as_stored(&self, slice: &Slice) -> Slice {
        let SliceKind::Tag(name) = &slice.kind else { return slice.clone() };
        Slice {
            kind: slice.kind.clone(),
            value: self.redactor.tag_value(name, &slice.value).into_owned(),
        }
    }

    /// Raises a stored score's sample rate to 1, if its job has since turned out to be one of those
    /// that are always judged. It then no longer stands for others like it.
    pub(super) async fn reweigh(
        &self,
        standing: &mut JobResult,
        state: &JobState,
        policy: Policy,
    ) -> Result<(), StepError> {
        if state.inclusion.is_some() && policy.is_queued() && standing.sample_rate < 1.0 {
            (standing.sample_rate, standing.sampled_by_session) = (1.0, false);
            standing.tags.insert(ALWAYS_TAG.to_owned(), Inclusion::Drawn.as_str().to_owned());
            self.records.rewrite(standing).await?;
        }
        Ok(())
    }
}
