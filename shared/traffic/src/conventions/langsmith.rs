//! Reads LangSmith's OpenTelemetry spans. Every kind of span, and not only a call, has its content
//! in `gen_ai.prompt` and `gen_ai.completion`.

use super::Reading;
use crate::{RawSpan, json::parsed, span::Kind};

/// The keys of metadata by which LangSmith groups runs into a thread, which is a session to Juror.
pub(crate) const SESSIONS: [&str; 3] = ["session_id", "thread_id", "conversation_id"];

/// The kind of span that a LangSmith run of this type is.
pub(crate) fn kind(name: &str) -> Kind {
    match &*name.to_lowercase() {
        "llm" => Kind::Llm,
        "tool" => Kind::Tool,
        "retriever" => Kind::Retriever,
        _ => Kind::Other,
    }
}

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    let Some(name) = raw.get("langsmith.span.kind").as_str() else { return };
    reading.set_kind(kind(name));
    for name in SESSIONS {
        reading.set_session(raw.get(&format!("langsmith.metadata.{name}")));
    }
    for (name, value) in raw.under("langsmith.metadata.") {
        reading.tag(name, value);
    }
    let [input, output] =
        ["gen_ai.prompt", "gen_ai.completion"].map(|it| reading.require_whole(raw.get(it)));
    reading.set_input(|| parsed(&input));
    reading.set_output(|| parsed(&output));
}
