//! Finds the user's request in a trace: the one that the final reply answers.

use super::{
    reply::{is_readable, is_real_text, reply_text},
    run::Run,
};
use crate::{
    NoJob, NoJobCause,
    message::{Message, last_question},
    span::{Call, Kind, Span},
};

/// How the last turn of a trace that has several relates to the turn before it.
enum LaterTurn<'a> {
    /// The last turn continues the conversation. These are its messages, from the trace's first
    /// request on.
    Continues(&'a [Message]),
    /// The last turn has seen nothing of the earlier one, and starts with the call at this index.
    StandsAlone(usize),
}

impl<'a> Run<'a> {
    /// Finds the request. It is the input of the outermost span around all the calls, if that has
    /// one. Otherwise it comes from the first call of the trace's last turn.
    pub(super) fn request(&self) -> Result<Option<String>, NoJob> {
        let Some(&first) = self.calls.first() else { return Ok(self.request_without_a_call()) };
        let around_last_call = self.enclosing(self.last_call());
        let mut around_all_calls = self.enclosing(Some(first));
        around_all_calls.retain(|span| around_last_call.iter().any(|it| std::ptr::eq(*it, *span)));
        if let Some(request) = taken_by(&around_all_calls, Some(&self.spans[first])) {
            return Ok(Some(request));
        }
        let start = match self.later_turn() {
            Some(LaterTurn::Continues(messages)) => return Ok(Some(dialogue(messages))),
            Some(LaterTurn::StandsAlone(start)) => start,
            None => first,
        };
        match taken_by(&self.enclosing(Some(start)), Some(&self.spans[start])) {
            Some(request) => Ok(Some(request)),
            None => self.question(&self.spans[start]),
        }
    }

    /// The request of a run with no call to a model, which is the input of a root span.
    fn request_without_a_call(&self) -> Option<String> {
        let root = self.spans.first().filter(|root| root.cut_at.is_none() && !root.is_a_check);
        let whole_input = || root?.step.input.clone().filter(|text| is_readable(text));
        // A run that crashed inside a web server's span has its request further in.
        let further_in = || {
            self.last_failure()?;
            let own = self.spans.iter().filter(|span| !span.is_a_check);
            taken_by(&own.collect::<Vec<_>>(), None)
        };
        taken_by(&self.enclosing(None), None).or_else(whole_input).or_else(further_in)
    }

    /// The request as a call has it, which is normally the user's last message.
    fn question(&self, span: &Span) -> Result<Option<String>, NoJob> {
        if let Some(flaw) = span.flaw.as_ref().filter(|flaw| flaw.cause != NoJobCause::Failed) {
            return Err(flaw.clone());
        }
        let Some(asked) = question_of(span) else { return Ok(None) };
        // A RAG prompt wraps the user's question in documents. If the message contains both a
        // search's query and its first document, the query is what the user typed.
        let mut queries = self.spans.iter().filter_map(|span| {
            let query = span.step.input.as_ref()?;
            let found = span.step.documents.as_ref()?.first()?;
            (!query.is_empty() && asked.contains(query) && asked.contains(found)).then_some(query)
        });
        Ok(Some(queries.next().map_or(asked, String::as_str).to_owned()))
    }

    /// Detects a trace that holds several turns of a chat. Returns `None` for a trace of one turn,
    /// as most are.
    fn later_turn(&self) -> Option<LaterTurn<'a>> {
        // Find the first of the final calls that share the last question.
        let question = question_of(&self.spans[*self.calls.last()?])?;
        let asks_another = |at: &usize| question_of(&self.spans[*at]) != Some(question);
        let position = self.calls.iter().rposition(asks_another)?;
        let earlier = self.calls[position];
        let start = self.calls[position + 1];
        // A ReAct agent hands a tool's result to the model as a user's message, often starting with
        // `Observation`. That is no new turn.
        let is_work = |span: &Span| matches!(span.kind, Kind::Tool | Kind::Retriever);
        let follows_work = self.spans[earlier..start].iter().any(is_work);
        let span = &self.spans[start];
        if question.starts_with("Observation") || span.flaw.is_some() {
            return None;
        }
        let earlier_reply = reply_text(&self.spans[earlier])?.trim();
        let first_question = question_of(&self.spans[self.calls[0]])?;
        let input = &span.call.as_ref()?.input;
        let is = |message: &Message, role: &str, text: &str| {
            message.role == role && message.text.as_deref().map(str::trim) == Some(text.trim())
        };

        // A request that has the earlier reply as the assistant's message continues the chat.
        if let Some(replied) = input.iter().rposition(|it| is(it, "assistant", earlier_reply)) {
            let asked = input[..replied].iter().rposition(|it| is(it, "user", first_question));
            let is_a_new_request = question != first_question && !follows_work;
            return is_a_new_request
                .then(|| LaterTurn::Continues(&input[asked.unwrap_or(replied)..]));
        }

        // A call that quotes the earlier turn, or has other instructions, is the next stage of one
        // pipeline.
        let mut texts = input.iter().flat_map(Message::texts);
        let has_seen_earlier_turn =
            texts.any(|it| it.contains(first_question) || it.contains(earlier_reply));
        let is_the_same_agent = instructions(span) == instructions(&self.spans[earlier]);
        (is_the_same_agent && !has_seen_earlier_turn && !follows_work)
            .then_some(LaterTurn::StandsAlone(start))
    }
}

/// The first request that any of `spans` took as its input. `call` helps to tell text from a Python
/// object's repr.
fn taken_by(spans: &[&Span], call: Option<&Span>) -> Option<String> {
    fn asked(call: &Call) -> &[Message] {
        &call.input
    }
    let mut requests = spans.iter().filter_map(|span| span.step.request.as_ref());
    requests.find(|text| is_real_text(text, call, asked)).cloned()
}

fn question_of(span: &Span) -> Option<&str> {
    last_question(&span.call.as_ref()?.input)
}

/// The system message that a call starts with, which identifies the agent that made it.
fn instructions(span: &Span) -> Option<&Message> {
    span.call.as_ref()?.input.first().filter(|message| message.role == "system")
}

/// What the user and the assistant said to each other, a line for each message.
fn dialogue(messages: &[Message]) -> String {
    let spoken = messages.iter().filter(|it| it.role == "user" || it.role == "assistant");
    let lines = spoken.filter_map(|it| Some(format!("{}: {}", it.role, it.said()?)));
    lines.collect::<Vec<_>>().join("\n")
}
