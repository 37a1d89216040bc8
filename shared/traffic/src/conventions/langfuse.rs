//! Reads the `langfuse.*` attributes that Langfuse's SDKs set.

use serde_json::Value;

use super::Reading;
use crate::{
    RawSpan,
    json::{Record, id_or_name, parsed},
    span::Kind,
};

/// The kind of span that a Langfuse observation of this type is.
pub(crate) fn kind(name: &str) -> Kind {
    match &*name.to_lowercase() {
        "generation" => Kind::Llm,
        "tool" => Kind::Tool,
        "retriever" => Kind::Retriever,
        _ => Kind::Other,
    }
}

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    let own = |name: &str| raw.get(&format!("langfuse.{name}"));
    if raw.under("langfuse.").next().is_none() {
        return;
    }
    reading.set_session(own("session.id"));
    reading.span.tag_from_list(own("trace.tags"));
    for (name, value) in raw.under("langfuse.trace.metadata.") {
        reading.tag(name, value);
    }
    for (tag, name) in
        [("user", "user.id"), ("environment", "environment"), ("model", "observation.model.name")]
    {
        reading.tag(tag, own(name));
    }
    // Langfuse also gives the type `span` to a call that another library records, so that type is
    // left for a later reader to refine.
    if let Some(name) = own("observation.type").as_str().filter(|name| *name != "span") {
        reading.set_kind(kind(name));
        reading.span.mark_a_check(name);
    }
    if own("observation.level") == "ERROR" {
        reading.span.error =
            id_or_name(own("observation.status_message")).or(Some("error".to_owned()));
    }
    reading
        .set_input(|| raw.any_of(&["langfuse.observation.input", "langfuse.trace.input"]).clone());
    reading.set_output(|| {
        raw.any_of(&["langfuse.observation.output", "langfuse.trace.output"]).clone()
    });
    reading.add_parameters(own("observation.model.parameters").clone());
    let metadata = raw.under("langfuse.observation.metadata.");
    let metadata: Record = metadata.map(|(name, it)| (name.to_owned(), parsed(it))).collect();
    reading.add_parameters(Value::from(metadata));
}
