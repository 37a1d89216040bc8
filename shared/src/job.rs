//! A job: one sample, and the rubric to score it with.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    fmt,
};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserializer as _, de};
use serde_json::{Map, Value};

use crate::{
    Digest, Hasher, Redactor,
    limits::{ID_BYTES, JOB_BYTES, JOB_VALUES, clip},
    redact::{CHECKS_FIELD, FORMS_FIELD, Redaction},
};

/// The fields that describe a job. They are not part of its sample, which is what gets judged.
const METADATA: [&str; 10] = [
    "id",
    "rubric",
    "variant",
    "session",
    "tags",
    "timestamp",
    CHECKS_FIELD,
    FORMS_FIELD,
    FOLLOWED_FIELD,
    TRACE_FIELD,
];
/// The field in which a follower's job has the `score` and the `reason` that its leader gave.
pub(crate) const FOLLOWED_FIELD: &str = "juror.followed";
/// The field for what a trace records and no judge reads: `document_ids`, with an entry for each
/// document of `context`, and `milliseconds`, with an entry for each of the `steps`.
pub const TRACE_FIELD: &str = "juror.trace";

/// One sample to score, with the rubric to use and the metadata that its result will carry.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: String,
    /// The rubric as the job named it: `NAME`, or `NAME@N` for one version.
    pub rubric: Option<String>,
    /// The version of the application that gave the output.
    pub variant: Option<String>,
    /// The conversation that the job is a turn of.
    pub session: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub timestamp: Option<Timestamp>,
    /// Every field that the job arrived with, apart from null fields. `id` is always present.
    fields: Map<String, Value>,
    pub(crate) redaction: Redaction,
}

/// Why some input is not a valid job, with as much of the job's metadata as could be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct InvalidJob {
    pub message: String,
    /// The job's own id, if the input was readable enough to show it.
    pub id: Option<String>,
    pub rubric: Option<String>,
    /// The variant is kept, as is the timestamp, so that the error counts in the figures of the
    /// right variant and day.
    pub variant: Option<Box<str>>,
    pub timestamp: Option<Timestamp>,
    pub owner: Box<Owner>,
}

/// The session and tags of an invalid job. The job's error message may quote the job, so `forget`
/// needs these to find and delete its result.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    pub session: Option<String>,
    pub tags: BTreeMap<String, String>,
}

impl InvalidJob {
    pub fn too_large() -> Self {
        Self::unreadable(format!("the job is larger than the limit of {} MiB", JOB_BYTES >> 20))
    }

    pub fn too_many_values() -> Self {
        Self::unreadable(format!(
            "the job has more than the limit of {JOB_VALUES} JSON values; send them as text"
        ))
    }

    /// Makes the error for input from which no metadata could be read.
    pub fn unreadable(message: String) -> Self {
        Self {
            message,
            id: None,
            rubric: None,
            variant: None,
            timestamp: None,
            owner: Box::default(),
        }
    }
}

/// Derives ids from the content of jobs that have no `id`. Use one `JobIds` for each source, such
/// as a file: repeats of a job get the suffixes `-2`, `-3` and so on, so that each repeat has a
/// result of its own.
#[derive(Default)]
pub struct JobIds {
    /// How often each digest has been seen, by its first 64 bits.
    seen: HashMap<u64, u32>,
    redactor: Redactor,
}

impl JobIds {
    /// Derives ids that reveal nothing about the values that `redactor` replaces.
    pub fn under(redactor: &Redactor) -> Self {
        Self { seen: HashMap::new(), redactor: redactor.clone() }
    }

    fn derive(&mut self, fields: &Map<String, Value>) -> String {
        let digest = self.redactor.digest_for_an_id(fields);
        let digest = digest.unwrap_or_else(|| Hasher::new("job").fields(fields).finish());
        let seen = self.seen.entry(digest.head()).or_default();
        *seen += 1;
        match *seen {
            1 => digest.short(),
            repeat => format!("{}-{repeat}", digest.short()),
        }
    }
}

