//! Tests between two scores for each of the same samples.

use statrs::distribution::{Binomial, DiscreteCDF};

use super::{Difference, Test, normal_p, ranks, t_interval, z_critical};

/// Up to this many pairs the signed-rank test is exact, as SciPy's is by default.
const EXACT_PAIRS: usize = 50;
const EXACT_PAIRS_WITH_TIES: usize = 13;

/// The exact p-value for this many changes each way.
pub fn mcnemar(up: u64, down: u64) -> f64 {
    let coin = Binomial::new(0.5, up + down).expect("a half is a probability");
    (2.0 * coin.cdf(up.min(down))).min(1.0)
}

/// How far the second scores lie from the first.
pub fn shift(pairs: &[(f64, f64)], binary: bool) -> Difference {
    let test = if binary { Test::ExactMcnemar } else { Test::WilcoxonSignedRank };
    if pairs.is_empty() {
        return Difference::untested(test, None);
    }
    // Rounded, so that 0.3 - 0.1 ties with 0.4 - 0.2.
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

/// An interval for paired proportions that does not shrink to nothing when no score changes.
fn bonett_price(up: f64, down: f64, n: f64) -> [f64; 2] {
    let [up, down] = [up, down].map(|count| (count + 1.0) / (n + 2.0));
    let radius = z_critical() * ((up + down - (up - down).powi(2)) / (n + 2.0)).sqrt();
    [up - down - radius, up - down + radius].map(|end| end.clamp(-1.0, 1.0))
}

/// The sums of the ranks of the rises and of the falls, and the p-value. Zeros are left out.
fn signed_rank(mut changes: Vec<f64>) -> (f64, f64, f64) {
    let pairs = changes.len();
    changes.retain(|change| *change != 0.0);
    let (ranks, ties) = ranks(&changes.iter().map(|change| change.abs()).collect::<Vec<_>>());
    let rises = ranks.iter().zip(&changes).filter(|(_, change)| **change > 0.0);
    let (n, above) = (changes.len() as f64, rises.fold(0.0, |sum, (rank, _)| sum + rank));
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

/// Counts the choices of signs that give so small a sum. Ranks are doubled, since ties halve them.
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
