//! Builds a trace's `steps`: one for each span, and one for each tool call that has no span.

use juror_core::tags::CUT_MARKER;
use serde::Serialize;

use super::{
    SpanTree, Trace,
    cutting::{Cuts, Room, marker, other_step_bytes, shorten, shorten_to_fit},
    tools::names_the_tool,
};
use crate::{
    NoJobCause,
    message::{HostedCall, Message},
    span::{Call, Kind, Span},
};

/// One entry of a job's `steps`.
#[derive(Serialize)]
pub(super) struct Step {
    kind: Kind,
    name: String,
    input: Option<String>,
    output: Option<String>,
    error: Option<String>,
    /// How long the step took. It is kept beside `steps`, so that equal runs make equal prompts.
    #[serde(skip)]
    pub(super) milliseconds: Option<u64>,
}

/// Lists the steps of a trace within `room`, and notes in `cuts` all that is missing from them.
pub(super) fn of(trace: &Trace, room: Room, cuts: &mut Cuts) -> Vec<Step> {
    let mut steps = all_of(trace);
    let is_damaged = |span: &Span| span.kind == Kind::Llm && placeholder(span).is_some();
    if trace.spans.iter().any(|span| is_damaged(span) && !span.is_emptied) {
        cuts.note("the sender truncated or hid the text of a call");
    }
    let emptied = trace.spans.iter().filter(|span| span.is_emptied).count() as u64;
    if trace.left_out + emptied > 0 {
        cuts.note(format!("{} of {} spans are omitted", trace.left_out + emptied, trace.arrived));
    }
    if trace.unspanned.left_out > 0 {
        steps.push(gap(format!("{} tool calls are", trace.unspanned.left_out)));
        cuts.note(format!("{} tool calls are omitted", trace.unspanned.left_out));
    }

    // Calls, tools and searches are the evidence, so the `other` steps get the room that they leave.
    let evidence: usize = evidence_texts(&mut steps).iter().map(|text| text.len()).sum();
    let mut others = other_texts(&mut steps);
    for text in &mut others {
        shorten(text, other_step_bytes(room.text_bytes));
    }
    shorten_to_fit(others, room.most_text().saturating_sub(evidence));
    cuts.has_other_steps = other_texts(&mut steps).iter().any(|text| text.contains(CUT_MARKER));
    let was_cut_to_store = |span: &Span| span.is_shortened && span.kind != Kind::Other;
    let is_cut = room.fit(&mut steps, |steps| evidence_texts(steps));
    if is_cut || trace.spans.iter().any(was_cut_to_store) {
        cuts.note("the longest texts of the steps are shortened");
    }
    steps
}

/// The texts of calls, tools and searches, and the name of every step that is not a marker.
fn evidence_texts(steps: &mut [Step]) -> Vec<&mut String> {
    let mut texts = Vec::new();
    for Step { kind, name, input, output, error, .. } in steps {
        texts.extend([input, output, error].into_iter().flatten().filter(|_| *kind != Kind::Other));
        texts.extend(Some(name).filter(|name| !name.starts_with(CUT_MARKER)));
    }
    texts
}

/// The texts of the `other` steps, which are shortened first.
fn other_texts(steps: &mut [Step]) -> Vec<&mut String> {
    let others = steps.iter_mut().filter(|step| step.kind == Kind::Other);
    others.flat_map(|step| [&mut step.input, &mut step.output, &mut step.error]).flatten().collect()
}

