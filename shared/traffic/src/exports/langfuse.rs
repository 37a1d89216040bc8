//! Reads Langfuse's traces and observations, from rows of an export, replies of its API and
//! downloads. An observation is Langfuse's word for a span, and a generation is a call to a model.

use serde_json::Value;

use super::{Entry, Visit, logged};
use crate::{
    conventions::langfuse::kind,
    json::{Record, either, field, id_or_empty, id_or_name, list, object, parsed, unquoted},
    span::{Kind, Origin, Span, Unread},
};

/// The types that an observation may have.
const TYPES: [&str; 10] = [
    "GENERATION",
    "SPAN",
    "EVENT",
    "AGENT",
    "TOOL",
    "CHAIN",
    "RETRIEVER",
    "EVALUATOR",
    "EMBEDDING",
    "GUARDRAIL",
];

fn is_observation(record: &Record) -> bool {
    field(record, "traceid").is_some()
        && either(record, &["type"]).as_str().is_some_and(|kind| TYPES.contains(&kind))
}

/// Whether the record is a Langfuse trace. It takes two of Langfuse's fields to tell, since a
/// team's own table may well have one of them.
fn is_trace(record: &Record) -> bool {
    let has = |name| field(record, name).is_some();
    has("bookmarked")
        && (has("projectid") || has("public") || parsed(either(record, &["tags"])).is_array())
}

pub(super) fn recognises(record: &Record) -> bool {
    is_observation(record)
        || is_trace(record)
        || either(record, &["observations"])[0].as_object().is_some_and(is_observation)
        || either(record, &["trace"]).as_object().is_some_and(is_trace)
}

/// Visits the trace or the observation that the record is or holds, and then each observation that
/// is listed in it.
pub(super) fn read(mut record: Record, visit: Visit<'_>) -> bool {
    let listed = record.get_mut("observations").filter(|list| list[0].is_object());
    let observations = listed.map(|all| list(all.take())).unwrap_or_default();
    let has_generations = observations.iter().any(|it| it["type"] == "GENERATION");
    let own = record.get_mut("trace").filter(|it| it.is_object()).map(|it| object(it.take()));
    let own = Some(own.unwrap_or(record)).filter(|it| is_observation(it) || is_trace(it));
    let entry = |record: Record| logged(record, |record| span(record, has_generations));
    let mut entries = own.into_iter().chain(observations.into_iter().map(object)).map(entry);
    entries.all(|entry: Entry| visit(entry))
}

/// Converts an observation or a trace into a span. A trace counts as a call itself, unless
/// `has_generations` says that its real calls come with it.
fn span(record: &Record, has_generations: bool) -> Span {
    let get = |names: &[&str]| either(record, names);
    let is_trace = !is_observation(record);
    let trace_id = get(&[if is_trace { "id" } else { "traceid" }]);
    let parent = id_or_name(get(&["parentobservationid"]));
    let is_error = get(&["level"]) == "ERROR";
    let mut span = Span {
        id: id_or_name(get(&["id"])),
        trace_id: id_or_name(trace_id),
        origin: if parent.is_some() || has_generations { Origin::Trace } else { Origin::Line },
        parent_id: parent.or(id_or_name(trace_id).filter(|_| !is_trace)),
        name: id_or_empty(get(&["name"])),
        kind: get(&["type"]).as_str().filter(|_| !is_trace).map(kind).unwrap_or_default(),
        has_a_kind: get(&["type"]).as_str().is_some_and(|it| !["SPAN", "EVENT"].contains(&it)),
        error: is_error.then(|| id_or_name(get(&["statusmessage"])).unwrap_or("error".to_owned())),
        session: id_or_name(get(&["sessionid"])),
        ..Span::default()
    };
    span.mark_a_check(get(&["type"]).as_str().unwrap_or_default());
    span.set_times(get(&["starttime", "timestamp"]), get(&["endtime"]));
    span.tag_from_list(get(&["tags", "tracetags"]));
    span.tag("trace_id", trace_id);
    span.tag("span_id", if is_trace { &Value::Null } else { get(&["id"]) });
    span.tag("model", get(&["providedmodelname", "model"]));
    span.tag("environment", get(&["environment"]));
    span.tag("user", get(&["userid"]));
    // An empty string counts as missing, since a CSV export has no other way to write null.
    let [input, output] = [get(&["input"]), get(&["output"])]
        .map(|it| Some(unquoted(it)).filter(|it| it != "").unwrap_or_default());
    if span.kind == Kind::Llm || (is_trace && !has_generations) {
        let parameters = [get(&["modelparameters"]), get(&["metadata"])];
        span.read_call(&input, &output, parameters.map(|it| parsed(&unquoted(it))).into());
    }
    if span.kind != Kind::Llm {
        span.unread = Unread { input, output };
    }
    span
}
