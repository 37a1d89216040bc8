//! Finds the spans in OTLP's JSON form without parsing what is round them.

use juror_core::{limits::CALL_VALUES, size, traffic::is_named};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::{Refusal, bad_request, otlp::Encoding};

pub(super) struct Json;

impl Encoding for Json {
    fn resources(export: &[u8]) -> Result<impl Iterator<Item = Result<&[u8], Refusal>>, Refusal> {
        serde_json::from_slice::<IgnoredAny>(export).map_err(bad_request)?;
        let export = export.trim_ascii();
        if !export.starts_with(b"{") {
            return Err(bad_request("the body is not an OTLP export"));
        }
        let resources = member(export, |key| matches!(key, "resourceSpans" | "resource_spans"));
        if !resources.starts_with(b"[") && inside(export, b'{').next().is_some() {
            return Err(bad_request("the body is not an OTLP export: it has no `resourceSpans`"));
        }
        Ok(inside(resources, b'[').map(Ok))
    }

    fn resource(resource_spans: &[u8]) -> Result<Vec<u8>, Refusal> {
        Ok(member(resource_spans, |key| key == "resource").to_vec())
    }

    fn scopes(resource_spans: &[u8]) -> impl Iterator<Item = Result<&[u8], Refusal>> {
        inside(member(resource_spans, |key| is_named(key, "scopespans")), b'[').map(Ok)
    }

    fn spans(scope_spans: &[u8]) -> impl Iterator<Item = Result<&[u8], Refusal>> {
        inside(member(scope_spans, |key| key == "spans"), b'[').map(Ok)
    }

    fn most_values(part: &[u8]) -> usize {
        size::most_values_in(part)
    }

    fn read_resource(resource: &[u8]) -> Result<Option<Value>, Refusal> {
        Self::read_span(resource)
    }

    fn read_span(span: &[u8]) -> Result<Option<Value>, Refusal> {
        let fits = !size::has_more_values(span, CALL_VALUES);
        Ok(fits.then(|| serde_json::from_slice(span).ok()).flatten())
    }
}

/// The items of a list, or an object's keys and values in turn, if `json` starts with `opening`.
/// `json` is valid.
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

/// The first value that is not null under a wanted key, or else null.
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
        for resource in Json::resources(export).unwrap().flatten() {
            found.push(Json::resource(resource).unwrap());
            let spans = Json::scopes(resource).flatten().flat_map(Json::spans).flatten();
            found.extend(spans.map(<[u8]>::to_vec));
        }
        let found = String::from_utf8(found.join(&b' ')).unwrap();
        assert_eq!(found, r#"null {"a": true} {"name": "]},\""} null 2 null"#);
        for bad in
            ["", "[]", "{\"resourceSpans\": [", "{\"resourceSpans\": {}}", "{\"a\": 1}", "{} {}"]
        {
            assert!(Json::resources(bad.as_bytes()).is_err(), "{bad}");
        }
        assert_eq!(Json::resources(b"{ }").unwrap().count(), 0);
    }
}
