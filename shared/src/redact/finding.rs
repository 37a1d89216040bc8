//! Finds the sensitive values in text or in JSON, and replaces each with the placeholder that the
//! caller gives.

use std::{borrow::Cow, collections::BTreeSet, ops::Range, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{
    Finder, Pattern, Redactor,
    builtin::{self, Builtin},
    compiled, forms,
    placeholders::PLACEHOLDER,
    plain::Plain,
};

/// The most secrets whose repeats are searched for, since each costs a pass over the job.
const MOST_KNOWN_SECRETS: usize = 256;
/// Repeats of a shorter secret are not searched for, since they could be part of any word.
const SHORTEST_KNOWN_SECRET: usize = 8;
/// The smallest number that has enough digits to be a card number.
const LEAST_CARD: u64 = 1_000_000_000_000;

/// Matches a JSON escape, which has several backslashes in JSON that is nested inside a string.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| compiled(r#"\\+(?:u[0-9a-fA-F]{4}|["/bfnrt])"#));

/// A sensitive value in a text, or a placeholder with a mark that replaced such a value earlier.
pub(super) struct Found<'a> {
    range: Range<usize>,
    pub(super) pattern: &'a Pattern,
    pub(super) identity: Identity<'a>,
    /// The value as the text spells it or, for an earlier placeholder, the form that came with its
    /// mark. It is `None` if an overlapping value extends past this value, since a form would then
    /// be wrong.
    written: Option<&'a str>,
}

impl Found<'_> {
    /// Returns the value's public form, if it is a card number or a key with a known prefix.
    pub(super) fn form(&self) -> Option<String> {
        let Finder::Builtin(kind) = self.pattern.finder else { return None };
        match self.identity {
            Identity::Mark(_) => self.written.map(str::to_owned),
            Identity::Value(_) => forms::of(kind, self.written?),
        }
    }
}

/// What tells a value from other values, so that its repeats get the same placeholder.
pub(super) enum Identity<'a> {
    /// The value in its canonical spelling.
    Value(String),
    /// The mark of the placeholder that replaced the value earlier.
    Mark(&'a str),
}

/// A callback that returns the replacement for a value, or `None` to leave the value in place.
pub(super) type Placeholder<'a> = &'a mut dyn FnMut(&Found<'_>) -> Option<String>;

/// The findings of a first, read-only pass. Most text has nothing to replace, and so is never
/// copied.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) has_found_any: bool,
    /// Whether an actual secret was found, and not only a secret's placeholder.
    pub(super) has_a_secret: bool,
    /// Whether one of the secrets is of a kind that the config names.
    pub(super) has_a_chosen_secret: bool,
    /// The secrets whose repeats are to be replaced too.
    secrets: BTreeSet<String>,
}

impl Survey {
    fn note(&mut self, found: &Found<'_>) {
        self.has_found_any = true;
        let Identity::Value(value) = &found.identity else { return };
        if found.pattern.is_for_secrets() {
            self.has_a_secret = true;
            self.has_a_chosen_secret |= found.pattern.is_chosen;
        }
        // A password such as `postgres` is an ordinary word elsewhere, so its repeats are left
        // alone.
        if matches!(found.pattern.finder, Finder::Builtin(Builtin::Secret))
            && value.len() >= SHORTEST_KNOWN_SECRET
            && !value.chars().skip(1).all(char::is_lowercase)
            && self.secrets.len() < MOST_KNOWN_SECRETS
        {
            self.secrets.insert(value.clone());
        }
    }
}

impl Redactor {
    /// Returns a redactor that also finds the survey's secrets wherever they are repeated.
    pub(super) fn with_known_secrets(&self, survey: &Survey) -> Self {
        Self { known_secrets: survey.secrets.iter().cloned().collect(), ..self.clone() }
    }

    pub(super) fn survey_text(&self, field: &str, text: &str, survey: &mut Survey) {
        self.replace(field, text, &mut |found| {
            survey.note(found);
            None
        });
    }

