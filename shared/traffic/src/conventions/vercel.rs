//! Reads the `ai.*` attributes of Vercel's AI SDK. Only an inner span, such as
//! `ai.generateText.doGenerate`, is a call. The outer `ai.generateText` repeats the calls inside
//! it.

use serde_json::{Value, json};

use super::Reading;
use crate::{
    RawSpan,
    json::{parsed, unquoted},
    span::Kind,
};

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    let Some(operation) = raw.get("ai.operationId").as_str() else { return };
    for name in ["sessionId", "session_id", "threadId"] {
        reading.set_session(raw.get(&format!("ai.telemetry.metadata.{name}")));
    }
    reading.tag("user", raw.get("ai.telemetry.metadata.userId"));
    reading.tag("model", raw.get("ai.model.id"));
    for (name, value) in raw.under("ai.telemetry.metadata.") {
        reading.tag(name, value);
    }
    if operation == "ai.toolCall" {
        reading.set_kind(Kind::Tool);
        reading.set_name(raw.get("ai.toolCall.name"));
        let input = reading.require_whole(raw.any_of(&["ai.toolCall.args", "ai.toolCall.input"]));
        let output =
            reading.require_whole(raw.any_of(&["ai.toolCall.result", "ai.toolCall.output"]));
        reading.set_input(|| input);
        return reading.set_output(|| unquoted(&output));
    }
    let is_call = operation.ends_with(".doGenerate") || operation.ends_with(".doStream");
    reading.set_kind(if is_call { Kind::Llm } else { Kind::Other });
    let input = reading.require_whole(raw.any_of(&["ai.prompt.messages", "ai.prompt"]));
    let calls = parsed(
        &reading.require_whole(raw.any_of(&["ai.response.toolCalls", "ai.result.toolCalls"])),
    );
    let names = ["ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"];
    let text = raw.any_of(&names);
    reading.set_input(|| input);
    reading.set_output(|| match text.is_null() && calls.is_null() {
        true => Value::Null,
        false => json!({"role": "assistant", "content": text, "tool_calls": calls}),
    });
    let tools = raw.get("ai.prompt.tools");
    let choice = raw.get("ai.prompt.toolChoice");
    let choice = json!({"name": parsed(choice)["toolName"]});
    let schema = raw.get("ai.schema");
    reading.add_parameters(
        json!({"tools": tools, "tool_choice": choice, "response_json_schema": schema}),
    );
}
