//! Reads the `gcp.vertex.agent.*` attributes of Google's Agent Development Kit. It writes `{}` for
//! whatever it does not record.

use serde_json::Value;

use super::Reading;
use crate::{RawSpan, span::Kind};

pub(super) fn read(raw: &RawSpan, reading: &mut Reading) {
    if raw.under("gcp.vertex.agent.").next().is_none() {
        return;
    }
    let own = |name: &str| raw.get(&format!("gcp.vertex.agent.{name}"));
    reading.set_session(own("session_id"));
    let (kind, input, output) = match (own("tool_call_args"), own("llm_request")) {
        (Value::Null, Value::Null) => return,
        (Value::Null, request) => (Kind::Llm, request, own("llm_response")),
        // ADK adds a span for parallel tool calls, with the arguments `N/A`. It only repeats the
        // tools' own spans.
        (arguments, _) if arguments == "N/A" => return reading.set_kind(Kind::Other),
        (arguments, _) => (Kind::Tool, arguments, own("tool_response")),
    };
    reading.set_kind(kind);
    if input != "{}" || kind == Kind::Tool {
        let [input, output] = [input, output].map(|json| reading.require_whole(json));
        reading.set_input(|| input);
        reading.set_output(|| Some(output).filter(|it| it != "{}").unwrap_or_default());
    }
}
