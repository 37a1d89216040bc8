//! Replaces personal data and secrets with placeholders.
//!
//! Within a job, one value has one number: `[EMAIL_1]`. What must stay the same from job to job, such
//! as a tag or a span that waits for its trace, has a keyed hash in its place: `[EMAIL#0123456789ab]`.

mod builtin;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::builtin::Builtin;
use crate::{
    Hasher, Job, JobIds,
    limits::{NAME_RULE, is_name},
};

/// Fields that callers match results by, or that are no text of the application's.
const KEPT: [&str; 5] = ["id", "rubric", "variant", "timestamp", "schema"];
/// Ids may be all digits, and look like anything.
const KEPT_TAGS: [&str; 3] = ["trace_id", "span_id", crate::traffic::SPANS_TAG];

/// The tag of a job in whose `output` something was replaced.
pub(crate) const REDACTED_TAG: &str = "juror.redacted";

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[([A-Z0-9_-]+?)(?:_([0-9]{1,6})|#[0-9a-f]{12})\]").expect("it is valid")
});
static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\\+(?:u[0-9a-fA-F]{4}|["/bfnrt])"#).expect("it is valid"));

/// What is replaced before the broker, the store and the judge see a job.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RedactSettings {
    /// The kinds of value to replace, by Juror's own patterns.
    builtin: Vec<Builtin>,
    /// Regular expressions, each under the name of its placeholder.
    patterns: BTreeMap<String, String>,
}

/// The default one changes nothing.
#[derive(Clone, Default)]
pub struct Redactor {
    patterns: Arc<[Pattern]>,
    key: Arc<str>,
}

struct Pattern {
    /// In capitals.
    name: String,
    finder: Finder,
}

enum Finder {
    Builtin(Builtin),
    Own(Regex),
}

/// Makes one of a pattern's name and a value's hash.
type Placeholder<'a> = &'a mut dyn FnMut(&str, &str) -> String;

/// Where a value is, the name of its pattern, and what tells it from others.
type Found<'a> = (Range<usize>, &'a str, String);

/// The numbers that one job's values have been given.
#[derive(Default)]
struct Numbers {
    by_hash: HashMap<String, u32>,
    highest: HashMap<String, u32>,
}

impl Redactor {
    /// `key` keeps a hash from being traced back to its value by trying them all.
    pub fn new(settings: &RedactSettings, key: &str) -> Result<Self, String> {
        let own = settings.patterns.iter().map(|(name, pattern)| {
            if !is_name(name) {
                return Err(format!("`patterns.{name}`: {NAME_RULE}"));
            }
            let regex = Regex::new(pattern).map_err(|error| {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("`patterns.{name}` is no regular expression: {cause}")
            })?;
            Ok(Pattern { name: name.to_uppercase(), finder: Finder::Own(regex) })
        });
        let builtin = settings.builtin.iter().map(|builtin| {
            Ok(Pattern {
                name: <&str>::from(builtin).to_owned(),
                finder: Finder::Builtin(*builtin),
            })
        });
        Ok(Self { patterns: own.chain(builtin).collect::<Result<_, _>>()?, key: key.into() })
    }