impl Job {
    /// Parses and validates a job from JSON. `ids` supplies an id if the job has none.
    pub fn decode(bytes: &[u8], ids: &mut JobIds) -> Result<Self, InvalidJob> {
        Self::from_fields(Self::read_fields(bytes)?, ids)
    }

    /// Parses one JSON object within the size limit, without checking that it is a valid job.
    pub fn read_fields(bytes: &[u8]) -> Result<Map<String, Value>, InvalidJob> {
        if bytes.len() > JOB_BYTES {
            return Err(InvalidJob::too_large());
        }
        read_object(bytes).map_err(|error| InvalidJob::unreadable(explain(&error)))
    }

    /// Validates a job's fields. `ids` supplies an id if the job has none.
    pub fn from_fields(
        mut fields: Map<String, Value>,
        ids: &mut JobIds,
    ) -> Result<Self, InvalidJob> {
        fields.retain(|_, value| !value.is_null());
        let id = identifier(&fields, "id").map_err(InvalidJob::unreadable)?;
        let rubric = identifier(&fields, "rubric");
        let invalid = |message| InvalidJob {
            message,
            id: id.clone(),
            rubric: rubric.clone().unwrap_or_default(),
            variant: identifier(&fields, "variant").unwrap_or_default().map(Box::from),
            owner: Box::new(Owner {
                session: identifier(&fields, "session").unwrap_or_default(),
                tags: fields.get("tags").and_then(|it| tags(it).ok()).unwrap_or_default(),
            }),
            timestamp: fields.get("timestamp").and_then(|it| crate::timestamp::read(it).ok()),
        };
        if !fields.contains_key("output") {
            return Err(invalid(missing_output(&fields)));
        }
        let mut job = Self {
            rubric: rubric.clone().map_err(invalid)?,
            variant: identifier(&fields, "variant").map_err(invalid)?,
            session: identifier(&fields, "session").map_err(invalid)?,
            tags: fields.get("tags").map_or(Ok(BTreeMap::new()), tags).map_err(invalid)?,
            timestamp: fields
                .get("timestamp")
                .map(crate::timestamp::read)
                .transpose()
                .map_err(invalid)?,
            id: id.unwrap_or_else(|| ids.derive(&fields)),
            fields,
            redaction: Redaction::NotYet,
        };
        job.fields.insert("id".to_owned(), job.id.clone().into());
        Ok(job)
    }

    pub fn set_rubric(&mut self, rubric: &str) {
        self.rubric = Some(rubric.to_owned());
        self.fields.insert("rubric".to_owned(), rubric.into());
        if let Redaction::HoldsSecrets { with_secrets, .. } = &mut self.redaction {
            with_secrets.set_rubric(rubric);
        }
    }

    pub(crate) fn set_field(&mut self, name: &str, value: Value) {
        if let Redaction::HoldsSecrets { with_secrets, .. } = &mut self.redaction {
            with_secrets.set_field(name, value.clone());
        }
        self.fields.insert(name.to_owned(), value);
    }

    /// Returns the job as it was before this process redacted its secrets, if it had any. Only
    /// exact checks may read that version: it must never be stored or shown to a judge.
    pub fn with_secrets(&self) -> Option<&Self> {
        match &self.redaction {
            Redaction::HoldsSecrets { with_secrets, .. } => Some(with_secrets),
            _ => None,
        }
    }

    /// Encodes the job as a queue message. Secrets stay in the message, since the worker's exact
    /// checks need them, unless the config says that they must not reach the broker.
    pub fn encode_for_a_worker(&self) -> String {
        match &self.redaction {
            Redaction::HoldsSecrets { with_secrets, may_be_queued: true } => with_secrets.encode(),
            _ => self.encode(),
        }
    }

    /// Returns the verdicts that exact checks gave before the job's secrets were dropped. See
    /// [`crate::Rubric::with_checks`].
    pub fn checks(&self) -> Option<&Value> {
        self.fields.get(CHECKS_FIELD)
    }

