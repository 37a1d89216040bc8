//! The one model of a message, into which every provider's and framework's format is read.
//!
//! `envelopes` finds the messages in a request or a response, and `parts` reads each message.
//! `plain` and `returned` read the input and output of the application's own functions.

mod envelopes;
mod hosted;
mod names;
mod parts;
mod plain;
mod returned;
mod schemas;
mod streams;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::{
    envelopes::{Request, finish_reason, is_broken_envelope, reply},
    hosted::HostedCall,
    names::{Purpose, words},
    parts::{messages, tool_result},
    plain::{document_ids, documents, ids_if_any, tool_arguments, user_request},
    returned::{Ending, Field, Returned, is_one_word},
    schemas::{forces_a_tool, has_cut_settings, is_output_tool, reply_schema, tool_schemas},
    streams::joined_pieces,
};

/// One message of a conversation. It is stored inside a span, so its fields are never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    /// The role, as `system`, `user`, `assistant` or `tool`. An unknown role is kept as written.
    pub(super) role: String,
    /// The visible text, which leaves out the model's reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) text: Option<String>,
    /// The tools that the model asks the application to run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) calls: Vec<ToolCall>,
    /// The tools that the provider ran itself on the way to this reply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) hosted: Vec<HostedCall>,
    /// In a tool's result, the id of the tool call that it answers, or else the tool's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) answers: Option<String>,
    /// Whether the message has an image, a sound or a file. `text` has at most a word such as
    /// `[image]` in its place.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_media: bool,
}

/// A model's request that the application run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ToolCall {
    pub(super) id: Option<String>,
    pub(super) name: String,
    /// The arguments exactly as the model wrote them, so that a check of shape sees broken JSON.
    pub(super) arguments: String,
}

impl Message {
    pub(super) fn new(role: &str, text: impl Into<String>) -> Self {
        Self { role: role.to_owned(), text: Some(text.into()), ..Self::default() }
    }

    /// The message's text, unless that is only the blank that providers send beside a tool call.
    pub(super) fn said(&self) -> Option<&str> {
        self.text.as_deref().filter(|text| self.calls.is_empty() || !text.trim().is_empty())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.as_deref().is_none_or(str::is_empty) && self.calls.is_empty()
    }

    /// The message as a judge sees it: its text, and then each tool call as `name(arguments)`.
    pub(super) fn content(&self) -> String {
        let calls = self.calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
        self.said().map(str::to_owned).into_iter().chain(calls).collect::<Vec<_>>().join("\n")
    }

    /// Every text in the message, including those of its tool calls and hosted tools.
    pub(super) fn texts(&self) -> impl Iterator<Item = &String> {
        let arguments = self.calls.iter().map(|call| &call.arguments);
        self.text.iter().chain(arguments).chain(self.hosted.iter().flat_map(HostedCall::texts))
    }

    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let arguments = self.calls.iter_mut().map(|call| &mut call.arguments);
        let hosted = self.hosted.iter_mut().flat_map(HostedCall::texts_mut);
        self.text.iter_mut().chain(arguments).chain(hosted)
    }
}

/// Converts messages into a job's `input`: plain text for a lone question, and otherwise a list of
/// `{role, content}`.
pub(super) fn transcript(messages: &[Message]) -> Value {
    match messages {
        [] => Value::Null,
        [only] if only.role == "user" => only.content().into(),
        _ => messages.iter().map(|it| json!({"role": it.role, "content": it.content()})).collect(),
    }
}

/// The text of the user's last message.
pub(super) fn last_question(messages: &[Message]) -> Option<&str> {
    messages.iter().rev().filter(|it| it.role == "user").find_map(|it| it.text.as_deref())
}

/// Converts a request or messages in any provider's format into a job's `input`.
pub fn plain_input(input: &Value) -> Value {
    transcript(&Request::read(input).messages)
}
