//! Finds the spans in OTLP's protobuf form without decoding what is round them. The numbers are
//! those of the fields in OTLP's `.proto` files.

use juror_core::{
    limits::CALL_VALUES,
    size::{self, CONTAINER_VALUES},
};
use opentelemetry_proto::tonic::{resource::v1::Resource, trace::v1::Span};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use serde::Serialize;
use serde_json::Value;

use super::{Refusal, bad_request, otlp::Encoding};

/// Past prost's own limit.
const DEEPEST: usize = 128;
/// An event or a link, which has several fields in JSON even when it is empty.
const EVENT_VALUES: usize = 16;

pub(super) struct Protobuf;

#[derive(Clone, Copy)]
enum Kind {
    Span,
    Event,
    Link,
    Resource,
    EntityRef,
    KeyValue,
    AnyValue,
    Array,
    KeyValueList,
}

impl Encoding for Protobuf {
    fn resources(export: &[u8]) -> Result<impl Iterator<Item = Result<&[u8], Refusal>>, Refusal> {
        Ok(repeated(export, 1))
    }

    /// A message that comes twice is the two merged, as is one that has both their bytes.
    fn resource(resource_spans: &[u8]) -> Result<Vec<u8>, Refusal> {
        repeated(resource_spans, 1).try_fold(Vec::new(), |mut merged, part| {
            merged.extend_from_slice(part?);
            Ok(merged)
        })
    }

    fn scopes(resource_spans: &[u8]) -> impl Iterator<Item = Result<&[u8], Refusal>> {
        repeated(resource_spans, 2)
    }

    fn spans(scope_spans: &[u8]) -> impl Iterator<Item = Result<&[u8], Refusal>> {
        repeated(scope_spans, 2)
    }

    fn most_values(part: &[u8]) -> usize {
        let own = values(part, Kind::Span, 0).max(values(part, Kind::Resource, 0));
        own + size::most_values_in(part)
    }

    fn read_resource(resource: &[u8]) -> Result<Option<Value>, Refusal> {
        let fits = values(resource, Kind::Resource, 0) <= CALL_VALUES;
        fits.then(|| as_json(Resource::decode(resource).map_err(bad_request)?)).transpose()
    }

    fn read_span(span: &[u8]) -> Result<Option<Value>, Refusal> {
        if values(span, Kind::Span, 0) > CALL_VALUES {
            return Ok(None);
        }
        let span = Span::decode(span).map_err(bad_request)?;
        // Its JSON would be a hundred times its size, and say nothing.
        let is_bare = span.attributes.is_empty() && span.events.is_empty();
        if is_bare { Ok(Some(Value::Null)) } else { as_json(span).map(Some) }
    }
}

fn as_json(message: impl Serialize) -> Result<Value, Refusal> {
    serde_json::to_value(message).map_err(bad_request)
}

/// Each field's number, and its bytes if it is a message or text. An error is the last item.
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

fn repeated(message: &[u8], wanted: u32) -> impl Iterator<Item = Result<&[u8], Refusal>> {
    fields(message).filter_map(move |field| match field {
        Ok((number, _)) if number != wanted => None,
        Ok((_, content)) => {
            Some(content.ok_or_else(|| bad_request("the body is not an OTLP export")))
        }
        Err(error) => Some(Err(bad_request(error))),
    })
}

/// About the values in its JSON form. What is damaged is left for decoding to refuse.
fn values(message: &[u8], kind: Kind, depth: usize) -> usize {
    let of_field = |(number, content): (u32, Option<&[u8]>)| {
        let (inner, own) = match (kind, number) {
            (Kind::Span, 11) => (Kind::Event, EVENT_VALUES),
            (Kind::Span, 13) => (Kind::Link, EVENT_VALUES),
            (Kind::Resource, 3) => (Kind::EntityRef, EVENT_VALUES),
            (Kind::Span, 9)
            | (Kind::Event, 3)
            | (Kind::Link, 4)
            | (Kind::Resource | Kind::KeyValueList, 1) => (Kind::KeyValue, CONTAINER_VALUES),
            (Kind::KeyValue, 2) | (Kind::Array, 1) => (Kind::AnyValue, CONTAINER_VALUES),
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
        let (bytes, whole) = (export().encode_to_vec(), as_json(export()).unwrap());
        let resource = Protobuf::resources(&bytes).unwrap().next().unwrap().unwrap();
        let spans: Vec<_> =
            Protobuf::scopes(resource).flatten().flat_map(Protobuf::spans).flatten().collect();
        let (own, whole) = (Protobuf::resource(resource).unwrap(), &whole["resourceSpans"][0]);
        assert_eq!(spans.len(), 4);
        for (read, counted, json) in [
            (
                Protobuf::read_span(spans[3]),
                values(spans[3], Kind::Span, 0),
                &whole["scopeSpans"][1]["spans"][1],
            ),
            (Protobuf::read_resource(&own), values(&own, Kind::Resource, 0), &whole["resource"]),
        ] {
            assert_eq!(read.unwrap().as_ref(), Some(json));
            let in_json = size::values_in(json.to_string().as_bytes());
            assert!(counted.abs_diff(in_json) < in_json / 10, "{counted} and {in_json}");
        }
    }

    #[test]
    fn a_body_that_is_cut_short_or_is_no_export_is_refused() {
        let bytes = export().encode_to_vec();
        for bad in [&bytes[..bytes.len() - 1], b"\x08\x01", b"\x0a\xff\xff\xff\xff\x0f", b"{}"] {
            assert!(Protobuf::resources(bad).unwrap().any(|resource| resource.is_err()));
        }
    }
}
