//! Two versions' results, matched by sample.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use juror_core::{Lane, RubricRef, Status};

use crate::{
    evidence::{Evidence, Seen},
    store::StoredVersion,
};

/// How one version ended on one sample.
pub(super) struct Outcome {
    pub(super) id: String,
    pub(super) job_id: String,
    pub(super) status: Status,
    pub(super) score: Option<f64>,
    /// `None` if another result carries the cost.
    pub(super) cost_usd: Option<f64>,
    model: Option<String>,
}

#[derive(Default)]
pub(super) struct Outcomes {
    pub(super) by_sample: HashMap<u64, Outcome>,
    /// The one that judged last. Results of others are left out.
    pub(super) model: Option<String>,
    pub(super) of_other_models: usize,
}

impl Outcomes {
    /// The live version's and the candidate's. Of the live version's, only those that bear
    /// comparison: on the same samples, or on the traffic beside a canary.
    pub(super) async fn of_both(
        evidence: &Evidence,
        live: &StoredVersion,
        candidate: &StoredVersion,
    ) -> anyhow::Result<[Self; 2]> {
        let mut canary_since = None::<Timestamp>;
        let live_time = |seen: &Seen| seen.received_at.filter(|_| seen.lane == Some(Lane::Live));
        let all = |seen: &Seen| {
            canary_since = canary_since.into_iter().chain(live_time(seen)).min();
            true
        };
        let candidate = Self::read(evidence, candidate, all).await?;
        let comparable = |seen: &Seen| {
            candidate.by_sample.contains_key(&seen.sample_key())
                || canary_since.is_some_and(|since| live_time(seen) >= Some(since))
        };
        Ok([Self::read(evidence, live, comparable).await?, candidate])
    }

    async fn read(
        evidence: &Evidence,
        version: &StoredVersion,
        mut wanted: impl FnMut(&Seen) -> bool,
    ) -> anyhow::Result<Self> {
        let mut outcomes = Self::default();
        let reference =
            RubricRef { name: version.rubric.name().to_owned(), version: Some(version.version) };
        let (judges, mut lacking) =
            (version.rubric.judges().collect::<HashSet<_>>().len(), Vec::new());
        let add = |seen: Seen| {
            match (wanted(&seen), seen.model.is_some() && seen.lacks_a_model(judges)) {
                (true, true) => lacking.push(seen),
                (true, false) => outcomes.add(seen),
                (false, _) => {}
            }
            Ok(())
        };
        evidence.each(Some(&reference), add).await?;
        let all = outcomes.by_sample.len();
        outcomes.by_sample.retain(|_, it| it.model.is_none() || it.model == outcomes.model);
        outcomes.of_other_models = all - outcomes.by_sample.len();
        // These name only some of their models, so they cannot say which judged last.
        let last = outcomes.model.clone().or_else(|| lacking.last()?.model.clone());
        for mut seen in lacking {
            if last.as_deref().is_some_and(|last| seen.could_be_by(last)) {
                seen.model.clone_from(&last);
                outcomes.add(seen);
            } else {
                outcomes.of_other_models += 1;
            }
        }
        Ok(outcomes)
    }

    /// The first score of each model stands.
    fn add(&mut self, seen: Seen) {
        let key = seen.sample_key();
        let stands = |known: &Outcome| {
            known.score.is_some() && (known.model == seen.model || seen.score().is_none())
        };
        if self.by_sample.get(&key).is_some_and(stands) {
            return;
        }
        if seen.model.is_some() {
            self.model.clone_from(&seen.model);
        }
        let outcome = Outcome {
            score: seen.score(),
            status: seen.status,
            cost_usd: (!seen.cached && seen.status != Status::Skipped).then_some(seen.cost_usd),
            id: seen.id.unwrap_or_default(),
            job_id: seen.job_id,
            model: seen.model,
        };
        self.by_sample.insert(key, outcome);
    }

    pub(super) fn count(&self, status: Status) -> u64 {
        self.by_sample.values().filter(|outcome| outcome.status == status).count() as u64
    }
}

/// A sample that both versions scored, with the live version first.
pub(super) struct Pair<'a> {
    pub(super) outcomes: [&'a Outcome; 2],
    /// On one scale.
    pub(super) scores: (f64, f64),
}

/// In the order of their job ids. `rescale` takes a candidate's score to the live version's scale.
pub(super) fn matched(
    [live, candidate]: &[Outcomes; 2],
    rescale: impl Fn(f64) -> f64,
) -> Vec<Pair<'_>> {
    let pairs = candidate.by_sample.iter().filter_map(|(key, new)| {
        let old = live.by_sample.get(key)?;
        Some(Pair { outcomes: [old, new], scores: (old.score?, rescale(new.score?)) })
    });
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_unstable_by_key(|pair| (&pair.outcomes[0].job_id, &pair.outcomes[0].id));
    pairs
}
