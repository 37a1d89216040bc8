//! Reads one message and its parts, as OpenAI, Anthropic, Gemini, Bedrock, LangChain, Vercel and
//! OpenTelemetry write them.

use juror_core::as_text;
use serde_json::Value;

use super::{HostedCall, Message, ToolCall, hosted};
use crate::{
    json::{any_of, at, first, has, id_or_name, items, parse},
    python::message_text,
};

/// One part of a message's content.
enum Part {
    Text(String),
    Call(ToolCall),
    /// A tool's result, which becomes a message of its own.
    Result(Message),
    /// An image, a sound or a file, with the word for its type.
    Media(String),
    Hosted(HostedCall),
    /// Reasoning or a marker, which the user did not see.
    Hidden,
    /// A part of an unknown type, as JSON.
    Unknown(String),
}

/// The standard role that `name` means. The name may be a class or an enum's member, such as
/// LangChain's `AIMessageChunk` or LlamaIndex's `MessageRole.USER`.
fn role(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    let name = name.rsplit('.').next().unwrap_or_default();
    Some(match name.trim_end_matches("chunk").trim_end_matches("message") {
        "system" | "developer" => "system",
        "user" | "human" => "user",
        "assistant" | "ai" | "model" | "gpt" | "chatgpt" | "bot" | "chatbot" => "assistant",
        "tool" | "function" | "observation" => "tool",
        _ => return None,
    })
}

/// The standard role that `name` means in what is surely a message. This accepts more words than
/// [`role`], such as `customer` and `agent`, which elsewhere may be a field of a person's record.
fn role_of_a_speaker(name: &str) -> Option<&'static str> {
    Some(match &*name.to_ascii_lowercase() {
        "customer" | "client" | "visitor" | "caller" | "prompter" => "user",
        "agent" | "role_agent" | "support" | "operator" | "llm" => "assistant",
        "ipython" | "environment" | "tool_response" | "function_response" => "tool",
        _ => return role(name),
    })
}

/// The object that holds a message's fields, and the message's role if it has one.
///
/// LangChain wraps a message as `{"lc": 1, "id": [..., "AIMessage"], "kwargs": {...}}` or as
/// `{"type": "ai", "data": {...}}`. ShareGPT writes `{"from": "gpt", "value": "..."}`.
fn unwrapped(value: &Value) -> (&Value, Option<&str>) {
    let (body, class) = match (value.get("kwargs"), value.get("data")) {
        (Some(body), _) if has(value, "lc") => (body, items(&value["id"]).last()),
        (_, Some(body)) if body.get("content").is_some() => (body, value.get("type")),
        _ => (value, value.get("type").filter(|_| value.get("content").is_some())),
    };
    let from = body.get("from").filter(|_| body.get("value").is_some());
    let named = body.get("role").and_then(Value::as_str);
    let says_something = ["content", "parts", "text"].iter().any(|it| body.get(it).is_some());
    let known = if says_something { role_of_a_speaker } else { role };
    let implied = || match from {
        Some(from) => from.as_str().and_then(role_of_a_speaker),
        None => class?.as_str().and_then(role),
    };
    (body, named.map(|name| known(name).unwrap_or(name)).or_else(implied))
}

/// The role and the content of a message in LangChain's short form, `["user", "Hello"]`.
fn as_pair(value: &Value) -> Option<(&'static str, &Value)> {
    let [name, content] = items(value) else { return None };
    Some((role(name.as_str()?)?, content))
}

/// The role of a message in any format, or `None` if `value` is no message.
pub(super) fn role_of(value: &Value) -> Option<&str> {
    as_pair(value).map(|(role, _)| role).or_else(|| unwrapped(value).1)
}

/// Whether `value` is one of the items of OpenAI's Responses API that have a type and no role, such
/// as `function_call`.
pub(super) fn is_item(value: &Value) -> bool {
    let kind = value["type"].as_str().unwrap_or_default();
    ["reasoning", "compaction", "mcp_list_tools", "mcp_approval_request"].contains(&kind)
        || kind.ends_with("_call")
        || kind.ends_with("_call_output")
}

