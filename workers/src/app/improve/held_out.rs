//! Holds half of the labels back from a draft, and measures the draft on them.

use juror_analysis::Basis;
use juror_base::model::{Error, Result, counted};
use juror_core::{
    Category, Hasher, JobResult, Rubric, Scale,
    stats::{self, Difference},
};
use serde::Serialize;

use super::agrees;
use crate::app::labels::LabelledSample;

/// With fewer held-out samples than this, no difference could be told from chance.
const LEAST_HELD_OUT: usize = 10;

/// The labelled samples, split by use. A label is random if its sample was drawn at random for
/// review, and chosen if it was picked, for example for its low score.
pub(super) struct Split<'a> {
    /// The samples that a draft may learn from, whether random or chosen.
    pub(super) seen: Vec<&'a LabelledSample>,
    /// The samples that measure the draft: those with random labels, if there are enough.
    pub(super) held_out: Vec<&'a LabelledSample>,
    /// Which kind of label the samples in `held_out` have.
    pub(super) basis: Basis,
    /// The held-out samples with chosen labels, which are measured apart from the random ones.
    pub(super) chosen: Vec<&'a LabelledSample>,
}

/// How a draft and its base agree with held-out labels of one basis.
#[derive(Serialize)]
pub(super) struct Measured {
    pub(super) basis: Basis,
    pub(super) held_out: usize,
    pub(super) base_agreement: Option<f64>,
    pub(super) draft_agreement: Option<f64>,
    /// How many samples the draft gets right that its base got wrong.
    pub(super) fixed: usize,
    /// How many samples the draft gets wrong that its base got right.
    pub(super) broken: usize,
    pub(super) errors: usize,
    /// The draft's agreement less its base's.
    #[serde(flatten)]
    pub(super) gain: Difference,
}

impl<'a> Split<'a> {
    pub(super) fn of(samples: &'a [LabelledSample], rubric_name: &str) -> Result<Self> {
        let (held_out, seen): (Vec<_>, Vec<_>) = samples.iter().partition(|it| is_held_out(it));
        let is_random = |sample: &&LabelledSample| sample.labels.iter().any(|label| label.random);
        let (random, chosen): (Vec<_>, Vec<_>) = held_out.into_iter().partition(is_random);
        let most = random.len().max(chosen.len());
        if most < LEAST_HELD_OUT || seen.is_empty() {
            return Err(Error::invalid(format!(
                "`{rubric_name}` has {}, and half are held out to measure the draft; label about {} more at random",
                counted(samples.len() as u64, "labelled sample"),
                2 * LEAST_HELD_OUT.saturating_sub(random.len()).max(1),
            )));
        }
        Ok(match random.len() >= LEAST_HELD_OUT {
            true => Self { seen, held_out: random, basis: Basis::Random, chosen },
            false => Self { seen, held_out: chosen, basis: Basis::Chosen, chosen: Vec::new() },
        })
    }
}

/// Splits by a hash, which is the same in every run, so that no draft is measured on a sample that
/// an earlier draft has learnt from. The samples of one session stay together, since they are
/// alike.
fn is_held_out(sample: &LabelledSample) -> bool {
    let unit = sample.job.session.as_ref().unwrap_or(&sample.job.id);
    Hasher::new("held out").part(unit).finish().as_bytes()[0] < 128
}

impl Measured {
    /// `before` has the base's result for each sample, and `after` the draft's.
    pub(super) fn of(
        samples: &[&LabelledSample],
        basis: Basis,
        before: &[JobResult],
        after: &[JobResult],
        rubric: &Rubric,
    ) -> Self {
        let mut pairs = Vec::new();
        let mut draws = Vec::new();
        let mut errors = 0;
        for (sample, (before, after)) in samples.iter().zip(before.iter().zip(after)) {
            // Such a sample has been forgotten meanwhile, or lacks what the rubric reads.
            let is_left_out = |it: &JobResult| {
                it.cause.as_ref().is_some_and(|cause| cause.kind.is_outside_figures())
            };
            if is_left_out(before) || is_left_out(after) {
                continue;
            }
            errors += [before, after]
                .iter()
                .filter(|it| it.score.is_none() && it.label.is_none())
                .count();
            // A fallback judge is another judge, whose verdict says nothing of the wording.
            let by_fallback = before.fallback || after.fallback;
            let Some(base_agrees) = agrees(sample, before, rubric).filter(|_| !by_fallback) else {
                continue;
            };
            // A draft that gives no verdict where its base gave one has not agreed.
            let draft_agrees = agrees(sample, after, rubric).unwrap_or(false);
            pairs.push((f64::from(base_agrees), f64::from(draft_agrees)));
            draws.push(basis.draw_of(sample.draw()));
        }
        // A sample that was drawn at a low rate stands for more traffic, and weighs more.
        let weight: f64 = draws.iter().map(|draw| 1.0 / draw.rate).sum();
        let share = |of: fn(&(f64, f64)) -> f64| {
            let agreeing = pairs.iter().zip(&draws).map(|(pair, draw)| of(pair) / draw.rate);
            (!pairs.is_empty()).then(|| agreeing.sum::<f64>() / weight)
        };
        let binary = Scale { category: Category::Binary, ..Scale::UNIT };
        Self {
            basis,
            held_out: pairs.len(),
            base_agreement: share(|pair| pair.0),
            draft_agreement: share(|pair| pair.1),
            fixed: pairs.iter().filter(|(before, after)| after > before).count(),
            broken: pairs.iter().filter(|(before, after)| after < before).count(),
            errors,
            gain: stats::shift_of_traffic(&pairs, &draws, binary),
        }
    }

    /// About how many more labels would show a gain of this size, with half of them held out.
    pub(super) fn labels_needed(&self) -> Option<u64> {
        /// A power of 80% takes about twice the samples at which the gain is only just significant.
        const FOR_POWER: f64 = 2.0;
        let gain = self.gain.difference.filter(|it| *it > 0.0 && !self.gain.is_significant())?;
        let [low, high] = self.gain.interval?;
        let growth = FOR_POWER * ((high - low) / 2.0 / gain).powi(2);
        Some((2.0 * self.held_out as f64 * (growth - 1.0)).ceil().max(1.0) as u64)
    }
}
