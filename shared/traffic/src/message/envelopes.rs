//! Finds the messages in an envelope, which is a provider's or a framework's request or response. A
//! value in no known envelope is the application's own text, and stays as it was written.

use juror_core::as_text;
use serde_json::{Value, json};

use super::{
    HostedCall, Message, hosted, messages,
    parts::{is_a_call, is_item, is_parts, role_of},
    streams::Stream,
};
use crate::{
    json::{any_of, at, first, has, items, parse, unquoted},
    python::{is_repr, message_text},
};

/// The content of a request to a model.
#[derive(Default)]
pub(crate) struct Request {
    pub(crate) messages: Vec<Message>,
    /// The tools' definitions that LangChain's callback for Langfuse records as `tool` messages.
    pub(crate) tools: Vec<Value>,
    /// Whether the request has a Python object's repr in place of a prompt or of messages.
    pub(crate) is_a_repr: bool,
}

impl Request {
    /// Reads a whole request, a list of messages, one message or plain text.
    pub(crate) fn read(input: &Value) -> Self {
        let mut request = Self::default();
        request.add(input);
        // Drop the hosted tools in the history, since they are steps of the earlier call that ran
        // them.
        request.messages.retain_mut(|message| {
            std::mem::take(&mut message.hosted).is_empty() || !message.is_empty()
        });
        request
    }

    fn add(&mut self, input: &Value) {
        let names = ["messages", "contents", "prompt", "input", "prompts", "conversations"];
        let inner = first([any_of(input, &names), &input["kwargs"]["messages"]]);
        match input {
            Value::Null => {}
            _ if role_of(input).is_some() => self.messages.extend(messages([input], "user")),
            Value::Array(list) if list.iter().any(|it| role_of(it).is_some() || is_item(it)) => {
                let (tools, said): (Vec<_>, _) = list.iter().partition(|it| is_definition(it));
                self.tools.extend(tools.into_iter().map(|tool| tool["content"].clone()));
                self.messages.extend(messages(said, "user"));
            }
            // LangChain records a batch of one prompt, as `[[...]]` or `["..."]`.
            Value::Array(list) if list.len() == 1 && !list[0].is_object() => self.add(&list[0]),
            // Gemini's `contents` may leave out the role.
            Value::Array(list) if list.iter().all(|it| has(it, "parts")) => {
                self.messages.extend(messages(list, "user"));
            }
            _ if is_parts(input) => self.say("user", input),
            // This is a whole request, which may have its system prompt beside its messages.
            _ if !inner.is_null() => {
                let system = first([
                    any_of(input, &["system", "instructions", "systeminstruction"]),
                    at(&input["config"], "systeminstruction"),
                ]);
                if !system.is_null() {
                    self.say("system", first([&system["parts"], system]));
                }
                self.add(inner);
            }
            other => {
                let mut texts = items(other).iter().chain([other]).filter_map(Value::as_str);
                self.is_a_repr |= texts.any(is_repr);
                self.messages.push(Message::new("user", message_text(&as_text(other))));
            }
        }
    }

    /// Adds a message with this role, whose content is text or a list of parts.
    fn say(&mut self, role: &str, content: &Value) {
        self.messages.extend(messages([&json!({"content": content})], role));
    }
}

/// Whether a `tool` message holds a tool's definition, and not a tool's result.
fn is_definition(message: &Value) -> bool {
    let content = &message["content"];
    message["role"] == "tool"
        && !has(message, "toolcallid")
        && (has(&content["function"], "name") || has(content, "inputschema"))
}

/// Reads the reply from a response, a message, server-sent events or plain text.
pub(crate) fn reply(output: &Value) -> Option<Message> {
    if output.is_null() {
        return None;
    }
    let value = unquoted(output).as_str().and_then(parse);
    let opened = open_envelope(value.as_ref().unwrap_or(output));
    opened.unwrap_or_else(|| {
        let text = as_text(output);
        let frames = text.contains("data: {").then(|| Stream::of_events(&text)).flatten();
        let streamed = frames.map(|stream| stream.text).filter(|text| !text.is_empty());
        Some(Message::new("assistant", streamed.unwrap_or_else(|| message_text(&text))))
    })
}