    /// Whether exact checks can use more than the redacted sample: the secrets themselves, verdicts
    /// that were recorded earlier, or the secrets' public forms.
    pub fn knows_of_secrets(&self) -> bool {
        self.with_secrets().is_some() || self.checks().is_some() || self.has_field(FORMS_FIELD)
    }

    /// Replaces the verdicts that [`Self::checks`] returns.
    pub(crate) fn set_checks(&mut self, checks: Map<String, Value>) {
        self.fields.shift_remove(CHECKS_FIELD);
        if !checks.is_empty() {
            self.fields.insert(CHECKS_FIELD.to_owned(), checks.into());
        }
    }

    pub fn set_tag(&mut self, name: &str, value: &str) {
        self.tags.insert(name.to_owned(), value.to_owned());
        self.fields.entry("tags").or_insert(Map::new().into())[name] = value.into();
    }

    /// Encodes the job as one line of JSON, which decodes to the same job.
    pub fn encode(&self) -> String {
        serde_json::to_string(&self.fields).expect("JSON values serialise")
    }

    /// Hashes the fields that are judged, leaving out metadata such as the id, tags and time.
    /// Evaluators see a nested value as text, so the order of a nested object's keys does affect
    /// the hash.
    pub fn sample_digest(&self) -> Digest {
        let sample = self.fields.iter().filter(|(key, _)| !METADATA.contains(&key.as_str()));
        let add = |hasher: Hasher, (key, value): (&String, &Value)| {
            hasher.part(key).part([value.is_string().into()]).part(&*as_text(value))
        };
        sample.collect::<BTreeMap<_, _>>().into_iter().fold(Hasher::new("sample"), add).finish()
    }

    /// Whether any text in the sample looks like a placeholder that redaction wrote.
    pub fn has_placeholders(&self) -> bool {
        fn is_in(value: &Value) -> bool {
            match value {
                Value::String(text) => crate::redact::has_placeholder(text),
                Value::Array(items) => items.iter().any(is_in),
                Value::Object(fields) => {
                    fields.iter().any(|(key, it)| crate::redact::has_placeholder(key) || is_in(it))
                }
                _ => false,
            }
        }
        self.fields.iter().any(|(key, value)| !METADATA.contains(&key.as_str()) && is_in(value))
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub fn field(&self, name: &str) -> Option<&Value> {
        self.fields.get(name)
    }

    /// The fields that templates get. A follower's job ends with its leader's `score` and `reason`.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        let followed = self.field(FOLLOWED_FIELD).and_then(Value::as_object).into_iter().flatten();
        self.fields.iter().chain(followed).map(|(name, value)| (name.as_str(), value))
    }

    /// Whether the field describes the job, and is no part of the sample that is judged.
    pub fn is_metadata(field: &str) -> bool {
        METADATA.contains(&field)
    }

    /// Whether the jobs that several rubrics get for one sample may differ in this field.
    pub fn differs_by_rubric(field: &str) -> bool {
        ["rubric", CHECKS_FIELD, FOLLOWED_FIELD].contains(&field)
    }

    pub fn all_fields(&self) -> &Map<String, Value> {
        &self.fields
    }

    pub(crate) fn output(&self) -> &Value {
        &self.fields["output"]
    }

    /// Whether the user saw no text at all. In a conversation, that goes for every turn.
    pub(crate) fn has_an_empty_reply(&self) -> bool {
        let is_blank = |reply: &Value| reply.as_str().is_some_and(|text| text.trim().is_empty());
        let mut turns = self.field("turns").and_then(Value::as_array).into_iter().flatten();
        is_blank(self.output())
            && turns.all(|turn| turn.get("output").is_some_and(|it| it.is_null() || is_blank(it)))
    }
}

