//! What travels in a job's headers. The body is never touched.

use std::time::Duration;

use juror_core::{Cause, limits::clip};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde::{Deserialize, Serialize};

use crate::pipeline::Progress;

const PROGRESS: &str = "juror-progress";
const PERSISTENT: u8 = 2;

/// A job's history, for when it comes back from a wait.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub progress: Progress,
    /// What is left of a wait that was longer than the longest wait queue.
    pub still_to_wait: Duration,
}

impl Envelope {
    /// A job without a readable history starts afresh.
    pub fn read(properties: &BasicProperties) -> Self {
        let header =
            properties.headers().as_ref().and_then(|headers| headers.inner().get(PROGRESS));
        header
            .and_then(|header| serde_json::from_slice(header.as_long_string()?.as_bytes()).ok())
            .unwrap_or_else(|| Self { progress: Progress::start(), still_to_wait: Duration::ZERO })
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
            ("juror-cause", cause.kind.as_str().to_owned()),
            // All headers must fit one frame, and a frame can be as small as 4 KiB.
            ("juror-cause-message", clip(&cause.message, 1000)),
            ("juror-attempts", attempts.to_string()),
        ],
    )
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
