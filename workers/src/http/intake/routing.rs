//! Puts one request's body through the rules, within a limit on what it expands to.

use std::io::Cursor;

use axum::{body::Bytes, http::StatusCode};
use juror_base::metrics::TrafficTally;
use juror_core::{
    limits::JOB_BYTES,
    sampling::{Always, Chance},
    size,
};
use juror_engine::catalog;
use juror_files::{
    Content, Input,
    otlp::{self, Encoding, Malformed, Signal},
};
use juror_traffic::{
    Event, Mapping, NoJob, NoJobCause, Router, Routing, Rule, Subject, WaitingSpan,
};

use super::{Refusal, bad_request, limits::Limits};

/// The most that one request may expand to, unless the limit on a body is raised. It counts the
/// request's jobs, whether or not they are sampled, and all else that is copied to make them.
const EXPANDED_BYTES: usize = 512 << 20;
/// About the memory that a waiting span takes besides its text.
const WAITING_BYTES: usize = 512;
/// About the memory that a tag takes besides its text.
const TAG_BYTES: usize = 64;
/// In the limit on one request, this many tags of each span count only by their text.
const USUAL_TAGS: usize = 16;

/// A job that is ready for the broker.
pub(super) struct JobMessage {
    pub(super) json: Box<str>,
    /// The chance with which a rule sampled the job. `None` if a worker is still to sample it.
    pub(super) chance: Option<Chance>,
    pub(super) always: Option<Box<Always>>,
}

/// Something that a body gives: a job for the broker, or a span for the store.
pub(super) enum Made {
    Job(JobMessage),
    Span(WaitingSpan),
}

/// The format of a request's body.
#[derive(Clone, Copy)]
pub(super) enum BodyFormat {
    /// Jobs, or records of any known shape.
    Records,
    Otlp(Signal, Encoding),
}

/// The counts of what a body gave, for the response and the metrics.
#[derive(Default)]
pub(super) struct Routed {
    pub(super) tally: TrafficTally,
    pub(super) rejected: Option<Rejected>,
}

/// The spans or log records of an export that could not be used as they were sent.
pub(super) struct Rejected {
    pub(super) count: u64,
    pub(super) first_reason: String,
}

/// Handles the router's events for one body: it counts them, enforces the limits on expansion, and
/// passes jobs and spans to `send`.
struct Output<'a> {
    format: BodyFormat,
    send: &'a mut dyn FnMut(Made) -> Result<(), Refusal>,
    routed: Routed,
    /// How many more bytes the router may copy.
    bytes_left: usize,
    /// How many more bytes of waiting spans the body may give.
    waiting_bytes_left: usize,
    most_bytes: usize,
    /// The id of the last rejected span, so that a span counts once however many rubrics it fails
    /// for.
    last_rejected: Option<String>,
}

/// Why the routing of a body stopped.
enum Failure {
    /// A record makes no valid job, for this reason. The caller adds the record's line.
    Invalid(String),
    Refused(Refusal),
}

impl From<Malformed> for Failure {
    fn from(Malformed(why): Malformed) -> Self {
        Self::Refused(bad_request(format!("the body cannot be read: {why}")))
    }
}

/// Puts `body` through the rules, and passes each job and each waiting span to `send`. The same
/// body and rules always give the same jobs, which the intake's second pass relies on.
pub(super) fn route(
    routing: &Routing,
    limits: &Limits,
    format: BodyFormat,
    body: Bytes,
    send: &mut dyn FnMut(Made) -> Result<(), Refusal>,
) -> Result<Routed, Refusal> {
    let most_bytes = EXPANDED_BYTES.max(8 * limits.body_bytes());
    let mut output = Output {
        format,
        send,
        routed: Routed::default(),
        bytes_left: most_bytes,
        waiting_bytes_left: most_bytes / 4,
        most_bytes,
        last_rejected: None,
    };
    let mut router = Router::new(routing);
    let mut emit = |event: Event<'_>, about: Subject<'_>| output.take(event, about);
    let refusal = |failure| match failure {
        Failure::Invalid(why) => bad_request(why),
        Failure::Refused(refusal) => refusal,
    };
    if let BodyFormat::Otlp(signal, encoding) = format {
        let read =
            otlp::read(&body, signal, encoding, &limits.large_parts, &mut |span, resource| {
                match span {
                    Some(span) => router.add_span(span, resource, &mut emit),
                    None => emit(Event::PassedOver(NoJobCause::Invalid.into()), Subject::default()),
                }
            });
        read.and_then(|()| router.flush(&mut emit)).map_err(refusal)?;
        return Ok(output.routed);
    }
    let records = Input::of("the body", Cursor::new(body)).records(&["output"], JOB_BYTES);
    let mut records = records.map_err(bad_request)?;
    while let Some(record) = records.next().map_err(bad_request)? {
        let (bytes, values) = size_of_record(&record.content);
        let _guard = limits.large_parts.record(bytes, values);
        let added = match record.content.into_fields(&Mapping::default()) {
            Ok(fields) => emit(Event::Copied(bytes), Subject::default())
                .and_then(|()| router.add_record(fields, &mut emit)),
            Err(invalid) => Err(Failure::Invalid(invalid.message)),
        };
        added.map_err(|failure| match failure {
            Failure::Invalid(why) => bad_request(records.mistake(record.line, why)),
            Failure::Refused(refusal) => refusal,
        })?;
    }
    router.flush(&mut emit).map_err(refusal)?;
    Ok(output.routed)
}

