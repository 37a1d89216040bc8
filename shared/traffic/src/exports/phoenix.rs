//! Reads Phoenix's spans: a row of its dataframe, with columns such as `attributes.input.value`, or
//! an object from its API. Phoenix nests the attributes, so they are flattened again for
//! OpenInference's reader.

use serde_json::Value;

use super::{Entry, otel};
use crate::{
    RawSpan,
    json::{Record, any_of, first, id_or_empty, items, object, parsed},
    python::structured,
};

/// The endings of the names of lists that Phoenix has built from numbered attributes.
const LISTS: [&str; 5] = ["messages", "documents", "tools", "tool_calls", "contents"];
/// The endings of names that are one attribute even if their value is an object.
const WHOLE: [&str; 6] =
    ["metadata", ".value", ".json_schema", ".invocation_parameters", ".arguments", ".content"];

pub(super) fn recognises(record: &Record) -> bool {
    let has_attributes = || record.keys().any(|name| name.starts_with("attributes"));
    let has_ids = record.contains_key("context.span_id")
        || record.contains_key("context.trace_id")
        || record.get("context").is_some_and(|context| context.get("span_id").is_some());
    (has_ids || record.contains_key("span_kind")) && has_attributes()
}

pub(super) fn read(record: Record) -> Entry {
    let record = Value::from(record);
    let mut entry = otel(&record, raw, None);
    if let Entry::Span(span) = &mut entry {
        span.set_times(&record["start_time"], &record["end_time"]);
        span.source.extend(object(record));
    }
    entry
}

fn raw(record: &Value) -> RawSpan {
    let id = |id: &Value| id_or_empty(id).trim_start_matches("0x").to_owned();
    let in_context =
        |name: &str| first([&record[format!("context.{name}")], &record["context"][name]]);
    let mut attributes = Record::new();
    for (name, value) in record.as_object().into_iter().flatten() {
        match name.strip_prefix("attributes") {
            Some("") => flatten("", &parsed(value), &mut attributes),
            Some(name) => flatten(name.trim_start_matches('.'), value, &mut attributes),
            None => {}
        }
    }
    if record["span_kind"].as_str().is_some_and(|kind| kind != "UNKNOWN") {
        attributes.entry("openinference.span.kind").or_insert(record["span_kind"].clone());
    }
    let is_error = first([&record["status_code"], &record["status"]["status_code"]]) == "ERROR";
    let message = first([&record["status_message"], any_of(&record["status"], &["description"])]);
    let event = |event: &Value| (id_or_empty(&event["name"]), object(event["attributes"].clone()));
    RawSpan {
        trace_id: id(in_context("trace_id")),
        span_id: id(in_context("span_id")),
        parent_id: id(&record["parent_id"]),
        name: id_or_empty(&record["name"]),
        error: is_error.then(|| id_or_empty(message)),
        events: items(&record["events"]).iter().map(event).collect(),
        attributes,
        ..RawSpan::default()
    }
}

/// Adds `value` to `into` under the dotted names that its attributes had in OTLP.
fn flatten(name: &str, value: &Value, into: &mut Record) {
    let inner =
        |key: &dyn std::fmt::Display| format!("{name}.{key}").trim_start_matches('.').to_owned();
    // The lists of OpenTelemetry (`gen_ai.`) and Vercel (`ai.`) were never numbered attributes.
    let is_list = !name.starts_with("gen_ai.") && LISTS.iter().any(|end| name.ends_with(end));
    match value {
        Value::Null => {}
        _ if is_list && !name.starts_with("ai.") => {
            let list = structured(value);
            (0..).zip(items(&list)).for_each(|(at, item)| flatten(&inner(&at), item, into));
        }
        Value::Object(fields) if !WHOLE.iter().any(|end| name.ends_with(end)) => {
            fields.iter().for_each(|(key, value)| flatten(&inner(key), value, into));
        }
        _ => drop(into.insert(name.to_owned(), value.clone())),
    }
}
