//! What a worker tells the fleet of itself with each heartbeat.

use std::collections::BTreeMap;

use juror_core::Amount;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    /// Its host and its process id. Empty for a worker of a release that tells nothing.
    pub name: String,
    pub version: String,
    /// Why it takes no jobs.
    pub unready: Option<String>,
    /// Why each of these gives no verdicts.
    pub failing_judges: BTreeMap<String, String>,
    /// Why each of these takes nothing.
    pub failing_sinks: BTreeMap<String, String>,
    /// The budgets that have just refused a live call, each with what that call needed.
    pub refusals: BTreeMap<String, Amount>,
    /// Why it goes on with an earlier config.
    pub refused_config: Option<String>,
}
