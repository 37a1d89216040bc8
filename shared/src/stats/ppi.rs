//! Estimates the mean that people would give, from a judge's scores of all samples and people's
//! labels on a few.
//!
//! The method is prediction-powered inference, PPI++ (Angelopoulos et al., arXiv:2311.01453): the
//! judge's scores supply precision, and the labels remove the judge's bias. This version adds
//! sampling weights, and pads the interval so that it holds near the ends of the scale.

use std::collections::BTreeMap;

use super::{Draw, Tally, z_critical};

/// A labelled sample. Its label and its score are scaled to 0..1.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub(super) label: f64,
    pub(super) score: f64,
    pub(super) draw: Draw,
    /// The factor on the sample's weight that makes up for how thinly its period is labelled.
    pub(super) period_factor: f64,
    /// The factor that makes up for a draw which favoured some kinds of sample.
    pub(super) review_weight: f64,
}

impl Point {
    fn weight(&self) -> f64 {
        self.draw.weight() * self.period_factor * self.review_weight
    }
}

/// A mean on a scale from 0 to 1, and how far its confidence interval reaches below and above it.
#[derive(Clone, Copy)]
pub(super) struct Inferred {
    pub(super) mean: f64,
    pub(super) below: f64,
    pub(super) above: f64,
}

/// The part of a label that the judge's score does not explain.
struct Residual {
    value: f64,
    weight: f64,
    /// The sample's session. The residuals of one session are summed before they are squared.
    cluster: Option<u64>,
}

/// Running sums for the weighted mean and variance of values `x` with weights `w`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    count: f64,
    /// The sums of `w`, `w·x` and `w·x²`.
    once: [f64; 3],
    /// The sums of `w²`, `w²·x` and `w²·x²`.
    twice: [f64; 3],
}

impl Moments {
    pub(super) fn add(&mut self, x: f64, weight: f64) {
        self.change(x, weight, 1.0);
    }

    /// Adds a value if `sign` is 1, and removes it if `sign` is -1.
    fn change(&mut self, x: f64, weight: f64, sign: f64) {
        self.count += sign;
        for (at, power) in [1.0, x, x * x].into_iter().enumerate() {
            self.once[at] += sign * weight * power;
            self.twice[at] += sign * weight * weight * power;
        }
    }

    fn mean(&self) -> f64 {
        self.once[1] / self.once[0]
    }

    fn variance(&self) -> f64 {
        (self.once[2] / self.once[0] - self.mean().powi(2)).max(0.0)
    }

    fn variance_of_the_mean(&self) -> f64 {
        let [weights, values, squares] = self.twice;
        let mean = self.mean();
        ((squares - 2.0 * mean * values + mean * mean * weights) / self.once[0].powi(2)).max(0.0)
    }
}

/// Estimates the mean label of all samples. The labelled `points` must be among the samples of
/// `scores`. Without `scores`, the estimate rests on the labels alone.
pub(super) fn infer(points: &[Point], scores: Option<&Tally>) -> Inferred {
    // Start from the judge's mean on the unlabelled samples, scaled by how well the labels follow
    // the judge.
    let mut all = Moments::default();
    points.iter().for_each(|point| all.add(point.score, point.draw.weight()));
    let all = scores.map_or(all, |scores| scores.moments);
    let mut others = all;
    // A draw that favours some scores leaves the others unlike the whole, so all then stay in.
    if scores.is_none() || points.iter().all(|point| point.review_weight == 1.0) {
        points.iter().for_each(|point| others.change(point.score, point.draw.weight(), -1.0));
    }
    let trust = trust(points, &all, &others);
    let (of_others, their_variance) = match scores.filter(|_| trust > 0.0) {
        Some(scores) => {
            let variance = others.variance_of_the_mean() * design_effect(scores);
            (trust * others.mean(), trust * trust * variance)
        }
        None => (0.0, 0.0),
    };

    // Add the mean residual of the labelled samples, which removes the judge's bias.
    let residual = |point: &Point| Residual {
        value: point.label - trust * point.score,
        weight: point.weight(),
        cluster: point.draw.cluster,
    };
    let mut residuals: Vec<_> = points.iter().map(residual).collect();
    let mean = mean_and_variance(&residuals).0 + of_others;

    // A few labels may have missed some kind of disagreement. So widen the interval with four
    // made-up samples, one for each extreme of label and score, with the weight of a heavy sample.
    let factors = || points.iter().map(|point| point.period_factor * point.review_weight);
    let heavy_period = factors().map(|it| it * it).sum::<f64>() / factors().sum::<f64>();
    let weight = all.twice[0] / all.once[0] * heavy_period;
    let made_up = [0.0, -trust, 1.0, 1.0 - trust];
    residuals.extend(made_up.map(|value| Residual { value, weight, cluster: None }));
    let (centre, variance) = mean_and_variance(&residuals);
    let radius = z_critical() * (variance + their_variance).sqrt();

    let [low, high] =
        [mean.min(centre + of_others - radius), mean.max(centre + of_others + radius)];
    let [low, mean, high] = [low, mean, high].map(|share| share.clamp(0.0, 1.0));
    Inferred { mean, below: mean - low, above: high - mean }
}

/// Returns the factor by which clustering in sessions or users inflates the variance of the mean
/// score.
fn design_effect(scores: &Tally) -> f64 {
    let if_independent = scores.moments.variance_of_the_mean() * scores.scale.range().powi(2);
    match scores.is_weighted() && if_independent > 0.0 {
        true => (scores.estimate().variance / if_independent).max(1.0),
        false => 1.0,
    }
}

/// Returns PPI++'s λ: the weight from 0 to 1 on the judge's scores that minimises the estimate's
/// variance. It is 0 if the scores say nothing about the labels.
fn trust(points: &[Point], all: &Moments, others: &Moments) -> f64 {
    let variance = all.variance() * all.count / (all.count - 1.0);
    if others.count < 1.0 || others.once[0] <= 0.0 || variance < 1e-12 {
        return 0.0;
    }
    let total: f64 = points.iter().map(Point::weight).sum();
    let mean = |of: fn(&Point) -> f64| {
        points.iter().map(|point| point.weight() * of(point)).sum::<f64>() / total
    };
    let covariance = mean(|it| it.label * it.score) - mean(|it| it.label) * mean(|it| it.score);
    (covariance / ((1.0 + points.len() as f64 / others.count) * variance)).clamp(0.0, 1.0)
}

/// Returns the weighted mean of the residuals, and the cluster-robust variance of that mean.
fn mean_and_variance(residuals: &[Residual]) -> (f64, f64) {
    let total: f64 = residuals.iter().map(|it| it.weight).sum();
    let mean = residuals.iter().map(|it| it.value * it.weight).sum::<f64>() / total;
    let mut squares = 0.0;
    let mut clusters = BTreeMap::<u64, f64>::new();
    for Residual { value, weight, cluster } in residuals {
        match cluster {
            Some(cluster) => *clusters.entry(*cluster).or_default() += weight * (value - mean),
            None => squares += (weight * (value - mean)).powi(2),
        }
    }
    (mean, (squares + clusters.values().map(|sum| sum * sum).sum::<f64>()) / (total * total))
}
