//! Finds the spans in OTLP's protobuf form without decoding the messages around them. The numbers
//! in this file are field numbers from OTLP's `.proto` files.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use juror_core::{
    limits::CALL_VALUES,
    size::{self, CONTAINER_VALUES},
};
use juror_traffic::RawSpan;
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value},
    logs::v1::LogRecord,
    resource::v1::Resource,
    trace::v1::Span,
};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use serde_json::{Map, Value};

use super::{Malformed, Parts, Signal, malformed};

/// How deep [`values`] follows nested messages. prost refuses to decode a message before this
/// depth.
const DEEPEST: usize = 128;
/// How many values an event or a link counts as. In JSON it has several fields even when it is
/// empty.
const EVENT_VALUES: usize = 16;

pub(super) struct Protobuf;

/// The types of OTLP message that [`values`] looks into.
#[derive(Clone, Copy)]
enum Kind {
    Span,
    LogRecord,
    Event,
    Link,
    Resource,
    EntityRef,
    KeyValue,
    AnyValue,
    Array,
    KeyValueList,
}

impl Parts for Protobuf {
    fn resources(
        export: &[u8],
        _: Signal,
    ) -> Result<impl Iterator<Item = Result<&[u8], Malformed>>, Malformed> {
        Ok(repeated(export, 1))
    }

    /// In protobuf, a message field that comes twice is merged, and joining the bytes does the
    /// same.
    fn resource(group: &[u8]) -> Result<Vec<u8>, Malformed> {
        repeated(group, 1).try_fold(Vec::new(), |mut merged, part| {
            merged.extend_from_slice(part?);
            Ok(merged)
        })
    }

    fn scopes(group: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
        repeated(group, 2)
    }

    fn items(scope: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
        repeated(scope, 2)
    }

    fn most_values(part: &[u8]) -> usize {
        let own = [Kind::Span, Kind::LogRecord, Kind::Resource].map(|kind| values(part, kind, 0));
        own.into_iter().max().unwrap_or(0) + size::most_values_in(part)
    }

    fn read_resource(resource: &[u8]) -> Option<Arc<juror_traffic::Resource>> {
        let resource: Resource = decode(resource, Kind::Resource)?;
        Some(juror_traffic::Resource::with_attributes(attributes(resource.attributes)))
    }

    fn read_item(item: &[u8], signal: Signal) -> Option<RawSpan> {
        match signal {
            Signal::Traces => decode(item, Kind::Span).map(of_span),
            Signal::Logs => decode(item, Kind::LogRecord).map(of_log_record),
        }
    }
}

impl Protobuf {
    /// Tells spans from log records, whose exports have the same layout. A span starts with the
    /// bytes of an id in field 1 or 2, where a log record has numbers.
    pub(super) fn signal(export: &[u8]) -> Signal {
        let scopes = repeated(export, 1).flatten().flat_map(Self::scopes).flatten();
        let first =
            scopes.flat_map(Self::items).flatten().find_map(|item| fields(item).next()?.ok());
        if let Some((1 | 2, Some(_))) = first { Signal::Traces } else { Signal::Logs }
    }
}

/// Decodes `message`, unless it is damaged or has too many values.
fn decode<M: Message + Default>(message: &[u8], kind: Kind) -> Option<M> {
    // JavaScript writes half of a surrogate pair as three bytes that are not UTF-8. They are
    // replaced with U+FFFD, which has the same length.
    let mended = || {
        let mut bytes = message.to_vec();
        for at in 0..bytes.len() {
            if let Some(half @ [0xed, 0xa0..=0xbf, 0x80..=0xbf]) = bytes.get_mut(at..at + 3) {
                half.copy_from_slice("\u{fffd}".as_bytes());
            }
        }
        M::decode(&*bytes).ok()
    };
    (values(message, kind, 0) <= CALL_VALUES).then(|| M::decode(message).ok().or_else(mended))?
}

fn of_span(span: Span) -> RawSpan {
    let mut raw = RawSpan::default();
    [raw.trace_id, raw.span_id, raw.parent_id] =
        [span.trace_id, span.span_id, span.parent_span_id].map(hex::encode);
    raw.name = span.name;
    raw.start = span.start_time_unix_nano;
    raw.end = span.end_time_unix_nano;
    // The code 2 is `STATUS_CODE_ERROR`.
    raw.error = span.status.filter(|status| status.code == 2).map(|status| status.message);
    raw.attributes = attributes(span.attributes);
    raw.dropped_attributes = span.dropped_attributes_count > 0;
    raw.dropped_events = span.dropped_events_count > 0
        || span.events.iter().any(|it| it.dropped_attributes_count > 0);
    raw.events = span.events.into_iter().map(|it| (it.name, attributes(it.attributes))).collect();
    raw
}

fn of_log_record(record: LogRecord) -> RawSpan {
    let mut raw = RawSpan::default();
    [raw.trace_id, raw.span_id] = [record.trace_id, record.span_id].map(hex::encode);
    raw.start = if record.time_unix_nano > 0 {
        record.time_unix_nano
    } else {
        record.observed_time_unix_nano
    };
    raw.attributes = attributes(record.attributes);
    raw.into_log_record(&record.event_name, record.body.map(plain).unwrap_or_default())
}

fn attributes(pairs: Vec<KeyValue>) -> Map<String, Value> {
    pairs.into_iter().map(|pair| (pair.key, pair.value.map(plain).unwrap_or_default())).collect()
}

