//! Puts a file of traffic through the rules, as if it had come to the intake and then gone idle.

use std::{cell::RefCell, io};

use juror_base::model::{Error, Result};
use juror_core::{InvalidJob, limits::JOB_BYTES, size};
use juror_traffic::{Event, Mapping, NoJobCause, Router, Routing, Subject, UnknownShape};

use super::{
    Content, Input,
    batch::Requests,
    frames,
    input::EXPORT_BYTES,
    otlp::{self, Encoding, LargeParts, Malformed},
    records::{Record, Wanted},
    waiting::WaitingSpans,
    warnings::InputWarnings,
};

/// The columns by which a table's header is recognised, beside the column that a mapping names as
/// the output.
const COLUMNS: [&str; 10] = [
    "output",
    "call_type",
    "response",
    "actual_output",
    "contexts",
    "conversations",
    "messages",
    "run_type",
    "context.span_id",
    "attributes.output.value",
];
/// Reading stops once a file has started with this many records of no known shape.
const MOST_UNKNOWN: usize = 100;

/// Where in its file an event comes from.
#[derive(Clone, Copy, Default)]
pub struct Location {
    pub line: u64,
    /// How many bytes of the file have been read since the last event.
    pub bytes: usize,
}

/// A callback for each event that a file gives.
pub type Emit<'a, 'b> = &'b mut dyn FnMut(Event<'a>, Subject<'_>, Location) -> Result<()>;

/// Reads files of traffic. Call [`Self::read`] for each file and then [`Self::finish`], since a
/// trace may be spread over several files.
pub struct TrafficReader<'a> {
    routing: &'a Routing,
    router: Router<'a>,
    waiting: WaitingSpans,
    requests: Option<Requests>,
    /// The line on which the last record started.
    last_line: u64,
}

impl From<Malformed> for Error {
    fn from(Malformed(why): Malformed) -> Self {
        Self::invalid(why)
    }
}

impl<'a> TrafficReader<'a> {
    /// `requests` is the input file of an OpenAI batch, if the traffic is that batch's output.
    pub fn new(routing: &'a Routing, requests: Option<&std::path::Path>) -> Result<Self> {
        let requests = requests.map(Requests::read).transpose()?;
        Ok(Self {
            routing,
            router: Router::new(routing),
            waiting: WaitingSpans::default(),
            requests,
            last_line: 0,
        })
    }

    /// Reads one file, and calls `emit` for each event. Spans that wait for their trace are kept
    /// until [`Self::finish`], and `emit` gets them only for information.
    pub fn read(
        &mut self,
        mut input: Input,
        warnings: &RefCell<InputWarnings>,
        emit: Emit<'a, '_>,
    ) -> Result<()> {
        if let Some(export) = input.protobuf()? {
            return self.read_protobuf(&export, emit).map_err(|error| error.context(input.name));
        }

        // Open the file as records. A table's header may have the column that a rule maps.
        let rules = self.routing.rules().iter();
        let mapping = rules.map(|rule| &rule.map).find(|map| map.0.contains_key("output"));
        let maps_output = mapping.is_some();
        let mapping = mapping.cloned().unwrap_or_default();
        let output = mapping.output_column();
        let output_root = output.split(['.', '[']).next().unwrap_or_default();
        let columns = [&[&output, output_root], &COLUMNS[..]].concat();
        let wanted = Wanted {
            columns: &columns,
            row_bytes: JOB_BYTES,
            json_bytes: EXPORT_BYTES,
            suggests_a_mapping: true,
        };
        let mut file = input.records_as(wanted)?;

        // A file in which no record has an `output` needs one error that suggests a `--map`, and
        // not an error for each record. So those errors are held back while all records so far are
        // of an unknown shape. The first other event releases them, and makes `held` `None`.
        let mut held = Some(Vec::<HeldError>::new());
        let mut location = Location::default();
        let first = frames::first_records(&mut file)?.into_iter().map(Ok);
        for record in first.chain(std::iter::from_fn(|| file.next().transpose())) {
            let Record { line, bytes, content } = record?;
            location = Location { line, bytes: location.bytes + bytes };
            self.last_line = line;
            if let Content::Row(row) = &content
                && row.get(&output).is_some_and(|cell| cell == "")
            {
                warnings.borrow_mut().empty_row(line);
            }
            let record = self.fields(content, &mapping, &mut warnings.borrow_mut());

            // Note the record's shape now, in case it proves unknown, since routing consumes it.
            let without_output =
                record.as_ref().ok().filter(|fields| !fields.contains_key("output"));
            let needs_a_shape = !maps_output && !warnings.borrow().knows_a_shape();
            let mut shape = without_output.filter(|_| needs_a_shape).map(UnknownShape::of);
            let is_foreign = without_output.is_some_and(|fields| !fields.contains_key("rubric"));

            let mut on_event = |event: Event<'a>, subject: Subject<'_>| -> Result<()> {
                match event {
                    Event::Copied(_) => return Ok(()),
                    event @ Event::Matched(_) => emit(event, subject, location)?,
                    Event::Invalid(invalid)
                        if !maps_output && invalid.message.starts_with("`output` is missing") =>
                    {
                        if let Some(shape) = shape.take() {
                            warnings.borrow_mut().unknown_shape(shape);
                        }
                        let may_be_mapped = is_foreign && warnings.borrow().suggests_an_output();
                        if may_be_mapped && let Some(held) = &mut held {
                            held.push(HeldError { invalid, location });
                        } else {
                            release(&mut held, emit)?;
                            emit(Event::Invalid(invalid), subject, location)?;
                        }
                    }
                    event => {
                        release(&mut held, emit)?;
                        forward(&mut self.waiting, event, subject, location, emit)?;
                    }
                }
                location.bytes = 0;
                Ok(())
            };
            match record {
                Ok(record) => self.router.add_record(record, &mut on_event)?,
                Err(invalid) => on_event(Event::Invalid(invalid), Subject::default())?,
            }
            if held.as_ref().is_some_and(|held| held.len() >= MOST_UNKNOWN) {
                break;
            }
        }

        // A single such record is reported as itself, and several refuse the whole file.
        match held.as_ref().is_some_and(|held| held.len() > 1) {
            true => Err(warnings.borrow_mut().refusal()),
            false => release(&mut held, emit),
        }
    }

