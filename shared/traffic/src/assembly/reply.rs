//! Finds the reply in a trace, which is what the run returned to its caller.
//!
//! The last call's text is often not the reply: it may be a title, a router's choice, or a draft
//! that a guardrail blocked. It stands in only where no span records a reply, and nothing shows
//! that the user did not get that text. `docs/traces.md` lists the cases, and
//! `tests/traffic/misread/` has examples.

use juror_core::tags::CUT_MARKER;

use super::{run::Run, state};
use crate::{
    NoJob, NoJobCause,
    content::{is_hidden, scrubbed_word},
    json::parse,
    message::{Ending, Message, Purpose, Returned, is_one_word},
    python::{holds_a_repr, is_repr, may_be_repr, only_a_repr},
    span::{Call, Span},
};

/// The reply, or why there is none to judge. The cause `Failed` means that the user got no reply.
type Reply = Result<String, NoJob>;

impl<'a> Run<'a> {
    /// Finds the reply. It goes inwards through the spans around the last call, and the first span
    /// that shows how the run ended decides.
    pub(super) fn reply(&self) -> Reply {
        let last_call = self.last_call();
        let last = last_call.map(|at| &self.spans[at]);
        let mut enclosing = self.enclosing(last_call);
        if last.is_none() {
            // Without a call these are root spans, and the latest of them has the run's outcome.
            enclosing.reverse();
        }
        for (depth, span) in enclosing.iter().enumerate() {
            if span.is_paused() {
                return Err(NoJobCause::Paused.into());
            }
            if span.has_failed() && !has_replied_despite_error(span, last) {
                return match depth {
                    0 => Err(span.why_no_reply()),
                    _ => self.after_a_failure(&enclosing[..depth]),
                };
            }
            if let Some(reply) = self.returned_by(span, last) {
                return reply;
            }
        }
        self.without_a_returned_reply(&enclosing, last)
    }

    /// The reply according to one span's output, or `None` if that output does not settle it.
    /// `last` is the run's last call.
    fn returned_by(&self, span: &Span, last: Option<&Span>) -> Option<Reply> {
        let step = &span.step;
        if step.reply.as_ref().is_some_and(|text| !is_real_text(text, last, replied)) {
            return None;
        }
        let whole_text = last.filter(|last| last.flaw.is_none()).and_then(reply_text);
        if let Some(text) = whole_text.filter(|text| is_the_structured_output(span, text)) {
            return Some(Ok(text.clone()));
        }

        // The output names a reply. If that is damaged, the last call may have the intact text.
        match (&step.reply, step.flaw) {
            (Some(reply), None) => {
                let likelier = whole_text.filter(|text| state::outranks(span, text, reply));
                return Some(Ok(likelier.unwrap_or(reply).clone()));
            }
            (reply, Some(flaw)) => {
                let stands_in = |text: &&String| {
                    reply.as_ref().is_some_and(|damaged| self.is_the_whole_of(damaged, text))
                };
                return Some(whole_text.filter(stands_in).cloned().ok_or_else(|| flaw.into()));
            }
            (None, None) => {}
        }

        // The output names no reply, so look for a call's text among its other fields.
        let failure = || self.last_failure().map(Span::why_no_reply);
        if step.has_empty_reply && step.ending.is_none() {
            return Some(Err(
                failure().unwrap_or_else(|| unclear("the reply that it returned is empty"))
            ));
        }
        if let Some(text) = whole_text.filter(|_| !step.has_empty_reply) {
            if let Some(reply) = state::reply_among_fields(span, text, self.texts()) {
                return Some(reply);
            }
            // An `error` or a `status` may be the application's own data, as when the model
            // extracts it from a ticket.
            let is_in_doubt = matches!(step.ending, Some(Ending::Failed | Ending::Unanswered));
            if is_in_doubt && failure().is_none() && state::has_some_of(span, text) {
                return Some(Err(unclear("it returned the last call's text among other data")));
            }
        }

        // Otherwise the output may still show why there is no reply.
        let is_forced = last.and_then(|it| it.call.as_ref()).is_some_and(|call| call.is_forced);
        Some(Err(match step.ending? {
            Ending::UnreadStream => return None,
            Ending::ToolCall if is_forced => return None,
            Ending::Paused => NoJobCause::Paused.into(),
            Ending::Unanswered => failure().unwrap_or(NoJobCause::Paused.into()),
            Ending::ToolCall => failure().unwrap_or_else(ends_on_a_tool_call),
            Ending::Failed => NoJobCause::Failed.because("the run returned an error"),
        }))
    }

