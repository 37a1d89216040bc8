//! Finds the calls of a trace that may speak to the user, and the application's own spans around
//! them. `request.rs` and `reply.rs` build on this.

use super::SpanTree;
use crate::span::{Kind, Span};

/// A view of a trace's spans, for finding its request and its reply.
pub(super) struct Run<'a> {
    /// The spans in start order.
    pub(super) spans: &'a [Span],
    pub(super) tree: SpanTree<'a>,
    /// The indexes in `spans` of the calls that may have the request or the reply. Duplicates and
    /// calls inside a guardrail or an evaluator are left out.
    pub(super) calls: Vec<usize>,
}

impl<'a> Run<'a> {
    pub(super) fn of(spans: &'a [Span]) -> Self {
        let tree = SpanTree::of(spans);
        let mut calls: Vec<_> = (0..spans.len()).filter(|at| tree.is_distinct_call(*at)).collect();
        calls.retain(|at| !tree.ancestors(*at).any(|span| span.is_a_check));
        // A call inside a tool or a retriever does not speak to the user, so it counts only if the
        // trace has no other call.
        let is_outer =
            |at: &usize| tree.ancestors(*at).all(|it| matches!(it.kind, Kind::Other | Kind::Llm));
        if calls.iter().any(is_outer) {
            calls.retain(is_outer);
        }
        Self { spans, tree, calls }
    }

    /// The index of the call that the run ended with. If the last call to start failed while a
    /// successful call was still under way, that successful call is the one.
    pub(super) fn last_call(&self) -> Option<usize> {
        let last = *self.calls.last()?;
        let outlasts_last = |at: &usize| {
            let other = &self.spans[*at];
            other.error.is_none() && other.end > self.spans[last].end
        };
        let survivor = self.calls.iter().copied().rfind(outlasts_last);
        survivor.filter(|_| self.spans[last].has_failed()).or(Some(last))
    }

    /// The application's own spans around the call at this index, outermost first. With no call,
    /// these are the root spans in start order.
    pub(super) fn enclosing(&self, call: Option<usize>) -> Vec<&'a Span> {
        let is_root = |at: &usize| self.tree.ancestors(*at).next().is_none();
        let mut spans: Vec<_> = match call {
            Some(at) => self.tree.ancestors(at).collect(),
            None => (0..self.spans.len()).filter(is_root).rev().map(|at| &self.spans[at]).collect(),
        };
        spans.retain(|span| span.kind == Kind::Other && !span.is_a_check);
        spans.reverse();
        spans
    }

    /// The failure that the run did not recover from, if there is one. That is a failed span that
    /// started after the last successful step, or encloses that step, or is a guardrail beside it.
    pub(super) fn last_failure(&self) -> Option<&'a Span> {
        let is_in_a_check = |at: usize| self.tree.lineage(at).0.iter().any(|it| it.is_a_check);
        let has_worked = |at: &usize| {
            let span = &self.spans[*at];
            let gives_something = span.kind != Kind::Other || span.step.reply.is_some();
            gives_something && !span.has_failed() && !is_in_a_check(*at)
        };
        let ends_the_run = |at: &usize| {
            let span = &self.spans[*at];
            span.has_failed() && (span.is_blocked() || !is_in_a_check(*at))
        };
        let Some(work) = (0..self.spans.len()).rfind(has_worked) else {
            return (0..self.spans.len()).rfind(ends_the_run).map(|at| &self.spans[at]);
        };
        let comes_after = |at: &usize| {
            let is_inside = self.tree.ancestors(*at).any(|it| std::ptr::eq(it, &self.spans[work]));
            !is_inside && self.spans[*at].start >= self.spans[work].end
        };
        let later = (work + 1..self.spans.len()).filter(comes_after).rfind(ends_the_run);
        let enclosing_failure = || self.tree.ancestors(work).find(|span| span.has_failed());
        // A guardrail on the request may run beside the call that answers it.
        let parallel_guardrail = || {
            let mut guardrails = self.spans.iter().filter(|span| span.is_a_guardrail);
            guardrails.find(|span| span.has_failed() && span.overlaps(&self.spans[work]))
        };
        later.map(|at| &self.spans[at]).or_else(enclosing_failure).or_else(parallel_guardrail)
    }
}
