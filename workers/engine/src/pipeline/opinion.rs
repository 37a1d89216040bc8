//! Asks what a judge says of a sample, without making a result. Tuning uses this to compare judges,
//! and the check for drift to compare a judge with its past.

use juror_base::model::{JobState, Policy};
use juror_core::{CauseKind, Job, Opinion, REDACTED_TAG};
use tracing::Instrument;

use super::{Pipeline, checks, job_span, rounds::Rounds};
use crate::catalog::Version;

/// A judge's opinion, with the models that its replies say they came from.
pub struct Said {
    pub opinion: Opinion,
    pub reply_models: Vec<String>,
}

impl Pipeline {
    /// Asks the version's judge about a job that is redacted already. A judge that gives no valid
    /// verdict has an opinion without one. An error says nothing about the judge's quality: the
    /// money ran out, for example, or the judge is down.
    pub async fn opinion(
        &self,
        job: &Job,
        version: &Version,
        state: &mut JobState,
    ) -> Result<Opinion, String> {
        let policy = self.policy(state);
        let span = job_span(job, Some(version));
        Ok(self.ask_for_opinion(job, version, policy, state).instrument(span).await?.opinion)
    }

    /// Works like [`Self::opinion`] on a stored sample, but always calls the judge, even if the
    /// cache has a verdict.
    pub async fn recheck(
        &self,
        job: Job,
        version: &Version,
        state: &mut JobState,
    ) -> Result<Said, String> {
        let mut job = self.redactor.job(job);
        // Without its tags, the call counts against no customer's budget.
        job.tags.retain(|name, _| name == REDACTED_TAG);
        let span = job_span(&job, Some(version));
        self.ask_for_opinion(&job, version, Policy::RECHECK, state).instrument(span).await
    }

    async fn ask_for_opinion(
        &self,
        job: &Job,
        version: &Version,
        policy: Policy,
        state: &mut JobState,
    ) -> Result<Said, String> {
        let evaluation =
            Box::pin(checks::evaluate(&version.rubric, job)).await?.for_the_score_alone();
        let rounds = Rounds::new(self, job, version, &evaluation, policy);
        let mut rounds = rounds.map_err(|error| error.into_message())?;
        let verdict = rounds.run(state).await;
        state.settled().await;

        // A fallback's verdict is not the opinion of the judge that is being measured.
        if let Some((call, _)) = rounds.answers().find(|(_, answered)| answered.fallback.is_some())
        {
            return Err(format!("the judge `{}` is unavailable", call.route.judge.name));
        }

        // Judges are compared by price too, so a cached verdict counts at what it cost at first.
        let mut cost = state.cost_usd;
        for (_, answered) in rounds.answers().filter(|(_, answered)| !answered.was_asked) {
            cost += answered.paid.cost;
        }
        let own_faults = [CauseKind::InvalidVerdict, CauseKind::JudgeRejected].map(Some);
        match verdict {
            Err(error) if !own_faults.contains(&error.kind()) => Err(error.into_message()),
            verdict => Ok(Said {
                opinion: Opinion { verdict: verdict.ok(), cost },
                reply_models: rounds.reply_models(),
            }),
        }
    }
}
