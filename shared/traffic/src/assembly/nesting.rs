//! Removes the repeats that arise when a framework gives one search or one tool call a span for
//! each layer of its own code.

use super::{SpanTree, tools::names_the_tool};
use crate::span::{Kind, Span, Step};

/// Demotes each search or tool span that repeats the span around it. The outermost is kept, since
/// its output is what the application received.
pub(super) fn keep_the_outer(spans: &mut [Span]) {
    let tree = SpanTree::of(spans);
    let is_inner = |at: &usize| {
        let own = tree.span(*at);
        let mut around = tree.ancestors(*at);
        match own.kind {
            Kind::Retriever => around.any(|it| it.kind == own.kind && it.step.documents.is_some()),
            Kind::Tool => around.next().is_some_and(|parent| {
                let is_the_same = names_the_tool(&parent.name, &own.name)
                    || names_the_tool(&own.name, &parent.name);
                parent.kind == own.kind && is_the_same && parent.step.output == own.step.output
            }),
            _ => false,
        }
    };
    for at in (0..spans.len()).filter(is_inner).collect::<Vec<_>>() {
        demote(&mut spans[at]);
    }
}

/// Turns a repeated search or tool call into an `other` step with no output, so that it counts
/// once.
pub(super) fn demote(span: &mut Span) {
    span.step = Step { input: span.step.input.take(), ..Step::default() };
    span.kind = Kind::Other;
    span.flaw = None;
}