/// An OTLP value as plain JSON. Bytes become text if they are UTF-8, and base64 if not.
fn plain(any: AnyValue) -> Value {
    use any_value::Value::*;
    match any.value {
        Some(StringValue(text)) => text.into(),
        Some(BoolValue(flag)) => flag.into(),
        Some(IntValue(number)) => number.into(),
        Some(DoubleValue(number)) => number.into(),
        Some(ArrayValue(list)) => list.values.into_iter().map(plain).collect(),
        Some(KvlistValue(map)) => attributes(map.values).into(),
        Some(BytesValue(bytes)) => String::from_utf8(bytes)
            .unwrap_or_else(|it| BASE64_STANDARD.encode(it.as_bytes()))
            .into(),
        _ => Value::Null,
    }
}

/// The fields of a message: each one's number, and its bytes if it is length-delimited. The
/// iterator ends after an error.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<(u32, Option<&[u8]>), DecodeError>> {
    std::iter::from_fn(move || {
        let field = (!rest.is_empty()).then(|| next_field(&mut rest))?;
        Some(field.inspect_err(|_| rest = &[]))
    })
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Option<&'a [u8]>), DecodeError> {
    let (number, wire_type) = decode_key(rest)?;
    let mut content = *rest;
    skip_field(wire_type, number, rest, DecodeContext::default())?;
    if wire_type != WireType::LengthDelimited {
        return Ok((number, None));
    }
    let length = decode_varint(&mut content)? as usize;
    Ok((number, content.get(..length)))
}

/// The bytes of each occurrence of the field `wanted` in `message`.
fn repeated(message: &[u8], wanted: u32) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    fields(message).filter_map(move |field| match field {
        Ok((number, _)) if number != wanted => None,
        Ok((_, content)) => Some(content.ok_or_else(|| malformed("a field has the wrong type"))),
        Err(error) => Some(Err(malformed(error))),
    })
}

/// Estimates how many values `message` would have as JSON, so that one limit holds for both
/// encodings. Damaged fields are ignored here, and refused by decoding.
fn values(message: &[u8], kind: Kind, depth: usize) -> usize {
    let of_field = |(number, content): (u32, Option<&[u8]>)| {
        let (inner, own) = match (kind, number) {
            (Kind::Span, 11) => (Kind::Event, EVENT_VALUES),
            (Kind::Span, 13) => (Kind::Link, EVENT_VALUES),
            (Kind::Resource, 3) => (Kind::EntityRef, EVENT_VALUES),
            (Kind::Span, 9)
            | (Kind::LogRecord, 6)
            | (Kind::Event, 3)
            | (Kind::Link, 4)
            | (Kind::Resource | Kind::KeyValueList, 1) => (Kind::KeyValue, CONTAINER_VALUES),
            (Kind::KeyValue, 2) | (Kind::Array, 1) | (Kind::LogRecord, 5) => {
                (Kind::AnyValue, CONTAINER_VALUES)
            }
            (Kind::AnyValue, 5) => (Kind::Array, 2 * CONTAINER_VALUES),
            (Kind::AnyValue, 6) => (Kind::KeyValueList, 2 * CONTAINER_VALUES),
            _ => return 1,
        };
        own + content.filter(|_| depth < DEEPEST).map_or(0, |it| values(it, inner, depth + 1))
    };
    fields(message).flatten().map(of_field).sum()
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    use serde_json::json;

    use super::*;

    fn export() -> ExportTraceServiceRequest {
        let pair = |value| json!({"key": "k", "value": value});
        let inner = json!({"kvlistValue": {"values": vec![pair(json!({"intValue": "1"})); 10]}});
        let attributes = [pair(json!({"arrayValue": {"values": vec![inner; 10]}}))];
        let holder = json!({"attributes": attributes});
        let span = json!({"attributes": attributes, "events": [holder], "links": [holder]});
        let scope = json!({"scope": holder, "spans": [span, span], "schemaUrl": "s"});
        let resource = json!({"resource": holder, "scopeSpans": [scope, scope]});
        serde_json::from_value(json!({"resourceSpans": [resource]})).unwrap()
    }

    #[test]
    fn each_part_reads_and_counts_as_its_json_form_does() {
        let bytes = export().encode_to_vec();
        let whole = json!(export());
        let resource =
            Protobuf::resources(&bytes, Signal::Traces).unwrap().next().unwrap().unwrap();
        let spans: Vec<_> =
            Protobuf::scopes(resource).flatten().flat_map(Protobuf::items).flatten().collect();
        let own = Protobuf::resource(resource).unwrap();
        let whole = &whole["resourceSpans"][0];
        let span = &whole["scopeSpans"][1]["spans"][1];
        let [read, expected] =
            [Protobuf::read_item(spans[3], Signal::Traces).unwrap(), RawSpan::from_json(span)];
        assert_eq!(
            (spans.len(), read.attributes, read.events),
            (4, expected.attributes, expected.events)
        );
        for (counted, json) in [
            (values(spans[3], Kind::Span, 0), span),
            (values(&own, Kind::Resource, 0), &whole["resource"]),
        ] {
            let in_json = size::values_in(json.to_string().as_bytes());
            assert!(counted.abs_diff(in_json) < in_json / 10, "{counted} and {in_json}");
        }
    }

    #[test]
    fn half_an_emoji_does_not_spoil_its_span() {
        let mut bytes = Span { name: "a€".to_owned(), ..Span::default() }.encode_to_vec();
        bytes.splice(3.., [0xed, 0xa0, 0xbd]);
        assert_eq!(Protobuf::read_item(&bytes, Signal::Traces).unwrap().name, "a\u{fffd}");
    }

    #[test]
    fn a_body_that_is_cut_short_or_is_no_export_is_refused() {
        let bytes = export().encode_to_vec();
        for bad in [&bytes[..bytes.len() - 1], b"\x08\x01", b"\x0a\xff\xff\xff\xff\x0f", b"{}"] {
            assert!(
                Protobuf::resources(bad, Signal::Traces).unwrap().any(|resource| resource.is_err())
            );
        }
    }
}
