//! Records from OpenAI, Langfuse and LiteLLM.

use serde_json::{Map, Value, json};

use super::{PassedOver, at, field, messages::Call, parsed, within_limit};

type Record = Map<String, Value>;

const LANGFUSE_TYPES: [&str; 10] = [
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

/// The id by which a line of an OpenAI batch's output finds its line of the input.
pub fn batch_id(record: &Record) -> Option<&str> {
    record.get("custom_id")?.as_str()
}

/// The observations on a page of Langfuse's API.
pub(super) fn take_page(record: &mut Record) -> Option<Vec<Value>> {
    let is_page = record.contains_key("meta") && !record.contains_key("output");
    record.get_mut("data").filter(|_| is_page)?.as_array_mut().map(std::mem::take)
}

/// `None` for a record of none of these shapes.
pub(super) fn read(record: &Record) -> Option<Result<Call, PassedOver>> {
    let get = |name| field(record, name).unwrap_or(&Value::Null);
    let has = |name| !get(name).is_null();
    let fits = || within_limit(record.values());
    let is_observation =
        has("traceid") && get("type").as_str().is_some_and(|kind| LANGFUSE_TYPES.contains(&kind));
    // One familiar name is no proof: a team's own table may well have it too.
    let is_trace =
        has("bookmarked") && (has("projectid") || has("public") || parsed(get("tags")).is_array());
    if is_observation || is_trace {
        return Some(fits().and_then(|()| langfuse(record, is_observation)));
    }
    if has("calltype") && (has("messages") || has("starttime")) && !record.contains_key("output") {
        return Some(fits().and_then(|()| litellm(record)));
    }
    if record.get("object").is_some_and(|object| object == "response")
        || (has("choices") && !has("output") && get("choices")[0].is_object())
    {
        return Some(fits().and_then(|()| openai(record, &Value::Null, &record.clone().into())));
    }
    if record.contains_key("output") {
        return None;
    }
    if (has("request") || has("response"))
        && let Err(why) = fits()
    {
        return Some(Err(why));
    }
    let unwrapped = |value| {
        let value = parsed(value);
        value.get("body").map_or_else(|| value.clone(), parsed)
    };
    let (request, response) = (unwrapped(get("request")), unwrapped(get("response")));
    let is_answer = response.get("choices").is_some() || response["object"] == "response";
    let is_request = request.get("model").is_some()
        && (request.get("messages").is_some() || request.get("input").is_some());
    let is_batch = has("customid") && record.contains_key("response");
    (is_answer || is_request || is_batch).then(|| openai(record, &request, &response))
}

fn either<'a>(record: &'a Record, names: &[&str]) -> &'a Value {
    names.iter().find_map(|name| field(record, name)).unwrap_or(&Value::Null)
}

fn openai(record: &Record, request: &Value, response: &Value) -> Result<Call, PassedOver> {
    let status = at(either(record, &["response"]), "statuscode").as_u64();
    let is_error = |error: &Value| !(error.is_null() || error == false || error == "");
    if response.is_null()
        || is_error(&response["error"])
        || is_error(either(record, &["error"]))
        || status >= Some(400)
    {
        return Err(PassedOver::Failed);
    }
    let own_or = |names, otherwise: &Value| {
        Some(either(record, names)).filter(|it| !it.is_null()).unwrap_or(otherwise).clone()
    };
    let mut call = Call {
        id: own_or(&["customid", "id"], &response["id"]),
        timestamp: own_or(&["timestamp"], &response["created"]),
        session: either(record, &["session", "sessionid"]).clone(),
        input: request.clone(),
        output: response.clone(),
        parameters: request.clone(),
        ..Call::default()
    };
    call.tag(
        "model",
        if response["model"].is_null() { &request["model"] } else { &response["model"] },
    );
    call.label(either(record, &["tags"]));
    call.tag("user", &request["user"]);
    call.tags.extend(request["metadata"].as_object().cloned().unwrap_or_default());
    Ok(call)
}

fn langfuse(record: &Record, is_observation: bool) -> Result<Call, PassedOver> {
    let get = |names: &[&str]| either(record, names);
    if is_observation && get(&["type"]) != "GENERATION" {
        return Err(PassedOver::NotLlm);
    }
    if get(&["level"]) == "ERROR" {
        return Err(PassedOver::Failed);
    }
    let input = parsed(get(&["input"]));
    let mut parameters = input.as_object().cloned().unwrap_or_default();
    for more in [get(&["metadata"]), get(&["modelparameters"])] {
        parameters.extend(parsed(more).as_object().cloned().unwrap_or_default());
    }
    let mut call = Call {
        id: get(&["id"]).clone(),
        session: get(&["sessionid"]).clone(),
        timestamp: get(&["starttime", "timestamp"]).clone(),
        input,
        // A table has no other way to say that there is none.
        output: Some(get(&["output"])).filter(|output| *output != "").cloned().unwrap_or_default(),
        parameters: parameters.into(),
        ..Call::default()
    };
    call.label(get(&["tags", "tracetags"]));
    call.tag("trace_id", get(&[if is_observation { "traceid" } else { "id" }]));
    if is_observation {
        call.tag("span_id", get(&["id"]));
    }
    call.tag("model", get(&["providedmodelname", "model"]));
    call.tag("environment", get(&["environment"]));
    call.tag("user", get(&["userid"]));
    Ok(call)
}

fn litellm(record: &Record) -> Result<Call, PassedOver> {
    let get = |name| either(record, &[name]);
    if !get("calltype").as_str().is_some_and(|kind| {
        ["completion", "responses", "messages"].iter().any(|word| kind.contains(word))
    }) {
        return Err(PassedOver::NotLlm);
    }
    if get("status") == "failure" {
        return Err(PassedOver::Failed);
    }
    let mut call = Call {
        id: get("id").clone(),
        session: get("sessionid").clone(),
        timestamp: get("starttime").clone(),
        input: get("messages").clone(),
        output: Some(get("response")).filter(|it| **it != json!({})).cloned().unwrap_or_default(),
        parameters: parsed(get("modelparameters")),
        ..Call::default()
    };
    call.label(get("requesttags"));
    for (tag, name) in [("model", "model"), ("trace_id", "traceid"), ("user", "enduser")] {
        call.tag(tag, get(name));
    }
    Ok(call)
}
