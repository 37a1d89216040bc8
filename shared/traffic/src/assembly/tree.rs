//! Relates spans to each other: which is whose parent, and which record the same call.

use std::collections::{HashMap, HashSet};

use crate::{
    jobs::Lineage,
    message::last_question,
    span::{Kind, Span},
};

/// How many ancestors of a span are followed. The limit also ends a cycle of parents.
const MOST_ANCESTORS: usize = 128;

/// The relations among some spans, which may belong to several traces. Methods name a span by its
/// index `at` in the slice that the tree was built from.
pub(crate) struct SpanTree<'a> {
    spans: &'a [Span],
    /// The index of each span's parent, if the parent is among the spans.
    parents: Vec<Option<usize>>,
    /// For each span, whether another span is a better record of the same call.
    duplicates: Vec<bool>,
}

impl<'a> SpanTree<'a> {
    pub(crate) fn of(spans: &'a [Span]) -> Self {
        let key =
            |span: &'a Span, id: &'a Option<String>| Some((span.trace_id.as_ref()?, id.as_ref()?));
        let indexes: HashMap<_, _> = spans
            .iter()
            .zip(0..)
            .filter_map(|(span, at)| Some((key(span, &span.id)?, at)))
            .collect();
        let parent = |(at, span): (usize, &'a Span)| {
            indexes.get(&key(span, &span.parent_id)?).copied().filter(|parent| *parent != at)
        };
        let parents: Vec<_> = spans.iter().enumerate().map(parent).collect();
        // Two libraries may record one call, one span inside the other, as LangChain and OpenAI's
        // client do. The inner span is nearer to the provider, so it is kept, unless it lacks the
        // reply or has a flaw. Spans with different replies are different calls.
        let mut duplicates = vec![false; spans.len()];
        for (inner, outer) in parents.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?))) {
            let [own, around] = [inner, outer].map(|at| &spans[at]);
            let said =
                |span: &Span| span.reply().map(|it| (it.said().map(str::to_owned), it.calls.len()));
            match (
                own.kind == around.kind && own.call.is_some() && around.call.is_some(),
                said(own),
            ) {
                (false, _) => {}
                (_, None) => duplicates[inner] = true,
                _ if own.has_only_a_repr() => duplicates[inner] = true,
                _ if around.has_only_a_repr() => duplicates[outer] = true,
                (_, reply) if own.flaw.is_some() && reply == said(around) => {
                    duplicates[inner] = true
                }
                (_, reply) => duplicates[outer] |= said(around).is_none() || said(around) == reply,
            }
        }
        // A span without content adds nothing to another span that has the same response id.
        let response = |span: &'a Span| key(span, &span.response_id);
        let replied = spans.iter().filter(|span| span.reply().is_some());
        let replied: HashSet<_> = replied.filter_map(response).collect();
        for (span, is_duplicate) in spans.iter().zip(&mut duplicates) {
            *is_duplicate |=
                span.lacks_content() && response(span).is_some_and(|it| replied.contains(&it));
        }
        mark_side_by_side(spans, &mut duplicates);
        Self { spans, parents, duplicates }
    }

    /// The spans that are not duplicates.
    pub(crate) fn distinct(&self) -> impl Iterator<Item = &'a Span> {
        self.spans.iter().zip(&self.duplicates).filter(|(_, is)| !**is).map(|(span, _)| span)
    }

    pub(crate) fn span(&self, at: usize) -> &'a Span {
        &self.spans[at]
    }

    /// The ancestors of a span, nearest first.
    pub(crate) fn ancestors(&self, at: usize) -> impl Iterator<Item = &'a Span> {
        let indexes = std::iter::successors(self.parents[at], |at| self.parents[*at]);
        indexes.take(MOST_ANCESTORS).map(|at| &self.spans[at])
    }

    pub(crate) fn lineage(&self, at: usize) -> Lineage<'a> {
        Lineage([self.span(at)].into_iter().chain(self.ancestors(at)).collect())
    }

    /// Whether a span is a call to a model, and not a duplicate of another.
    pub(crate) fn is_distinct_call(&self, at: usize) -> bool {
        self.spans[at].kind == Kind::Llm && !self.duplicates[at]
    }

    pub(crate) fn is_duplicate(&self, at: usize) -> bool {
        self.duplicates[at]
    }
}

