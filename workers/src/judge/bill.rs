//! What a reply says that its call cost.

use juror_core::{Usage, Usd, limits::clip};
use serde_json::Value;

use super::{Fault, endpoint::Host};

/// Names for a tier that costs no more than the list price.
const STANDARD_TIERS: [&str; 7] =
    ["default", "standard", "auto", "on_demand", "scale", "batch", "not_available"];

#[derive(Clone, Debug, PartialEq)]
pub enum Billed {
    Reported(Bill),
    /// Providers do not bill a call that failed in this way.
    Nothing,
    /// It counts as its worst case, or as the cost that the reply states if that is more.
    Unknown {
        stated: Usd,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bill {
    pub usage: Usage,
    /// `None` for the standard one.
    pub(super) tier: Option<String>,
    /// Served in the US only, for which Anthropic charges a tenth more.
    pub(super) regional: bool,
    /// The cost that the reply itself gives, or 0.
    pub(super) stated: Usd,
}

impl Billed {
    pub(super) const UNKNOWN: Self = Self::Unknown { stated: Usd::ZERO };

    pub(super) fn of_reply(body: &Value, usage: Option<Usage>) -> Self {
        let details = &body["usage"];
        let stated = stated_cost(details);
        // No prompt is free of tokens, so a count of 0 is a server that does not count.
        let Some(usage) = usage.filter(|usage| usage.input_tokens > 0) else {
            return Self::Unknown { stated };
        };
        let tier = [&body["service_tier"], &details["service_tier"], &details["speed"]]
            .into_iter()
            .filter_map(|tier| Some(clip(tier.as_str()?, 40).to_lowercase()))
            .find(|tier| !tier.is_empty() && !STANDARD_TIERS.contains(&tier.as_str()));
        Self::Reported(Bill { usage, tier, regional: details["inference_geo"] == "us", stated })
    }

    /// For an error status. Azure bills whatever it has read: a filtered or overlong prompt, and a
    /// time-out. A gateway passes those on, and its own time-out leaves the call running.
    pub(super) fn of_error(status: u16, fault: &Fault, host: Host, body: &str) -> Self {
        let body = body.to_lowercase();
        let is_azure = host == Host::Azure
            || ["azure", "responsibleaipolicyviolation"].iter().any(|sign| body.contains(sign));
        match (status, fault) {
            (400, Fault::Rejected(_) | Fault::Unexplained(_)) if is_azure => Self::UNKNOWN,
            (408, _) if is_azure || body.contains("litellm") || host == Host::OpenRouter => {
                Self::UNKNOWN
            }
            (400..500 | 503 | 529, _) => Self::Nothing,
            _ => Self::UNKNOWN,
        }
    }
}

/// With the team's own key, OpenRouter's `cost` is only its fee, and the provider bills the rest.
fn stated_cost(usage: &Value) -> Usd {
    let dollars = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let spellings = [&usage["cost"], &usage["cost"]["total_cost"], &usage["estimated_cost"]];
    let upstream = dollars(&usage["cost_details"]["upstream_inference_cost"]);
    let total = spellings.into_iter().find_map(dollars).unwrap_or(0.0)
        + upstream.filter(|_| usage["is_byok"] == true).unwrap_or(0.0);
    // Floating-point noise must not round it up.
    Usd::from_nanos((total * 1e9 - 1e-4).ceil() as u64)
}
