//! Estimates a proportion from samples that may have unequal sample rates, and may be turns of the
//! same session. The samples are reduced to an effective number of independent samples, to which
//! binomial bounds apply.

use std::collections::{BTreeMap, HashSet};

use statrs::function::beta::inv_beta_reg;

use super::{ALPHA, Draw};

/// The true shares that [`Share::is_shown_below`] tests against its limit, as fractions of that
/// limit.
const ALTERNATIVES: [f64; 4] = [0.0, 0.25, 0.5, 0.75];
/// The estimate of the samples needed gives up at this multiple of the current samples.
const MOST_GROWTH: f64 = 1000.0;

/// Accumulates samples into a [`Share`]. A "hit" is a sample with the outcome that is being
/// counted.
#[derive(Clone, Debug, Default)]
pub(crate) struct ShareCounter {
    all: Weights,
    /// The sums of the squared weights of the samples that have no session.
    squares_of_singles: Weights,
    by_session: BTreeMap<u64, Weights>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Weights {
    hits: f64,
    others: f64,
}

impl Weights {
    fn add(&mut self, is_hit: bool, weight: f64) {
        *if is_hit { &mut self.hits } else { &mut self.others } += weight;
    }

    fn total(self) -> f64 {
        self.hits + self.others
    }
}

impl ShareCounter {
    pub(crate) fn add(&mut self, is_hit: bool, draw: Draw) {
        let weight = 1.0 / draw.rate;
        self.all.add(is_hit, weight);
        match draw.cluster {
            Some(session) => self.by_session.entry(session).or_default().add(is_hit, weight),
            None => self.squares_of_singles.add(is_hit, weight * weight),
        }
    }

    /// Returns how much traffic the hits stand for.
    pub(crate) fn weight_of_hits(&self) -> f64 {
        self.all.hits
    }

    /// Returns the share, with the smaller of two effective sample sizes. Kish's size assumes that
    /// a session's turns are all alike. Korn and Graubard's size is smaller when the rarer outcome
    /// has the heavier weights.
    pub(crate) fn share(&self) -> Share {
        let total = self.all.total();
        if total == 0.0 {
            return Share::default();
        }
        let rate = self.all.hits / total;
        let singles = self.squares_of_singles;
        let mut squares = singles.total();
        let mut residuals = singles.hits * (1.0 - rate).powi(2) + singles.others * rate.powi(2);
        for session in self.by_session.values() {
            squares += session.total().powi(2);
            residuals += (session.hits - rate * session.total()).powi(2);
        }
        // For independent samples of equal weight the two sizes are equal, so the tolerance keeps
        // rounding from choosing between them.
        if residuals > (1.0 + 1e-9) * squares * rate * (1.0 - rate) && 0.0 < rate && rate < 1.0 {
            squares = residuals / (rate * (1.0 - rate));
        }
        let worth_of_weight = total / squares;
        Share { hits: self.all.hits * worth_of_weight, size: total * worth_of_weight }
    }
}

/// A proportion, expressed as `hits` among `size` independent samples of equal weight. Neither need
/// be a whole number.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) hits: f64,
    pub(crate) size: f64,
}

impl Share {
    pub(crate) fn rate(self) -> Option<f64> {
        (self.size > 0.0).then(|| self.hits / self.size)
    }

    /// Returns the same proportion on `factor` times as many samples.
    pub(crate) fn grown(self, factor: f64) -> Self {
        Self { hits: self.hits * factor, size: self.size * factor }
    }

    /// Returns the Clopper-Pearson lower confidence bound, which exceeds the true share with a
    /// probability of at most `risk`.
    pub(crate) fn lower_bound(self, risk: f64) -> f64 {
        if self.hits == 0.0 {
            return 0.0;
        }
        inv_beta_reg(self.hits, self.size - self.hits + 1.0, risk)
    }

    /// Whether a sequential test shows the true share to be below `limit`. A share at or above the
    /// limit passes in at most 5% of cases, however often the test is repeated as samples arrive:
    /// the mean of the likelihood ratios is a supermartingale, to which Ville's inequality applies.
    pub(crate) fn is_shown_below(self, limit: f64) -> bool {
        let likelihood_ratio = |part: f64| {
            let of_hits = if self.hits > 0.0 { self.hits * part.ln() } else { 0.0 };
            let of_others = (self.size - self.hits) * ((1.0 - part * limit) / (1.0 - limit)).ln();
            (of_hits + of_others).exp()
        };
        let sum: f64 = ALTERNATIVES.into_iter().map(likelihood_ratio).sum();
        sum / ALTERNATIVES.len() as f64 >= 1.0 / ALPHA
    }
}

/// Estimates how many samples must be added to `count` for a test to pass, by bisection.
/// `is_enough` says whether the test would pass with the samples grown by a given factor. Returns
/// `None` if no factor up to `MOST_GROWTH` is enough.
pub(crate) fn more_samples_until(count: usize, is_enough: impl Fn(f64) -> bool) -> Option<u64> {
    if !is_enough(MOST_GROWTH) {
        return None;
    }
    let mut too_small = 1.0;
    let mut enough = MOST_GROWTH;
    while enough / too_small > 1.001 {
        let middle = (too_small * enough).sqrt();
        if is_enough(middle) {
            enough = middle;
        } else {
            too_small = middle;
        }
    }
    Some(((enough - 1.0) * count as f64).ceil() as u64)
}

/// Counts the independent samples among `draws`. All the turns of a session count as one.
pub fn independent_samples(draws: impl IntoIterator<Item = Draw>) -> usize {
    let mut sessions = HashSet::new();
    let is_new = |draw: &Draw| draw.cluster.is_none_or(|session| sessions.insert(session));
    draws.into_iter().filter(is_new).count()
}

/// Adds up the values of each session. A sample with no session keeps its own value.
pub(super) fn sum_by_session(values: impl Iterator<Item = (Draw, f64)>) -> Vec<f64> {
    let mut sums = Vec::new();
    let mut by_session = BTreeMap::<u64, f64>::new();
    for (draw, value) in values {
        match draw.cluster {
            Some(session) => *by_session.entry(session).or_default() += value,
            None => sums.push(value),
        }
    }
    sums.extend(by_session.into_values());
    sums
}
