//! Statistics on scores. Tests are two-sided and confidence intervals are 95% unless they say
//! otherwise, and a figure that cannot be computed is `None`.
//!
//! To estimate a mean, see [`Traffic`] and [`Tally`], and [`Corrected`] for the mean that people
//! would give. To compare two sets of samples, see `arms.rs`, `sequential.rs` and [`Overlap`]. To
//! compare two scores of the same samples, see `paired.rs`, [`Agreement`] and [`KappaGate`]. To
//! watch a stream of scores, see [`FallDetector`], and to explain its fall, [`weak_slices`].

mod agreement;
mod arms;
mod audited;
mod causes;
mod change;
mod corrected;
mod course;
mod kappa_gate;
mod overlap;
mod paired;
mod ppi;
mod review_draw;
mod separation;
mod sequential;
mod share;
#[cfg(test)]
mod simulations;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod traffic;
mod weighted;

use std::fmt;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

pub use self::{
    agreement::{Agreement, Class, Confusion},
    arms::proportions,
    audited::{AgreementWatch, Audited, Audits},
    causes::{SliceChange, SlicedScore, WeakSlice, weak_slices},
    change::{Change, Fall, FallDetector, Level, Repeats, Weight},
    corrected::{Corrected, Labelled, Withheld},
    course::Course,
    kappa_gate::{KAPPA_MARGIN, KappaFinding, KappaGate, LabelledVerdict},
    overlap::{Overlap, SharedTime},
    paired::{mcnemar, shift, shift_of_traffic},
    review_draw::{ReviewDraw, Strata},
    separation::Separation,
    share::independent_samples,
    tally::Tally,
    traffic::{Observation, Traffic},
    weighted::Draw,
};
pub(crate) use self::{
    arms::compare,
    sequential::{Sequential, compare_sequentially},
    share::{Share, ShareCounter, more_samples_until},
};

/// The significance level of every test. Confidence intervals have a coverage of one minus this.
pub const ALPHA: f64 = 0.05;

/// The statistical test behind a [`Difference`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    /// The pooled z-test, for binary scores in two large arms.
    TwoProportionZ,
    /// An exact test for binary scores in two arms, when an outcome is too rare for the z-test.
    ExactPermutation,
    /// A test of ranks, for ordinal scores in two arms.
    MannWhitneyU,
    /// The t-test with unequal variances, for continuous scores in two arms.
    WelchT,
    /// A t-test for scores that were sampled at unequal rates, or are clustered in sessions or
    /// users.
    WeightedT,
    /// The mixture sequential probability ratio test, which stays valid under repeated looks.
    SequentialMixture,
    /// A test for two binary scores of the same samples.
    ExactMcnemar,
    /// A test of ranks, for two ordinal or continuous scores of the same samples.
    WilcoxonSignedRank,
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TwoProportionZ => "z-test",
            Self::ExactPermutation => "exact permutation",
            Self::MannWhitneyU => "Mann-Whitney U",
            Self::WelchT => "Welch's t",
            Self::WeightedT => "weighted t",
            Self::SequentialMixture => "sequential mixture",
            Self::ExactMcnemar => "exact McNemar",
            Self::WilcoxonSignedRank => "Wilcoxon signed-rank",
        })
    }
}

/// The outcome of comparing two sets of scores. A positive difference means that the second set is
/// higher.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub test: Test,
    /// The second mean less the first.
    pub difference: Option<f64>,
    /// The confidence interval of `difference`.
    pub interval: Option<[f64; 2]>,
    /// The test's own statistic, such as z, t or U.
    pub statistic: Option<f64>,
    pub p_value: Option<f64>,
    /// Whether the test points to a rise. A test of ranks can disagree with the sign of
    /// `difference`.
    #[serde(skip)]
    pub(crate) rises: bool,
}

impl Difference {
    /// Makes an outcome with no interval or p-value, for when there are too few scores to test.
    fn untested(test: Test, difference: Option<f64>) -> Self {
        let rises = difference.is_some_and(|difference| difference > 0.0);
        Self { test, difference, interval: None, statistic: None, p_value: None, rises }
    }

    pub fn is_significant(&self) -> bool {
        self.p_value.is_some_and(|p| p < ALPHA)
    }

    pub fn is_significant_rise(&self) -> bool {
        self.is_significant() && self.rises
    }

    pub(crate) fn is_significant_fall(&self) -> bool {
        self.is_significant() && !self.rises
    }
}

/// Adjusts p-values for multiple tests by Holm's step-down method, so that the chance of any false
/// positive stays within the level. The results are in the order of `p_values`.
pub(crate) fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut adjusted = p_values.to_vec();
    let mut floor = 0.0_f64;
    for (rank, index) in order.into_iter().enumerate() {
        floor = floor.max(p_values[index] * (p_values.len() - rank) as f64).min(1.0);
        adjusted[index] = floor;
    }
    adjusted
}

/// Returns how many runs a simulation makes: `quick` in `make test`, and a multiple of that in
/// `make simulate`.
#[cfg(test)]
pub(crate) fn simulated_runs(quick: usize) -> usize {
    let times = std::env::var("JUROR_SIMULATION_TIMES").map_or(1, |times| times.parse().unwrap());
    quick * times
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

/// Returns the two-sided p-value for the absolute value `z` of a standard normal statistic.
fn normal_p(z: f64) -> f64 {
    (2.0 * Normal::standard().sf(z)).min(1.0)
}

/// Returns how many standard errors a normal confidence interval reaches on each side: 1.96.
fn z_critical() -> f64 {
    Normal::standard().inverse_cdf(1.0 - ALPHA / 2.0)
}

/// Returns Student's t distribution with `freedom` degrees of freedom.
fn students(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, freedom).expect("the degrees of freedom are above zero")
}

/// Returns Student's t confidence interval around `mean`. `variance` is the variance of the mean,
/// which is its squared standard error.
fn t_interval(mean: f64, variance: f64, freedom: f64) -> [f64; 2] {
    // With very many degrees of freedom, statrs's inverse loses precision, and one term of the
    // Cornish-Fisher expansion is accurate enough.
    let critical = match z_critical() {
        z if freedom > 5000.0 => z + (z.powi(3) + z) / (4.0 * freedom),
        _ => students(freedom).inverse_cdf(1.0 - ALPHA / 2.0),
    };
    [-1.0, 1.0].map(|side| mean + side * critical * variance.sqrt())
}

/// Returns Wilson's confidence interval for a proportion, which stays accurate near 0 and 1.
fn wilson(hits: f64, n: f64) -> [f64; 2] {
    let z = z_critical();
    let spread = z * (hits * (n - hits) / n + z * z / 4.0).sqrt();
    [-1.0, 1.0].map(|side| ((hits + z * z / 2.0 + side * spread) / (n + z * z)).clamp(0.0, 1.0))
}

/// Ranks values from 1, giving tied values the mean of their ranks. Also returns the tie correction
/// that tests of ranks need: the sum of t³ - t over each group of t tied values.
fn ranks(values: &[f64]) -> (Vec<f64>, f64) {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_unstable_by(|&a, &b| values[a].total_cmp(&values[b]));
    let (mut ranks, mut below, mut ties) = (vec![0.0; values.len()], 0.0, 0.0);
    for tie in order.chunk_by(|&a, &b| values[a] == values[b]) {
        let size = tie.len() as f64;
        tie.iter().for_each(|&index| ranks[index] = below + (size + 1.0) / 2.0);
        below += size;
        ties += size.powi(3) - size;
    }
    (ranks, ties)
}
