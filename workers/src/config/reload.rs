//! Which settings a running process takes up.

use std::sync::Arc;

use tokio::sync::watch;

use super::{BrokerConfig, Config};

/// The keys of the file that need no restart.
const RELOADED: [&str; 9] = [
    "alarms",
    "budgets",
    "judges",
    "langfuse",
    "redact",
    "rubrics",
    "rules",
    "sinks",
    "store_samples",
];

/// The settings in force. Each piece of work reads them once.
pub type Settings = watch::Receiver<Arc<Config>>;

impl Config {
    /// These settings with all that can be taken up of `new`, and the keys whose change cannot.
    pub fn reloaded(&self, new: Self) -> (Self, Vec<String>) {
        let mut fixed = Vec::from_iter(self.written.keys().chain(new.written.keys()).cloned());
        fixed.retain(|key| {
            !RELOADED.contains(&key.as_str()) && self.written.get(key) != new.written.get(key)
        });
        fixed.sort();
        fixed.dedup();
        let BrokerConfig { judges, feeds, .. } = new.broker;
        let config = Self {
            broker: BrokerConfig { judges, feeds, ..self.broker.clone() },
            alarms: new.alarms,
            budgets: new.budgets,
            split_budgets: new.split_budgets,
            judges: new.judges,
            redactor: new.redactor,
            rubrics: new.rubrics,
            rules: new.rules,
            store_samples: new.store_samples,
            ..self.clone()
        };
        (config, fixed)
    }

    /// Whether the file sets nothing.
    pub fn is_blank(&self) -> bool {
        self.written.is_empty()
    }
}
