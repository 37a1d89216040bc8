//! Removes the typography and the escapes that would hide a value from a pattern, such as `%40` for
//! `@`. Each of those is called a "disguise".

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// Matches a disguise: a URL or Markdown escape, HTML's escape for `@`, an invisible character, or
/// a variant of a space, a hyphen or an ASCII character. An em dash separates words, so it does not
/// count as a hyphen.
pub(super) const DISGUISED: &str = r"(?x)
    % [2-7][0-9A-Fa-f]
  | \\+ [_.+*()-]
  | &\#0*64; | &\#[xX]40; | &commat;
  | [\u{AD}\u{200B}-\u{200F}\u{202A}-\u{202E}\u{2060}\u{2066}-\u{2069}\u{FEFF}]
  | [\u{2000}-\u{200A}\u{202F}\u{205F}\u{3000}]
  | [\u{2010}-\u{2013}\u{2212}\u{FF01}-\u{FF5E}]";
/// The distance from an ASCII character to its full-width variant.
const FULL_WIDTH_OFFSET: u32 = 0xFEE0;

static DISGUISE: LazyLock<Regex> = LazyLock::new(|| super::compiled(DISGUISED));

/// A text without its disguises, and the means to map its offsets back to the original.
pub(super) struct Plain {
    pub(super) text: String,
    /// The end of each disguise, in order.
    ends: Vec<Offsets>,
}

/// One position, as an offset in the plain text and as an offset in the original.
struct Offsets {
    plain: usize,
    original: usize,
}

impl Plain {
    /// Removes the disguises from `original`. Returns `None` if it has none.
    pub(super) fn of(original: &str) -> Option<Self> {
        let mut plain = Self { text: String::new(), ends: Vec::new() };
        let mut copied = 0;
        for found in DISGUISE.find_iter(original) {
            plain.text.push_str(&original[copied..found.start()]);
            plain.text.extend(undisguised(found.as_str()));
            copied = found.end();
            plain.ends.push(Offsets { plain: plain.text.len(), original: copied });
        }
        if plain.ends.is_empty() {
            return None;
        }
        plain.text.push_str(&original[copied..]);
        Some(plain)
    }

    /// Maps a range of the plain text to the range that it came from in the original.
    pub(super) fn in_original(&self, range: Range<usize>) -> Range<usize> {
        let to_original = |at: usize| {
            let passed = self.ends.partition_point(|end| end.plain <= at);
            self.ends[..passed].last().map_or(at, |end| end.original + (at - end.plain))
        };
        to_original(range.start)..to_original(range.end)
    }
}

/// Returns the character that a disguise stands for, or `None` for an invisible character.
fn undisguised(found: &str) -> Option<char> {
    match found.chars().next()? {
        '%' => u8::from_str_radix(&found[1..], 16).ok().map(char::from),
        '\\' => found.chars().last(),
        '&' => Some('@'),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        wide @ '\u{FF01}'..='\u{FF5E}' => char::from_u32(u32::from(wide) - FULL_WIDTH_OFFSET),
        other => other.is_whitespace().then_some(' '),
    }
}
