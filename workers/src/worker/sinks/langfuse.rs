//! Sends scores to their traces in Langfuse, by one of its two routes for batches.
//!
//! `ingestion` is preferred: it is deprecated for all but scores, but it answers for each score by
//! id. If a server lacks it, `scores` is used, where only recent versions take a list, and which
//! answers with counts alone.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use jiff::Timestamp;
use juror_base::model::Result;
use juror_core::{
    Category, Hasher, JobResult, RubricRef,
    tags::{SCOPE_TAG, SPANS_TAG},
};
use juror_store::{Rubrics, StoreError};
use moka::future::Cache;
use serde::Deserialize;
use serde_json::json;

use super::{
    Answer, Event, Fate, MOST_BYTES, Prepared, Sink,
    client::{Client, JSON, answered, is_refusal, later},
    score_name,
};

/// The most bytes that the event for `ingestion` adds around a score.
const EVENT_BYTES: usize = 160;
const DAY_MILLISECONDS: i64 = 24 * 3600 * 1000;
/// The most spans that [`event_time`] counts, at a millisecond each.
const MOST_SPANS: i64 = 300_000;

pub(super) struct Langfuse {
    client: Client,
    rubrics: Rubrics,
    /// Whether each version of a rubric is binary, which a result does not say.
    is_binary: Cache<RubricRef, bool>,
    /// Whether to use the route `ingestion`. It flips when a reply shows that the route is wrong.
    has_ingestion: AtomicBool,
}

/// A result in the form of a Langfuse score.
pub(super) struct Score {
    /// The id of the score's event, by which `ingestion` reports a failure.
    id: String,
    event_time: Timestamp,
    json: String,
}

/// The body of an HTTP 207, with which Langfuse accepts part of a batch.
#[derive(Deserialize)]
#[serde(untagged)]
enum PartialSuccess {
    /// From the route `scores`.
    Counted { rejected: usize },
    /// From the route `ingestion`.
    Named { errors: Vec<Failed> },
}

#[derive(Deserialize)]
struct Failed {
    id: String,
    status: u16,
}

impl Score {
    /// Langfuse identifies a score by its id, its name and the day of its timestamp. All three come
    /// from the result, so sending a result twice makes one score.
    fn of(result: &JobResult, is_binary: bool) -> Self {
        let timestamp = result.timestamp.unwrap_or(result.received_at);
        // A trace or a session is judged again when more spans arrive. Its score's id depends only
        // on the job and the rubric, so that the later result overwrites the earlier.
        let stable_id = result.tags.contains_key(SPANS_TAG).then(|| {
            Hasher::new("score")
                .part(&result.job_id)
                .optional(result.rubric.name.as_ref())
                .finish()
                .short()
        });
        let mut score = json!({
            "id": stable_id.as_ref().unwrap_or(&result.id),
            "sessionId": result.session.as_ref().filter(|_| !result.tags.contains_key("trace_id")),
            "timestamp": timestamp,
            "traceId": result.tags.get("trace_id"),
            "observationId": result.tags.get("span_id"),
            "name": score_name(result),
            "value": result.score.map_or(json!(result.label), |score| json!(score)),
            "dataType": match result.score {
                None => "CATEGORICAL",
                Some(_) if is_binary => "BOOLEAN",
                Some(_) => "NUMERIC",
            },
            "comment": result.reason,
            "environment": result.tags.get("environment").and_then(|name| environment(name)),
            "metadata": {
                "rubric_version": result.rubric.version,
                "rubric_digest": result.rubric.digest,
                "sample_rate": result.sample_rate,
            },
        });
        score.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
        Self {
            id: result.id.clone(),
            event_time: event_time(result, timestamp),
            json: score.to_string(),
        }
    }

