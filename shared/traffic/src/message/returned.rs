//! Reads what one of the application's own functions returned to its caller: a reply, a state that
//! has a reply somewhere in it, or a sign that there is no reply.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Message,
    envelopes::open_envelope,
    messages,
    names::{self, Named, Purpose},
    parts::role_of,
    streams::Stream,
};
use crate::{
    json::{any_of, at, first, has, items, parse, whole_number},
    python::message_text,
};

/// How many levels of nesting are searched for the reply.
const MAX_DEPTH: usize = 4;
/// How many of a state's texts are kept, which bounds the size of a stored span.
const MOST_FIELDS: usize = 24;

/// What a function's output says about the reply.
#[derive(Default)]
pub(crate) struct Returned {
    /// The reply, or `None` if no one value stands out as the reply.
    pub(crate) reply: Option<String>,
    pub(crate) ending: Option<Ending>,
    /// The texts of a state that does not clearly name one of them as the reply.
    pub(crate) fields: Vec<Field>,
    /// Whether the state has a field for the reply, with nothing in it.
    pub(crate) has_empty_reply: bool,
}

/// How a returned value shows that the run gave no reply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// The value says that the run waits for a person.
    Paused,
    /// The conversation ends with the user's message, or a `status` may mean that the run waits.
    Unanswered,
    /// The conversation ends with a tool call that has no result.
    ToolCall,
    /// The value reports an error.
    Failed,
    /// The value is a stream whose frames have no text in any known field.
    UnreadStream,
}

/// One text in a returned state. It is compared with the calls' replies, to find which call wrote
/// it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) purpose: Purpose,
    /// The text, of which only the first [`Field::STORED_BYTES`] are stored.
    pub(crate) text: String,
}

impl Field {
    pub(crate) const STORED_BYTES: usize = 96;

    /// Whether this field holds the text that a call gave.
    pub(crate) fn holds(&self, said: &str) -> bool {
        // The text is cut at a character's boundary, which may be up to 3 bytes before the limit.
        let is_only_its_start = self.text.len() + 4 > Self::STORED_BYTES;
        let said = said.trim();
        if is_only_its_start { said.starts_with(&self.text) } else { said == self.text }
    }
}

impl Returned {
    /// Reads a function's output. A state often repeats the user's `request`, which is passed here
    /// so that it is not mistaken for the reply.
    pub(crate) fn read(output: &Value, request: Option<&str>) -> Self {
        let parsed = output.as_str().and_then(parse);
        let value = parsed.as_ref().unwrap_or(output);
        match Stream::read(value) {
            Some(stream) if stream.has_failed => return Self::ending(Ending::Failed),
            Some(stream) if stream.text.is_empty() => return Self::ending(Ending::UnreadStream),
            Some(stream) => return Self::reply(stream.text),
            None if has_an_interrupt(value) => return Self::ending(Ending::Paused),
            None => {}
        }

        // A state that outlives its turn may still hold an earlier turn's reply, so any text up to
        // the user's last message is old.
        let listed = conversation(value);
        let said = messages(listed, "user");
        let asked = said.iter().rposition(|message| message.role == "user");
        let earlier = &said[..asked.map_or(0, |at| at + 1)];
        let is_old = |text: &str| {
            Some(text) == request || earlier.iter().any(|it| it.text.as_deref() == Some(text))
        };

        // Look for a reply by its name or its envelope. If the name is doubtful, keep the other
        // fields too, so that assembly can compare them with the calls.
        if let Some(reply) = reply_within(value, &is_old, MAX_DEPTH) {
            let is_in_doubt = named(value).iter().any(|field| {
                field.is_doubtful
                    && field.value == &*reply
                    && (!field.is_final || is_one_word(&reply))
            });
            let fields = if is_in_doubt { fields(value, &is_old) } else { Vec::new() };
            return Self { fields, ..Self::reply(reply) };
        }
        if let Some(request) = request.filter(|it| said.is_empty() && is_echoed(value, it)) {
            return Self::reply(request.to_owned());
        }

        // Nothing is named as the reply, so see how the run ended.
        let mut returned = Self::of_conversation(&said, listed.last());
        if returned.reply.is_none() {
            let by_error = reports_an_error(value).then_some(Ending::Failed);
            let by_status = has_a_waiting_status(value).then_some(Ending::Unanswered);
            returned.ending = match returned.ending {
                Some(Ending::ToolCall) if by_status.is_some() => Some(Ending::Paused),
                by_conversation => by_error.or(by_conversation).or(by_status),
            };
            returned.fields = fields(value, &is_old);
            returned.has_empty_reply = has_empty_reply(value);
        }
        returned
    }

    fn reply(text: String) -> Self {
        Self { reply: Some(text), ..Self::default() }
    }

    fn ending(ending: Ending) -> Self {
        Self { ending: Some(ending), ..Self::default() }
    }

    /// Reads a conversation that does not end with the assistant's text. `last_listed` is its last
    /// message as recorded, where LangChain marks a failed tool with `"status": "error"`.
    fn of_conversation(said: &[Message], last_listed: Option<&Value>) -> Self {
        let results = said.iter().rev().take_while(|message| message.role == "tool").count();
        let Some(before) = said.iter().rev().nth(results) else { return Self::default() };
        let is_error = |message: &Value| {
            [message, &message["data"], &message["kwargs"]]
                .iter()
                .any(|body| body["status"] == "error")
        };
        match before.calls.len() {
            0 if results == 0 && before.role == "user" => Self::ending(Ending::Unanswered),
            0 => Self::default(),
            calls if results < calls => Self::ending(Ending::ToolCall),
            _ if last_listed.is_some_and(is_error) => Self::ending(Ending::Failed),
            // The run ended well on a tool's result, so that is what its caller got.
            _ => Self { reply: said.last().and_then(|it| it.text.clone()), ..Self::default() },
        }
    }
}

