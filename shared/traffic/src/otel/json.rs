//! Reads OTLP's JSON encoding, which traces downloaded from Grafana Tempo also have.

use std::sync::Arc;

use serde_json::Value;

use super::{RawSpan, Resource};
use crate::json::{Record, any_of, at, either, id_or_empty, items, whole_number};

impl RawSpan {
    /// Reads an OTLP `Span`.
    pub fn from_json(span: &Value) -> Self {
        let status = &span["status"];
        let events = items(&span["events"]);
        let code = any_of(status, &["code", "statuscode"]);
        // The status code is the number 2, or its name `STATUS_CODE_ERROR`.
        let is_error = code == 2 || code.as_str().is_some_and(|code| code.ends_with("ERROR"));
        let event = |event: &Value| (text(event, &["name"]), attributes(&event["attributes"]));
        let dropped = |it: &Value| whole_number(at(it, "droppedattributescount")) > 0;
        Self {
            parent_id: text(span, &["parentspanid"]),
            name: text(span, &["name"]),
            start: whole_number(at(span, "starttimeunixnano")),
            end: whole_number(at(span, "endtimeunixnano")),
            error: is_error.then(|| text(status, &["message", "description"])),
            events: events.iter().map(event).collect(),
            dropped_events: whole_number(at(span, "droppedeventscount")) > 0
                || events.iter().any(dropped),
            ..common(span)
        }
    }

    /// Reads an OTLP `LogRecord`.
    pub fn from_log_json(record: &Value) -> Self {
        let times =
            ["timeunixnano", "observedtimeunixnano"].map(|name| whole_number(at(record, name)));
        let start = times.into_iter().find(|time| *time > 0).unwrap_or(0);
        Self { start, ..common(record) }
            .into_log_record(&text(record, &["eventname"]), plain(&record["body"]))
    }
}

/// Reads the fields that a span and a log record have in common.
fn common(item: &Value) -> RawSpan {
    RawSpan {
        trace_id: text(item, &["traceid"]),
        span_id: text(item, &["spanid"]),
        attributes: attributes(&item["attributes"]),
        dropped_attributes: whole_number(at(item, "droppedattributescount")) > 0,
        ..RawSpan::default()
    }
}

fn text(value: &Value, names: &[&str]) -> String {
    id_or_empty(any_of(value, names))
}

type Reader = fn(&Value) -> RawSpan;

/// Each span or log record of an OTLP export, with the function that reads it and its resource.
/// Returns `None` if `record` is no such export.
pub(crate) fn each_in_export(
    record: &Record,
) -> Option<impl Iterator<Item = (&Value, Reader, Arc<Resource>)>> {
    let resources = either(record, &["resourcespans", "resourcelogs", "batches"]);
    let in_trace = || at(record.get("trace")?, "resourcespans").as_array();
    let is_resource = |it: &Value| !scopes(it).is_null() || it.get("resource").is_some();
    // Tempo lists its resources under `batches`, but a team's own record may have that field too.
    let is_export =
        |all: &&Vec<Value>| !record.contains_key("batches") || all.iter().any(is_resource);
    let resources = resources.as_array().or_else(in_trace).filter(is_export)?;
    Some(resources.iter().flat_map(|resource| {
        let shared = Resource::new(&resource["resource"]);
        let spans = items(scopes(resource)).iter().flat_map(|scope| {
            let read = |name, read: fn(&Value) -> RawSpan| {
                items(at(scope, name)).iter().map(move |item| (item, read))
            };
            read("spans", RawSpan::from_json).chain(read("logrecords", RawSpan::from_log_json))
        });
        spans.map(move |(item, read)| (item, read, shared.clone()))
    }))
}

/// A resource's groups of spans or log records. Old versions of OTLP call them
/// `instrumentationLibrarySpans`.
fn scopes(resource: &Value) -> &Value {
    any_of(resource, &["scopespans", "scopelogs", "instrumentationlibraryspans"])
}

/// Reads attributes from a list of `{"key": ..., "value": ...}`, or from a plain object.
pub(crate) fn attributes(pairs: &Value) -> Record {
    let pair = |pair: &Value| Some((pair["key"].as_str()?.to_owned(), plain(&pair["value"])));
    pairs.as_object().cloned().unwrap_or_else(|| items(pairs).iter().filter_map(pair).collect())
}

/// Unwraps an OTLP `AnyValue`, such as `{"stringValue": "a"}`, into plain JSON.
fn plain(any: &Value) -> Value {
    let Some(fields) = any.as_object() else { return any.clone() };
    match (at(any, "arrayvalue"), at(any, "kvlistvalue"), at(any, "intvalue").as_str()) {
        (list @ Value::Object(_), ..) => items(&list["values"]).iter().map(plain).collect(),
        (_, map @ Value::Object(_), _) => attributes(&map["values"]).into(),
        (.., Some(digits)) => digits.parse::<i64>().map_or(Value::Null, Value::from),
        _ => fields.values().find(|value| !value.is_null()).cloned().unwrap_or_default(),
    }
}
