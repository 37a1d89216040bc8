//! Reads a span's input and output into a call or a step, and finds the flaws that keep its text
//! from being judged.

use juror_core::{INSTRUCTION, limits::CALL_MESSAGES};
use serde_json::{Value, json};

use super::{
    NoJob, NoJobCause,
    json::{parse, parsed, text_of, unquoted},
    message::{self, Message, Request, Returned, is_broken_envelope},
    python::{is_repr, only_a_repr},
    span::{Call, Kind, Origin, Span, Step, Unread},
};

/// The words that instrumentation puts in place of text that it hides, as in OpenInference's
/// `__REDACTED__` and LiteLLM's `redacted-by-litellm`.
const HIDDEN: [&str; 4] = ["redacted", "redacted-by-litellm", "masked", "scrubbed"];
/// Logfire replaces a value that has a sensitive word by `[Scrubbed due to 'session']`.
const SCRUBBED: &str = "[Scrubbed due to ";
/// The marks that Langfuse and LiteLLM leave in text that they truncate.
const CUT_MARKS: [&str; 2] =
    ["<truncated due to size exceeding limit>", "(litellm_truncated skipped "];

impl Span {
    /// Fills in [`Span::call`], and notes any flaw.
    ///
    /// `input` is messages, text or a whole request. `output` is a message, text or a whole
    /// response. `parameters` are the other values that may hold the request's `response_format`
    /// and `tools`.
    pub(super) fn read_call(&mut self, input: &Value, output: &Value, mut parameters: Vec<Value>) {
        // Read the messages. A request or a response that no longer parses was truncated.
        let asked = unquoted(input).as_str().and_then(parse);
        if (asked.is_none() && is_broken(input)) || is_broken(output) {
            self.note_flaw(NoJobCause::CutShort);
        }
        let has_cut_settings = message::has_cut_settings(&parameters);
        let Request { messages, tools, is_a_repr } = Request::read(asked.as_ref().unwrap_or(input));
        parameters.extend([asked.unwrap_or_else(|| input.clone()), json!({"tools": tools})]);
        let mut call = Call { input: messages, reply: message::reply(output), ..Call::default() };
        // Only a bare string can be a repr. The text inside a message is the model's own, whatever
        // it looks like.
        if is_a_repr || unquoted(output).as_str().is_some_and(is_repr) {
            self.note_flaw(only_a_repr());
        }

        // Find the schemas that the reply and its tool calls had to match.
        call.has_cut_settings = has_cut_settings;
        call.schema = message::reply_schema(&parameters);
        let called = call.reply.iter().flat_map(|reply| &reply.calls);
        if let Some(offered) =
            called.clone().next().and_then(|_| message::tool_schemas(&parameters))
        {
            for name in called.map(|call| &call.name) {
                // A tool that was not offered gets the schema `false`, which nothing matches.
                let schema = || offered.get(name).cloned().unwrap_or(false.into());
                call.tool_schemas.entry(name).or_insert_with(schema);
            }
        }
        call.is_forced = message::forces_a_tool(&parameters)
            || matches!(call.reply.as_ref().map(|reply| &*reply.calls), Some([only])
                if message::is_output_tool(&only.name, &parameters));

        // Look for the remaining flaws: too many messages, a failure, and hidden or truncated text.
        if call.input.len() > CALL_MESSAGES {
            call.input = Vec::new();
            self.note_flaw(
                NoJobCause::Invalid.because(format!("it has over {CALL_MESSAGES} messages")),
            );
        }
        let has_text = call.reply.as_ref().is_some_and(|reply| !reply.is_empty());
        self.note_finish(&message::finish_reason(output), has_text);
        self.apply_error(&mut call);
        // If Juror's own calls to a judge are traced, judging them would loop without end.
        let is_from_juror = |message: &Message| {
            message.role == "system"
                && message.text.as_ref().is_some_and(|text| text.contains(INSTRUCTION))
        };
        if call.input.iter().any(is_from_juror) {
            self.flaw = Some(NoJobCause::OwnCall.into());
        }
        self.call = Some(call);
        self.check_texts();
    }

