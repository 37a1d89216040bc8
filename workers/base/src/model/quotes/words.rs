//! Splits text into words, so that a quotation is found whatever its case, punctuation and line
//! breaks.

use std::{collections::HashMap, mem::take};

/// The scripts that put no spaces between words start about here in Unicode. Each letter from here
/// on is taken as a word of its own.
const FIRST_IDEOGRAPH: char = '\u{2e80}';

/// How much two texts must share for one to count as quoting the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// Four words in a row, or one name, number or identifier.
    Detail,
    /// Six words in a row, two names in a row, or one long identifier.
    Phrase,
    /// Eight words in a row.
    Passage,
}

pub(super) struct Word {
    pub(super) lower_case: String,
    /// Whether the word looks like a name: it is capitalised within a sentence, or all in capitals.
    is_name: bool,
    /// Whether punctuation joins the word to the one before, as in `ann_lee@example.org`.
    is_joined: bool,
}

/// A text's words, indexed so that a run of words is found quickly.
pub(super) struct Searchable {
    words: Vec<Word>,
    positions: HashMap<String, Vec<usize>>,
}

/// The words of a text, without the placeholders that redaction left in it.
pub(super) fn words(text: &str) -> Vec<Word> {
    // JSON and YAML write line breaks as escapes, which must not run into the next word.
    let text =
        without_placeholders(text).replace("\\n", "\n").replace("\\r", " ").replace("\\t", " ");
    let mut words = Vec::new();
    let mut word = String::new();
    let mut gap = String::from("\n");
    for letter in text.chars().chain([' ']) {
        if letter.is_alphanumeric() && letter < FIRST_IDEOGRAPH {
            word.push(letter);
            continue;
        }
        if !word.is_empty() {
            words.push(Word::new(&take(&mut word), &take(&mut gap)));
        }
        if letter.is_alphanumeric() {
            words.push(Word::new(&letter.to_string(), &take(&mut gap)));
        } else {
            gap.push(letter);
        }
    }
    words
}

/// The runs of consecutive `words` that are each distinctive enough to count as a quotation.
pub(super) fn quotable_runs(words: &[Word], extent: Extent) -> Vec<&[Word]> {
    // The length of a run, and the least words and bytes of a text that counts as a whole.
    let (run_words, whole_words, whole_bytes) = match extent {
        Extent::Detail => (4, 2, 10),
        Extent::Phrase => (6, 4, 20),
        Extent::Passage => (8, 4, 20),
    };
    let mut runs =
        Vec::from_iter((0..words.len()).filter_map(|at| first_words(&words[at..], run_words)));
    // A text that is shorter than a run can still be quoted whole.
    let bytes: usize = words.iter().map(|word| word.lower_case.len()).sum();
    if runs.is_empty() && first_words(words, whole_words).is_some() && bytes >= whole_bytes {
        runs.push(words);
    }
    match extent {
        Extent::Detail => {
            runs.extend(
                words.chunks(1).filter(|one| one[0].is_name || one[0].is_identifier(3, 16)),
            );
            runs.extend(words.chunk_by(|_, next| next.is_joined).filter(|group| group.len() > 1));
        }
        Extent::Phrase => {
            runs.extend(words.chunks(1).filter(|one| one[0].is_identifier(6, 20)));
            runs.extend(words.windows(2).filter(|two| two[0].is_name && two[1].is_name));
        }
        Extent::Passage => {}
    }
    runs
}

/// The first `count` words, if there are so many. An ideograph counts as half a word.
fn first_words(words: &[Word], count: usize) -> Option<&[Word]> {
    let mut halves = 0;
    let last = words.iter().position(|word| {
        halves += if word.lower_case.starts_with(|it| it >= FIRST_IDEOGRAPH) { 1 } else { 2 };
        halves >= 2 * count
    })?;
    Some(&words[..=last])
}

/// Replaces each placeholder that redaction left, such as `[EMAIL_1]` or `[EMAIL#0123456789ab]`,
/// with a space.
pub(super) fn without_placeholders(text: &str) -> String {
    let is_placeholder = |inside: &str| {
        inside.rsplit_once(['_', '#']).is_some_and(|(name, number)| {
            name.bytes()
                .all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || b"_-".contains(&it))
                && number.bytes().all(|it| it.is_ascii_hexdigit())
        })
    };
    let mut pieces = text.split('[');
    let mut left = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(']').filter(|(inside, _)| is_placeholder(inside)) {
            Some((_, rest)) => left.extend([" ", rest]),
            None => left.extend(["[", piece]),
        }
    }
    left
}

impl Word {
    /// `gap` is the spaces and punctuation between this word and the one before.
    fn new(text: &str, gap: &str) -> Self {
        let starts_a_sentence = gap.contains(['.', '!', '?', ':', '\n']);
        let has_a_capital = text.starts_with(char::is_uppercase);
        let is_shouted = text.len() > 4 && !text.contains(char::is_lowercase);
        Self {
            lower_case: text.to_lowercase(),
            is_name: has_a_capital && text.len() > 2 && (is_shouted || !starts_a_sentence),
            is_joined: ["_", "@", "-", ".", "/"].contains(&gap),
        }
    }

    /// Whether the word is long enough to be an identifier. A word with a digit may be shorter.
    fn is_identifier(&self, least_with_digit: usize, least_without: usize) -> bool {
        let has_a_digit = self.lower_case.contains(|letter: char| letter.is_ascii_digit());
        self.lower_case.chars().count()
            >= if has_a_digit { least_with_digit } else { least_without }
    }
}

impl Searchable {
    pub(super) fn new(text: &str) -> Self {
        let words = words(text);
        let mut positions = HashMap::<_, Vec<_>>::new();
        for (at, word) in words.iter().enumerate() {
            positions.entry(word.lower_case.clone()).or_default().push(at);
        }
        Self { words, positions }
    }

    pub(super) fn has(&self, run: &[Word]) -> bool {
        let starts = run.first().and_then(|word| self.positions.get(&word.lower_case));
        starts.into_iter().flatten().any(|at| starts_with(&self.words[*at..], run))
    }
}

pub(super) fn starts_with(words: &[Word], run: &[Word]) -> bool {
    words.len() >= run.len() && words.iter().zip(run).all(|(a, b)| a.lower_case == b.lower_case)
}
