//! Assembles one job from the spans of a trace or a session, once it has gone idle.
//!
//! `waiting` prepares spans for the store and takes them back. `trace` orders them and builds the
//! job's fields with the help of `request`, `reply`, `context` and `steps`. `session` joins traces
//! as turns, and `closing` applies the rules to the result.

mod closing;
mod context;
mod cutting;
mod metadata;
mod nesting;
mod reply;
mod request;
mod run;
mod session;
mod state;
mod steps;
mod tools;
mod trace;
mod tree;
mod waiting;

use juror_core::{JobIds, tags::SPANS_TAG};
use serde_json::json;

pub(super) use self::tree::SpanTree;
use self::{
    closing::{Assembled, Closing},
    metadata::Metadata,
    trace::Trace,
};
pub use self::{
    metadata::later_value_tag,
    session::SessionAssembly,
    waiting::{StoredTrace, WaitingSpan, spans_to_read},
};
use super::{
    Event, NoJobCause, Routing, Subject, Wait,
    json::object,
    retries::{Attempts, retried},
    routing::Emit,
    span::{Kind, Origin},
};
use crate::RuleScope;

impl Routing {
    /// Emits the events of a trace whose `wait` is over.
    ///
    /// A session's job is made by a [`SessionAssembly`]. For a wait of that scope, this method only
    /// reports a trace that belongs to no session.
    pub fn close_trace<'a, E>(
        &'a self,
        wait: Wait,
        stored: StoredTrace,
        emit: &mut dyn FnMut(Event<'a>, Subject<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut trace = Trace::of(stored);
        if wait.scope == RuleScope::Trace {
            trace.unspanned = tools::pair(&mut trace.spans);
        }
        let subject = Subject { trace_id: Some(&trace.id), ..Subject::default() };
        let mut pass_over = |why: NoJobCause| emit(Event::PassedOver(why.into()), subject);
        match wait.scope {
            _ if trace.arrived == 0 => Ok(()),
            RuleScope::Span => self.close_spans(trace, emit),
            RuleScope::Session if trace.session.is_some() => Ok(()),
            RuleScope::Session if trace.spans.iter().any(|span| span.call.is_some()) => {
                pass_over(NoJobCause::NoSession)
            }
            RuleScope::Session => pass_over(NoJobCause::NotLlm),
            RuleScope::Trace => {
                let mut metadata = Metadata::of(self, &trace);
                metadata.tags.insert("trace_id".to_owned(), trace.id.as_str().into());
                let own = json!({"id": trace.id, "session": trace.session, "timestamp": trace.timestamp()});
                let assemble = |limit| match trace.has_lost_spans {
                    true => (limit, Err(NoJobCause::TooLate.into())),
                    false => (limit, trace.assemble(limit)),
                };
                let by_limit = self.evidence_limits(wait.scope).into_iter().map(assemble).collect();
                Closing { wait, own: object(own), by_limit, metadata: &metadata, subject }
                    .emit(self, emit)
            }
        }
    }

    /// Applies the rules for spans to the calls that waited for their ancestors or their log
    /// records.
    fn close_spans<'a, E>(&'a self, mut trace: Trace, emit: Emit<'a, '_, E>) -> Result<(), E> {
        let all_waited = self.spans_wait().is_some();
        // A late ancestor may change a call's job, so the count of spans marks the newer revision.
        for span in trace.spans.iter_mut().filter(|_| all_waited) {
            span.tag(SPANS_TAG, &trace.arrived.into());
        }
        if trace.left_out > 0 {
            let why = format!("{} of its spans are past the limits on a trace", trace.left_out);
            let subject = Subject { trace_id: Some(&trace.id), ..Subject::default() };
            emit(Event::PassedOver(NoJobCause::Invalid.because(why)), subject)?;
        }
        let tree = SpanTree::of(&trace.spans);
        let mut ids = JobIds::under(&self.redactor);
        let mut attempts = Attempts::default();
        attempts.note_all(&tree);
        for (at, span) in trace.spans.iter().enumerate() {
            // The router has already dealt with every span that did not have to wait.
            let is_undecided = self.is_offline && span.lacks_content() && !tree.is_duplicate(at);
            let has_waited = span.origin == Origin::LogRecords
                || (span.origin == Origin::Trace && (all_waited || is_undecided));
            let mut pass_over =
                |why: NoJobCause| emit(Event::PassedOver(why.into()), Subject::span(span));
            match span.kind {
                _ if !has_waited => {}
                Kind::Llm if tree.is_duplicate(at) => pass_over(NoJobCause::Duplicate)?,
                // This failed call gave its job on arrival, without waiting for its log records.
                _ if span.is_a_failed_run() && !all_waited && !self.is_offline => {}
                _ if span.is_a_failed_run() && attempts.has_later_attempt(span) => {
                    emit(Event::PassedOver(retried()), Subject::span(span))?
                }
                Kind::Llm => self.route_call(
                    self.of_scope(RuleScope::Span),
                    &tree.lineage(at),
                    &mut ids,
                    emit,
                )?,
                _ => pass_over(NoJobCause::NotLlm)?,
            }
        }
        Ok(())
    }
}
