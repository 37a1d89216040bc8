//! Writes the demo's traces as OpenInference records them, in an OTLP export.

use serde_json::{Value, json};

use super::traffic::Trace;

/// Writes the traces as an OTLP export in JSON.
pub(super) fn export<'a>(traces: impl IntoIterator<Item = &'a Trace>) -> String {
    let service = json!({"key": "service.name", "value": {"stringValue": "help-bot"}});
    let spans = Vec::from_iter(traces.into_iter().flat_map(spans));
    json!({"resourceSpans": [{"resource": {"attributes": [service]}, "scopeSpans": [{"spans": spans}]}]})
        .to_string()
}

/// The spans of one trace: a chain, and in it a search, perhaps a tool, and a chat.
fn spans(trace: &Trace) -> Vec<Value> {
    let Trace { id, start, question, reply, .. } = trace;
    let span =
        |number: u8, name: &str, kind: &str, [from, to]: [i128; 2], attributes: &[(&str, &str)]| {
            let kind = [("openinference.span.kind", kind)];
            let pair =
                |(key, text): &(&str, &str)| json!({"key": key, "value": {"stringValue": text}});
            let at =
                |milliseconds: i128| (start.as_nanosecond() + milliseconds * 1_000_000).to_string();
            json!({
                "traceId": id, "spanId": format!("{number:016x}"), "name": name,
                "parentSpanId": if number == 1 { "" } else { "0000000000000001" },
                "startTimeUnixNano": at(from), "endTimeUnixNano": at(to),
                "attributes": Vec::from_iter(kind.iter().chain(attributes).map(pair)),
            })
        };

    let mut found = vec![("input.value".to_owned(), question.as_str())];
    for (at, (id, text)) in trace.documents.iter().enumerate() {
        found.push((format!("retrieval.documents.{at}.document.id"), id));
        found.push((format!("retrieval.documents.{at}.document.content"), text));
    }
    let found = Vec::from_iter(found.iter().map(|(key, text)| (key.as_str(), *text)));
    let mut steps = vec![span(2, "search", "RETRIEVER", [10, 90], &found)];
    let mut elapsed = 90;
    if let Some(outcome) = trace.tracking {
        elapsed += if outcome.is_ok() { 240 } else { 5000 };
        let output = outcome.ok().map(|text| ("output.value", text));
        let call = [("tool.name", "track_parcel"), ("input.value", r#"{"order": "latest"}"#)];
        let mut tool = span(
            4,
            "track_parcel",
            "TOOL",
            [90, elapsed],
            &Vec::from_iter(call.into_iter().chain(output)),
        );
        if let Err(message) = outcome {
            tool["status"] = json!({"code": 2, "message": message});
        }
        steps.push(tool);
    }
    let messages = [
        ("llm.input_messages.0.message.role", "user"),
        ("llm.input_messages.0.message.content", question),
        ("llm.output_messages.0.message.role", "assistant"),
        ("llm.output_messages.0.message.content", reply),
    ];
    steps.push(span(3, "chat", "LLM", [elapsed, elapsed + 1150], &messages));

    let metadata = json!({"locale": trace.locale, "plan": trace.plan}).to_string();
    let whole = [
        ("input.value", &**question),
        ("output.value", reply),
        ("session.id", &trace.session),
        ("metadata", &metadata),
        ("prompt.version", trace.variant),
    ];
    steps.insert(0, span(1, "answer", "CHAIN", [0, elapsed + 1160], &whole));
    steps
}
