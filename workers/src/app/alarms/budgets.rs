//! The `budget` alarms, for a budget that is exhausted or on course to be.

use std::collections::BTreeMap;

use juror_analysis::report::percent;
use juror_base::{
    config::Config,
    model::{Alarm, AlarmKind, Evidence, Result, Vitals, counted},
};
use juror_core::{Account, Amount, Budget, Fit, WhenExhausted};
use juror_store::{BudgetStatus, Store};
use serde::{Deserialize, Serialize};

use super::at;

/// The share of its cap at which a budget is exhausted, even if it has refused nothing.
pub const EXHAUSTED: f64 = 0.99;
/// Traffic is uneven, so there is no forecast before this share is spent.
const EARLIEST_FORECAST: f64 = 0.5;
/// A forecast is raised once the share of the cap that is spent is this many times the share of the
/// window that has passed.
const AHEAD: f64 = 1.1;
const MOST_VALUES: usize = 100;
const VALUES_NAMED: usize = 5;

/// What the budget alarms remember from one check to the next.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Budgets {
    /// For each whole budget, a call that it refused and still has no room for. A call's worst case
    /// must fit whole, so a small budget can be exhausted with much of its cap unspent.
    refused: BTreeMap<String, Amount>,
}

/// The subject of the alarm for an exhausted budget.
pub fn budget_subject(name: &str) -> String {
    format!("budget {name}")
}

impl Budgets {
    /// The budget alarms that hold now. `open` are the alarms that are already raised.
    pub(super) async fn alarms(
        &mut self,
        store: &Store,
        config: &Config,
        workers: &[Vitals],
        open: &[Alarm],
    ) -> Result<Vec<Alarm>> {
        // Gather the refusals: whole budgets' from the last check and the heartbeats, and single
        // values' from the ledger.
        let mut refused = std::mem::take(&mut self.refused);
        refused.extend(workers.iter().flat_map(|worker| worker.refusals.clone()));
        refused.retain(|name, _| Budget::value_of(name).is_none());
        if config.budgets.iter().any(Budget::is_split) {
            refused.extend(store.ledger.refused_values(MOST_VALUES).await?);
        }
        // Check every whole budget, and the values that have been refused.
        let values = refused.keys().filter_map(|name| {
            Some(config.split_budget(Budget::base_name(name))?.for_value(Budget::value_of(name)?))
        });
        let budgets = Vec::from_iter(config.whole_budgets().cloned().chain(values));
        let mut alarms = Vec::new();
        let mut by_split = BTreeMap::<_, Vec<_>>::new();
        let statuses = store.ledger.peek(&budgets).await?;
        for status in &statuses {
            let name = &status.budget.name;
            let needed = refused.get(name).filter(|needed| still_refuses(status, **needed));
            let is_exhausted =
                needed.is_some() || status.budget.cap.share(status.account.spent) >= EXHAUSTED;
            if Budget::value_of(name).is_none() {
                self.refused.extend(needed.map(|needed| (name.clone(), *needed)));
                alarms.extend(is_exhausted.then(|| exhausted(status)));
                alarms.extend(forecast(status, is_exhausted, open));
            } else if is_exhausted {
                by_split.entry(Budget::base_name(name)).or_default().push(status);
            }
        }
        // A split budget gets one alarm for all of its exhausted values.
        let of_values = |(name, values): (&str, Vec<_>)| {
            Some(values_exhausted(config.split_budget(name)?, &values))
        };
        alarms.extend(by_split.into_iter().filter_map(of_values));
        Ok(alarms)
    }
}

/// Whether spend alone keeps out a call that needs this much. A call that is larger than the whole
/// cap counts only if the budget has paid for nothing or is half spent, since it may be a lone
/// giant.
fn still_refuses(BudgetStatus { budget, account, .. }: &BudgetStatus, needed: Amount) -> bool {
    match (Account { held: Amount::default(), ..*account }).fit(needed, &budget.cap) {
        Fit::NextWindow => true,
        Fit::Never => {
            account.spent.calls == 0 || budget.cap.share(account.spent) >= EARLIEST_FORECAST
        }
        Fit::Now | Fit::AfterSettling => false,
    }
}

