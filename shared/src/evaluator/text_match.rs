//! The `regex` and `contains` evaluators: what the output must have, and what it must not.

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pass_or_fail;
use crate::{
    Job, Verdict,
    job::as_text,
    limits::clip,
    redact::{Outline, SECRET_PLACEHOLDER, has_a_secret},
    typed::regex_error_cause,
};

const PASSED: &str = "Output has all that it must, and nothing that it must not";
const MOST_TEXTS: usize = 100;
/// The largest compiled pattern. This bounds the work for each byte of the output.
const COMPILED_BYTES: usize = 1 << 20;

/// One text, or a list of them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "text, or a list of texts; put a number in quotes")]
pub(crate) enum Texts {
    One(String),
    Several(Vec<String>),
}

impl Texts {
    /// Returns the texts under a rubric's key, of which there are none if the key is absent.
    pub(crate) fn all(texts: &Option<Self>) -> &[String] {
        match texts {
            Some(Self::One(text)) => std::slice::from_ref(text),
            Some(Self::Several(texts)) => texts,
            None => &[],
        }
    }
}

/// The conditions of a `regex` or `contains` evaluator. An output passes if it meets them all.
#[derive(Debug)]
pub(crate) struct TextMatch(Vec<Condition>);

#[derive(Debug)]
struct Condition {
    sought: Sought,
    /// Whether the output must have `sought`. Otherwise the output must not have it.
    is_wanted: bool,
}

/// Something to search an output for.
#[derive(Debug)]
enum Sought {
    Pattern(Regex),
    /// Literal text, in lower case.
    Words(String),
}

impl Sought {
    fn text(&self) -> &str {
        match self {
            Self::Pattern(pattern) => pattern.as_str(),
            Self::Words(words) => words,
        }
    }

    /// Whether the original output had a match, whichever secrets fitted the outline.
    fn is_surely_in(&self, outline: &Outline) -> bool {
        match self {
            Self::Pattern(pattern) => outline.surely_matches(pattern),
            Self::Words(words) => outline.surely_has_words(words),
        }
    }

    /// Whether a redacted output has a match that touches no secret's placeholder.
    fn is_beside_secrets(&self, output: &str) -> bool {
        match self {
            Self::Words(words) => {
                SECRET_PLACEHOLDER.split(output).any(|part| part.to_lowercase().contains(words))
            }
            Self::Pattern(pattern) => {
                let secrets = Vec::from_iter(SECRET_PLACEHOLDER.find_iter(output));
                pattern.find_iter(output).any(|found| {
                    let next = secrets.partition_point(|secret| secret.end() < found.start());
                    secrets.get(next).is_none_or(|secret| secret.start() > found.end())
                })
            }
        }
    }
}

impl TextMatch {
    pub(crate) fn patterns(wanted: &[String], unwanted: &[String]) -> Result<Self, String> {
        Self::new(wanted, unwanted, |text| {
            let compiled = RegexBuilder::new(text).size_limit(COMPILED_BYTES).build();
            compiled.map(Sought::Pattern).map_err(|error| {
                format!("`{}` is no usable pattern: {}", clip(text, 80), regex_error_cause(&error))
            })
        })
    }

    pub(crate) fn words(wanted: &[String], unwanted: &[String]) -> Result<Self, String> {
        Self::new(wanted, unwanted, |text| Ok(Sought::Words(text.to_lowercase())))
    }

    fn new(
        wanted: &[String],
        unwanted: &[String],
        read: fn(&str) -> Result<Sought, String>,
    ) -> Result<Self, String> {
        if wanted.len() + unwanted.len() > MOST_TEXTS {
            return Err(format!("give at most {MOST_TEXTS} texts"));
        }
        let all =
            wanted.iter().map(|text| (text, true)).chain(unwanted.iter().map(|text| (text, false)));
        let one = |(text, is_wanted): (&String, bool)| match text.trim() {
            "" => Err("an empty text would be found in every output".to_owned()),
            _ => Ok(Condition { sought: read(text)?, is_wanted }),
        };
        all.map(one).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Scores a job's output. If the rubric gives nothing to search for, the output must contain
    /// the job's `expected`, or every item of it if it is a list.
    pub(crate) fn check(&self, job: &Job) -> Result<Verdict, String> {
        if self.is_empty() {
            return Self::of_expected(job)?.check(job);
        }
        Ok(self.search(&as_text(job.output())))
    }

    /// Returns the verdict on a redacted job, or `None` if the verdict depends on what its secrets
    /// were. `as_shown` is the verdict on the redacted text. A match is certain only if it lies
    /// outside the placeholders or follows from a secret's public form. An absence is never
    /// certain.
    pub(crate) fn check_around_secrets(&self, job: &Job, as_shown: Verdict) -> Option<Verdict> {
        let output = as_text(job.output());
        if self.is_empty() {
            let expects_a_secret = has_a_secret(&as_text(job.field("expected")?));
            return match expects_a_secret {
                true => None,
                false => Self::of_expected(job).ok()?.check_around_secrets(job, as_shown),
            };
        }
        if !has_a_secret(&output) {
            return Some(as_shown);
        }
        let mut is_sure_to_pass = true;
        let outline = Outline::of_output(job);
        for Condition { sought, is_wanted } in &self.0 {
            let is_there = sought.is_beside_secrets(&output)
                || outline.as_ref().is_some_and(|outline| sought.is_surely_in(outline));
            if is_there && !is_wanted {
                return Some(pass_or_fail(
                    false,
                    format!("Output has `{}`", clip(sought.text(), 80)),
                ));
            }
            is_sure_to_pass &= is_there;
        }
        is_sure_to_pass.then(|| pass_or_fail(true, PASSED))
    }

    fn of_expected(job: &Job) -> Result<Self, String> {
        let expected: Vec<String> = match job.field("expected") {
            Some(Value::Array(items)) => {
                items.iter().map(|item| as_text(item).trim().into()).collect()
            }
            other => other.iter().map(|value| as_text(value).trim().into()).collect(),
        };
        if expected.is_empty() {
            return Err(
                "`contains` needs the job's `expected`, or `contains` in the rubric".to_owned()
            );
        }
        Self::words(&expected, &[]).map_err(|why| format!("`expected`: {why}"))
    }

    fn search(&self, output: &str) -> Verdict {
        let lowered = output.to_lowercase();
        let wrong = |Condition { sought, is_wanted }: &Condition| {
            let is_there = match sought {
                Sought::Pattern(pattern) => pattern.is_match(output),
                Sought::Words(words) => lowered.contains(words),
            };
            let text = sought.text();
            (is_there != *is_wanted)
                .then(|| format!("{} `{}`", if is_there { "has" } else { "lacks" }, clip(text, 80)))
        };
        match self.0.iter().filter_map(wrong).collect::<Vec<_>>() {
            faults if faults.is_empty() => pass_or_fail(true, PASSED),
            faults => pass_or_fail(false, format!("Output {}", faults.join(", "))),
        }
    }
}
