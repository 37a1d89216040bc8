//! Reads OpenInference, the convention of Arize and Phoenix. It records a call's messages twice:
//! flattened, as in `llm.input_messages.0.message.content`, and as the raw request and response in
//! `input.value` and `output.value`. Either may be damaged, and the other then stands in.

use juror_core::as_text;
use serde_json::{Value, json};

use super::{Reading, dropped, flattened_messages, numbered};
use crate::{
    RawSpan,
    json::{items, parse, parsed},
    message::{self, is_broken_envelope},
    span::Kind,
};

/// LlamaIndex gives these methods the kind `LLM`, though they ask no model.
const NO_CALLS: [&str; 2] = ["._prepare_chat_with_tools", "write_response_to_history"];

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    reading.span.tag_from_list(raw.get("tag.tags"));
    reading.span.tag_all(raw.get("metadata"));
    reading.span.tag("model", raw.any_of(&["gen_ai.request.model", "llm.model_name"]));
    // The SDK's limit on attributes may have dropped the kind.
    let implied = || raw.under("llm.input_messages.").next().map(|_| "LLM");
    let Some(kind) = raw.get("openinference.span.kind").as_str().or_else(implied) else { return };
    reading.span.mark_a_check(kind);
    reading.set_kind(match &*kind.to_uppercase() {
        "LLM" if NO_CALLS.iter().any(|method| raw.name.ends_with(method)) => Kind::Other,
        "LLM" => Kind::Llm,
        "TOOL" => Kind::Tool,
        "RETRIEVER" | "RERANKER" => Kind::Retriever,
        _ => Kind::Other,
    });
    let input = raw_value(raw, reading, "input");
    let output = raw_value(raw, reading, "output");
    match reading.kind {
        Some(Kind::Llm) => read_call(raw, reading, input, output),
        kind => {
            if kind == Some(Kind::Retriever) {
                read_documents(raw, reading, output.is_some());
            }
            reading.set_name(raw.get("tool.name"));
            // A tool's or a search's text is evidence, so its truncation is a flaw.
            let is_cut = input.is_none() || (output.is_none() && reading.documents.is_none());
            if is_cut && kind != Some(Kind::Other) {
                reading.require_whole(raw.get(if input.is_none() {
                    "input.value"
                } else {
                    "output.value"
                }));
            }
            let query = raw.get("reranker.query");
            reading.set_input(|| {
                Some(query).filter(|it| !it.is_null()).or(input).cloned().unwrap_or_default()
            });
            reading.set_output(|| {
                output
                    .or((kind == Some(Kind::Other)).then(|| raw.get("output.value")))
                    .cloned()
                    .unwrap_or_default()
            });
        }
    }
}

/// The attribute `input.value` or `output.value`, as `side` says, or `None` if it was truncated.
fn raw_value<'a>(raw: &'a RawSpan, reading: &mut Reading, side: &str) -> Option<&'a Value> {
    let value = raw.get(&format!("{side}.value"));
    let is_json = raw.get(&format!("{side}.mime_type")) == "application/json";
    // A call's output may be the model's own JSON, which can be broken without being truncated.
    let is_envelope = side == "input" || !reading.is_a_call();
    let must_parse = (is_json && is_envelope) || value.as_str().is_some_and(is_broken_envelope);
    Some(value).filter(|value| !must_parse || reading.check_whole(value))
}

/// Reads a call to a model. `input` and `output` are its raw values, unless they were truncated.
fn read_call(raw: &RawSpan, reading: &mut Reading, input: Option<&Value>, output: Option<&Value>) {
    let request = input.map(parsed).unwrap_or_default();
    let response = output.and_then(Value::as_str).and_then(parse).unwrap_or_default();
    let settings = raw.get("llm.invocation_parameters");
    reading.check_whole(settings);
    reading.add_parameters(settings.clone());
    // A long history flattens into more attributes than the SDK's limit, which is 128 by default.
    // If any were dropped, the flattened messages cannot be trusted.
    let flattened = |prefix, role| match raw.dropped_attributes {
        true => Value::Null,
        false => flattened_messages(&raw.attributes, prefix, role),
    };
    let asked = flattened("llm.input_messages", "user");
    let said = flattened("llm.output_messages", "assistant");
    if raw.dropped_attributes && (request.is_null() || output.is_none_or(Value::is_null)) {
        reading.span.note_flaw(dropped());
    } else if !raw.dropped_attributes {
        let tools = numbered(&raw.attributes, "llm.tools");
        let tools: Vec<_> = tools.iter().filter_map(|tool| tool.get("tool.json_schema")).collect();
        reading.add_parameters(json!({"tools": tools}));
    }

    // Prefer the flattened messages. Without any, leave `gen_ai.*` messages to their own reader,
    // and fall back on the raw value last.
    if asked.is_null() && raw.get("gen_ai.input.messages").is_null() {
        let input = input.cloned().unwrap_or_else(|| reading.require_whole(raw.get("input.value")));
        // LlamaIndex's raw request for a completion is only the arguments of its method.
        let is_arguments = request.get("args").is_some() && raw.get("llm.prompts").is_array();
        reading.set_input(|| if is_arguments { raw.get("llm.prompts").clone() } else { input });
    } else {
        reading.set_input(|| asked);
        reading.add_parameters(request);
    }
    if has_more_than(&response, &said, raw.error.is_some()) {
        reading.set_output(|| response);
    } else if said.is_null() && raw.get("gen_ai.output.messages").is_null() {
        reading.set_output(|| raw.get("output.value").clone());
    } else {
        reading.set_output(|| said);
    }
}

/// Whether the raw response shows something that the flattened messages lose: whether several
/// messages are choices or the items of one reply, a reply that did not parse, a refusal, or the
/// tools that the provider ran.
fn has_more_than(response: &Value, flattened: &Value, has_failed: bool) -> bool {
    let has_choices =
        ["choices", "candidates", "generations"].iter().any(|it| response.get(it).is_some());
    if !has_choices && response["object"] != "response" && response["type"] != "message" {
        return false;
    }
    let is_unclear = items(flattened).len() > 1 || has_failed;
    (is_unclear && response["type"] != "message")
        || (!flattened.is_null() && message::reply(flattened).is_none_or(|it| it.is_empty()))
        || message::reply(response).is_some_and(|reply| !reply.hosted.is_empty())
}

/// Reads the flattened documents of a retriever or a reranker. If attributes were dropped, the list
/// may be incomplete, and the documents are later read from the raw output.
fn read_documents(raw: &RawSpan, reading: &mut Reading, has_whole_output: bool) {
    if raw.dropped_attributes {
        if !has_whole_output || raw.get("output.value").is_null() {
            reading.span.note_flaw(dropped());
        }
        return;
    }
    let listed = ["retrieval.documents", "reranker.output_documents"]
        .map(|prefix| numbered(&raw.attributes, prefix));
    let texts = listed.iter().flatten().filter_map(|document| document.get("document.content"));
    let texts: Vec<_> = texts.map(|text| as_text(text).into_owned()).collect();
    let ids = listed.iter().flatten().map(|it| crate::json::id_or_name(it.get("document.id")?));
    reading.span.step.document_ids = message::ids_if_any(ids.collect());
    // An empty list flattens to no attributes at all.
    let count = listed.iter().map(Vec::len).sum();
    reading.span.step.found_nothing = count == 0;
    reading.span.step.lacks_text = texts.len() < count;
    reading.documents = Some(texts).filter(|texts| count > 0 && texts.len() == count);
}
