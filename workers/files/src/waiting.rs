//! The spans of a file that wait for its end, when every trace is known to be whole. Their text is
//! kept in a scratch file, and only an index in memory.

use std::{
    collections::{BTreeSet, HashMap},
    io,
};

use juror_core::limits::SESSION_TRACES;
use juror_traffic::{
    Event, Routing, RuleScope, SessionAssembly, StoredTrace, Subject, Wait, WaitingSpan,
    spans_to_read,
};

use super::scratch::{Extent, Scratch};

#[derive(Default)]
pub(super) struct WaitingSpans {
    scratch: Scratch,
    /// The index of each trace in `traces`, by its id.
    indexes: HashMap<String, usize>,
    /// The traces, in the order of their first spans.
    traces: Vec<Trace>,
}

#[derive(Default)]
struct Trace {
    id: String,
    /// The line of the trace's first span.
    line: u64,
    session: Option<String>,
    waits: BTreeSet<Wait>,
    /// Whether some span came without its text, and so is not among `spans`.
    is_partly_dropped: bool,
    /// The spans by their keys, so that a span which comes twice is kept once.
    spans: HashMap<String, KeptSpan>,
}

struct KeptSpan {
    /// When the span started, by which a trace's spans are ordered.
    start: u64,
    json: Extent,
}

/// The traces of one session that wait for the same idle time.
struct Session<'a> {
    wait: Wait,
    traces: Vec<&'a Trace>,
}

/// A callback for each event, with the line on which the event's trace or session starts.
type Emit<'a, 'b, E> = &'b mut dyn FnMut(Event<'a>, Subject<'_>, u64) -> Result<(), E>;

impl WaitingSpans {
    pub(super) fn add(&mut self, span: WaitingSpan, line: u64) -> io::Result<()> {
        let at = *self.indexes.entry(span.trace_id.clone()).or_insert(self.traces.len());
        if at == self.traces.len() {
            self.traces.push(Trace { id: span.trace_id, line, ..Trace::default() });
        }
        let trace = &mut self.traces[at];
        trace.session = span.session.or(trace.session.take());
        trace.waits.extend(span.waits);
        trace.is_partly_dropped |= span.json.is_empty();
        if span.json.is_empty() || trace.spans.contains_key(&span.key) {
            return Ok(());
        }
        let json = self.scratch.append(span.json.as_bytes())?;
        trace.spans.insert(span.key, KeptSpan { start: span.start, json });
        Ok(())
    }

    /// Assembles every trace and session, and emits the events that they give.
    pub(super) fn close<'a, E: From<io::Error>>(
        mut self,
        routing: &'a Routing,
        emit: Emit<'a, '_, E>,
    ) -> Result<(), E> {
        if self.scratch.is_empty() {
            return Ok(());
        }
        self.scratch.flush()?;

        // Close the traces that are judged alone, and group the others by their session.
        let mut sessions = Vec::<Session<'_>>::new();
        let mut indexes = HashMap::new();
        for trace in &self.traces {
            for &wait in &trace.waits {
                match &trace.session {
                    Some(session) if wait.scope == RuleScope::Session => {
                        let at = *indexes.entry((session, wait.idle)).or_insert(sessions.len());
                        sessions
                            .resize_with(indexes.len(), || Session { wait, traces: Vec::new() });
                        sessions[at].traces.push(trace);
                    }
                    _ => {
                        let stored = trace.read(&self.scratch)?;
                        routing.close_trace(wait, stored, &mut |event, about| {
                            emit(event, about, trace.line)
                        })?;
                    }
                }
            }
        }

        // Close each session. A session with too many traces keeps the latest.
        for Session { wait, mut traces } in sessions {
            let line = traces[0].line;
            let id = traces[0].session.clone().unwrap_or_default();
            traces.sort_by_cached_key(|trace| {
                (trace.spans.values().map(|span| span.start).min(), trace.line)
            });
            let spans = traces.iter().map(|trace| trace.spans.len() as u64).sum();
            let left_out = traces.len().saturating_sub(SESSION_TRACES);
            let mut session = SessionAssembly::new(id, spans, left_out as u64);
            for trace in &traces[left_out..] {
                session.add(routing, trace.read(&self.scratch)?);
            }
            session.close(routing, wait, &mut |event, about| emit(event, about, line))?;
        }
        Ok(())
    }
}

impl Trace {
    /// Reads the trace's spans back, in order. A trace past the limits loses its middle spans.
    fn read(&self, scratch: &Scratch) -> io::Result<StoredTrace> {
        let mut spans: Vec<_> = self.spans.iter().collect();
        spans.sort_unstable_by_key(|(key, span)| (span.start, *key));
        let count = spans.len() as u64;
        let mut trace = StoredTrace::new(
            self.id.clone(),
            self.session.clone(),
            count + u64::from(self.is_partly_dropped),
            count,
        );
        let (first, last) =
            spans_to_read(&spans.iter().map(|(_, span)| span.json.length).collect::<Vec<_>>());
        for (_, span) in spans[..first].iter().chain(&spans[spans.len() - last..]) {
            trace.add(&String::from_utf8_lossy(&scratch.read(span.json)?));
        }
        Ok(trace)
    }
}
