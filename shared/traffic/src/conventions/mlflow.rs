//! Reads the `mlflow.*` attributes of MLflow Tracing.

use serde_json::{Value, json};

use super::{Reading, langsmith::SESSIONS};
use crate::{
    RawSpan,
    json::{items, parsed},
    message::joined_pieces,
    span::Kind,
};

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    reading.set_session(raw.get("mlflow.trace.session"));
    reading.tag("user", raw.get("mlflow.trace.user"));
    // MLflow's OTLP export leaves out a trace's own session and user but keeps the trace's tags, so
    // both are also looked for there.
    for (name, value) in raw.under("mlflow.traceTag.") {
        match name {
            "session" | "session.id" => reading.set_session(value),
            _ if SESSIONS.contains(&name) => reading.set_session(value),
            "user_id" => reading.tag("user", value),
            _ => reading.tag(name, value),
        }
    }
    let Some(name) = raw.get("mlflow.spanType").as_str() else { return };
    reading.set_kind(match name {
        "LLM" | "CHAT_MODEL" => Kind::Llm,
        "TOOL" => Kind::Tool,
        "RETRIEVER" | "RERANKER" => Kind::Retriever,
        _ => Kind::Other,
    });
    reading.span.mark_a_check(name);
    reading.tag("model", raw.get("mlflow.llm.model"));
    let recorded = |name| Some(raw.get(name)).filter(|it| *it != "null").cloned();
    reading.set_input(|| recorded("mlflow.spanInputs").unwrap_or_default());
    if raw.parent_id.is_empty() {
        // The root function usually takes the session as an argument, such as `session_id`.
        let arguments = parsed(raw.get("mlflow.spanInputs"));
        SESSIONS.iter().for_each(|name| reading.set_session(&arguments[name]));
    }
    let output = recorded("mlflow.spanOutputs").unwrap_or_default();
    let is_streamed = raw.events.iter().any(|(name, _)| name.starts_with("mlflow.chunk.item."))
        && reading.kind != Some(Kind::Retriever);
    reading.set_output(|| is_streamed.then(|| streamed_text(&output)).flatten().unwrap_or(output));
    reading.add_parameters(json!({"tools": raw.get("mlflow.chat.tools")}));
}

/// Joins the output of a generator, which MLflow records as the list of all that it yielded.
fn streamed_text(output: &Value) -> Option<Value> {
    let yielded = parsed(output);
    // A provider's own chunks may hold tool calls, which the reader of responses keeps.
    let is_a_response = yielded[0].get("choices").is_some() || yielded[0].get("role").is_some();
    joined_pieces(items(&yielded)).filter(|_| !is_a_response).map(Value::from)
}
