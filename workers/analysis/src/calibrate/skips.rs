//! Finds the samples that were drawn at random and that reviewers skipped. People skip the hard
//! samples, on which a judge errs most, so figures that ignored skips would flatter the judge.

use std::collections::{BTreeMap, HashMap, HashSet};

use juror_base::model::{Grade, ResultView, Scorer};
use juror_core::{Lane, stats::Draw};

use super::labelled::Scored;
use crate::Labels;

/// A sample that was drawn at random, and that its reviewers skipped.
pub(super) struct Skipped {
    /// The verdict of the judge that is being calibrated, if it gave a score that counts.
    pub(super) verdict: Option<Grade>,
    pub(super) draw: Draw,
}

/// The rubric version, the lane and the scorer of a result.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub(super) digest: Option<String>,
    pub(super) lane: Option<Lane>,
    pub(super) scorer: Scorer,
}

/// The samples that were drawn at random, with their results under every version of the rubric.
#[derive(Default)]
pub(super) struct Drawn {
    /// By sample key, the origin of each labelled sample's first result.
    labelled: HashMap<u64, Origin>,
    /// By sample key, each skipped sample's results, oldest first.
    skipped: BTreeMap<u64, Vec<ResultView>>,
}

impl Origin {
    pub(super) fn of(result: &ResultView) -> Self {
        let digest = result.rubric.digest.clone();
        Self { digest, lane: result.traffic_lane(), scorer: result.scorer() }
    }
}

impl Drawn {
    /// Records the result if its sample was drawn at random. Results must come oldest first.
    pub(super) fn note(&mut self, labels: &Labels, result: &ResultView) {
        if !labels.has_skips() || result.is_no_reply() {
            return;
        }
        let sample = result.sample_key();
        let variant = result.variant.as_deref();
        let label = labels.of(&result.job_id, variant, sample);
        if label.is_some_and(|(key, _)| labels.is_random(key)) {
            self.labelled.entry(sample).or_insert_with(|| Origin::of(result));
        } else if labels.is_skipped(&result.job_id, variant, sample) {
            self.skipped.entry(sample).or_default().push(result.clone());
        }
    }

    /// The skipped samples that belong to the same random draw as `scored`. A skipped sample
    /// belongs if it has a result from the same origin, a failure under the same version and lane,
    /// or a first result from one of [`Self::origins_taken_over`].
    pub(super) fn skips_beside(&self, scored: &[Scored], labels: &Labels) -> Vec<Skipped> {
        let own_origins: HashSet<_> = scored.iter().map(|it| Origin::of(&it.result)).collect();
        let is_own = |result: &&ResultView| own_origins.contains(&Origin::of(result));
        let is_own_failure = |result: &ResultView| {
            let is_of = |own: &Origin| {
                own.digest == result.rubric.digest && own.lane == result.traffic_lane()
            };
            result.verdict().is_none() && own_origins.iter().any(is_of)
        };
        let taken_over = self.origins_taken_over(scored);

        let skipped = |results: &Vec<ResultView>| {
            if let Some(own) = results.iter().find(is_own) {
                let grade = |score| Grade { score, name: own.label.clone() };
                return Some(Skipped {
                    verdict: own.counted_verdict().map(grade),
                    draw: labels.draw_of(own),
                });
            }
            let first = results.first()?;
            let belongs =
                results.iter().any(is_own_failure) || taken_over.contains(&Origin::of(first));
            belongs.then(|| Skipped { verdict: None, draw: labels.draw_of(first) })
        };
        self.skipped.values().filter_map(skipped).collect()
    }

    /// The origins of which most labelled samples are among `scored`. When labelled samples are
    /// scored again under a new version, the skipped ones are not, though they are of the same
    /// draw.
    fn origins_taken_over(&self, scored: &[Scored]) -> HashSet<&Origin> {
        let scored: HashSet<_> = scored.iter().map(|it| it.result.sample_key()).collect();
        let mut lead_of_scored = HashMap::<&Origin, i64>::new();
        for (sample, origin) in &self.labelled {
            let vote = if scored.contains(sample) { 1 } else { -1 };
            *lead_of_scored.entry(origin).or_default() += vote;
        }
        lead_of_scored.into_iter().filter(|(_, lead)| *lead > 0).map(|(origin, _)| origin).collect()
    }
}
