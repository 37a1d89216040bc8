//! The model into which every convention and export is read: one operation of an application.

use std::sync::Arc;

use juror_core::{Hasher, Redactor, size};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    NoJob, NoJobCause, Resource,
    json::{Record, items, parsed},
    mapping,
    message::{Ending, Field, Message},
    python::only_a_repr,
};

/// One operation of an application: a call to a model, a tool, a search or any other function.
///
/// A span is stored as JSON while its trace is open, so no field of it, or of a type inside it, may
/// be renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Span {
    pub(super) trace_id: Option<String>,
    pub(super) id: Option<String>,
    pub(super) parent_id: Option<String>,
    pub(super) name: String,
    /// The start and the end are in Unix nanoseconds, or 0 if they are not known.
    pub(super) start: u64,
    pub(super) end: u64,
    /// The span's position in its request or file, which orders spans whose times do not.
    pub(super) sequence: u64,
    /// The start as the record spells it, which becomes the job's `timestamp`.
    pub(super) timestamp: Value,
    pub(super) kind: Kind,
    pub(super) origin: Origin,
    pub(super) error: Option<String>,
    pub(super) session: Option<String>,
    pub(super) tags: Record,
    /// Fields of a job, such as `rubric` or `expected`, that a log's record has beside the call.
    pub(super) own_fields: Record,
    /// The raw attributes or record, which a rule's `map` and `match` read.
    pub(super) source: Record,
    pub(super) resource: Option<Arc<Resource>>,
    /// The request and the reply, if the span is a call to a model or stands for one.
    pub(super) call: Option<Call>,
    /// The provider's id for the response, which every span that records one call shares.
    pub(super) response_id: Option<String>,
    /// On an agent's span, the schema of each of its tools, for calls inside it that record none.
    pub(super) offered_tools: Record,
    /// Whether the span is a guardrail or an evaluator, so that nothing in it is said to the user.
    pub(super) is_a_check: bool,
    /// Whether the span is a check that can stop its run.
    pub(super) is_a_guardrail: bool,
    /// Whether a convention for LLM applications gave the span a kind. None does so for plumbing
    /// such as a query to a database.
    pub(super) has_a_kind: bool,
    pub(super) step: Step,
    /// Why the span's text cannot be judged.
    pub(super) flaw: Option<NoJob>,
    /// The length of a value that is known to be truncated, which reveals the SDK's limit. Any
    /// other text of that length was truncated too.
    pub(super) cut_at: Option<usize>,
    /// The length of the span's longest text before redaction, to compare with other spans'
    /// `cut_at`.
    pub(super) longest: usize,
    /// Whether Juror shortened the span's text in order to store it.
    pub(super) is_shortened: bool,
    /// Whether Juror dropped all the span's text, because it was past the limits on a span.
    pub(super) is_emptied: bool,
    /// The raw input and output of a span that is no call. They are read into `step` only if a rule
    /// for traces or sessions needs them.
    #[serde(skip)]
    pub(super) unread: Unread,
}

/// The input and the output of a span, as they were recorded.
#[derive(Clone, Default)]
pub(super) struct Unread {
    pub(super) input: Value,
    pub(super) output: Value,
}

/// What a span does. The names appear in a job's `steps`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Llm,
    Tool,
    Retriever,
    #[default]
    Other,
}

/// The kind of record that a span was read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Origin {
    /// The span is one of several in a trace.
    #[default]
    Trace,
    /// The span is a line of a log or a data set, and stands alone.
    Line,
    /// The span was built from OTLP log records, which carry the content of the span with their id.
    LogRecords,
}

/// A request to a model, and its reply.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Call {
    pub(super) input: Vec<Message>,
    pub(super) reply: Option<Message>,
    /// The JSON Schema that the reply's text had to match, or null.
    pub(super) schema: Value,
    /// The schema of each tool that the reply calls, by name. It is `false` for a tool that the
    /// request did not offer.
    pub(super) tool_schemas: Record,
    /// Whether the reply's tool call is its structured output, and not a step on the way to a
    /// reply.
    pub(super) is_forced: bool,
    /// Whether the call failed because its reply did not parse, and that reply is not recorded.
    pub(super) lost_its_reply: bool,
    /// Whether the request's settings were truncated, so that a schema may have been lost.
    pub(super) has_cut_settings: bool,
}

/// The input and the output of a span that is no call to a model.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Step {
    pub(super) input: Option<String>,
    pub(super) output: Option<String>,
    /// The text in the input that stands out as the user's request.
    pub(super) request: Option<String>,
    /// The text in the output that stands out as the reply to the user.
    pub(super) reply: Option<String>,
    /// What the output shows about a run that gave no reply.
    pub(super) ending: Option<Ending>,
    /// The texts in a returned state that does not clearly name one of them as the reply.
    pub(super) fields: Vec<Field>,
    /// Whether the output has a field for the reply, with nothing in it.
    pub(super) has_empty_reply: bool,
    /// The text of each document that a search found.
    pub(super) documents: Option<Vec<String>>,
    /// The id of each of `documents`, which is empty for one that has none. The list is empty if
    /// none has an id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) document_ids: Vec<String>,
    /// Whether the span is a search that lists no documents, because it found none or failed.
    pub(super) found_nothing: bool,
    /// Whether the span is a search that lists its documents without their text.
    pub(super) lacks_text: bool,
    /// The lengths of the recorded input and output, to compare with other spans' `cut_at`.
    pub(super) lengths: [usize; 2],
    /// Why the output cannot be taken for the reply.
    pub(super) flaw: Option<NoJobCause>,
}

