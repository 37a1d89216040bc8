//! Shortens text to fit a job's limits, and leaves a marker wherever something is missing.

use juror_core::{
    limits::{EVIDENCE_BYTES, JOB_BYTES},
    tags::CUT_MARKER,
};
use serde::Serialize;

/// A text of up to this many bytes is never shortened, since the marker would be about as long.
const SHORTEST: usize = 64;
/// The bytes that a job keeps free for its tags, its mapped fields and redaction's placeholders.
const SPARE_BYTES: usize = 128 << 10;

/// The most bytes in each text of an `other` step, given the rule's `limit` on evidence. The
/// application's own functions mostly pass on what other steps show, so they get little room unless
/// the limit has been raised.
pub(super) fn other_step_bytes(limit: usize) -> usize {
    if limit > EVIDENCE_BYTES { limit } else { 2 << 10 }
}

/// What Juror has cut from a job.
#[derive(Default)]
pub(super) struct Cuts {
    notes: Vec<String>,
    /// Whether the texts of `other` steps were shortened. Most rubrics do not show those steps to
    /// their judge, so this sets only the tag.
    pub(super) has_other_steps: bool,
}

impl Cuts {
    pub(super) fn note(&mut self, what: impl Into<String>) {
        self.notes.push(what.into());
    }

    /// The job's field `cut`, which tells the judge that its evidence is incomplete.
    pub(super) fn for_the_judge(&self) -> Option<String> {
        (!self.notes.is_empty()).then(|| format!("truncated: {}", self.notes.join("; ")))
    }

    /// The value of the tag `juror.cut`, which every job that contains a marker has.
    pub(super) fn for_the_tag(&self) -> Option<String> {
        let of_other_steps = "truncated: the texts of `other` steps are shortened";
        self.for_the_judge().or(self.has_other_steps.then(|| of_other_steps.to_owned()))
    }
}

/// The bytes that are available to one of a job's fields `context`, `steps` and `turns`.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// The rule's limit on the field's text.
    pub(super) text_bytes: usize,
    /// The bytes that the limit on a whole job leaves for the field's JSON.
    json_bytes: usize,
}

impl Room {
    pub(super) fn new(text_bytes: usize) -> Self {
        Self { text_bytes, json_bytes: JOB_BYTES - SPARE_BYTES }
    }

    /// The room that is left once the job also has `field`.
    pub(super) fn beside(self, field: &impl Serialize) -> Self {
        self.less(json_length(field))
    }

    pub(super) fn less(self, bytes: usize) -> Self {
        Self { json_bytes: self.json_bytes.saturating_sub(bytes), ..self }
    }

    /// An amount of text that is sure to fit, unless JSON must escape most of it.
    pub(super) fn most_text(self) -> usize {
        self.text_bytes.min(self.json_bytes / 2)
    }

    /// Shortens the longest `texts` of `field` until it fits. Returns whether any was shortened.
    pub(super) fn fit<T: Serialize>(
        self,
        field: &mut T,
        texts: fn(&mut T) -> Vec<&mut String>,
    ) -> bool {
        let mut is_cut = shorten_to_fit(texts(field), self.text_bytes);
        // Escapes make JSON longer than its text, by a share that is known only after encoding. So
        // measure and shorten again, a few times at most.
        for _ in 0..4 {
            let length = json_length(field);
            if length <= self.json_bytes {
                break;
            }
            let bytes: usize = texts(field).iter().map(|text| text.len()).sum();
            let share = 0.95 * self.json_bytes as f64 / length as f64;
            is_cut |= shorten_to_fit(texts(field), (bytes as f64 * share) as usize);
        }
        is_cut
    }
}

fn json_length(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// The marker for something that was cut. `what` ends in its verb, as in `3 spans are`.
pub(super) fn marker(what: impl std::fmt::Display) -> String {
    format!("{CUT_MARKER} {what} omitted here]")
}

/// Replaces the middle of `text` by a marker, keeping about `bytes` of its start and its end.
/// Returns whether the text was shortened.
pub(super) fn shorten(text: &mut String, bytes: usize) -> bool {
    if text.len() <= bytes.max(SHORTEST) {
        return false;
    }
    let start = text.floor_char_boundary(bytes * 2 / 3);
    let end = text.ceil_char_boundary(text.len() - bytes / 3);
    let omitted = end - start + omitted_before(&text[start..end]);
    text.replace_range(start..end, &marker(format_args!("{omitted} bytes are")));
    true
}

/// The bytes that an earlier marker in `text` stands for, beyond its own length. This keeps the
/// count right when a text is shortened twice.
fn omitted_before(text: &str) -> usize {
    let count = || {
        let (_, rest) = text.split_once(CUT_MARKER)?;
        let bytes = rest.split_once(" bytes are")?.0.trim().parse::<u32>().ok()?;
        (bytes as usize).checked_sub(marker(format_args!("{bytes} bytes are")).len())
    };
    count().unwrap_or(0)
}

/// Shortens the longest texts to one common length, so that together they keep about `bytes`. Short
/// texts stay whole. Returns whether any text was shortened.
pub(super) fn shorten_to_fit(mut texts: Vec<&mut String>, mut bytes: usize) -> bool {
    texts.sort_by_key(|text| text.len());
    let count = texts.len();
    let mut is_cut = false;
    for (at, text) in texts.into_iter().enumerate() {
        let share = bytes / (count - at);
        bytes -= text.len().min(share);
        is_cut |= shorten(text, share);
    }
    is_cut
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_texts_are_cut_and_each_says_so() {
        let mut texts = ["a".repeat(100), "é".repeat(5000), format!("b{}c", "-".repeat(1000))];
        assert!(!shorten_to_fit(texts.iter_mut().collect(), 11_102));
        assert!(shorten_to_fit(texts.iter_mut().collect(), 700));
        assert_eq!(texts[0], "a".repeat(100));
        let expected =
            format!("b{}{}{}c", "-".repeat(199), marker("702 bytes are"), "-".repeat(99));
        assert_eq!(texts[2], expected);
        assert!(texts[1].contains("9700 bytes are omitted"), "{}", texts[1]);
    }
}
