//! Tests for a difference between two scores of the same samples, such as the scores from two
//! versions of a rubric.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF};

use super::{
    Difference, Draw, Test, independent_samples, normal_p, ranks, share::sum_by_session, students,
    t_interval, z_critical,
};
use crate::{Category, Scale};

/// The signed-rank test is exact up to this many pairs, as SciPy's is by default.
const EXACT_PAIRS: usize = 50;
/// The limit for the exact test when there are ties or zero differences, again as in SciPy.
const EXACT_PAIRS_WITH_TIES: usize = 13;

/// Returns the p-value of McNemar's exact test, given how many binary scores went `up` and how many
/// went `down`.
pub fn mcnemar(up: u64, down: u64) -> f64 {
    let coin = Binomial::new(0.5, up + down).expect("a half is a probability");
    (2.0 * coin.cdf(up.min(down))).min(1.0)
}

/// Tests how far the second score of each pair lies from the first. Binary scores get McNemar's
/// test with the Bonett-Price interval. Other scores get Wilcoxon's signed-rank test with a paired
/// t interval.
pub fn shift(pairs: &[(f64, f64)], binary: bool) -> Difference {
    let test = if binary { Test::ExactMcnemar } else { Test::WilcoxonSignedRank };
    if pairs.is_empty() {
        return Difference::untested(test, None);
    }
    // Differences are rounded, so that 0.3 - 0.1 ties with 0.4 - 0.2.
    let changes: Vec<_> = pairs.iter().map(|(a, b)| ((b - a) * 1e12).round() / 1e12).collect();
    let n = pairs.len() as f64;
    let mean = changes.iter().sum::<f64>() / n;
    let untested = Difference::untested(test, Some(mean));
    if binary {
        let [up, down] =
            [1.0, -1.0].map(|way| changes.iter().filter(|it| **it == way).count() as u64);
        return Difference {
            interval: Some(bonett_price(up as f64, down as f64, n)),
            statistic: Some(up.min(down) as f64),
            p_value: Some(mcnemar(up, down)),
            ..untested
        };
    }
    let variance = changes.iter().map(|change| (change - mean).powi(2)).sum::<f64>() / (n - 1.0);
    let interval = (n > 1.0).then(|| t_interval(mean, variance / n, n - 1.0));
    let (above, below, p) = signed_rank(changes);
    Difference {
        interval,
        statistic: Some(above.min(below)),
        p_value: Some(p),
        rises: above > below,
        ..untested
    }
}

/// Estimates the shift in the traffic from which the pairs were drawn. If the pairs are independent
/// and equally likely, this is [`shift`]. Otherwise it is a t-test in which each pair has its
/// sampling weight, and each session is one cluster.
pub fn shift_of_traffic(pairs: &[(f64, f64)], draws: &[Draw], scale: Scale) -> Difference {
    let sessions = independent_samples(draws.iter().copied());
    if sessions == draws.len() && draws.iter().all(|draw| draw.rate == draws[0].rate) {
        return shift(pairs, scale.category == Category::Binary);
    }
    let total: f64 = draws.iter().map(|draw| 1.0 / draw.rate).sum();
    let changes = || pairs.iter().map(|(first, second)| second - first).zip(draws);
    let mean = changes().map(|(change, draw)| change / draw.rate).sum::<f64>() / total;
    let untested = Difference::untested(Test::WeightedT, Some(mean));
    if sessions < 2 {
        return untested;
    }
    let residuals = changes().map(|(change, draw)| (*draw, (change - mean) / draw.rate / total));
    let squares: f64 = sum_by_session(residuals).iter().map(|it| it * it).sum();
    // Add the variance of one made-up session that changes by the whole scale, so that seeing no
    // change does not look certain.
    let weights = sum_by_session(draws.iter().map(|draw| (*draw, 1.0 / draw.rate / total)));
    let typical_weight: f64 = weights.iter().map(|it| it * it).sum();
    let freedom = sessions as f64 - 1.0;
    let variance = squares * sessions as f64 / freedom + (scale.range() * typical_weight).powi(2);
    let t = mean / variance.sqrt();
    let within_scale = |end: f64| end.clamp(-scale.range(), scale.range());
    Difference {
        interval: Some(t_interval(mean, variance, freedom).map(within_scale)),
        statistic: Some(t),
        p_value: Some(2.0 * students(freedom).sf(t.abs())),
        ..untested
    }
}

/// Returns the Bonett-Price confidence interval for a difference of paired proportions. It does not
/// shrink to nothing when no score changes.
fn bonett_price(up: f64, down: f64, n: f64) -> [f64; 2] {
    let [up, down] = [up, down].map(|count| (count + 1.0) / (n + 2.0));
    let radius = z_critical() * ((up + down - (up - down).powi(2)) / (n + 2.0)).sqrt();
    [up - down - radius, up - down + radius].map(|end| end.clamp(-1.0, 1.0))
}

/// Runs Wilcoxon's signed-rank test, leaving out zero changes. Returns the rank sum of the rises,
/// the rank sum of the falls, and the p-value.
fn signed_rank(mut changes: Vec<f64>) -> (f64, f64, f64) {
    let pairs = changes.len();
    changes.retain(|change| *change != 0.0);
    let (ranks, ties) = ranks(&changes.iter().map(|change| change.abs()).collect::<Vec<_>>());
    let rises = ranks.iter().zip(&changes).filter(|(_, change)| **change > 0.0);
    let n = changes.len() as f64;
    let above = rises.fold(0.0, |sum, (rank, _)| sum + rank);
    let below = n * (n + 1.0) / 2.0 - above;
    let plain = ties == 0.0 && changes.len() == pairs;
    let p =
        if changes.is_empty() || pairs <= if plain { EXACT_PAIRS } else { EXACT_PAIRS_WITH_TIES } {
            exact_p(&ranks, above.min(below))
        } else {
            let deviation = ((n * (n + 1.0) * (2.0 * n + 1.0) - ties / 2.0) / 24.0).sqrt();
            normal_p((above - below).abs() / 2.0 / deviation)
        };
    (above, below, p)
}

/// Returns the exact p-value of the signed-rank test, by counting the assignments of signs that
/// give a rank sum of at most `sum`. Ranks are doubled to make them whole, since ties give half
/// ranks.
fn exact_p(ranks: &[f64], sum: f64) -> f64 {
    let mut ways = vec![0.0; (2.0 * sum) as usize + 1];
    ways[0] = 1.0;
    for rank in ranks.iter().map(|rank| (2.0 * rank) as usize) {
        for total in (rank..ways.len()).rev() {
            ways[total] += ways[total - rank];
        }
    }
    (2.0 * ways.iter().sum::<f64>() / 2_f64.powi(ranks.len() as i32)).min(1.0)
}
