//! Restricts and reweights two variants' samples so that they cover the same time. Traffic changes
//! from day to day, so a variant that served only the easy days would otherwise look better than a
//! variant that served every day.

use std::{collections::BTreeMap, ops::RangeInclusive};

use statrs::distribution::{ChiSquared, ContinuousCDF};

use super::{Observation, normal_p, timeline::HOUR_MICROSECONDS};

/// The lengths of period, in hours, within which arms can be compared. The shortest that has enough
/// samples is used.
const PERIOD_HOURS: [i64; 6] = [1, 6, 24, 7 * 24, 28 * 24, i64::MAX];
/// How many samples each arm needs, on average, in the periods in which it has any.
const SAMPLES_IN_A_PERIOD: f64 = 10.0;
/// An overlap is ignored if it keeps fewer samples of an arm than this, and also under half as many
/// as the smaller arm has.
const LEAST_OVERLAP: usize = 30;
/// The p-value below which the arms' shares of the traffic count as having changed over time.
const UNSTEADY: f64 = 0.005;

/// How the times of two arms' samples relate.
#[derive(Clone, Debug, PartialEq)]
pub enum Overlap {
    /// The arms had steady shares of the traffic throughout, or their samples have no times.
    Throughout,
    /// One arm came after the other, so their difference includes whatever else changed in between.
    BeforeAndAfter,
    /// Only the samples in the shared time count, and its periods may be reweighted.
    Partly(SharedTime),
}

/// The time in which both arms had traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedTime {
    /// The time of the earliest sample, in Unix microseconds. Hours are counted from it.
    origin: i64,
    hours: RangeInclusive<i64>,
    /// The weight of each period, or `None` if the arms' shares were steady within `hours`.
    weights: Option<PeriodWeights>,
}

#[derive(Clone, Debug, PartialEq)]
struct PeriodWeights {
    hours_in_a_period: i64,
    /// For each period in which both arms have samples, the factor on each arm's weights.
    factors: BTreeMap<i64, [f64; 2]>,
}

/// Each arm's number of samples and total weight in an hour or a period.
#[derive(Clone, Copy, Default)]
struct Counts {
    samples: [f64; 2],
    weights: [f64; 2],
}

impl Overlap {
    /// Works out the overlap of two arms, given as the control and then the candidate.
    pub fn of<I: Iterator<Item = Observation> + Clone>(arms: [I; 2]) -> Self {
        let times = |arm: usize| arms[arm].clone().filter_map(|it| it.time);
        let span = |arm| times(arm).min().zip(times(arm).max());
        let Some(((first_a, last_a), (first_b, last_b))) = span(0).zip(span(1)) else {
            return Self::Throughout;
        };
        let origin = first_a.min(first_b);
        let hour_of = |time: i64| (time - origin) / HOUR_MICROSECONDS;
        let start = first_a.max(first_b);
        let end = last_a.min(last_b);
        if start > end && hour_of(last_a.max(last_b)) > 0 {
            return Self::BeforeAndAfter;
        }
        // If the arms' shares of the traffic never changed, time cannot bias the comparison.
        let mut by_hour = BTreeMap::<i64, Counts>::new();
        for (arm, observations) in arms.iter().enumerate() {
            for Observation { time, draw, .. } in observations.clone() {
                let Some(time) = time else { continue };
                let counts = by_hour.entry(hour_of(time)).or_default();
                counts.samples[arm] += 1.0;
                counts.weights[arm] += draw.weight();
            }
        }
        if is_steady(&by_hour) {
            return Self::Throughout;
        }
        // Otherwise keep only the hours that both arms span, and reweight if the shares changed
        // even there.
        let hours = hour_of(start)..=hour_of(end);
        by_hour.retain(|hour, _| hours.contains(hour));
        let weights = (!is_steady(&by_hour)).then(|| PeriodWeights::of(&by_hour));
        let shared = SharedTime { origin, hours, weights };
        let kept =
            |arm: usize| times(arm).filter(|time| shared.factor(arm, *time).is_some()).count();
        let smaller_arm = times(0).count().min(times(1).count());
        match kept(0).min(kept(1)) {
            few if few < LEAST_OVERLAP && 2 * few < smaller_arm => Self::BeforeAndAfter,
            _ => Self::Partly(shared),
        }
    }

    /// Reweights a sample for the comparison. `arm` is 0 for the control and 1 for the candidate.
    /// Returns `None` if the sample is outside the shared time.
    pub fn weigh(&self, arm: usize, mut observation: Observation) -> Option<Observation> {
        if let Self::Partly(shared) = self {
            observation.draw.rate /= shared.factor(arm, observation.time?)?;
        }
        Some(observation)
    }
}

