//! Estimates how much memory JSON takes. A parsed value takes about 72 bytes however short its text
//! is, so a limit on the bytes of input would not be enough to limit memory.

use serde_json::Value;

use crate::Job;

/// The memory of one parsed value, apart from its text.
const VALUE_BYTES: usize = 72;
/// A list or an object that is not empty counts as this many values, for its own allocation.
pub const CONTAINER_VALUES: usize = 5;

/// Counts the values in JSON text without parsing it.
pub fn values_in(json: &[u8]) -> usize {
    let mut values = 1;
    let mut quoted = false;
    let mut escaped = false;
    let mut just_opened = false;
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
                quoted = byte == b'"';
                just_opened = matches!(byte, b'[' | b'{');
            }
        }
    }
    values
}

/// Whether JSON text has more than `limit` values. Text that is too short for that is not scanned.
pub fn has_more_values(json: &[u8], limit: usize) -> bool {
    json.len().saturating_mul(CONTAINER_VALUES) >= limit && values_in(json) > limit
}

/// Returns an upper bound on the number of values in any JSON within `bytes`, including JSON that
/// is held inside a string and may be parsed later.
pub fn most_values_in(bytes: &[u8]) -> usize {
    let values = |(at, byte): (usize, &u8)| match byte {
        b',' => 1,
        b'[' | b'{' if matches!(bytes.get(at + 1), Some(b']' | b'}')) => 0,
        b'[' | b'{' => CONTAINER_VALUES,
        // Inside a string, a comma or a bracket may be written as an escape such as `\u005b`.
        b'u' if matches!(bytes[at + 1..], [b'0', b'0', b'2' | b'5' | b'7', ..]) => CONTAINER_VALUES,
        _ => 0,
    };
    1 + bytes.iter().enumerate().map(values).sum::<usize>()
}

/// Counts the values in `value`, including those of any JSON that it holds inside strings.
pub fn values_within(value: &Value) -> usize {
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

/// Estimates the bytes of memory that a job takes.
pub fn of_job(job: &Job) -> usize {
    let tags = job.tags.iter().map(|(name, value)| VALUE_BYTES + name.len() + value.len());
    tags.chain(job.fields().map(|(name, value)| name.len() + in_memory(value))).sum()
}

/// Estimates a job's length in bytes as JSON text.
pub fn job_text_bytes(job: &Job) -> usize {
    job.fields().map(|(name, value)| name.len() + as_text(value)).sum()
}

/// Estimates the bytes of memory that a parsed value takes.
pub fn in_memory(value: &Value) -> usize {
    bytes(value, VALUE_BYTES)
}

/// Estimates a value's length in bytes as JSON text.
pub fn as_text(value: &Value) -> usize {
    bytes(value, 8)
}

/// Adds up the bytes of all strings and keys, plus an overhead of `each` for every value.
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
