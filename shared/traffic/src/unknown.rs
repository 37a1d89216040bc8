//! Helps a user whose records are in no known format, by listing their fields and guessing a
//! `--map`.

use std::fmt;

use juror_core::limits::clip;
use serde_json::{Map, Value};

/// Each field of a job, with the words that other people's names for it contain, likeliest first.
const GUESSES: [(&str, &[&str]); 4] = [
    (
        "output",
        &[
            "output",
            "answer",
            "response",
            "reply",
            "completion",
            "generat",
            "prediction",
            "assistant",
            "bot",
        ],
    ),
    ("input", &["input", "question", "prompt", "query", "instruction", "request", "user"]),
    ("expected", &["expected", "reference", "ground", "gold", "target", "ideal"]),
    ("context", &["context", "document", "passage", "source"]),
];
/// The fields of a job, other than `output`, that may hold text.
const OWN: [&str; 9] =
    ["id", "input", "expected", "context", "variant", "session", "timestamp", "tags", "schema"];
/// How many of a record's fields the hint lists.
const MOST_LISTED: usize = 30;
/// How many levels of nested objects are searched for fields.
const MAX_DEPTH: usize = 3;

/// The fields of a record that has no `output`. It displays as a hint with a mapping to try.
pub struct UnknownShape {
    paths: Vec<String>,
    /// A job's field, and the path in the record that probably holds it.
    guesses: Vec<(&'static str, String)>,
    /// Whether the record has text outside the fields that a job has.
    has_other_text: bool,
}

impl UnknownShape {
    pub fn of(record: &Map<String, Value>) -> Self {
        let mut found = Vec::new();
        record.iter().for_each(|(name, value)| leaves(name.clone(), value, MAX_DEPTH, &mut found));
        let mut guesses = Vec::<(_, String)>::new();
        // `output` is guessed last, so that `expected` has already claimed a name such as
        // `expected_answer`.
        for (field, words) in GUESSES.into_iter().rev().filter(|it| !record.contains_key(it.0)) {
            let is_free = |path: &str| {
                let is_a_number =
                    ["id", "tokens", "ms", "time"].iter().any(|end| path.ends_with(end));
                !is_a_number && guesses.iter().all(|(_, taken)| taken != path)
            };
            let has = |word: &str| {
                let mut texts = found.iter().filter(|(_, is_text)| *is_text).map(|it| &it.0);
                texts.find(|path| path.to_lowercase().contains(word) && is_free(path)).cloned()
            };
            let guess = words.iter().find_map(|word| has(word));
            guesses.extend(guess.map(|path| (field, path)));
        }
        guesses.reverse();
        let is_own = |path: &str| path.split('.').next().is_some_and(|name| OWN.contains(&name));
        let has_other_text = found.iter().any(|(path, is_text)| *is_text && !is_own(path));
        Self { paths: found.into_iter().map(|(path, _)| path).collect(), guesses, has_other_text }
    }

    /// Whether some field could be the output. If none could, the record is simply a job that lacks
    /// its output, and a mapping would not help.
    pub fn may_have_an_output(&self) -> bool {
        self.has_other_text || self.has_an_output()
    }

    fn has_an_output(&self) -> bool {
        self.guesses.iter().any(|(field, _)| *field == "output")
    }
}

/// Whether a field of this name is likely to hold what the application answered.
pub(super) fn is_named_like_an_output(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_like = |wanted: &str| {
        let guesses = GUESSES.iter().filter(|(field, _)| *field == wanted);
        guesses.flat_map(|(_, words)| *words).any(|word| name.contains(word))
    };
    is_like("output") && !is_like("expected") && !name.ends_with("id")
}

/// Adds the path of each leaf of `value` to `into`, with whether that leaf may hold text.
fn leaves(path: String, value: &Value, depth: usize, into: &mut Vec<(String, bool)>) {
    match value {
        _ if into.len() >= 10 * MOST_LISTED => {}
        Value::Object(fields) if depth > 0 && !fields.is_empty() => {
            fields
                .iter()
                .for_each(|(name, it)| leaves(format!("{path}.{name}"), it, depth - 1, into));
        }
        Value::Array(items) if depth > 0 && items.first().is_some_and(Value::is_object) => {
            // In a conversation, suggest the assistant's last message, counted from the end.
            let replied = items.iter().rev().position(|it| it["role"] == "assistant");
            match replied {
                Some(back) => {
                    let reply = &items[items.len() - 1 - back];
                    leaves(format!("{path}.-{}", back + 1), reply, depth - 1, into);
                }
                None => leaves(format!("{path}.0"), &items[0], depth - 1, into),
            }
        }
        _ => {
            // A null under a name such as `answer` counts as text, since other rows may have some.
            let is_a_gap = value.is_null() && GUESSES.iter().any(|it| it.1.contains(&&*path));
            let is_a_role = [".role", ".from", ".type"].iter().any(|end| path.ends_with(end));
            let has_text = value.is_string() || value.as_array().is_some_and(|it| !it.is_empty());
            into.push((path, (has_text && !is_a_role) || is_a_gap));
        }
    }
}

impl fmt::Display for UnknownShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed =
            self.paths.iter().take(MOST_LISTED).map(|path| format!("`{}`", clip(path, 60)));
        let more = if self.paths.len() > MOST_LISTED { " and more" } else { "" };
        write!(f, "The fields are {}{more}. Try", listed.collect::<Vec<_>>().join(", "))?;
        if !self.has_an_output() {
            f.write_str(" --map output=FIELD")?;
        }
        for (field, path) in &self.guesses {
            match path.chars().all(|it| it.is_alphanumeric() || "._-".contains(it)) {
                true => write!(f, " --map {field}={path}")?,
                false => write!(f, " --map '{field}={}'", path.replace('\'', r"'\''"))?,
            }
        }
        Ok(())
    }
}
