//! Whether a job from the queue is scored: first by the rules, and then by the paced budgets.
//! Each is decided once, and a retry keeps it.

use jiff::Timestamp;
use juror_core::{
    CauseKind, Job, Lane,
    sampling::{Chance, Rule},
};

use super::{Pipeline, Progress, asking::Asking, setback::Setback};
use crate::gate::Bid;

impl Pipeline {
    pub(super) fn sample(&self, job: &Job, progress: &mut Progress) -> Result<(), Setback> {
        if self.source.lane(progress) != Lane::Live || progress.chance.is_some() {
            return Ok(());
        }
        let chance = Rule::chance_of(&self.rules, job);
        draw(chance, job, progress, "its rule")
    }

    /// The bid, to be told what the job came to cost. A job that is sent again keeps its first chance,
    /// since the scores that were drawn beside it already stand for it.
    pub(super) fn pace(
        &self,
        job: &Job,
        askings: &[Asking<'_>],
        first_chance: Option<Chance>,
        progress: &mut Progress,
    ) -> Result<Bid<'_>, Setback> {
        let is_live = self.source.lane(progress) == Lane::Live;
        let calls = askings
            .iter()
            .filter(|_| is_live)
            .map(|it| (&it.route, it.route.judge.worst_case(&it.request(), Timestamp::now())));
        let bid = self.gate.bid(calls);
        if is_live && !std::mem::replace(&mut progress.paced, true) {
            let chance = progress.chance.unwrap_or(Chance::CERTAIN);
            let fresh = || Chance { rate: chance.rate * bid.offer(), ..chance };
            draw(first_chance.unwrap_or_else(fresh), job, progress, "a paced budget")?;
        }
        let wait =
            |after| Setback::Later { after, why: "a paced budget spreads its spend".to_owned() };
        bid.smooth().map_err(wait)?;
        Ok(bid)
    }
}

fn draw(chance: Chance, job: &Job, progress: &mut Progress, by: &str) -> Result<(), Setback> {
    progress.chance = Some(chance);
    if chance.takes(&job.id, job.session.as_deref()) {
        return Ok(());
    }
    Err(CauseKind::SampledOut
        .because(format!("{by} gave it a chance of {:.6}, and it was not drawn", chance.rate))
        .into())
}
