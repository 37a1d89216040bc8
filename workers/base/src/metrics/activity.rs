//! What this process has lately seen, for its heartbeat and its pages. None of it is a Prometheus
//! series.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use juror_core::{Amount, Budget};
use parking_lot::{Mutex, MutexGuard};

use crate::model::Vitals;

/// How long a refusal stays in the heartbeat. A budget's refusals are logged at most this often.
const LATELY: Duration = Duration::from_secs(60);
/// A tag may have any number of values, so past this many refusals only whole budgets are added.
const MOST_REFUSALS: usize = 100;

/// The number of waiting messages, by kind of queue.
pub type QueueDepths = Vec<(String, u32)>;

#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rules: BTreeSet<String>,
    refusals: BTreeMap<String, Refusal>,
    failing_sinks: BTreeMap<String, String>,
    refused_config: Option<String>,
    queues: Option<QueueDepths>,
}

/// A call that a budget had no room for.
struct Refusal {
    needed: Amount,
    at: Instant,
}

impl Activity {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn rule_matched(&self, rule: &str) {
        let rules = &mut self.state().rules;
        if !rules.contains(rule) {
            rules.insert(rule.to_owned());
        }
    }

    /// The names of the rules that have matched since the last call.
    pub fn take_rules(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.state().rules)
    }

    /// Remembers that a budget had no room for a call, and warns if that is news.
    pub(super) fn refused(&self, budget: &str, needed: Amount) {
        let name = Budget::base_name(budget);
        let value = Budget::value_of(budget);
        let refusals = &mut self.state().refusals;
        if refusals.contains_key(budget) || (value.is_some() && refusals.len() >= MOST_REFUSALS) {
            return;
        }
        if !refusals.keys().any(|known| Budget::base_name(known) == name) {
            let whose = if value.is_some() { " for one of its values" } else { "" };
            tracing::warn!(
                "the budget `{name}` is exhausted{whose}; `juror budget` shows its spend"
            );
        }
        refusals.insert(budget.to_owned(), Refusal { needed, at: Instant::now() });
    }

    /// Records why a feed's sink takes nothing, or with `None` that it works again.
    pub fn set_sink_failure(&self, feed: String, why: Option<String>) {
        match why {
            Some(why) => self.state().failing_sinks.insert(feed, why),
            None => self.state().failing_sinks.remove(&feed),
        };
    }

    pub fn set_refused_config(&self, why: Option<String>) {
        self.state().refused_config = why;
    }

    pub fn set_queues(&self, depths: Option<QueueDepths>) {
        self.state().queues = depths;
    }

    /// The last known depths, or `None` while the broker is out of reach.
    pub fn queues(&self) -> Option<QueueDepths> {
        self.state().queues.clone()
    }

    /// The refusals, failing sinks and refused config for the next heartbeat. The caller fills in
    /// the other fields.
    pub fn vitals(&self) -> Vitals {
        let mut state = self.state();
        state.refusals.retain(|_, refusal| refusal.at.elapsed() < LATELY);
        // The ledger has the refusals of single values, where `forget` can reach their names.
        let of_wholes = state.refusals.iter().filter(|(name, _)| Budget::value_of(name).is_none());
        Vitals {
            refusals: of_wholes.map(|(name, refusal)| (name.clone(), refusal.needed)).collect(),
            failing_sinks: state.failing_sinks.clone(),
            refused_config: state.refused_config.clone(),
            ..Vitals::default()
        }
    }
}
