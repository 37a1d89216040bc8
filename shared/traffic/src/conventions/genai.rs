//! Reads OpenTelemetry's `gen_ai.*` conventions. They have changed over time, so messages may be
//! JSON in one attribute, flattened into many attributes, or sent as events or log records.

use serde_json::{Value, json};

use super::{Reading, dropped, flattened_messages};
use crate::{
    RawSpan,
    json::{Record, first, id_or_name, items, parse, parsed},
    message,
    span::Kind,
};

/// The names of events that only carry more attributes for their span.
const DETAILS: [&str; 3] = [
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
];

/// Moves the attributes of the [`DETAILS`] events onto the span, where the readers look for them.
pub(super) fn lift_details(raw: &mut RawSpan) {
    let details = raw.events.extract_if(.., |(name, _)| DETAILS.contains(&&**name));
    raw.attributes.extend(details.flat_map(|(_, attributes)| attributes));
}

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    reading.set_session(raw.get("gen_ai.conversation.id"));
    reading.tag("model", raw.any_of(&["gen_ai.request.model", "gen_ai.response.model"]));
    reading.span.response_id = id_or_name(raw.get("gen_ai.response.id"));
    let (asked, said) = events(raw);
    let has_events = !(asked.is_null() && said.is_null());
    let has_messages = has_events
        || !raw.get("gen_ai.output.messages").is_null()
        || raw.under("gen_ai.completion").next().is_some();
    match raw.get("gen_ai.operation.name").as_str() {
        Some("chat" | "text_completion" | "generate_content") => reading.set_kind(Kind::Llm),
        Some("execute_tool") => reading.set_kind(Kind::Tool),
        Some("retrieval" | "retrieve" | "vector_db_retrieve") => reading.set_kind(Kind::Retriever),
        Some(_) => reading.set_kind(Kind::Other),
        None if has_messages => reading.set_kind(Kind::Llm),
        None => {}
    }
    if raw.dropped_events && has_events {
        reading.span.note_flaw(dropped());
    }
    match reading.kind {
        Some(Kind::Tool) => {
            reading.set_name(raw.get("gen_ai.tool.name"));
            // `tool_arguments` and `tool_response` are Pydantic AI's names.
            let input = raw.any_of(&["gen_ai.tool.call.arguments", "tool_arguments"]);
            let output = raw.any_of(&["gen_ai.tool.call.result", "tool_response"]);
            reading.set_input(|| first([input, &asked[0]["content"]]).clone());
            reading.set_output(|| first([output, &said[0]["content"]]).clone());
        }
        Some(Kind::Retriever) => {
            let documents = reading.require_whole(raw.get("gen_ai.retrieval.documents"));
            reading.set_input(|| raw.get("gen_ai.retrieval.query.text").clone());
            reading.set_output(|| documents);
        }
        _ => read_messages(raw, reading, asked, said),
    }
}

/// Reads the input, the output and the settings of a call or of an agent's span. `asked` and `said`
/// are the messages from the span's events, which are used if no attribute has any.
fn read_messages(raw: &RawSpan, reading: &mut Reading, asked: Value, said: Value) {
    let flattened = |reading: &mut Reading, prefix: &str, role| {
        let messages = flattened_messages(&raw.attributes, prefix, role);
        if raw.dropped_attributes && !messages.is_null() {
            reading.span.note_flaw(dropped());
        }
        first([&messages, raw.get(prefix)]).clone()
    };
    if reading.input.is_null() {
        let whole = parsed(&reading.require_whole(raw.get("gen_ai.input.messages")));
        let mut input = [whole, flattened(reading, "gen_ai.prompt", "user"), asked]
            .into_iter()
            .find(|input| !input.is_null())
            .unwrap_or_default();
        let system = raw.get("gen_ai.system_instructions");
        if let (Value::Array(messages), false) = (&mut input, system.is_null()) {
            if system.as_str().is_some_and(|text| text.starts_with("[{")) {
                reading.require_whole(system);
            }
            messages.insert(0, json!({"role": "system", "parts": parsed(system)}));
        }
        reading.input = input;
    }
    if reading.output.is_null() {
        let whole = parsed(&reading.require_whole(raw.get("gen_ai.output.messages")));
        let flattened = flattened(reading, "gen_ai.completion", "assistant");
        reading.output = first([&whole, &flattened, &said, &final_result(raw)]).clone();
    }

    // A failure or a content filter may show only in the finish reason.
    let reasons = parsed(raw.get("gen_ai.response.finish_reasons"));
    let reason = first([&reading.output[0]["finish_reason"], &reasons[0], &reasons]);
    if let Some(reason) = reason.as_str().filter(|reason| *reason != "stop") {
        let has_text = message::reply(&reading.output).is_some_and(|reply| !reply.is_empty());
        reading.span.note_finish(reason, has_text);
    }
    // A message's own `finish_reason` is deprecated, and may be a default `stop` that hides the
    // span's `error`.
    if reasons[0] == "error" {
        reading.span.note_finish("error", true);
    }
    reading.add_parameters(json!({"tools": raw.get("gen_ai.tool.definitions")}));
    // Pydantic AI records the schema and the tools for its structured output in this attribute.
    let wanted = parsed(raw.get("model_request_parameters"));
    reading.add_parameters(json!({"response_json_schema": wanted["output_object"]["json_schema"]}));
    reading.add_parameters(json!({"output_tools": wanted["output_tools"]}));
}

/// The value that Pydantic AI's agent returned. JSON is wrapped in a message, so that structured
/// output is the reply as a whole, and no single field of it is picked.
fn final_result(raw: &RawSpan) -> Value {
    match raw.get("final_result") {
        Value::String(text) if parse(text).is_some() => {
            json!({"role": "assistant", "content": text})
        }
        other => other.clone(),
    }
}

/// The request's messages and the reply's choices, from events such as `gen_ai.user.message` and
/// `gen_ai.choice`. Each list is null if it would be empty.
fn events(raw: &RawSpan) -> (Value, Value) {
    // Strands Agents records a list of parts as JSON inside a string.
    let content = |value: Option<&Value>| {
        let parts = value.map(parsed).filter(|parts| items(parts).iter().any(Value::is_object));
        parts.or(value.cloned()).unwrap_or_default()
    };
    let message = |fields: &Record, role: &str, own: &str| {
        let calls = fields.get("tool_calls").map(parsed);
        let id = fields.get("id");
        let reason = fields.get("finish_reason");
        let content = content(fields.get(own));
        json!({"role": role, "content": content, "tool_calls": calls, "id": id, "finish_reason": reason})
    };
    let mut asked = Vec::new();
    let mut said = Vec::new();
    for (name, own) in &raw.events {
        let body = own.get("gen_ai.event.content").map(parsed);
        let fields = body.as_ref().and_then(Value::as_object).unwrap_or(own);
        let role = name.strip_prefix("gen_ai.").and_then(|name| name.strip_suffix(".message"));
        let inner = fields.get("message").and_then(Value::as_object);
        match (role, inner) {
            (Some(role), _) => asked.push(message(fields, role, "content")),
            _ if name != "gen_ai.choice" => {}
            (_, Some(inner)) => {
                let mut choice = message(inner, "assistant", "content");
                choice["finish_reason"] = fields.get("finish_reason").cloned().into();
                said.push(choice);
            }
            _ => said.push(message(fields, "assistant", "message")),
        }
    }
    let listed = |all: Vec<Value>| if all.is_empty() { Value::Null } else { all.into() };
    (listed(asked), listed(said))
}
