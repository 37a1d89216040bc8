//! Summarises a set of scores for the statistical tests, in memory that grows only with the number
//! of sessions and users.

use std::{collections::BTreeMap, sync::OnceLock};

use super::{
    ppi::Moments,
    t_interval,
    weighted::{Draw, Hajek},
    wilson, z_critical,
};
use crate::{Category, Scale, Score};

/// The number of bins in the histogram of a continuous or long scale.
const BINS: f64 = 10.0;

/// A running summary of scores on one scale, from which their mean, its confidence interval and a
/// histogram are computed.
#[derive(Clone, Debug)]
pub struct Tally {
    pub(super) scale: Scale,
    n: u64,
    /// The unweighted mean, kept by Welford's algorithm.
    mean: f64,
    /// The sum of squared deviations from the mean.
    squares: f64,
    /// The number of scores of each value, or in each bin on a continuous scale.
    pub(super) counts: BTreeMap<i64, u64>,
    /// The weight of the scores in each bar of the histogram.
    bars: [f64; BINS as usize + 1],
    hajek: Hajek,
    /// A cache of the estimate from `hajek`, which takes a pass over all sessions to compute.
    weighted_estimate: OnceLock<Option<Estimate>>,
    /// The weighted moments of the scores, scaled to 0..1, for the corrected mean.
    pub(super) moments: Moments,
}

/// A mean and its uncertainty. A "unit" is what counts as independent: a score, a session or a
/// user.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub(super) mean: f64,
    /// The variance of the mean, which is its squared standard error.
    pub(super) variance: f64,
    /// The variance of the mean that the scores themselves show. It is zero if all units are alike.
    pub(super) spread: f64,
    /// What one more unit, at the far end of the scale, would add to the variance.
    pub(super) surprise: f64,
    /// The number of independent units, which sets the degrees of freedom.
    pub(super) units: f64,
    /// Whether any unit has several scores.
    pub(super) is_clustered: bool,
}

impl Tally {
    pub fn new(scale: Scale) -> Self {
        Self {
            scale,
            n: 0,
            mean: 0.0,
            squares: 0.0,
            counts: BTreeMap::new(),
            bars: Default::default(),
            hajek: Hajek::default(),
            weighted_estimate: OnceLock::new(),
            moments: Moments::default(),
        }
    }

    /// Tallies independent scores that were all equally likely to be sampled.
    pub fn of(scale: Scale, scores: impl IntoIterator<Item = f64>) -> Self {
        let mut tally = Self::new(scale);
        scores.into_iter().for_each(|score| tally.add(score, Draw::CERTAIN));
        tally
    }

    pub fn add(&mut self, score: f64, draw: Draw) {
        self.n += 1;
        let deviation = score - self.mean;
        self.mean += deviation / self.n as f64;
        self.squares += deviation * (score - self.mean);
        let key = if self.scale.category == Category::Continuous { self.bin(score) } else { score };
        *self.counts.entry(key as i64).or_default() += 1;
        let bar = if self.has_a_bar_for_each_score() {
            score - self.scale.min.0
        } else {
            self.bin(score)
        };
        self.bars[bar.clamp(0.0, BINS) as usize] += draw.weight();
        self.hajek.add(score, draw);
        self.weighted_estimate.take();
        self.moments.add(self.scale.normalise(Score(score)).0, draw.weight());
    }

    pub(crate) fn scale(&self) -> Scale {
        self.scale
    }

    /// Returns the number of scores.
    pub fn n(&self) -> u64 {
        self.n
    }

    /// Whether the scores need the weighted estimator, because their sample rates differ or they
    /// are clustered in sessions or users.
    pub fn is_weighted(&self) -> bool {
        self.weighted_estimate().is_some()
    }

    pub fn mean(&self) -> Option<f64> {
        (self.n > 0).then(|| self.estimate().mean)
    }

