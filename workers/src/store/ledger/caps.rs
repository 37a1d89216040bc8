//! Which budgets bind a call, and at what cap, when the fleet's configs and an operator differ.

use std::{borrow::Cow, collections::HashMap};

use jiff::Timestamp;
use juror_core::{Budget, Usd};

use super::{Claim, standing::Standing};
use crate::{
    model::SplitBudget,
    store::{Result, session::Session},
};

#[derive(Default)]
pub(super) struct Caps {
    /// From the configs of the members.
    pub(super) budgets: Vec<Budget>,
    pub(super) split: Vec<SplitBudget>,
    pub(super) overrides: HashMap<String, Usd>,
}

impl Caps {
    /// Counts the members that were seen at `since` or later.
    pub(super) async fn load(session: &mut Session, since: Timestamp) -> Result<Self> {
        Ok(Standing::read(session, None, since, 0, &[]).await?.caps)
    }

    /// The budgets that a claim is held in.
    pub(super) fn on(&self, claim: &Claim) -> Vec<Budget> {
        let applies =
            |budget: &Budget| budget.scope.covers(&claim.line.rubric, &claim.judge, claim.lane);
        self.binding_among(&claim.budgets, self.configured(claim), applies)
    }

    /// The members' budgets, with those of the claim's tags.
    pub(super) fn configured(&self, claim: &Claim) -> Cow<'_, [Budget]> {
        let mut all = Cow::from(&self.budgets);
        self.split.iter().for_each(|split| all.to_mut().push(split.for_tags(&claim.tags)));
        all
    }

    /// One value's budget, with the cap that is in force.
    pub(super) fn for_value(&self, own: &SplitBudget, value: &str) -> Budget {
        let twins = self.split.iter().map(|split| split.for_value(value));
        self.binding_among(&[own.for_value(value)], twins.collect(), |_| false).swap_remove(0)
    }

    /// `own`, and then the members' other budgets that `apply`, each with the cap that is in force.
    pub(super) fn binding(&self, own: &[Budget], apply: impl Fn(&Budget) -> bool) -> Vec<Budget> {
        self.binding_among(own, Cow::from(&self.budgets), apply)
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

    /// One for a split budget holds for each value that has none of its own.
    pub(super) fn override_of(&self, budget: &Budget) -> Option<Usd> {
        let of_all = || self.overrides.get(SplitBudget::parts(&budget.name).0);
        self.overrides.get(&budget.name).or_else(of_all).copied()
    }
}
