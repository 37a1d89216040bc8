//! What travels in a job's headers. The body is never touched.

use std::time::Duration;

use jiff::Timestamp;
use juror_core::{Cause, CauseKind, limits::clip};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde::{Deserialize, Serialize};

use crate::model::JobState;

const PROGRESS: &str = "juror-progress";
const CAUSE: &str = "juror-cause";
const CAUSE_MESSAGE: &str = "juror-cause-message";
const ATTEMPTS: &str = "juror-attempts";
const DIED_AT: &str = "juror-died-at";
const SUBMITTED_AT: &str = "juror-submitted-at";
const PERSISTENT: u8 = 2;

/// A job's history, for when it comes back from a wait.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    #[serde(rename = "progress")]
    pub state: JobState,
    /// What is left of a wait that was longer than the longest wait queue.
    pub still_to_wait: Duration,
}

impl Envelope {
    /// A job without a readable history starts afresh.
    pub fn read(properties: &BasicProperties) -> Self {
        let history = text(properties, PROGRESS).and_then(|json| serde_json::from_str(&json).ok());
        history.unwrap_or_else(|| {
            let stamped =
                || Timestamp::from_second(i64::try_from((*properties.timestamp())?).ok()?).ok();
            let mut state = JobState::start();
            state.submitted_at =
                text(properties, SUBMITTED_AT).and_then(|time| time.parse().ok()).or_else(stamped);
            Self { state, still_to_wait: Duration::ZERO }
        })
    }

    pub(super) fn waiting(&self, original: &BasicProperties) -> BasicProperties {
        let json = serde_json::to_string(self).expect("an envelope serialises");
        moved(original, [(PROGRESS, json)])
    }
}

pub(super) fn dead(original: &BasicProperties, cause: &Cause, attempts: u32) -> BasicProperties {
    moved(
        original,
        [
            (CAUSE, cause.kind.as_str().to_owned()),
            // All headers must fit one frame, and a frame can be as small as 4 KiB.
            (CAUSE_MESSAGE, clip(&cause.message, 1000)),
            (ATTEMPTS, attempts.to_string()),
            (DIED_AT, Timestamp::now().to_string()),
        ],
    )
}

/// A dead letter's cause, its message and its attempts. One without them was moved by the broker.
pub(super) fn death(properties: &BasicProperties) -> (String, String, Option<u32>) {
    let or = |name, otherwise: &str| text(properties, name).unwrap_or_else(|| otherwise.to_owned());
    (
        or(CAUSE, CauseKind::WorkerCrashed.as_str()),
        or(CAUSE_MESSAGE, "it reached the broker's delivery limit"),
        text(properties, ATTEMPTS).and_then(|attempts| attempts.parse().ok()),
    )
}

pub(super) fn died_at(properties: &BasicProperties) -> Option<Timestamp> {
    text(properties, DIED_AT)?.parse().ok()
}

pub(super) fn submitted() -> BasicProperties {
    moved(&json(), [(SUBMITTED_AT, Timestamp::now().to_string())])
}

pub(super) fn afresh(original: &BasicProperties) -> BasicProperties {
    moved(original, [])
}

pub(super) fn unacked_deliveries(properties: &BasicProperties) -> i64 {
    header(properties, "x-delivery-count").and_then(AMQPValue::as_long_long_int).unwrap_or(0)
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

fn text(properties: &BasicProperties, name: &str) -> Option<String> {
    Some(header(properties, name)?.as_long_string()?.to_string())
}

pub(super) fn json() -> BasicProperties {
    BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_content_type("application/json".into())
}

/// Keeps the sender's ids and content type. Its expiry would drop the job, and the broker's own
/// `x-death` would make a second wait look like a loop.
fn moved<const N: usize>(
    original: &BasicProperties,
    headers: [(&str, String); N],
) -> BasicProperties {
    let mut table = FieldTable::default();
    for (name, value) in headers {
        table.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    let mut properties =
        BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(table);
    let kept: [(_, fn(_, _) -> _); 4] = [
        (original.content_type(), BasicProperties::with_content_type),
        (original.content_encoding(), BasicProperties::with_content_encoding),
        (original.message_id(), BasicProperties::with_message_id),
        (original.correlation_id(), BasicProperties::with_correlation_id),
    ];
    for (value, keep) in kept {
        if let Some(value) = value {
            properties = keep(properties, value.clone());
        }
    }
    properties
}
