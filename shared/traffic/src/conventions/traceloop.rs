//! Reads the attributes that Traceloop's OpenLLMetry adds to OpenTelemetry's conventions.

use serde_json::{Value, json};

use super::{Reading, numbered};
use crate::{
    RawSpan,
    json::{first, parsed},
    span::Kind,
};

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    for (name, value) in raw.under("traceloop.association.properties.") {
        match name {
            "session_id" | "thread_id" | "conversation_id" | "chat_id" => {
                reading.set_session(value)
            }
            "user_id" => reading.tag("user", value),
            _ => reading.tag(name, value),
        }
    }
    let schema = raw.get("gen_ai.request.structured_output_schema");
    if !schema.is_null() {
        let schema = parsed(schema);
        reading
            .add_parameters(json!({"response_json_schema": first([&schema["schema"], &schema])}));
    }
    // If attributes were dropped, the list of tools may be incomplete, and a call to a missing tool
    // would look invented.
    if !raw.dropped_attributes {
        reading
            .add_parameters(json!({"tools": numbered(&raw.attributes, "llm.request.functions")}));
    }
    let Some(kind) = raw.get("traceloop.span.kind").as_str() else { return };
    reading.set_kind(match kind {
        "tool" => Kind::Tool,
        _ if raw.get("gen_ai.operation.name") == "vector_db_retrieve" => Kind::Retriever,
        _ => Kind::Other,
    });
    reading.set_name(raw.get("traceloop.entity.name"));
    let [input, output] = [("input", "inputs"), ("output", "outputs")].map(|(side, inner)| {
        let value = raw.get(&format!("traceloop.entity.{side}"));
        let is_json = value.as_str().is_some_and(|text| text.starts_with("{\""));
        match (reading.kind, parsed(value)) {
            // For LangChain, the value is wrapped as `{"inputs": ..., "kwargs": {...}}`.
            (_, Value::Object(mut held))
                if held.contains_key("kwargs") && held.contains_key(inner) =>
            {
                held[inner].take()
            }
            // A truncated state is only ignored, whereas a tool's or a search's text is evidence.
            (Some(Kind::Other), _) if is_json && !reading.check_whole(value) => Value::Null,
            _ if is_json => reading.require_whole(value),
            _ => value.clone(),
        }
    });
    reading.set_input(|| input);
    reading.set_output(|| output);
}
