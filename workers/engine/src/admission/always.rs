//! The money for jobs that only a rule's `always` brings in.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use juror_core::{Budget, Lane, Rubric};
use juror_store::StoreError;

use super::Admission;

/// No job is brought in once this much of a share is taken. The rest is for those under way.
const NEARLY_ALL: f64 = 0.9;

impl Admission {
    pub fn paces(&self) -> bool {
        !self.paced.is_empty()
    }

    /// Whether the budgets of a job with these tags can take it in addition to the random sample.
    /// A whole budget keeps an account of its half for that. A customer's has room until half of it
    /// is spent, on anything.
    pub async fn has_room_for_always(
        &self,
        rubric: &Rubric,
        tags: &BTreeMap<String, String>,
    ) -> Result<bool, StoreError> {
        let is_a_customers = |budget: &Budget| Budget::value_of(&budget.name).is_some();
        let mut accounts = Vec::new();
        for judge in rubric.judges() {
            let budgets = self.budgets_for(rubric.name(), judge, Lane::Live, tags);
            let account =
                |it: &Budget| if is_a_customers(it) { it.clone() } else { it.share_for_always() };
            accounts.extend(budgets.iter().map(account));
        }
        accounts.sort_by(|a, b| a.name.cmp(&b.name));
        accounts.dedup_by(|a, b| a.name == b.name);
        if accounts.is_empty() {
            return Ok(true);
        }
        let full = self.store.ledger.peek(&accounts).await?.into_iter().find(|status| {
            let taken = status.budget.cap.share(status.account.spent + status.account.held);
            taken >= if is_a_customers(&status.budget) { NEARLY_ALL / 2.0 } else { NEARLY_ALL }
        });
        if let Some(status) = &full
            && self.told_of_always_at.fetch_max(status.now.as_second() / 3600, Relaxed)
                < status.now.as_second() / 3600
        {
            tracing::warn!(
                "the budget `{}` has no more room for a rule's `always`, so its slices are now sampled like the rest",
                Budget::base_name(&status.budget.name)
            );
        }
        Ok(full.is_none())
    }
}
