//! Finds the user's request, a tool's arguments and a search's documents in the values that an
//! application's own functions take and return. These follow no standard, so common names decide.

use juror_core::as_text;
use serde_json::Value;

use super::{Request, last_question, names::is_about_a_document, parts::role_of};
use crate::{
    json::{any_of, at, first, has, items, parse, parsed},
    python::message_text,
};

/// The names under which a function takes the user's request, likeliest first.
const REQUESTS: [&str; 13] = [
    "messages",
    "newmessage",
    "question",
    "query",
    "querystr",
    "userinput",
    "usermessage",
    "input",
    "inputs",
    "message",
    "prompt",
    "task",
    "text",
];
/// The names under which a retriever returns its documents.
const DOCUMENT_LISTS: [&str; 9] =
    ["documents", "docs", "results", "nodes", "matches", "chunks", "output", "outputs", "result"];
/// How many levels of nesting are searched for the request.
const MAX_DEPTH: usize = 4;

/// The user's request in a function's input, or `None` if no one value stands out as the request.
pub(crate) fn user_request(input: &Value) -> Option<String> {
    request_within(input.as_str().and_then(parse).as_ref().unwrap_or(input), MAX_DEPTH)
}

fn request_within(value: &Value, depth: usize) -> Option<String> {
    let inside = |value| request_within(value, depth.checked_sub(1)?);
    if role_of(value).is_some() || items(value).iter().any(|it| role_of(it).is_some()) {
        return last_question(&Request::read(value).messages).map(str::to_owned);
    }
    match value {
        Value::String(text) => Some(message_text(text)).filter(|it| !it.is_empty()),
        Value::Array(only) if only.len() == 1 => inside(&only[0]),
        // Only known names and Python's `kwargs` and `args` are searched. A lone argument under
        // another name is as likely to be an id as a request.
        Value::Object(_) => {
            let named = REQUESTS.iter().find_map(|name| inside(at(value, name)));
            let by_keyword = || inside(&value["kwargs"]);
            named.or_else(by_keyword).or_else(|| inside(&value["args"]))
        }
        _ => None,
    }
}

/// A tool's arguments, without the `{"args": [], "kwargs": {...}}` that Python's tracing decorators
/// record around them.
pub(crate) fn tool_arguments(input: Value) -> Value {
    const WRAPPER: [&str; 3] = ["args", "kwargs", "sanitize_inputs_outputs"];
    let call = parsed(&input);
    let is_wrapped =
        call.as_object().is_some_and(|it| it.keys().all(|name| WRAPPER.contains(&&**name)));
    match (items(&call["args"]), call["kwargs"].as_object().filter(|_| is_wrapped)) {
        ([], Some(_)) => call["kwargs"].clone(),
        ([only], Some(named)) if named.is_empty() => only.clone(),
        _ => input,
    }
}

/// The text of each document that a retriever gave, or `None` if it lists any without its text.
pub(crate) fn documents(output: &Value) -> Option<Vec<String>> {
    each_document(output, document)
}

/// The own id of each of the [`documents`], in the form that [`ids_if_any`] gives.
pub(crate) fn document_ids(output: &Value) -> Vec<String> {
    let id = |value: &Value| {
        let value = first([&value[0], value]);
        let holders = [value, &value["kwargs"], &value["node"], &value["document"]];
        let names = ["id", "documentid", "docid", "document.id"];
        Some(holders.into_iter().find_map(|holder| crate::json::id_or_name(any_of(holder, &names))))
    };
    ids_if_any(each_document(output, id).unwrap_or_default())
}

/// Lists ids with an empty text for each that is missing or too long, or nothing if all are.
pub(crate) fn ids_if_any(mut ids: Vec<Option<String>>) -> Vec<String> {
    ids.iter_mut().for_each(|id| drop(id.take_if(|id| id.len() > juror_core::limits::ID_BYTES)));
    let has_any = ids.iter().any(Option::is_some);
    ids.into_iter().filter(|_| has_any).map(Option::unwrap_or_default).collect()
}

fn each_document<T>(output: &Value, read: fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    let value = output.as_str().and_then(parse);
    let mut value = value.as_ref().unwrap_or(output);
    while let inner @ (Value::Array(_) | Value::Object(_)) = any_of(value, &DOCUMENT_LISTS) {
        value = inner;
    }
    match value {
        _ if is_blank(value) => Some(Vec::new()),
        // Chroma returns a list of texts for each query.
        Value::Array(list)
            if items(&list.first().cloned().unwrap_or_default()).iter().any(Value::is_string) =>
        {
            list.iter().flat_map(items).map(read).collect()
        }
        Value::Array(list) => list.iter().filter(|it| !is_blank(it)).map(read).collect(),
        single => Some(vec![read(single)?]),
    }
}

/// The text of one document. LangChain's is `page_content`, perhaps under `kwargs`, and
/// LlamaIndex's is under `node`. A record with no such field is returned as JSON.
fn document(value: &Value) -> Option<String> {
    // A document may be the first of a pair, whose second is its score.
    let value = first([&value[0], value]);
    let names = ["pagecontent", "content", "text", "document", "document.content", "chunk"];
    let wrapped = has(value, "lc").then(|| &value["kwargs"]);
    let holders = wrapped.into_iter().chain([value, &value["node"], &value["document"]]);
    let text = holders.into_iter().find_map(|holder| any_of(holder, &names).as_str());
    text.map(str::to_owned).or_else(|| says_something(value).then(|| as_text(value).into_owned()))
}

/// Whether a record has content of its own, as a product's has and an id with a score has not.
fn says_something(document: &Value) -> bool {
    let Value::Object(fields) = document else { return !document.is_number() };
    fields.iter().any(|(name, value)| {
        !is_about_a_document(name)
            && !is_blank(value)
            && (!value.is_object() || says_something(value))
    })
}

/// Whether a value has nothing in it at any depth.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => ["", "null", "None"].contains(&&**text),
        Value::Array(list) => list.iter().all(is_blank),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}
