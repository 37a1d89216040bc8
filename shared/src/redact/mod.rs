//! Replaces secrets, and the personal data that the config names, with placeholders. "Secrets" are
//! keys, passwords and card numbers.
//!
//! Within a job's sample, each distinct value gets a number: `[EMAIL_1]`. A value that must stay
//! recognisable from job to job, such as in a tag or in a span that waits for its trace, gets a
//! "mark" instead, which is a hash under the fleet's redaction key: `[EMAIL#0123456789ab]`.
//!
//! Redacting secrets needs no key. Without a key, a secret in a tag becomes a bare `[SECRET]`, and
//! a secret in a span gets a mark that only the same process can reproduce:
//! `[SECRET~0123456789ab]`.
//!
//! An API key or a card number also leaves its public "form", such as its prefix and length (see
//! `forms.rs`), so that a check can still find a leak. In a span the form follows the mark, and in
//! a job it is kept in a field beside the sample.

mod builtin;
mod cards;
mod finding;
mod forms;
mod jobs;
mod lookalikes;
mod outline;
mod placeholders;
mod plain;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
};

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use strum::VariantArray;

pub use self::placeholders::without_forms;
use self::{
    builtin::Builtin,
    finding::{Found, Identity, Survey},
};
pub(crate) use self::{
    jobs::{CHECKS_FIELD, FORMS_FIELD, Redaction},
    outline::Outline,
    placeholders::{SECRET_PLACEHOLDER, has_a_card, has_a_secret, has_placeholder, with_numbers},
};
use crate::{
    Digest, Hasher,
    limits::{NAME_RULE, is_name},
    typed::regex_error_cause,
};

/// The tags that are never redacted. They hold ids, which can look like card or phone numbers by
/// chance.
const KEPT_TAGS: [&str; 3] = ["trace_id", "span_id", crate::tags::SPANS_TAG];

/// The tag of a job in which redaction changed the `output`, or replaced a secret anywhere in the
/// sample.
pub const REDACTED_TAG: &str = "juror.redacted";

/// A random key for marks when the fleet has no redaction key. It never leaves this process's
/// memory.
static PROCESS_KEY: LazyLock<String> = LazyLock::new(|| {
    let random = RandomState::new();
    format!("{:x}{:x}", random.hash_one(0), random.hash_one(1))
});

/// Compiles one of Juror's own regular expressions.
fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

/// What is replaced before the store and the judge see a job.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RedactSettings {
    /// Whether keys, passwords and card numbers are replaced without being named in `builtin`.
    secrets: bool,
    /// The kinds of value to replace before the broker too, by Juror's own patterns.
    builtin: Vec<Builtin>,
    /// Regular expressions, each under the name of its placeholder.
    patterns: BTreeMap<String, String>,
    /// The fingerprint of the store's earlier redaction key, to change the key on purpose.
    pub replaces_key: Option<String>,
}

impl Default for RedactSettings {
    fn default() -> Self {
        Self { secrets: true, builtin: Vec::new(), patterns: BTreeMap::new(), replaces_key: None }
    }
}

/// Finds sensitive values in jobs, spans and text, and replaces them. `Redactor::default()` changes
/// nothing.
#[derive(Clone, Default)]
pub struct Redactor {
    patterns: Arc<[Pattern]>,
    /// The fleet's redaction key, which is empty if the fleet has none.
    key: Arc<str>,
    /// Whether secrets are left in place for now, because exact checks have yet to see them.
    leaves_secrets: bool,
    /// Secrets that were found elsewhere in the same job or span, and are replaced wherever they
    /// appear. A reply may repeat a password without the word "password" before it.
    known_secrets: Vec<String>,
}

/// One kind of value to replace.
struct Pattern {
    /// The name in this kind's placeholders, in capitals.
    name: String,
    finder: Finder,
    /// Whether the config names this kind. If it does, such values are replaced before they reach
    /// the broker.
    is_chosen: bool,
}

enum Finder {
    Builtin(Builtin),
    /// A regular expression from the config.
    Own(Regex),
}

impl Pattern {
    fn builtin(kind: Builtin, is_chosen: bool) -> Self {
        Self { name: <&str>::from(kind).to_owned(), finder: Finder::Builtin(kind), is_chosen }
    }

    fn is_for_secrets(&self) -> bool {
        matches!(self.finder, Finder::Builtin(Builtin::Card | Builtin::Secret))
    }
}

