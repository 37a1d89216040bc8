//! Scores as annotations on their spans, traces and sessions in Arize Phoenix.

use jiff::{SignedDuration, Timestamp};
use juror_base::model::Result;
use juror_core::{Hasher, tags::SCOPE_TAG};
use serde_json::{Value, json};

use super::{
    Answer, Event, Fate, Prepared, Sink,
    client::{Client, JSON},
    score_name,
};

/// What an annotation can be attached to. Each scope has a route of its own.
const SCOPES: [&str; 3] = ["span", "trace", "session"];
/// A span may reach Phoenix after its score. A span that is still missing this long after the score
/// was made is taken to be never coming.
const ARRIVES_WITHIN: SignedDuration = SignedDuration::from_mins(2);

pub(super) struct Phoenix(pub(super) Client);

pub(super) struct Annotation {
    scope: &'static str,
    /// The id of the span, trace or session that is annotated.
    id: String,
    json: String,
    /// When to stop waiting for that span, trace or session.
    is_overdue_at: Timestamp,
}

impl Sink for Phoenix {
    type Item = Annotation;
    const MOST_ITEMS: usize = 100;

    async fn prepare(&self, event: Event) -> Result<Prepared<Annotation>> {
        let Event::Result(result) = event else { return Ok(Prepared::Unsendable) };
        let tag = |name: &str| result.tags.get(name);
        let (scope, id) = match (tag(SCOPE_TAG).map(String::as_str), tag("span_id")) {
            (Some("session"), _) => ("session", result.session.as_ref()),
            (Some("trace"), _) | (_, None) => ("trace", tag("trace_id")),
            (_, span) => ("span", span),
        };
        let Some(id) = id.cloned() else { return Ok(Prepared::NoTrace) };
        // Phoenix replaces an annotation that has the same name and identifier, so a later result
        // for the same job replaces the earlier one.
        let identifier =
            Hasher::new("annotation").part(&result.job_id).optional(result.rubric.digest.as_ref());
        let json = json!({
            format!("{scope}_id"): id,
            "name": score_name(&result),
            "annotator_kind": if result.model.is_some() { "LLM" } else { "CODE" },
            "identifier": identifier.finish().short(),
            "result": {"score": result.score, "label": result.label, "explanation": result.reason},
            "metadata": {
                "rubric_version": result.rubric.version,
                "rubric_digest": result.rubric.digest,
                "sample_rate": result.sample_rate,
            },
        });
        let json = json.to_string();
        let is_overdue_at = result.finished_at + ARRIVES_WITHIN;
        Ok(Prepared::Ready {
            bytes: json.len(),
            item: Annotation { scope, id, json, is_overdue_at },
        })
    }

    /// Sending an annotation twice is harmless, so if one scope's request fails, all are retried.
    async fn post(&self, annotations: &[&Annotation]) -> Answer {
        let mut fates = vec![Fate::Sent; annotations.len()];
        for scope in SCOPES {
            if let Err(failure) = self.post_scope(scope, annotations, &mut fates).await {
                return Answer::Whole(failure);
            }
        }
        Answer::Each(fates)
    }
}

impl Phoenix {
    /// Sends the annotations of one scope, and sets the fates of those whose subjects are missing.
    ///
    /// Phoenix takes all of a request or none, and names the subjects that it lacks, so the request
    /// is repeated without those. Without `sync` it would drop them and say nothing.
    async fn post_scope(
        &self,
        scope: &str,
        annotations: &[&Annotation],
        fates: &mut [Fate],
    ) -> Result<(), Fate> {
        let mut left =
            Vec::from_iter((0..annotations.len()).filter(|at| annotations[*at].scope == scope));
        while !left.is_empty() {
            let data = Vec::from_iter(left.iter().map(|at| &*annotations[*at].json)).join(",");
            let body = format!(r#"{{"data":[{data}]}}"#).into();
            let mut request = self.0.post(&format!("/v1/{scope}_annotations"), JSON, body).build();
            request.iter_mut().for_each(|it| it.url_mut().set_query(Some("sync=true")));
            let reply = self.0.send(request).await?;
            let count = left.len();
            if reply.status == 404 {
                let missing = missing_ids(&reply.body);
                for at in left
                    .extract_if(.., |at| missing.contains(&format!(" {},", annotations[*at].id)))
                {
                    let is_overdue = annotations[at].is_overdue_at < Timestamp::now();
                    fates[at] = if is_overdue { Fate::NoTrace } else { Fate::Early };
                }
            }
            match reply.fate() {
                // Some subjects were missing, so the rest are sent again.
                _ if left.len() < count => {}
                Fate::Sent => break,
                failure => return Err(failure),
            }
        }
        Ok(())
    }
}

/// The ids in the error "Spans with IDs a, b do not exist.", as " a, b,". Each id has a space
/// before it and a comma after it, so that a search cannot match part of another id.
fn missing_ids(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let json = serde_json::from_slice::<Value>(body);
    let said = json.as_ref().ok().and_then(|json| json["detail"].as_str()).unwrap_or(&text);
    let ids = said.split_once("with IDs").and_then(|(_, rest)| rest.rsplit_once(" do not exist"));
    ids.map(|(ids, _)| format!("{ids},")).unwrap_or_default()
}
