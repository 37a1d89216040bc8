//! Reads records that are whole conversations, such as `{"messages": [...]}`.

use juror_core::limits::clip;
use serde_json::{Value, json};

use super::{Entry, logged};
use crate::{
    NoJobCause,
    json::{Record, any_of, either, id_or_name, items},
    message::{self, Message, Request},
    python::structured,
    span::{Kind, Origin, Span},
    unknown::is_named_like_an_output,
};

/// The names that ShareGPT, OpenAI, DeepEval and Ragas have for a record's list of messages.
pub(super) const NAMES: [&str; 5] =
    ["conversations", "messages", "conversation", "turns", "userinput"];
/// Words in the name of a list of messages that is not this conversation, such as `chat_history`.
const OTHER_LISTS: [&str; 11] = [
    "history",
    "context",
    "prompt",
    "input",
    "example",
    "shot",
    "expected",
    "reference",
    "gold",
    "chosen",
    "rejected",
];

/// The record's messages: the list under a known name, or else its only list in which both the user
/// and the assistant speak. Returns null if there is none.
pub(super) fn find(record: &Record) -> Value {
    let named = structured(either(record, &NAMES));
    // If the record has a field such as `answer`, a list of messages is only the history before it.
    let has_an_answer =
        || record.iter().any(|(name, it)| it.is_string() && is_named_like_an_output(name));
    if !named.is_null() || has_an_answer() {
        return named;
    }
    let is_other = |name: &str| OTHER_LISTS.iter().any(|word| name.to_lowercase().contains(word));
    let values = record.iter().filter(|(name, _)| !is_other(name));
    let mut lists = values.map(|(_, value)| structured(value)).filter(|list| {
        items(list).iter().any(is_reply) && items(list).iter().any(|it| has_role(it, "user"))
    });
    lists.next().filter(|_| lists.next().is_none()).unwrap_or_default()
}

/// Whether a list has a message from the assistant, or from an unknown role that may mean the
/// assistant.
pub(super) fn is_conversation(said: &Value) -> bool {
    items(said).iter().any(|message| is_reply(message) || unknown_role(message).is_some())
}

/// Reads a conversation as one call. Its last reply is the output, all messages before that are the
/// input, and `turns` has the whole conversation.
pub(super) fn read(record: Record, said: &Value) -> Entry {
    let said = items(said);
    let last = said.iter().rposition(is_reply).unwrap_or_default();
    // A later message from an unknown speaker may be the reply.
    if let Some(role) = said[last..].iter().find_map(unknown_role) {
        return Entry::Nothing(NoJobCause::Invalid.because(format!(
            "a message has the unknown role `{}`; use `user`, `assistant`, `system` or `tool`",
            clip(role, 40)
        )));
    }
    logged(record, |record| span(record, said, last))
}

/// Whether a message has this role, and holds more than the provider's own tool calls.
fn has_role(message: &Value, role: &str) -> bool {
    let read = message::messages([message], "");
    read.iter().any(|it| it.role == role && (it.hosted.is_empty() || !it.is_empty()))
}

fn is_reply(message: &Value) -> bool {
    has_role(message, "assistant")
}

/// The role of a message, if it means none of the four standard roles.
fn unknown_role(message: &Value) -> Option<&str> {
    // `function_call` is ShareGPT's role for a tool call, and so is not unknown.
    let name = any_of(message, &["role", "from"]).as_str().filter(|it| *it != "function_call")?;
    let is_known = |it: &Message| ["system", "user", "assistant", "tool"].contains(&&*it.role);
    (!message::messages([message], "").iter().all(is_known)).then_some(name)
}

/// Builds the call whose reply is the message at index `last`.
fn span(record: &Record, said: &[Value], last: usize) -> Span {
    let get = |names: &[&str]| either(record, names);
    let mut span = Span {
        id: id_or_name(get(&["id"])),
        session: id_or_name(get(&["session", "sessionid"])),
        kind: Kind::Llm,
        origin: Origin::Line,
        ..Span::default()
    };
    span.set_times(get(&["timestamp"]), &Value::Null);
    span.tag_from_list(get(&["tags"]));
    let tools = structured(get(&["tools"]));
    let request = json!({"system": get(&["system"]), "messages": said[..last], "tools": tools});
    span.read_call(&request, &said[last], Vec::new());
    let all = Request::read(&said.into()).messages;
    span.own_fields.insert("turns".to_owned(), turns(&all).into());
    span
}

/// Groups messages into turns: each message of the user, with all that the assistant said to it.
fn turns(messages: &[Message]) -> Vec<Value> {
    let mut turns = Vec::<Value>::new();
    for message in messages {
        match (&*message.role, message.said(), turns.last_mut()) {
            ("user", ..) => turns.push(json!({"input": message.text, "output": null})),
            ("assistant", Some(text), Some(turn)) => match &mut turn["output"] {
                Value::String(earlier) => earlier.extend(["\n", text]),
                none => *none = text.into(),
            },
            ("assistant", Some(text), None) => turns.push(json!({"input": null, "output": text})),
            _ => {}
        }
    }
    turns
}