    /// Parses a record, and joins it to its request if it is a line of a batch's output.
    fn fields(
        &self,
        content: Content,
        mapping: &Mapping,
        warnings: &mut InputWarnings,
    ) -> Result<serde_json::Map<String, serde_json::Value>, InvalidJob> {
        let fields = content.into_fields(mapping)?;
        warnings.see_record(&fields);
        warnings.lacks_requests |= self.requests.is_none()
            && juror_traffic::batch_id(&fields).is_some()
            && !fields.contains_key("request");
        Requests::join(self.requests.as_ref(), fields)
    }

    /// Reads an OTLP export in protobuf. It has no lines, so every event is said to be on line 1.
    fn read_protobuf(&mut self, export: &[u8], emit: Emit<'a, '_>) -> Result<()> {
        let Self { router, waiting, .. } = self;
        let mut bytes = export.len();
        let mut each = |event: Event<'a>, subject: Subject<'_>| match event {
            Event::Copied(_) => Ok(()),
            event => {
                let location = Location { line: 1, bytes: std::mem::take(&mut bytes) };
                forward(waiting, event, subject, location, emit)
            }
        };
        let signal = otlp::signal_of(export);
        let large = LargeParts::default();
        otlp::read(export, signal, Encoding::Protobuf, &large, &mut |span, resource| match span {
            Some(span) => router.add_span(span, resource, &mut each),
            None => each(Event::PassedOver(NoJobCause::Invalid.into()), Subject::default()),
        })?;
        router.flush(&mut each)
    }

    /// Assembles the traces and sessions of the waiting spans, now that no more spans can come, and
    /// emits their events.
    pub fn finish(mut self, emit: Emit<'a, '_>) -> Result<()> {
        let location = Location { line: self.last_line, bytes: 0 };
        self.router.flush(&mut |event, subject| match event {
            Event::Copied(_) => Ok(()),
            event => forward(&mut self.waiting, event, subject, location, emit),
        })?;
        self.waiting.close(self.routing, &mut |event, subject, line| match event {
            Event::Copied(_) => Ok(()),
            event => emit(within_limit(event), subject, Location { line, bytes: 0 }),
        })
    }
}

/// The error of a record without an `output`, which has not been emitted yet.
struct HeldError {
    invalid: InvalidJob,
    location: Location,
}

/// Emits the errors that were held back, and ends the holding back of any more.
fn release(held: &mut Option<Vec<HeldError>>, emit: Emit<'_, '_>) -> Result<()> {
    for HeldError { invalid, location } in held.take().unwrap_or_default() {
        emit(Event::Invalid(invalid), Subject::default(), location)?;
    }
    Ok(())
}

/// Emits `event`, and first keeps its span if the span waits for its trace.
fn forward<'a>(
    waiting: &mut WaitingSpans,
    event: Event<'a>,
    subject: Subject<'_>,
    location: Location,
    emit: Emit<'a, '_>,
) -> Result<()> {
    if let Event::Waiting(span) = &event {
        let no_room = |error: io::Error| Error::unavailable(format!("a scratch file: {error}"));
        waiting.add(span.clone(), location.line).map_err(no_room)?;
    }
    emit(within_limit(event), subject, location)
}

/// Turns a job that is past the limit on size into an error. An export may be far larger than a
/// job, so the limit on a record does not bound the jobs in it.
fn within_limit(event: Event<'_>) -> Event<'_> {
    match event {
        Event::Job(job, _)
            if size::job_text_bytes(&job) > JOB_BYTES
                && job.encode().len() > JOB_BYTES + (64 << 10) =>
        {
            Event::Invalid(InvalidJob {
                id: Some(job.id),
                rubric: job.rubric,
                variant: job.variant.map(Box::from),
                timestamp: job.timestamp,
                ..InvalidJob::too_large()
            })
        }
        event => event,
    }
}
