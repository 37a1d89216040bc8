//! Sinks that take one message in a request: webhooks, by the Standard Webhooks specification, and Slack.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use juror_core::limits::clip;
use serde::Serialize;
use serde_json::json;
use sha2::Sha256;

use super::{
    Answer, Event, Prepared, Sink,
    client::{Client, JSON},
};
use crate::{
    metrics::SinkOutcome,
    model::{Error, Result},
};

/// Slack cuts a longer message short by itself.
const SLACK_BYTES: usize = 3500;

pub(super) struct Webhook {
    pub(super) client: Client,
    pub(super) key: Option<Vec<u8>>,
}

pub(super) struct Slack(pub(super) Client);

pub(super) struct Message {
    /// The same for each try, so that a receiver can drop a repeat.
    id: String,
    body: Vec<u8>,
}

fn body(kind: &str, timestamp: Timestamp, data: &impl Serialize) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Body<'a, T> {
        r#type: &'a str,
        timestamp: Timestamp,
        data: T,
    }
    serde_json::to_vec(&Body { r#type: kind, timestamp, data }).map_err(Error::unavailable)
}

impl Sink for Webhook {
    type Item = Message;
    /// They go side by side.
    const MOST_ITEMS: usize = 32;

    async fn prepare(&self, event: Event) -> Prepared<Message> {
        // A score can take the place of an error, and then has its id.
        let (id, state, body) = match &event {
            Event::Result(it) => (&it.id, it.status.as_str(), body("result", it.finished_at, it)?),
            Event::Alarm(it) => {
                let at = it.alarm.resolved_at.unwrap_or(it.alarm.raised_at);
                (&it.alarm.id, it.state.into(), body("alarm", at, it)?)
            }
        };
        Ok(Ok((Message { id: format!("{id}-{state}"), body }, 0)))
    }

    async fn post(&self, messages: &[&Message]) -> Answer {
        let posts = Vec::from_iter(messages.iter().map(|message| self.post_one(message)));
        let mut answers = join_all(posts).await;
        if answers.iter().all(|answer| matches!(answer, Answer::Later { .. })) {
            return answers.swap_remove(0);
        }
        let outcome = |answer| match answer {
            Answer::Each(_) => SinkOutcome::Sent,
            Answer::Refused => SinkOutcome::Refused,
            Answer::Later { .. } => SinkOutcome::Retried,
        };
        Answer::Each(answers.into_iter().map(outcome).collect())
    }
}

impl Webhook {
    async fn post_one(&self, Message { id, body }: &Message) -> Answer {
        let now = Timestamp::now().as_second();
        let mut request = self.client.post("", JSON, body.clone());
        request = request.header("webhook-id", id).header("webhook-timestamp", now);
        if let Some(key) = &self.key {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("a key may have any length");
            let mac = mac.chain_update(format!("{id}.{now}.")).chain_update(body).finalize();
            let signature = format!("v1,{}", BASE64_STANDARD.encode(mac.into_bytes()));
            request = request.header("webhook-signature", signature);
        }
        self.client.send(request.build()).await.map_or_else(|later| later, |reply| reply.answer(1))
    }
}

impl Sink for Slack {
    type Item = String;
    const MOST_ITEMS: usize = 1;

    async fn prepare(&self, event: Event) -> Prepared<String> {
        let text = match event {
            Event::Alarm(notice) => format!("Juror: {}", notice.message),
            Event::Result(result) => {
                let (score, reason) = (json!(result.score), result.reason.as_deref());
                let reason = reason.unwrap_or_default();
                format!("{} scored {score} for the job {}: {reason}", result.rubric, result.job_id)
            }
        };
        // With these three escaped and no markup, text can neither mention anyone nor dress up a link.
        let text = clip(&text, SLACK_BYTES);
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        Ok(Ok((json!({"text": text, "mrkdwn": false, "unfurl_links": false}).to_string(), 0)))
    }

    async fn post(&self, messages: &[&String]) -> Answer {
        let request = self.0.post("", JSON, messages[0].clone().into());
        self.0.send(request.build()).await.map_or_else(|later| later, |reply| reply.answer(1))
    }
}
