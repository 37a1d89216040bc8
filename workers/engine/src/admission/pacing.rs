//! Makes a paced budget last its window. Sampling decides how many jobs it pays for, and governor
//! keeps those from all coming at once.

use std::{num::NonZeroU32, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, clock::Clock};
use juror_core::{
    Amount, Budget, Cap,
    sampling::{Demand, Pacer},
};
use juror_store::{BudgetStatus, StoreError};
use parking_lot::{Mutex, MutexGuard};

use super::{Admission, Route};

/// governor counts whole cells, so a cap is divided into this many.
const CELLS: f64 = 1e6;
/// The share of a cap that the fleet may spend at once.
const BURST: f64 = 0.1;
/// After a burst, the fleet may spend at this many times the budget's even rate.
const FASTEST: f64 = 4.0;

/// One worker's pacing of one budget.
pub(super) struct BudgetPacer {
    pub(super) budget: Budget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The fleet's pacer, as of the last update.
    pacer: Pacer,
    /// The demand that this worker has seen and not yet added to the fleet's pacer.
    unreported: Demand,
    /// The cap that is in force.
    cap: Cap,
    members: u32,
    /// The limiter on this worker's rate of spend, and its burst in cells.
    smoother: Option<(DefaultDirectRateLimiter, NonZeroU32)>,
}

/// What one job asks of the paced budgets that its calls count against.
pub struct SpendEstimate<'a>(Vec<(&'a BudgetPacer, Amount)>);

impl BudgetPacer {
    pub(super) fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Admission {
    /// Adds this worker's demand to each paced budget's pacer in the store, and takes up the
    /// result.
    pub async fn update_pacing(&self) -> Result<(), StoreError> {
        self.budgets
            .iter()
            .filter(|budget| !budget.pace && !budget.is_split())
            .for_each(|budget| self.metrics.judges.sample_rate(&budget.name, 1.0));
        for paced in &self.paced {
            let status =
                self.store.ledger.peek(std::slice::from_ref(&paced.budget)).await?.swap_remove(0);
            let reported = paced.state().unreported;
            let pacer = self.store.ledger.pace(&status, reported).await?;
            let members = self
                .judges
                .keys()
                .map(|judge| self.store.members.share(judge).members)
                .fold(1, u32::max);
            // Jobs have kept coming during the update, so only what was reported is taken off.
            let mut state = paced.state();
            let Demand { offered, ended, cost } = state.unreported;
            state.unreported = Demand {
                offered: offered - reported.offered,
                ended: ended - reported.ended,
                cost: cost - reported.cost,
            };
            if members != state.members {
                state.smoother = smoother(&status, members);
            }
            (state.pacer, state.cap, state.members) = (pacer, status.budget.cap, members);
            self.metrics.judges.sample_rate(&paced.budget.name, pacer.chance(0.0));
        }
        Ok(())
    }

    /// Sums a job's worst case for each paced budget. `calls` gives each call's route and worst
    /// case, and is not consumed unless a budget is paced.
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

/// A limiter for one of `members` workers, with its burst. A window that never ends has none.
fn smoother(
    BudgetStatus { window, .. }: &BudgetStatus,
    members: u32,
) -> Option<(DefaultDirectRateLimiter, NonZeroU32)> {
    let length = window.end?.duration_since(window.start).unsigned_abs();
    let cells = CELLS / f64::from(members);
    let burst = NonZeroU32::new((cells * BURST) as u32)?;
    Some((
        governor::RateLimiter::direct(
            Quota::with_period(length.div_f64(cells * FASTEST))?.allow_burst(burst),
        ),
        burst,
    ))
}

impl SpendEstimate<'_> {
    /// Counts the job as demand, and returns its chance of being sampled under the tightest budget.
    pub fn offer(&self) -> f64 {
        let chance = |(paced, worst_case): &(&BudgetPacer, Amount)| {
            let mut state = paced.state();
            let chance = state.pacer.chance(state.unreported.offered * f64::from(state.members));
            state.unreported.offered += state.cap.share(*worst_case).min(1.0);
            chance
        };
        self.0.iter().map(chance).fold(1.0, f64::min)
    }

    /// Takes the job's likely cost from each budget's limiter, or returns how long the job must
    /// wait.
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

    /// Records what the job really cost, from which the pacer learns how far below the worst case
    /// jobs come.
    pub fn ended(&self, cost: Amount) {
        for (paced, worst_case) in &self.0 {
            let mut state = paced.state();
            state.unreported.ended += state.cap.share(*worst_case).min(1.0);
            state.unreported.cost += state.cap.share(cost).min(1.0);
        }
    }
}