/// Whether `value` is a list of a message's parts, and not a list that the application made.
pub(super) fn is_parts(value: &Value) -> bool {
    let is_part = |part: &Value| match part.as_object() {
        Some(fields) if fields.contains_key("type") => typed_part(part).is_some(),
        Some(fields) if fields.len() == 1 && part["text"].is_string() => true,
        _ => part_by_key(part).is_some(),
    };
    items(value).iter().any(is_part) && items(value).iter().all(|it| is_part(it) || is_thought(it))
}

/// Whether `value` is a tool call: it has an id, a tool's name and arguments, and no result.
pub(super) fn is_a_call(value: &Value) -> bool {
    let inner = first([&value["function"], value]);
    let is_named_as_one =
        has(value, "toolcallid") || has(value, "toolname") || has(value, "function");
    let has_arguments =
        has(inner, "arguments") || has(inner, "args") || (is_named_as_one && has(inner, "input"));
    any_of(value, &["toolcallid", "callid", "id"]).is_string()
        && any_of(inner, &["toolname", "name"]).is_string()
        && has_arguments
        && any_of(value, &["output", "result"]).is_null()
}

/// Whether a part is the model's reasoning. Its type may be a class's full name, such as .NET's
/// `Microsoft.Extensions.AI.TextReasoningContent`.
fn is_thought(part: &Value) -> bool {
    let kind = any_of(part, &["type", "$type"]).as_str().unwrap_or_default().to_lowercase();
    ["reasoning", "thinking", "thought", "compaction"].iter().any(|word| kind.contains(word))
}

/// Reads a list of messages. Each tool result becomes a message of its own, and a message that has
/// only reasoning is dropped. `default_role` is for messages that name no role.
pub(crate) fn messages<'a>(
    values: impl IntoIterator<Item = &'a Value>,
    default_role: &str,
) -> Vec<Message> {
    let mut read = Vec::new();
    for value in values {
        read_message(value, default_role, &mut read);
    }
    read
}

/// Reads one recorded message, which may add no message or several to `into`.
fn read_message(value: &Value, default_role: &str, into: &mut Vec<Message>) {
    // Find the role, and the field that holds the content.
    let (body, named) = unwrapped(value);
    let fields = ["content", "parts", "contents", "blocks", "value", "refusal", "text"];
    let (role, content) = match (as_pair(value), named) {
        (Some(pair), _) => pair,
        (_, None) if is_item(value) => ("assistant", value),
        (_, None) if !value.is_object() => (default_role, value),
        _ if body["content"] == "" && has(body, "refusal") => ("assistant", &body["refusal"]),
        _ => (named.unwrap_or(default_role), any_of(body, &fields)),
    };
    let parts = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
    let holds_results = || parts.iter().any(|it| matches!(part(it), Part::Result(_)));
    if role == "tool" && !holds_results() {
        return into.push(result(any_of(body, &["toolcallid", "id", "name"]), content));
    }

    // Sort the parts into text, tool calls, results and hosted tools.
    let mut message = Message { role: role.to_owned(), ..Message::default() };
    let mut texts = Vec::new();
    let mut calls = Vec::new();
    let mut has_other_parts = false;
    // Next to a model's text, a part of an unknown type is the provider's or the framework's own
    // data, and is dropped. Alone, it is kept as JSON, since it may be the reply.
    let has_known_text = role == "assistant"
        && parts.len() > 1
        && parts.iter().any(|it| matches!(part(it), Part::Text(_) | Part::Call(_)));
    for value in parts.iter().filter(|part| !part.is_null()) {
        message.has_media |= value["type"] == "image_generation_call";
        // An object that is the whole content is the application's own, unless it has a known type.
        let read = match content.is_object() {
            true => typed_part(value).unwrap_or_else(|| Part::Text(value.to_string())),
            false => part(value),
        };
        has_other_parts |= matches!(read, Part::Result(_) | Part::Hidden);
        match read {
            Part::Text(text) => texts.push(text),
            Part::Call(call) => calls.push(call),
            Part::Result(result) => into.push(result),
            Part::Media(kind) => {
                message.has_media = true;
                texts.push(format!("[{kind}]"));
            }
            Part::Hosted(call) => hosted::add(&mut message.hosted, call),
            Part::Unknown(json) if !has_known_text => texts.push(json),
            Part::Hidden | Part::Unknown(_) => {}
        }
    }

    // Media and tool calls may also be fields of the message, beside its content.
    message.has_media |= has(body, "audio") || !items(at(body, "images")).is_empty();
    message.text = (!texts.is_empty()).then(|| texts.join("\n"));
    for call in distinct_calls(body, calls) {
        match HostedCall::of_flattened(&call) {
            Some(hosted) => message.hosted.push(hosted),
            None => message.calls.push(call),
        }
    }
    if !(has_other_parts && message.is_empty() && message.hosted.is_empty()) {
        into.push(message);
    }
}

