//! The ways in which a call fails, sorted by what can be done about each.

use std::time::Duration;

use juror_base::model::ErrorCause;
use juror_core::limits::{REPLY_BYTES, clip};
use serde_json::Value;

/// Error types and codes which mean that the account has no money left, whatever the HTTP status.
const NO_MONEY: [&str; 5] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_",
    "spend_limit_exceeded",
    "spend_limit_reached",
];
/// Phrases in an HTTP 400 that blame the key or the account. These errors come with no code.
const NO_ACCESS: [&str; 5] =
    ["api key not valid", "valid api key", "api key expired", "usage limits", "credit balance"];
/// Phrases and codes that blame the sample's length or content.
const ABOUT_THE_SAMPLE: [&str; 10] = [
    "context_length",
    "context length",
    "context limit",
    "context size",
    "context window",
    "too long",
    "content_filter",
    "content_policy",
    "moderation",
    "flagged",
];
/// Request fields that are the same in every call, each with the setting that controls it.
const SETTINGS: [(&str, &str); 8] = [
    ("logprobs", "`logprobs` setting"),
    ("max_tokens", OUTPUT_CAP),
    ("max_completion_tokens", OUTPUT_CAP),
    ("response_format", "`structured_output` setting"),
    ("json_schema", "`structured_output` setting"),
    ("output_config.format", "`structured_output` setting"),
    ("temperature", "`temperature` setting"),
    ("service_tier", "`service_tier` setting"),
];
const OUTPUT_CAP: &str = "`output_cap_field` setting, and the rubric's `max_output_tokens`";
/// Vaguer words than those of [`SETTINGS`], each with where to look. They are used only once a
/// probe has shown that the configuration is at fault.
const HINTS: [(&str, &str); 8] = [
    ("budget", "account, or its gateway's"),
    ("reasoning", "`parameters`"),
    ("thinking", "`parameters`"),
    ("effort", "`parameters`"),
    ("top_", "`parameters`"),
    ("cache", "`parameters`"),
    ("header", "`headers`"),
    ("model", "`model` setting"),
];

/// Why a call gave no verdict. The pipeline's `decide` picks the next step from this.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// No call can succeed until someone fixes the key, the account or the config.
    #[error("{0}")]
    Blocked(String),
    /// Either the judge is blocked, or it forbids this one sample. Whether other calls succeed
    /// meanwhile shows which.
    #[error("{0}")]
    Forbidden(String),
    /// The key has expired, and the next call will get a new key.
    #[error("{0}")]
    KeyExpired(String),
    /// The judge refuses to give log-probabilities, so the next call will not ask for them.
    #[error("{0}")]
    NoLogprobs(String),
    /// This request will never be accepted, and the reply blames its sample.
    #[error("{0}")]
    Rejected(String),
    /// Either the sample is rejected or the judge is blocked, and the reply does not show which. A
    /// probe, which is a tiny request with fixed text, can tell.
    #[error("{0}")]
    Unexplained(String),
    /// The provider asks for fewer requests.
    #[error("{message}")]
    RateLimited { message: String, retry_after: Option<Duration> },
    /// The server failed, timed out or could not be reached. A retry may succeed.
    #[error("{message}")]
    Unavailable { message: String, retry_after: Option<Duration> },
    /// The model, or its content filter, declined to answer.
    #[error("the judge refused: {0}")]
    Refused(String),
    /// The reply ended before its verdict. A retry seldom does better.
    #[error("{0}")]
    CutOff(String),
    /// The reply is not a valid verdict. A retry may give one.
    #[error("{0}")]
    Malformed(String),
}

impl Fault {
    /// The cause of a fault that came with a success status. Some gateways send their errors so.
    pub(super) fn cause_inside_success(&self) -> Option<ErrorCause> {
        match self {
            Self::RateLimited { .. } => Some(ErrorCause::HttpStatus(429)),
            Self::Unavailable { .. } => Some(ErrorCause::HttpStatus(500)),
            _ => (*self == Self::unrecognised()).then_some(ErrorCause::WrongApi),
        }
    }

    pub(super) fn refused(why: &str) -> Self {
        Self::Refused(clip(why, 300))
    }

