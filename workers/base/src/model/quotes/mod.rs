//! Detects whether a rubric's wording quotes a sample. A stored rubric version never changes, so a
//! quotation in it cannot be deleted. `rubric improve` therefore keeps quotations out of its
//! guidelines, and `forget` names any version that has one.

mod words;

use std::collections::HashSet;

use juror_core::as_text;
use serde_json::Value;

use self::words::{Extent, Searchable, Word, quotable_runs, without_placeholders, words};
use super::harmless;

/// The line that `rubric improve` writes above a draft's guidelines. This marker and the next two
/// are how stored versions are taken apart, so they must never change.
pub const GUIDELINES_HEADING: &str =
    "Guidelines, from where reviewers have disagreed with earlier verdicts:";
/// The end of a line that holds an example.
pub const EXAMPLE_END: &str = " | fence(\"example\") }}";
/// Within an example, what separates the sample from the reviewers' verdict.
pub const VERDICT_HEADING: &str = "\nThe reviewers' verdict: ";

/// An example shows at least this many words from the start of the output, if it has so many.
const OUTPUT_START: usize = 8;

/// The text of one sample, and of its reviewers' notes.
pub struct SampleText {
    /// The texts that belong to this sample alone: the output, a plain input and the notes.
    own: Vec<Vec<Word>>,
    /// The other texts, such as a system prompt, which many samples may share.
    shared: Vec<Vec<Word>>,
    /// Every word that an example of this sample could show.
    vocabulary: HashSet<String>,
    /// The first [`OUTPUT_START`] words of the output.
    output_start: Vec<Word>,
}

/// The wording of one rubric version, split by who wrote it.
pub struct RubricText {
    /// The samples that `rubric improve` put in as examples.
    examples: Vec<Example>,
    /// The guidelines that `rubric improve` drafted.
    guidelines: Searchable,
    /// Everything else, which people wrote.
    by_people: Searchable,
}

/// The words that a draft shows of one sample.
struct Example {
    words: HashSet<String>,
    is_redacted: bool,
}

impl SampleText {
    pub fn new<'a>(job: &Value, notes: impl IntoIterator<Item = &'a str>) -> Self {
        let mut own = Vec::from_iter(notes.into_iter().map(words));
        let mut shared = Vec::new();
        // A pairwise example calls its two outputs A and B.
        let mut shown = String::from("A B");
        let fields = job.as_object().into_iter().flatten();
        for (name, value) in fields.filter(|(name, _)| !juror_core::Job::is_metadata(name)) {
            let is_own = name == "output" || (name == "input" && value.is_string());
            let texts = if is_own { &mut own } else { &mut shared };
            texts.extend(texts_in(value).iter().map(|text| words(text)));
            shown += &format!(" {name} {}", as_shown(value));
        }
        let vocabulary = words(&shown).into_iter().map(|word| word.lower_case).collect();
        let mut output_start = words(&as_shown(&job["output"]));
        output_start.truncate(OUTPUT_START);
        Self { own, shared, vocabulary, output_start }
    }

    /// Whether a guideline that was written from this sample has any detail of the sample, such as
    /// a name, that people did not already write in the version `base`.
    pub fn has_a_detail_in(&self, guideline: &str, base: &RubricText) -> bool {
        // Search both ways, since a word may be capitalised as a name in only one of the two texts.
        let is_in_sample = |run: &[Word]| {
            let mut stretches = self.texts().flat_map(|text| text.windows(run.len()));
            stretches.any(|stretch| words::starts_with(stretch, run))
        };
        let guideline_words = words(guideline);
        let details = quotable_runs(&guideline_words, Extent::Detail);
        details.into_iter().any(|run| is_in_sample(run) && !base.by_people.has(run))
            || self.is_quoted_by(&Searchable::new(guideline), Extent::Detail, base)
    }

    /// Lists the pairs of neighbouring words that `text` shares with the sample, whatever their case.
    /// Words of one or two letters are left out, since those are seldom anybody's own.
    pub fn pairs_shared_with(&self, text: &str) -> Vec<[String; 2]> {
        let text = Searchable::new(text);
        let is_telling = |word: &Word| word.lower_case.len() >= 3;
        let pairs = self.texts().flat_map(|words| words.windows(2));
        let shared = pairs.filter(|pair| pair.iter().all(is_telling) && text.has(pair));
        shared.map(|pair| [0, 1].map(|at| pair[at].lower_case.clone())).collect()
    }

    /// Whether the sample or a note on it has this word, which must be in lower case.
    pub fn has_the_word(&self, word: &str) -> bool {
        self.texts().flatten().any(|own| own.lower_case == word)
    }

    /// Whether `forget` would take this guideline for a quotation of the sample, if it were in a
    /// draft made from the version `base`.
    pub fn has_a_phrase_in(&self, guideline: &str, base: &RubricText) -> bool {
        self.is_quoted_by(&Searchable::new(guideline), Extent::Phrase, base)
    }

    fn is_quoted_by(&self, guideline: &Searchable, extent: Extent, base: &RubricText) -> bool {
        let mut runs = self.texts().flat_map(|text| quotable_runs(text, extent));
        runs.any(|run| guideline.has(run) && !base.by_people.has(run))
    }

    fn texts(&self) -> impl Iterator<Item = &Vec<Word>> {
        self.own.iter().chain(&self.shared)
    }
}

