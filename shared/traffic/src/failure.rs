//! What the error on a span means for its run. Errors reach Juror only as text, so they are told
//! apart by phrases, which are all in lower case here.

use super::{
    NoJob, NoJobCause,
    message::words,
    span::{Origin, Span},
};

/// Phrases in the errors that are raised when a model's reply has the wrong shape, such as
/// Pydantic's `validation error`, LangChain's `OutputParserException` and Vercel's
/// `NoObjectGeneratedError`.
const PARSE_ERRORS: [&str; 8] = [
    "validation error",
    "outputparser",
    "invalid json",
    "noobjectgenerated",
    "no object generated",
    "typevalidation",
    "could not parse response content",
    "zoderror",
];
/// Phrases that show that a provider refused the request. Such an error may mention validation too,
/// but there was no reply to parse.
const REFUSALS: [&str; 4] = ["error code: 4", "status code 4", "badrequest", "validationexception"];
/// Phrases that show that a guardrail or a content filter stopped the run.
const BLOCKS: [&str; 5] =
    ["guardrail", "tripwire", "content filter", "content_filter", "moderation"];
/// Phrases that show that a filter could not be reached. It then blocked nothing, though the error
/// may name it.
const OUTAGES: [&str; 5] =
    ["/moderations", "timeout", "timed out", "connectionerror", "connection refused"];
/// Words in the name of a step that only keeps a record of a reply, such as `save_history`.
const BOOKKEEPING: [&str; 9] =
    ["save", "persist", "record", "log", "audit", "analytics", "metrics", "telemetry", "title"];
/// The exceptions that LangGraph raises to wait for a person.
const PAUSES: [&str; 2] = ["graphinterrupt", "nodeinterrupt"];
/// Exceptions that are only control flow: LangGraph's jump to a parent graph, and Python's closing
/// of a generator.
const SIGNALS: [&str; 2] = ["parentcommand", "generatorexit"];

impl Span {
    /// Whether the span has an error that is a real failure, and not a pause or control flow.
    pub(super) fn has_failed(&self) -> bool {
        self.error.is_some() && !self.is_paused() && !self.error_says(&SIGNALS)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.error_says(&PAUSES)
    }

    /// Whether the span failed because a guardrail or a content filter stopped it.
    pub(super) fn is_blocked(&self) -> bool {
        let names_a_block = self.error_says(&BLOCKS) && !self.error_says(&OUTAGES);
        self.has_failed() && (self.is_a_guardrail || names_a_block)
    }

    /// Whether the reply does not depend on this span, as it does not on a write to a database.
    pub(super) fn is_bookkeeping(&self) -> bool {
        let has_bookkeeping_name =
            words(&self.name).iter().any(|word| BOOKKEEPING.contains(&&**word));
        !self.is_a_step() || has_bookkeeping_name
    }

    /// Whether the span failed because a model's reply did not have the shape that was asked for.
    pub(super) fn has_a_parse_error(&self) -> bool {
        self.error_says(&PARSE_ERRORS) && !self.error_says(&REFUSALS)
    }

    /// Whether the span is a failed call that was the whole run, with no parent that could have
    /// recovered from the failure.
    pub(super) fn is_a_failed_run(&self) -> bool {
        let has_no_reply = self.call.as_ref().is_some_and(|call| {
            self.flaw.as_ref().map_or(call.lost_its_reply, |it| it.cause == NoJobCause::Failed)
        });
        has_no_reply
            && self.has_failed()
            && (self.origin == Origin::Line || self.parent_id.is_none())
    }

    /// Why the user got no reply from a run that ended with this span's failure. An error's own
    /// words may quote the traffic, so they are left out.
    pub(super) fn why_no_reply(&self) -> NoJob {
        NoJobCause::Failed.because(if self.is_blocked() {
            "a guardrail or a filter blocked the run"
        } else if self.has_a_parse_error() {
            "the model's output did not parse"
        } else if self.call.is_some() {
            "the call to the model failed"
        } else {
            "the run ended in an error"
        })
    }

    fn error_says(&self, phrases: &[&str]) -> bool {
        let error = self.error.as_ref().map(|error| error.to_lowercase());
        error.is_some_and(|error| phrases.iter().any(|phrase| error.contains(phrase)))
    }
}
