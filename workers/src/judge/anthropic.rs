//! Anthropic's Messages API.

use juror_core::{Usage, VerdictSchema, suite::Speaker};
use serde_json::{Value, json};

use super::Fault;
use crate::config::{JudgeConfig, StructuredOutput};

/// The current version has no sampling parameters, so asking for one selects the older version.
pub(super) fn version(config: &JudgeConfig) -> &'static str {
    let samples = config.temperature.is_some()
        || ["top_p", "top_k"].iter().any(|key| config.parameters.contains_key(*key));
    if samples { "2023-06-01" } else { "2026-10-21" }
}

pub(super) fn body(
    config: &JudgeConfig,
    messages: &[(Speaker, &str)],
    verdict: Option<&VerdictSchema>,
    max_output: u32,
) -> Value {
    let (system, turns): (Vec<_>, Vec<_>) =
        messages.iter().copied().partition(|(role, _)| *role == Speaker::System);
    let mut body = json!({
        "model": config.model,
        "max_tokens": max_output,
        "messages": Value::from_iter(turns.iter().map(|(role, text)| json!({"role": role, "content": text}))),
    });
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
    body
}

pub(super) fn text(body: &Value, finished: bool) -> Result<String, Fault> {
    match body["stop_reason"].as_str().ok_or_else(Fault::unrecognised)? {
        _ if !finished => {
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
    // Thinking blocks come first.
    let mut blocks = body["content"].as_array().into_iter().flatten();
    let last_text = blocks.rfind(|block| block["type"] == "text");
    Ok(last_text.and_then(|block| block["text"].as_str()).unwrap_or_default().to_owned())
}

/// Here `input_tokens` leaves out what was read from or written to the prompt cache.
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
