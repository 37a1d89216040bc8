//! What Juror keeps in a message's headers. A job's body is never changed, so its history travels
//! in the headers when it moves from queue to queue.

use std::time::Duration;

use jiff::Timestamp;
use juror_base::model::{Contents, JobState};
use juror_core::{Cause, CauseKind, limits::clip};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde::{Deserialize, Serialize};

const PROGRESS: &str = "juror-progress";
const CAUSE: &str = "juror-cause";
const CAUSE_MESSAGE: &str = "juror-cause-message";
const ATTEMPTS: &str = "juror-attempts";
const DIED_AT: &str = "juror-died-at";
const SUBMITTED_AT: &str = "juror-submitted-at";
const SET_ASIDE: &str = "juror-set-aside";
const DUE_AT: &str = "juror-due-at";
/// AMQP's delivery mode for a message that survives a restart of the broker.
const PERSISTENT: u8 = 2;

/// A job's history, which travels with it so that any worker can carry on where another stopped.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    #[serde(rename = "progress")]
    pub state: JobState,
    /// What is left of a wait that was longer than the longest wait queue.
    pub still_to_wait: Duration,
}

impl Envelope {
    /// Reads the history in a message's headers. A job without a readable history starts afresh.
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

    /// The properties for a copy of a job that carries this history.
    pub(super) fn waiting(&self, original: &BasicProperties) -> BasicProperties {
        let json = serde_json::to_string(self).expect("an envelope serialises");
        moved(original, [(PROGRESS, json)])
    }

    /// Like [`Self::waiting`], for a job that goes to a wait queue and is to leave it after `wait`.
    pub(super) fn waiting_for(
        &self,
        wait: Duration,
        original: &BasicProperties,
    ) -> BasicProperties {
        let json = serde_json::to_string(self).expect("an envelope serialises");
        let due_at = (Timestamp::now() + wait).to_string();
        let expiration = (wait.as_millis() + 1).to_string();
        moved(original, [(PROGRESS, json), (DUE_AT, due_at)]).with_expiration(expiration.into())
    }
}

/// The properties for a job that goes to the dead queue.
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

/// Why a job is in the dead queue.
pub(super) struct Death {
    pub(super) cause: String,
    pub(super) message: String,
    pub(super) attempts: Option<u32>,
}

/// Reads what [`dead`] wrote. A letter without those headers was moved by the broker itself, after
/// too many deliveries that no worker acked.
pub(super) fn death(properties: &BasicProperties) -> Death {
    let or = |name, otherwise: &str| text(properties, name).unwrap_or_else(|| otherwise.to_owned());
    Death {
        cause: or(CAUSE, CauseKind::WorkerCrashed.as_str()),
        message: or(CAUSE_MESSAGE, "it reached the broker's delivery limit"),
        attempts: text(properties, ATTEMPTS).and_then(|attempts| attempts.parse().ok()),
    }
}

/// When a job became a dead letter, by Juror's header or else by the broker's.
pub(super) fn died_at(properties: &BasicProperties) -> Option<Timestamp> {
    let moved_by_the_broker = || {
        let latest = header(properties, "x-death")?.as_array()?.as_slice().first()?;
        let seconds = latest.as_field_table()?.inner().get("time")?.as_timestamp()?;
        Timestamp::from_second(i64::try_from(seconds).ok()?).ok()
    };
    text(properties, DIED_AT).and_then(|time| time.parse().ok()).or_else(moved_by_the_broker)
}

/// The properties for a message that a sweep sends to the back of its own queue. The message keeps
/// its history and its count of deliveries, and a waiting job stays due at the same time.
pub(super) fn requeued(original: &BasicProperties, contents: Contents) -> BasicProperties {
    let mut headers = FieldTable::default();
    for (name, value) in original.headers().iter().flat_map(FieldTable::inner) {
        if name.as_str().starts_with("juror-") || name.as_str() == "x-delivery-count" {
            headers.insert(name.clone(), value.clone());
        }
    }
    let mut properties = moved(original, []).with_headers(headers);
    if let Some(seconds) = original.timestamp() {
        properties = properties.with_timestamp(*seconds);
    }
    let left = |due_at: Timestamp| due_at.duration_since(Timestamp::now()).as_millis().max(1);
    let due_at = text(original, DUE_AT).and_then(|time| time.parse().ok());
    let expiration = match due_at.filter(|_| contents == Contents::WaitingJobs) {
        Some(due_at) => Some(left(due_at).to_string().into()),
        None => original.expiration().clone(),
    };
    expiration.into_iter().fold(properties, BasicProperties::with_expiration)
}

/// The properties for a new job that a command sends.
pub(super) fn submitted() -> BasicProperties {
    moved(&json(), [(SUBMITTED_AT, Timestamp::now().to_string())])
}

/// The properties for a job that starts again with no history.
pub(super) fn afresh(original: &BasicProperties) -> BasicProperties {
    moved(original, [])
}

/// The properties for a sink's message that is set aside for a retry, for the `times`th time.
pub(super) fn set_aside(original: &BasicProperties, times: u32) -> BasicProperties {
    moved(original, [(SET_ASIDE, times.to_string())])
}

pub(super) fn times_set_aside(properties: &BasicProperties) -> u32 {
    text(properties, SET_ASIDE).and_then(|times| times.parse().ok()).unwrap_or(0)
}

/// How often the broker has delivered a message before without getting an ack.
pub(super) fn unacked_deliveries(properties: &BasicProperties) -> i64 {
    header(properties, "x-delivery-count").and_then(AMQPValue::as_long_long_int).unwrap_or(0)
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

fn text(properties: &BasicProperties, name: &str) -> Option<String> {
    Some(header(properties, name)?.as_long_string()?.to_string())
}

/// The properties of a new, persistent message of JSON.
pub(super) fn json() -> BasicProperties {
    BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_content_type("application/json".into())
}

/// The properties for a copy of a message in another queue: `headers`, and the sender's ids and
/// content type. The rest is left behind, since the sender's expiry would drop the job, and the
/// broker's `x-death` header would make a second wait look like a loop.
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
