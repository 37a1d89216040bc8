//! Builds a trace's `context`, which is the documents that its searches found.

use std::collections::{HashMap, HashSet};

use juror_core::limits::EVIDENCE_BYTES;

use super::{
    SpanTree, Trace,
    cutting::{Cuts, Room, marker},
};
use crate::span::Span;

/// How many documents a job may have at the default limit on evidence. A higher limit allows more.
const MOST_DOCUMENTS: usize = 1000;

/// What a trace shows of the documents that its reply rests on.
pub(super) enum Context {
    NoSearch,
    /// Some search is recorded without the text of what it found. The documents of other searches
    /// are then withheld, since a judge would take them for all that the reply rests on.
    NotRecorded,
    /// The distinct documents. The list is empty if the searches found nothing, or failed.
    Documents {
        texts: Vec<String>,
        /// The own id of each text, where the trace records one.
        ids: Vec<Option<String>>,
    },
}

/// Gathers the documents of a trace within `room`, and notes in `cuts` if they are shortened.
pub(super) fn of(trace: &Trace, room: Room, cuts: &mut Cuts) -> Context {
    // Collect the results of retrievers' spans, and of searches that the provider ran in a call.
    let tree = SpanTree::of(&trace.spans);
    let mut lists: Vec<&[String]> = Vec::new();
    for (at, span) in trace.spans.iter().enumerate().filter(|(at, _)| !tree.is_duplicate(*at)) {
        if span.step.lacks_text && !has_documents_inside(trace, &tree, at) {
            return Context::NotRecorded;
        }
        lists.extend(span.step.documents.as_deref().or(span.step.found_nothing.then_some(&[])));
        let hosted = span.reply().into_iter().flat_map(|reply| &reply.hosted);
        for search in hosted.filter(|call| call.is_a_search()) {
            match (&search.documents, &search.error) {
                (Some(documents), _) => lists.push(documents),
                (None, Some(_)) => lists.push(&[]),
                (None, None) => return Context::NotRecorded,
            }
        }
    }
    // A span that was left out or emptied may have been a search, so the context must say so.
    let unread = trace.left_out + trace.spans.iter().filter(|span| span.is_emptied).count() as u64;
    if lists.is_empty() && unread == 0 {
        return Context::NoSearch;
    }

    // Drop repeated documents, apply the limits, and mark what is missing.
    let mut seen = HashSet::new();
    let distinct = lists.into_iter().flatten().filter(|document| seen.insert(*document));
    let mut documents: Vec<_> = distinct.cloned().collect();
    let most = MOST_DOCUMENTS * room.text_bytes.div_ceil(EVIDENCE_BYTES);
    let more = documents.len().saturating_sub(most);
    documents.truncate(most);
    let with_ids = trace
        .spans
        .iter()
        .flat_map(|span| span.step.documents.iter().flatten().zip(&span.step.document_ids));
    let known = HashMap::<_, _>::from_iter(with_ids.filter(|(_, id)| !id.is_empty()));
    let ids = documents.iter().map(|text| known.get(text).map(|id| (*id).clone())).collect();
    if room.fit(&mut documents, |all| all.iter_mut().collect()) || more > 0 {
        cuts.note("the documents are shortened");
    }
    documents.extend((more > 0).then(|| marker(format_args!("{more} documents are"))));
    documents
        .extend((unread > 0).then(|| marker(format_args!("any documents of {unread} spans are"))));
    Context::Documents { texts: documents, ids }
}

/// Whether a descendant of the span at index `outer` records the text of documents.
fn has_documents_inside(trace: &Trace, tree: &SpanTree<'_>, outer: usize) -> bool {
    let is_outer = |span: &Span| std::ptr::eq(span, &trace.spans[outer]);
    let with_documents =
        trace.spans.iter().enumerate().filter(|(_, it)| it.step.documents.is_some());
    with_documents.map(|(at, _)| at).any(|at| tree.ancestors(at).any(is_outer))
}
