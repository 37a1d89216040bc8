//! A test between two arms that stays valid however often its result is looked at, so an experiment
//! can stop as soon as it is significant. The method is the mixture sequential probability ratio
//! test (mSPRT), with a normal mixture over the difference of the means.

use super::{ALPHA, Difference, Tally, Test};

/// The standard deviation of the mixture, as a share of the scale. The test has most power for
/// differences of about this size.
const EXPECTED_DIFFERENCE: f64 = 0.1;
/// The normal quantile for 80% power: a true difference must exceed the bar by this many standard
/// errors to clear it four times in five.
const POWER_IN_ERRORS: f64 = 0.8416;
/// The estimate of the samples needed gives up at this multiple of the current samples.
const MOST_GROWTH: f64 = 1e7;

/// The candidate's mean less the control's, as a share of the scale, and the variance of that
/// difference.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sequential {
    pub(crate) difference: f64,
    variance: f64,
}

impl Sequential {
    /// Estimates the difference between two arms. Returns `None` if an arm has no scores.
    pub(crate) fn of(control: &Tally, candidate: &Tally) -> Option<Self> {
        let difference = candidate.mean()? - control.mean()?;
        let [a, b] = [control, candidate].map(Tally::cautious_variance);
        let [n_a, n_b] = [control, candidate].map(|arm| arm.n() as f64);
        // Take the largest of three variances: pooled, separate, and clustered. A small arm that
        // has not yet seen a rare score understates its own variance.
        let pooled = (a * n_a + b * n_b) / (n_a + n_b) * (1.0 / n_a + 1.0 / n_b);
        let of_units = [control, candidate].map(Tally::estimate).map(|it| it.spread + it.surprise);
        let variance = pooled.max(a / n_a + b / n_b).max(of_units[0] + of_units[1]);
        let range = control.scale.range();
        Some(Self { difference: difference / range, variance: variance / (range * range) })
    }

    /// Returns the p-value that is valid at every look, which is one over the likelihood ratio.
    pub(crate) fn p_value(self) -> f64 {
        (-self.log_ratio()).exp().min(1.0)
    }

    /// Returns a lower confidence bound on the difference. The chance that the true difference is
    /// below the bound at any look is at most half of `level`.
    pub(crate) fn lower_bound(self, level: f64) -> f64 {
        self.difference - radius(self.variance, level)
    }

    /// Estimates the factor by which the samples must grow for the lower bound to come within
    /// `room` of the true difference, with 80% power. Returns `None` if no factor up to
    /// `MOST_GROWTH` is enough.
    pub(crate) fn growth_needed(self, room: f64, level: f64) -> Option<f64> {
        let is_enough = |growth: &f64| {
            let variance = self.variance / growth;
            radius(variance, level) + POWER_IN_ERRORS * variance.sqrt() < room
        };
        let growths = std::iter::successors(Some(1.0), |growth| Some(growth * 1.02));
        growths.take_while(|growth| *growth < MOST_GROWTH).find(is_enough)
    }

    /// Returns the logarithm of the mixture likelihood ratio against a difference of zero.
    fn log_ratio(self) -> f64 {
        (gain(self.variance) * self.difference.powi(2) - widening(self.variance)) / 2.0
    }
}

/// Returns the term of the log likelihood ratio that pays for not knowing the size of the
/// difference.
fn widening(variance: f64) -> f64 {
    (EXPECTED_DIFFERENCE.powi(2) / variance).ln_1p()
}

/// Returns the coefficient of the squared difference in the log likelihood ratio.
fn gain(variance: f64) -> f64 {
    let mixture = EXPECTED_DIFFERENCE.powi(2);
    mixture / (variance * (variance + mixture))
}

/// Returns the half-width of the confidence sequence: the difference at which the likelihood ratio
/// reaches one over `level`.
fn radius(variance: f64, level: f64) -> f64 {
    ((widening(variance) - 2.0 * level.ln()) / gain(variance)).sqrt()
}

/// Compares two arms by the sequential test. The statistic is the log likelihood ratio.
pub(crate) fn compare_sequentially(control: &Tally, candidate: &Tally) -> Difference {
    let difference = candidate.mean().zip(control.mean()).map(|(b, a)| b - a);
    let untested = Difference::untested(Test::SequentialMixture, difference);
    let Some((difference, found)) = difference.zip(Sequential::of(control, candidate)) else {
        return untested;
    };
    let radius = radius(found.variance, ALPHA) * control.scale.range();
    Difference {
        interval: Some([difference - radius, difference + radius]),
        statistic: Some(found.log_ratio()),
        p_value: Some(found.p_value()),
        ..untested
    }
}