/// About the memory that a span takes while it waits for the store.
pub(super) fn size_of_span(span: &WaitingSpan) -> usize {
    let tags = span.tags.iter().map(|(name, value)| TAG_BYTES + name.len() + value.len());
    WAITING_BYTES + span.json.len() + tags.sum::<usize>()
}

/// A record's length in bytes, and an upper bound on its number of JSON values.
fn size_of_record(content: &Content) -> (usize, usize) {
    match content {
        Content::Json(json) => (json.len(), size::most_values_in(json)),
        Content::Row(row) => row.iter().fold((0, 0), |(bytes, values), (name, cell)| {
            let cell = cell.as_str().unwrap_or_default().as_bytes();
            (bytes + name.len() + cell.len(), values + size::most_values_in(cell))
        }),
        Content::TooLarge | Content::Damaged(_) => (0, 0),
    }
}

impl Output<'_> {
    fn take(&mut self, event: Event<'_>, about: Subject<'_>) -> Result<(), Failure> {
        match event {
            Event::Job(job, rule) => match catalog::message(&job) {
                Ok(json) => {
                    let message = JobMessage {
                        json: json.into(),
                        chance: rule.map(Rule::chance),
                        always: rule.and_then(Rule::always),
                    };
                    (self.send)(Made::Job(message)).map_err(Failure::Refused)?;
                    self.routed.tally.add_job(&job);
                }
                Err(why) => self.invalid(why, about)?,
            },
            Event::Invalid(invalid) => self.invalid(invalid.message, about)?,
            Event::PassedOver(why) => self.pass_over(why, about),
            Event::Matched(rule) => self.routed.tally.add_match(rule),
            Event::Copied(bytes) => {
                self.bytes_left = self
                    .bytes_left
                    .checked_sub(bytes)
                    .ok_or_else(|| too_much(self.most_bytes, "jobs"))?;
            }
            Event::Waiting(mut span) => {
                let bytes = size_of_span(&span) - span.tags.len().min(USUAL_TAGS) * TAG_BYTES;
                let left = self.waiting_bytes_left.checked_sub(bytes);
                self.waiting_bytes_left =
                    left.ok_or_else(|| too_much(self.most_bytes / 4, "spans to store"))?;
                span.json.shrink_to_fit();
                (self.send)(Made::Span(span)).map_err(Failure::Refused)?;
            }
            // Only the assembly of a whole trace or session gives a withdrawal.
            Event::Withdrawal(..) => {}
        }
        Ok(())
    }

    /// Handles a record that makes no valid job. It fails a request of jobs, but not an OTLP
    /// export: an exporter drops a whole batch that is refused, so one bad span would lose the
    /// rest.
    fn invalid(&mut self, why: String, about: Subject<'_>) -> Result<(), Failure> {
        match self.format {
            BodyFormat::Records => return Err(Failure::Invalid(why)),
            BodyFormat::Otlp(..) => self.pass_over(NoJobCause::Invalid.because(why), about),
        }
        Ok(())
    }

    /// Counts a record that makes no job, and reports it as rejected if its sender is at fault.
    fn pass_over(&mut self, why: NoJob, about: Subject<'_>) {
        self.routed.tally.pass_over(why.cause);
        let is_new = about.span_id.is_none() || about.span_id != self.last_rejected.as_deref();
        if matches!(why.cause, NoJobCause::Invalid | NoJobCause::CutShort) && is_new {
            self.last_rejected = about.span_id.map(str::to_owned);
            let span = about.span_id.map(|id| format!("span {id}: ")).unwrap_or_default();
            let first = || Rejected {
                count: 0,
                first_reason: format!("{span}{}: {}", why.cause.as_str(), why.message),
            };
            self.routed.rejected.get_or_insert_with(first).count += 1;
        }
    }
}

fn too_much(limit: usize, what: &str) -> Failure {
    let why = format!(
        "the body makes more than the limit of {} MiB of {what}; send less at a time",
        limit >> 20
    );
    Failure::Refused(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why))
}