/// The provider's word for why a reply finished, such as `stop`. It is empty if there is none.
pub(crate) fn finish_reason(output: &Value) -> String {
    let parsed = output.as_str().and_then(parse);
    let response = parsed.as_ref().unwrap_or(output);
    let messages = [&response[0], response].into_iter().filter(|it| role_of(it).is_some());
    let mut holders = messages.chain([&response["choices"][0], &response["candidates"][0]]);
    let status = || response["status"].as_str().filter(|_| response["object"] == "response");
    let reason = holders.find_map(|it| any_of(it, &["finishreason", "stopreason"]).as_str());
    reason.or_else(status).unwrap_or_default().to_owned()
}

/// Takes the reply out of a response. Returns `None` if `value` is no known envelope, and
/// `Some(None)` if it is an envelope with no reply in it.
pub(super) fn open_envelope(value: &Value) -> Option<Option<Message>> {
    let is_reply = |it: &&Value| role_of(it) == Some("assistant");
    let choice = &value["choices"][0];
    let candidate = &value["candidates"][0];
    let generation = first([&value["generations"][0][0], &value["generations"][0]]);
    // A message may stand alone, as Anthropic's does, or be held as by Ollama, ADK and Bedrock.
    let held = [value, &value["message"], &value["content"], &value["output"]["message"]];
    if let Some(message) = held.into_iter().find(is_reply) {
        return Some(joined([message]));
    }
    Some(match value {
        // OpenAI's Chat Completions, and then its older Completions.
        _ if choice.get("message").is_some() => joined([&choice["message"]]),
        _ if has(choice, "text") && choice.get("finish_reason").is_some() => joined([choice]),
        // Gemini's `candidates`.
        _ if has(&candidate["content"], "parts") || has(candidate, "finishreason") => {
            joined([&candidate["content"]])
        }
        // LangChain's `LLMResult`.
        _ if has(generation, "message") || has(generation, "text") => generated(generation),
        // OpenAI's Responses API.
        _ if value["object"] == "response" => joined(items(&value["output"])),
        _ if value["type"] == "LLMResult" || value["object"] == "chat.completion" => None,
        Value::Array(list) if value[0]["object"] == "chat.completion.chunk" => streamed(list),
        Value::Array(list) if list.iter().any(|it| is_reply(&it) || is_item(it)) => last_turn(list),
        // Tool calls or parts that are recorded without a message around them.
        _ if is_calls(value) => joined([&json!({"tool_calls": value})]),
        _ if is_calls(at(value, "toolcalls")) && role_of(value).is_none() => joined([value]),
        _ if is_parts(value) && has(&value[0], "type") => joined([&json!({"content": value})]),
        // A state that holds a conversation, as LangGraph's does.
        _ if items(&value["messages"]).iter().any(|it| is_reply(&it)) => {
            last_turn(items(&value["messages"]))
        }
        _ if counts_tokens(value) => {
            let names = ["outputtext", "completion", "generation", "response", "text", "content"];
            let text = any_of(value, &names);
            (text.is_string() || is_parts(text)).then(|| joined([&json!({"content": text})]))?
        }
        _ => return None,
    })
}

/// Whether `value` is a list of tool calls for the application to run. Vercel's AI SDK marks those
/// that the provider ran with `providerExecuted`.
fn is_calls(value: &Value) -> bool {
    let is_flagged = |call: &Value| at(call, "providerexecuted") == true;
    !items(value).is_empty() && items(value).iter().all(|it| is_a_call(it) && !is_flagged(it))
}

/// Whether `value` reports a count of tokens, which marks it as some provider's response. Ollama's
/// is `eval_count`, and that of Llama on Bedrock is `generation_token_count`.
fn counts_tokens(value: &Value) -> bool {
    let usage = any_of(value, &["usage", "usagemetadata", "tokenusage"]).as_object();
    usage.is_some_and(|usage| usage.keys().any(|name| name.to_lowercase().contains("token")))
        || has(value, "evalcount")
        || has(value, "generationtokencount")
}

/// Merges messages or items that together are one reply. Returns `None` if they have neither text
/// nor a tool call.
fn joined<'a>(values: impl IntoIterator<Item = &'a Value>) -> Option<Message> {
    let mut values: Vec<_> = values.into_iter().collect();
    // In OpenAI's Responses API, a message with `"phase": "commentary"` says what the model is
    // about to do, and is no part of the answer that follows it.
    let is_commentary = |value: &Value| value["phase"] == "commentary";
    if values.iter().any(|it| role_of(it) == Some("assistant") && !is_commentary(it)) {
        values.retain(|value| !is_commentary(value));
    }
    let all = messages(values, "assistant");
    let hosted = hosted_calls(&all);
    let mut said = all.into_iter().filter(|it| it.role != "tool");
    let mut reply = Message { hosted, ..said.next()? };
    for Message { text, calls, has_media, .. } in said {
        let texts = [reply.text.take(), text].into_iter().flatten().filter(|it| !it.is_empty());
        reply.text = texts.reduce(|all, text| all + "\n" + &text);
        reply.calls.extend(calls);
        reply.has_media |= has_media;
    }
    if reply.has_media && reply.calls.is_empty() {
        reply.text.get_or_insert_with(|| "[file]".to_owned());
    }
    Some(reply).filter(|reply| reply.text.is_some() || !reply.calls.is_empty())
}

