//! Whether a job from the queue is scored: first by the rules, and then by the paced budgets.
//! Each is decided once, and a retry keeps it.

use jiff::Timestamp;
use juror_core::{
    CauseKind, Job,
    sampling::{Chance, Rule},
};

use super::{Pipeline, prepared_call::PreparedCall, step_error::StepError};
use crate::{
    gate::SpendEstimate,
    model::{JobState, Policy},
};

impl Pipeline {
    pub(super) fn sample(
        &self,
        job: &Job,
        state: &mut JobState,
        policy: Policy,
    ) -> Result<(), StepError> {
        if !policy.samples || state.chance.is_some() {
            return Ok(());
        }
        let rule = Rule::first_for(&self.rules, job);
        rule.iter().for_each(|rule| self.metrics.activity.rule_matched(&rule.name));
        draw(rule.map_or(Chance::CERTAIN, Rule::chance), job, state, "its rule")
    }

    /// The bid, to be told what the job came to cost. A job that is sent again keeps its first chance,
    /// since the scores that were drawn beside it already stand for it.
    pub(super) fn pace(
        &self,
        job: &Job,
        calls: &[PreparedCall<'_>],
        first_chance: Option<Chance>,
        state: &mut JobState,
        policy: Policy,
    ) -> Result<SpendEstimate<'_>, StepError> {
        let calls = calls.iter().filter(|_| policy.samples).map(|it| {
            (
                &it.route,
                it.route.judge.worst_case(&it.request(it.goes_in_a_batch()), Timestamp::now()),
            )
        });
        let estimate = self.gate.estimate(calls);
        if policy.samples && !std::mem::replace(&mut state.paced, true) {
            let chance = state.chance.unwrap_or(Chance::CERTAIN);
            let fresh = || Chance { rate: chance.rate * estimate.offer(), ..chance };
            draw(first_chance.unwrap_or_else(fresh), job, state, "a paced budget")?;
        }
        let wait =
            |after| StepError::Snooze { after, why: "a paced budget spreads its spend".to_owned() };
        if state.batched_at.is_none() {
            estimate.smooth().map_err(wait)?;
        }
        Ok(estimate)
    }
}

fn draw(chance: Chance, job: &Job, state: &mut JobState, by: &str) -> Result<(), StepError> {
    state.chance = Some(chance);
    if chance.takes(&job.id, job.session.as_deref()) {
        return Ok(());
    }
    Err(CauseKind::SampledOut
        .because(format!("{by} gave it a chance of {:.6}, and it was not drawn", chance.rate))
        .into())
}
