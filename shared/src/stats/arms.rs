//! Tests for a difference between two independent sets of scores, such as the two arms of an
//! experiment. These tests are valid for a single look at the data.

use std::collections::BTreeSet;

use statrs::{distribution::ContinuousCDF, function::factorial::ln_binomial};

use super::{Difference, Tally, Test, finite, normal_p, students, t_interval, wilson};
use crate::Category;

/// If the expected count in any cell of the 2×2 table is below this, the exact test replaces the
/// z-test.
const LEAST_EXPECTED: f64 = 10.0;

/// Compares two arms by the test that suits their scale and the way in which they were sampled.
pub(crate) fn compare(control: &Tally, candidate: &Tally) -> Difference {
    if control.is_weighted() || candidate.is_weighted() {
        return welch(control, candidate, Test::WeightedT);
    }
    match control.scale.category {
        Category::Binary => proportions([control, candidate].map(|arm| (arm.ones(), arm.n()))),
        Category::Ordinal => mann_whitney(control, candidate),
        Category::Continuous => welch(control, candidate, Test::WelchT),
    }
}

/// Compares two proportions, each given as its hits and its size. The test is the pooled z-test, or
/// an exact test when counts are small. The confidence interval is Newcombe's, which combines the
/// arms' Wilson intervals.
pub fn proportions(arms: [(u64, u64); 2]) -> Difference {
    let [(hits_a, n_a), (hits_b, n_b)] = arms.map(|(hits, n)| (hits as f64, n as f64));
    if n_a == 0.0 || n_b == 0.0 {
        return Difference::untested(Test::ExactPermutation, None);
    }
    let a = hits_a / n_a;
    let b = hits_b / n_b;
    let pooled = (hits_a + hits_b) / (n_a + n_b);
    let [low_a, high_a] = wilson(hits_a, n_a);
    let [low_b, high_b] = wilson(hits_b, n_b);
    let interval = [b - a - (b - low_b).hypot(high_a - a), b - a + (high_b - b).hypot(a - low_a)];
    let rarer = (hits_a + hits_b).min(n_a + n_b - hits_a - hits_b);
    let (test, statistic, p) = if n_a.min(n_b) * rarer < LEAST_EXPECTED * (n_a + n_b) {
        (Test::ExactPermutation, b - a, permutation_p(arms))
    } else {
        let z = (b - a) / (pooled * (1.0 - pooled) * (1.0 / n_a + 1.0 / n_b)).sqrt();
        (Test::TwoProportionZ, z, normal_p(z.abs()))
    };
    Difference {
        interval: Some(interval),
        statistic: Some(statistic),
        p_value: Some(p),
        ..Difference::untested(test, Some(b - a))
    }
}

/// Returns the exact permutation p-value: the hypergeometric probability of a difference at least
/// as large as the observed difference. Differences are compared as integers, so that rounding
/// cannot break a tie.
fn permutation_p([(hits_a, n_a), (hits_b, n_b)]: [(u64, u64); 2]) -> f64 {
    let hits = hits_a + hits_b;
    let n = n_a + n_b;
    let gap =
        |in_b: u64| (u128::from(in_b) * u128::from(n)).abs_diff(u128::from(hits) * u128::from(n_b));
    let mut extreme = 0.0;
    let mut all = 0.0;
    for in_b in hits.saturating_sub(n_a)..=hits.min(n_b) {
        let chance =
            (ln_binomial(n_b, in_b) + ln_binomial(n_a, hits - in_b) - ln_binomial(n, hits)).exp();
        all += chance;
        extreme += if gap(in_b) >= gap(hits_b) { chance } else { 0.0 };
    }
    extreme / all
}

/// Runs the Mann-Whitney U test by its normal approximation, corrected for ties and continuity.
/// That test has no interval for the difference of the means, so the interval is Welch's.
fn mann_whitney(control: &Tally, candidate: &Tally) -> Difference {
    let of_means = welch(control, candidate, Test::MannWhitneyU);
    if of_means.difference.is_none() {
        return of_means;
    }
    let mut u = 0.0;
    let mut below = 0.0;
    let mut ties = 0.0;
    for score in control.counts.keys().chain(candidate.counts.keys()).collect::<BTreeSet<_>>() {
        let [a, b] = [control, candidate].map(|arm| *arm.counts.get(score).unwrap_or(&0) as f64);
        u += b * (below + a / 2.0);
        below += a;
        ties += (a + b).powi(3) - (a + b);
    }
    let pairs = control.n() as f64 * candidate.n() as f64;
    let n = (control.n() + candidate.n()) as f64;
    let deviation = (pairs / 12.0 * (n + 1.0 - ties / (n * (n - 1.0)))).sqrt();
    let p = finite(((u - pairs / 2.0).abs() - 0.5) / deviation).map_or(1.0, normal_p);
    Difference { statistic: Some(u), p_value: Some(p), rises: u > pairs / 2.0, ..of_means }
}

/// Runs Welch's t-test, with Welch-Satterthwaite degrees of freedom. `test` is the name to report.
fn welch(control: &Tally, candidate: &Tally, test: Test) -> Difference {
    let difference = candidate.mean().zip(control.mean()).map(|(b, a)| b - a);
    let untested = Difference::untested(test, difference);
    let a = control.estimate();
    let b = candidate.estimate();
    let Some(difference) = difference.filter(|_| a.units > 1.0 && b.units > 1.0) else {
        return untested;
    };
    let variance = a.variance + b.variance;
    if variance == 0.0 {
        let p_value = Some(f64::from(difference == 0.0));
        return Difference { interval: Some([difference; 2]), p_value, ..untested };
    }
    let freedom = 1.0
        / [a, b]
            .iter()
            .map(|arm| (arm.variance / variance).powi(2) / (arm.units - 1.0))
            .sum::<f64>();
    let t = difference / variance.sqrt();
    Difference {
        interval: Some(t_interval(difference, variance, freedom)),
        statistic: Some(t),
        p_value: Some(2.0 * students(freedom).sf(t.abs())),
        ..untested
    }
}
