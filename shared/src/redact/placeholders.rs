//! Recognises the placeholders that redaction has left in a text, and numbers a job's placeholders.

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use regex::{Captures, Regex};

use super::compiled;

/// Matches a placeholder with a number or a mark. The groups are: 1, the kind of value; 2, the
/// number; 3, the mark; and 4, a secret's form, which can only follow a mark.
pub(super) static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r"\[([A-Z0-9_-]+?)(?:_([0-9]{1,6})|([#~][0-9a-f]{12})(?::([0-9a-f]+))?)\]")
});
/// Matches the placeholder that stands in a sample for a key, a password or a card number.
pub(crate) static SECRET_PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"\[(?:SECRET|CARD)_[0-9]{1,6}\]"));

/// Assigns the numbers in one job's placeholders, so that equal values get equal numbers.
#[derive(Default)]
pub(super) struct Numbers {
    by_mark: HashMap<String, u32>,
    /// The highest number in use for each kind of value.
    highest: HashMap<String, u32>,
}

impl Numbers {
    /// Reserves the numbers of the placeholders that are already in `text`, so that no new value
    /// gets one of them.
    pub(super) fn reserve_numbers_in(&mut self, text: &str) {
        for known in PLACEHOLDER.captures_iter(text) {
            let number = known.get(2).and_then(|number| number.as_str().parse().ok()).unwrap_or(0);
            let highest = self.highest.entry(known[1].to_owned()).or_default();
            *highest = number.max(*highest);
        }
    }

    /// Returns the placeholder for the value that has this `mark`, and is of the kind `name`.
    pub(super) fn placeholder(&mut self, name: &str, mark: String) -> String {
        let highest = self.highest.entry(name.to_owned()).or_default();
        let number = self.by_mark.entry(mark).or_insert_with(|| {
            *highest += 1;
            *highest
        });
        format!("[{name}_{number}]")
    }
}

/// Whether `text` has what looks like a placeholder of any kind.
pub(crate) fn has_placeholder(text: &str) -> bool {
    PLACEHOLDER.is_match(text)
}

/// Whether `text` has the placeholder of a key, a password or a card number.
pub(crate) fn has_a_secret(text: &str) -> bool {
    SECRET_PLACEHOLDER.is_match(text)
}

/// Whether `text` has a card number's placeholder. That placeholder hides how the number was
/// written: with spaces, without them, or as a JSON integer.
pub(crate) fn has_a_card(text: &str) -> bool {
    text.contains("[CARD_")
}

/// Replaces each placeholder with a number. This makes JSON text valid again if redaction replaced
/// a bare number in it.
pub(crate) fn with_numbers(text: &str) -> Cow<'_, str> {
    PLACEHOLDER.replace_all(text, "1")
}

/// Strips the forms from the placeholders in a stored span's field, so that the field can be
/// compared with a tag's value.
pub fn without_forms(text: &str) -> String {
    let without = |known: &Captures<'_>| match known.get(4) {
        Some(_) => format!("[{}{}]", &known[1], &known[3]),
        None => known[0].to_owned(),
    };
    PLACEHOLDER.replace_all(text, without).into_owned()
}