/// The tool calls of a message, without repeats. LangChain records one tool call in up to three
/// fields. `additional_kwargs` is read first, because it has the arguments as the model wrote them.
fn distinct_calls(body: &Value, in_parts: Vec<ToolCall>) -> Vec<ToolCall> {
    let more = at(body, "additionalkwargs");
    let listed = |list: &Value| items(list).iter().map(call).collect::<Vec<_>>();
    let single = first([at(body, "functioncall"), at(more, "functioncall")]);
    let sources = [
        listed(at(more, "toolcalls")),
        listed(at(body, "toolcalls")),
        listed(at(body, "invalidtoolcalls")),
        Vec::from_iter(single.is_object().then(|| call(single))),
        in_parts,
    ];
    let identity = |call: &ToolCall| {
        let arguments = parse(&call.arguments).map_or(call.arguments.clone(), |it| it.to_string());
        call.id.clone().into_iter().chain([format!("{}({arguments})", call.name)])
    };
    let mut calls = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for mut source in sources.into_iter().filter(|source| !source.is_empty()) {
        source.retain(|call| seen.is_empty() || !identity(call).any(|it| seen.contains(&it)));
        seen.extend(source.iter().flat_map(identity));
        calls.extend(source);
    }
    calls
}

/// Reads a tool call. OpenAI nests it under `function` or `custom`, and names a built-in tool only
/// by a type such as `shell_call`.
fn call(value: &Value) -> ToolCall {
    let inner = first([&value["function"], &value["custom"], value]);
    let arguments = any_of(inner, &["arguments", "args", "input", "action", "operation"]);
    let built_in = || Some(value["type"].as_str()?.strip_suffix("_call")?.to_owned());
    ToolCall {
        id: id_or_name(any_of(value, &["callid", "toolcallid", "tooluseid", "id"])),
        name: id_or_name(any_of(inner, &["name", "toolname"]))
            .or_else(built_in)
            .unwrap_or_default(),
        arguments: if arguments.is_null() { "{}".into() } else { as_text(arguments).into() },
    }
}

/// Reads a part of any format. A part that is not recognised is text if it has no type.
fn part(value: &Value) -> Part {
    if let Some(known) = part_by_key(value).or_else(|| typed_part(value)) {
        return known;
    }
    let kind = value["type"].as_str().unwrap_or_default();
    match value["text"].as_str() {
        _ if is_thought(value) => Part::Hidden,
        _ if is_a_call(value) => Part::Call(call(value)),
        Some(text) => Part::Text(text.to_owned()),
        // These are the classes for media in .NET's `Microsoft.Extensions.AI`.
        None if kind.ends_with("DataContent") || kind.ends_with("UriContent") => {
            Part::Media("file".to_owned())
        }
        None if kind.is_empty() => Part::Text(as_text(value).into_owned()),
        None => Part::Unknown(value.to_string()),
    }
}

/// Reads a part that names a known type, under `type`, Pydantic AI's `part_kind` or LlamaIndex's
/// `block_type`.
fn typed_part(value: &Value) -> Option<Part> {
    let kind = any_of(value, &["type", "partkind", "blocktype"]).as_str()?.replace('-', "_");
    if let Some(hosted) = HostedCall::of_part(&kind, value) {
        return Some(Part::Hosted(hosted));
    }
    Some(match &*kind {
        _ if value["thought"] == true => Part::Hidden,
        "text" | "input_text" | "output_text" | "refusal" => {
            Part::Text(any_of(value, &["text", "content", "refusal"]).as_str()?.to_owned())
        }
        "tool_call"
        | "tool_use"
        | "function_call"
        | "custom_tool_call"
        | "computer_call"
        | "shell_call"
        | "local_shell_call"
        | "apply_patch_call"
        | "mcp_approval_request" => Part::Call(call(value)),
        "tool_result"
        | "tool_call_response"
        | "tool_return"
        | "function_call_output"
        | "custom_tool_call_output" => Part::Result(result_part(value)),
        "image" | "image_url" | "input_image" | "audio" | "audio_url" | "input_audio"
        | "output_audio" | "video" | "video_url" | "file" | "input_file" | "document_url"
        | "blob" | "uri" | "binary" | "media" => Part::Media(kind),
        "document" if value["source"]["type"] == "text" => {
            Part::Text(as_text(&value["source"]["data"]).into_owned())
        }
        "document" if has(value, "source") => Part::Media(kind),
        "reasoning" | "thinking" | "redacted_thinking" | "redacted_reasoning" | "step_start"
        | "mcp_list_tools" | "compaction" => Part::Hidden,
        _ if kind.starts_with("server_tool_") => Part::Hidden,
        _ => return None,
    })
}

