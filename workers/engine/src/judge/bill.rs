//! What a reply says that its call cost.

use juror_core::{Usage, Usd, limits::clip};
use serde_json::Value;

use super::{Fault, endpoint::Host};

/// The names that providers give to service tiers which cost no more than the list price.
const STANDARD_TIERS: [&str; 7] =
    ["default", "standard", "auto", "on_demand", "scale", "batch", "not_available"];

/// What is known about the cost of one call.
#[derive(Clone, Debug, PartialEq)]
pub enum Billed {
    /// The reply counted the call's tokens.
    Reported(Bill),
    /// The call failed in a way that providers do not bill.
    Nothing,
    /// The call may have been billed, and no count of tokens came back. It is charged at its worst
    /// case, or at the cost that the reply states if that is more.
    Unknown { stated: Usd },
}

/// The usage that a reply reports, with all else in the reply that affects the call's price.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bill {
    pub usage: Usage,
    /// The service tier that served the call, or `None` for a standard tier.
    pub(super) tier: Option<String>,
    /// Whether the call was served in the US only, for which Anthropic charges a tenth more.
    pub(super) regional: bool,
    /// The cost that the reply itself states, or 0 if it states none.
    pub(super) stated: Usd,
}

impl Billed {
    pub(super) const UNKNOWN: Self = Self::Unknown { stated: Usd::ZERO };

    /// Reads the bill in a reply's `body`, whose token counts the caller has read as `usage`.
    pub(super) fn of_reply(body: &Value, usage: Option<Usage>) -> Self {
        let details = &body["usage"];
        let stated = stated_cost(details);
        // Every prompt has tokens, so a count of 0 means that the server does not count them.
        let Some(usage) = usage.filter(|usage| usage.input_tokens > 0) else {
            return Self::Unknown { stated };
        };
        let tier = [&body["service_tier"], &details["service_tier"], &details["speed"]]
            .into_iter()
            .filter_map(|tier| Some(clip(tier.as_str()?, 40).to_lowercase()))
            .find(|tier| !tier.is_empty() && !STANDARD_TIERS.contains(&tier.as_str()));
        Self::Reported(Bill { usage, tier, regional: details["inference_geo"] == "us", stated })
    }

    /// Whether a call that ended with an error status and no usage may have been billed.
    ///
    /// Azure bills whatever it has read, even a prompt that it filters, finds too long or times out
    /// on. A gateway passes those errors on, and its own timeout leaves the call running.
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

/// The cost in dollars that a gateway states in a reply's `usage`, or 0. When the team brings its
/// own provider key, OpenRouter's `cost` is only its fee, so the provider's part is added.
fn stated_cost(usage: &Value) -> Usd {
    let dollars = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let spellings = [&usage["cost"], &usage["cost"]["total_cost"], &usage["estimated_cost"]];
    let upstream = dollars(&usage["cost_details"]["upstream_inference_cost"]);
    let total = spellings.into_iter().find_map(dollars).unwrap_or(0.0)
        + upstream.filter(|_| usage["is_byok"] == true).unwrap_or(0.0);
    // The small subtraction keeps floating-point noise from rounding the cost up.
    Usd::from_nanos((total * 1e9 - 1e-4).ceil() as u64)
}