    /// The fault for a reply that reached the output cap. If reasoning used the cap up, `effort`
    /// names the parameter that shortens reasoning.
    pub(super) fn cut_off(effort: Option<&str>) -> Self {
        let raise = "raise the rubric's `max_output_tokens`";
        Self::CutOff(match effort {
            Some(effort) => format!(
                "the reply was cut off while the model was reasoning; {raise} to some thousands, \
                 or lower `{effort}` in the judge's `parameters`"
            ),
            None => format!("the reply was cut off; {raise}"),
        })
    }

    /// The fault for a reply whose only text is in the reasoning `field`. A verdict there is not
    /// used, since it cannot be told from a draft.
    pub(super) fn only_reasoning(field: &str) -> Self {
        Self::CutOff(format!(
            "the reply is empty, and the model's text is in `{field}`; turn reasoning off in the \
             judge's `parameters` (`reasoning_effort` or `chat_template_kwargs`), or set its \
             `structured_output` to `none`"
        ))
    }

    /// The fault for a server that read only `read` tokens of a prompt of at least `least`.
    pub(super) fn prompt_cut(read: u64, least: u64) -> Self {
        Self::Rejected(format!(
            "the server cut the prompt: it read {read} tokens of at least {least}; raise its context \
             length (`OLLAMA_CONTEXT_LENGTH` for Ollama), or set the judge's `detect_cut_prompts` \
             to false if it only counts wrongly"
        ))
    }

    pub(super) fn unfinished(stop_reason: &str) -> Self {
        Self::Malformed(format!("the reply ended with `{}`", clip(stop_reason, 60)))
    }

    pub(super) fn unrecognised() -> Self {
        Self::Malformed(
            "the body is not a reply of this API; check `api` and `base_url`".to_owned(),
        )
    }

    pub(super) fn oversized() -> Self {
        Self::Malformed(format!("the reply is larger than the limit of {} MiB", REPLY_BYTES >> 20))
    }
}

/// Classifies an error reply by what can be done about it. Providers use the same status for very
/// different causes, so the error's codes and words count too.
pub(super) fn classify(status: u16, body: &Value, retry_after: Option<Duration>) -> Fault {
    // Gemini wraps its error in a list, Ollama's is a string, and vLLM's may be the whole body.
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").unwrap_or(body);
    let said = error_message(error).unwrap_or_else(|| "no message".to_owned());
    let message = format!("HTTP {status}: {}", clip(&said, 400));

    let codes = [&error["type"], &error["code"], &error["details"]["error_code"]];
    let coded =
        |word: &str| codes.iter().filter_map(|code| code.as_str()).any(|code| code.contains(word));
    let said = said.to_lowercase();
    let says = |word: &str| said.contains(word);
    let unsupported = coded("unsupported_") || says("not supported") || says("unsupported");
    let setting = SETTINGS.iter().find(|(field, _)| error["param"] == *field || says(field));

    // The first arm that matches wins, so the more specific signs come first.
    match (status, setting) {
        _ if NO_MONEY.into_iter().any(coded) => Fault::Blocked(message),
        (403, _) if says("moderation") || says("flagged") => Fault::Rejected(message),
        (300..400, _) => Fault::Blocked(format!("HTTP {status}: a redirect; correct `base_url`")),
        (401 | 404 | 405 | 407 | 410, _) => Fault::Blocked(message),
        (402 | 403, _) => Fault::Forbidden(message),
        (400, _) if NO_ACCESS.into_iter().any(says) => Fault::Forbidden(message),
        (400 | 422, Some((_, setting))) if unsupported => {
            Fault::Forbidden(format!("{message} (see the judge's {setting})"))
        }
        (400, _) if coded("unsupported_") => Fault::Forbidden(message),
        (429, _) => Fault::RateLimited { message, retry_after },
        (408 | 409 | 500.., _) => Fault::Unavailable { message, retry_after },
        (413, _) => Fault::Rejected(message),
        _ if ABOUT_THE_SAMPLE.into_iter().any(|word| coded(word) || says(word)) => {
            Fault::Rejected(message)
        }
        _ => Fault::Unexplained(message),
    }
}

