//! Stored JSON that stays text until it is needed, since parsed JSON can take fifty times the
//! memory.

use juror_core::size;
use serde::{Serialize, Serializer, ser};
use serde_json::Value;

/// About how much memory one parsed value takes, with its key and its container's spare room.
const VALUE_BYTES: usize = 128;

/// The text of a JSON value. It serialises as that value, and not as a string.
pub struct JsonText(pub String);

impl JsonText {
    /// How many copies of a text a request holds at once: the row as the store sends it, the text
    /// itself, its strings once they are parsed, and the response.
    pub const COPIES: usize = 4;

    pub fn parse(&self) -> serde_json::Result<Value> {
        serde_json::from_str(&self.0)
    }

    /// Estimates the peak memory of a response that shows `texts`, if one is parsed at a time.
    pub fn bytes_to_show<'a>(texts: impl IntoIterator<Item = &'a str>) -> usize {
        let mut text_bytes = 0;
        let mut most_values = 0;
        for text in texts {
            text_bytes += text.len();
            most_values = most_values.max(size::values_in(text.as_bytes()));
        }
        text_bytes * Self::COPIES + most_values * VALUE_BYTES
    }
}

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parse().map_err(ser::Error::custom)?.serialize(serializer)
    }
}
