//! Reads LiteLLM's standard logging payload, which has one record for each request to the gateway.

use serde_json::{Value, json};

use crate::{
    json::{Record, either, field, id_or_empty, id_or_name, parsed},
    span::{Kind, Origin, Span},
};

pub(super) fn recognises(record: &Record) -> bool {
    let has = |name| field(record, name).is_some();
    has("calltype") && (has("messages") || has("starttime")) && !record.contains_key("output")
}

pub(super) fn read(record: &Record) -> Span {
    let get = |name| either(record, &[name]);
    let mut span = Span {
        id: id_or_name(get("id")),
        trace_id: id_or_name(get("traceid")),
        session: id_or_name(get("sessionid")),
        name: id_or_empty(get("calltype")),
        error: (get("status") == "failure").then(|| id_or_empty(get("errorstr"))),
        origin: Origin::Line,
        ..Span::default()
    };
    span.set_times(get("starttime"), get("endtime"));
    span.tag_from_list(get("requesttags"));
    for (tag, name) in [("model", "model"), ("trace_id", "traceid"), ("user", "enduser")] {
        span.tag(tag, get(name));
    }
    // Other call types, such as embeddings, have no reply to judge.
    if ["completion", "responses", "messages"].iter().any(|word| span.name.contains(word)) {
        let response = Some(get("response")).filter(|it| **it != json!({})).unwrap_or(&Value::Null);
        span.kind = Kind::Llm;
        span.read_call(get("messages"), response, vec![parsed(get("modelparameters"))]);
    }
    span
}