/// Parses one JSON object. A repeated field is an error, since there is no telling which value was
/// meant.
fn read_object(bytes: &[u8]) -> serde_json::Result<Map<String, Value>> {
    struct Fields;

    impl<'de> de::Visitor<'de> for Fields {
        type Value = Map<String, Value>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("one JSON object")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
            let mut fields = Map::new();
            while let Some((key, value)) = access.next_entry::<String, Value>()? {
                if fields.contains_key(&key) {
                    return Err(de::Error::custom(format!("`{}` appears twice", clip(&key, 64))));
                }
                fields.insert(key, value);
            }
            Ok(fields)
        }
    }

    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let fields = reader.deserialize_map(Fields)?;
    reader.end()?;
    Ok(fields)
}

/// Rewords a JSON parser's error for the person who wrote the job.
fn explain(error: &serde_json::Error) -> String {
    let text = error.to_string();
    if text.starts_with("invalid type: sequence") {
        return "the job is not one JSON object but an array; `jq -c '.[]'` splits one".to_owned();
    }
    // A job is nearly always one line, and "line 1" would contradict its line number in a file.
    let text = text.replace(" at line 1 column ", " at column ");
    let text = text.replace("recursion limit exceeded", "nested more than 127 levels deep");
    let text = text.replace(
        "unexpected end of hex escape",
        "half of a surrogate pair, as when text is cut inside an emoji",
    );
    format!("the job is not one JSON object: {}", clip(&text, 200))
}

/// Says that `output` is missing, and lists the job's fields so that a misspelling is easy to see.
fn missing_output(fields: &Map<String, Value>) -> String {
    let present: Vec<_> =
        fields.keys().take(12).map(|key| format!("`{}`", clip(key, 40))).collect();
    if present.is_empty() {
        return "`output` is missing or null".to_owned();
    }
    format!("`output` is missing or null; the job has {}", present.join(", "))
}

/// Reads a field that identifies something, such as `id` or `session`. Empty text counts as absent.
/// Whole numbers count as text, since exports often write ids as numbers.
fn identifier(fields: &Map<String, Value>, name: &str) -> Result<Option<String>, String> {
    match fields.get(name) {
        None => Ok(None),
        Some(Value::String(text)) if text.len() > ID_BYTES => {
            Err(format!("`{name}` is longer than the limit of {ID_BYTES} bytes"))
        }
        Some(Value::String(text)) => Ok((!text.is_empty()).then(|| text.clone())),
        Some(Value::Number(number)) if !number.is_f64() => Ok(Some(number.to_string())),
        // Spreadsheets and data frames export a column of whole numbers as floats, such as 81.0, if
        // any cell in it is empty.
        Some(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0 && it.abs() < 1e15) => {
            Ok(number.as_f64().map(|whole| whole.to_string()))
        }
        Some(_) => Err(format!("`{name}` must be text, or a whole number that fits 64 bits")),
    }
}

