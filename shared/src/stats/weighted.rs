//! The Hájek mean of scores that were sampled at unequal rates, with its sandwich variance.

use std::collections::HashMap;

use super::tally::Estimate;

/// How a score came to be sampled.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// Above 0, and at most 1.
    pub rate: f64,
    /// Stands for the session, if whole sessions were sampled.
    pub cluster: Option<u64>,
}

impl Draw {
    pub const CERTAIN: Self = Self { rate: 1.0, cluster: None };
}

#[derive(Clone, Debug, Default)]
pub(super) struct Hajek {
    first_rate: Option<f64>,
    rates_differ: bool,
    /// Scores that were sampled by themselves.
    singles: Sums,
    /// Each session's sum of weights and of weighted scores.
    clusters: HashMap<u64, (f64, f64)>,
}

/// Over units, where `w` is a unit's weight and `t` its weighted total.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    units: f64,
    w: f64,
    t: f64,
    ww: f64,
    wt: f64,
    tt: f64,
}

impl Sums {
    fn add(&mut self, (w, t): (f64, f64)) {
        self.units += 1.0;
        self.w += w;
        self.t += t;
        self.ww += w * w;
        self.wt += w * t;
        self.tt += t * t;
    }
}

impl Hajek {
    pub(super) fn add(&mut self, score: f64, Draw { rate, cluster }: Draw) {
        self.rates_differ |= *self.first_rate.get_or_insert(rate) != rate;
        let Some(cluster) = cluster else { return self.singles.add((1.0 / rate, score / rate)) };
        let (weight, total) = self.clusters.entry(cluster).or_default();
        *weight += 1.0 / rate;
        *total += score / rate;
    }

    pub(super) fn is_needed(&self) -> bool {
        self.rates_differ || !self.clusters.is_empty()
    }

    pub(super) fn estimate(&self, range: f64) -> Estimate {
        let mut sums = self.singles;
        self.clusters.values().for_each(|cluster| sums.add(*cluster));
        let Sums { units, w, t, ww, wt, tt } = sums;
        let mean = t / w;
        let residuals = tt - 2.0 * mean * wt + mean * mean * ww;
        let variance = if residuals > 1e-12 * tt {
            residuals / (w * w) * units / (units - 1.0).max(1.0)
        } else {
            // Equal scores prove no certainty: the next unit might have been at the far end.
            (range / (w * w / ww + 1.0)).powi(2)
        };
        Estimate { mean, variance, units }
    }
}
