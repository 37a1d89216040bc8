//! Reads LangSmith's runs, which are its spans. A record is one run, and may nest more in
//! `child_runs`.

use serde_json::Value;

use super::{Visit, logged};
use crate::{
    conventions::langsmith::{SESSIONS, kind},
    json::{Record, any_of, either, field, first, id_or_empty, id_or_name, list, object, parsed},
    span::{Kind, Span, Unread},
};

pub(super) fn recognises(record: &Record) -> bool {
    field(record, "runtype").is_some() && record.contains_key("inputs")
}

pub(super) fn read(mut record: Record, visit: Visit<'_>) -> bool {
    let children = record.shift_remove("child_runs").map(list).unwrap_or_default();
    visit(logged(record, span)) && children.into_iter().all(|child| read(object(child), visit))
}

fn span(record: &Record) -> Span {
    let get = |name| either(record, &[name]);
    let extra = parsed(get("extra"));
    let metadata = parsed(first([&extra["metadata"], get("metadata")]));
    // A run's own `session_id` names its project, so the session comes from its metadata.
    let session = SESSIONS.iter().find_map(|name| id_or_name(&metadata[name]));
    let mut span = Span {
        id: id_or_name(get("id")),
        trace_id: id_or_name(first([get("traceid"), get("id")])),
        parent_id: id_or_name(get("parentrunid")),
        name: id_or_empty(get("name")),
        kind: get("runtype").as_str().map(kind).unwrap_or_default(),
        has_a_kind: true,
        error: id_or_name(get("error")),
        session,
        ..Span::default()
    };
    let input = parsed(get("inputs"));
    let output = parsed(get("outputs"));
    span.set_times(get("starttime"), get("endtime"));
    span.tag_from_list(get("tags"));
    span.tag_all(&metadata);
    span.tag("trace_id", &span.trace_id.clone().into());
    span.tag("span_id", get("id"));
    span.tag("model", first([&metadata["ls_model_name"], &input["model"]]));
    // LangSmith wraps a return value that is no object as `{"output": ...}`.
    let is_wrapped = output.as_object().is_some_and(|fields| fields.len() == 1);
    let inner = if is_wrapped { any_of(&output, &["output", "outputs"]) } else { &Value::Null };
    let output = first([inner, &output]);
    match span.kind {
        Kind::Llm => {
            let parameters = [&extra["invocation_params"], &extra["options"], &metadata];
            span.read_call(&input, output, parameters.map(Value::clone).into());
        }
        _ => span.unread = Unread { input, output: output.clone() },
    }
    span
}
