//! An OTLP export, one span at a time. Parsed whole, it can take a thousand times its size.

use juror_core::traffic::{PassedOver, Resource};
use serde_json::Value;

use super::{Refusal, routing::Routed};

/// How to take an export apart. Reading gives `None` for a part that is past the limits.
pub(super) trait Encoding {
    /// Each `ResourceSpans`.
    fn resources(export: &[u8]) -> Result<impl Iterator<Item = Result<&[u8], Refusal>>, Refusal>;
    fn resource(resource_spans: &[u8]) -> Result<Vec<u8>, Refusal>;
    fn scopes(resource_spans: &[u8]) -> impl Iterator<Item = Result<&[u8], Refusal>>;
    fn spans(scope_spans: &[u8]) -> impl Iterator<Item = Result<&[u8], Refusal>>;
    /// No fewer than a resource or a span has, with those of the JSON in its text.
    fn most_values(part: &[u8]) -> usize;
    fn read_resource(resource: &[u8]) -> Result<Option<Value>, Refusal>;
    fn read_span(span: &[u8]) -> Result<Option<Value>, Refusal>;
}

pub(super) fn route<E: Encoding>(export: &[u8], routed: &mut Routed<'_>) -> Result<(), Refusal> {
    let large = routed.large;
    for resource_spans in E::resources(export)? {
        let resource_spans = resource_spans?;
        let own = E::resource(resource_spans)?;
        let (bytes, values) = (own.len(), E::most_values(&own));
        let _turn = large.resource(bytes, values);
        let resource = {
            let _turn = large.record(bytes, values);
            E::read_resource(&own)?.map(|resource| Resource::new(&resource))
        };
        for scope_spans in E::scopes(resource_spans) {
            for span in E::spans(scope_spans?) {
                let span = span?;
                // It may copy its resource.
                let _turn = large.record(bytes + span.len(), values + E::most_values(span));
                let exchange = match (&resource, E::read_span(span)?) {
                    (Some(resource), Some(span)) => resource.exchange(&span),
                    _ => Err(PassedOver::Invalid),
                };
                routed.add_span(exchange)?;
                routed.count(resource.as_ref().map_or(0, |it| it.take_bytes_read()))?;
            }
        }
    }
    Ok(())
}
