//! What a worker tells the fleet about itself with each heartbeat.

use std::collections::BTreeMap;

use juror_core::Amount;
use serde::{Deserialize, Serialize};

/// One worker's health, from which alarms and `juror status` are made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    /// The worker's host and process id. It is empty if the worker has reported no vitals.
    pub name: String,
    pub version: String,
    /// Why the worker takes no jobs, if it takes none.
    pub unready: Option<String>,
    /// The judges that give no verdicts, each with the reason.
    pub failing_judges: BTreeMap<String, String>,
    /// The sinks that take nothing, each with the reason.
    pub failing_sinks: BTreeMap<String, String>,
    /// The whole budgets that have just refused a live call, each with what that call needed.
    pub refusals: BTreeMap<String, Amount>,
    /// Why the worker refused its changed config, and goes on with an earlier one.
    pub refused_config: Option<String>,
}
