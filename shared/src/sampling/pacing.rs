//! Spreads a budget over its window, by the chance that each job is given. Amounts are shares of
//! the cap, and times are shares of the window.

use serde::{Deserialize, Serialize};

/// How far back demand is remembered. That share of the budget may also go in one burst.
const MEMORY: f64 = 0.01;
/// Aiming just short of the cap keeps the last jobs of a window from finding it spent.
const AIM: f64 = 0.99;
/// Until calls for this much have ended, they are taken to cost their worst case.
const PRIOR: f64 = 0.001;
/// No job is without a chance, or its weight could not stand for it.
const LEAST_CHANCE: f64 = 1e-6;

/// What one process has seen since it last told the others.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    /// The worst cases of the jobs that came, whether or not they were taken.
    pub offered: f64,
    /// The worst cases of the jobs that ended, and what those really cost.
    pub ended: f64,
    pub cost: f64,
}

/// The fleet's demand, fading with time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pacer {
    recent: Demand,
    /// What may be spent in the time that demand is remembered for.
    allowance: f64,
}

impl Pacer {
    /// `passed` since the last update, with `time_left` in the window and `spent` of its cap.
    pub fn update(&mut self, news: Demand, passed: f64, time_left: f64, spent: f64) {
        let fading = (-passed.max(0.0) / MEMORY).exp();
        self.recent.offered = self.recent.offered * fading + news.offered;
        // Prices change more slowly than demand.
        self.recent.ended = self.recent.ended * fading.powf(0.2) + news.ended;
        self.recent.cost = self.recent.cost * fading.powf(0.2) + news.cost;
        self.allowance = (AIM - spent).max(0.0) * MEMORY / time_left.max(MEMORY / 10.0);
    }

    /// What a job with this worst case is likely to cost.
    pub fn likely_cost(&self, worst_case: f64) -> f64 {
        worst_case * (self.recent.cost + PRIOR) / (self.recent.ended + PRIOR)
    }

    /// The next job's chance. It does not depend on that job, so it favours no kind of sample.
    /// `unreported` is what the fleet has been offered since the last update.
    pub fn chance(&self, unreported: f64) -> f64 {
        let demand = self.likely_cost(self.recent.offered + unreported);
        if demand > self.allowance { (self.allowance / demand).max(LEAST_CHANCE) } else { 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::{
        Scale,
        stats::{Draw, Tally},
    };

    /// The budget buys a tenth of them.
    const JOBS: f64 = 20_000.0;
    const TICKS: usize = 1440;
    const RUNS: u64 = 300;

    struct Day {
        spent: f64,
        by_hour: [u32; 24],
        scores: Tally,
        true_mean: f64,
    }

    /// Traffic peaks at 14:00, at four times the night's. From noon to 18:00 quality is down.
    fn day(seed: u64, paced: bool) -> Day {
        let (mut random, mut pacer) = (fastrand::Rng::with_seed(seed), Pacer::default());
        let mut day =
            Day { spent: 0.0, by_hour: [0; 24], scores: Tally::new(Scale::BINARY), true_mean: 0.0 };
        let (mut news, mut jobs) = (Demand::default(), 0.0);
        for tick in 0..TICKS {
            let (time, hour) = (tick as f64 / TICKS as f64, tick * 24 / TICKS);
            pacer.update(std::mem::take(&mut news), 1.0 / TICKS as f64, 1.0 - time, day.spent);
            let expected = JOBS / TICKS as f64 * (1.0 + 0.6 * (TAU * (time - 14.0 / 24.0)).cos());
            for _ in 0..(expected * (0.5 + random.f64()) + random.f64()) as usize {
                let score =
                    f64::from(random.f64() < if (12..18).contains(&hour) { 0.6 } else { 0.9 });
                let cost = 10.0 / JOBS * (0.5 + random.f64());
                let (worst_case, rate) =
                    (6.0 * cost, if paced { pacer.chance(news.offered) } else { 1.0 });
                news.offered += worst_case;
                jobs += 1.0;
                day.true_mean += (score - day.true_mean) / jobs;
                if random.f64() < rate && day.spent + worst_case <= 1.0 {
                    (news.ended, news.cost, day.spent) =
                        (news.ended + worst_case, news.cost + cost, day.spent + cost);
                    day.by_hour[hour] += 1;
                    day.scores.add(score, Draw { rate, cluster: None });
                }
            }
        }
        day
    }

    /// The share of intervals that hold the true mean, and the mean error.
    fn accuracy(days: &[Day]) -> (f64, f64) {
        let covers = |day: &&Day| {
            day.scores.interval().is_some_and(|[low, high]| (low..=high).contains(&day.true_mean))
        };
        let errors = days.iter().map(|day| day.scores.mean().unwrap() - day.true_mean);
        (
            days.iter().filter(covers).count() as f64 / days.len() as f64,
            errors.sum::<f64>() / days.len() as f64,
        )
    }

    #[test]
    fn a_paced_day_uses_its_budget_samples_every_hour_and_finds_the_true_mean() {
        let paced: Vec<_> = (0..RUNS).map(|seed| day(seed, true)).collect();
        let unpaced: Vec<_> = (0..RUNS).map(|seed| day(seed, false)).collect();
        for (name, days) in [("paced", &paced), ("unpaced", &unpaced)] {
            let least_spent = days.iter().map(|day| day.spent).fold(1.0, f64::min);
            let hours = days
                .iter()
                .map(|day| day.by_hour.iter().filter(|scored| **scored > 0).count())
                .min();
            println!(
                "{name}: at least {least_spent:.3} spent, {hours:?} hours, coverage and bias {:.3?}",
                accuracy(days)
            );
        }
        assert!(
            paced.iter().all(|day| (0.95..=1.0).contains(&day.spent) && !day.by_hour.contains(&0))
        );
        let (coverage, bias) = accuracy(&paced);
        assert!((0.92..=0.98).contains(&coverage) && bias.abs() < 0.003);
        assert!(accuracy(&unpaced).1 > 0.1);
    }

    #[test]
    fn light_traffic_is_all_scored_and_a_flood_takes_only_a_little_of_the_budget() {
        let mut pacer = Pacer::default();
        pacer.update(Demand::default(), 0.0, 1.0, 0.0);
        assert_eq!(pacer.chance(0.005), 1.0);
        let spent: f64 = (0..100_000).map(|job| 0.001 * pacer.chance(f64::from(job) * 0.001)).sum();
        assert!(spent < 0.11, "{spent}");
    }
}
