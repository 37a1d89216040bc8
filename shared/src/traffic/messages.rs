//! A request and its reply, in any provider's form, as the fields of a job.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Map, Value, json};

use super::{Exchange, PassedOver, Resource, at, items, parsed};
use crate::{job::as_text, limits::CALL_MESSAGES, verdict::INSTRUCTION};

const REDACTED: [&str; 2] = ["__REDACTED__", "redacted-by-litellm"];

/// One call, as a record gives it. What the record lacks is null.
#[derive(Default)]
pub(super) struct Call {
    pub(super) id: Value,
    pub(super) session: Value,
    pub(super) timestamp: Value,
    pub(super) tags: Vec<(String, Value)>,
    /// Messages or text, or a request that has them.
    pub(super) input: Value,
    /// A message or text, or a response that has one.
    pub(super) output: Value,
    /// What has the request's `response_format` and `tools`.
    pub(super) parameters: Value,
}

struct Message {
    role: String,
    text: Option<String>,
    /// Each tool's name, and its arguments as they were written.
    calls: Vec<(String, String)>,
}

/// The tool calls of a reply that follow its text, or its first call.
#[derive(Default)]
pub(super) struct MoreCalls {
    calls: Vec<(String, String)>,
    /// Each offered tool's parameters. `None` where the request lists no tools.
    schemas: Option<HashMap<String, Value>>,
    /// The record has a `tool` tag of its own.
    pub(super) keep_tool_tag: bool,
}

impl MoreCalls {
    /// For each call, the fields in which its job differs from the `first`.
    pub(super) fn changes(
        &self,
        first: &Map<String, Value>,
    ) -> impl Iterator<Item = Map<String, Value>> {
        (2_usize..).zip(&self.calls).map(move |(number, call)| {
            let mut changes = self.fields_of(call, first["tags"].clone());
            if !first["id"].is_null() {
                changes
                    .insert("id".to_owned(), format!("{}/{number}", as_text(&first["id"])).into());
            }
            changes
        })
    }

    fn fields_of(
        &self,
        (name, arguments): &(String, String),
        mut tags: Value,
    ) -> Map<String, Value> {
        if !self.keep_tool_tag {
            tags["tool"] = name.as_str().into();
        }
        // No arguments are right for a tool that was not offered.
        let schema = self.schemas.as_ref().map(|all| all.get(name).unwrap_or(&Value::Bool(false)));
        object(json!({"output": arguments, "schema": schema, "tags": tags}))
    }
}

impl Call {
    pub(super) fn tag(&mut self, name: &str, value: &Value) {
        self.tags.push((name.to_owned(), value.clone()));
    }

    /// A list of labels, each a name or `name:value`.
    pub(super) fn label(&mut self, labels: &Value) {
        for label in items(&parsed(labels)).iter().filter_map(Value::as_str) {
            let (name, value) = label.split_once(':').unwrap_or((label, "true"));
            self.tag(name.trim(), &value.trim().into());
        }
    }

