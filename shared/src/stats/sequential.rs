//! A test that stays valid however often it is looked at: the mixture sequential probability ratio
//! test, with a normal mixture over the difference of the means.

use super::{ALPHA, Difference, Tally, Test};

/// The mixture's deviation, as a share of the scale. The test is keenest near such a difference.
const EXPECTED_DIFFERENCE: f64 = 0.1;

pub(crate) fn compare_sequentially(control: &Tally, candidate: &Tally) -> Difference {
    let difference = candidate.mean().zip(control.mean()).map(|(b, a)| b - a);
    let untested = Difference::untested(Test::SequentialMixture, difference);
    let Some(difference) = difference else { return untested };

    let [(a, n_a), (b, n_b)] =
        [control, candidate].map(|arm| (arm.cautious_variance(), arm.n() as f64));
    // A small arm that has seen no rare score yet understates its own variance.
    let pooled = (a * n_a + b * n_b) / (n_a + n_b) * (1.0 / n_a + 1.0 / n_b);
    let sandwich = control.estimate().variance + candidate.estimate().variance;
    let variance = pooled.max(a / n_a + b / n_b).max(sandwich);

    let mixture = (EXPECTED_DIFFERENCE * control.scale.range()).powi(2);
    let (widening, gain) =
        ((mixture / variance).ln_1p(), mixture / (variance * (variance + mixture)));
    let log_ratio = (gain * difference * difference - widening) / 2.0;
    let radius = ((widening - 2.0 * ALPHA.ln()) / gain).sqrt();
    Difference {
        interval: Some([difference - radius, difference + radius]),
        statistic: Some(log_ratio),
        p_value: Some((-log_ratio).exp().min(1.0)),
        ..untested
    }
}