    /// Marks the span as failed if the reply's finish reason says so. A provider may report an
    /// error or a content filter in no other way.
    pub(super) fn note_finish(&mut self, reason: &str, has_text: bool) {
        const FILTERED: [&str; 4] = ["content_filter", "safety", "refusal", "guardrail_intervened"];
        let reason = reason.to_lowercase().replace('-', "_");
        if reason == "error" || reason == "failed" {
            self.error.get_or_insert_with(|| "error".to_owned());
        } else if FILTERED.contains(&&*reason) && !has_text {
            self.error.get_or_insert_with(|| "the provider's content filter stopped it".to_owned());
        }
    }

    /// Decides what the span's error means for its call. Most errors leave nothing to judge. But a
    /// reply that failed to parse is still the model's reply, and must count against the model.
    fn apply_error(&mut self, call: &mut Call) {
        if self.error.is_none() {
            return;
        }
        if !self.has_a_parse_error() {
            self.flaw = Some(NoJobCause::Failed.into());
        } else if call.reply.as_ref().is_none_or(Message::is_empty) {
            call.reply = None;
            call.lost_its_reply = true;
        }
    }

    /// Merges the messages of an OTLP log record into the call that it belongs to.
    pub(super) fn add_log_record(&mut self, record: Self) {
        let Some(more) = record.call else { return };
        self.kind = Kind::Llm;
        self.origin = Origin::LogRecords;
        let call = self.call.get_or_insert_default();
        call.input.extend(more.input);
        if call.reply.is_none() {
            call.reply = more.reply;
            call.tool_schemas = more.tool_schemas;
        }
        self.flaw = self.flaw.take().or(record.flaw);
    }

    /// Fills in [`Span::step`] from the input and output of a tool, a retriever or one of the
    /// application's own functions.
    pub(super) fn read_step(&mut self) {
        let Unread { input, output } = std::mem::take(&mut self.unread);
        let Step { documents, document_ids, found_nothing, lacks_text, .. } =
            std::mem::take(&mut self.step);
        let mut step =
            Step { documents, document_ids, found_nothing, lacks_text, ..Step::default() };
        match self.kind {
            Kind::Llm => return,
            Kind::Tool => {
                let result = (!output.is_null()).then(|| message::tool_result(&output));
                if result.as_ref().is_some_and(|result| result.has_media) {
                    self.note_flaw(NoJobCause::UnseenMedia);
                }
                step.input = text_of(&message::tool_arguments(input));
                step.output = result.and_then(|result| result.text);
            }
            Kind::Retriever => {
                step.input = message::user_request(&input).or_else(|| text_of(&input));
                if step.documents.is_none() && !output.is_null() && !self.has_failed() {
                    step.documents = message::documents(&output);
                    step.document_ids = message::document_ids(&output);
                    step.lacks_text = step.documents.is_none();
                    if step.documents.iter().flatten().any(|document| is_repr(document)) {
                        self.note_flaw(only_a_repr());
                    }
                }
                // A search that records its query would also record its documents, so without any
                // it found nothing.
                step.found_nothing |= self.has_failed() || step.input.is_some();
                step.found_nothing &= step.documents.is_none() && !step.lacks_text;
            }
            Kind::Other => {
                // Some instrumentation records these words for a function that returned nothing.
                let output =
                    if output == "null" || output == "None" { Value::Null } else { output };
                // Look for a placeholder only in the request or the reply that was found, since a
                // state may have a scrubbed field beside them. A truncation anywhere counts.
                let flaw_in = |whole: &Value, found: Option<&String>| {
                    let text = whole.as_str().unwrap_or_default();
                    let is_hidden = found.is_some_and(|found| is_hidden(found));
                    is_hidden.then_some(NoJobCause::Redacted).or(self.cut_in(text))
                };
                let request = message::user_request(&input);
                let returned = match is_broken(&output) {
                    true => Returned::default(),
                    false => Returned::read(&output, request.as_deref()),
                };
                let asked = flaw_in(&input, request.as_ref());
                let said = flaw_in(&output, returned.reply.as_ref());
                step.request = request.filter(|_| asked.is_none() && !is_broken(&input));
                step.reply = returned.reply;
                step.ending = returned.ending;
                step.fields = returned.fields;
                step.has_empty_reply = returned.has_empty_reply;
                step.input = text_of(&parsed(&input)).filter(|_| step.request.is_none());
                step.output = text_of(&output).filter(|text| Some(text) != step.reply.as_ref());
                step.lengths = [&input, &output].map(|it| it.as_str().map_or(0, length));
                // A truncated state shows no reply at all, so it gets no flaw, and the last call's
                // text can stand in for it.
                self.step = Step { flaw: said.filter(|_| !is_broken(&output)), ..step };
                return;
            }
        }
        if is_broken(&output) {
            self.note_flaw(NoJobCause::CutShort);
        }
        self.step = step;
        self.check_texts();
    }