    pub(super) fn into_exchange(
        self,
        source: Map<String, Value>,
        resource: Option<Arc<Resource>>,
    ) -> Result<Exchange, PassedOver> {
        let (input, reply) = (conversation(&parsed(&self.input)), reply(&self.output));
        if input.len() > CALL_MESSAGES {
            return Err(PassedOver::Invalid);
        }
        let mut texts = input.iter().chain(&reply).filter_map(|message| message.text.as_deref());
        if texts.any(|text| REDACTED.contains(&text)) {
            return Err(PassedOver::Redacted);
        }
        if input.iter().any(|it| {
            it.role == "system" && it.text.as_ref().is_some_and(|text| text.contains(INSTRUCTION))
        }) {
            return Err(PassedOver::OwnCall);
        }
        let tags: Map<_, _> =
            self.tags.into_iter().filter(|(_, value)| !value.is_null() && value != "").collect();
        let mut fields = object(
            json!({"id": self.id, "session": self.session, "timestamp": self.timestamp, "input": transcript(&input)}),
        );
        fields.insert("tags".to_owned(), tags.into());

        let Message { text, calls, .. } =
            reply.unwrap_or(Message { role: String::new(), text: None, calls: Vec::new() });
        let said = text.filter(|text| !text.is_empty() || calls.is_empty());
        let schemas = if calls.is_empty() { None } else { tool_schemas(&self.parameters) };
        let mut more_calls = MoreCalls { calls, schemas, keep_tool_tag: false };
        if let Some(text) = said {
            fields
                .extend(object(json!({"output": text, "schema": reply_schema(&self.parameters)})));
        } else if !more_calls.calls.is_empty() {
            let call = more_calls.calls.remove(0);
            let tags = fields["tags"].take();
            fields.extend(more_calls.fields_of(&call, tags));
        }
        Ok(Exchange { fields, more_calls, source: Some(source), resource })
    }
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

fn first<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

fn conversation(input: &Value) -> Vec<Message> {
    let said =
        |role: &str, content: &Value| Message::read(&json!({"role": role, "content": content}));
    let inner = first([&input["messages"], &input["prompt"], &input["input"]]);
    match input {
        Value::Null => Vec::new(),
        Value::Array(messages) if messages.iter().any(|it| it.get("role").is_some()) => {
            messages.iter().map(Message::read).collect()
        }
        _ if input.get("role").is_some() => vec![Message::read(input)],
        _ if !inner.is_null() => {
            let system =
                Some(first([&input["system"], &input["instructions"]])).filter(|it| !it.is_null());
            system
                .map(|system| said("system", system))
                .into_iter()
                .chain(conversation(inner))
                .collect()
        }
        other => vec![said("user", &as_text(other).into())],
    }
}

/// Text that is JSON is the model's own, and stays as it was written, unless it is a message.
fn reply(output: &Value) -> Option<Message> {
    let value = parsed(output);
    let choice = &value["choices"][0];
    let is_message = |it: &&Value| matches!(it["role"].as_str(), Some("assistant" | "model"));
    let message = [&choice["message"], &value, &value[0]].into_iter().find(is_message);
    let content = match message {
        Some(message) => return Some(Message::read(message)),
        None if choice.get("message").is_some() => return Some(Message::read(&choice["message"])),
        None if choice.get("text").is_some() && choice.get("finish_reason").is_some() => {
            choice["text"].clone()
        }
        None if value["object"] == "response" => {
            let parts = items(&value["output"]).iter().filter(|item| item["type"] != "reasoning");
            parts
                .flat_map(|item| {
                    item["content"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice)
                })
                .cloned()
                .collect()
        }
        None if output.is_null() => return None,
        None => as_text(output).into(),
    };
    Some(Message::read(&json!({"content": content})))
}

impl Message {
    fn read(message: &Value) -> Self {
        let content = first([&message["content"], &message["parts"], &message["refusal"]]);
        let (mut texts, mut calls) = (Vec::new(), Vec::new());
        let mut call = |call: &Value| {
            let call = first([&call["function"], call]);
            calls.push((
                as_text(&call["name"]).into_owned(),
                as_text(first([&call["arguments"], &call["input"]])).into_owned(),
            ));
        };
        for part in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
            let text =
                first([&part["text"], &part["refusal"], &part["response"], &part["content"]]);
            match part["type"].as_str() {
                _ if part.is_null() => {}
                None if !text.is_string() => texts.push(as_text(part)),
                Some("tool_call" | "tool_use" | "function_call") => call(part),
                Some("reasoning" | "thinking" | "redacted_thinking") => {}
                Some(kind) if kind == "blob" || text.is_null() => {
                    texts.push(format!("[{kind}]").into())
                }
                _ => texts.push(as_text(text)),
            }
        }
        items(&message["tool_calls"]).iter().for_each(call);
        let role = message["role"].as_str().unwrap_or("tool").replace("developer", "system");
        Self { role, text: (!texts.is_empty()).then(|| texts.join("\n")), calls }
    }
}

/// Messages in any form, with each one's content as text.
pub(crate) fn plain_input(input: &Value) -> Value {
    transcript(&conversation(input))
}

/// A lone question as text, and anything longer as messages.
fn transcript(messages: &[Message]) -> Value {
    let content = |message: &Message| {
        let calls = message.calls.iter().map(|(name, arguments)| format!("{name}({arguments})"));
        message.text.clone().into_iter().chain(calls).collect::<Vec<_>>().join("\n")
    };
    match messages {
        [] => Value::Null,
        [only] if only.role == "user" => content(only).into(),
        _ => messages
            .iter()
            .map(|message| json!({"role": message.role, "content": content(message)}))
            .collect(),
    }
}

fn reply_schema(parameters: &Value) -> Value {
    let format = parsed(first([
        at(parameters, "responseformat"),
        &parameters["text"]["format"],
        &parameters["output_config"]["format"],
    ]));
    match first([&format["json_schema"]["schema"], &format["schema"]]) {
        Value::Null if format["type"] == "json_object" => json!({"type": "object"}),
        schema => schema.clone(),
    }
}

/// Of two tools with one name, the first counts.
fn tool_schemas(parameters: &Value) -> Option<HashMap<String, Value>> {
    let tools = parsed(&parameters["tools"]);
    let named = |tool: &Value| {
        let tool = first([&tool["function"], tool]);
        let schema = first([&tool["parameters"], &tool["input_schema"]]);
        Some((tool["name"].as_str()?.to_owned(), schema.clone()))
    };
    let tools = Some(items(&tools)).filter(|tools| !tools.is_empty())?;
    Some(tools.iter().rev().filter_map(named).collect())
}
