//! How much memory JSON takes. A parsed value takes some 72 bytes, however short its text, so a
//! limit on bytes alone is no limit on memory.

use serde_json::Value;

use crate::Job;

const VALUE_BYTES: usize = 72;
/// A list or an object with anything in it counts as this many values.
pub const CONTAINER_VALUES: usize = 5;

/// The values in JSON text, without parsing it.
pub fn values_in(json: &[u8]) -> usize {
    let (mut values, mut quoted, mut escaped, mut just_opened) = (1, false, false, false);
    for &byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            _ if quoted => quoted = byte != b'"',
            _ if byte.is_ascii_whitespace() => {}
            _ => {
                if just_opened && !matches!(byte, b']' | b'}') {
                    values += CONTAINER_VALUES;
                }
                values += usize::from(byte == b',');
                (quoted, just_opened) = (byte == b'"', matches!(byte, b'[' | b'{'));
            }
        }
    }
    values
}

/// Whether JSON text has more than `limit` values. Short text is not even read.
pub fn has_more_values(json: &[u8], limit: usize) -> bool {
    json.len().saturating_mul(CONTAINER_VALUES) >= limit && values_in(json) > limit
}

/// No fewer than the values in any JSON in these bytes, even JSON that is held as text.
pub fn most_values_in(bytes: &[u8]) -> usize {
    let values = |(at, byte): (usize, &u8)| match byte {
        b',' => 1,
        b'[' | b'{' if matches!(bytes.get(at + 1), Some(b']' | b'}')) => 0,
        b'[' | b'{' => CONTAINER_VALUES,
        // Any of those may be written as an escape.
        b'u' if matches!(bytes[at + 1..], [b'0', b'0', b'2' | b'5' | b'7', ..]) => CONTAINER_VALUES,
        _ => 0,
    };
    1 + bytes.iter().enumerate().map(values).sum::<usize>()
}

/// The values in `value`, with those of any JSON that it holds as text.
pub(crate) fn values_within(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) if text.trim_start().starts_with(['{', '[']) => {
            return most_values_in(text.as_bytes());
        }
        Value::Array(items) => items.iter().map(values_within).sum(),
        Value::Object(fields) => fields.values().map(values_within).sum(),
        _ => 0,
    };
    if inside == 0 { 1 } else { CONTAINER_VALUES + inside }
}

/// Roughly the memory that a job takes.
pub fn of_job(job: &Job) -> usize {
    let tags = job.tags.iter().map(|(name, value)| VALUE_BYTES + name.len() + value.len());
    tags.chain(job.fields().map(|(name, value)| name.len() + in_memory(value))).sum()
}

/// Roughly a job's length as JSON.
pub fn of_job_as_text(job: &Job) -> usize {
    job.fields().map(|(name, value)| name.len() + as_text(value)).sum()
}

pub(crate) fn in_memory(value: &Value) -> usize {
    bytes(value, VALUE_BYTES)
}

/// Roughly its length as JSON.
pub(crate) fn as_text(value: &Value) -> usize {
    bytes(value, 8)
}

fn bytes(value: &Value, each: usize) -> usize {
    each + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| bytes(item, each)).sum(),
        Value::Object(fields) => fields.iter().map(|(name, it)| name.len() + bytes(it, each)).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_parsed_json_count_alike() {
        for (json, values) in [
            ("7", 1),
            ("[ ]", 1),
            ("[1, 2, {}]", 8),
            (r#"{"a,[": "\",{", "b": [null]}"#, 12),
            (r#""\\""#, 1),
        ] {
            assert_eq!(values_in(json.as_bytes()), values, "{json}");
            assert_eq!(values_within(&serde_json::from_str(json).unwrap()), values, "{json}");
            assert!(most_values_in(json.as_bytes()) >= values, "{json}");
        }
    }

    #[test]
    fn json_that_is_held_as_text_counts_where_it_would_be_parsed() {
        assert_eq!(values_within(&"[1, 2, 3]".into()), 8);
        assert_eq!(values_within(&"1, 2, 3".into()), 1);
        assert!(most_values_in(br#""\u005b1\u002c2\u002c3]""#) >= 8);
    }
}
