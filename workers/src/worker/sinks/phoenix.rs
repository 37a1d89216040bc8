//! Scores as annotations on their spans, traces and sessions in Arize Phoenix.

use jiff::{SignedDuration, Timestamp};
use juror_core::{Hasher, traffic::SCOPE_TAG};
use serde_json::{Value, json};

use super::{
    Answer, Event, Prepared, Sink,
    client::{Client, JSON},
    score_name,
};
use crate::metrics::SinkOutcome;

const SCOPES: [&str; 3] = ["span", "trace", "session"];
/// A span may reach Phoenix after its score. One that is not there by then never will be.
const ARRIVES_WITHIN: SignedDuration = SignedDuration::from_mins(2);

pub(super) struct Phoenix(pub(super) Client);

pub(super) struct Annotation {
    scope: &'static str,
    /// Of its span, trace or session.
    id: String,
    json: String,
    is_overdue_at: Timestamp,
}

impl Sink for Phoenix {
    type Item = Annotation;
    const MOST_ITEMS: usize = 100;

    async fn prepare(&self, event: Event) -> Prepared<Annotation> {
        let Event::Result(result) = event else { return Ok(Err(SinkOutcome::Refused)) };
        let tag = |name: &str| result.tags.get(name);
        let (scope, id) = match (tag(SCOPE_TAG).map(String::as_str), tag("span_id")) {
            (Some("session"), _) => ("session", result.session.as_ref()),
            (Some("trace"), _) | (_, None) => ("trace", tag("trace_id")),
            (_, span) => ("span", span),
        };
        let Some(id) = id.cloned() else { return Ok(Err(SinkOutcome::NoTrace)) };
        // Phoenix replaces an annotation that has the same name and identifier, as a later revision should.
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
        let (json, is_overdue_at) = (json.to_string(), result.finished_at + ARRIVES_WITHIN);
        let bytes = json.len();
        Ok(Ok((Annotation { scope, id, json, is_overdue_at }, bytes)))
    }

    /// Sending one again changes nothing, so a failure of one scope's request is that of all.
    async fn post(&self, annotations: &[&Annotation]) -> Answer {
        let mut outcomes = vec![SinkOutcome::Sent; annotations.len()];
        for scope in SCOPES {
            if let Err(answer) = self.post_scope(scope, annotations, &mut outcomes).await {
                return answer;
            }
        }
        Answer::Each(outcomes)
    }
}

impl Phoenix {
    /// Phoenix takes all or none, and names those whose subjects it lacks. Without `sync` it would
    /// drop those and say nothing.
    async fn post_scope(
        &self,
        scope: &str,
        annotations: &[&Annotation],
        outcomes: &mut [SinkOutcome],
    ) -> Result<(), Answer> {
        let mut left =
            Vec::from_iter((0..annotations.len()).filter(|at| annotations[*at].scope == scope));
        while !left.is_empty() {
            let data = Vec::from_iter(left.iter().map(|at| &*annotations[*at].json)).join(",");
            let body = format!(r#"{{"data":[{data}]}}"#).into();
            let mut request = self.0.post(&format!("/v1/{scope}_annotations"), JSON, body).build();
            request.iter_mut().for_each(|it| it.url_mut().set_query(Some("sync=true")));
            let (reply, count) = (self.0.send(request).await?, left.len());
            if reply.status == 404 {
                let missing = missing_ids(&reply.body);
                for at in left
                    .extract_if(.., |at| missing.contains(&format!(" {},", annotations[*at].id)))
                {
                    let is_overdue = annotations[at].is_overdue_at < Timestamp::now();
                    outcomes[at] =
                        if is_overdue { SinkOutcome::NoTrace } else { SinkOutcome::Retried };
                }
            }
            match reply.answer(count) {
                _ if left.len() < count => {}
                Answer::Each(_) => break,
                failure => return Err(failure),
            }
        }
        Ok(())
    }
}

/// From "Spans with IDs a, b do not exist.", with a space before each and a comma after it.
fn missing_ids(body: &[u8]) -> String {
    let (text, json) = (String::from_utf8_lossy(body), serde_json::from_slice::<Value>(body));
    let said = json.as_ref().ok().and_then(|json| json["detail"].as_str()).unwrap_or(&text);
    let ids = said.split_once("with IDs").and_then(|(_, rest)| rest.rsplit_once(" do not exist"));
    ids.map(|(ids, _)| format!("{ids},")).unwrap_or_default()
}
