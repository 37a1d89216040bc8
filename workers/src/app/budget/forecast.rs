//! Says what a day of today's rules takes from a budget, and when its money will run out.

use jiff::{SignedDuration, Timestamp};
use juror_analysis::{DailyCost, ResultSource, daily_costs};
use juror_base::model::Result;
use juror_core::{Lane, RubricRef, Usd};
use juror_store::BudgetStatus;
use schemars::JsonSchema;
use serde::Serialize;

use crate::app::App;

/// The cost of a day of live traffic, from which each budget's forecast is made.
pub struct Forecaster {
    costs: Option<Vec<DailyCost>>,
    rubrics: ResultSource,
}

#[derive(Serialize, JsonSchema)]
pub struct Forecast {
    /// What a day of live traffic costs under today's rules, going by the last day's.
    pub usd_per_day: Usd,
    /// The same for each rubric, the dearest first.
    pub rubrics: Vec<DailyCost>,
    /// When the dollars run out at that cost. Null if they last until the budget resets.
    pub runs_out_at: Option<Timestamp>,
}

impl Forecaster {
    pub async fn read(app: &App) -> Result<Self> {
        let store = app.store().await?;
        let costs = Box::pin(daily_costs(store, &app.config.rules)).await?;
        Ok(Self { costs, rubrics: ResultSource::of(store).await? })
    }

    /// Returns `None` if there is too little live traffic, or if the budget covers none of it.
    pub fn of(
        &self,
        BudgetStatus { budget, account, window, now, .. }: &BudgetStatus,
    ) -> Option<Forecast> {
        let is_covered = |cost: &&DailyCost| {
            let rubric =
                self.rubrics.current(&RubricRef { name: cost.rubric.clone(), version: None });
            let covers = |judge| budget.scope.covers(&cost.rubric, judge, Lane::Live);
            rubric.is_ok_and(|rubric| rubric.every_judge().any(covers))
        };
        let rubrics = Vec::from_iter(self.costs.as_ref()?.iter().filter(is_covered).cloned());
        rubrics.first()?;
        let mut usd_per_day = Usd::ZERO;
        rubrics.iter().for_each(|cost| usd_per_day += cost.usd);

        // A paced budget takes fewer jobs as its money gets short, and so lasts.
        let runs_out_at = budget.cap.usd.filter(|_| !budget.pace).and_then(|cap| {
            let days =
                (f64::from(cap) - f64::from(account.spent.usd)).max(0.0) / f64::from(usd_per_day);
            let left = SignedDuration::try_from_secs_f64((days * 86_400.0).round()).ok()?;
            now.checked_add(left).ok().filter(|at| window.end.is_none_or(|end| *at < end))
        });
        Some(Forecast { usd_per_day, rubrics, runs_out_at })
    }
}
