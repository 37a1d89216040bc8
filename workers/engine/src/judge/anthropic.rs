//! Anthropic's Messages API.

use juror_base::config::{JudgeConfig, StructuredOutput};
use juror_core::{Usage, VerdictSchema, suite::Speaker};
use serde_json::{Value, json};

use super::{Fault, request::Body};

/// The value of the `anthropic-version` header. The current version of the API has no sampling
/// parameters, so a config that sets any gets the older version.
pub(super) fn version(config: &JudgeConfig) -> &'static str {
    let samples = config.temperature.is_some()
        || ["top_p", "top_k"].iter().any(|key| config.parameters.contains_key(*key));
    if samples { "2023-06-01" } else { "2026-10-21" }
}

/// The body of a request. The API takes system messages in a field of their own, not as turns.
pub(super) fn body<'a>(
    config: &JudgeConfig,
    messages: &[(Speaker, &'a str)],
    verdict: Option<&VerdictSchema>,
    max_output: u32,
) -> Body<'a> {
    let (system, turns): (Vec<_>, Vec<_>) =
        messages.iter().copied().partition(|(role, _)| *role == Speaker::System);
    let mut body = json!({"model": config.model, "max_tokens": max_output});
    if !system.is_empty() {
        let text = system.iter().map(|(_, text)| *text).collect::<Vec<_>>().join("\n\n");
        let control = config.parameters.get("cache_control").cloned();
        let control = control.unwrap_or_else(|| json!({"type": "ephemeral"}));
        body["system"] = match config.prompt_cache {
            true => json!([{"type": "text", "text": text, "cache_control": control}]),
            false => text.into(),
        };
    }
    if let (Some(verdict), StructuredOutput::JsonSchema) = (verdict, config.structured_output) {
        // Anthropic answers 400 to `minimum` and `maximum`.
        let schema = verdict.for_provider(false);
        body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}});
    }
    Body::new(body, &turns)
}

/// The model's text in a reply. If `must_be_finished`, a reply that was cut off or refused is a
/// fault. Otherwise whatever the model wrote is returned.
pub(super) fn text(body: &Value, must_be_finished: bool) -> Result<String, Fault> {
    match body["stop_reason"].as_str().ok_or_else(Fault::unrecognised)? {
        _ if !must_be_finished => {
            let blocks = body["content"].as_array().into_iter().flatten();
            return Ok(blocks.filter_map(|block| block["text"].as_str()).collect());
        }
        "end_turn" => {}
        "max_tokens" => {
            let reasoned = body["content"][0]["type"] != "text";
            return Err(Fault::cut_off(reasoned.then_some("output_config.effort")));
        }
        "refusal" => {
            return Err(Fault::refused(
                body["stop_details"]["category"].as_str().unwrap_or("no cause given"),
            ));
        }
        "model_context_window_exceeded" => {
            return Err(Fault::Rejected("the sample fills the model's context window".to_owned()));
        }
        other => return Err(Fault::unfinished(other)),
    }
    // The verdict is in the last text block, after any thinking blocks.
    let mut blocks = body["content"].as_array().into_iter().flatten();
    let last_text = blocks.rfind(|block| block["type"] == "text");
    Ok(last_text.and_then(|block| block["text"].as_str()).unwrap_or_default().to_owned())
}

/// Reads a reply's token counts. Anthropic's `input_tokens` leaves out the tokens that were read
/// from or written to the prompt cache, and [`Usage`] includes them.
pub(super) fn usage(usage: &Value) -> Option<Usage> {
    let cache_read_tokens = usage["cache_read_input_tokens"].as_u64().unwrap_or(0);
    let cache_write_tokens = usage["cache_creation_input_tokens"].as_u64().unwrap_or(0);
    let cached = cache_read_tokens.checked_add(cache_write_tokens)?;
    Some(Usage {
        input_tokens: usage["input_tokens"].as_u64()?.checked_add(cached)?,
        output_tokens: usage["output_tokens"].as_u64()?,
        cache_read_tokens,
        cache_write_tokens,
    })
}
