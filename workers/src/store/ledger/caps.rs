//! Which budgets bind a call, and at what cap, when the fleet's configs and an operator differ.

use std::collections::HashMap;

use jiff::Timestamp;
use juror_core::{Budget, Usd};

use super::Claim;
use crate::store::{Result, session::Session, sql::Sql};

pub(super) struct Caps {
    /// From the configs of the members.
    pub(super) budgets: Vec<Budget>,
    overrides: HashMap<String, Usd>,
}

impl Caps {
    /// Counts the members that were seen at `since` or later.
    pub(super) async fn load(session: &mut Session, since: Timestamp) -> Result<Self> {
        let mut budgets = Vec::new();
        let sql = Sql::new("SELECT DISTINCT budgets FROM members WHERE seen_at >= $1 ORDER BY 1");
        for (json,) in session.rows::<(String,)>(sql.bind(since)).await? {
            budgets.extend(serde_json::from_str::<Vec<Budget>>(&json)?);
        }
        let sql = Sql::new("SELECT budget, nanos FROM budget_overrides");
        let overrides = session.rows::<(String, i64)>(sql).await?.into_iter();
        let overrides = overrides.map(|(name, nanos)| (name, Usd::from_nanos(nanos as u64)));
        Ok(Self { budgets, overrides: overrides.collect() })
    }

    /// The budgets that a claim is held in.
    pub(super) fn on(&self, Claim { budgets, line, judge, lane, .. }: &Claim) -> Vec<Budget> {
        self.binding(budgets, |budget| budget.scope.covers(&line.rubric, judge, *lane))
    }

    /// `own`, and then the members' other budgets that `apply`, each with the cap that is in force.
    pub(super) fn binding(&self, own: &[Budget], apply: impl Fn(&Budget) -> bool) -> Vec<Budget> {
        let mut binding = own.to_vec();
        for budget in self.budgets.iter().filter(|budget| apply(budget)) {
            if !binding.iter().any(|known| known.shares_account_with(budget)) {
                binding.push(budget.clone());
            }
        }
        for budget in &mut binding {
            let twins = self.budgets.iter().filter(|other| other.shares_account_with(budget));
            budget.cap = twins.fold(budget.cap, |cap, twin| cap.lowest(twin.cap));
            budget.cap.usd = self.override_of(budget).or(budget.cap.usd);
        }
        binding
    }

    pub(super) fn override_of(&self, budget: &Budget) -> Option<Usd> {
        self.overrides.get(&budget.name).copied()
    }
}
