//! Measures how well two raters, such as a judge and a person, agree on the same samples.

use serde::Serialize;
use statrs::statistics::Statistics;

use super::{finite, ranks};

/// A confusion matrix has at most this many distinct values for each rater.
const MOST_CLASSES: usize = 21;

/// Measures of agreement between two raters. A kappa is 1 for perfect agreement, and 0 for no more
/// than chance would give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Agreement {
    /// The share of samples on which the two scores are equal.
    pub accuracy: Option<f64>,
    /// Cohen's kappa, in which all disagreements count the same.
    pub kappa: Option<f64>,
    /// Weighted kappa, in which a disagreement counts by its distance.
    pub linear_kappa: Option<f64>,
    /// Weighted kappa, in which a disagreement counts by its squared distance, so near misses
    /// matter little.
    pub quadratic_kappa: Option<f64>,
    /// Spearman's rank correlation, which shows whether the raters order the samples alike even if
    /// one is stricter.
    pub spearman: Option<f64>,
    /// Kendall's tau-b, a rank correlation that allows for ties.
    pub kendall_tau: Option<f64>,
}

impl Agreement {
    pub fn of(pairs: &[(f64, f64)]) -> Self {
        Self::weighted(pairs, &vec![1.0; pairs.len()])
    }

    /// Measures agreement with a weight for each pair. The accuracy and the kappas use the weights,
    /// and the rank correlations do not.
    pub fn weighted(pairs: &[(f64, f64)], weights: &[f64]) -> Self {
        let total: f64 = weights.iter().sum();
        let mean = |of: &dyn Fn(f64, f64) -> f64| {
            pairs.iter().zip(weights).map(|((a, b), weight)| weight * of(*a, *b)).sum::<f64>()
                / total
        };
        let (equal_by_chance, distance_by_chance) = by_chance(pairs, weights);
        // Values are measured from the first value, so that equal values give a variance of exactly
        // zero.
        let origin = pairs.first().map_or(0.0, |pair| pair.0);
        let mean_a = mean(&|a, _| a - origin);
        let mean_b = mean(&|_, b| b - origin);
        let squared_by_chance = mean(&|a, _| (a - origin - mean_a).powi(2))
            + mean(&|_, b| (b - origin - mean_b).powi(2))
            + (mean_a - mean_b).powi(2);
        let accuracy = mean(&|a, b| f64::from(a == b));
        Self {
            accuracy: finite(accuracy),
            kappa: finite(1.0 - (1.0 - accuracy) / (1.0 - equal_by_chance)),
            linear_kappa: finite(1.0 - mean(&|a, b| (a - b).abs()) / distance_by_chance),
            quadratic_kappa: finite(1.0 - mean(&|a, b| (a - b).powi(2)) / squared_by_chance),
            ..Self::of_ranks(pairs)
        }
    }

    /// Computes only the rank correlations. Use it for raters on different scales, where equal
    /// values mean nothing.
    pub fn of_ranks(pairs: &[(f64, f64)]) -> Self {
        let (a, b): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        if [&a, &b].iter().any(|values| values.iter().all(|value| *value == values[0])) {
            return Self::default();
        }
        let a = ranks(&a).0;
        let b = ranks(&b).0;
        let spearman = (&a).covariance(&b) / ((&a).std_dev() * (&b).std_dev());
        let tau = kendalls::tau_b_with_comparator(&a, &b, f64::total_cmp).ok();
        Self {
            spearman: finite(spearman.clamp(-1.0, 1.0)),
            kendall_tau: tau.and_then(|(tau, _)| finite(tau)),
            ..Self::default()
        }
    }
}

