//! Statistics on scores. Every test is two-sided, and what cannot be computed is `None`.

mod agreement;
mod arms;
mod change;
mod corrected;
mod paired;
mod sequential;
mod tally;
#[cfg(test)]
mod tests;
mod weighted;

use std::fmt;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

pub(crate) use self::arms::samples_needed;
pub use self::{
    agreement::{Agreement, Class, Confusion},
    arms::proportions,
    change::{Change, Fall, FallDetector},
    corrected::{Corrected, Labelled},
    paired::{mcnemar, shift},
    tally::Tally,
    weighted::Draw,
};
pub(crate) use self::{arms::compare, sequential::compare_sequentially};

/// The level of every test, and what every interval leaves out.
pub const ALPHA: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    TwoProportionZ,
    ExactPermutation,
    MannWhitneyU,
    WelchT,
    WeightedT,
    SequentialMixture,
    ExactMcnemar,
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

/// The second of two sets of scores, less the first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub test: Test,
    /// Of the means.
    pub difference: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub statistic: Option<f64>,
    pub p_value: Option<f64>,
    /// Which way the test points. A test of ranks can disagree with the means.
    #[serde(skip)]
    pub(crate) rises: bool,
}

impl Difference {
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

/// Holm's adjusted p-values, in the order given.
pub(crate) fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut floor) = (p_values.to_vec(), 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        floor = floor.max(p_values[index] * (p_values.len() - rank) as f64).min(1.0);
        adjusted[index] = floor;
    }
    adjusted
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

fn normal_p(z: f64) -> f64 {
    (2.0 * Normal::standard().sf(z)).min(1.0)
}

fn z_critical() -> f64 {
    Normal::standard().inverse_cdf(1.0 - ALPHA / 2.0)
}

fn students(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, freedom).expect("the degrees of freedom are above zero")
}

/// The interval round `mean`, whose own variance is `variance`.
fn t_interval(mean: f64, variance: f64, freedom: f64) -> [f64; 2] {
    // statrs's inverse loses digits out there, where one term of the expansion is exact enough.
    let critical = match z_critical() {
        z if freedom > 5000.0 => z + (z.powi(3) + z) / (4.0 * freedom),
        _ => students(freedom).inverse_cdf(1.0 - ALPHA / 2.0),
    };
    [-1.0, 1.0].map(|side| mean + side * critical * variance.sqrt())
}

/// Wilson's interval for a proportion.
fn wilson(hits: f64, n: f64) -> [f64; 2] {
    let z = z_critical();
    let spread = z * (hits * (n - hits) / n + z * z / 4.0).sqrt();
    [-1.0, 1.0].map(|side| ((hits + z * z / 2.0 + side * spread) / (n + z * z)).clamp(0.0, 1.0))
}

/// Each value's rank from 1, with ties sharing theirs, and the sum of t³ - t over the ties.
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