/// What happens to the jobs of an exhausted budget, in words.
fn consequence(BudgetStatus { budget, window, .. }: &BudgetStatus) -> String {
    let fate = if budget.when_exhausted == WhenExhausted::Defer { "wait" } else { "are skipped" };
    let until = window.end.map_or("its cap is raised".to_owned(), at);
    format!("jobs {fate} until {until}")
}

fn exhausted(status @ BudgetStatus { budget, account, now, .. }: &BudgetStatus) -> Alarm {
    let name = &budget.name;
    Alarm {
        rubric: budget.scope.rubric.clone(),
        summary: format!(
            "The budget `{name}` ({}) is exhausted, with {} spent, so {}.",
            budget.cap,
            account.spent.usd,
            consequence(status)
        ),
        advice: format!(
            "`juror budget set {name} USD` raises it, and `juror retry --status skipped` scores what was skipped."
        ),
        ..Alarm::new(AlarmKind::Budget, budget_subject(name), *now)
    }
}

/// The alarm for a budget that will run out before it resets. Once raised, it stays for as long as
/// the spend is ahead of the time, or the budget is exhausted.
fn forecast(status: &BudgetStatus, is_exhausted: bool, open: &[Alarm]) -> Option<Alarm> {
    let BudgetStatus { budget, account, window, now, .. } = status;
    let end = window.end?;
    let elapsed = now.duration_since(window.start);
    let gone = elapsed.div_duration_f64(end.duration_since(window.start));
    let used = budget.cap.share(account.spent);
    let subject = format!("forecast for {}", budget.name);
    let is_open = open.iter().any(|alarm| alarm.is_about(AlarmKind::Budget, &subject));
    let ahead = if is_open { 1.0 } else { AHEAD };
    let holds = used >= EARLIEST_FORECAST && used > gone * ahead && !budget.pace;
    (if is_exhausted { is_open } else { holds }).then(|| Alarm {
        rubric: budget.scope.rubric.clone(),
        summary: format!(
            "The budget `{}` ({}) is {} spent. At this rate it runs out at {}, and it resets at {}.",
            budget.name,
            budget.cap,
            percent(used),
            at(window.start + elapsed.div_f64(used.max(EARLIEST_FORECAST))),
            at(end)
        ),
        advice: "Lower a rule's `sample`, set `pace = true`, or raise the cap.".to_owned(),
        ..Alarm::new(AlarmKind::Budget, subject, *now)
    })
}

/// The alarm for a split budget. `values` are its exhausted values, of which there is at least one.
fn values_exhausted(budget: &Budget, values: &[&BudgetStatus]) -> Alarm {
    let name = &budget.name;
    let tag = budget.each.clone().unwrap_or_default();
    let value = |status: &&BudgetStatus| {
        Budget::value_of(&status.budget.name).unwrap_or_default().to_owned()
    };
    let named = Vec::from_iter(values.iter().take(VALUES_NAMED).map(value));
    Alarm {
        rubric: budget.scope.rubric.clone(),
        summary: format!(
            "The budget `{name}` is exhausted for {} of `{tag}`, whose {}.",
            counted(values.len() as u64, "value"),
            consequence(values[0])
        ),
        advice: format!(
            "`juror budget` shows each, and `juror budget set {name}=VALUE USD` raises one."
        ),
        evidence: Some(Evidence {
            text: Some(format!("Among them: {named:?}.")),
            tags: named.into_iter().map(|value| (tag.clone(), value)).collect(),
            ..Evidence::default()
        }),
        ..Alarm::new(AlarmKind::Budget, budget_subject(name), values[0].now)
    }
}
