//! Helpers for JSON as exports and instrumentation write it: with names in any case, held inside a
//! string, or encoded twice.
//!
//! The lookups here take names in lower case and without underscores, so that `traceid` finds
//! `trace_id`, `traceId` and `traceID`. They treat a null as a missing field, and most return null
//! for one, so that lookups can be chained.

use juror_core::{as_text, limits::JOB_VALUES, size};
use serde_json::{Map, Value};

use super::plain_id;

/// A JSON object.
pub(super) type Record = Map<String, Value>;

/// The value of the field `name`, however the record spells that name.
pub(super) fn field<'a>(record: &'a Record, name: &str) -> Option<&'a Value> {
    let found = record.iter().find(|(key, value)| is_named(key, name) && !value.is_null());
    found.map(|(_, value)| value)
}

/// Whether `key` equals `name` once `key` is in lower case and has lost its underscores.
pub fn is_named(key: &str, name: &str) -> bool {
    key.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase()).eq(name.bytes())
}

/// The value of the first of `names` that `record` has, or null.
pub(super) fn either<'a>(record: &'a Record, names: &[&str]) -> &'a Value {
    names.iter().find_map(|name| field(record, name)).unwrap_or(&Value::Null)
}

/// The value of the first of `names` that `value` has. It is null if `value` is no object.
pub(super) fn any_of<'a>(value: &'a Value, names: &[&str]) -> &'a Value {
    value.as_object().map_or(&Value::Null, |record| either(record, names))
}

/// The value of the field `name`, or null.
pub(super) fn at<'a>(value: &'a Value, name: &str) -> &'a Value {
    any_of(value, &[name])
}

pub(super) fn has(value: &Value, name: &str) -> bool {
    !at(value, name).is_null()
}

/// The first of `values` that is not null, or else null.
pub(super) fn first<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// The items of a list. Any other value has none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The fields of an object. Any other value gives an empty record.
pub(super) fn object(value: Value) -> Record {
    if let Value::Object(fields) = value { fields } else { Record::new() }
}

/// Takes the items out of a list. Any other value gives an empty list.
pub(super) fn list(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { Vec::new() }
}

/// Reads an id or a name, which may be written as a number. An empty string counts as none.
pub(super) fn id_or_name(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(plain_id(&number.to_string()).to_owned()),
        _ => None,
    }
}

/// Reads an id or a name as [`id_or_name`] does, and gives an empty string for none.
pub(super) fn id_or_empty(value: &Value) -> String {
    id_or_name(value).unwrap_or_default()
}

/// A string as it is, any other value as JSON, and `None` for null.
pub(super) fn text_of(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| as_text(value).into_owned())
}

/// Reads a whole number, which may be written as a float or, as in OTLP, as a string. Anything else
/// gives 0.
pub(super) fn whole_number(value: &Value) -> u64 {
    let with_a_point = || value.as_f64().map(|number| number as u64);
    value.as_u64().or_else(|| id_or_name(value)?.parse().ok()).or_else(with_a_point).unwrap_or(0)
}

/// Parses text that is a JSON object or list, mending it if need be. Returns `None` for any other
/// text, and for JSON with too many values to hold in memory.
pub(super) fn parse(text: &str) -> Option<Value> {
    if !text.trim_start().starts_with(['{', '['])
        || size::has_more_values(text.as_bytes(), JOB_VALUES)
    {
        return None;
    }
    let mended = || serde_json::from_slice(&mend_json(text.as_bytes())?.json).ok();
    serde_json::from_str(text).ok().or_else(mended)
}

/// Parses a string that holds a JSON object or list. Any other value is returned as it is.
pub(super) fn parsed(value: &Value) -> Value {
    value.as_str().and_then(parse).unwrap_or_else(|| value.clone())
}

/// Decodes a string that was itself encoded as JSON, up to three times over, as in Langfuse's CSV
/// exports. Any other value is returned as it is.
pub(super) fn unquoted(value: &Value) -> Value {
    let once = |text: &str| serde_json::from_str::<String>(text).ok();
    let layers = std::iter::successors(value.as_str().and_then(once), |text| once(text));
    layers.take(3).last().map_or_else(|| value.clone(), Value::from)
}

/// The output of [`mend_json`].
pub struct MendedJson {
    pub json: Vec<u8>,
    /// Whether half of a surrogate pair was replaced by U+FFFD, which shows that text was
    /// truncated.
    pub had_half_a_character: bool,
}

/// Mends two things that common writers emit and a strict parser refuses. Python's `NaN` and
/// `Infinity` become null. Half of a surrogate pair, which JavaScript leaves when it truncates text
/// inside an emoji, becomes U+FFFD. Returns `None` if there is nothing to mend.
pub fn mend_json(json: &[u8]) -> Option<MendedJson> {
    // The UTF-16 code unit of the `\uXXXX` escape at an offset.
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut mended = MendedJson { json: Vec::new(), had_half_a_character: false };
    let mut at = 0;
    let mut copied = 0;
    let mut quoted = false;
    while at < json.len() {
        let (length, replacement): (_, Option<&[u8]>) = match json[at] {
            b'\\' if quoted => match (unit(at), unit(at + 6)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
                (Some(0xd800..=0xdfff), _) => (6, Some(b"\\ufffd")),
                _ => (2, None),
            },
            b'"' => {
                quoted = !quoted;
                (1, None)
            }
            b'N' | b'I' | b'-' if !quoted => ["NaN", "Infinity", "-Infinity"]
                .iter()
                .find(|word| json[at..].starts_with(word.as_bytes()))
                .map_or((1, None), |word| (word.len(), Some(b"null"))),
            _ => (1, None),
        };
        if let Some(replacement) = replacement {
            mended.json.extend_from_slice(&json[copied..at]);
            mended.json.extend_from_slice(replacement);
            mended.had_half_a_character |= quoted;
            copied = at + length;
        }
        at += length;
    }
    (copied > 0).then(|| {
        mended.json.extend_from_slice(&json[copied..]);
        mended
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_outside_json_is_mended() {
        let text = r#"{"a": NaN, "b": [-Infinity, -1], "c": "NaN \\ud83d \ud83d\ude00 \ud83d"}"#;
        let mended = json!({"a": null, "b": [null, -1], "c": "NaN \\ud83d 😀 \u{fffd}"});
        assert_eq!(parse(text), Some(mended));
        assert!(mend_json(br#"{"a": "\ud83d\ude00 Infinity"}"#).is_none());
    }
}
