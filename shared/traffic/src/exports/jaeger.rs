//! Reads a trace from Jaeger's API or its JSON download. Jaeger calls attributes `tags`, events
//! `logs` and resources `processes`, and counts time in microseconds.

use std::collections::HashMap;

use serde_json::Value;

use super::{Visit, otel};
use crate::{
    RawSpan, Resource,
    json::{Record, either, id_or_empty, items, whole_number},
    otel::attributes,
};

pub(super) fn recognises(record: &Record) -> bool {
    either(record, &["spans"])[0].get("operationName").is_some()
}

pub(super) fn read(record: &Record, visit: Visit<'_>) -> bool {
    let resource = |process: &Value| {
        let mut own = attributes(&process["tags"]);
        own.insert("service.name".to_owned(), process["serviceName"].clone());
        Resource::with_attributes(own)
    };
    let processes = either(record, &["processes"]).as_object().into_iter().flatten();
    let resources: HashMap<_, _> = processes.map(|(id, it)| (&**id, resource(it))).collect();
    items(either(record, &["spans"])).iter().all(|span| {
        let resource = span["processID"].as_str().and_then(|id| resources.get(id));
        visit(otel(span, raw, resource))
    })
}

fn raw(span: &Value) -> RawSpan {
    let own = attributes(&span["tags"]);
    let tag = |name| own.get(name).unwrap_or(&Value::Null);
    let is_error = tag("error") == true || tag("otel.status_code") == "ERROR";
    let event = |log: &Value| {
        let fields = attributes(&log["fields"]);
        (fields.get("event").map(id_or_empty).unwrap_or_default(), fields)
    };
    let micros = whole_number(&span["startTime"]);
    RawSpan {
        trace_id: id_or_empty(&span["traceID"]),
        span_id: id_or_empty(&span["spanID"]),
        parent_id: id_or_empty(&span["references"][0]["spanID"]),
        name: id_or_empty(&span["operationName"]),
        start: micros.saturating_mul(1000),
        end: micros.saturating_add(whole_number(&span["duration"])).saturating_mul(1000),
        error: is_error.then(|| id_or_empty(tag("otel.status_description"))),
        events: items(&span["logs"]).iter().map(event).collect(),
        dropped_attributes: whole_number(tag("otel.dropped_attributes_count")) > 0,
        attributes: own,
        ..RawSpan::default()
    }
}
