//! The rows that `juror budget` and the API show: each budget in its current window.

use std::cmp::Reverse;

use jiff::Timestamp;
use juror_core::{Account, Budget, Period, Scope, Usd, WhenExhausted};
use juror_store::{BudgetStatus, CostKey, Saved, SplitStatus};
use serde::Serialize;

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Budget")]
pub struct Row {
    pub name: String,
    pub per: Period,
    pub limit_usd: Option<Usd>,
    /// Whether `juror budget set` chose it.
    pub limit_is_override: bool,
    /// Presumed spend included.
    pub spent_usd: Usd,
    pub presumed_usd: Usd,
    pub held_usd: Usd,
    /// What `juror budget adjust` has added to the spend in this window, less what it has taken.
    pub adjusted_usd: f64,
    pub adjusted_tokens: i64,
    pub adjusted_calls: i64,
    pub limit_tokens: Option<u64>,
    pub spent_tokens: u64,
    pub held_tokens: u64,
    pub limit_calls: Option<u64>,
    pub spent_calls: u64,
    pub held_calls: u64,
    pub resets_at: Option<Timestamp>,
    pub resets_in_seconds: Option<i64>,
    pub when_exhausted: WhenExhausted,
    pub scope: Scope,
    /// What this window would have cost more without each.
    pub saved_usd: Saved,
    pub breakdown: Vec<Part>,
    /// Null until there has been ten minutes of live traffic that the budget covers.
    pub forecast: Option<super::Forecast>,
    /// For a budget with `each`. The limits are then those of one value, and the amounts those of all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<String>,
    /// For such a budget, the values that have spent or have a cap of their own, the dearest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<ValueRow>>,
    #[serde(skip)]
    pub cap: String,
    #[serde(skip)]
    pub adjusted: Option<String>,
}

/// One value of a tag. Jobs without the tag have the empty one.
#[derive(Serialize, schemars::JsonSchema)]
pub struct ValueRow {
    pub value: String,
    pub limit_usd: Option<Usd>,
    pub spent_usd: Usd,
    pub presumed_usd: Usd,
    pub held_usd: Usd,
    pub spent_tokens: u64,
    pub spent_calls: u64,
}

/// The row of a split budget, whose amounts are the sums over its values.
pub(super) fn split_row(SplitStatus { tag, mut each, values }: SplitStatus) -> Row {
    each.account = values.iter().fold(Account::default(), |sum, value| sum + value.account);
    let value_row = |BudgetStatus { budget, account, .. }: &BudgetStatus| ValueRow {
        value: Budget::value_of(&budget.name).unwrap_or_default().to_owned(),
        limit_usd: budget.cap.usd,
        spent_usd: account.spent.usd,
        presumed_usd: account.presumed,
        held_usd: account.held.usd,
        spent_tokens: account.spent.tokens,
        spent_calls: account.spent.calls,
    };
    let whole = row(&each);
    let mut values = Vec::from_iter(values.iter().map(value_row));
    values.sort_by_key(|value| Reverse(value.spent_usd));
    Row {
        cap: format!("{} for each {tag}", whole.cap),
        each: Some(format!("tag:{tag}")),
        values: Some(values),
        ..whole
    }
}

/// What one version of one rubric took, on one model.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "BudgetPart")]
pub struct Part {
    pub rubric: Option<String>,
    pub version: Option<u32>,
    pub model: Option<String>,
    pub spent_usd: Usd,
    pub presumed_usd: Usd,
    pub held_usd: Usd,
    pub spent_tokens: u64,
    pub spent_calls: u64,
}

pub(super) fn row(
    BudgetStatus { budget, overridden, window, now, account, lines, adjusted }: &BudgetStatus,
) -> Row {
    let [nanos, adjusted_tokens, adjusted_calls] = adjusted.0;
    let used = lines.iter().filter(|(_, account)| *account != Account::default());
    let mut breakdown: Vec<_> = used.map(part).collect();
    breakdown.sort_by_key(|part| Reverse(part.spent_usd));
    Row {
        name: budget.name.clone(),
        per: budget.per,
        limit_usd: budget.cap.usd,
        limit_is_override: *overridden,
        spent_usd: account.spent.usd,
        presumed_usd: account.presumed,
        held_usd: account.held.usd,
        adjusted_usd: nanos as f64 / 1e9,
        adjusted_tokens,
        adjusted_calls,
        limit_tokens: budget.cap.tokens,
        spent_tokens: account.spent.tokens,
        held_tokens: account.held.tokens,
        limit_calls: budget.cap.calls,
        spent_calls: account.spent.calls,
        held_calls: account.held.calls,
        resets_at: window.end,
        resets_in_seconds: window.end.map(|end| end.as_second() - now.as_second()),
        when_exhausted: budget.when_exhausted,
        scope: budget.scope.clone(),
        each: None,
        values: None,
        saved_usd: Saved::default(),
        breakdown,
        forecast: None,
        adjusted: (!adjusted.is_zero()).then(|| adjusted.to_string()),
        cap: format!("{}{}", budget.cap, if *overridden { " (override)" } else { "" }),
    }
}

fn part((line, account): &(Option<CostKey>, Account)) -> Part {
    Part {
        rubric: line.as_ref().map(|line| line.rubric.clone()),
        version: line.as_ref().map(|line| line.version),
        model: line.as_ref().map(|line| line.model.clone()),
        spent_usd: account.spent.usd,
        presumed_usd: account.presumed,
        held_usd: account.held.usd,
        spent_tokens: account.spent.tokens,
        spent_calls: account.spent.calls,
    }
}
