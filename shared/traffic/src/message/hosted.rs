//! Tools that the provider runs inside one call, such as a web search or an MCP server's tool. They
//! have no span, so the response is the only record of them.

use juror_core::as_text;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::documents;
use crate::json::{any_of, at, first, has, id_or_name, parsed, text_of};

/// The items of OpenAI's Responses API that hold both a provider's call and its result.
const ITEMS: [&str; 5] = [
    "mcp_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
];
/// The names that providers have for the id that links a result to its call.
const CALL_IDS: [&str; 4] = ["tooluseid", "toolcallid", "callid", "id"];

/// One use of a provider's own tool. Some providers, such as Anthropic, send the result as a
/// separate part. That part is read as a value with no name, until [`add`] joins it to its call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HostedCall {
    id: Option<String>,
    pub(crate) name: String,
    pub(crate) input: Option<String>,
    pub(crate) output: Option<String>,
    pub(crate) error: Option<String>,
    /// The text of each document, if the result is a list of documents that have text.
    pub(crate) documents: Option<Vec<String>>,
}

impl HostedCall {
    /// Reads a part of the type `kind`, if it is a call to a provider's own tool or the result of
    /// one.
    pub(super) fn of_part(kind: &str, part: &Value) -> Option<Self> {
        let is_marked = any_of(part, &["providerexecuted", "builtin"]) == true;
        let is_item = ITEMS.contains(&kind) || kind.ends_with("search_call");
        match kind {
            "server_tool_use" | "server_tool_call" | "mcp_tool_use" | "builtin_tool_call" => {
                Some(Self::call(kind, part))
            }
            "tool_call" if is_marked => Some(Self::call(kind, part)),
            "server_tool_call_response" | "builtin_tool_return" => Some(Self::result(part)),
            "tool_result" | "tool_call_response" if is_marked => Some(Self::result(part)),
            _ if kind.ends_with("_tool_result") => Some(Self::result(part)),
            _ if is_item => {
                let Self { name, input, .. } = Self::call(kind, part);
                Some(Self { name, input, ..Self::result(part) })
            }
            _ => None,
        }
    }

    /// Reads Gemini's `executableCode` and `codeExecutionResult` parts, which have no type field.
    pub(super) fn of_untyped_part(part: &Value) -> Option<Self> {
        let code = Some(at(part, "executablecode")).filter(|code| code.is_object());
        let result = Some(at(part, "codeexecutionresult")).filter(|result| result.is_object());
        code.map(|code| Self::call("code_execution", code)).or(result.map(Self::result))
    }

    /// Recognises a provider's call that is listed as an ordinary tool call, under the type of its
    /// item, such as `web_search_call`. Instrumentation that flattens a response records it so.
    pub(super) fn of_flattened(call: &super::ToolCall) -> Option<Self> {
        ITEMS.contains(&&*call.name).then(|| Self {
            id: call.id.clone(),
            name: call.name.trim_end_matches("_call").to_owned(),
            input: Some(call.arguments.clone()),
            ..Self::default()
        })
    }

    /// Reads a result that came as a `tool` message in the same response as its call.
    pub(super) fn of_result(id: Option<String>, text: String) -> Self {
        Self { id, ..Self::result(&serde_json::json!({"output": text})) }
    }

    /// Reads the name and the input of a call.
    fn call(kind: &str, part: &Value) -> Self {
        let names = ["arguments", "args", "input", "queries", "action", "code", "servertoolcall"];
        let name = id_or_name(any_of(part, &["name", "toolname"]));
        Self {
            id: id_or_name(any_of(part, &CALL_IDS)),
            name: name.unwrap_or_else(|| kind.trim_end_matches("_call").to_owned()),
            input: text_of(any_of(part, &names)),
            ..Self::default()
        }
    }

    /// Reads the output, the documents or the error of a result.
    fn result(part: &Value) -> Self {
        let names =
            ["output", "outputs", "results", "content", "servertoolcallresponse", "response"];
        // An image that the provider made is its `result`, and is no text.
        let result = Some(at(part, "result")).filter(|_| part["type"] != "image_generation_call");
        let given = first([any_of(part, &names)].into_iter().chain(result));
        let status = any_of(part, &["status", "outcome"]).as_str().unwrap_or_default();
        let has_failed = at(part, "iserror") == true
            || ["failed", "error", "OUTCOME_FAILED"].contains(&status)
            || has(given, "errorcode");
        let output = text_of(given).map(|_| readable(given));
        let stated = text_of(first([&part["error"]["message"], &part["error"]]));
        let id = id_or_name(any_of(part, &CALL_IDS));
        if has_failed || stated.is_some() {
            let error = stated.or(output).unwrap_or_else(|| "error".to_owned());
            return Self { id, error: Some(error), ..Self::default() };
        }
        let listed = Some(parsed(given)).filter(Value::is_array);
        Self { id, output, documents: listed.and_then(|it| documents(&it)), ..Self::default() }
    }

    /// Whether the tool searches files or the web, so that its results are the reply's `context`.
    pub(crate) fn is_a_search(&self) -> bool {
        ["file_search", "web_search"].iter().any(|name| self.name.starts_with(name))
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &String> {
        let own = [&self.input, &self.output, &self.error].into_iter().flatten();
        own.chain(self.documents.iter().flatten())
    }

    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let own = [&mut self.input, &mut self.output, &mut self.error].into_iter().flatten();
        own.chain(self.documents.iter_mut().flatten())
    }
}

/// How far back a result looks for its call, which bounds the work on a huge response.
const MOST_OPEN_CALLS: usize = 100;

/// Adds a call to `calls`, or joins a result to the call that it answers.
pub(super) fn add(calls: &mut Vec<HostedCall>, new: HostedCall) {
    let is_answered = |call: &&mut HostedCall| {
        new.name.is_empty() && !call.name.is_empty() && (new.id.is_none() || call.id == new.id)
    };
    match calls.iter_mut().rev().take(MOST_OPEN_CALLS).find(is_answered) {
        Some(call) => {
            call.output = new.output;
            call.error = new.error;
            call.documents = new.documents;
        }
        None => calls.push(new),
    }
}

/// A result as text, without fields such as Anthropic's `encrypted_content`, which only the
/// provider can read.
fn readable(result: &Value) -> String {
    let mut result = result.clone();
    for item in result.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        item.retain(|name, _| !name.starts_with("encrypted"));
    }
    as_text(&result).into_owned()
}
