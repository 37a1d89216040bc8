//! How a row's scores have moved: hour by hour, and against the period before.

use std::collections::BTreeMap;

use jiff::Timestamp;
use juror_core::{
    Scale,
    stats::{Difference, Observation, Traffic},
};

const HOUR_SECONDS: i64 = 3600;
/// A plot takes the first of these steps, in hours, that gives it no more than [`MOST_POINTS`].
const STEPS: [i64; 5] = [1, 6, 24, 7 * 24, 91 * 24];
const MOST_POINTS: i64 = 48;
const MOST_VARIANTS: usize = 12;

/// The running totals from which a row's [`Trend`] is made.
#[derive(Clone, Default)]
pub(super) struct History {
    /// The samples from before the period that the summary covers.
    earlier: Option<Box<Traffic>>,
    /// The scores within the period, by the hour since the Unix epoch.
    hours: BTreeMap<i64, Sums>,
    /// When each variant first had a sample, in Unix microseconds.
    variants: BTreeMap<String, i64>,
}

/// The parts of a weighted mean, which is `total / weight`.
#[derive(Clone, Copy, Default)]
struct Sums {
    n: u64,
    weight: f64,
    total: f64,
}

/// How one row's mean has changed, and its course over time.
#[derive(Default)]
pub struct Trend {
    /// The change in the judge's mean from the period before, if that period has samples.
    pub change: Option<Difference>,
    /// The variants that came after the first hours of traffic, each with the time of its first sample.
    pub new_variants: Vec<(String, Timestamp)>,
    hours: BTreeMap<i64, Sums>,
}

/// The mean of the samples from one stretch of time.
pub struct Point {
    pub since: Timestamp,
    pub until: Timestamp,
    pub n: u64,
    pub mean: f64,
}

impl History {
    pub(super) fn add_earlier(&mut self, scale: Scale, observation: Observation) {
        self.earlier.get_or_insert_with(|| Traffic::new(scale).into()).add(observation);
    }

    pub(super) fn add(&mut self, observation: Observation) {
        let Some((time, score)) = observation.time.zip(observation.score) else { return };
        let weight = observation.draw.weight();
        let hour = self.hours.entry(time.div_euclid(HOUR_SECONDS * 1_000_000)).or_default();
        hour.add(Sums { n: 1, weight, total: weight * score });
    }

    /// Notes a sample's variant. An application may name a variant for each user, so few are kept.
    pub(super) fn add_variant(&mut self, variant: &str, time: i64) {
        if let Some(first) = self.variants.get_mut(variant) {
            *first = time.min(*first);
        } else if self.variants.len() < MOST_VARIANTS {
            self.variants.insert(variant.to_owned(), time);
        }
    }

    pub(super) fn trend(&self, now: &Traffic) -> Trend {
        let change = self.earlier.as_ref().map(|earlier| now.change_from(earlier));
        let start = self.variants.values().min().copied().unwrap_or_default();
        let start = self
            .hours
            .keys()
            .next()
            .map_or(start, |hour| start.min(hour * HOUR_SECONDS * 1_000_000));
        let new = self
            .variants
            .iter()
            .filter(|(_, first)| **first > start + 2 * HOUR_SECONDS * 1_000_000);
        let dated = |(name, first): (&String, &i64)| {
            Some((name.clone(), Timestamp::from_microsecond(*first).ok()?))
        };
        Trend { change, new_variants: new.filter_map(dated).collect(), hours: self.hours.clone() }
    }
}

impl Sums {
    fn add(&mut self, other: Self) {
        self.n += other.n;
        self.weight += other.weight;
        self.total += other.total;
    }
}

impl Trend {
    /// Returns the points of each trend. All use the same step of time, so that they fit one chart.
    pub fn points(trends: &[&Self]) -> Vec<Vec<Point>> {
        let hours = || trends.iter().flat_map(|trend| trend.hours.keys().copied());
        let span = hours().max().zip(hours().min()).map_or(0, |(last, first)| last - first);
        let step = STEPS.into_iter().find(|step| span / step < MOST_POINTS);
        let step = step.unwrap_or(span / MOST_POINTS + 1);
        let time = |steps: i64| Timestamp::from_second(steps * step * HOUR_SECONDS).ok();
        let points = |trend: &&Self| {
            let mut steps = BTreeMap::<_, Sums>::new();
            for (hour, sums) in &trend.hours {
                steps.entry(hour.div_euclid(step)).or_default().add(*sums);
            }
            let point = |(at, Sums { n, weight, total })| {
                Some(Point { since: time(at)?, until: time(at + 1)?, n, mean: total / weight })
            };
            steps.into_iter().filter_map(point).collect()
        };
        trends.iter().map(points).collect()
    }
}