    /// Whether the last call's `text` is the original of a `damaged` reply. A truncated reply must
    /// contain the start of `text`. For a scrubbed reply, only this call may have the scrubbed
    /// word.
    fn is_the_whole_of(&self, damaged: &str, text: &str) -> bool {
        let Some(word) = scrubbed_word(damaged) else {
            return damaged.contains(&text[..text.floor_char_boundary(20)]);
        };
        let has_the_word = |text: &str| text.to_lowercase().contains(&word.to_lowercase());
        has_the_word(text) && self.texts().all(|other| other == text || !has_the_word(other))
    }

    /// The reply text of each of the run's calls that has no flaw.
    fn texts(&self) -> impl Iterator<Item = &'a String> {
        let spans = self.calls.iter().map(|at| &self.spans[*at]);
        spans.filter(|span| span.flaw.is_none()).filter_map(reply_text)
    }

    /// The reply of a run whose last call, or a span around that call, failed. `outer` are the
    /// spans around the failure, which did not fail and so may have recovered.
    fn after_a_failure(&self, outer: &[&Span]) -> Reply {
        let written = outer.iter().find_map(|span| state::written_reply(span, self.texts()));
        let failure = self.last_failure();
        let is_blocked = failure.is_some_and(Span::is_blocked);
        if let Some(text) = written.filter(|_| !is_blocked) {
            return Ok(text.clone());
        }
        let may_have_replied = match outer.iter().find_map(|span| whole_output(span)) {
            // The output may hold a reply that no call wrote, such as a fixed apology in a field
            // named `message`.
            Some(text) => {
                let mut fields = outer.iter().flat_map(|span| &span.step.fields);
                !is_readable(text) || fields.any(|field| field.purpose == Purpose::Text)
            }
            None => !outer.is_empty() && !is_blocked && self.has_an_earlier_reply(),
        };
        match failure {
            Some(failed) if !may_have_replied => Err(failed.why_no_reply()),
            _ => Err(went_on_after_a_failure()),
        }
    }

    /// Whether some call outside every failed span gave what could be a reply. The call that failed
    /// after it may only have been for a title.
    fn has_an_earlier_reply(&self) -> bool {
        self.calls.iter().any(|at| {
            let is_sound = !self.tree.lineage(*at).0.iter().any(|span| span.has_failed());
            is_sound && reply_text(&self.spans[*at]).is_some_and(|text| !is_one_word(text))
        })
    }

    /// The reply of a run in which no span records one. The last call's text stands in, unless a
    /// pause or a failure suggests that the user did not get it.
    fn without_a_returned_reply(&self, enclosing: &[&Span], last: Option<&Span>) -> Reply {
        let Some(last) = last else { return self.without_a_call(enclosing) };
        let call = last.call.as_ref();
        let has_lost_its_reply = call.is_some_and(|call| call.lost_its_reply);
        match &last.flaw {
            Some(flaw) if flaw.cause != NoJobCause::Failed => {
                let failure = self.last_failure().filter(|_| last.has_failed());
                return Err(failure.map_or(flaw.clone(), Span::why_no_reply));
            }
            Some(flaw) if !last.has_failed() => return Err(flaw.clone()),
            Some(_) => return self.after_a_failure(enclosing),
            None if has_lost_its_reply => return self.after_a_failure(enclosing),
            None => {}
        }
        if self.spans.iter().any(|span| span.is_paused() && span.end >= last.start) {
            return Err(NoJobCause::Paused.into());
        }
        let has_returned = enclosing.iter().any(|span| whole_output(span).is_some());
        let failure = self.last_failure().filter(|_| !has_returned);
        let Some(text) = reply_text(last) else {
            return Err(match failure {
                Some(failed) => failed.why_no_reply(),
                None if last.reply().is_some() => ends_on_a_tool_call(),
                None => self.why_nothing_is_recorded(enclosing),
            });
        };
        // A span that records its input would also have recorded its output if it had returned one.
        let records = |span: &&Span| span.step.request.is_some() || span.step.input.is_some();
        match failure {
            Some(failed) if failed.is_blocked() => Err(failed.why_no_reply()),
            Some(failed) if failed.is_bookkeeping() => Ok(text.clone()),
            // A text of one word is a router's choice of the step that then failed.
            Some(failed)
                if is_one_word(text) && (enclosing.is_empty() || enclosing.iter().any(records)) =>
            {
                Err(failed.why_no_reply())
            }
            Some(_) => Err(unclear(
                "a step failed after its last call, and no span records what the run returned",
            )),
            None => Ok(text.clone()),
        }
    }

    /// The reply of a run with no call to a model, which is the whole output of a root span.
    fn without_a_call(&self, enclosing: &[&Span]) -> Reply {
        let mut outputs = enclosing.iter().filter(|span| span.step.ending.is_none());
        let returned = outputs.find_map(|span| span.step.output.as_ref());
        match (returned.filter(|text| is_readable(text)), self.last_failure()) {
            (Some(text), Some(_)) if parse(text).is_some() => Err(went_on_after_a_failure()),
            (Some(text), _) if !has_a_repr(enclosing, None) => Ok(text.clone()),
            (_, Some(failed)) if returned.is_none() => Err(failed.why_no_reply()),
            _ if returned.is_some_and(|text| holds_a_repr(text)) => Err(only_a_repr()),
            _ => Err(self.why_nothing_is_recorded(enclosing)),
        }
    }

    /// The most specific reason why the trace has no text for its reply.
    fn why_nothing_is_recorded(&self, enclosing: &[&Span]) -> NoJob {
        if has_a_repr(enclosing, self.last_call().map(|at| &self.spans[at])) {
            return only_a_repr();
        }
        // A failed call is not the reason, since the run went on after it.
        let mut flaws = self.spans.iter().filter_map(|span| span.flaw.as_ref());
        let flaw = flaws.find(|flaw| flaw.cause != NoJobCause::Failed);
        flaw.cloned().unwrap_or(NoJobCause::NoContent.into())
    }
}