    /// Returns the confidence interval of the mean, or `None` if there are too few independent
    /// scores. Independent binary scores get Wilson's interval, and other scores get a t interval
    /// with the adjustments below.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let is_binary = self.scale.category == Category::Binary;
        if self.n > 0 && is_binary && !self.is_weighted() {
            return Some(wilson(self.ones() as f64, self.n as f64));
        }
        let Estimate { mean, variance, spread, surprise, units, is_clustered } = self.estimate();
        if units <= 1.0 {
            return None;
        }
        let Scale { min, max, .. } = self.scale;
        if self.is_constant() {
            // Equal scores do not prove that all scores are equal. Wilson's interval bounds the
            // share that could differ unseen, and that share may lie at either end of the scale.
            let unseen = wilson(0.0, units)[1];
            return Some([min.0, max.0].map(|end| mean + unseen * (end - mean)));
        }
        let end_towards = |side: usize, far_end: f64| {
            // Sessions that fail from start to end are rare but weigh heavily, so the sample may
            // have missed them. Allow for half of such a session, as Jeffreys's prior does.
            let distance = (far_end - mean) / self.scale.range();
            let unseen = if is_clustered { surprise * distance * distance / 2.0 } else { 0.0 };
            let end = t_interval(mean, variance + unseen, units - 1.0)[side];
            if !is_binary || spread == 0.0 {
                return end.clamp(min.0, max.0);
            }
            // Korn and Graubard's method: use Wilson's interval for the number of independent
            // scores that would be equally precise. It holds near 0 and 1, where the t interval
            // does not.
            let equal_scores = mean * (1.0 - mean) * (z_critical() / (end - mean)).powi(2);
            wilson(mean * equal_scores, equal_scores)[side]
        };
        Some([end_towards(0, min.0), end_towards(1, max.0)])
    }

    /// Whether there are scores, and all are the same.
    pub fn is_constant(&self) -> bool {
        self.n > 0 && self.squares == 0.0
    }

    /// Returns the name of each bar and its weighted share of the scores. A scale of up to 11
    /// whole numbers has a bar for each score, and any other scale has ten bars of equal width.
    pub fn histogram(&self) -> Vec<(String, f64)> {
        let (min, range) = (self.scale.min.0, self.scale.range());
        let total: f64 = self.bars.iter().sum();
        let share = |bar: usize| if total > 0.0 { self.bars[bar] / total } else { 0.0 };
        if self.has_a_bar_for_each_score() {
            return (0..=range as usize)
                .map(|bar| ((min as i64 + bar as i64).to_string(), share(bar)))
                .collect();
        }
        let from = |bar| ((min + range * bar as f64 / BINS) * 1e3).round() / 1e3;
        (0..BINS as usize).map(|bar| (format!("{}+", from(bar)), share(bar))).collect()
    }

    fn has_a_bar_for_each_score(&self) -> bool {
        self.scale.category != Category::Continuous && self.scale.range() <= BINS
    }

    /// Counts the scores of 1, which are the passes of a binary rubric.
    pub(super) fn ones(&self) -> u64 {
        self.counts.get(&1).copied().unwrap_or(0)
    }

    /// Returns the weighted estimate if the scores need it, and the plain estimate otherwise.
    pub(super) fn estimate(&self) -> Estimate {
        if let Some(estimate) = self.weighted_estimate() {
            return estimate;
        }
        let n = self.n as f64;
        let mean = match self.scale.category {
            Category::Binary => self.ones() as f64 / n,
            _ => self.mean,
        };
        let variance = self.squares / (n - 1.0).max(1.0) / n;
        Estimate { mean, variance, spread: variance, surprise: 0.0, units: n, is_clustered: false }
    }

    fn weighted_estimate(&self) -> Option<Estimate> {
        *self.weighted_estimate.get_or_init(|| self.hajek.estimate(self.scale.range()))
    }

    /// Returns the variance of a single score, with a made-up score added at each end of the scale,
    /// so that a short run of equal scores does not look certain.
    pub(super) fn cautious_variance(&self) -> f64 {
        let ends = [self.scale.min, self.scale.max].map(|end| (end.0 - self.mean).powi(2));
        (self.squares + ends[0] + ends[1]) / (self.n + 1) as f64
    }

    fn bin(&self, score: f64) -> f64 {
        (self.scale.normalise(Score(score)).0 * BINS + 1e-9).floor().clamp(0.0, BINS - 1.0)
    }
}
