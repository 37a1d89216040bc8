//! Turns traffic, as other tools record it, into Juror's jobs. The crate does no I/O and reads no
//! clock. Traffic passes through it in this order:
//!
//! - `exports/` recognises which tool wrote a record of a file or of `/v1/jobs`, and finds the
//!   spans or jobs in it. `otel/` does that for OpenTelemetry's own format.
//! - `conventions/` reads a span's attributes into a `Span`, and `message/` reads every provider's
//!   messages into a `Message`.
//! - A [`Router`] applies the [`Rule`]s, and reports each outcome as an [`Event`]: a job, a reason
//!   why there is none, or a span that must wait for the rest of its trace.
//! - The caller stores the waiting spans. Once their trace or session is idle, it hands them back,
//!   and `assembly/` makes one job of them.
//!
//! These words have one meaning throughout:
//!
//! - A *call* is one request to a model, with its reply. A *tool call* is always named in full.
//! - A *run* is all that the application did for one request of a user, which one trace records.
//! - A *state* is the object that an application's function returns, such as a LangGraph state.
//! - A *flaw* is a reason why a span's text cannot be judged, such as that it was truncated.
//! - Traffic is *passed over* when it gives no job. [`NoJobCause`] lists the reasons.

mod applicable;
mod assembly;
mod content;
mod conventions;
mod exports;
mod failure;
mod jobs;
mod json;
mod mapping;
mod message;
mod no_job;
mod otel;
#[cfg(test)]
mod properties;
mod python;
mod retries;
mod router;
mod routing;
mod row;
mod rule;
mod span;
#[cfg(test)]
mod tests;
mod unknown;

use juror_core::{limits::CALL_VALUES, size};
use serde_json::Value;

pub use self::{
    applicable::lacks_what_is_read,
    assembly::{SessionAssembly, StoredTrace, WaitingSpan, later_value_tag, spans_to_read},
    exports::{batch_id, holds_many, is_recording, label_studio_labels},
    json::{is_named, mend_json},
    mapping::Mapping,
    message::plain_input,
    no_job::{NoJob, NoJobCause},
    otel::{RawSpan, Resource},
    router::Router,
    routing::{Event, Routing, Subject, Wait},
    row::{from_row, plain_id},
    rule::{Rule, RuleScope},
    unknown::UnknownShape,
};

/// Whether the parts of one span or call have too many JSON values to be read. Reading parses the
/// JSON inside their strings and copies the result several times, so this check bounds the memory.
fn exceeds_limit<'a>(parts: impl IntoIterator<Item = &'a Value>) -> bool {
    parts.into_iter().map(size::values_within).sum::<usize>() > CALL_VALUES
}
