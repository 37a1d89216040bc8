//! Puts the spans of one trace in order, and assembles its job.

use std::collections::{HashMap, HashSet};

use juror_core::limits::EVIDENCE_BYTES;
use serde_json::{Value, json};

use super::{
    Assembled, SpanTree, StoredTrace,
    context::{self, Context},
    cutting::{Cuts, Room},
    nesting,
    run::Run,
    steps,
    tools::Unspanned,
};
use crate::{
    NoJob, NoJobCause,
    jobs::LOST_REPLY,
    json::{Record, object},
    span::{Call, Kind, Origin, Span},
};

/// The spans of one trace, with their log records merged in.
pub(super) struct Trace {
    pub(super) id: String,
    pub(super) session: Option<String>,
    /// The spans in start order. Of two that start together, the ancestor comes first.
    pub(super) spans: Vec<Span>,
    /// How many spans have ever come, which is the revision of the trace's job.
    pub(super) arrived: u64,
    /// How many stored spans were not read, because the trace is past the limits.
    pub(super) left_out: u64,
    /// Whether some spans have expired, or were dropped by sampling.
    pub(super) has_lost_spans: bool,
    /// The tool calls that have no span. It is empty until `tools::pair` has filled it.
    pub(super) unspanned: Unspanned,
}

/// What the user asked, and what the user got.
pub(super) struct Exchange<'a> {
    pub(super) request: Option<String>,
    /// The reply, or why there is none to judge. The cause `Failed` means that the user got no
    /// reply.
    pub(super) reply: Result<String, NoJob>,
    /// The run's last call, unless that call has a flaw.
    last_call: Option<&'a Call>,
}

impl Trace {
    pub(super) fn of(stored: StoredTrace) -> Self {
        let StoredTrace { id, session, arrived, kept, spans } = stored;
        let left_out = kept.saturating_sub(spans.len() as u64);
        let mut spans = with_their_log_records(spans);
        // An SDK truncates all the values of a process at one length, but only broken JSON shows
        // it. So any text in the trace that has such a length counts as truncated.
        let limits: HashSet<_> = spans.iter().filter_map(|span| span.cut_at).collect();
        for span in &mut spans {
            if limits.contains(&span.longest) {
                span.note_flaw(NoJobCause::CutShort);
            }
            let [asked, said] = span.step.lengths.map(|it| limits.contains(&it));
            let step = &mut span.step;
            step.request.take_if(|_| asked);
            step.flaw =
                step.flaw.or((said && step.reply.is_some()).then_some(NoJobCause::CutShort));
        }
        nesting::keep_the_outer(&mut spans);

        // Sort by what the spans say, so that the job does not depend on the order of their
        // arrival.
        let tree = SpanTree::of(&spans);
        let depths: Vec<_> = (0..spans.len()).map(|at| tree.ancestors(at).count()).collect();
        let mut spans: Vec<_> = spans.into_iter().zip(depths).collect();
        spans.sort_by_cached_key(|(span, depth)| {
            (span.start, *depth, span.end, span.sequence, span.id.clone())
        });
        let spans = spans.into_iter().map(|(span, _)| span).collect();
        Self {
            id,
            session,
            spans,
            arrived,
            left_out,
            has_lost_spans: kept < arrived,
            unspanned: Unspanned::default(),
        }
    }

    /// The start of the earliest span that has one, as its record spells it.
    pub(super) fn timestamp(&self) -> Value {
        let mut times = self.spans.iter().map(|span| &span.timestamp);
        times.find(|time| !time.is_null()).cloned().unwrap_or_default()
    }

