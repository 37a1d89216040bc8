//! The `[alarms]` table of the config.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

/// Fewer samples than this could not show a drift, even if every score moved.
const LEAST_DRIFT_SAMPLES: u16 = 10;
const MOST_DRIFT_SAMPLES: u16 = 1000;

/// What the fleet watches for. The alarm for falling scores needs no settings.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AlarmsConfig {
    /// Where people reach the web pages, for links in messages. A worker's own address by default.
    #[schemars(with = "Option<String>")]
    pub public_url: Option<Url>,
    /// How many stored samples of each guardrail and goal are scored again to see whether its judge
    /// has changed. Each is paid for. 0, the default, turns that off.
    #[schemars(range(max = MOST_DRIFT_SAMPLES))]
    pub drift_samples: u16,
    /// How often they are scored. 24 by default.
    drift_hours: f64,
    /// A rule that has matched nothing for this long has stopped. 60 by default, and 0 turns that off.
    quiet_minutes: f64,
}

impl Default for AlarmsConfig {
    fn default() -> Self {
        Self { public_url: None, drift_samples: 0, drift_hours: 24.0, quiet_minutes: 60.0 }
    }
}

impl AlarmsConfig {
    pub fn drift_interval(&self) -> Duration {
        Duration::from_secs_f64(self.drift_hours * 3600.0)
    }

    /// How long a rule may match nothing before it raises an alarm, or `None` if that alarm is off.
    pub fn longest_quiet(&self) -> Option<Duration> {
        (self.quiet_minutes > 0.0).then(|| Duration::from_secs_f64(self.quiet_minutes * 60.0))
    }

    pub(super) fn checked(self) -> Result<Self, &'static str> {
        let samples = LEAST_DRIFT_SAMPLES..=MOST_DRIFT_SAMPLES;
        if self.public_url.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https")) {
            Err("`public_url` must start with http:// or https://")
        } else if self.drift_samples != 0 && !samples.contains(&self.drift_samples) {
            Err("`drift_samples` must be 0, or from 10 to 1000")
        } else if !(self.drift_hours > 0.0 && self.drift_hours <= 720.0) {
            Err("`drift_hours` must be above 0, and at most 720")
        } else if !(0.0..=43_200.0).contains(&self.quiet_minutes) {
            Err("`quiet_minutes` must be from 0 to 43200")
        } else {
            Ok(self)
        }
    }
}
