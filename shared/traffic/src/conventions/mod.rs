//! Reads a span's attributes into a [`Span`]. Each tracing library has its own convention for
//! attributes, and each convention has a reader here. One span may follow several conventions, so
//! every reader sees every span.
//!
//! To support a new convention, add a file with a `read` function, and list it in [`READERS`].

mod adk;
mod genai;
pub(super) mod langfuse;
pub(super) mod langsmith;
mod mlflow;
mod openinference;
mod traceloop;
mod vercel;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    NoJob, NoJobCause, RawSpan, Resource,
    content::length,
    json::{Record, id_or_name, parse, parsed, unquoted},
    message::{is_broken_envelope, tool_schemas},
    otel::hex_id,
    span::{Kind, Origin, Span, Unread},
};

/// The readers, in order of precedence: the first to find a value sets it. OpenTelemetry's own
/// convention is last, because other libraries set some of its attributes beside their own.
const READERS: [fn(&RawSpan, &mut Reading); 8] = [
    openinference::read,
    langfuse::read,
    langsmith::read,
    mlflow::read,
    vercel::read,
    adk::read,
    traceloop::read,
    genai::read,
];

/// The prefixes of attributes whose values are encoded as JSON even when they are plain text.
const ENCODED: [&str; 3] = ["langfuse.", "mlflow.", "traceloop.entity."];

/// What the readers have found in one span so far. Its `set_` methods and `tag` keep a value that
/// an earlier reader has set.
#[derive(Default)]
struct Reading {
    kind: Option<Kind>,
    /// The name of the tool, if the span is a tool's.
    name: Option<String>,
    /// The span's input: messages, text, or a request that has them.
    input: Value,
    /// The span's output: a message, text, or a response that has one.
    output: Value,
    /// Each value that may hold the request's `response_format` and `tools`.
    parameters: Vec<Value>,
    documents: Option<Vec<String>>,
    /// The span under construction. Readers set only its tags, session, flags and flaws.
    span: Span,
}

impl Reading {
    fn set_kind(&mut self, kind: Kind) {
        self.kind.get_or_insert(kind);
    }

    fn is_a_call(&self) -> bool {
        self.kind == Some(Kind::Llm)
    }

    fn set_name(&mut self, name: &Value) {
        self.name = self.name.take().or_else(|| id_or_name(name));
    }

    fn set_input(&mut self, input: impl FnOnce() -> Value) {
        if self.input.is_null() {
            self.input = input();
        }
    }

    fn set_output(&mut self, output: impl FnOnce() -> Value) {
        if self.output.is_null() {
            self.output = output();
        }
    }

    fn add_parameters(&mut self, parameters: Value) {
        self.parameters.push(parsed(&parameters));
    }

    fn set_session(&mut self, session: &Value) {
        self.span.session = self.span.session.take().or_else(|| id_or_name(session));
    }

    fn tag(&mut self, name: &str, value: &Value) {
        if !self.span.tags.contains_key(name) {
            self.span.tag(name, value);
        }
    }

    /// Checks a value that its convention always writes as JSON, and returns whether it is whole.
    /// If it does not parse, it was truncated, and its length is noted as the SDK's limit.
    fn check_whole(&mut self, json: &Value) -> bool {
        let starts_as_json = |text: &&str| text.starts_with(['{', '[', '"']);
        let is_broken = |text: &&str| parse(text).is_none() && unquoted(json) == *json;
        let broken = json.as_str().filter(starts_as_json).filter(is_broken);
        self.span.cut_at = self.span.cut_at.or(broken.map(length));
        broken.is_none()
    }

    /// Returns a JSON value that the judge must see, and gives the span a flaw if it was truncated.
    fn require_whole(&mut self, json: &Value) -> Value {
        if !self.check_whole(json) {
            self.span.note_flaw(NoJobCause::CutShort);
        }
        json.clone()
    }
}

/// The flaw of a span whose content was in attributes or events that the SDK dropped.
fn dropped() -> NoJob {
    NoJobCause::CutShort.because(
        "it is truncated: the SDK dropped attributes or events; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT \
         or OTEL_SPAN_EVENT_COUNT_LIMIT",
    )
}

/// Decodes a span's attributes in place, and runs every reader on them.
fn reading_of(raw: &mut RawSpan) -> Reading {
    // MLflow encodes every attribute as JSON, even those that the application sets.
    let encodes_all = !raw.get("mlflow.spanType").is_null();
    for (name, value) in &mut raw.attributes {
        if (encodes_all || ENCODED.iter().any(|start| name.starts_with(start)))
            && value.as_str().is_some_and(|it| it.starts_with('"'))
        {
            *value = unquoted(value);
        }
    }
    genai::lift_details(raw);
    let mut reading = Reading::default();
    reading.set_session(raw.get("session.id"));
    for read in READERS {
        read(raw, &mut reading);
    }
    reading.span.tag("user", raw.any_of(&["user.id", "enduser.id"]));
    reading.span.tag("service", raw.get("service.name"));
    let environment = raw.any_of(&["deployment.environment.name", "deployment.environment"]);
    reading.span.tag("environment", environment);
    reading
}

