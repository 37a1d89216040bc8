//! Makes a paced budget last its window. Sampling decides how many jobs it pays for, and governor
//! keeps those from all coming at once.

use std::{
    num::NonZeroU32,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, clock::Clock};
use juror_core::{
    Amount, Budget, Cap,
    sampling::{Demand, Pacer},
};

use super::{Gate, Route};
use crate::store::{BudgetStatus, StoreError};

/// governor counts a cap as this many cells.
const CELLS: f64 = 1e6;
/// The fleet may spend this share of a cap at once, and then this many times its even rate.
const BURST: f64 = 0.1;
const FASTEST: f64 = 4.0;

pub(super) struct BudgetPacer {
    pub(super) budget: Budget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pacer: Pacer,
    news: Demand,
    /// The one in force.
    cap: Cap,
    members: u32,
    smoother: Option<(DefaultDirectRateLimiter, NonZeroU32)>,
}

/// What one job asks of the paced budgets that its calls count against.
pub struct SpendEstimate<'a>(Vec<(&'a BudgetPacer, Amount)>);

impl BudgetPacer {
    pub(super) fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl Gate {
    /// Tells the fleet of this worker's demand, and learns of the fleet's.
    pub async fn update_pacing(&self) -> Result<(), StoreError> {
        self.budgets
            .iter()
            .filter(|budget| !budget.pace)
            .for_each(|budget| self.metrics.judges.sample_rate(&budget.name, 1.0));
        for paced in &self.paced {
            let status =
                self.store.ledger.peek(std::slice::from_ref(&paced.budget)).await?.swap_remove(0);
            let news = paced.state().news;
            let pacer = self.store.ledger.pace(&status, news).await?;
            let members = self
                .judges
                .keys()
                .map(|judge| self.store.members.share(judge).members)
                .fold(1, u32::max);
            let mut state = paced.state();
            let Demand { offered, ended, cost } = state.news;
            state.news = Demand {
                offered: offered - news.offered,
                ended: ended - news.ended,
                cost: cost - news.cost,
            };
            if members != state.members {
                state.smoother = smoother(&status, members);
            }
            (state.pacer, state.cap, state.members) = (pacer, status.budget.cap, members);
            self.metrics.judges.sample_rate(&paced.budget.name, pacer.chance(0.0));
        }
        Ok(())
    }

    /// `calls` gives each call's route and worst case, and is not run unless a budget is paced.
    pub fn estimate<'a, 'r: 'a>(
        &self,
        calls: impl Iterator<Item = (&'a Route<'r>, Amount)>,
    ) -> SpendEstimate<'_> {
        let calls: Vec<_> = if self.paced.is_empty() { Vec::new() } else { calls.collect() };
        let estimates = self.paced.iter().filter_map(|paced| {
            let counted = calls
                .iter()
                .filter(|(route, _)| route.budgets.iter().any(|it| it.name == paced.budget.name));
            Some((&**paced, counted.map(|call| call.1).reduce(|sum, more| sum + more)?))
        });
        SpendEstimate(estimates.collect())
    }
}

fn smoother(
    BudgetStatus { window, .. }: &BudgetStatus,
    members: u32,
) -> Option<(DefaultDirectRateLimiter, NonZeroU32)> {
    let (length, cells) =
        (window.end?.duration_since(window.start).unsigned_abs(), CELLS / f64::from(members));
    let burst = NonZeroU32::new((cells * BURST) as u32)?;
    Some((
        governor::RateLimiter::direct(
            Quota::with_period(length.div_f64(cells * FASTEST))?.allow_burst(burst),
        ),
        burst,
    ))
}

impl SpendEstimate<'_> {
    /// Counts the job as demand, and gives its chance under the tightest budget.
    pub fn offer(&self) -> f64 {
        let chance = |(paced, worst_case): &(&BudgetPacer, Amount)| {
            let mut state = paced.state();
            let chance = state.pacer.chance(state.news.offered * f64::from(state.members));
            state.news.offered += state.cap.share(*worst_case).min(1.0);
            chance
        };
        self.0.iter().map(chance).fold(1.0, f64::min)
    }

    /// An error is how long the job must wait.
    pub fn smooth(&self) -> Result<(), Duration> {
        for (paced, worst_case) in &self.0 {
            let state = paced.state();
            let cells = NonZeroU32::new(
                (state.pacer.likely_cost(state.cap.share(*worst_case)) * CELLS) as u32,
            );
            if let (Some((limiter, burst)), Some(cells)) = (&state.smoother, cells)
                && let Ok(Err(not_yet)) = limiter.check_n(cells.min(*burst))
            {
                return Err(not_yet.wait_time_from(limiter.clock().now()));
            }
        }
        Ok(())
    }

    pub fn ended(&self, cost: Amount) {
        for (paced, worst_case) in &self.0 {
            let mut state = paced.state();
            state.news.ended += state.cap.share(*worst_case).min(1.0);
            state.news.cost += state.cap.share(cost).min(1.0);
        }
    }
}
