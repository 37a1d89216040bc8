//! Gathers the tags and attributes of a trace or a session, for the rules' `match` and `map`.

use std::collections::HashSet;

use juror_core::{as_text, without_forms};
use serde_json::Value;

use super::Trace;
use crate::{Routing, Rule, jobs::Lineage, json::Record, mapping, rule::satisfies};

/// The prefixes of tags that describe only one span, such as LangGraph's `langgraph_node`. They are
/// not copied to the job of a trace.
const PER_SPAN_PREFIXES: [&str; 6] =
    ["span_id", "trace_id", "ls_", "lc_", "langgraph_", "checkpoint_ns"];
/// Words in the name of a tag that identifies a person or an organisation.
const IDENTITY_WORDS: [&str; 7] =
    ["user", "customer", "tenant", "account", "email", "client", "org"];

/// The tags and attributes of all the spans of a trace or a session. Where spans disagree, the
/// earliest wins.
#[derive(Default)]
pub(super) struct Metadata {
    pub(super) tags: Record,
    /// Fields of a job, such as `variant`, that the spans' records have.
    pub(super) own_fields: Record,
    /// How many spans have come, which is the job's revision.
    pub(super) spans: u64,
    /// The value at each path that a rule reads.
    found: Record,
    /// The name and the wanted value of each condition of a `match` that some span meets.
    met: HashSet<(String, String)>,
}

impl Metadata {
    pub(super) fn of(routing: &Routing, trace: &Trace) -> Self {
        let mut metadata = Self { spans: trace.arrived, ..Self::default() };
        // The trace's model is that of its last call, which usually gave the reply.
        let last_model = trace
            .spans
            .iter()
            .rev()
            .filter(|it| it.call.is_some())
            .find_map(|it| it.tags.get("model"));
        metadata.tags.extend(last_model.map(|model| ("model".to_owned(), model.clone())));
        let shared = trace.spans.iter().filter_map(|span| span.resource.as_ref());
        for tags in trace.spans.iter().map(|span| &span.tags).chain(shared.map(|it| it.tags())) {
            let is_kept =
                |name: &str| !PER_SPAN_PREFIXES.iter().any(|start| name.starts_with(start));
            fill(&mut metadata.tags, tags.iter().filter(|(name, _)| is_kept(name)));
        }
        fill(&mut metadata.own_fields, trace.spans.iter().flat_map(|span| &span.own_fields));
        fill(&mut metadata.found, trace.spans.iter().flat_map(|span| &span.source));
        for path in &routing.paths {
            let shared = || trace.spans.iter().find_map(|span| Lineage::of(span).find(path));
            if metadata.find(path).is_none() {
                metadata.found.extend(shared().map(|value| (mapping::dotted(path), value)));
            }
        }

        // Stored spans are redacted, so a condition is also tried in its redacted form.
        for (name, wanted) in routing.rules.iter().flat_map(Rule::conditions) {
            let redacted = routing.redactor.tag_value(name, wanted);
            let values = trace.spans.iter().filter_map(|span| Lineage::of(span).match_value(name));
            let mut values = values.map(|value| without_forms(&value));
            if values.any(|value| satisfies(&value, wanted) || satisfies(&value, &redacted)) {
                metadata.met.insert((name.to_owned(), wanted.to_owned()));
            }
        }
        metadata
    }

    /// Merges in the metadata of a later turn.
    pub(super) fn add(&mut self, later: Self) {
        for (name, value) in &later.tags {
            if self.tags.get(name).is_some_and(|first| first != value) && names_somebody(name) {
                self.tags.insert(later_value_tag(name, &as_text(value)), "true".into());
            }
        }
        fill(&mut self.tags, &later.tags);
        fill(&mut self.own_fields, &later.own_fields);
        fill(&mut self.found, &later.found);
        self.met.extend(later.met);
    }

    /// Whether each of the rule's conditions is met by some span, not necessarily the same one.
    pub(super) fn matches(&self, rule: &Rule) -> bool {
        rule.conditions().all(|(name, wanted)| self.met.contains(&(name.into(), wanted.into())))
    }

    pub(super) fn find(&self, path: &str) -> Option<Value> {
        self.found.get(&mapping::dotted(path)).cloned()
    }
}

/// The name of the tag that a session gets if a later turn gives the tag `name` another value, as
/// when a user logs in. `forget` finds the session by this tag.
pub fn later_value_tag(name: &str, value: &str) -> String {
    format!("juror.also.{name}={value}")
}

/// Whether a tag identifies a person or an organisation. Only such tags have their later values
/// kept, since others, such as a request's id, may differ in each of hundreds of turns.
fn names_somebody(tag: &str) -> bool {
    let tag = tag.to_lowercase();
    IDENTITY_WORDS.iter().any(|word| tag.contains(word))
}

/// Adds the entries of `more` whose names `record` does not have yet.
fn fill<'a>(record: &mut Record, more: impl IntoIterator<Item = (&'a String, &'a Value)>) {
    for (name, value) in more {
        record.entry(name).or_insert_with(|| value.clone());
    }
}