/// The message in an error. Gateways nest it at any depth, sometimes as JSON inside a string, and
/// OpenRouter adds its provider's own reply.
fn error_message(error: &Value) -> Option<String> {
    let own = match error {
        Value::String(text) => match serde_json::from_str(text) {
            Ok(inner @ (Value::Object(_) | Value::Array(_))) => {
                error_message(&inner).or(Some(text.clone()))
            }
            _ => Some(text.clone()),
        },
        Value::Array(errors) => errors.iter().find_map(error_message),
        _ => ["message", "error", "detail", "msg"]
            .iter()
            .find_map(|key| error_message(error.get(key)?)),
    };
    match (own, error.pointer("/metadata/raw").and_then(error_message)) {
        (Some(own), Some(raw)) => Some(format!("{own}: {raw}")),
        (own, raw) => own.or(raw),
    }
}

/// The reason for pausing a judge that answered a probe with the error `message`. It names the
/// setting to look at, if the message hints at one.
pub fn misconfiguration_reason(message: &str) -> String {
    let said = message.to_lowercase();
    let setting = SETTINGS.iter().chain(&HINTS).find(|(word, _)| said.contains(word));
    let hint = setting.map(|(_, setting)| format!(" (see the judge's {setting})"));
    format!("it rejects even a tiny fixed request: {message}{}", hint.unwrap_or_default())
}

/// A fault's message as it may be logged: cut by [`without_provider_text`], unless the log level is debug.
pub fn unquoted(message: &str) -> &str {
    if tracing::enabled!(tracing::Level::DEBUG) { message } else { without_provider_text(message) }
}

/// Cuts a fault's message off after its HTTP status, for those statuses with which a provider's own
/// words may quote the sample.
pub fn without_provider_text(message: &str) -> &str {
    let quoting = ["HTTP 5", "HTTP 403", "HTTP 408", "HTTP 409"];
    let end = quoting
        .iter()
        .filter_map(|status| message.find(status))
        .min()
        .map(|at| at + "HTTP 500".len());
    end.and_then(|end| message.get(..end)).unwrap_or(message)
}

/// The fault in a reply that has a success status and an error in its body, as OpenRouter sends
/// when generation fails.
pub(super) fn inside_success(body: &Value, retry_after: Option<Duration>) -> Option<Fault> {
    let holder = [body, &body["choices"][0]].into_iter().find(|part| !part["error"].is_null())?;
    let code = holder["error"]["code"].as_u64().and_then(|code| u16::try_from(code).ok());
    Some(classify(
        code.filter(|code| (400..600).contains(code)).unwrap_or(502),
        holder,
        retry_after,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn providers_errors_are_sorted_by_what_can_be_done() {
        let error = |fields| json!({"error": fields});
        let message = |text: &str| error(json!({"message": text}));
        for (status, body, sort) in [
            (401, message("Invalid API Key"), "Blocked"),
            (402, json!(null), "Forbidden"),
            (404, json!({"error": "model not found"}), "Blocked"),
            (307, json!(null), "Blocked"),
            (429, error(json!({"type": "insufficient_quota"})), "Blocked"),
            (429, error(json!({"code": "project_spend_limit_exceeded"})), "Blocked"),
            (
                429,
                error(json!({"details": {"error_code": "enforced_spend_limit_reached"}})),
                "Blocked",
            ),
            (400, message("You have reached your specified API usage limits."), "Forbidden"),
            (400, message("Your credit balance is too low"), "Forbidden"),
            (400, json!([message("API key not valid")]), "Forbidden"),
            (
                400,
                error(json!({"code": "unsupported_parameter", "param": "max_tokens"})),
                "Forbidden",
            ),
            (400, message("'response_format' is not supported with this model"), "Forbidden"),
            (429, error(json!({"code": "rate_limit_exceeded"})), "RateLimited"),
            (429, error(json!({"details": {"error_code": "ramp_limit_exceeded"}})), "RateLimited"),
            (500, json!(null), "Unavailable"),
            (529, error(json!({"type": "overloaded_error"})), "Unavailable"),
            (408, json!(null), "Unavailable"),
            (400, error(json!({"code": "context_length_exceeded"})), "Rejected"),
            (400, message("input length and max_tokens exceed context limit"), "Rejected"),
            (400, error(json!({"code": "content_filter"})), "Rejected"),
            (403, message("Your input was flagged by moderation"), "Rejected"),
            (413, json!(null), "Rejected"),
            (400, message("Budget has been exceeded!"), "Unexplained"),
            (422, json!({"detail": [{"msg": "Extra inputs are not permitted"}]}), "Unexplained"),
        ] {
            let fault = format!("{:?}", classify(status, &body, None));
            assert!(fault.starts_with(sort), "{status} {body} gave {fault}");
        }
    }
}
