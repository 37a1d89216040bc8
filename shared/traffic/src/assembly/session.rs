//! Assembles the job of a session, in which each trace is one turn.

use juror_core::limits::TRACE_BYTES;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Assembled, Closing, Metadata, StoredTrace, Trace,
    cutting::{Cuts, Room, marker, shorten_to_fit},
    trace::Exchange,
};
use crate::{Event, NoJob, NoJobCause, Routing, Subject, Wait, json::object};

/// Builds a session's job a trace at a time, so that only the turns are in memory, and never all
/// the session's spans.
#[derive(Default)]
pub struct SessionAssembly {
    id: String,
    metadata: Metadata,
    turns: Vec<Turn>,
    /// The input and output of the last turn that has a reply.
    last: Option<Value>,
    /// The timestamp of the first turn.
    started: Value,
    /// Why some turn cannot be shown as it was, which keeps the session from being judged.
    flaw: Option<NoJob>,
    /// Why some turn got no reply. A failure outranks a pause or a tool call.
    unanswered: Option<NoJob>,
    has_media: bool,
    /// The bytes of text in `turns`.
    bytes: usize,
    /// How many traces are missing, because they are past the limit or have lost spans.
    left_out: u64,
    is_shortened: bool,
}

#[derive(Clone, Serialize)]
struct Turn {
    input: Option<String>,
    output: Option<String>,
    trace_id: Option<String>,
}

impl SessionAssembly {
    /// Starts a session. `spans` counts the spans of all its traces, and `left_out` counts the
    /// earliest traces, which the caller will not add because of the limit on a session.
    pub fn new(id: String, spans: u64, left_out: u64) -> Self {
        let mut metadata = Metadata::default();
        metadata.spans = spans;
        Self { id, metadata, left_out, ..Self::default() }
    }

    /// Adds a trace as the next turn. Traces must be added in start order.
    pub fn add(&mut self, routing: &Routing, stored: StoredTrace) {
        let trace = Trace::of(stored);
        if trace.has_lost_spans {
            self.left_out += 1;
            return;
        }
        self.metadata.add(Metadata::of(routing, &trace));
        let Ok(Exchange { request, reply, .. }) = trace.exchange() else { return };
        // A turn with no reply is part of the conversation, and the judge should see it. A reply
        // that cannot be read is a flaw of the recording.
        let is_unanswered = |why: &NoJob| {
            matches!(why.cause, NoJobCause::Failed | NoJobCause::ToolCall | NoJobCause::Paused)
        };
        match &reply {
            Ok(reply) => self.last = Some(json!({"input": request, "output": reply})),
            Err(why) if why.cause == NoJobCause::Failed => self.unanswered = Some(why.clone()),
            Err(why) if is_unanswered(why) => drop(self.unanswered.get_or_insert(why.clone())),
            Err(why) => drop(self.flaw.get_or_insert(why.clone())),
        }
        self.has_media |= trace.has_media();
        if self.started.is_null() {
            self.started = trace.timestamp();
        }
        let turn = Turn { input: request, output: reply.ok(), trace_id: Some(trace.id) };
        self.bytes += turn.input.iter().chain(&turn.output).map(String::len).sum::<usize>();
        self.turns.push(turn);
        // Bound the memory. What is left is still more than any job can hold.
        if self.bytes > TRACE_BYTES {
            self.bytes = TRACE_BYTES / 2;
            self.is_shortened |= shorten_to_fit(texts(&mut self.turns), self.bytes);
        }
    }

    /// Applies the rules for sessions whose `wait` is over, and emits the outcomes.
    pub fn close<'a, E>(
        self,
        routing: &'a Routing,
        wait: Wait,
        emit: &mut dyn FnMut(Event<'a>, Subject<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.metadata.spans == 0 {
            return Ok(());
        }
        let limits = routing.evidence_limits(wait.scope).into_iter();
        let by_limit = limits.map(|limit| (limit, self.assemble(limit))).collect();
        let own = object(json!({"id": self.id, "session": self.id, "timestamp": self.started}));
        let subject = Subject { session: Some(&self.id), ..Subject::default() };
        Closing { wait, own, by_limit, metadata: &self.metadata, subject }.emit(routing, emit)
    }

    /// Builds the session's job, with its turns shortened to `limit` bytes, plus a marker for any
    /// that are left out.
    fn assemble(&self, limit: usize) -> Result<Assembled, NoJob> {
        let mut flaws = Vec::from_iter(self.flaw.clone());
        let last = match (&self.last, self.turns.last()) {
            (Some(last), _) => last.clone(),
            (None, Some(turn)) => {
                flaws.extend(self.unanswered.clone());
                json!({"input": turn.input})
            }
            (None, None) if self.left_out > 0 => return Err(NoJobCause::TooLate.into()),
            (None, None) => return Err(NoJobCause::NotLlm.into()),
        };
        // A mapping cannot replace a turn, so a flaw in one is final.
        if let Some(why) = flaws.first().filter(|why| why.cause != NoJobCause::Failed) {
            return Err(why.clone());
        }
        flaws.extend(self.has_media.then(|| NoJobCause::UnseenMedia.into()));
        let mut turns = self.turns.clone();
        let mut cuts = Cuts::default();
        let room = Room::new(limit).beside(&last);
        if room.fit(&mut turns, |turns| texts(turns)) || self.is_shortened {
            cuts.note("the longest texts of the turns are shortened");
        }
        if self.left_out > 0 {
            let input = Some(marker(format_args!("up to {} earlier turns are", self.left_out)));
            turns.insert(0, Turn { input, output: None, trace_id: None });
            cuts.note(format!("{} earlier traces are omitted", self.left_out));
        }
        let mut fields = object(last);
        fields.insert("turns".to_owned(), json!(turns));
        Ok(Assembled {
            fields,
            for_shape: None,
            has_cut_settings: false,
            flaws,
            lacks_documents: false,
            cuts,
        })
    }
}

fn texts(turns: &mut [Turn]) -> Vec<&mut String> {
    turns.iter_mut().flat_map(|turn| [&mut turn.input, &mut turn.output]).flatten().collect()
}