impl RubricText {
    /// `definition` is the version as JSON. `source` is its file, which also has the comments.
    pub fn new(definition: &str, source: &str) -> Self {
        let texts = texts_in(&serde_json::from_str(definition).unwrap_or_default());
        let mut examples = Vec::new();
        let mut guidelines = Vec::new();
        let mut by_people = Vec::new();
        let mut is_in_guidelines = false;
        for line in texts.iter().flat_map(|text| text.lines()) {
            let is_a_guideline = is_in_guidelines && line.starts_with("- ");
            is_in_guidelines = is_a_guideline || line == GUIDELINES_HEADING;
            match Example::read(line) {
                Some(example) => examples.push(example),
                None if is_a_guideline => guidelines.push(line),
                None => by_people.push(line),
            }
        }
        let is_drafted = |line: &str| {
            line.contains("| fence(")
                || line.contains(GUIDELINES_HEADING)
                || guidelines.contains(&line.trim())
        };
        by_people.extend(source.lines().filter(|line| !is_drafted(line)));
        Self {
            examples,
            guidelines: Searchable::new(&guidelines.join("\n")),
            by_people: Searchable::new(&by_people.join("\n")),
        }
    }

    /// Whether `rubric improve` made one of this version's examples from the sample.
    pub fn shows(&self, sample: &SampleText) -> bool {
        self.examples.iter().any(|example| example.is_of(sample))
    }

    /// Whether one of this version's guidelines has a phrase of the sample, and so may have been
    /// written from it.
    pub fn has_learnt_from(&self, sample: &SampleText) -> bool {
        sample.is_quoted_by(&self.guidelines, Extent::Phrase, self)
    }

    /// Whether this version has a passage of the sample that none of the `earlier` versions has.
    pub fn has_a_passage_of(&self, sample: &SampleText, earlier: &[&Self]) -> bool {
        let mut runs = sample.own.iter().flat_map(|text| quotable_runs(text, Extent::Passage));
        runs.any(|run| self.has(run) && !earlier.iter().any(|version| version.has(run)))
    }

    fn has(&self, run: &[Word]) -> bool {
        self.by_people.has(run) || self.guidelines.has(run)
    }
}

impl Example {
    /// Parses a line of a prompt as an example, if it is one.
    fn read(line: &str) -> Option<Self> {
        let literal = line.strip_prefix("{{ ")?.strip_suffix(EXAMPLE_END)?;
        let text: String = serde_json::from_str(literal).ok()?;
        let (sample, _) = text.rsplit_once(VERDICT_HEADING)?;
        let mut shown = HashSet::new();
        for line in sample.lines() {
            let mut line_words = words(line);
            // A long field is cut short, perhaps within a word, so its last word is dropped.
            if line.ends_with('…') {
                line_words.pop();
            }
            shown.extend(line_words.into_iter().map(|word| word.lower_case));
        }
        Some(Self { words: shown, is_redacted: without_placeholders(sample) != sample })
    }

    /// Whether this example was made from the sample. An example is redacted and cut short, so it
    /// is compared by its words and not by its text. A long sample may happen to have all the words
    /// of a short example, so the start of its output must be in the example too.
    fn is_of(&self, sample: &SampleText) -> bool {
        let start = &sample.output_start;
        let shown = start.iter().filter(|word| self.words.contains(&word.lower_case)).count();
        self.words.is_subset(&sample.vocabulary) && (self.is_redacted || shown == start.len())
    }
}

/// A job's field as an example shows it.
fn as_shown(value: &Value) -> String {
    harmless(&as_text(value))
}

/// Every string and number inside a JSON value.
fn texts_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}
