//! The form in which a span is stored while it waits for the rest of its trace.

use std::sync::Arc;

use juror_core::{
    as_text,
    limits::{ID_BYTES, JOB_BYTES, TRACE_BYTES, TRACE_SPANS},
    without_forms,
};
use serde_json::Value;

use super::cutting::{other_step_bytes, shorten};
use crate::{
    NoJobCause, Routing, RuleScope, Wait,
    jobs::Lineage,
    message::Field,
    span::{Call, Kind, Origin, Span, Step},
};

/// A span to be stored until its trace or session is idle. It is redacted, and reduced to what a
/// job can use.
#[derive(Clone, Default)]
pub struct WaitingSpan {
    pub trace_id: String,
    /// Identifies the span within its trace. A span that is sent again has the same key.
    pub key: String,
    /// The session of the span's trace, if that is known.
    pub session: Option<String>,
    /// The start in Unix nanoseconds, or else the span's position in its request or file.
    pub start: u64,
    /// The name and value of each tag that a job could get from the span, so that `forget` finds
    /// it.
    pub tags: Vec<(String, String)>,
    /// The span itself. It is empty if the span was sampled out, and this value only says which
    /// session its trace belongs to.
    pub json: String,
    pub waits: Vec<Wait>,
    /// Whether a job depends on the span being stored. If not, the span only waits for log records
    /// that may never come, and a request need not fail when the store is down.
    pub is_needed: bool,
}

/// The spans of one trace, as the caller has read them back from its store.
#[derive(Default)]
pub struct StoredTrace {
    pub(super) id: String,
    pub(super) session: Option<String>,
    pub(super) arrived: u64,
    pub(super) kept: u64,
    pub(super) spans: Vec<Span>,
}

impl StoredTrace {
    /// Starts a trace with no spans. `arrived` counts all the spans that have ever come, and `kept`
    /// counts those that are still stored.
    pub fn new(id: String, session: Option<String>, arrived: u64, kept: u64) -> Self {
        Self { id, session, arrived, kept, spans: Vec::new() }
    }

    /// Adds a span from its [`WaitingSpan::json`]. A span that cannot be parsed counts as left out.
    pub fn add(&mut self, json: &str) {
        self.spans.extend(serde_json::from_str(json).ok());
    }
}

/// Chooses which spans of a trace to read within the limits on a trace, given their sizes in start
/// order. Returns how many to read from the start and how many from the end. The middle is left
/// out, because the request is at the start of a trace and the reply is at its end.
pub fn spans_to_read(sizes: &[usize]) -> (usize, usize) {
    let mut first = 0;
    let mut last = 0;
    let mut bytes = 0;
    while first + last < sizes.len().min(TRACE_SPANS) {
        let takes_a_last = last < first;
        bytes += sizes[if takes_a_last { sizes.len() - 1 - last } else { first }];
        if bytes > TRACE_BYTES {
            break;
        }
        *if takes_a_last { &mut last } else { &mut first } += 1;
    }
    (first, last)
}

impl WaitingSpan {
    /// A value that stores no span, and only records which session a sampled-out trace belongs to.
    pub(crate) fn only_a_session(trace_id: String, session: String) -> Self {
        Self { trace_id, session: Some(session), is_needed: true, ..Self::default() }
    }

    /// Prepares a span for the store. The redacted span is returned too, for the event's subject.
    pub(crate) fn of(
        mut span: Span,
        waits: Vec<Wait>,
        is_needed: bool,
        routing: &Routing,
    ) -> (Self, Span) {
        // Only the job of a trace or a session shows steps.
        if waits.iter().all(|wait| wait.scope == RuleScope::Span) {
            span.step = Step::default();
        }

        // Redact before storing. A file's spans reach no store, so they keep their secrets for
        // exact checks to see, and their job is redacted in full later.
        let in_full = &routing.redactor;
        let redactor = if routing.is_offline { in_full.leaving_secrets() } else { in_full.clone() };
        span.redact(&redactor);
        let shared = span.resource.as_ref().map(|it| it.for_storing(&routing.paths, &redactor));
        span.resource = shared.map(Arc::new);

        // A call may have several log records, which all carry the id of its span.
        let key = match (&span.id, span.origin) {
            (Some(id), Origin::LogRecords) => format!("{id}/{}", span.digest()),
            (Some(id), _) => id.clone(),
            (None, _) => span.digest(),
        };

        // Shorten the text that a job would not show in full anyway.
        if span.kind == Kind::Other {
            let limit = routing.evidence_limits(RuleScope::Trace).pop_last().unwrap_or_default();
            // The input, the output and the error must leave room for the request and the reply.
            let bytes = other_step_bytes(limit).min(JOB_BYTES / 4);
            let texts = [&mut span.step.input, &mut span.step.output, &mut span.error];
            for text in texts.into_iter().flatten() {
                shorten(text, bytes);
            }
        }
        for Field { text, .. } in &mut span.step.fields {
            text.truncate(text.floor_char_boundary(Field::STORED_BYTES));
        }
        let encode = |span: &Span| serde_json::to_string(span).expect("a span serialises");
        let mut json = encode(&span);
        if json.len() > JOB_BYTES {
            shrink(&mut span);
            json = encode(&span);
        }
        let waiting = Self {
            trace_id: span.trace_id.clone().unwrap_or_default(),
            key,
            session: Lineage::of(&span).session().cloned(),
            start: if span.start > 0 { span.start } else { span.sequence },
            tags: tags(&span, routing),
            json,
            waits,
            is_needed,
        };
        (waiting, span)
    }
}

/// Shortens a span that is larger than a job may be. The user's messages and the reply are never
/// shortened, so if the span is still too large, it is emptied and gets a flaw.
fn shrink(span: &mut Span) {
    let Step { input, output, documents, .. } = &mut span.step;
    let texts = [input, output, &mut span.error]
        .into_iter()
        .flatten()
        .chain(documents.iter_mut().flatten());
    let history =
        span.call.iter_mut().flat_map(|call| call.input.iter_mut().filter(|it| it.role != "user"));
    let texts = texts.chain(history.flat_map(|message| message.texts_mut()));
    span.is_shortened = super::cutting::shorten_to_fit(texts.collect(), JOB_BYTES / 8);
    if span.bytes() > JOB_BYTES / 2 {
        span.flaw = Some(NoJobCause::Invalid.because("a span is larger than a job may be"));
        span.call = span.call.as_ref().map(|_| Call::default());
        (span.step, span.source, span.tags, span.own_fields, span.resource) = Default::default();
        span.offered_tools.clear();
        span.step.flaw = Some(NoJobCause::Invalid);
        span.is_emptied = true;
        shorten(&mut span.name, ID_BYTES);
    }
}

/// The tags of the span and of its resource, and those that any rule maps from its attributes.
fn tags(span: &Span, routing: &Routing) -> Vec<(String, String)> {
    let text = |value: &Value| as_text(value).into_owned();
    let own = span.tags.iter().chain(span.resource.iter().flat_map(|it| it.tags()));
    let mapped = routing.rules.iter().flat_map(|rule| &rule.map.0).filter_map(|(field, path)| {
        let name = field.strip_prefix("tags.")?.to_owned();
        Some((name, without_forms(&text(&Lineage::of(span).find(path)?))))
    });
    own.map(|(name, value)| (name.clone(), text(value))).chain(mapped).collect()
}
