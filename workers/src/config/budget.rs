//! The `[[budgets]]` of the config.

use std::{collections::BTreeMap, time::Duration};

use juror_core::{
    Budget, Cap, Lane, Period, Scope, Usd, WhenExhausted,
    limits::{NAME_RULE, is_name},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::JudgeConfig;
use crate::model::SplitBudget;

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

pub(super) fn check(
    entries: Vec<BudgetConfig>,
    judges: &BTreeMap<String, JudgeConfig>,
) -> Result<(Vec<Budget>, Vec<SplitBudget>), String> {
    let (mut budgets, mut split) = (Vec::<Budget>::new(), Vec::<SplitBudget>::new());
    for entry in entries {
        let BudgetConfig { name, when_exhausted, rubric, judge, lane, pace, .. } = entry;
        let cap = Cap { usd: entry.usd, tokens: entry.tokens, calls: entry.calls };
        if !is_name(&name) {
            return Err(format!("`{name}` is not a name: {NAME_RULE}"));
        }
        if budgets.iter().chain(split.iter().map(|it| &it.budget)).any(|budget| budget.name == name)
        {
            return Err(format!("two are named `{name}`"));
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
        if pace && (entry.per == Period::Total || lane.is_some_and(|lane| lane != Lane::Live)) {
            return Err(format!(
                "`{name}`: `pace` spreads live traffic over an hour, a day or a month"
            ));
        }
        let scope = Scope { rubric, judge, lane };
        let mut budget =
            Budget { when_exhausted, scope, pace, ..Budget::new(&name, cap, entry.per) };
        if let Some(hours) = entry.defer_hours {
            if when_exhausted != WhenExhausted::Defer {
                return Err(format!("`{name}`: `defer_hours` needs `when_exhausted = \"defer\"`"));
            }
            budget.longest_deferral = Duration::try_from_secs_f64(hours * 3600.0)
                .map_err(|_| format!("`{name}`: `defer_hours` must be a number from 0 up"))?;
        }
        let tag = entry.each.as_deref().map(|each| {
            each.trim().strip_prefix("tag:").map(str::trim).filter(|it| !it.is_empty())
        });
        match tag {
            None if entry.overrides.is_empty() => budgets.push(budget),
            None => return Err(format!("`{name}`: `overrides` needs `each`")),
            Some(None) => return Err(format!("`{name}`: write `each` like \"tag:tenant\"")),
            Some(_) if pace => {
                return Err(format!("`{name}`: a budget with `each` cannot be paced"));
            }
            Some(Some(tag)) => {
                split.push(SplitBudget { budget, tag: tag.to_owned(), overrides: entry.overrides })
            }
        }
    }
    Ok((budgets, split))
}