/// Reads a part whose key gives its type, such as Gemini's `{"functionCall": {...}}` or Bedrock's
/// `{"toolUse": {...}}`.
fn part_by_key(value: &Value) -> Option<Part> {
    let present = |names: &[&str]| Some(any_of(value, names)).filter(|it| it.is_object());
    if value["thought"] == true || present(&["reasoningcontent", "cachepoint"]).is_some() {
        return Some(Part::Hidden);
    }
    let called = || Some(Part::Call(call(present(&["functioncall", "tooluse"])?)));
    let answered =
        || Some(Part::Result(result_part(present(&["functionresponse", "toolresult"])?)));
    let media = || {
        let data = present(&["inlinedata", "filedata"]);
        let data = data.or(present(&["image", "document", "video"]).filter(|it| has(it, "source")));
        data.map(|_| Part::Media("file".to_owned()))
    };
    called()
        .or_else(answered)
        .or_else(media)
        .or_else(|| HostedCall::of_untyped_part(value).map(Part::Hosted))
}

/// Reads a part that is a tool's result.
fn result_part(value: &Value) -> Message {
    result(
        any_of(value, &["callid", "toolcallid", "tooluseid", "id", "name", "toolname"]),
        any_of(value, &["response", "result", "content", "output"]),
    )
}

/// Builds the `tool` message with this content. `answers` is the tool call's id or the tool's name.
fn result(answers: &Value, content: &Value) -> Message {
    let mut message = Message { answers: id_or_name(answers), ..Message::new("tool", "") };
    let mut text_of = |value: &Value| match part(value) {
        Part::Text(text) => text,
        Part::Media(kind) => {
            message.has_media = true;
            format!("[{kind}]")
        }
        _ => value.to_string(),
    };
    // Vercel's AI SDK wraps a result as `{"type": "json", "value": ...}`.
    let is_tagged = matches!(content["type"].as_str(), Some("text" | "json"));
    let text = match content {
        Value::Null => String::new(),
        _ if is_parts(content) => {
            items(content).iter().map(&mut text_of).collect::<Vec<_>>().join("\n")
        }
        _ if is_tagged && has(content, "value") => as_text(&content["value"]).into_owned(),
        Value::String(text) => message_text(text),
        _ => content.to_string(),
    };
    Message { text: Some(text), ..message }
}

/// Reads the output of a tool's span, without the message that a framework wraps it in.
pub(crate) fn tool_result(output: &Value) -> Message {
    let value = output.as_str().and_then(parse);
    let value = value.as_ref().unwrap_or(output);
    let value = Some(&value["output"]).filter(|it| role_of(it) == Some("tool")).unwrap_or(value);
    match role_of(value) {
        Some("tool") => messages([value], "tool").pop().unwrap_or_default(),
        // Google's ADK records Gemini's whole `functionResponse`.
        _ if has(value, "name") && has(value, "response") && has(value, "id") => result_part(value),
        // This is LlamaIndex's `ToolOutput`. The model gets its blocks, or else its content.
        _ if has(value, "toolname") && value.get("raw_output").is_some() => {
            let blocks = Some(&value["blocks"]).filter(|blocks| is_parts(blocks));
            result(&Value::Null, blocks.unwrap_or(any_of(value, &["content", "rawoutput"])))
        }
        _ => result(&Value::Null, if is_parts(value) { value } else { output }),
    }
}
