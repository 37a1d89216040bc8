//! Spreads a budget evenly over its window, by lowering the sample rate when demand is high.
//!
//! Throughout this module, amounts of money are shares of the budget's cap, and times are shares of
//! its window.

use serde::{Deserialize, Serialize};

/// The time constant with which past demand fades. The same share of the budget may be spent in one
/// burst.
const MEMORY: f64 = 0.01;
/// The share of the cap to spend. Aiming just short of the cap keeps the last jobs of a window from
/// finding the budget exhausted.
const AIM: f64 = 0.99;
/// A prior on the ratio of real cost to worst-case cost: this much spend is imagined to have cost
/// its worst case. It dominates until real calls outweigh it.
const PRIOR: f64 = 0.001;
/// The lowest sample rate. A job's weight in a mean is one over its rate, so the rate must not be
/// zero.
const LEAST_CHANCE: f64 = 1e-6;

/// The demand that one process has seen since it last reported to the fleet.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    /// The total worst-case cost of the jobs that arrived, whether or not they were chosen.
    pub offered: f64,
    /// The total worst-case cost of the jobs that ended.
    pub ended: f64,
    /// What the jobs that ended really cost.
    pub cost: f64,
}

/// Sets the sample rate of a paced budget from an exponentially fading sum of the fleet's demand.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pacer {
    recent: Demand,
    /// What may be spent in a period of length `MEMORY`, if the rest of the budget is to last.
    allowance: f64,
}

impl Pacer {
    /// Adds a process's `news` and recomputes the allowance. `passed` is the time since the last
    /// update, `time_left` is what remains of the window, and `spent` is how much of the cap is
    /// gone.
    pub fn update(&mut self, news: Demand, passed: f64, time_left: f64, spent: f64) {
        let fading = (-passed.max(0.0) / MEMORY).exp();
        self.recent.offered = self.recent.offered * fading + news.offered;
        // Prices change more slowly than demand, so they are remembered five times as long.
        self.recent.ended = self.recent.ended * fading.powf(0.2) + news.ended;
        self.recent.cost = self.recent.cost * fading.powf(0.2) + news.cost;
        self.allowance = (AIM - spent).max(0.0) * MEMORY / time_left.max(MEMORY / 10.0);
    }

    /// Estimates what a job will really cost from its worst-case cost.
    pub fn likely_cost(&self, worst_case: f64) -> f64 {
        worst_case * (self.recent.cost + PRIOR) / (self.recent.ended + PRIOR)
    }

    /// Returns the sample rate for the next job. The rate does not depend on that job, so it
    /// favours no kind of sample. `unreported` is the worst-case cost that the fleet has been
    /// offered since the last update.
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

    /// The jobs in a simulated day. The budget pays for a tenth of them.
    const JOBS: f64 = 20_000.0;
    const TICKS: usize = 1440;
    const RUNS: u64 = 300;

    struct Day {
        spent: f64,
        by_hour: [u32; 24],
        scores: Tally,
        true_mean: f64,
    }

    /// Simulates a day whose traffic peaks at 14:00, at four times the night's level. Quality is
    /// lower from noon to 18:00.
    fn day(seed: u64, paced: bool) -> Day {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pacer = Pacer::default();
        let mut day =
            Day { spent: 0.0, by_hour: [0; 24], scores: Tally::new(Scale::BINARY), true_mean: 0.0 };
        let mut news = Demand::default();
        let mut jobs = 0.0;
        for tick in 0..TICKS {
            let time = tick as f64 / TICKS as f64;
            let hour = tick * 24 / TICKS;
            pacer.update(std::mem::take(&mut news), 1.0 / TICKS as f64, 1.0 - time, day.spent);
            let expected = JOBS / TICKS as f64 * (1.0 + 0.6 * (TAU * (time - 14.0 / 24.0)).cos());
            for _ in 0..(expected * (0.5 + random.f64()) + random.f64()) as usize {
                let score =
                    f64::from(random.f64() < if (12..18).contains(&hour) { 0.6 } else { 0.9 });
                let cost = 10.0 / JOBS * (0.5 + random.f64());
                let worst_case = 6.0 * cost;
                let rate = if paced { pacer.chance(news.offered) } else { 1.0 };
                news.offered += worst_case;
                jobs += 1.0;
                day.true_mean += (score - day.true_mean) / jobs;
                if random.f64() < rate && day.spent + worst_case <= 1.0 {
                    news.ended += worst_case;
                    news.cost += cost;
                    day.spent += cost;
                    day.by_hour[hour] += 1;
                    day.scores.add(score, Draw { rate, ..Draw::CERTAIN });
                }
            }
        }
        day
    }

    /// Returns the share of days whose confidence interval holds the true mean, and the mean error
    /// of the estimate.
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