    pub fn is_on(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn lacks_a_key(&self) -> bool {
        self.is_on() && self.key.is_empty()
    }

    /// A tag's value or a session as jobs have it, and so as results are found by it.
    pub fn label<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, &mut hashed).map_or(text.into(), Cow::from)
    }

    /// Redacting it again changes nothing.
    pub fn job(&self, job: Job) -> Job {
        if !self.is_on() {
            return job;
        }
        let (original, mut numbers) = (job.id.clone(), Numbers::default());
        let (output, mut fields) = (job.output().clone(), job.into_fields());
        let is_sample = |name: &str| !KEPT.contains(&name) && name != "tags" && name != "session";
        for (_, value) in fields.iter().filter(|(name, _)| is_sample(name)) {
            numbers.note_those_in(&crate::job::as_text(value));
        }
        for (name, value) in &mut fields {
            match (&**name, value) {
                ("tags", Value::Object(tags)) => self.redact_tags(tags),
                ("session", value) => {
                    self.redact_field("", value, &mut hashed);
                    // Placeholders can be longer than what they replace.
                    if value.as_str().is_some_and(|it| it.len() > crate::limits::LABEL_BYTES) {
                        *value =
                            Hasher::new("session").part(value.to_string()).finish().short().into();
                    }
                }
                (name, value) if is_sample(name) => {
                    self.redact_field(name, value, &mut |name, hash| numbers.of(name, hash))
                }
                _ => {}
            }
        }
        if fields["output"] != output {
            fields.entry("tags").or_insert(Map::new().into())[REDACTED_TAG] = "true".into();
        }
        Job::from_fields(fields, &mut JobIds::default())
            .unwrap_or_else(|invalid| unreachable!("`{original}` was a job: {invalid}"))
    }

    pub(crate) fn redact_stably(&self, text: &mut String) {
        if let Cow::Owned(redacted) = self.label(text) {
            *text = redacted;
        }
    }

    pub(crate) fn redact_tags(&self, tags: &mut Map<String, Value>) {
        if !self.is_on() {
            return;
        }
        for (name, mut value) in std::mem::take(tags) {
            if !KEPT_TAGS.contains(&&*name) {
                self.redact_field(&name, &mut value, &mut hashed);
            }
            tags.insert(self.label(&name).into_owned(), value);
        }
    }

    /// Keys and whole numbers are text too, and a secret may be known only by its field's `name`.
    fn redact_field(&self, name: &str, value: &mut Value, placeholder: Placeholder<'_>) {
        let redacted = match value {
            Value::String(text) if builtin::names_a_secret(name) => {
                let named = self.replace(&format!("secret={text}"), placeholder);
                named.and_then(|named| Some(named.strip_prefix("secret=")?.to_owned()))
            }
            Value::String(text) => self.replace(text, placeholder),
            Value::Number(number) if !number.is_f64() => {
                self.replace(&number.to_string(), placeholder)
            }
            Value::Array(items) => {
                return items
                    .iter_mut()
                    .for_each(|item| self.redact_field(name, item, placeholder));
            }
            Value::Object(fields) => {
                for (name, mut value) in std::mem::take(fields) {
                    let redacted = self.replace(&name, placeholder);
                    self.redact_field(&name, &mut value, placeholder);
                    fields.insert(redacted.unwrap_or(name), value);
                }
                return;
            }
            _ => None,
        };
        if let Some(redacted) = redacted {
            *value = redacted.into();
        }
    }

    /// `None` if nothing is found.
    fn replace(&self, text: &str, placeholder: Placeholder<'_>) -> Option<String> {
        if !self.is_on() {
            return None;
        }
        let (searched, mut found) = self.masked(text);
        for Pattern { name, finder } in &*self.patterns {
            let ranges: Vec<_> = match finder {
                Finder::Builtin(builtin) => builtin.find(&searched),
                Finder::Own(regex) => regex.find_iter(&searched).map(|it| it.range()).collect(),
            };
            let is_new = |range: &Range<usize>| searched[range.clone()].contains(|it| it != '\0');
            for range in ranges.into_iter().filter(is_new) {
                let value = &text[range.clone()];
                let unescaped = serde_json::from_str::<String>(&format!("\"{value}\"")).ok();
                let value = unescaped.as_deref().unwrap_or(value);
                let value = if let Finder::Builtin(it) = finder {
                    it.standard(value)
                } else {
                    value.into()
                };
                let hash = Hasher::new("redact").part(&*self.key).part(name).part(value).finish();
                found.push((range, name, hash.to_string()[..12].to_owned()));
            }
        }
        found.sort_by_key(|(range, ..)| (range.start, std::cmp::Reverse(range.end)));
        let (mut redacted, mut end) = (String::new(), 0);
        for (range, name, hash) in &found {
            if range.start >= end {
                redacted.extend([&text[end..range.start], &placeholder(name, hash)]);
            }
            end = end.max(range.end);
        }
        (!found.is_empty()).then(|| redacted + &text[end..])
    }

    /// The text with its placeholders blanked, and with JSON's escapes in a form that does not run
    /// into the next word. With it, the placeholders that have a hash.
    fn masked<'a>(&'a self, text: &'a str) -> (Cow<'a, str>, Vec<Found<'a>>) {
        let (mut masked, mut with_hashes) = (Cow::from(text), Vec::new());
        for known in PLACEHOLDER.captures_iter(text) {
            let (whole, name) = (known.get_match(), known.get(1).map_or("", |name| name.as_str()));
            if self.patterns.iter().any(|pattern| pattern.name == name) {
                masked.to_mut().replace_range(whole.range(), &"\0".repeat(whole.len()));
                let hash = whole.as_str().rsplit_once('#').map(|(_, hash)| hash[..12].to_owned());
                with_hashes.extend(hash.map(|hash| (whole.range(), name, hash)));
            }
        }
        let is_json =
            text.contains("{\"") || text.contains("\\n") || text.starts_with(['{', '[', '"']);
        for escape in ESCAPE.find_iter(text).take_while(|_| is_json) {
            let letter = serde_json::from_str::<char>(&format!(
                "\"\\{}\"",
                escape.as_str().trim_start_matches('\\')
            ))
            .ok();
            let mask = match letter {
                Some(letter) if letter.is_alphabetic() && letter < '\u{530}' => "x",
                Some('/') => "/",
                Some('"') => "\"",
                _ => "\n",
            };
            masked.to_mut().replace_range(escape.range(), &mask.repeat(escape.len()));
        }
        (masked, with_hashes)
    }
}

impl Numbers {
    /// So that a new value does not get the number of one that was replaced before.
    fn note_those_in(&mut self, text: &str) {
        for known in PLACEHOLDER.captures_iter(text) {
            let number = known.get(2).and_then(|number| number.as_str().parse().ok()).unwrap_or(0);
            let highest = self.highest.entry(known[1].to_owned()).or_default();
            *highest = number.max(*highest);
        }
    }

    fn of(&mut self, name: &str, hash: &str) -> String {
        let highest = self.highest.entry(name.to_owned()).or_default();
        let number = self.by_hash.entry(hash.to_owned()).or_insert_with(|| {
            *highest += 1;
            *highest
        });
        format!("[{name}_{number}]")
    }
}

fn hashed(name: &str, hash: &str) -> String {
    format!("[{name}#{hash}]")
}

/// Whether `text` has what looks like a job's placeholder.
pub(crate) fn has_placeholder(text: &str) -> bool {
    PLACEHOLDER.is_match(text)
}

/// JSON text in which a number has become a placeholder, with a number there again.
pub(crate) fn with_numbers(text: &str) -> Cow<'_, str> {
    PLACEHOLDER.replace_all(text, "1")
}