    /// Finds the request and the reply. An error means that the trace is no turn of a conversation
    /// at all, such as a health check or one of Juror's own calls.
    pub(super) fn exchange(&self) -> Result<Exchange<'_>, NoJob> {
        let run = Run::of(&self.spans);
        let first = run.calls.first().map(|at| &self.spans[*at]);
        if first.and_then(|it| it.flaw.as_ref()).is_some_and(|it| it.cause == NoJobCause::OwnCall) {
            return Err(NoJobCause::OwnCall.into());
        }
        let last = run.last_call().map(|at| &self.spans[at]);
        let last_call = last.and_then(|span| span.call.as_ref().filter(|_| span.flaw.is_none()));
        // A failure counts only in a run of the application, and not in a health check beside it.
        let is_a_run = self.spans.iter().any(|span| span.is_a_step() && !span.is_a_check);
        let has_only_checks = first.is_none() && self.spans.iter().any(|it| it.kind == Kind::Llm);
        match (run.request(), run.reply()) {
            (request, Err(why)) if why.cause == NoJobCause::Failed && is_a_run => {
                Ok(Exchange { request: request.unwrap_or_default(), reply: Err(why), last_call })
            }
            (Ok(None), Err(why)) if first.is_none() && why.cause != NoJobCause::CutShort => {
                Err(NoJobCause::NotLlm.because(match has_only_checks {
                    true => "its only calls to a model are a guardrail's or an evaluator's",
                    false => "it has no call to a model, and no reply",
                }))
            }
            (Err(why), _) => Ok(Exchange { request: None, reply: Err(why), last_call: None }),
            (Ok(request), reply) => Ok(Exchange { request, reply, last_call }),
        }
    }

    /// Whether any call in the trace has an image, a sound or a file, which a judge would not see.
    pub(super) fn has_media(&self) -> bool {
        let calls = self.spans.iter().filter_map(|span| span.call.as_ref());
        calls.flat_map(|call| call.input.iter().chain(&call.reply)).any(|message| message.has_media)
    }

    /// Builds the trace's job, with at most `limit` bytes of text in each of `context` and `steps`.
    pub(super) fn assemble(&self, limit: usize) -> Result<Assembled, NoJob> {
        let Exchange { request, reply, last_call } = self.exchange()?;
        // A check of shape exists to count replies that do not parse, so it still gets the raw
        // reply of a run that failed for that reason.
        let has_failed = reply.as_ref().is_err_and(|why| why.cause == NoJobCause::Failed);
        let has_a_shape = !has_failed || self.spans.iter().any(Span::has_a_parse_error);
        let for_shape = last_call.filter(|_| has_a_shape).and_then(fields_for_shape);
        let mut evidence =
            self.spans.iter().filter(|span| matches!(span.kind, Kind::Tool | Kind::Retriever));
        let evidence_flaw = evidence.find_map(|span| span.flaw.clone());
        let media = self.has_media().then(|| NoJobCause::UnseenMedia.into());
        let flaws = reply.as_ref().err().cloned().into_iter().chain(evidence_flaw).chain(media);

        // The documents get their room first, since the steps only repeat them.
        let mut cuts = Cuts::default();
        let reply = reply.ok();
        let room = Room::new(limit).beside(&request).beside(&reply);
        let context = context::of(self, room.less(EVIDENCE_BYTES), &mut cuts);
        let lacks_documents = matches!(context, Context::NotRecorded);
        let (documents, document_ids) = match context {
            Context::Documents { texts, ids } => (Some(texts), ids),
            Context::NoSearch | Context::NotRecorded => (None, Vec::new()),
        };
        let steps = steps::of(self, room.beside(&documents), &mut cuts);
        let milliseconds = Vec::from_iter(steps.iter().map(|step| step.milliseconds));
        let fields = json!({
            "input": request, "output": reply, "context": documents, "steps": steps,
            juror_core::TRACE_FIELD: {"document_ids": document_ids, "milliseconds": milliseconds},
        });
        Ok(Assembled {
            fields: object(fields),
            for_shape,
            has_cut_settings: last_call.is_some_and(|call| call.has_cut_settings),
            flaws: flaws.collect(),
            lacks_documents,
            cuts,
        })
    }
}

/// The raw `output` of a call and the `schema` that it had to match, for a check of shape. Returns
/// `None` if the call only asks for a tool.
fn fields_for_shape(call: &Call) -> Option<Record> {
    let reply = call.reply.as_ref();
    let (output, schema) = match reply.map(|reply| (&*reply.calls, reply.said())) {
        None if call.lost_its_reply => (LOST_REPLY, Some(&call.schema)),
        Some(([], Some(text))) => (text, Some(&call.schema)),
        Some(([only], _)) if call.is_forced => {
            (&*only.arguments, call.tool_schemas.get(&only.name))
        }
        _ => return None,
    };
    Some(object(json!({"output": output, "schema": schema})))
}

/// Merges each log record into the span with its id, unless that span has its own reply. If the
/// span has not come, its first log record stands in for it.
fn with_their_log_records(spans: Vec<Span>) -> Vec<Span> {
    let (mut records, mut spans): (Vec<_>, Vec<_>) =
        spans.into_iter().partition(|span| span.origin == Origin::LogRecords);
    records.sort_by_key(|record| (record.start, record.sequence));
    let mut indexes: HashMap<_, _> = spans.iter().map(|span| span.id.clone()).zip(0..).collect();
    for record in records {
        let at = *indexes.entry(record.id.clone()).or_insert(spans.len());
        let Some(span) = spans.get_mut(at) else {
            spans.push(record);
            continue;
        };
        if span.origin == Origin::LogRecords || span.reply().is_none() {
            span.add_log_record(record);
        }
    }
    spans
}
