//! Content hashes for ids and cache keys. Each part is hashed with its type and its length, so that
//! two different lists of parts, such as `["ab", "c"]` and `["a", "bc"]`, never hash alike.

use std::fmt;

use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

/// A SHA-256 hash of some content. It displays as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the first 128 bits in hexadecimal, which is the form that ids use.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..16])
    }

    /// Maps the hash evenly onto `0.0..1.0`. Sampling uses this as a random number on which every
    /// process agrees.
    pub(crate) fn fraction(&self) -> f64 {
        (self.head() >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// Returns the first 64 bits of the hash.
    pub(crate) fn head(&self) -> u64 {
        self.0[..8].iter().fold(0, |head, byte| head << 8 | u64::from(*byte))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Builds a [`Digest`] from parts. Stored ids and cache keys depend on how the parts are framed, so
/// the framing must never change.
#[must_use]
pub struct Hasher(Sha256);

impl Hasher {
    /// Starts a hash. `purpose` is a domain separator: equal parts that are hashed for different
    /// purposes give different digests.
    pub fn new(purpose: &str) -> Self {
        Self(Sha256::new()).part(purpose)
    }

    pub fn part(self, bytes: impl AsRef<[u8]>) -> Self {
        self.framed(b'b', bytes.as_ref())
    }

    /// Adds a part that may be absent. An absent part hashes differently from an empty part.
    pub fn optional(self, bytes: Option<impl AsRef<[u8]>>) -> Self {
        match bytes {
            Some(bytes) => self.part(bytes),
            None => self.header(b'-', 0),
        }
    }

    /// Adds a JSON value. The order of an object's keys does not affect the hash.
    pub fn json(self, value: &Value) -> Self {
        match value {
            Value::String(text) => self.framed(b's', text.as_bytes()),
            Value::Array(items) => items.iter().fold(self.header(b'[', items.len()), Self::json),
            Value::Object(fields) => self.fields(fields),
            scalar => self.framed(b'v', scalar.to_string().as_bytes()),
        }
    }

    /// Adds a JSON object's fields, sorted by key.
    pub(crate) fn fields(self, fields: &Map<String, Value>) -> Self {
        let mut fields: Vec<_> = fields.iter().collect();
        fields.sort_unstable_by_key(|(key, _)| *key);
        let start = self.header(b'{', fields.len());
        fields.into_iter().fold(start, |hasher, (key, value)| hasher.part(key).json(value))
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }

    fn framed(self, tag: u8, bytes: &[u8]) -> Self {
        let mut hasher = self.header(tag, bytes.len());
        hasher.0.update(bytes);
        hasher
    }

    fn header(mut self, tag: u8, length: usize) -> Self {
        self.0.update([tag]);
        self.0.update((length as u64).to_be_bytes());
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::*;

    #[test]
    fn moving_a_boundary_or_changing_a_type_changes_the_hash() {
        let new = || Hasher::new("test");
        let hashers = [
            new().part("ab").part("c"),
            new().part("a").part("bc"),
            new().part("abc"),
            new().part(""),
            new().optional(None::<&str>),
            new().json(&json!("1")),
            new().json(&json!(1)),
            new().json(&json!([[1], 2])),
            new().json(&json!([[1, 2]])),
            new().json(&json!(9_007_199_254_740_992_u64)),
            new().json(&json!(9_007_199_254_740_993_u64)),
        ];
        let count = hashers.len();
        assert_eq!(hashers.map(Hasher::finish).into_iter().collect::<HashSet<_>>().len(), count);
    }

    #[test]
    fn key_order_does_not_matter() {
        let hash = |value| Hasher::new("test").json(&value).finish();
        assert_eq!(
            hash(json!({"a": 1, "b": {"x": 1, "y": 2}})),
            hash(json!({"b": {"y": 2, "x": 1}, "a": 1}))
        );
    }
}
