//! Spans and log records as OpenTelemetry carries them, before any convention is read.

mod json;
mod resource;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

pub(super) use self::json::{attributes, each_in_export};
pub use self::resource::Resource;

/// A span with its attributes as they were sent. A log record is represented as a span with the id
/// that the record names, and with the record as its only event.
#[derive(Default)]
pub struct RawSpan {
    /// Each id is in hex, or in base64 as protobuf's own JSON has it. A missing id is empty.
    pub trace_id: String,
    pub span_id: String,
    pub parent_id: String,
    pub name: String,
    /// The start and the end are in Unix nanoseconds, or 0 if they are not known.
    pub start: u64,
    pub end: u64,
    /// The status message, if the span's status is an error.
    pub error: Option<String>,
    pub attributes: Map<String, Value>,
    /// The name and the attributes of each event.
    pub events: Vec<(String, Map<String, Value>)>,
    /// Whether the SDK dropped attributes that were past its limit.
    pub dropped_attributes: bool,
    /// Whether the SDK dropped events, or attributes of events.
    pub dropped_events: bool,
    pub(super) is_log_record: bool,
}

impl RawSpan {
    /// Turns a span that holds a log record's ids and attributes into that log record, given the
    /// record's event name and body.
    pub fn into_log_record(mut self, name: &str, body: Value) -> Self {
        let named = self.attributes.get("event.name").and_then(Value::as_str);
        let name = Some(name).filter(|name| !name.is_empty()).or(named).unwrap_or_default();
        let mut fields = self.attributes.clone();
        fields.extend(super::json::object(super::json::parsed(&body)));
        self.events = vec![(name.to_owned(), fields)];
        Self { is_log_record: true, ..self }
    }

    /// The attribute with exactly this name, or null.
    pub(super) fn get(&self, name: &str) -> &Value {
        self.attributes.get(name).unwrap_or(&Value::Null)
    }

    /// The first of these attributes that the span has, or null.
    pub(super) fn any_of(&self, names: &[&str]) -> &Value {
        super::json::first(names.iter().map(|name| self.get(name)))
    }

    /// The attributes whose names start with `prefix`, with that prefix removed from their names.
    pub(super) fn under<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.attributes.iter().filter_map(move |(name, it)| Some((name.strip_prefix(prefix)?, it)))
    }
}

/// Normalises an id to lower-case hex, so that a span's id is equal in every encoding. An id of all
/// zeros is OpenTelemetry's way to say that there is none.
pub(super) fn hex_id(id: &str) -> Option<String> {
    let is_base64 = matches!(id.len(), 12 | 24) && id.ends_with('=');
    let id = match is_base64.then(|| BASE64_STANDARD.decode(id).ok()).flatten() {
        Some(bytes) => hex::encode(bytes),
        None if id.bytes().all(|byte| byte.is_ascii_hexdigit()) => id.to_ascii_lowercase(),
        None => id.to_owned(),
    };
    Some(id).filter(|id| id.bytes().any(|byte| byte != b'0'))
}