/// Reads a resource's attributes as if they were a span's, for the tags and the session in them.
pub(super) fn tags_and_session_of_resource(raw: &mut RawSpan) -> (Record, Option<String>) {
    let Span { tags, session, .. } = reading_of(raw).span;
    (tags, session)
}

/// Reads a span by all the conventions that it follows.
pub(super) fn read(mut raw: RawSpan, resource: Option<&Arc<Resource>>) -> Span {
    let is_bare = raw.attributes.is_empty() && raw.events.is_empty();
    let reading = if is_bare { Reading::default() } else { reading_of(&mut raw) };
    let Reading { kind, name, input, output, parameters, documents, span } = reading;
    let mut span = Span {
        trace_id: hex_id(&raw.trace_id),
        id: hex_id(&raw.span_id),
        parent_id: hex_id(&raw.parent_id),
        error: error_of(&raw).or(span.error),
        name: name.filter(|_| kind == Some(Kind::Tool)).unwrap_or(raw.name),
        start: raw.start,
        end: raw.end,
        timestamp: (raw.start > 0).then(|| raw.start.to_string()).into(),
        kind: kind.unwrap_or_default(),
        has_a_kind: kind.is_some(),
        origin: if raw.is_log_record { Origin::LogRecords } else { Origin::Trace },
        resource: resource.cloned(),
        ..span
    };
    span.tag("trace_id", &span.trace_id.clone().into());
    span.tag("span_id", &span.id.clone().into());

    // A truncated request or response reveals the SDK's limit on the length of a value.
    let broken = |it: &Value| it.as_str().filter(|text| is_broken_envelope(text)).map(length);
    span.cut_at = span.cut_at.or_else(|| broken(&input)).or_else(|| broken(&output));
    if resource.is_some_and(|resource| resource.is_too_large) {
        span.flaw = Some(NoJobCause::Invalid.because("its resource is past the limit"));
    }

    // A call is read now. Other spans are read later, and only if a rule needs their steps.
    if span.kind == Kind::Llm {
        if raw.dropped_attributes && (input.is_null() || output.is_null()) {
            span.note_flaw(dropped());
        }
        span.read_call(&input, &output, parameters);
    } else {
        span.unread = Unread { input, output };
        span.step.documents = documents;
        span.offered_tools = tool_schemas(&parameters).into_iter().flatten().collect();
    }
    Span { source: raw.attributes, ..span }
}

/// The error of a failed span, as `TYPE: MESSAGE` from its last `exception` event or its status. An
/// exception alone is no failure, since the application may have caught it.
fn error_of(raw: &RawSpan) -> Option<String> {
    let kind = id_or_name(raw.get("error.type"));
    let message = raw.error.clone().or(kind.as_ref().map(|_| String::new()))?;
    let thrown = raw.events.iter().rfind(|(name, _)| name == "exception").map(|(_, it)| it);
    let thrown = |name| id_or_name(thrown?.get(name)?);
    let message = thrown("exception.message").or(Some(message).filter(|it| !it.is_empty()));
    let words: Vec<_> = thrown("exception.type").or(kind).into_iter().chain(message).collect();
    Some(if words.is_empty() { "error".to_owned() } else { words.join(": ") })
}

/// Rebuilds a list that was flattened into attributes named `PREFIX.0.NAME`, in the order of its
/// numbers. Wrappers such as OpenInference's `message.` are removed from each name.
fn numbered(attributes: &Record, prefix: &str) -> Vec<Record> {
    const WRAPPERS: [&str; 4] = ["message.", "message_content.", "tool_call.", "function."];
    let mut groups = BTreeMap::<u32, Record>::new();
    for (key, value) in attributes {
        let rest =
            key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
        if let Some((Ok(number), name)) = rest.map(|(number, name)| (number.parse(), name)) {
            let name = WRAPPERS.iter().fold(name, |name, it| name.strip_prefix(it).unwrap_or(name));
            groups.entry(number).or_default().insert(name.to_owned(), value.clone());
        }
    }
    groups.into_values().collect()
}

/// Rebuilds messages from attributes such as `llm.input_messages.0.message.content`. Returns null
/// if there are none. `role` is for messages that name no role.
fn flattened_messages(attributes: &Record, prefix: &str, role: &str) -> Value {
    let message = |mut fields: Record| {
        let parts = numbered(&fields, "contents");
        let calls = numbered(&fields, "tool_calls");
        let old_call = fields.get("function_call_name").map(
            |name| json!({"name": name, "arguments": fields.get("function_call_arguments_json")}),
        );
        fields.retain(|name, _| !name.contains('.'));
        fields.entry("role").or_insert(role.into());
        if !parts.is_empty() && fields.get("content").is_none_or(|content| content == "") {
            fields.insert("content".to_owned(), json!(parts));
        }
        fields.extend([
            ("tool_calls".into(), json!(calls)),
            ("function_call".into(), json!(old_call)),
        ]);
        Value::from(fields)
    };
    let all: Vec<_> = numbered(attributes, prefix).into_iter().map(message).collect();
    if all.is_empty() { Value::Null } else { all.into() }
}
