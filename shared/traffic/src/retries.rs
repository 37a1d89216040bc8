//! Tells a failed call that left its user without a reply from one that was retried. A gateway such
//! as LiteLLM logs each attempt as a row of its own, and the attempts share a trace id.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{NoJob, NoJobCause, assembly::SpanTree, message::last_question, span::Span};

/// How many keys one generation of [`Attempts`] holds. A retry comes soon after its failure, so
/// older attempts can be forgotten, which bounds the memory for a long file.
const MOST_REMEMBERED: usize = 100_000;

/// The latest attempt at each request and in each trace, by a hash of the request or the trace.
#[derive(Default)]
pub(super) struct Attempts {
    /// The current generation. When it is full, it replaces `older`.
    recent: HashMap<u64, Attempt>,
    older: HashMap<u64, Attempt>,
}

/// One call, ordered by its start. Of two that start together, one that succeeded counts as later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Attempt {
    start: u64,
    has_succeeded: bool,
    id: u64,
}

impl Attempts {
    /// Records every call in `tree` except duplicates, which would look like retries.
    pub(super) fn note_all(&mut self, tree: &SpanTree<'_>) {
        tree.distinct().for_each(|span| self.note(span));
    }

    fn note(&mut self, span: &Span) {
        if span.call.is_none() || span.trace_id.is_none() {
            return;
        }
        if self.recent.len() >= MOST_REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        let attempt = Attempt::of(span);
        for key in [trace_key(span), request_key(span)] {
            let latest = self.recent.entry(key).or_insert(attempt);
            *latest = attempt.max(*latest);
        }
    }

    /// Whether a later attempt replaced this failed call.
    pub(super) fn has_later_attempt(&self, failed: &Span) -> bool {
        // A gateway's trace id may cover a whole chat, so a retry must also ask the same question.
        // A call with a parent is a step of one run, and any later call in its trace replaces it.
        let key = if failed.parent_id.is_some() { trace_key(failed) } else { request_key(failed) };
        let latest = [&self.recent, &self.older].into_iter().filter_map(|it| it.get(&key)).max();
        latest.is_some_and(|latest| *latest > Attempt::of(failed))
    }
}

/// The reason for passing over a failed call that a later attempt replaced.
pub(super) fn retried() -> NoJob {
    NoJobCause::Failed.because("it failed, and was tried again")
}

impl Attempt {
    fn of(span: &Span) -> Self {
        Self { start: span.start, has_succeeded: span.error.is_none(), id: hash(&span.id) }
    }
}

fn trace_key(span: &Span) -> u64 {
    hash(&span.trace_id)
}

fn request_key(span: &Span) -> u64 {
    hash((&span.trace_id, span.call.as_ref().and_then(|call| last_question(&call.input))))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
