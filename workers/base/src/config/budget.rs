//! The `[[budgets]]` of the config.

use std::{collections::BTreeMap, time::Duration};

use juror_core::{
    Budget, Cap, Lane, Period, Scope, Usd, WhenExhausted,
    limits::{NAME_RULE, is_name},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::JudgeConfig;

/// A cap on judge calls. It needs at least one of `usd`, `tokens` and `calls`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetConfig {
    /// The ledger keeps its spend under this name.
    name: String,
    usd: Option<Usd>,
    /// Input and output tokens together.
    tokens: Option<u64>,
    /// Calls to a judge.
    calls: Option<u64>,
    per: Period,
    #[serde(default)]
    when_exhausted: WhenExhausted,
    /// The age at which a deferred job is skipped. Defaults to 48.
    defer_hours: Option<f64>,
    /// Sample live traffic so that the budget lasts its window.
    #[serde(default)]
    pace: bool,
    /// Count only this rubric's calls.
    rubric: Option<String>,
    /// Count only this judge's calls.
    judge: Option<String>,
    /// Count only this lane's calls.
    lane: Option<Lane>,
    /// `tag:NAME` makes it a cap of this size for each value of that tag.
    each: Option<String>,
    /// With `each`, other dollar caps for single values.
    #[serde(default)]
    overrides: BTreeMap<String, Usd>,
}

/// Validates the `[[budgets]]`. The whole budgets come first, and then the split ones.
pub(super) fn check(
    entries: Vec<BudgetConfig>,
    judges: &BTreeMap<String, JudgeConfig>,
) -> Result<Vec<Budget>, String> {
    let mut budgets = Vec::<Budget>::new();
    for entry in entries {
        if budgets.iter().any(|budget| budget.name == entry.name) {
            return Err(format!("two are named `{}`", entry.name));
        }
        budgets.push(entry.checked(judges)?);
    }
    // Each new value gets a new cap, so a split budget alone does not bound the bill.
    for split in budgets.iter().filter(|budget| budget.is_split()) {
        if !budgets.iter().any(|whole| !whole.is_split() && whole.scope.includes(&split.scope)) {
            return Err(format!(
                "`{}` gives each new value a new cap, so it does not bound the bill; add a budget \
                 without `each` that covers the same calls",
                split.name
            ));
        }
    }
    budgets.sort_by_key(Budget::is_split);
    Ok(budgets)
}

impl BudgetConfig {
    fn checked(self, judges: &BTreeMap<String, JudgeConfig>) -> Result<Budget, String> {
        let Self { name, when_exhausted, rubric, judge, lane, pace, .. } = self;
        let cap = Cap { usd: self.usd, tokens: self.tokens, calls: self.calls };
        if !is_name(&name) {
            return Err(format!("`{name}` is not a name: {NAME_RULE}"));
        }
        if cap == Cap::default() {
            return Err(format!("`{name}` caps nothing; give it `usd`, `tokens` or `calls`"));
        }
        if let Some(judge) = judge.as_ref().filter(|judge| !judges.contains_key(*judge)) {
            return Err(format!("`{name}` is for the judge `{judge}`, which is not configured"));
        }
        if let Some(rubric) = rubric.as_ref().filter(|rubric| !is_name(rubric)) {
            return Err(format!("`{name}` is for `{rubric}`; name a rubric, without a version"));
        }
        if pace && (self.per == Period::Total || lane.is_some_and(|lane| lane != Lane::Live)) {
            return Err(format!(
                "`{name}`: `pace` spreads live traffic over an hour, a day or a month"
            ));
        }
        let scope = Scope { rubric, judge, lane };
        let mut budget =
            Budget { when_exhausted, scope, pace, ..Budget::new(&name, cap, self.per) };
        if let Some(hours) = self.defer_hours {
            if when_exhausted != WhenExhausted::Defer {
                return Err(format!("`{name}`: `defer_hours` needs `when_exhausted = \"defer\"`"));
            }
            budget.longest_deferral = Duration::try_from_secs_f64(hours * 3600.0)
                .map_err(|_| format!("`{name}`: `defer_hours` must be a number from 0 up"))?;
        }
        if let Some(each) = &self.each {
            let tag = each.trim().strip_prefix("tag:").unwrap_or_default().trim();
            if tag.is_empty() {
                return Err(format!("`{name}`: write `each` like \"tag:tenant\""));
            }
            if pace {
                return Err(format!("`{name}`: a budget with `each` cannot be paced"));
            }
            budget.each = Some(tag.to_owned());
        } else if !self.overrides.is_empty() {
            return Err(format!("`{name}`: `overrides` needs `each`"));
        }
        Ok(Budget { overrides: self.overrides.into(), ..budget })
    }
}