/// The tools that the provider ran in these messages, each with its result.
fn hosted_calls(messages: &[Message]) -> Vec<HostedCall> {
    let mut calls = Vec::new();
    for message in messages {
        message.hosted.iter().for_each(|call| hosted::add(&mut calls, call.clone()));
        if let (Some(text), "tool", false) = (&message.text, &*message.role, calls.is_empty()) {
            hosted::add(&mut calls, HostedCall::of_result(message.answers.clone(), text.clone()));
        }
    }
    calls.retain(|call| !call.name.is_empty());
    for call in &mut calls {
        // Only a search has documents, and they make its raw output redundant.
        match call.is_a_search() {
            true if call.documents.is_some() => call.output = None,
            _ => call.documents = None,
        }
    }
    calls
}

/// The reply in a list, which may be a whole conversation, several choices, or the items of one
/// response. A conversation has a reply only if it ends with the assistant's message.
fn last_turn(list: &[Value]) -> Option<Message> {
    let is_from_others = |it: &Value| role_of(it).is_some_and(|role| role != "assistant");
    match list.iter().rposition(is_from_others) {
        Some(at) if at + 1 == list.len() => None,
        Some(_) => {
            let asked = list.iter().rposition(|it| role_of(it) == Some("user"));
            let turn = messages(&list[asked.map_or(0, |at| at + 1)..], "assistant");
            Some(Message { hosted: hosted_calls(&turn), ..joined(list.last())? })
        }
        None if list.iter().all(|it| has(it, "finishreason")) => {
            list.iter().find_map(|choice| joined([choice]))
        }
        None => joined(list),
    }
}

/// The reply in one of LangChain's generations. When parsing fails inside LangChain's call, only
/// the HTTP body in `response_metadata` has the reply.
fn generated(generation: &Value) -> Option<Message> {
    let message = first([&generation["message"], generation]);
    let body = &first([&message["kwargs"], message])["response_metadata"]["body"];
    open_envelope(body).unwrap_or_else(|| joined([message]))
}

/// Joins the text of OpenAI's `chat.completion.chunk` objects.
fn streamed(chunks: &[Value]) -> Option<Message> {
    let pieces = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str());
    Some(Message::new("assistant", pieces.collect::<String>())).filter(|it| !it.is_empty())
}

/// Whether `text` starts as a known envelope does and is not valid JSON, which means that it was
/// truncated. Other broken JSON may be a model's own reply, and must be judged.
pub(crate) fn is_broken_envelope(text: &str) -> bool {
    const ROLES: [&str; 6] = ["assistant", "user", "system", "model", "developer", "human"];
    /// How envelopes start, once white space, quotes and the opening brackets are removed.
    const STARTS: [&str; 13] = [
        "id:chatcmpl",
        "id:resp_",
        "id:msg_",
        "id:rs_",
        "choices:[{finish_reason:",
        "choices:[{index:",
        "candidates:[{content:",
        "sdk_http_response:",
        "model_version:",
        "generations:[",
        "lc:1,",
        "messages:[[",
        "messages:[{type:",
    ];
    if !text.trim_start_matches(['"', ' ']).starts_with(['{', '[']) {
        return false;
    }
    let is_kept = |letter: &char| !letter.is_whitespace() && !"\"'\\".contains(*letter);
    let head: String = text.chars().take(400).filter(is_kept).collect();
    let has_role = |role: &&str| {
        let own = format!("role:{role},");
        ["content:", "parts:", "tool_calls:"].iter().any(|it| head.contains(&(own.clone() + it)))
    };
    let start = head.trim_start_matches(['{', '[']);
    (STARTS.iter().any(|known| start.starts_with(known)) || ROLES.iter().any(has_role))
        && unquoted(&text.into()).as_str().and_then(parse).is_none()
}
