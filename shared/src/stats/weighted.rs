//! Estimates the mean of scores that were sampled at unequal rates, or are clustered in sessions or
//! users. The mean is Hájek's estimator, which weights each score by one over its sample rate. Its
//! variance is the cluster-robust sandwich estimate.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use statrs::distribution::{ChiSquared, ContinuousCDF};

use super::tally::Estimate;

/// With fewer users than this, the variance between users is poorly estimated, so clustering by
/// user needs stronger evidence.
const MANY_USERS: f64 = 30.0;
/// The p-value below which users count as differing, when there are few users.
const LEVEL_FOR_FEW_USERS: f64 = 0.01;
/// The p-value below which users count as differing, when there are many users.
const LEVEL_FOR_MANY_USERS: f64 = 0.25;

/// How a score was sampled, and which other scores it may be correlated with.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// The probability that the sample was chosen for scoring.
    pub rate: f64,
    /// A hash of the sample's session, whose turns tend to score alike.
    pub cluster: Option<u64>,
    /// A hash of the sample's user, whose requests may score alike.
    pub user: Option<u64>,
}

impl Draw {
    /// The draw of an independent sample that was certain to be scored.
    pub const CERTAIN: Self = Self { rate: 1.0, cluster: None, user: None };

    /// Returns the draw of a sample that counts `weight` times as much.
    pub fn times(self, weight: f64) -> Self {
        Self { rate: self.rate / weight, ..self }
    }

    /// Returns how many samples of traffic this sample stands for.
    pub fn weight(self) -> f64 {
        1.0 / self.rate
    }
}

/// Accumulates scores for the weighted estimate, clustered both by session and by user.
#[derive(Clone, Debug, Default)]
pub(super) struct Hajek {
    first_rate: Option<f64>,
    rates_differ: bool,
    sessions: Clusters,
    /// The scores clustered by user, or by session if they have no user. It is `None` until some
    /// score has a user.
    users: Option<Clusters>,
}

/// Scores that are grouped into units, which are taken to be independent of each other.
#[derive(Clone, Debug, Default)]
struct Clusters {
    /// The sums over scores that belong to no cluster, each of which is a unit of its own.
    singles: Sums,
    /// Each cluster's unit. The hasher has a fixed seed, so that equal input is summed in the same
    /// order and rounds to the same digits.
    by_key: HashMap<u64, Unit, FixedState>,
    /// Whether any cluster has several scores.
    has_repeats: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Unit {
    weight: f64,
    /// The sum of the unit's scores, each times its weight.
    total: f64,
}

/// Sums over units, where `w` is a unit's weight and `t` is its total. For example, `wt` is the sum
/// of their products.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    units: f64,
    w: f64,
    t: f64,
    ww: f64,
    wt: f64,
    tt: f64,
}

impl Hajek {
    pub(super) fn add(&mut self, score: f64, draw: Draw) {
        self.rates_differ |= *self.first_rate.get_or_insert(draw.rate) != draw.rate;
        let unit = Unit { weight: draw.weight(), total: score * draw.weight() };
        if draw.user.is_some() && self.users.is_none() {
            self.users = Some(self.sessions.clone());
        }
        self.sessions.add(draw.cluster, unit);
        if let Some(users) = &mut self.users {
            users.add(draw.user.or(draw.cluster), unit);
        }
    }

    /// Returns the weighted estimate, or `None` if the scores are independent and equally weighted,
    /// so that the plain formulas apply. `range` is the width of the scale.
    pub(super) fn estimate(&self, range: f64) -> Option<Estimate> {
        let is_needed = self.rates_differ || self.sessions.has_repeats;
        let users = self.users.as_ref().filter(|users| users.has_repeats);
        if !is_needed && users.is_none() {
            return None;
        }
        let by_session = self.sessions.estimate(range);
        let by_user = users.map(|users| users.estimate(range));
        let by_user = by_user.filter(|by_user| users_differ(by_user, &by_session));
        by_user.or(is_needed.then_some(by_session))
    }
}

/// Whether the users' means differ more than chance would explain, by a chi-squared test. Scores
/// are clustered by user only if they do, so that an application with five users who are served
/// alike is not reduced to five samples.
fn users_differ(by_user: &Estimate, by_session: &Estimate) -> bool {
    let freedom = by_user.units - 1.0;
    let level = if by_user.units < MANY_USERS { LEVEL_FOR_FEW_USERS } else { LEVEL_FOR_MANY_USERS };
    let statistic = freedom * by_user.spread / by_session.variance;
    statistic.is_finite() && ChiSquared::new(freedom).is_ok_and(|it| it.sf(statistic) < level)
}

impl Clusters {
    fn add(&mut self, key: Option<u64>, unit: Unit) {
        let Some(key) = key else { return self.singles.add(unit) };
        let cluster = self.by_key.entry(key).or_default();
        self.has_repeats |= cluster.weight > 0.0;
        cluster.weight += unit.weight;
        cluster.total += unit.total;
    }

    fn estimate(&self, range: f64) -> Estimate {
        let mut sums = self.singles;
        self.by_key.values().for_each(|cluster| sums.add(*cluster));
        let Sums { units, w, t, ww, wt, tt } = sums;
        let mean = t / w;
        let residuals = tt - 2.0 * mean * wt + mean * mean * ww;
        let has_spread = residuals > 1e-12 * tt;
        let spread =
            if has_spread { residuals / (w * w) * units / (units - 1.0).max(1.0) } else { 0.0 };
        // Kish's effective sample size is the number of equally weighted units that would be as
        // precise.
        let equal_units = w * w / ww;
        // Equal scores must not look certain, since the next unit might have been at the far end of
        // the scale.
        let surprise = (range / (equal_units + 1.0)).powi(2);
        Estimate {
            mean,
            variance: if has_spread { spread } else { surprise },
            spread,
            surprise,
            units: if self.has_repeats { equal_units.max(2.0).min(units) } else { units },
            is_clustered: self.has_repeats,
        }
    }
}

impl Sums {
    fn add(&mut self, Unit { weight: w, total: t }: Unit) {
        self.units += 1.0;
        self.w += w;
        self.t += t;
        self.ww += w * w;
        self.wt += w * t;
        self.tt += t * t;
    }
}
