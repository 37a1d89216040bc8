//! Scores back on their traces in Langfuse, by one of its two routes for batches.
//!
//! `ingestion` is deprecated for all but scores, but every version has it, and it answers for each
//! score by id. Only recent versions take a list at `scores`, which answers with counts alone.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use jiff::Timestamp;
use juror_core::{
    Category, DetailedResult, Hasher, RubricRef,
    traffic::{SCOPE_TAG, SPANS_TAG},
};
use moka::future::Cache;
use serde::Deserialize;
use serde_json::json;

use super::{
    Answer, Event, MOST_BYTES, Prepared, Sink,
    client::{Client, JSON, is_refusal, later},
    score_name,
};
use crate::{
    metrics::SinkOutcome,
    store::{Rubrics, StoreError},
};

/// What `ingestion` needs round each score, at most.
const EVENT_BYTES: usize = 160;

pub(super) struct Langfuse {
    client: Client,
    rubrics: Rubrics,
    is_binary: Cache<RubricRef, bool>,
    has_ingestion: AtomicBool,
}

pub(super) struct Score {
    id: String,
    timestamp: Timestamp,
    json: String,
}

/// The body of a 207.
#[derive(Deserialize)]
#[serde(untagged)]
enum Partly {
    Counted { rejected: usize },
    Named { errors: Vec<Failed> },
}

#[derive(Deserialize)]
struct Failed {
    id: String,
    status: u16,
}

impl Score {
    /// Langfuse knows a score by its id, its name and the day
    /// of its timestamp. All come from the result, so a repeat is the same score, and a later result
    /// for a trace or a session overwrites the earlier one.
    fn of(result: &DetailedResult, is_binary: bool) -> Self {
        let timestamp = result.timestamp.unwrap_or(result.received_at);
        let of_whole = result.tags.contains_key(SPANS_TAG).then(|| {
            Hasher::new("score")
                .part(&result.job_id)
                .optional(result.rubric.name.as_ref())
                .finish()
                .short()
        });
        let mut score = json!({
            "id": of_whole.as_ref().unwrap_or(&result.id),
            "sessionId": result.session.as_ref().filter(|_| !result.tags.contains_key("trace_id")),
            "timestamp": timestamp,
            "traceId": result.tags.get("trace_id"),
            "observationId": result.tags.get("span_id"),
            "name": score_name(result),
            "value": result.score,
            "dataType": if is_binary { "BOOLEAN" } else { "NUMERIC" },
            "comment": result.reason,
            "environment": result.tags.get("environment").and_then(|name| environment(name)),
            "metadata": {
                "rubric_version": result.rubric.version,
                "rubric_digest": result.rubric.digest,
                "sample_rate": result.sample_rate,
            },
        });
        score.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
        Self { id: result.id.clone(), timestamp, json: score.to_string() }
    }

    fn event(&self) -> String {
        let (id, timestamp, body) = (json!(self.id), self.timestamp, &self.json);
        format!(r#"{{"id":{id},"type":"score-create","timestamp":"{timestamp}","body":{body}}}"#)
    }
}

/// Any other name would have the score refused.
fn environment(name: &str) -> Option<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    Some(name.to_ascii_lowercase())
        .filter(|name| is_plain && (1..=40).contains(&name.len()) && !name.starts_with("langfuse"))
}

impl Langfuse {
    pub(super) fn new(client: Client, rubrics: Rubrics) -> Self {
        Self { client, rubrics, is_binary: Cache::new(1024), has_ingestion: AtomicBool::new(true) }
    }

    async fn is_binary(&self, result: &DetailedResult) -> Result<bool, StoreError> {
        let reference = RubricRef {
            name: result.rubric.name.clone().unwrap_or_default(),
            version: result.rubric.version,
        };
        let found = self.is_binary.try_get_with_by_ref(&reference, async {
            let version = self.rubrics.find(&reference).await?;
            Ok(version.is_some_and(|it| it.rubric.scale().category == Category::Binary))
        });
        found.await.map_err(Arc::unwrap_or_clone)
    }
}

impl Sink for Langfuse {
    type Item = Score;
    const MOST_ITEMS: usize = 100;

    async fn prepare(&self, event: Event) -> Prepared<Score> {
        let Event::Result(result) = event else { return Ok(Err(SinkOutcome::Refused)) };
        if !["trace_id", SCOPE_TAG].iter().any(|tag| result.tags.contains_key(*tag)) {
            return Ok(Err(SinkOutcome::NoTrace));
        }
        let score = Score::of(&result, self.is_binary(&result).await?);
        let bytes = score.json.len() + EVENT_BYTES;
        Ok(if bytes <= MOST_BYTES { Ok((score, bytes)) } else { Err(SinkOutcome::Refused) })
    }

    async fn post(&self, batch: &[&Score]) -> Answer {
        let list = |item: fn(&Score) -> String| {
            format!("[{}]", batch.iter().map(|score| item(score)).collect::<Vec<_>>().join(","))
        };
        let (route, body) = match self.has_ingestion.load(Relaxed) {
            true => ("/api/public/ingestion", format!(r#"{{"batch":{}}}"#, list(Score::event))),
            false => ("/api/public/scores", list(|score| score.json.clone())),
        };
        let reply = match self.client.send(self.client.post(route, JSON, body.into()).build()).await
        {
            Ok(reply) => reply,
            Err(later) => return later,
        };
        match reply.status {
            207 => match serde_json::from_slice::<Partly>(&reply.body) {
                Ok(partly) => Answer::Each(partly.outcomes(batch)),
                Err(_) => later("sent a reply that cannot be read"),
            },
            // A version that takes no list at `scores` answers 400, and it has `ingestion`.
            400 if !self.has_ingestion.swap(true, Relaxed) => later("refused a list of scores"),
            status => {
                self.has_ingestion.fetch_xor(matches!(status, 404 | 405 | 410), Relaxed);
                reply.answer(batch.len())
            }
        }
    }
}

impl Partly {
    fn outcomes(&self, batch: &[&Score]) -> Vec<SinkOutcome> {
        let outcome = |(index, score): (usize, &&Score)| match self {
            // Which they were makes no difference, since none is sent again.
            Self::Counted { rejected } if index < *rejected => SinkOutcome::Refused,
            Self::Counted { .. } => SinkOutcome::Sent,
            Self::Named { errors } => match errors.iter().find(|failed| failed.id == score.id) {
                Some(Failed { id, status }) => {
                    tracing::warn!(result = id, "Langfuse answered {status} for a score");
                    if is_refusal(*status) { SinkOutcome::Refused } else { SinkOutcome::Retried }
                }
                None => SinkOutcome::Sent,
            },
        };
        batch.iter().enumerate().map(outcome).collect()
    }
}
