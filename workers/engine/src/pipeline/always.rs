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
        let wanted =
            Vec::from_iter(always.slices.iter().filter(|it| it.kind.is_a_score()).cloned());
        let mut is_in = always.slices.iter().any(|slice| self.as_stored(slice).holds(job));
        if !is_in && !wanted.is_empty() {
            let later = JobState {
                received_at: state.received_at,
                version: Some(version.number),
                held_for_version: Some(version.number),
                ..JobState::drawn(chance)
            };
            let held = HeldJob { job, state: &later, wanted: &wanted, held_for: always.wait() };
            let feedback = &self.admission.store().feedback;
            let _known = self.unless_forgotten(Some(job), state)?;
            feedback.hold(held).await?;
            is_in =
                feedback.of_job(&job.into()).await?.iter().any(|it| wanted.contains(&it.slice()));
        }
        if is_in && self.has_room_for_always(job, version).await? {
            // A paced budget has a draw of its own, which the job now escapes.
            let is_drawn = chance.takes(&job.id, job.session.as_deref()) && !self.admission.paces();
            state.include(if is_drawn { Inclusion::Drawn } else { Inclusion::Added });
        }
        Ok(())
    }

    /// Gives a held job whose score has come a chance of 1, or ends it as it is. It is judged only by
    /// the version that it was held for, since that version has the other samples of its time.
    pub(super) async fn add_late(
        &self,
        job: &Job,
        version: &Version,
        state: &mut JobState,
    ) -> Result<(), StepError> {
        if state.held_for_version != Some(version.number) {
            return Err(StepError::Held);
        }
        if state.inclusion.is_none() {
            if !self.has_room_for_always(job, version).await? {
                return Err(StepError::Held);
            }
            state.include(Inclusion::AddedLate);
        }
        Ok(())
    }

    /// Without room, a job in the slices has the chance and the weight of any other, drawn or not.
    async fn has_room_for_always(&self, job: &Job, version: &Version) -> Result<bool, StepError> {
        Ok(self.admission.has_room_for_always(&version.rubric, &job.tags).await?)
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
        if state.inclusion.is_some() && policy.stores && standing.sample_rate < 1.0 {
            (standing.sample_rate, standing.sampled_by_session) = (1.0, false);
            standing.tags.insert(ALWAYS_TAG.to_owned(), Inclusion::Drawn.as_str().to_owned());
            self.records.rewrite(standing).await?;
        }
        Ok(())
    }
}