    /// Surveys the same parts of `value` that [`Self::redact_value`] would change.
    pub(super) fn survey_value(&self, field: &str, value: &Value, survey: &mut Survey) {
        match value {
            Value::Array(items) => items.iter().for_each(|it| self.survey_value(field, it, survey)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    self.survey_text("", name, survey);
                    self.survey_value(name, value, survey);
                }
            }
            scalar => {
                if let Some(text) = self.text_of(field, scalar) {
                    self.survey_text(field, &text, survey);
                }
            }
        }
    }

    /// Redacts a JSON value in place. Object keys and whole numbers are searched as well as
    /// strings, and a number that is replaced becomes a string.
    pub(super) fn redact_value(
        &self,
        field: &str,
        value: &mut Value,
        placeholder: Placeholder<'_>,
    ) {
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.redact_value(field, item, placeholder))
            }
            Value::Object(fields) => {
                for (name, mut value) in std::mem::take(fields) {
                    let redacted = self.replace("", &name, placeholder);
                    self.redact_value(&name, &mut value, placeholder);
                    fields.insert(redacted.unwrap_or(name), value);
                }
            }
            scalar => {
                let text = self.text_of(field, scalar);
                if let Some(redacted) = text.and_then(|it| self.replace(field, &it, placeholder)) {
                    *scalar = redacted.into();
                }
            }
        }
    }

    /// Returns the text of a scalar to search, or `None` if the scalar cannot hold anything
    /// sensitive.
    fn text_of<'a>(&self, field: &str, scalar: &'a Value) -> Option<Cow<'a, str>> {
        match scalar {
            Value::String(text) => Some(text.into()),
            Value::Number(number) if !number.is_f64() => {
                let may_have_any = self.needs_a_key()
                    || number.as_u64() >= Some(LEAST_CARD)
                    || builtin::secret_prefix(field).is_some();
                may_have_any.then(|| number.to_string().into())
            }
            _ => None,
        }
    }

    /// Returns `text` with its sensitive values replaced, or `None` if nothing was replaced.
    /// `field` is the name of the field that holds the text, which may be the only sign that the
    /// text is a secret.
    pub(super) fn replace(
        &self,
        field: &str,
        text: &str,
        placeholder: Placeholder<'_>,
    ) -> Option<String> {
        if self.patterns.is_empty() {
            return None;
        }
        let Some(prefix) = builtin::secret_prefix(field) else {
            return self.replace_as_written(field, text, placeholder);
        };
        let named = self.replace_as_written(field, &format!("{prefix}{text}"), placeholder)?;
        Some(named.strip_prefix(prefix).unwrap_or(&named).to_owned())
    }

    fn replace_as_written(
        &self,
        field: &str,
        text: &str,
        placeholder: Placeholder<'_>,
    ) -> Option<String> {
        // `copied` is how much of `text` has been copied or replaced, and `end` is where the values
        // seen so far end.
        let mut redacted = String::new();
        let mut copied = 0;
        let mut end = 0;
        let mut all = self.find(field, text).into_iter();
        while let Some(mut found) = all.next() {
            let own_end = found.range.end;
            let mut overlapping = all.as_slice().iter().take_while(|it| it.range.start < own_end);
            if found.range.start >= end && overlapping.any(|it| it.range.end > own_end) {
                found.written = None;
            }
            let is_left = self.leaves_secrets
                && found.pattern.is_for_secrets()
                && matches!(found.identity, Identity::Value(_));
            if found.range.start < end {
                // This value overlaps the previous value, so it is removed only if that was
                // replaced.
                if copied == end {
                    copied = end.max(found.range.end);
                }
            } else if !is_left && let Some(placeholder) = placeholder(&found) {
                redacted.extend([&text[copied..found.range.start], &placeholder]);
                copied = found.range.end;
            }
            end = end.max(found.range.end);
        }
        (copied > 0).then(|| redacted + &text[copied..])
    }

    /// Finds every value in `text`, ordered by start. Of values with the same start, the longest is
    /// first.
    fn find<'a>(&'a self, field: &str, text: &'a str) -> Vec<Found<'a>> {
        let may_have_a_secret = !self.known_secrets.is_empty() || builtin::may_have_a_secret(text);
        if !may_have_a_secret && !self.needs_a_key() {
            return Vec::new();
        }
        let (searched, mut found) = self.masked(text);
        let plain = Plain::of(&searched);
        for pattern in self.patterns.iter().filter(|it| may_have_a_secret || !it.is_for_secrets()) {
            let mut ranges: Vec<_> = match &pattern.finder {
                Finder::Builtin(kind) => kind.find(field, &searched, plain.as_ref()),
                Finder::Own(regex) => regex.find_iter(&searched).map(|it| it.range()).collect(),
            };
            if let Finder::Builtin(Builtin::Secret) = pattern.finder {
                let repeats =
                    self.known_secrets.iter().flat_map(|it| text.match_indices(it.as_str()));
                ranges.extend(repeats.map(|(at, secret)| at..at + secret.len()));
            }
            // A match that lies wholly inside a blanked placeholder is not a new value.
            let is_new = |range: &Range<usize>| searched[range.clone()].contains(|it| it != '\0');
            for range in ranges.into_iter().filter(is_new) {
                let value = &text[range.clone()];
                let unescaped = serde_json::from_str::<String>(&format!("\"{value}\"")).ok();
                let value = unescaped.as_deref().unwrap_or(value);
                let value = match pattern.finder {
                    Finder::Builtin(kind) => kind.canonical(value),
                    Finder::Own(_) => value.into(),
                };
                let written = Some(&text[range.clone()]);
                found.push(Found { range, pattern, identity: Identity::Value(value), written });
            }
        }
        found.sort_by_key(|it| (it.range.start, std::cmp::Reverse(it.range.end)));
        found
    }

    /// Prepares `text` for searching without moving any offset. Earlier placeholders are blanked
    /// with NULs, and JSON escapes are overwritten so that the `n` of `\n` does not join the next
    /// word. Also returns the earlier placeholders that have a mark.
    fn masked<'a>(&'a self, text: &'a str) -> (Cow<'a, str>, Vec<Found<'a>>) {
        let mut masked = Cow::from(text);
        let mut with_marks = Vec::new();
        for known in PLACEHOLDER.captures_iter(text) {
            let range = known.get_match().range();
            if let Some(pattern) = self.patterns.iter().find(|pattern| pattern.name == known[1]) {
                masked.to_mut().replace_range(range.clone(), &"\0".repeat(range.len()));
                let identity = known.get(3).map(|mark| Identity::Mark(mark.as_str()));
                let written = known.get(4).map(|form| form.as_str());
                with_marks.extend(identity.map(|identity| Found {
                    range,
                    pattern,
                    identity,
                    written,
                }));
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
        (masked, with_marks)
    }
}
