//! The sinks that take one message in each request: webhooks, which follow the Standard Webhooks
//! specification, and Slack.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use juror_base::model::{Error, Result};
use juror_core::limits::clip;
use serde::Serialize;
use serde_json::json;
use sha2::Sha256;

use super::{
    Answer, Event, Fate, Prepared, Sink,
    client::{Client, JSON},
};

/// The most text that is sent to Slack, which would cut a longer message short by itself.
const SLACK_BYTES: usize = 3500;

pub(super) struct Webhook {
    pub(super) client: Client,
    /// The key with which requests are signed, if the config has one.
    pub(super) key: Option<Vec<u8>>,
}

pub(super) struct Slack(pub(super) Client);

pub(super) struct Message {
    /// The `webhook-id`. It is the same for each try, so that a receiver can drop a repeat.
    id: String,
    body: Vec<u8>,
}

/// The JSON body of a webhook, in the layout that Standard Webhooks recommends.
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
    /// Each message has a request of its own, and this many are sent concurrently.
    const MOST_ITEMS: usize = 32;

    async fn prepare(&self, event: Event) -> Result<Prepared<Message>> {
        // The id includes the state, since a score that replaces an error has that error's id, and
        // an alarm keeps its id when it is resolved. Neither may look like a repeat.
        let item = match &event {
            Event::Result(result) => Message {
                id: format!("{}-{}", result.id, result.status.as_str()),
                body: body("result", result.finished_at, result)?,
            },
            Event::Alarm(notice) => {
                let at = notice.alarm.resolved_at.unwrap_or(notice.alarm.raised_at);
                let state: &str = notice.state.into();
                Message {
                    id: format!("{}-{state}", notice.alarm.id),
                    body: body("alarm", at, notice)?,
                }
            }
        };
        Ok(Prepared::Ready { item, bytes: 0 })
    }

    async fn post(&self, messages: &[&Message]) -> Answer {
        let posts = Vec::from_iter(messages.iter().map(|message| self.post_one(message)));
        Answer::Each(join_all(posts).await)
    }
}

impl Webhook {
    /// Signs and sends one message. As Standard Webhooks asks, every failure but 410 is retried:
    /// even a 400 may only mean that the receiver has the wrong key.
    async fn post_one(&self, Message { id, body }: &Message) -> Fate {
        let now = Timestamp::now().as_second();
        let mut request = self.client.post("", JSON, body.clone());
        request = request.header("webhook-id", id).header("webhook-timestamp", now);
        if let Some(key) = &self.key {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("a key may have any length");
            let mac = mac.chain_update(format!("{id}.{now}.")).chain_update(body).finalize();
            let signature = format!("v1,{}", BASE64_STANDARD.encode(mac.into_bytes()));
            request = request.header("webhook-signature", signature);
        }
        let reply = match self.client.send(request.build()).await {
            Ok(reply) => reply,
            Err(later) => return later,
        };
        match reply.status {
            200..300 => Fate::Sent,
            410 => Fate::Gone,
            _ if reply.is_overloaded() || reply.has_retry_after() => reply.later(),
            _ => Fate::Failed(reply.why()),
        }
    }
}

impl Sink for Slack {
    type Item = String;
    const MOST_ITEMS: usize = 1;

    async fn prepare(&self, event: Event) -> Result<Prepared<String>> {
        let text = match event {
            Event::Alarm(notice) => format!("Juror: {}", notice.message),
            Event::Result(result) => {
                let score = result.score.map_or(json!(result.label), |score| json!(score));
                let reason = result.reason.as_deref().unwrap_or_default();
                format!("{} scored {score} for the job {}: {reason}", result.rubric, result.job_id)
            }
        };
        // A judge's reason can quote a sample. With these three characters escaped and markup off,
        // it can neither mention anyone nor disguise a link.
        let text = clip(&text, SLACK_BYTES);
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let item = json!({"text": text, "mrkdwn": false, "unfurl_links": false}).to_string();
        Ok(Prepared::Ready { item, bytes: 0 })
    }

    async fn post(&self, messages: &[&String]) -> Answer {
        let request = self.0.post("", JSON, messages[0].clone().into());
        let sent = self.0.send(request.build()).await;
        Answer::Whole(sent.map_or_else(|later| later, |reply| reply.fate()))
    }
}