    /// Notes a flaw if any text of the span was hidden or truncated.
    fn check_texts(&mut self) {
        self.longest = self.texts().map(|text| length(text)).max().unwrap_or(0);
        let flaw = self.texts().filter_map(|text| self.flaw_in(text)).min();
        flaw.into_iter().for_each(|flaw| self.note_flaw(flaw));
    }

    fn flaw_in(&self, text: &str) -> Option<NoJobCause> {
        is_hidden(text).then_some(NoJobCause::Redacted).or_else(|| self.cut_in(text))
    }

    /// Returns `CutShort` if `text` shows a sign of truncation.
    fn cut_in(&self, text: &str) -> Option<NoJobCause> {
        // A cut inside an emoji leaves half a character, which `mend_json` turns into U+FFFD.
        let is_cut = text.ends_with(char::REPLACEMENT_CHARACTER)
            || CUT_MARKS.iter().any(|mark| text.contains(mark))
            || self.cut_at.is_some_and(|limit| has_length(text, limit));
        is_cut.then_some(NoJobCause::CutShort)
    }

    /// Records why the span cannot be judged, unless it has a flaw already.
    pub(super) fn note_flaw(&mut self, flaw: impl Into<NoJob>) {
        self.flaw.get_or_insert_with(|| flaw.into());
    }
}

/// Whether a value is a request or a response whose JSON was truncated.
fn is_broken(value: &Value) -> bool {
    value.as_str().is_some_and(is_broken_envelope)
}

/// Whether instrumentation has put a placeholder in place of the text, or of a value in it.
pub(super) fn is_hidden(text: &str) -> bool {
    let word = text.trim_matches(['_', '[', ']', '<', '>', '*']);
    // The bare word `redacted` may be a model's own answer, so it must have marks around it.
    let is_marked = word.len() < text.len() || word.contains('-');
    (is_marked && HIDDEN.iter().any(|hidden| word.eq_ignore_ascii_case(hidden)))
        || text.contains(SCRUBBED)
}

/// The word that made Logfire scrub a text, if `text` is nothing but Logfire's placeholder.
pub(super) fn scrubbed_word(text: &str) -> Option<&str> {
    Some(text.strip_prefix(SCRUBBED)?.strip_suffix(']')?.trim_matches(['\'', '"']))
}

/// A text's length in characters, which is the unit of an SDK's limit on a value.
pub(super) fn length(text: &str) -> usize {
    text.chars().count()
}

/// Whether `text` is as long as `limit`, and so was probably truncated by that limit. Python counts
/// an emoji as one character and JavaScript as two, so any length between those counts matches.
pub(super) fn has_length(text: &str, limit: usize) -> bool {
    text.len() >= limit && (length(text)..=text.encode_utf16().count()).contains(&limit)
}