/// Reads a job's `tags`. Null values are dropped, and other values become text.
fn tags(value: &Value) -> Result<BTreeMap<String, String>, String> {
    let tags =
        value.as_object().ok_or(r#"`tags` must be an object, such as {"tenant": "acme"}"#)?;
    let present = tags.iter().filter(|(_, value)| !value.is_null());
    Ok(present.map(|(key, value)| (key.clone(), as_text(value).into_owned())).collect())
}

/// Returns a string's own text, without quotes, and any other value as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

impl JsonSchema for Job {
    fn schema_name() -> Cow<'static, str> {
        "Job".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let identifier = |description: &str| {
            json_schema!({
                "description": description,
                "type": ["string", "integer", "null"],
                "maxLength": ID_BYTES,
            })
        };
        json_schema!({
            "description": "One sample to score. Other fields are kept, and templates can use them.",
            "type": "object",
            "required": ["output"],
            "properties": {
                "id": identifier("Derived from the whole job when absent."),
                "rubric": identifier("NAME, or NAME@N to pin a version. Required unless --rubric gives it."),
                "input": {"description": "What the application was asked: text or any JSON."},
                "output": {"description": "What it answered: text or any JSON.", "not": {"type": "null"}},
                "expected": {"description": "The reference answer: text or any JSON."},
                "context": {"description": "What the answer should rest on: text or any JSON."},
                "schema": {
                    "description": "The JSON Schema that the output had to match.",
                    "type": ["object", "boolean", "string", "null"],
                },
                "variant": identifier("Which version of the application answered."),
                "session": identifier("Groups the jobs of one conversation."),
                "tags": {"type": ["object", "null"]},
                "timestamp": {
                    "description": "RFC 3339 (UTC when it has no offset), or Unix seconds or milliseconds.",
                    "type": ["string", "number", "null"],
                },
            },
        })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    /// Makes a job from JSON that is known to be valid.
    pub(crate) fn job(value: Value) -> Job {
        Job::decode(value.to_string().as_bytes(), &mut JobIds::default()).unwrap()
    }

    #[test]
    fn bad_jobs_are_refused_with_their_cause() {
        let deep = |levels| format!(r#"{{"output":{}{}}}"#, "[".repeat(levels), "]".repeat(levels));
        assert!(Job::decode(deep(126).as_bytes(), &mut JobIds::default()).is_ok());
        let large = json!({"output": "x".repeat(JOB_BYTES)}).to_string();
        for (bytes, cause) in [
            (&b"{\"output\": \"a\""[..], "EOF while parsing an object at column 14"),
            (br#"{"output": "\ud83d"}"#, "half of a surrogate pair"),
            (b"[1]", "but an array"),
            (b"{\"output\": 1} {}", "trailing characters"),
            (b"{\"output\": \"\xff\"}", "invalid unicode"),
            (br#"{"output": 1, "output": 2}"#, "`output` appears twice"),
            (br#"{"Output": 1}"#, "`output` is missing or null; the job has `Output`"),
            (br#"{"output": null}"#, "`output` is missing or null"),
            (br#"{"output": 1, "id": 1e30}"#, "`id` must be text"),
            (br#"{"output": 1, "tags": ["a"]}"#, "`tags` must be an object"),
            (br#"{"output": 1, "timestamp": "01/02/2026"}"#, "`timestamp` is \"01/02/2026\""),
            (deep(127).as_bytes(), "nested more than 127 levels"),
            (large.as_bytes(), "limit of 4 MiB"),
        ] {
            let error = Job::decode(bytes, &mut JobIds::default()).unwrap_err();
            assert!(error.message.contains(cause), "{error} should say {cause}");
        }
    }

    #[test]
    fn a_derived_id_is_stable_and_repeats_differ() {
        let mut ids = JobIds::default();
        let mut id = |line: &str| Job::decode(line.as_bytes(), &mut ids).unwrap().id;
        let first = id(r#"{"output": "a", "input": "b"}"#);
        assert_eq!(first, job(json!({"input": "b", "output": "a"})).id);
        assert_eq!(id(r#"{"input":"b","output":"a"}"#), format!("{first}-2"));
        assert_eq!(id(r#"{"id": 7, "output": "a"}"#), "7");
    }

    #[test]
    fn spellings_of_one_time_agree() {
        for time in [
            json!("2026-12-01T10:00:00Z"),
            json!("2026-12-01 11:00:00+01:00"),
            json!("2026-12-01T10:00:00"),
            json!(1_796_119_200),
            json!(1_796_119_200_000_u64),
        ] {
            let read = job(json!({"output": "", "timestamp": time})).timestamp.unwrap();
            assert_eq!(read.to_string(), "2026-12-01T10:00:00Z", "{time}");
        }
    }

    #[test]
    fn the_sample_digest_covers_content_and_not_metadata() {
        let digest = |value| job(value).sample_digest();
        let plain = digest(json!({"output": "a"}));
        assert_eq!(plain, digest(json!({"output": "a", "id": "x", "tags": {"a": 1}})));
        assert_ne!(plain, digest(json!({"output": "a", "persona": "pirate"})));
        let nested = [json!({"a": 1, "b": 2}), json!({"b": 2, "a": 1}), json!(r#"{"a":1,"b":2}"#)];
        let [first, reordered, as_text] = nested.map(|output| digest(json!({"output": output})));
        assert!(first != reordered && first != as_text);
    }
}
