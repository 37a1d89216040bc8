//! The id, session and tags by which `forget` recognises a job, in a queue or in the store.

use std::{collections::BTreeMap, fmt};

use juror_core::{Job, JobResult};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};

/// The most `"name": "value"` pairs that are read from a message that is not valid JSON.
const MOST_PAIRS: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize, PartialEq)]
#[serde(default)]
pub struct JobKeys {
    pub job_id: String,
    pub session: Option<String>,
    pub tags: BTreeMap<String, String>,
}

/// The fields of a job's message that say whose it is.
#[derive(Deserialize)]
struct Fields {
    id: Option<ShallowText>,
    session: Option<ShallowText>,
    tags: Option<BTreeMap<String, Option<ShallowText>>>,
}

/// A JSON string, number or boolean, read as text. A list or an object is skipped and reads as
/// empty, because a worker reads these fields before it has reserved memory for the job.
#[derive(Default, Serialize)]
pub struct ShallowText(String);

impl JobKeys {
    /// Reads a message from a queue of jobs, valid or not, without building its sample.
    pub fn of_message(body: &[u8]) -> Self {
        Self::of_json(body)
            .unwrap_or_else(|| Self::of_broken_message(&String::from_utf8_lossy(body)))
    }

    /// Returns `None` unless the message is a JSON object whose `tags`, if any, are an object too.
    pub fn of_json(body: &[u8]) -> Option<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let Fields { id, session, tags } = serde_json::from_slice(body).ok()?;
        let tags = tags.into_iter().flatten().filter_map(|(name, value)| Some((name, value?.0)));
        let job_id = id.unwrap_or_default().0;
        Some(Self { job_id, session: session.map(|session| session.0), tags: tags.collect() })
    }

    /// A message that was cut short still says whose it is, in pairs such as `"user": "ann"`.
    /// Nesting cannot be told here, so every such pair is taken as a tag.
    fn of_broken_message(body: &str) -> Self {
        let pieces = Vec::from_iter(body.split('"').take(4 * MOST_PAIRS));
        let mut tags = BTreeMap::new();
        for window in pieces.windows(3) {
            if let &[name, between, value] = window
                && between.trim() == ":"
            {
                tags.entry(name.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        let job_id = tags.get("id").cloned().unwrap_or_default();
        Self { job_id, session: tags.get("session").cloned(), tags }
    }
}

impl<'de> Deserialize<'de> for ShallowText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for ShallowText {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Ok(Self(value.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| self)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(fields).map(|_| self)
    }
}

impl From<&Job> for JobKeys {
    fn from(job: &Job) -> Self {
        Self { job_id: job.id.clone(), session: job.session.clone(), tags: job.tags.clone() }
    }
}

impl From<&JobResult> for JobKeys {
    fn from(result: &JobResult) -> Self {
        Self {
            job_id: result.job_id.clone(),
            session: result.session.clone(),
            tags: result.tags.clone(),
        }
    }
}
