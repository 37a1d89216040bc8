//! Bounds on how many tokens a text makes, whichever tokenizer reads it. The upper bound prices a
//! hold, and the lower bound shows when a server has cut a prompt short.

use unicode_normalization::UnicodeNormalization;

/// No server has a context so small that it cuts a prompt below this many tokens. A lower count
/// leaves cached tokens out, or is made up.
const SHORTEST_CUT: u64 = 256;
/// A count may fall short of the lower bound by this many tokens, since tokenizers and gateways
/// differ.
const TOLERANCE: u64 = 256;

/// The most tokens that `text` can make. A token covers at least one byte, but a tokenizer may
/// first normalise the text into more bytes.
pub(super) fn most(text: &str) -> u64 {
    if text.is_ascii() {
        return text.len() as u64;
    }
    let composed: usize = text.nfc().map(char::len_utf8).sum();
    let compatible: usize = text.nfkc().map(char::len_utf8).sum();
    text.len().max(composed).max(compatible) as u64
}

/// The size of a prompt, against which a server's count shows whether it read all of it.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    bytes: u64,
    /// The number of words, numbers and runs of punctuation. Tokenizers split a text into these
    /// before they merge bytes, so nearly every piece takes at least one token.
    pieces: u64,
}

/// The kind of a character. A new piece starts where the kind changes.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Space,
    Letter,
    Digit,
    Punctuation,
    /// A character of a script that is written without spaces, such as Thai or Chinese.
    Unspaced,
}

impl Size {
    pub(super) fn of<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        texts.fold(Self::default(), |size, text| Self {
            bytes: size.bytes + text.len() as u64,
            pieces: size.pieces + pieces(text),
        })
    }

    /// A cheap first test for [`Self::cut_to`], which assumes that every byte is a piece. If it is
    /// false, the prompt was not cut, and its pieces need not be counted.
    pub(super) fn could_be_cut_to(bytes: u64, reported: u64) -> bool {
        Self { bytes, pieces: bytes }.cut_to(reported).is_some()
    }

    /// If a count of `reported` tokens is too low to cover the whole prompt, returns the fewest
    /// tokens that the prompt can have.
    pub(super) fn cut_to(self, reported: u64) -> Option<u64> {
        // Ollama cuts a prompt to its whole context, or to half of it and two tokens. A count at or
        // just above a power of two is thus a sign of a cut, and a smaller shortfall is enough.
        let least = match fills_a_context(reported) {
            true => self.pieces * 9 / 10,
            false => (self.pieces * 3 / 4).min(self.bytes / 5),
        };
        (reported >= SHORTEST_CUT && reported.saturating_add(TOLERANCE) < least).then_some(least)
    }
}

/// Whether a count of tokens is at or just above a power of two, as the sizes of contexts are.
pub(super) fn fills_a_context(tokens: u64) -> bool {
    (tokens - tokens % 4).is_power_of_two()
}

/// Counts the words, numbers and runs of punctuation in `text`.
fn pieces(text: &str) -> u64 {
    // The count is in quarters of a piece, since one token can hold several unspaced characters.
    let mut quarters = 0;
    let mut last = ' ';
    let mut last_class = Class::Space;
    for character in text.chars() {
        let class = match character {
            _ if character.is_whitespace() => Class::Space,
            '0'..='9' => Class::Digit,
            '\u{e00}'..='\u{10ff}' | '\u{3040}'..='\u{9fff}' => Class::Unspaced,
            _ if character.is_ascii_punctuation() => Class::Punctuation,
            _ => Class::Letter,
        };
        quarters += match (last_class, class) {
            // A word's first token can include the punctuation mark before it.
            (_, Class::Space) | (Class::Punctuation, Class::Letter) => 0,
            (_, Class::Unspaced) if character == last => 0,
            (_, Class::Unspaced) if character < '\u{4e00}' => 1,
            (_, Class::Unspaced) => 2,
            _ if class == last_class => 0,
            _ => 4,
        };
        last = character;
        last_class = class;
    }
    quarters / 4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_words_numbers_and_punctuation() {
        for (text, count) in [
            ("", 0),
            ("Shelf 12 holds 84 boxes.", 6),
            (r#"{"name":"Ada"}"#, 3),
            ("Привет мир", 2),
            ("今天天气很好", 2),
            ("ありがとうござい", 2),
            (&"哈".repeat(999), 0),
            (&"-".repeat(999), 1),
        ] {
            assert_eq!(pieces(text), count, "{text}");
        }
    }

    #[test]
    fn only_a_count_that_no_tokenizer_could_give_is_a_cut() {
        let prose = "The shop opens at nine and closes at five ".repeat(400);
        let size = Size::of([&*prose].into_iter());
        for (reported, least) in [
            (3600, None),
            (2444, None),
            (2443, Some(2700)),
            (2050, Some(3240)),
            (256, Some(3240)),
            (255, None),
            (u64::MAX, None),
        ] {
            assert_eq!(size.cut_to(reported), least, "{reported}");
        }
        let letters = "a ".repeat(3000);
        assert_eq!(Size::of([&*letters].into_iter()).cut_to(900), Some(1200));
    }
}
