//! A score that comes from outside Juror, such as a user's thumbs, a rating or an outcome.

use jiff::Timestamp;
use juror_core::{
    Redactor, Slice,
    limits::{ID_BYTES, NAME_RULE, is_name},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const REASON_BYTES: usize = 4000;
const LARGEST_SCORE: f64 = 1e9;

/// A user's feedback, or another score from outside. The latest for an id and a name stands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutsideScore {
    /// The id of a job, a trace or a session, which may come before or after its score.
    pub id: String,
    /// What is scored, such as `thumbs`.
    pub name: String,
    /// A number. `true` is 1, and `false` is 0.
    pub score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_deserializing)]
    #[schemars(skip)]
    pub received_at: Timestamp,
    /// The id as it came, if redaction has changed it. A session's id is stored redacted, and a job's
    /// is not.
    #[serde(skip)]
    pub id_as_sent: Option<String>,
}

impl OutsideScore {
    /// Checks one item of a request, and redacts it. Fields that it does not know are passed over.
    pub fn read(sent: &Value, redactor: &Redactor) -> Result<Self, String> {
        if !sent.is_object() {
            return Err("it must be an object with `id`, `name` and `score`".to_owned());
        }
        let id = match &sent["id"] {
            Value::String(id) if !id.trim().is_empty() => id.clone(),
            Value::Number(id) if !id.is_f64() => id.to_string(),
            _ => return Err("it needs an `id`: that of a job, a trace or a session".to_owned()),
        };
        if id.len() > ID_BYTES {
            return Err(format!("its `id` is longer than the limit of {ID_BYTES} bytes"));
        }
        let redacted =
            redactor.session(&id).ok_or("its `id` looks like a secret, which is never stored")?;
        let name = sent["name"].as_str().filter(|name| is_name(name));
        let name =
            name.ok_or_else(|| format!("its `name` is missing or not valid; {NAME_RULE}"))?;
        let score = sent["score"].as_f64().or(sent["score"].as_bool().map(f64::from));
        let score = score.filter(|score| score.abs() <= LARGEST_SCORE).ok_or_else(|| {
            format!("its `score` must be true, false or a number within {LARGEST_SCORE} of 0")
        })?;
        let reason = match &sent["reason"] {
            Value::Null => None,
            Value::String(text) if text.len() <= REASON_BYTES => {
                Some(redactor.tag_value("", text).into_owned())
            }
            _ => return Err(format!("its `reason` must be text of at most {REASON_BYTES} bytes")),
        };
        Ok(Self {
            id_as_sent: (redacted != id).then(|| id.clone()),
            id: redacted.into_owned(),
            name: name.to_owned(),
            score,
            reason,
            received_at: Timestamp::now(),
        })
    }

    pub fn slice(&self) -> Slice {
        Slice::of_score(&self.name, self.score)
    }
}
