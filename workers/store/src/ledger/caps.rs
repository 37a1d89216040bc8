//! Which budgets bind a call, and at what cap. Members' configs may differ, so the lowest cap that
//! any of them has is in force, unless an operator has overridden the dollar cap.

use std::{borrow::Cow, collections::HashMap};

use jiff::Timestamp;
use juror_core::{Budget, Usd};

use super::{Claim, standing::Standing};
use crate::{
    Result,
    session::Session,
    sql::{MOST_KEYS, Sql},
};

/// The fleet's budgets and the operators' overrides, as one transaction sees them.
#[derive(Default)]
pub(super) struct Caps {
    /// The whole budgets of the members' configs. One name may appear with several caps.
    pub(super) whole: Vec<Budget>,
    /// The split budgets of the members' configs.
    pub(super) split: Vec<Budget>,
    /// The dollar caps from `juror budget set`, by budget name. Those of single values are here
    /// only once they have been read.
    pub(super) overrides: HashMap<String, Usd>,
    /// Whether any single value has such a cap. There may be too many to read for each hold.
    pub(super) has_value_overrides: bool,
}

impl Caps {
    /// Reads the budgets of the members that were seen at `since` or later, and the overrides that
    /// apply to `own`.
    pub(super) async fn load(
        session: &mut Session,
        since: Timestamp,
        own: &[Budget],
    ) -> Result<Self> {
        let mut caps = Standing::read(session, None, since, 0, &[]).await?.caps;
        caps.read_overrides(session, own.iter().map(|budget| budget.name.clone()).collect())
            .await?;
        Ok(caps)
    }

    pub(super) async fn read_all_overrides(&mut self, session: &mut Session) -> Result<()> {
        let rows = session.rows(Sql::new("SELECT budget, nanos FROM budget_overrides")).await?;
        self.add_overrides(rows);
        Ok(())
    }

    /// Reads the overrides of the values that these claims are for.
    pub(super) async fn read_overrides_on(
        &mut self,
        session: &mut Session,
        claims: &[&Claim],
    ) -> Result<()> {
        if !self.has_value_overrides {
            return Ok(());
        }
        let names =
            claims.iter().flat_map(|claim| self.on(claim)).map(|budget| budget.name).collect();
        self.read_overrides(session, names).await
    }

    async fn read_overrides(
        &mut self,
        session: &mut Session,
        mut names: Vec<String>,
    ) -> Result<()> {
        names.retain(|name| self.has_value_overrides && Budget::value_of(name).is_some());
        names.sort_unstable();
        names.dedup();
        for some in names.chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT budget, nanos FROM budget_overrides WHERE budget");
            let rows = session.rows(sql.among(some, |name| name)).await?;
            self.add_overrides(rows);
        }
        Ok(())
    }

    fn add_overrides(&mut self, rows: Vec<(String, i64)>) {
        self.overrides
            .extend(rows.into_iter().map(|(name, nanos)| (name, Usd::from_nanos(nanos as u64))));
    }

    /// The budgets that a claim is held in, each with the cap that is in force.
    pub(super) fn on(&self, claim: &Claim) -> Vec<Budget> {
        let applies =
            |budget: &Budget| budget.scope.covers(&claim.line.rubric, &claim.judge, claim.lane);
        self.binding_among(&claim.budgets, self.configured(claim), applies)
    }

    /// The members' budgets as configured, with each split budget resolved by the claim's tags.
    pub(super) fn configured(&self, claim: &Claim) -> Cow<'_, [Budget]> {
        let mut all = Cow::from(&self.whole);
        self.split.iter().for_each(|split| all.to_mut().push(split.for_tags(&claim.tags)));
        all
    }

    /// The budget of one value of the split budget `own`, with the cap that is in force.
    pub(super) fn for_value(&self, own: &Budget, value: &str) -> Budget {
        // Members may give the same value different caps.
        let twins = self.split.iter().map(|split| split.for_value(value));
        self.binding_among(&[own.for_value(value)], twins.collect(), |_| false).swap_remove(0)
    }

    /// `own`, and then the members' other whole budgets that `apply`, each with the cap that is in
    /// force.
    pub(super) fn binding(&self, own: &[Budget], apply: impl Fn(&Budget) -> bool) -> Vec<Budget> {
        self.binding_among(own, Cow::from(&self.whole), apply)
    }

    fn binding_among(
        &self,
        own: &[Budget],
        others: Cow<'_, [Budget]>,
        apply: impl Fn(&Budget) -> bool,
    ) -> Vec<Budget> {
        let mut binding = own.to_vec();
        for budget in others.iter().filter(|budget| apply(budget)) {
            if !binding.iter().any(|known| known.shares_account_with(budget)) {
                binding.push(budget.clone());
            }
        }
        for budget in &mut binding {
            let twins = others.iter().filter(|other| other.shares_account_with(budget));
            budget.cap = twins.fold(budget.cap, |cap, twin| cap.lowest(twin.cap));
            budget.cap.usd = self.override_of(budget).or(budget.cap.usd);
        }
        binding
    }

    /// The dollar cap that an operator set for a budget. A cap set for a split budget holds for
    /// each value that has none of its own.
    pub(super) fn override_of(&self, budget: &Budget) -> Option<Usd> {
        let of_all = || self.overrides.get(Budget::base_name(&budget.name));
        self.overrides.get(&budget.name).or_else(of_all).copied()
    }
}
