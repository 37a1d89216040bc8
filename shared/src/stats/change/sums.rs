//! Running sums of weighted scores.

use serde::{Deserialize, Serialize};

use super::Weight;

/// The sums from which the weighted mean of some scores, and its standard error, are computed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Sums {
    pub(super) count: u64,
    weight: f64,
    squared_weight: f64,
    /// The sum of the scores, each times its weight.
    score: f64,
    /// How much of `count` only repeats other scores, and so is not independent evidence.
    #[serde(default)]
    repeated: f64,
}

/// The mean of some scores, and how many scores there are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub mean: f64,
    pub scores: u64,
}

impl Sums {
    /// Returns the sums of a single score.
    pub(super) fn of(score: f64, weight: Weight) -> Self {
        let in_mean = weight.sampling * weight.kept;
        Self {
            count: 1,
            weight: in_mean,
            // The scores of one run may all be alike, so for the variance they weigh as one heavy
            // score.
            squared_weight: in_mean * weight.sampling * weight.usual_run,
            score: in_mean * score,
            repeated: 1.0 - weight.evidence(),
        }
    }

    pub(super) fn mean(&self) -> f64 {
        if self.weight > 0.0 { self.score / self.weight } else { 0.0 }
    }

    pub(super) fn level(&self) -> Level {
        Level { mean: self.mean(), scores: self.count }
    }

    /// Returns the number of scores, counting a run of correlated scores as about one.
    pub(super) fn independent_count(&self) -> f64 {
        self.count as f64 - self.repeated
    }

    /// Returns Kish's effective sample size: how many independent scores of equal weight would give
    /// as precise a mean.
    pub(super) fn effective_count(&self) -> f64 {
        if self.weight > 0.0 { self.weight * self.weight / self.squared_weight } else { 0.0 }
    }

    /// Returns the mean with one pass and one failure added (Laplace's rule), so that it is never 0
    /// or 1.
    pub(super) fn smoothed_mean(&self) -> f64 {
        let count = self.effective_count();
        (self.mean() * count + 1.0) / (count + 2.0)
    }

    /// Returns the standard error that the smoothed mean would have if every score were 0 or 1,
    /// which is the largest that it can be.
    pub(super) fn error(&self) -> f64 {
        let mean = self.smoothed_mean();
        (mean * (1.0 - mean) / self.effective_count().max(1.0)).sqrt()
    }
}

impl std::ops::Add for Sums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            weight: self.weight + other.weight,
            squared_weight: self.squared_weight + other.squared_weight,
            score: self.score + other.score,
            repeated: self.repeated + other.repeated,
        }
    }
}