/// The list of messages that `value` is, or that it holds under `messages`. It may be empty.
fn conversation(value: &Value) -> &[Value] {
    let wrapped = any_of(value, &["output", "outputs", "result", "values"]);
    let listed = items(first([&value["messages"], &wrapped["messages"], value]));
    let is_message = |it: &Value| matches!(role_of(it), Some("user" | "assistant" | "tool"));
    if listed.iter().any(is_message) { listed } else { &[] }
}

/// Whether `text` is one ASCII word, and so is more likely a router's choice or a status than a
/// reply.
pub(crate) fn is_one_word(text: &str) -> bool {
    text.trim().chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// The fields of `value` that are named as a reply, likeliest first.
fn named(value: &Value) -> Vec<Named<'_>> {
    value.as_object().map(names::replies).unwrap_or_default()
}

/// Whether a state says that it waits for a person, as LangGraph's `__interrupt__` does.
fn has_an_interrupt(value: &Value) -> bool {
    let interrupts = any_of(value, &["interrupt", "interrupts", "interruptions"]);
    !items(interrupts).is_empty() || interrupts.is_object()
}

/// Whether a state's `status` may mean that the run waits. This is no proof, since it may as well
/// be the status of an order or an account.
fn has_a_waiting_status(value: &Value) -> bool {
    const STATUSES: [&str; 5] =
        ["interrupted", "paused", "suspended", "input-required", "requires_action"];
    value["status"].as_str().is_some_and(|status| STATUSES.contains(&status))
}

/// Whether the reply is the request unchanged, as a proofreader's may be.
fn is_echoed(state: &Value, request: &str) -> bool {
    any_of(state, &["answer", "output", "response", "reply"]) == request && !reports_an_error(state)
}

/// Whether a state has fields for the reply, and all of them are null or empty.
fn has_empty_reply(state: &Value) -> bool {
    let fields = state.as_object().into_iter().flatten();
    let mut replies = fields.filter(|(name, _)| names::is_for_the_reply(name)).peekable();
    replies.peek().is_some() && replies.all(|(_, value)| value.is_null() || value == "")
}

fn reports_an_error(value: &Value) -> bool {
    let error = any_of(value, &["error", "exception"]);
    error.is_object()
        || error.as_str().is_some_and(|error| !error.is_empty())
        || matches!(value["status"].as_str(), Some("error" | "failed"))
        || (400..600).contains(&whole_number(at(value, "statuscode")))
}

/// Searches `value` for a reply, down to `depth` levels. One word under a doubtful name, as in
/// `"agent_result": "ok"`, is taken only if there is no other reply.
fn reply_within(value: &Value, is_old: &dyn Fn(&str) -> bool, depth: usize) -> Option<String> {
    let is_a_status = |it: &Named| it.is_doubtful && it.value.as_str().is_some_and(is_one_word);
    let (statuses, others): (Vec<_>, Vec<_>) = named(value).into_iter().partition(is_a_status);
    let mut words = statuses.iter().filter_map(|it| it.value.as_str());
    let word = words.find(|word| depth > 0 && !word.is_empty() && !is_old(word));
    reply_among(value, &others, is_old, depth).or(word.map(str::to_owned))
}

/// Picks a reply in this order: a field named as final, an envelope or a conversation, structured
/// output, and then `value` itself or its other `named` fields.
fn reply_among(
    value: &Value,
    named: &[Named],
    is_old: &dyn Fn(&str) -> bool,
    depth: usize,
) -> Option<String> {
    let inside = |value: &Value| reply_within(value, is_old, depth.checked_sub(1)?);
    let is_new = |text: &String| !is_old(text);
    let mut finals = named.iter().filter(|it| it.is_final).filter_map(|it| inside(it.value));
    if let Some(reply) = finals.find(is_new) {
        return Some(reply);
    }
    if let Some(message) = open_envelope(value) {
        let text = message.filter(|it| it.calls.is_empty()).and_then(|it| it.text);
        if text.is_some() || !has(value, "messages") {
            return text;
        }
    }
    // LangChain's agents put structured output in `structured_response`, beside a tool's message
    // that only announces it.
    if let structured @ Value::Object(_) = at(value, "structuredresponse") {
        return Some(structured.to_string());
    }
    match value {
        Value::String(text) => Some(message_text(text)).filter(|it| !it.is_empty()),
        _ => named.iter().filter_map(|it| inside(it.value)).find(is_new),
    }
}

/// Lists the texts of a state's own fields, and then those of the objects directly inside it.
fn fields(state: &Value, is_old: &dyn Fn(&str) -> bool) -> Vec<Field> {
    let field = |name: &str, text: &str| {
        let text = text.trim();
        let purpose = names::purpose(name, text);
        // A field that is named as the reply is kept even if its text is old, since a call may have
        // repeated the previous turn's reply.
        let is_kept = !text.is_empty() && (purpose == Purpose::Reply || !is_old(text));
        is_kept.then(|| Field { purpose, text: text.to_owned() })
    };
    let entries = || state.as_object().into_iter().flatten();
    let own = entries().filter_map(|(name, value)| field(name, &reply_within(value, is_old, 1)?));
    let nested = entries().flat_map(|(outer, value)| {
        let inner = value.as_object().into_iter().flatten();
        inner.filter_map(move |(name, value)| field(&format!("{outer} {name}"), value.as_str()?))
    });
    own.chain(nested).take(MOST_FIELDS).collect()
}
