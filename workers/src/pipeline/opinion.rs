//! What a judge says of a sample, with no result: for comparing judges, and one judge with its past.

use juror_core::{CauseKind, Job, Opinion, Usd};

use super::{Pipeline, rounds::Rounds};
use crate::{
    catalog::Version,
    model::{JobState, Policy},
};

impl Pipeline {
    /// An error says nothing of the judge's quality: money ran out, or it is down.
    pub async fn opinion(
        &self,
        job: &Job,
        version: &Version,
        state: &mut JobState,
    ) -> Result<Opinion, String> {
        Ok(self.ask_for_opinion(job, version, self.policy(state), state).await?.0)
    }

    /// The same past the cache, with the models that the replies name.
    pub async fn recheck(
        &self,
        job: &Job,
        version: &Version,
    ) -> Result<(Opinion, Vec<String>), String> {
        let mut job = self.redactor.job(job.clone());
        // No customer's cap pays for it.
        job.tags.clear();
        self.ask_for_opinion(&job, version, Policy::RECHECK, &mut JobState::start()).await
    }

    async fn ask_for_opinion(
        &self,
        job: &Job,
        version: &Version,
        policy: Policy,
        state: &mut JobState,
    ) -> Result<(Opinion, Vec<String>), String> {
        let evaluation = tokio::task::block_in_place(|| version.rubric.evaluate(job))?;
        let rounds = Rounds::new(self, job, version, &evaluation, policy);
        let mut rounds = rounds.map_err(|error| error.into_message())?;
        let verdict = rounds.run(state).await;
        state.settled().await;
        if let Some((call, _)) = rounds.answers().find(|(_, answered)| answered.fallback.is_some())
        {
            return Err(format!("the judge `{}` is unavailable", call.route.judge.name));
        }
        let cached = rounds.answers().filter(|(_, answered)| !answered.was_asked);
        let cost = cached.map(|(_, answered)| answered.paid.1.nanos()).sum::<u64>();
        let cost = Usd::from_nanos(cost + state.cost_usd.nanos());
        let own_faults = [CauseKind::InvalidVerdict, CauseKind::JudgeRejected].map(Some);
        match verdict {
            Err(error) if !own_faults.contains(&error.kind()) => Err(error.into_message()),
            verdict => Ok((Opinion { verdict: verdict.ok(), cost }, rounds.reply_models())),
        }
    }
}