impl Redactor {
    /// Builds a redactor from the config. `key` stops anyone from tracing a mark back to its value
    /// by hashing guesses. The key may be empty.
    pub fn new(settings: &RedactSettings, key: &str) -> Result<Self, String> {
        let own = settings.patterns.iter().map(|(name, pattern)| {
            if !is_name(name) {
                return Err(format!("`patterns.{name}`: {NAME_RULE}"));
            }
            let regex = Regex::new(pattern).map_err(|error| {
                format!("`patterns.{name}` is no regular expression: {}", regex_error_cause(&error))
            })?;
            Ok(Pattern { name: name.to_uppercase(), finder: Finder::Own(regex), is_chosen: true })
        });
        let mut patterns = own.collect::<Result<Vec<_>, _>>()?;
        patterns.extend(settings.builtin.iter().map(|kind| Pattern::builtin(*kind, true)));
        for kind in [Builtin::Card, Builtin::Secret] {
            if settings.secrets && !settings.builtin.contains(&kind) {
                patterns.push(Pattern::builtin(kind, false));
            }
        }
        Ok(Self { patterns: patterns.into(), key: key.into(), ..Self::default() })
    }

    /// Whether this redactor replaces personal data, which is hashed in tags and spans and so needs
    /// a key.
    pub fn needs_a_key(&self) -> bool {
        !self.patterns.iter().all(Pattern::is_for_secrets)
    }

    pub fn has_a_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// Whether replacing this redactor with `new` would turn protection off: `new` finds fewer
    /// kinds of secret, none of the kinds that a config names, or no personal data any more.
    pub fn is_turned_off_in(&self, new: &Self) -> bool {
        let secret_kinds = |it: &Self| it.patterns.iter().filter(|it| it.is_for_secrets()).count();
        let has_chosen = |it: &Self| it.patterns.iter().any(|pattern| pattern.is_chosen);
        secret_kinds(new) < secret_kinds(self)
            || (has_chosen(self) && !has_chosen(new))
            || (self.needs_a_key() && !new.needs_a_key())
    }

    /// Hashes `value` under the fleet's key, so that nobody without the key can test a guess at the
    /// value. `purpose` is a domain separator. Returns `None` if there is no key.
    pub fn keyed_hash(&self, purpose: &str, value: &str) -> Option<Digest> {
        self.has_a_key().then(|| Hasher::new(purpose).part(&*self.key).part(value).finish())
    }

