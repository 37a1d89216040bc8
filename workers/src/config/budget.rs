//! The `[[budgets]]` of the config.

use std::collections::BTreeMap;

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
    name: String,
    usd: Option<Usd>,
    tokens: Option<u64>,
    calls: Option<u64>,
    per: Period,
    #[serde(default)]
    when_exhausted: WhenExhausted,
    /// Count only this rubric's calls.
    rubric: Option<String>,
    /// Count only this judge's calls.
    judge: Option<String>,
    /// Count only this lane's calls.
    lane: Option<Lane>,
}

pub(super) fn check(
    entries: Vec<BudgetConfig>,
    judges: &BTreeMap<String, JudgeConfig>,
) -> Result<Vec<Budget>, String> {
    let mut budgets: Vec<Budget> = Vec::new();
    for BudgetConfig { name, usd, tokens, calls, per, when_exhausted, rubric, judge, lane } in
        entries
    {
        let cap = Cap { usd, tokens, calls };
        if !is_name(&name) {
            return Err(format!("`{name}` is not a name: {NAME_RULE}"));
        }
        if budgets.iter().any(|budget| budget.name == name) {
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
        budgets.push(Budget {
            name,
            cap,
            per,
            when_exhausted,
            scope: Scope { rubric, judge, lane },
        });
    }
    Ok(budgets)
}
