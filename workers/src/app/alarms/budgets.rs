//! `budget`: one that is exhausted, or on course to be.

use std::collections::BTreeMap;

use juror_core::{Account, Amount, Fit, WhenExhausted};
use serde::{Deserialize, Serialize};

use super::at;
use crate::{
    config::Config,
    model::{Alarm, AlarmKind, Evidence, Result, SplitBudget, Vitals, counted},
    report::percent,
    store::{BudgetStatus, Store},
};

/// The share of its cap at which a budget is exhausted, even if it has refused nothing.
pub const EXHAUSTED: f64 = 0.99;
/// Traffic is uneven, so there is no forecast before this share is spent.
const EARLIEST_FORECAST: f64 = 0.5;
/// How far the spend must be ahead of the time.
const AHEAD: f64 = 1.1;
const MOST_VALUES: usize = 100;
const VALUES_NAMED: usize = 5;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Budgets {
    /// By budget, a call that it refused and still has no room for. A call must fit whole, so a
    /// small cap is exhausted well short of its end.
    refused: BTreeMap<String, Amount>,
}

/// That of the alarm for its being exhausted.
pub fn budget_subject(name: &str) -> String {
    format!("budget {name}")
}

impl Budgets {
    pub(super) async fn alarms(
        &mut self,
        store: &Store,
        config: &Config,
        workers: &[Vitals],
        open: &[Alarm],
    ) -> Result<Vec<Alarm>> {
        let mut refused = std::mem::take(&mut self.refused);
        for (name, needed) in workers.iter().flat_map(|worker| &worker.refusals) {
            if refused.len() < MOST_VALUES || SplitBudget::parts(name).1.is_none() {
                refused.insert(name.clone(), *needed);
            }
        }
        let split_of = |name: &str| config.split_budgets.iter().find(|it| it.budget.name == name);
        let values = refused.keys().filter_map(|name| {
            let (own, value) = SplitBudget::parts(name);
            Some(split_of(own)?.for_value(value?))
        });
        let budgets = Vec::from_iter(config.budgets.iter().cloned().chain(values));
        let (mut alarms, mut by_split) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let statuses = store.ledger.peek(&budgets).await?;
        for status in &statuses {
            let name = &status.budget.name;
            let needed = refused.get(name).filter(|needed| still_refuses(status, **needed));
            self.refused.extend(needed.map(|needed| (name.clone(), *needed)));
            let is_exhausted =
                needed.is_some() || status.budget.cap.share(status.account.spent) >= EXHAUSTED;
            match SplitBudget::parts(name) {
                (own, Some(_)) if is_exhausted => by_split.entry(own).or_default().push(status),
                (_, Some(_)) => {}
                (_, None) => {
                    alarms.extend(is_exhausted.then(|| exhausted(status)));
                    alarms.extend(forecast(status, is_exhausted, open));
                }
            }
        }
        let of_values =
            |(name, values): (&str, Vec<_>)| Some(values_exhausted(split_of(name)?, &values));
        alarms.extend(by_split.into_iter().filter_map(of_values));
        Ok(alarms)
    }
}

/// A call that is larger than the whole cap says nothing of a budget that pays for others.
fn still_refuses(BudgetStatus { budget, account, .. }: &BudgetStatus, needed: Amount) -> bool {
    match (Account { held: Amount::default(), ..*account }).fit(needed, &budget.cap) {
        Fit::NextWindow => true,
        Fit::Never => {
            account.spent.calls == 0 || budget.cap.share(account.spent) >= EARLIEST_FORECAST
        }
        Fit::Now | Fit::AfterSettling => false,
    }
}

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

/// Once raised, it stays for as long as the spend is ahead of the time.
fn forecast(status: &BudgetStatus, is_exhausted: bool, open: &[Alarm]) -> Option<Alarm> {
    let BudgetStatus { budget, account, window, now, .. } = status;
    let (end, elapsed) = (window.end?, now.duration_since(window.start));
    let gone = elapsed.div_duration_f64(end.duration_since(window.start));
    let (used, subject) =
        (budget.cap.share(account.spent), format!("forecast for {}", budget.name));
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

fn values_exhausted(
    SplitBudget { budget, tag, .. }: &SplitBudget,
    values: &[&BudgetStatus],
) -> Alarm {
    let value =
        |it: &&BudgetStatus| SplitBudget::parts(&it.budget.name).1.unwrap_or_default().to_owned();
    let (name, named) = (&budget.name, Vec::from_iter(values.iter().take(VALUES_NAMED).map(value)));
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
            samples: Vec::new(),
        }),
        ..Alarm::new(AlarmKind::Budget, budget_subject(name), values[0].now)
    }
}