    /// Redacts the value of the tag `name`, as jobs have it. The name can show that the value is a
    /// secret, or only an id. Text that is kept outside a sample, such as a note or an error
    /// message, is redacted with an empty name.
    pub fn tag_value<'a>(&self, name: &str, text: &'a str) -> Cow<'a, str> {
        self.replace(name, text, &mut |it| Some(self.in_tag(it))).map_or(text.into(), Cow::from)
    }

    /// Redacts a session's id. Returns `None` if the redacted id could not be told from the ids of
    /// other people's sessions.
    pub fn session<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        self.can_tell_apart("session", text).then(|| self.tag_value("session", text))
    }

    /// Whether a tag's value stays distinct from other values once it is redacted. It does not if
    /// it holds a secret and there is no key, since every such secret becomes the same `[SECRET]`.
    pub fn can_tell_apart(&self, name: &str, text: &str) -> bool {
        let mut can = true;
        self.replace(name, text, &mut |found| {
            can &= self.mark(found).starts_with('#');
            None
        });
        can
    }

    /// Lists each spelling under which the store may hold this value of the tag `name`, so that
    /// filters and `forget` find older rows too. The order is: as it is redacted today, unredacted,
    /// and then as older configs and releases up to 0.2.0 hashed it.
    pub fn stored_forms(&self, name: &str, text: &str) -> Vec<String> {
        let todays =
            self.can_tell_apart(name, text).then(|| self.tag_value(name, text).into_owned());
        let mut forms = Vec::from_iter(todays.into_iter().chain([text.to_owned()]));
        // An earlier config may have named kinds that this one does not.
        let every_kind = Builtin::VARIANTS.iter().map(|kind| Pattern::builtin(*kind, true));
        let of_every_kind = Self { patterns: every_kind.collect(), ..self.clone() };
        for redactor in [self, &of_every_kind] {
            // Releases up to 0.2.0 hashed with no key, and took a number for a card number even in
            // a tag whose name says that it is an id.
            for (name, key) in [(name, ""), ("", ""), ("", &*self.key)] {
                forms.extend(redactor.replace(name, text, &mut |found| {
                    Some(format!("[{}{}]", found.pattern.name, found.mark('#', key)))
                }));
            }
        }
        let mut seen = std::collections::HashSet::new();
        forms.retain(|form| seen.insert(form.clone()));
        forms
    }

    /// Returns a redactor that leaves secrets in place. It is for text that exact checks have yet
    /// to read, such as spans in a temporary file, and that is fully redacted before it is stored.
    pub fn leaving_secrets(&self) -> Self {
        Self { leaves_secrets: true, ..self.clone() }
    }

    /// Redacts all the texts of one span together, so that a secret which is recognised in one text
    /// is replaced in the others too.
    pub fn redact_span_texts(&self, mut texts: Vec<&mut String>) {
        let mut survey = Survey::default();
        texts.iter().for_each(|text| self.survey_text("", text, &mut survey));
        if !survey.has_found_any {
            return;
        }
        let redactor = self.with_known_secrets(&survey);
        for text in &mut texts {
            if let Some(redacted) = redactor.replace("", text, &mut |it| Some(self.with_form(it))) {
                **text = redacted;
            }
        }
    }

    /// Redacts a span's session. A session becomes a job's id, so it never keeps a secret, even if
    /// this redactor leaves secrets elsewhere.
    pub fn redact_span_session(&self, session: &mut Option<String>) {
        let in_full = Self { leaves_secrets: false, ..self.clone() };
        *session = session.take().and_then(|it| in_full.session(&it).map(String::from));
    }

    /// Redacts a span's tags or attributes.
    pub fn redact_span_record(&self, record: &mut Map<String, Value>) {
        self.redact_tags(record, |found| self.in_span(found));
    }

    /// Redacts fields of a span that may become a job's `output`, so each secret keeps its public
    /// form.
    pub fn redact_span_fields(&self, record: &mut Map<String, Value>) {
        self.redact_tags(record, |found| self.with_form(found));
    }

    /// Redacts the names and values of `tags`. `placeholder` writes the replacement for each value.
    fn redact_tags(
        &self,
        tags: &mut Map<String, Value>,
        placeholder: impl Fn(&Found<'_>) -> String,
    ) {
        let mut survey = Survey::default();
        self.survey_tags(tags, &mut survey);
        if !survey.has_found_any {
            return;
        }
        for (name, mut value) in std::mem::take(tags) {
            if !KEPT_TAGS.contains(&&*name) {
                self.redact_value(&name, &mut value, &mut |found| Some(placeholder(found)));
            }
            tags.insert(self.tag_value("", &name).into_owned(), value);
        }
    }

    fn survey_tags(&self, tags: &Map<String, Value>, survey: &mut Survey) {
        for (name, value) in tags.iter().filter(|(name, _)| !KEPT_TAGS.contains(&name.as_str())) {
            self.survey_text("", name, survey);
            self.survey_value(name, value, survey);
        }
    }

    /// Returns a hash that tells a value from other values without revealing it. It starts with `#`
    /// under the fleet's key, and with `~` under this process's key.
    fn mark(&self, found: &Found<'_>) -> String {
        match self.has_a_key() {
            true => found.mark('#', &self.key),
            false => found.mark('~', &PROCESS_KEY),
        }
    }

    /// Writes the placeholder for a value in a span: its kind and its mark.
    fn in_span(&self, found: &Found<'_>) -> String {
        format!("[{}{}]", found.pattern.name, self.mark(found))
    }

    /// Writes the placeholder for a value in a span, followed by the value's public form if it has
    /// one.
    fn with_form(&self, found: &Found<'_>) -> String {
        match found.form() {
            Some(form) => format!("[{}{}:{form}]", found.pattern.name, self.mark(found)),
            None => self.in_span(found),
        }
    }

    /// Writes the placeholder for a value in a tag. A mark under this process's key is left out: it
    /// would differ between processes, and so split one customer's budget among them.
    fn in_tag(&self, found: &Found<'_>) -> String {
        let mark = self.mark(found);
        format!("[{}{}]", found.pattern.name, if mark.starts_with('#') { &*mark } else { "" })
    }
}

impl Found<'_> {
    /// Hashes the value under `key`, after `sign`. A value that was replaced earlier keeps its
    /// mark.
    fn mark(&self, sign: char, key: &str) -> String {
        match &self.identity {
            Identity::Mark(mark) => (*mark).to_owned(),
            Identity::Value(value) => {
                let hash = Hasher::new("redact").part(key).part(&self.pattern.name).part(value);
                format!("{sign}{}", &hash.finish().to_string()[..12])
            }
        }
    }
}