impl SharedTime {
    /// Returns the start and the end of the shared time, in Unix microseconds.
    pub fn span(&self) -> [i64; 2] {
        [*self.hours.start(), self.hours.end() + 1]
            .map(|hour| self.origin + hour * HOUR_MICROSECONDS)
    }

    /// Whether periods are reweighted, because the arms' shares changed within the shared time.
    pub fn is_weighted(&self) -> bool {
        self.weights.is_some()
    }

    /// Returns the factor on the weight of an arm's sample at `time`, or `None` if the sample is
    /// left out.
    fn factor(&self, arm: usize, time: i64) -> Option<f64> {
        let hour =
            Some((time - self.origin) / HOUR_MICROSECONDS).filter(|it| self.hours.contains(it))?;
        let Some(weights) = &self.weights else { return Some(1.0) };
        Some(weights.factors.get(&(hour / weights.hours_in_a_period))?[arm])
    }
}

impl PeriodWeights {
    /// Gives each period the same total weight in both arms. That weight is `a * b / (a + b)` for
    /// arms of `a` and `b` samples (the Cochran-Mantel-Haenszel weight), which measures how much
    /// the period can tell about their difference.
    fn of(by_hour: &BTreeMap<i64, Counts>) -> Self {
        let (hours_in_a_period, periods) = periods(by_hour);
        let with_both = periods.into_iter().filter(|(_, it)| !it.samples.contains(&0.0));
        let factors = with_both.map(|(period, Counts { samples: [a, b], weights })| {
            (period, weights.map(|weight| a * b / (a + b) / weight))
        });
        Self { hours_in_a_period, factors: factors.collect() }
    }
}

/// Groups hours into the shortest periods that have enough samples. Returns the length of a period
/// in hours, and each period's counts.
fn periods(by_hour: &BTreeMap<i64, Counts>) -> (i64, BTreeMap<i64, Counts>) {
    let join = |hours: i64| {
        let mut periods = BTreeMap::<i64, Counts>::new();
        for (hour, counts) in by_hour {
            let period = periods.entry(hour / hours).or_default();
            for arm in 0..2 {
                period.samples[arm] += counts.samples[arm];
                period.weights[arm] += counts.weights[arm];
            }
        }
        (hours, periods)
    };
    let totals = totals(by_hour);
    // Each arm counts only the periods in which it has samples, so that one stray early sample does
    // not make all periods longer.
    let has_enough = |(_, periods): &(i64, BTreeMap<i64, Counts>)| {
        let own_periods = |arm: usize| periods.values().filter(|it| it.samples[arm] > 0.0).count();
        (0..2).all(|arm| own_periods(arm) as f64 * SAMPLES_IN_A_PERIOD <= totals[arm])
    };
    PERIOD_HOURS.into_iter().map(join).find(has_enough).unwrap_or_else(|| join(i64::MAX))
}

fn totals(by_hour: &BTreeMap<i64, Counts>) -> [f64; 2] {
    [0, 1].map(|arm| by_hour.values().map(|counts| counts.samples[arm]).sum())
}

/// Whether the candidate's share of the samples has stayed the same, apart from chance. Pearson's
/// chi-squared test looks for differences between periods, and the Cochran-Armitage test looks for
/// a trend.
fn is_steady(by_hour: &BTreeMap<i64, Counts>) -> bool {
    let [a, b] = totals(by_hour);
    if by_hour.len() < 2 || a == 0.0 || b == 0.0 {
        return true;
    }
    let share = b / (a + b);
    let size = |counts: &Counts| counts.samples[0] + counts.samples[1];
    let excess = |counts: &Counts| counts.samples[1] - share * size(counts);
    let variance = |counts: &Counts| size(counts) * share * (1.0 - share);

    let (_, periods) = periods(by_hour);
    let pearson: f64 = periods.values().map(|it| excess(it).powi(2) / variance(it)).sum();
    let between_periods =
        ChiSquared::new(periods.len() as f64 - 1.0).map_or(1.0, |it| it.sf(pearson));

    let hours = || by_hour.iter().map(|(hour, counts)| (*hour as f64, counts));
    let middle = hours().map(|(hour, it)| hour * size(it)).sum::<f64>() / (a + b);
    let trend: f64 = hours().map(|(hour, it)| (hour - middle) * excess(it)).sum();
    let its_variance: f64 = hours().map(|(hour, it)| (hour - middle).powi(2) * variance(it)).sum();
    between_periods.min(normal_p(trend.abs() / its_variance.sqrt())) >= UNSTEADY
}
