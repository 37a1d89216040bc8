//! What this process has lately met with, for its heartbeat and its pages. None of it is a series.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use juror_core::Amount;

use crate::model::{SplitBudget, Vitals};

/// A refusal is told for this long, and logged this seldom.
const LATELY: Duration = Duration::from_secs(60);
/// A tag may have any number of values. Past this many, only whole budgets are added.
const MOST_REFUSALS: usize = 100;

/// Messages that wait, by kind of queue.
pub type QueueDepths = Vec<(String, u32)>;

#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rules: BTreeSet<String>,
    refusals: BTreeMap<String, (Amount, Instant)>,
    failing_sinks: BTreeMap<String, String>,
    refused_config: Option<String>,
    queues: Option<QueueDepths>,
}

impl Activity {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }

    pub fn rule_matched(&self, rule: &str) {
        let rules = &mut self.state().rules;
        if !rules.contains(rule) {
            rules.insert(rule.to_owned());
        }
    }

    /// Those that have matched since the last call.
    pub fn take_rules(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.state().rules)
    }

    pub fn refused(&self, budget: &str, needed: Amount) {
        let ((name, value), refusals) = (SplitBudget::parts(budget), &mut self.state().refusals);
        if refusals.contains_key(budget) || (value.is_some() && refusals.len() >= MOST_REFUSALS) {
            return;
        }
        if !refusals.keys().any(|known| SplitBudget::parts(known).0 == name) {
            let whose = if value.is_some() { " for one of its values" } else { "" };
            tracing::warn!(
                "the budget `{name}` is exhausted{whose}; `juror budget` shows its spend"
            );
        }
        refusals.insert(budget.to_owned(), (needed, Instant::now()));
    }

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

    /// `None` while the broker is out of reach.
    pub fn queues(&self) -> Option<QueueDepths> {
        self.state().queues.clone()
    }

    /// As far as this knows them.
    pub fn vitals(&self) -> Vitals {
        let mut state = self.state();
        state.refusals.retain(|_, (_, at)| at.elapsed() < LATELY);
        Vitals {
            refusals: state.refusals.iter().map(|(name, it)| (name.clone(), it.0)).collect(),
            failing_sinks: state.failing_sinks.clone(),
            refused_config: state.refused_config.clone(),
            ..Vitals::default()
        }
    }
}