    /// This score as an event for the route `ingestion`.
    fn event(&self) -> String {
        let Self { id, event_time: timestamp, json: body } = self;
        let id = json!(id);
        format!(r#"{{"id":{id},"type":"score-create","timestamp":"{timestamp}","body":{body}}}"#)
    }
}

/// The time of a score's event. Of two events for one score, Langfuse keeps the later.
///
/// So each new result for a trace needs a later time than the last, on the same day as its sample.
/// The sample's own time will not do, since a late span can move that back. This takes the time at
/// which the job was received, and adds a millisecond for each span.
fn event_time(result: &JobResult, sampled_at: Timestamp) -> Timestamp {
    let spans = result.tags.get(SPANS_TAG).and_then(|count| count.parse::<i64>().ok());
    let Some(spans) = spans else { return sampled_at };
    let sampled = sampled_at.as_millisecond();
    let midnight = sampled - sampled.rem_euclid(DAY_MILLISECONDS);
    let latest = midnight + DAY_MILLISECONDS - MOST_SPANS - 1;
    let assembled = result.received_at.as_millisecond().clamp(midnight, latest);
    Timestamp::from_millisecond(assembled + spans.clamp(0, MOST_SPANS)).unwrap_or(sampled_at)
}

/// `name` as a Langfuse environment, or `None` if Langfuse would refuse the score for that name.
fn environment(name: &str) -> Option<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    Some(name.to_ascii_lowercase())
        .filter(|name| is_plain && (1..=40).contains(&name.len()) && !name.starts_with("langfuse"))
}

impl Langfuse {
    pub(super) fn new(client: Client, rubrics: Rubrics) -> Self {
        Self { client, rubrics, is_binary: Cache::new(1024), has_ingestion: AtomicBool::new(true) }
    }

    async fn is_binary(&self, result: &JobResult) -> Result<bool, StoreError> {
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

    async fn prepare(&self, event: Event) -> Result<Prepared<Score>> {
        let Event::Result(result) = event else { return Ok(Prepared::Unsendable) };
        if !["trace_id", SCOPE_TAG].iter().any(|tag| result.tags.contains_key(*tag)) {
            return Ok(Prepared::NoTrace);
        }
        let score = Score::of(&result, self.is_binary(&result).await?);
        let bytes = score.json.len() + EVENT_BYTES;
        Ok(if bytes <= MOST_BYTES {
            Prepared::Ready { item: score, bytes }
        } else {
            Prepared::Unsendable
        })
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
            Err(later) => return Answer::Whole(later),
        };
        match reply.status {
            207 => match serde_json::from_slice::<PartialSuccess>(&reply.body) {
                Ok(partly) => Answer::Each(partly.fates(batch)),
                Err(_) => Answer::Whole(later("sent a reply that cannot be read")),
            },
            // A version that takes no list at `scores` answers 400, so go back to `ingestion`.
            400 if !self.has_ingestion.swap(true, Relaxed) => {
                Answer::Whole(later("refused a list of scores"))
            }
            status => {
                // If this route does not exist, the retry uses the other one.
                self.has_ingestion.fetch_xor(matches!(status, 404 | 405 | 410), Relaxed);
                Answer::Whole(reply.fate())
            }
        }
    }
}

impl PartialSuccess {
    fn fates(&self, batch: &[&Score]) -> Vec<Fate> {
        let fate = |(index, score): (usize, &&Score)| match self {
            // The reply does not say which scores were rejected. That does not matter, since none
            // is sent again.
            Self::Counted { rejected } if index < *rejected => {
                Fate::Refused("rejected some scores of a request".to_owned())
            }
            Self::Counted { .. } => Fate::Sent,
            Self::Named { errors } => match errors.iter().find(|failed| failed.id == score.id) {
                Some(Failed { id, status }) => {
                    tracing::debug!(result = id, "Langfuse answered {status} for a score");
                    let why = answered(*status);
                    if is_refusal(*status) { Fate::Refused(why) } else { Fate::Failed(why) }
                }
                None => Fate::Sent,
            },
        };
        batch.iter().enumerate().map(fate).collect()
    }
}
