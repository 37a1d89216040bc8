//! Decides whether a job from the queue is among those that are scored: first by its rule's rate,
//! and then by the paced budgets. Each draw is made once, and a job that is retried keeps it.

use jiff::Timestamp;
use juror_base::model::{JobState, Policy};
use juror_core::{CauseKind, Job, sampling::Chance};
use juror_traffic::Rule;

use super::{Pipeline, prepared_call::PreparedCall, step_error::StepError};
use crate::{admission::SpendEstimate, catalog::Version};

impl Pipeline {
    /// Fails unless the job is drawn at its rule's rate, or its rule always judges it.
    pub(super) async fn sample(
        &self,
        job: &Job,
        version: &Version,
        state: &mut JobState,
        policy: Policy,
    ) -> Result<(), StepError> {
        if state.held_for_version.is_some() {
            return Box::pin(self.add_late(job, version, state)).await;
        }
        let is_from_the_intake = state.chance.is_some();
        if !policy.samples || (is_from_the_intake && state.always.is_none()) {
            return Ok(());
        }
        let rule = Rule::first_for(&self.rules, job).filter(|_| !is_from_the_intake);
        rule.iter().for_each(|rule| self.metrics.activity.rule_matched(&rule.name));
        let chance = state.chance.or(rule.map(Rule::chance)).unwrap_or(Chance::CERTAIN);
        // The state changes only once this step is through, so that a job which waits makes it again.
        if let Some(always) = state.always.clone().or_else(|| rule?.always()) {
            Box::pin(self.apply_always(job, version, (&always, chance), state)).await?;
            state.always = None;
        }
        match state.inclusion {
            Some(_) => Ok(()),
            None => draw(chance, job, state, "its rule")
                .map_err(|out| if is_from_the_intake { StepError::Held } else { out }),
        }
    }

    /// Lets the paced budgets leave the job out, or delay it. The caller tells the returned
    /// estimate what the job really cost, so that the budgets learn the usual cost of a job.
    ///
    /// A job that is sent again keeps `first_chance`, the chance of its earlier result. The scores
    /// that were drawn beside it are weighted to stand for it, so a second draw would bias means.
    pub(super) fn pace(
        &self,
        job: &Job,
        calls: &[PreparedCall<'_>],
        first_chance: Option<Chance>,
        state: &mut JobState,
        policy: Policy,
    ) -> Result<SpendEstimate<'_>, StepError> {
        let calls = calls.iter().filter(|_| policy.samples).map(|call| {
            let request = call.request(call.goes_in_a_batch());
            (&call.route, call.route.judge.worst_case(&request, Timestamp::now()))
        });
        let estimate = self.admission.estimate(calls);
        if policy.samples && !std::mem::replace(&mut state.paced, true) {
            let chance = state.chance.unwrap_or(Chance::CERTAIN);
            let fresh = || Chance { rate: chance.rate * estimate.offer(), ..chance };
            draw(first_chance.unwrap_or_else(fresh), job, state, "a paced budget")?;
        }
        let wait =
            |after| StepError::Snooze { after, why: "a paced budget spreads its spend".to_owned() };
        // A job that is always judged does not wait, since the scores beside it no longer stand for it.
        if state.batched_at.is_none() && state.inclusion.is_none() {
            estimate.smooth().map_err(wait)?;
        }
        Ok(estimate)
    }
}

/// Notes the job's chance in `state`, and fails unless the job is drawn. The draw goes by a hash of
/// the job's id or session, so every worker decides alike. `by` names who set the chance.
fn draw(chance: Chance, job: &Job, state: &mut JobState, by: &str) -> Result<(), StepError> {
    state.chance = Some(chance);
    if chance.takes(&job.id, job.session.as_deref()) {
        return Ok(());
    }
    Err(CauseKind::SampledOut
        .because(format!("{by} gave it a chance of {:.6}, and it was not drawn", chance.rate))
        .into())
}
