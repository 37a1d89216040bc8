//! Chat Completions and embeddings, as OpenAI and compatible servers speak them.

use juror_base::config::{JudgeConfig, OutputCapField, StructuredOutput};
use juror_core::{Usage, Verdict, VerdictSchema, suite::Speaker};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fault, endpoint::Host, request::Body};

/// The body of a chat request, with the fields that `host` needs.
pub(super) fn body<'a>(
    config: &JudgeConfig,
    host: Host,
    messages: &[(Speaker, &'a str)],
    verdict: Option<&VerdictSchema>,
    max_output: u32,
) -> Body<'a> {
    let mut body = json!({"model": config.model});
    // Exactly one of the two fields is sent: OpenAI's reasoning models refuse `max_tokens`, Ollama
    // silently ignores `max_completion_tokens`, and several servers refuse both together.
    let cap_field = match (config.output_cap_field, host) {
        (Some(OutputCapField::MaxCompletionTokens), _) | (None, Host::OpenAi | Host::Azure) => {
            "max_completion_tokens"
        }
        _ => "max_tokens",
    };
    body[cap_field] = max_output.into();
    match (verdict, config.structured_output) {
        (Some(verdict), StructuredOutput::JsonSchema) => {
            let mut schema = verdict.for_provider(true);
            if let Some(chars) = config.max_reason_chars {
                schema["properties"]["reason"]["maxLength"] = chars.get().into();
            }
            body["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "verdict", "strict": true}});
            // `json!` would copy the schema.
            body["response_format"]["json_schema"]["schema"] = schema;
        }
        (Some(_), StructuredOutput::JsonObject) => {
            body["response_format"] = json!({"type": "json_object"})
        }
        _ => {}
    }
    match host {
        // Without this field the project's settings apply, and OpenAI may keep the samples.
        Host::OpenAi => body["store"] = false.into(),
        // Without this, OpenRouter may route to a provider that ignores the output cap.
        Host::OpenRouter => body["provider"] = json!({"require_parameters": true}),
        Host::Azure | Host::Anthropic | Host::TypeSafe | Host::Other => {}
    }
    Body::new(body, messages)
}

/// The model's text in a reply. If `must_be_finished`, a reply that was cut off or refused is a
/// fault. Otherwise a refusal or a fragment is returned like any other text.
pub(super) fn text(body: &Value, must_be_finished: bool) -> Result<String, Fault> {
    let choice = &body["choices"][0];
    let message = choice.get("message").ok_or_else(Fault::unrecognised)?;
    if let Some(refusal) = message["refusal"].as_str().filter(|refusal| !refusal.is_empty()) {
        return if must_be_finished {
            Err(Fault::refused(refusal))
        } else {
            Ok(refusal.to_owned())
        };
    }
    let text: String = match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or_default().to_owned(),
    };
    let reasoning = ["reasoning_content", "reasoning"]
        .into_iter()
        .find(|field| message[field].as_str().is_some_and(|text| !text.trim().is_empty()));
    match choice["finish_reason"].as_str() {
        None | Some("stop" | "eos" | "end_turn") => {}
        Some(reason) if !must_be_finished && reason != "error" => {}
        Some("length") => {
            // The advice differs if the model spent its output on reasoning.
            let counted = body["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64();
            let reasoned = reasoning.is_some() || counted > Some(0) || !text.contains('{');
            let in_tags = text.trim_start().starts_with('<');
            return Err(Fault::cut_off((reasoned || in_tags).then_some("reasoning_effort")));
        }
        Some("content_filter") => {
            return Err(Fault::refused("its content filter stopped the reply"));
        }
        Some(other) => return Err(Fault::unfinished(other)),
    }
    match reasoning {
        Some(field) if must_be_finished && text.trim().is_empty() => {
            Err(Fault::only_reasoning(field))
        }
        _ => Ok(text),
    }
}

/// Each token of the reply, with its log-probability.
pub(super) fn logprobs(body: &Value) -> Option<Vec<(&str, f64)>> {
    let tokens = body["choices"][0]["logprobs"]["content"].as_array()?;
    tokens.iter().map(|token| token["token"].as_str().zip(token["logprob"].as_f64())).collect()
}

/// Reads a reply's token counts, or returns `None` if it lacks them.
pub(super) fn usage(usage: &Value) -> Option<Usage> {
    let input_tokens = usage["prompt_tokens"].as_u64()?;
    // Gemini counts its thinking tokens only in the total, and bills them as output.
    let rest = usage["total_tokens"].as_u64().and_then(|total| total.checked_sub(input_tokens));
    let detail = |name: &str| usage["prompt_tokens_details"][name].as_u64().unwrap_or(0);
    let cache_write_tokens = detail("cache_write_tokens").min(input_tokens);
    Some(Usage {
        input_tokens,
        output_tokens: usage["completion_tokens"].as_u64().max(rest)?,
        cache_read_tokens: detail("cached_tokens").min(input_tokens - cache_write_tokens),
        cache_write_tokens,
    })
}

pub(super) fn embedding_usage(usage: &Value) -> Option<Usage> {
    let input_tokens = usage["total_tokens"].as_u64().max(usage["prompt_tokens"].as_u64())?;
    Some(Usage { input_tokens, ..Usage::default() })
}

/// Reads a reply that has two embeddings, and gives their cosine similarity as a verdict.
pub fn similarity(body: &str) -> Result<Verdict, Fault> {
    #[derive(Deserialize)]
    struct Reply {
        data: [Embedding; 2],
    }
    #[derive(Deserialize)]
    struct Embedding {
        embedding: Vec<f64>,
    }
    let reply = serde_json::from_str::<Reply>(body).ok();
    let verdict =
        reply.and_then(|Reply { data: [a, b] }| juror_core::cosine(&a.embedding, &b.embedding));
    verdict
        .ok_or_else(|| Fault::Malformed("the reply is not two embeddings of one length".to_owned()))
}