/// Returns the agreement that chance would give, which is the baseline of a kappa. For one value
/// drawn at random from each rater, that is the probability that they are equal, and their mean
/// distance.
fn by_chance(pairs: &[(f64, f64)], weights: &[f64]) -> (f64, f64) {
    struct Given {
        value: f64,
        weight_in_a: f64,
        weight_in_b: f64,
    }
    let mut given = Vec::new();
    for (&(a, b), &weight) in pairs.iter().zip(weights) {
        given.push(Given { value: a, weight_in_a: weight, weight_in_b: 0.0 });
        given.push(Given { value: b, weight_in_a: 0.0, weight_in_b: weight });
    }
    given.sort_by(|x, y| x.value.total_cmp(&y.value));
    let total: f64 = weights.iter().sum();
    // Sweep upwards through the values. The step from the last value adds to the distance of every
    // pair that has one value on each side of it.
    let mut equal = 0.0;
    let mut distance = 0.0;
    let mut below_a = 0.0;
    let mut below_b = 0.0;
    let mut last = 0.0;
    for tie in given.chunk_by(|x, y| x.value == y.value) {
        let across = below_a * (total - below_b) + below_b * (total - below_a);
        distance += (tie[0].value - last) * across;
        let in_a: f64 = tie.iter().map(|it| it.weight_in_a).sum();
        let in_b: f64 = tie.iter().map(|it| it.weight_in_b).sum();
        equal += in_a * in_b;
        below_a += in_a;
        below_b += in_b;
        last = tie[0].value;
    }
    (equal / (total * total), distance / (total * total))
}

/// A confusion matrix: how many samples got each combination of two raters' values.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Confusion {
    /// The first rater's distinct values, in ascending order.
    pub rows: Vec<f64>,
    /// The second rater's distinct values, in ascending order.
    pub columns: Vec<f64>,
    /// The number of samples, by row and then by column.
    pub counts: Vec<Vec<u64>>,
}

/// How well the second rater finds one value, with the first rater taken as the truth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Class {
    pub label: f64,
    /// How many samples truly have the value.
    pub support: u64,
    /// The share of the samples that the second rater gave the value which truly have it.
    pub precision: Option<f64>,
    /// The share of the samples that truly have the value which the second rater gave it.
    pub recall: Option<f64>,
}

impl Confusion {
    /// Counts pairs into a matrix. With `square`, the rows and the columns both have every value
    /// that either rater gave. Returns `None` if there are no pairs, or too many distinct values.
    pub fn of(pairs: &[(f64, f64)], square: bool) -> Option<Self> {
        let distinct = |first: bool| {
            let a = pairs.iter().map(|pair| pair.0);
            let b = pairs.iter().map(|pair| pair.1);
            let values = a.filter(|_| first || square).chain(b.filter(|_| !first || square));
            let mut values: Vec<_> = values.collect();
            values.sort_unstable_by(f64::total_cmp);
            values.dedup();
            (1..=MOST_CLASSES).contains(&values.len()).then_some(values)
        };
        let rows = distinct(true)?;
        let columns = distinct(false)?;
        let mut counts = vec![vec![0; columns.len()]; rows.len()];
        for (a, b) in pairs {
            counts[rows.partition_point(|row| row < a)]
                [columns.partition_point(|column| column < b)] += 1;
        }
        Some(Self { rows, columns, counts })
    }

    /// Returns the precision and recall of each value, from the `pairs` that were counted and their
    /// `weights`. The matrix must be square.
    pub fn classes(&self, pairs: &[(f64, f64)], weights: &[f64]) -> Vec<Class> {
        let weight_of = |is_meant: &dyn Fn(&(f64, f64)) -> bool| {
            pairs
                .iter()
                .zip(weights)
                .fold(0.0, |sum, (pair, weight)| sum + f64::from(is_meant(pair)) * weight)
        };
        let class = |(index, &label): (usize, &f64)| {
            let hits = weight_of(&|pair| *pair == (label, label));
            Class {
                label,
                support: self.counts[index].iter().sum(),
                precision: finite(hits / weight_of(&|pair| pair.1 == label)),
                recall: finite(hits / weight_of(&|pair| pair.0 == label)),
            }
        };
        self.rows.iter().enumerate().map(class).collect()
    }
}