impl Span {
    /// Sets a tag, unless `value` is null or empty.
    pub(super) fn tag(&mut self, name: &str, value: &Value) {
        if !value.is_null() && value != "" {
            self.tags.insert(name.to_owned(), value.clone());
        }
    }

    /// Sets a tag for each field of an object, which may be held in a string.
    pub(super) fn tag_all(&mut self, tags: &Value) {
        for (name, value) in parsed(tags).as_object().into_iter().flatten() {
            self.tag(name, value);
        }
    }

    /// Sets a tag for each entry of a list such as `["beta", "tenant:acme"]`.
    pub(super) fn tag_from_list(&mut self, list: &Value) {
        for (name, value) in list_as_tags(&parsed(list)) {
            self.tag(&name, &value);
        }
    }

    /// Marks the span as a guardrail or an evaluator if `kind` says so. OpenInference, Langfuse and
    /// MLflow all use these two words.
    pub(super) fn mark_a_check(&mut self, kind: &str) {
        self.is_a_guardrail |= kind.eq_ignore_ascii_case("guardrail");
        self.is_a_check |= self.is_a_guardrail || kind.eq_ignore_ascii_case("evaluator");
    }

    /// Whether the span is a step of an LLM application, and not plumbing such as an HTTP request.
    pub(super) fn is_a_step(&self) -> bool {
        self.has_a_kind
            || self.kind != Kind::Other
            || self.step.request.is_some()
            || self.step.input.is_some()
    }

    /// Whether the two spans were both under way at some moment.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Sets the start and the end from times in any format that a job's `timestamp` may have.
    pub(super) fn set_times(&mut self, start: &Value, end: &Value) {
        let nanos =
            |time| u64::try_from(juror_core::timestamp::read(time).ok()?.as_nanosecond()).ok();
        [self.start, self.end] = [start, end]
            .map(|time| Some(time).filter(|it| !it.is_null()).and_then(nanos).unwrap_or(0));
        self.timestamp = start.clone();
    }

    pub(super) fn reply(&self) -> Option<&Message> {
        self.call.as_ref()?.reply.as_ref()
    }

    /// Whether the span is a call with no messages, as when they are sent as log records.
    pub(super) fn lacks_content(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.reply.is_none() && call.input.is_empty())
    }

    /// Whether the span has a Python object's repr in place of its messages or its documents.
    pub(super) fn has_only_a_repr(&self) -> bool {
        self.flaw.as_ref().is_some_and(|flaw| *flaw == only_a_repr())
    }

    /// A hash of the span's start, name and text. It stands in for a missing id, so that a span
    /// that is sent again is recognised.
    pub(super) fn digest(&self) -> String {
        let hasher = Hasher::new("span").part(self.start.to_be_bytes()).part(&self.name);
        let roles = self.call.iter().flat_map(|call| &call.input).map(|message| &message.role);
        self.texts().chain(roles).fold(hasher, Hasher::part).finish().short()
    }

    /// Reduces `source` to the values at `paths`, each stored under its whole path.
    pub(super) fn narrow(&mut self, paths: &[String]) {
        self.source = mapping::narrowed(&self.source, paths);
    }

    /// Every text of the span that a judge may see.
    pub(super) fn texts(&self) -> impl Iterator<Item = &String> {
        let Step { input, output, request, reply, documents, .. } = &self.step;
        let messages = self.call.iter().flat_map(|call| call.input.iter().chain(&call.reply));
        let own = [input, output, request, reply].into_iter().flatten();
        own.chain(documents.iter().flatten()).chain(messages.flat_map(Message::texts))
    }

    /// Roughly the memory that the span takes, leaving out its shared resource.
    pub(super) fn bytes(&self) -> usize {
        let schemas = self.call.iter().flat_map(|it| it.tool_schemas.values().chain([&it.schema]));
        let records =
            [&self.tags, &self.own_fields, &self.source, &self.offered_tools].into_iter().flatten();
        let values = records.map(|(_, value)| value).chain(schemas).map(size::in_memory);
        let texts = self
            .texts()
            .chain(self.step.fields.iter().map(|field| &field.text))
            .chain(&self.error)
            .chain(&self.response_id)
            .chain([&self.name])
            .map(|it| it.len() + 128);
        size_of::<Self>() + values.chain(texts).sum::<usize>()
    }

    /// Redacts the span's texts, session, tags and attributes, before it is stored.
    pub(super) fn redact(&mut self, redactor: &Redactor) {
        let Step { input, output, request, reply, documents, document_ids, fields, .. } =
            &mut self.step;
        let calls = self.call.iter_mut();
        let messages = calls.flat_map(|call| call.input.iter_mut().chain(&mut call.reply));
        let texts = [input, output, request, reply, &mut self.error];
        let texts = (texts.into_iter().flatten().chain([&mut self.name]))
            .chain(documents.iter_mut().flatten().chain(document_ids))
            .chain(fields.iter_mut().map(|field| &mut field.text))
            .chain(messages.flat_map(Message::texts_mut));
        redactor.redact_span_texts(texts.collect());
        redactor.redact_span_session(&mut self.session);
        redactor.redact_span_record(&mut self.tags);
        redactor.redact_span_fields(&mut self.source);
        redactor.redact_span_fields(&mut self.own_fields);
    }
}

/// Converts a list of `name:value` strings into tags. A bare `name` gets the value `true`.
pub(super) fn list_as_tags(list: &Value) -> Record {
    let tag = |entry: &str| {
        let (name, value) = entry.split_once(':').unwrap_or((entry, "true"));
        (name.trim().to_owned(), value.trim().into())
    };
    items(list).iter().filter_map(Value::as_str).map(tag).collect()
}
