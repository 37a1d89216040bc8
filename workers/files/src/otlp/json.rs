//! Finds the spans in OTLP's JSON form without parsing the JSON around them.

use std::sync::Arc;

use juror_core::{limits::CALL_VALUES, size};
use juror_traffic::{RawSpan, Resource, is_named, mend_json};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::{Malformed, Parts, Signal, malformed};

pub(super) struct Json;

impl Parts for Json {
    fn resources(
        export: &[u8],
        signal: Signal,
    ) -> Result<impl Iterator<Item = Result<&[u8], Malformed>>, Malformed> {
        // The whole export is validated once, without allocating, so the walk can trust it.
        serde_json::from_slice::<IgnoredAny>(export).map_err(malformed)?;
        let export = export.trim_ascii();
        let name = if signal == Signal::Logs { "resourceLogs" } else { "resourceSpans" };
        let resources = member(export, |key| is_named(key, &name.to_lowercase()));
        let is_empty = export.starts_with(b"{") && inside(export, b'{').next().is_none();
        if !resources.starts_with(b"[") && !is_empty {
            return Err(malformed(format_args!("it has no `{name}`")));
        }
        Ok(inside(resources, b'[').map(Ok))
    }

    fn resource(group: &[u8]) -> Result<Vec<u8>, Malformed> {
        Ok(member(group, |key| key == "resource").to_vec())
    }

    fn scopes(group: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
        let is_wanted = |key: &str| is_named(key, "scopespans") || is_named(key, "scopelogs");
        inside(member(group, is_wanted), b'[').map(Ok)
    }

    fn items(scope: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
        inside(member(scope, |key| key == "spans" || is_named(key, "logrecords")), b'[').map(Ok)
    }

    fn most_values(part: &[u8]) -> usize {
        size::most_values_in(part)
    }

    fn read_resource(resource: &[u8]) -> Option<Arc<Resource>> {
        value(resource).map(|resource| Resource::new(&resource))
    }

    fn read_item(item: &[u8], signal: Signal) -> Option<RawSpan> {
        let read = if signal == Signal::Logs { RawSpan::from_log_json } else { RawSpan::from_json };
        value(item).map(|item| read(&item))
    }
}

/// Parses one span or resource, mending its JSON if need be. Returns `None` if it is invalid or has
/// too many values.
fn value(json: &[u8]) -> Option<Value> {
    let mended = || serde_json::from_slice(&mend_json(json)?.json).ok();
    let fits = !size::has_more_values(json, CALL_VALUES);
    fits.then(|| serde_json::from_slice(json).ok().or_else(mended)).flatten()
}

/// The keys of a JSON object, up to the first invalid part.
pub(crate) fn keys(object: &[u8]) -> impl Iterator<Item = &str> {
    inside(object.trim_ascii(), b'{').step_by(2).filter_map(|key| serde_json::from_slice(key).ok())
}

/// The unparsed items of a list, or the alternating keys and values of an object. There are none
/// unless `json` starts with the bracket `opening`.
fn inside(json: &[u8], opening: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = json.strip_prefix(&[opening]).unwrap_or_default();
    std::iter::from_fn(move || {
        let start = rest.iter().position(|it| !it.is_ascii_whitespace() && !b",:".contains(it))?;
        rest = Some(&rest[start..]).filter(|rest| !matches!(rest[0], b']' | b'}'))?;
        let mut values = Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        rest.split_off(..values.byte_offset())
    })
}

/// The first value in `object` that is under a wanted key and is not null, or else `null`.
fn member(object: &[u8], is_wanted: impl Fn(&str) -> bool) -> &[u8] {
    let mut parts = inside(object, b'{');
    while let Some((key, value)) = parts.next().zip(parts.next()) {
        if value != b"null" && serde_json::from_slice(key).is_ok_and(|key: String| is_wanted(&key))
        {
            return value;
        }
    }
    b"null"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_found_whatever_is_round_them() {
        let export = br#" { "x" : [1, {"resourceSpans": []}], "resource_spans": null,
            "resource\u0053pans": [7, {"scope_spans": [{"spans": "[1]"}, {"n": -1e3,
            "spans": [ {"name": "]},\""} ,null,2]}], "resource": {"a": true}}, {}] } "#;
        let mut found = Vec::new();
        for resource in Json::resources(export, Signal::Traces).unwrap().flatten() {
            found.push(Json::resource(resource).unwrap());
            let spans = Json::scopes(resource).flatten().flat_map(Json::items).flatten();
            found.extend(spans.map(<[u8]>::to_vec));
        }
        let found = String::from_utf8(found.join(&b' ')).unwrap();
        assert_eq!(found, r#"null {"a": true} {"name": "]},\""} null 2 null"#);
        for bad in
            ["", "[]", "{\"resourceSpans\": [", "{\"resourceSpans\": {}}", "{\"a\": 1}", "{} {}"]
        {
            assert!(Json::resources(bad.as_bytes(), Signal::Traces).is_err(), "{bad}");
        }
        assert_eq!(Json::resources(b"{ }", Signal::Traces).unwrap().count(), 0);
    }
}
