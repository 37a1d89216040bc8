//! How well two raters agree on the same samples.

use serde::Serialize;
use statrs::statistics::Statistics;

use super::{finite, ranks};

/// More distinct values than this are no classes.
const MOST_CLASSES: usize = 21;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Agreement {
    /// The share of pairs that are equal.
    pub accuracy: Option<f64>,
    pub kappa: Option<f64>,
    pub linear_kappa: Option<f64>,
    pub quadratic_kappa: Option<f64>,
    pub spearman: Option<f64>,
    pub kendall_tau: Option<f64>,
}

impl Agreement {
    pub fn of(pairs: &[(f64, f64)]) -> Self {
        let n = pairs.len() as f64;
        let mean = |of: fn(f64) -> f64| pairs.iter().map(|(a, b)| of(a - b)).sum::<f64>() / n;
        let (a, b): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let (equal_by_chance, distance_by_chance) = by_chance(&a, &b);
        let squared_by_chance = (&a).population_variance()
            + (&b).population_variance()
            + ((&a).mean() - (&b).mean()).powi(2);
        let accuracy = mean(|gap| f64::from(gap == 0.0));
        Self {
            accuracy: finite(accuracy),
            kappa: finite(1.0 - (1.0 - accuracy) / (1.0 - equal_by_chance)),
            linear_kappa: finite(1.0 - mean(f64::abs) / distance_by_chance),
            quadratic_kappa: finite(1.0 - mean(|gap| gap * gap) / squared_by_chance),
            ..Self::of_ranks(pairs)
        }
    }

    /// For raters on different scales, where equal values mean nothing.
    pub fn of_ranks(pairs: &[(f64, f64)]) -> Self {
        let (a, b): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        if [&a, &b].iter().any(|values| values.iter().all(|value| *value == values[0])) {
            return Self::default();
        }
        let (a, b) = (ranks(&a).0, ranks(&b).0);
        let spearman = (&a).covariance(&b) / ((&a).std_dev() * (&b).std_dev());
        let tau = kendalls::tau_b_with_comparator(&a, &b, f64::total_cmp).ok();
        Self {
            spearman: finite(spearman.clamp(-1.0, 1.0)),
            kendall_tau: tau.and_then(|(tau, _)| finite(tau)),
            ..Self::default()
        }
    }
}

/// For a value of each rater taken at random: the chance that they are equal, and their mean distance.
fn by_chance(a: &[f64], b: &[f64]) -> (f64, f64) {
    let marked = a.iter().map(|value| (*value, true)).chain(b.iter().map(|value| (*value, false)));
    let mut marked: Vec<_> = marked.collect();
    marked.sort_unstable_by(|x, y| x.0.total_cmp(&y.0));
    let (n, mut last) = (a.len() as f64, 0.0);
    let (mut equal, mut distance, mut below_a, mut below_b) = (0.0, 0.0, 0.0, 0.0);
    for tie in marked.chunk_by(|x, y| x.0 == y.0) {
        distance += (tie[0].0 - last) * (below_a * (n - below_b) + below_b * (n - below_a));
        let in_a = tie.iter().filter(|(_, first)| *first).count() as f64;
        let in_b = tie.len() as f64 - in_a;
        equal += in_a * in_b;
        (below_a, below_b, last) = (below_a + in_a, below_b + in_b, tie[0].0);
    }
    (equal / (n * n), distance / (n * n))
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Confusion {
    /// The values of the first rater, and of the second.
    pub rows: Vec<f64>,
    pub columns: Vec<f64>,
    pub counts: Vec<Vec<u64>>,
}

/// One value, with the first rater taken as the truth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Class {
    pub label: f64,
    pub support: u64,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
}

impl Confusion {
    /// With `square`, both raters get every value that either gave. `None` for too many values.
    pub fn of(pairs: &[(f64, f64)], square: bool) -> Option<Self> {
        let distinct = |first: bool| {
            let (a, b) = (pairs.iter().map(|pair| pair.0), pairs.iter().map(|pair| pair.1));
            let values = a.filter(|_| first || square).chain(b.filter(|_| !first || square));
            let mut values: Vec<_> = values.collect();
            values.sort_unstable_by(f64::total_cmp);
            values.dedup();
            (1..=MOST_CLASSES).contains(&values.len()).then_some(values)
        };
        let (rows, columns) = (distinct(true)?, distinct(false)?);
        let mut counts = vec![vec![0; columns.len()]; rows.len()];
        for (a, b) in pairs {
            counts[rows.partition_point(|row| row < a)]
                [columns.partition_point(|column| column < b)] += 1;
        }
        Some(Self { rows, columns, counts })
    }

    /// For a square matrix.
    pub fn classes(&self) -> Vec<Class> {
        let class = |(index, &label): (usize, &f64)| {
            let (hits, support) =
                (self.counts[index][index] as f64, self.counts[index].iter().sum());
            let given: u64 = self.counts.iter().map(|row| row[index]).sum();
            Class {
                label,
                support,
                precision: finite(hits / given as f64),
                recall: finite(hits / support as f64),
            }
        };
        self.rows.iter().enumerate().map(class).collect()
    }
}
