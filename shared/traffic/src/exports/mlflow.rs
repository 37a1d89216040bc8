//! Reads a trace as MLflow's `Trace.to_dict` writes it: `{"info": ..., "data": {"spans": [...]}}`.

use serde_json::Value;

use super::{Visit, otel};
use crate::{
    RawSpan, Resource,
    json::{Record, any_of, either, field, id_or_empty, items, object, whole_number},
};

pub(super) fn recognises(record: &Record) -> bool {
    field(record, "info").is_some() && either(record, &["data"])["spans"].is_array()
}

pub(super) fn read(record: &Record, visit: Visit<'_>) -> bool {
    let info = either(record, &["info"]);
    let mut shared = object(any_of(info, &["tracemetadata", "requestmetadata"]).clone());
    shared.extend(object(info["tags"].clone()));
    let resource = Resource::with_attributes(shared);
    let spans = items(&either(record, &["data"])["spans"]);
    spans.iter().all(|span| visit(otel(span, raw, Some(&resource))))
}

/// Reads one span. MLflow 3 writes nearly OTLP's JSON. MLflow 2 writes the format of
/// OpenTelemetry's Python SDK, which has the ids under `context`.
fn raw(span: &Value) -> RawSpan {
    let own = RawSpan::from_json(span);
    if span.get("context").is_none() {
        return own;
    }
    let id = |id: &Value| id_or_empty(id).trim_start_matches("0x").to_owned();
    let is_error = span["status_code"] == "ERROR";
    RawSpan {
        trace_id: id(&span["context"]["trace_id"]),
        span_id: id(&span["context"]["span_id"]),
        parent_id: id(&span["parent_id"]),
        start: whole_number(&span["start_time"]),
        end: whole_number(&span["end_time"]),
        error: is_error.then(|| id_or_empty(&span["status_message"])),
        ..own
    }
}