/// The text that a call gave, or the arguments of the tool call that is its structured output.
pub(super) fn reply_text(span: &Span) -> Option<&String> {
    let call = span.call.as_ref()?;
    let reply = call.reply.as_ref()?;
    match &*reply.calls {
        [] => reply.text.as_ref(),
        [only] if call.is_forced => Some(&only.arguments),
        _ => None,
    }
}

/// Whether a span that is marked as failed still gave its caller a text, such as an apology. The
/// error's own message does not count, nor does the model's draft, which did not reach the user.
fn has_replied_despite_error(span: &Span, last: Option<&Span>) -> bool {
    let Some(reply) = span.step.reply.as_ref().filter(|_| span.step.output.is_none()) else {
        return false;
    };
    let is_the_error = span.error.as_ref().is_some_and(|error| {
        error.contains(reply.as_str()) || (error != "error" && reply.contains(error))
    });
    let is_the_draft = last.and_then(reply_text) == Some(reply);
    !is_the_error && !is_the_draft
}

/// Whether a span returned the JSON that the last call gave as `text`. Such structured output is
/// the reply as a whole, even if it has a field with a name such as `answer`.
fn is_the_structured_output(span: &Span, text: &str) -> bool {
    let json = if span.step.reply.is_none() { state::unfenced(text) } else { text };
    let (Some(output), Some(structured)) = (&span.step.output, parse(json)) else { return false };
    match parse(output).filter(|_| !output.contains(CUT_MARKER)) {
        Some(returned) => returned == structured,
        // The output was shortened for storing, so compare only the reply that each of them names.
        None => {
            span.step.reply.is_some() && Returned::read(&structured, None).reply == span.step.reply
        }
    }
}

/// All that a span returned, unless that is empty or shows that there was no reply.
fn whole_output(span: &Span) -> Option<&String> {
    let output = span.step.output.as_ref().filter(|_| span.step.ending.is_none());
    output.filter(|text| !["", "{}", "[]"].contains(&text.trim()))
}

/// Whether one of the spans returned a Python object's repr in place of a reply.
fn has_a_repr(enclosing: &[&Span], last: Option<&Span>) -> bool {
    let mut replies = enclosing.iter().filter_map(|span| span.step.reply.as_ref());
    replies.any(|text| !is_real_text(text, last, replied))
}

fn ends_on_a_tool_call() -> NoJob {
    NoJobCause::ToolCall.because("its last call only calls a tool, and no reply has come after it")
}

fn unclear(why: &'static str) -> NoJob {
    NoJobCause::UnclearReply.because(why)
}

fn went_on_after_a_failure() -> NoJob {
    unclear("it went on after a failure, and no span records a reply; record one, or map `output`")
}

/// Whether a function's input or output is text, and not a Python object's repr.
///
/// Text that could be either, such as `Point(x=1)`, is real if it also occurs in the messages that
/// `side` picks from the call in `span`. With no call to compare, only a sure repr is refused.
pub(super) fn is_real_text(text: &str, span: Option<&Span>, side: fn(&Call) -> &[Message]) -> bool {
    match span.filter(|span| !span.has_only_a_repr()).and_then(|span| span.call.as_ref()) {
        _ if !may_be_repr(text) => true,
        Some(call) => side(call).iter().flat_map(Message::texts).any(|it| it.contains(text.trim())),
        None => span.is_none() && !is_repr(text),
    }
}

fn replied(call: &Call) -> &[Message] {
    call.reply.as_slice()
}

/// Whether a function's whole input or output can stand for a request or a reply, because nothing
/// in it is shortened, hidden or a repr.
pub(super) fn is_readable(text: &str) -> bool {
    !text.contains(CUT_MARKER) && !holds_a_repr(text) && !is_hidden(text)
}
