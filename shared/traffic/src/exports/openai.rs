//! Reads OpenAI's responses: alone, logged as `{"request": ..., "response": ...}`, or as lines of a
//! batch's output.

use juror_core::as_text;
use serde_json::{Map, Value};

use crate::{
    NoJobCause, exceeds_limit,
    json::{Record, at, either, first, id_or_name, parsed},
    span::{Kind, Origin, Span},
};

/// The `custom_id` that links a line of an OpenAI batch's output to its line of the input.
pub fn batch_id(record: &Map<String, Value>) -> Option<&str> {
    record.get("custom_id")?.as_str()
}

/// Whether the record is itself a response, of the Responses API or of Chat Completions.
fn is_a_response(record: &Record) -> bool {
    record.get("object").is_some_and(|object| object == "response")
        || (either(record, &["output"]).is_null() && either(record, &["choices"])[0].is_object())
}

/// A logged request and its response. Each may be held in a string, or under `body` as in a batch.
fn request_and_response(record: &Record) -> [Value; 2] {
    ["request", "response"].map(|name| {
        let value = parsed(either(record, &[name]));
        value.get("body").map(parsed).unwrap_or(value)
    })
}

pub(super) fn recognises(record: &Record) -> bool {
    if is_a_response(record) {
        return true;
    }
    if record.contains_key("output")
        || either(record, &["request", "response", "customid"]).is_null()
    {
        return false;
    }
    // A record that is too large to parse is claimed unseen, and is then passed over as invalid.
    exceeds_limit(record.values()) || {
        let [request, response] = request_and_response(record);
        let is_answer = response.get("choices").is_some() || response["object"] == "response";
        let is_request = request.get("model").is_some()
            && (request.get("messages").is_some() || request.get("input").is_some());
        let is_batch = !either(record, &["customid"]).is_null() && record.contains_key("response");
        is_answer || is_request || is_batch
    }
}

pub(super) fn read(record: &Record) -> Span {
    let [request, response] = match is_a_response(record) {
        true => [Value::Null, record.clone().into()],
        false => request_and_response(record),
    };
    let get = |names: &[&str]| either(record, names);
    let mut span = Span {
        id: id_or_name(first([get(&["customid", "id"]), &response["id"]])),
        session: id_or_name(get(&["session", "sessionid"])),
        kind: Kind::Llm,
        origin: Origin::Line,
        ..Span::default()
    };
    span.set_times(first([get(&["timestamp"]), &response["created"]]), &Value::Null);
    span.tag("model", first([&response["model"], &request["model"]]));
    span.tag_from_list(get(&["tags"]));
    span.tag("user", &request["user"]);
    span.tag_all(&request["metadata"]);
    let is_error = |error: &Value| !(error.is_null() || error == false || error == "");
    let error = [&response["error"], get(&["error"])].into_iter().find(|it| is_error(it));
    let has_failed = error.is_some() || at(get(&["response"]), "statuscode").as_u64() >= Some(400);
    if has_failed && batch_id(record).is_some() {
        // No user waits for a line of a batch, so its failure is not a run with no reply.
        span.note_flaw(NoJobCause::Failed.because("its request in the batch failed"));
    } else if has_failed {
        span.error = Some(error.map_or("error".into(), as_text).into_owned());
        span.note_flaw(NoJobCause::Failed);
    } else if response.is_null() {
        span.note_flaw(NoJobCause::Failed.because("it has no response"));
    }
    span.read_call(&request, &response, Vec::new());
    span
}