/// Lists the steps at full length, with a marker wherever spans are missing.
fn all_of(trace: &Trace) -> Vec<Step> {
    let tree = SpanTree::of(&trace.spans);
    let mut steps = Vec::new();
    let mut previous = None;
    for (at, span) in trace.spans.iter().enumerate() {
        if trace.left_out > 0 && at == trace.spans.len().div_ceil(2) {
            steps.push(gap(format!("{} spans are", trace.left_out)));
        }
        if span.is_emptied {
            steps.push(gap("a span is".to_owned()));
        }
        let Some(call) = span.call.as_ref().filter(|_| tree.is_distinct_call(at)) else {
            steps.push(of_span(span, tree.is_duplicate(at)));
            continue;
        };
        // The provider ran its own tools before the model wrote its reply.
        let hosted = call.reply.iter().flat_map(|reply| &reply.hosted);
        let has_a_span = |call: &HostedCall| {
            let is_its_own = |it: &Span| it.kind == Kind::Tool && it.overlaps(span);
            trace.spans.iter().any(|it| is_its_own(it) && names_the_tool(&it.name, &call.name))
        };
        steps.extend(hosted.filter(|call| !has_a_span(call)).map(of_hosted));
        let new_input = || what_is_new(call, previous.replace(call));
        steps.push(Step {
            kind: Kind::Llm,
            name: span.name.clone(),
            input: placeholder(span).or_else(new_input),
            output: placeholder(span).or_else(|| call.reply.as_ref().map(Message::content)),
            error: span.error.clone(),
            milliseconds: milliseconds(span),
        });
        steps.extend(trace.unspanned.uses.get(&at).into_iter().flatten().map(|it| Step {
            kind: Kind::Tool,
            name: it.name.clone(),
            input: Some(it.arguments.clone()),
            output: it.result.clone(),
            error: None,
            milliseconds: None,
        }));
    }
    steps
}

/// The text to show in place of a call's input and output, if a flaw makes them unusable.
fn placeholder(span: &Span) -> Option<String> {
    match span.flaw.as_ref()?.cause {
        NoJobCause::Failed => None,
        NoJobCause::Invalid => Some(marker("a text past the limits is")),
        _ => Some("[Omitted: the sender truncated or hid this text]".to_owned()),
    }
}

/// A step that only marks where something is omitted.
fn gap(what: String) -> Step {
    Step {
        kind: Kind::Other,
        name: marker(what),
        input: None,
        output: None,
        error: None,
        milliseconds: None,
    }
}

fn of_hosted(call: &HostedCall) -> Step {
    let documents = call.documents.as_ref().map(|documents| documents.join("\n\n"));
    Step {
        kind: Kind::Tool,
        name: call.name.clone(),
        input: call.input.clone(),
        output: documents.or(call.output.clone()),
        error: call.error.clone(),
        milliseconds: None,
    }
}

fn of_span(span: &Span, is_duplicate: bool) -> Step {
    let own = &span.step;
    let documents = own.documents.as_ref().map(|documents| documents.join("\n\n"));
    Step {
        kind: if is_duplicate { Kind::Other } else { span.kind },
        name: span.name.clone(),
        input: own.request.as_ref().or(own.input.as_ref()).cloned(),
        output: documents.or(own.reply.as_ref().or(own.output.as_ref()).cloned()),
        error: span.error.clone(),
        milliseconds: milliseconds(span),
    }
}

fn milliseconds(span: &Span) -> Option<u64> {
    span.end.checked_sub(span.start).filter(|_| span.start > 0).map(|nanos| nanos / 1_000_000)
}

/// The messages that a call adds to those of the `previous` call, as text. An agent sends its whole
/// history with each call, and the earlier steps have already shown that history.
fn what_is_new(call: &Call, previous: Option<&Call>) -> Option<String> {
    let known = previous.map(|it| &*it.input).filter(|known| call.input.starts_with(known));
    let new = match known.map(<[_]>::len).filter(|known| *known > 0) {
        Some(known) if known < call.input.len() => {
            let own_reply = call.input[known..].iter().take_while(|it| it.role == "assistant");
            &call.input[known + own_reply.count()..]
        }
        _ => &call.input,
    };
    match new {
        [] => None,
        [only] if only.role == "user" => Some(only.content()),
        _ => Some(
            new.iter()
                .map(|it| format!("{}: {}", it.role, it.content()))
                .collect::<Vec<_>>()
                .join("\n"),
        ),
    }
}