/// What two records of one call have in common, however each of them spells the rest.
#[derive(PartialEq, Eq, Hash)]
struct Likeness<'a> {
    trace_id: &'a str,
    question: Option<&'a str>,
    text: Option<&'a str>,
    tools: Vec<&'a str>,
}

/// Marks duplicates among spans of which neither is inside the other. A framework and the
/// provider's client may record one call that way, and the two spans then overlap in time. The
/// framework's span starts first, and is kept unless only it has a flaw, since it knows where in
/// the run the call was made.
fn mark_side_by_side(spans: &[Span], duplicates: &mut [bool]) {
    /// How many earlier calls of the same likeness a call is compared with, which bounds the work.
    const MOST_COMPARED: usize = 16;
    let is_recorded = |at: &usize| spans[*at].reply().is_some() || spans[*at].error.is_some();
    let mut indexes: Vec<_> =
        (0..spans.len()).filter(|at| !duplicates[*at]).filter(is_recorded).collect();
    if indexes.len() < 2 {
        return;
    }
    indexes.sort_by_key(|at| (spans[*at].start, std::cmp::Reverse(spans[*at].end), &spans[*at].id));
    let mut kept = HashMap::<_, Vec<usize>>::new();
    for at in indexes {
        let span = &spans[at];
        let (Some(call), Some(trace_id)) = (&span.call, &span.trace_id) else { continue };
        let likeness = Likeness {
            trace_id,
            question: last_question(&call.input).map(str::trim),
            text: span.reply().and_then(|reply| reply.said()).map(str::trim),
            tools: span.reply().iter().flat_map(|it| &it.calls).map(|it| &*it.name).collect(),
        };
        let alike = kept.entry(likeness).or_default();
        let mut recent = alike.iter_mut().rev().take(MOST_COMPARED);
        match recent.find(|earlier| are_one_call(&spans[**earlier], span)) {
            Some(earlier) if spans[*earlier].flaw.is_some() && span.flaw.is_none() => {
                duplicates[std::mem::replace(earlier, at)] = true;
            }
            Some(_) => duplicates[at] = true,
            None => alike.push(at),
        }
    }
}

/// Whether two spans of the same likeness record one call. An application may also make equal calls
/// in parallel, but those have the same span name and different ids.
fn are_one_call(one: &Span, other: &Span) -> bool {
    /// How much later than the outer layer's span the inner one may seem to end.
    const CLOCK_SLACK_NANOS: u64 = 50_000_000;
    fn tool_call_id(span: &Span) -> Option<&String> {
        span.reply()?.calls.first()?.id.as_ref()
    }
    let by_response = one.response_id.as_ref().zip(other.response_id.as_ref());
    let by_tool_call = tool_call_id(one).zip(tool_call_id(other));
    let has_the_same_id = by_response.map(|(one, other)| one == other);
    // `one` started first, so if it were the outer layer, it would also end last.
    let ends_inside = other.end <= one.end.saturating_add(CLOCK_SLACK_NANOS);
    let may_wrap = one.name != other.name && ends_inside && !have_different_models(one, other);
    let is_of_two_layers = may_wrap || by_tool_call.is_some_and(|(a, b)| a == b);
    one.overlaps(other) && has_the_same_id.unwrap_or(is_of_two_layers)
}

/// Whether two spans name different models. One layer may add a provider or a date to the name, so
/// a name that contains the other counts as the same model.
fn have_different_models(one: &Span, other: &Span) -> bool {
    let [one, other] = [one, other].map(|span| span.tags.get("model")?.as_str());
    one.zip(other).is_some_and(|(one, other)| !one.contains(other) && !other.contains(one))
}
