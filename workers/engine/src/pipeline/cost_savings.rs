//! Counts what a job did not have to pay, thanks to the cache or to a jury, for the budgets'
//! reports.

use juror_base::model::{JobState, Policy};
use juror_core::{Conclusion, JobResult, Jury, Usage, Usd};
use juror_store::SavedBy;

use super::{Pipeline, prepared_call::PreparedCall, rounds::Rounds};

impl Pipeline {
    /// Counts a job whose whole result was stored already. The budgets count only a command's
    /// repeat as a saving, since a job from the queue may merely have been delivered twice.
    pub(super) fn count_repeat_savings(
        &self,
        standing: &JobResult,
        call: &PreparedCall<'_>,
        policy: Policy,
    ) {
        self.metrics.jobs.saved(standing.cost_usd);
        if !policy.is_queued() {
            self.admission.saved(&call.route, SavedBy::Cache, standing.cost_usd.nanos() as i64);
        }
    }

    /// Counts the verdicts that came from the cache. A job that has waited finds its own verdicts
    /// there, which saved nothing, so `paid_before`, its spend in earlier deliveries, is taken off.
    pub(super) fn count_cache_savings(&self, rounds: &Rounds<'_>, paid_before: Usd) {
        let mut own = paid_before.nanos();
        for (call, answered) in rounds.answers().filter(|(_, answered)| !answered.was_asked) {
            let cost = answered.paid.cost.nanos();
            let saved = cost.saturating_sub(own);
            own = own.saturating_sub(cost);
            self.metrics.jobs.saved(Usd::from_nanos(saved));
            self.admission.saved(
                &answered.fallback.as_deref().unwrap_or(call).route,
                SavedBy::Cache,
                saved as i64,
            );
        }
    }

    /// Counts what the strong judge alone would have cost, less what the jury and its audit did
    /// cost. A call that was spared is priced at the mean size of the job's other calls.
    pub(super) fn count_escalation_savings(
        &self,
        jury: &Jury,
        rounds: &Rounds<'_>,
        conclusion: &Conclusion,
        state: &JobState,
    ) {
        let Some(strong) = &jury.escalate_to else { return };
        let calls = u64::from(state.answered);
        if calls == 0 {
            return;
        }
        let escalated = conclusion.escalated == Some(true);
        let is_for_a_verdict = |call: &PreparedCall<'_>| call.question.ask.verdict().is_some();

        // Every call but an escalation is one that the strong judge alone would not have needed.
        for (call, answered) in rounds.answers().filter(|(call, _)| is_for_a_verdict(call)) {
            if !(escalated && call.question.judge == strong) {
                self.admission.saved(
                    &call.route,
                    SavedBy::Escalation,
                    -(answered.paid.cost.nanos() as i64),
                );
            }
        }

        // Without an escalation, the strong judge's calls were spared.
        let mean = Usage {
            input_tokens: state.usage.input_tokens / calls,
            output_tokens: state.usage.output_tokens / calls,
            ..Usage::default()
        };
        for call in rounds
            .scoring_calls()
            .iter()
            .filter(|call| !escalated && call.question.judge == strong && is_for_a_verdict(call))
        {
            let spared = call.route.judge.likely_cost(&mean, call.goes_in_a_batch());
            self.admission.saved(&call.route, SavedBy::Escalation, spared.nanos() as i64);
        }
    }
}
