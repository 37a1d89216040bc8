//! Which settings a running process takes up when its config file changes.

use std::sync::Arc;

use juror_core::Budget;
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
    /// Returns these settings with every reloadable one taken from `new`, and the changed keys that
    /// need a restart.
    pub fn reloaded(&self, new: Self) -> (Self, Vec<String>) {
        let mut needing_restart =
            Vec::from_iter(self.written.keys().chain(new.written.keys()).cloned());
        needing_restart.retain(|key| {
            !RELOADED.contains(&key.as_str()) && self.written.get(key) != new.written.get(key)
        });
        needing_restart.sort();
        needing_restart.dedup();
        let BrokerConfig { judges, feeds, .. } = new.broker;
        let config = Self {
            broker: BrokerConfig { judges, feeds, ..self.broker.clone() },
            alarms: new.alarms,
            budgets: new.budgets,
            judges: new.judges,
            redactor: new.redactor,
            replaces_key: new.replaces_key,
            rubrics: new.rubrics,
            rules: new.rules,
            store_samples: new.store_samples,
            ..self.clone()
        };
        (config, needing_restart)
    }

    /// The first cap or redaction that these settings have and `new` lacks, in words. A file that
    /// is cut off, as by a slow write, can be valid and lack one.
    pub fn safeguard_missing_from(&self, new: &Self) -> Option<String> {
        let loosened = self.budgets.iter().find_map(|old| {
            let is_the_same =
                |budget: &&Budget| budget.shares_account_with(old) && budget.each == old.each;
            let how = how_loosened(old, new.budgets.iter().find(is_the_same))?;
            Some(format!("no budget covers calls as `{}` did, since {how}", old.name))
        });
        let ends_redaction = self.redactor.is_turned_off_in(&new.redactor);
        loosened.or(ends_redaction.then(|| "it turns `[redact]` off".to_owned()))
    }

    /// Whether the file sets nothing.
    pub fn is_blank(&self) -> bool {
        self.written.is_empty()
    }
}

/// Says which protection of the budget `old` is missing from its new version `kept`. A raised cap
/// does not count, since a cut-off file cannot raise one.
fn how_loosened(old: &Budget, kept: Option<&Budget>) -> Option<&'static str> {
    let Some(kept) = kept else {
        return Some("it is gone, or has another `name`, `per` or `each`");
    };
    let lost_a_unit = (old.cap.usd.is_some() && kept.cap.usd.is_none())
        || (old.cap.tokens.is_some() && kept.cap.tokens.is_none())
        || (old.cap.calls.is_some() && kept.cap.calls.is_none());
    if lost_a_unit {
        return Some("it has lost its `usd`, `tokens` or `calls`");
    }
    if !kept.scope.includes(&old.scope) {
        return Some("its scope leaves some of them out");
    }
    // Losing an override matters only if the value now gets a higher cap.
    let mut lost = old.overrides.iter().filter(|(value, _)| !kept.overrides.contains_key(*value));
    lost.any(|(_, own)| kept.cap.usd.is_none_or(|usual| *own < usual))
        .then_some("it has lost one of its lower `overrides`")
}
