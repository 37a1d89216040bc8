//! Finds the reply in a returned state that does not clearly name one, such as `{"title": ...,
//! "summary": ...}`. Each field is matched with the call that wrote its text, and the fields' names
//! then say which of those texts is likeliest to be the reply.

use juror_core::tags::CUT_MARKER;
use serde_json::Value;

use crate::{
    NoJob, NoJobCause,
    json::parse,
    message::{Ending, Field, Purpose, is_one_word},
    span::Span,
};

/// Picks the reply from the state that `span` returned, or returns `None` if the state does not
/// settle it. `texts` are the replies of all the run's calls, and `last_text` is that of the last.
pub(super) fn reply_among_fields<'a>(
    span: &Span,
    last_text: &str,
    texts: impl Iterator<Item = &'a String>,
) -> Option<Result<String, NoJob>> {
    let fields = &span.step.fields;
    let texts: Vec<_> = texts.collect();
    let candidates = candidates(span, &texts);
    let unclear = Some(Err(NoJobCause::UnclearReply.into()));
    // If no field holds the last call's text, the reply may be the end of that text, or the one
    // text of an earlier call that the state does hold.
    let Some(last_field) = fields.iter().find(|field| field.holds(last_text)) else {
        if let Some(answer) = fields.iter().find_map(|field| marked_ending(field, last_text)) {
            return Some(Ok(answer.to_owned()));
        }
        return match candidates[..] {
            [only] if is_left_out(span, last_text) => Some(Ok(only.clone())),
            _ => None,
        };
    };

    // Weigh the field that the last call wrote against the fields that are candidates.
    let is_prose = !is_one_word(last_text);
    let has_another_text = texts.len() > 1 && fields.iter().any(may_be_the_reply);
    let is_the_only_one = candidates.iter().all(|text| *text == last_text);
    let has_a_named_rival =
        held_for(span, &texts, &[Purpose::Reply]).iter().any(|it| !is_one_word(it));
    let follows_an_output = !held_for(span, &texts, &[Purpose::Output]).is_empty();
    let last = Some(Ok(last_text.to_owned()));
    match (last_field.purpose, &candidates[..]) {
        // The last call wrote prose into a field such as `message`.
        (Purpose::Text, _) if is_prose => last,
        // The last call seems to have reworked an earlier step's output.
        (Purpose::Unknown, _) if is_prose && follows_an_output && !has_a_named_rival => last,
        // An earlier call's field has a better name, but the last call's may be the reply too.
        (Purpose::Unknown, [_]) if is_prose && !is_the_only_one => unclear,
        // The run stopped to show the user a draft or a question.
        (Purpose::Draft, []) if is_prose && span.step.ending == Some(Ending::Unanswered) => last,
        // The only candidate wins, unless the last call wrote a draft after it.
        (purpose, [only]) if purpose != Purpose::Draft => Some(Ok((*only).clone())),
        // With no candidate, the last call's text stands in, unless the state suggests otherwise.
        (Purpose::Aside, []) if span.step.ending.is_some() => None,
        (_, []) if span.step.ending == Some(Ending::Unanswered) => unclear,
        (_, []) if span.step.ending.is_some() => None,
        (Purpose::Aside, []) if has_another_text => unclear,
        (_, []) => last,
        _ => unclear,
    }
}

/// Whether the last call's text is a likelier reply than the text `named`, which the state holds
/// under a doubtful name such as `agent_output`.
pub(super) fn outranks(span: &Span, last_text: &str, named: &str) -> bool {
    let purpose_of = |text: &str| {
        span.step.fields.iter().find(|field| field.holds(text)).map(|field| field.purpose)
    };
    let is_an_output = purpose_of(named) == Some(Purpose::Output);
    match purpose_of(last_text).filter(|_| !is_one_word(last_text)) {
        None | Some(Purpose::Aside | Purpose::Draft) => false,
        Some(Purpose::Text) => true,
        Some(Purpose::Output) => is_one_word(named),
        Some(Purpose::Reply | Purpose::Unknown) => is_an_output || is_one_word(named),
    }
}

/// The reply that the state holds, if exactly one of the calls' `texts` is a candidate for it and
/// is longer than a word.
pub(super) fn written_reply<'a>(
    span: &Span,
    texts: impl Iterator<Item = &'a String>,
) -> Option<&'a String> {
    let texts: Vec<_> = texts.filter(|text| !is_one_word(text)).collect();
    match candidates(span, &texts)[..] {
        [only] => Some(only),
        _ => None,
    }
}

/// Whether the state contains a part of a call's `text` at any depth. For plain text, the state's
/// `messages` and `error` do not count, since they may quote a call whose text was never returned.
pub(super) fn has_some_of(span: &Span, text: &str) -> bool {
    /// Only the start of each part is compared, because a field's text is stored shortened.
    const COMPARED_BYTES: usize = 40;
    let structured = parse(unfenced(text));
    let mut parts = structured.as_ref().map_or_else(|| vec![text], strings_in);
    parts.retain(|part| !is_one_word(part));
    let state = span.step.output.as_deref().and_then(parse).unwrap_or_default();
    let entries = state.as_object().into_iter().flatten();
    let is_data = |name: &str| structured.is_some() || !["messages", "error"].contains(&name);
    let data = entries.filter(|(name, _)| is_data(name)).flat_map(|(_, value)| strings_in(value));
    let fields = span.step.fields.iter().filter(|field| field.purpose != Purpose::Aside);
    let held = data.chain(fields.map(|field| &*field.text)).collect::<Vec<_>>().join("\n");
    let mut starts = parts.iter().take(16).map(|part| part.trim());
    starts.any(|part| held.contains(&part[..part.floor_char_boundary(COMPARED_BYTES)]))
}

/// Removes a Markdown code fence, with its language, from around `text`.
pub(super) fn unfenced(text: &str) -> &str {
    let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |inside| inside.trim_start_matches(char::is_alphabetic))
}

fn strings_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

/// The calls' `texts` that the state holds in a field with one of these purposes.
fn held_for<'a>(span: &Span, texts: &[&'a String], purposes: &[Purpose]) -> Vec<&'a String> {
    let fields = span.step.fields.iter().filter(|field| purposes.contains(&field.purpose));
    let is_held = |text: &&String| fields.clone().any(|field| field.holds(text));
    let mut held: Vec<_> = texts.iter().copied().filter(is_held).collect();
    held.dedup();
    held
}

/// The calls' `texts` that the state holds under the names that are likeliest to mean the reply.
fn candidates<'a>(span: &Span, texts: &[&'a String]) -> Vec<&'a String> {
    const LIKELIEST_FIRST: [Purpose; 4] =
        [Purpose::Reply, Purpose::Output, Purpose::Text, Purpose::Unknown];
    let held = held_for(span, texts, &LIKELIEST_FIRST);
    let has_prose = held.iter().any(|text| !is_one_word(text));
    for purpose in [Purpose::Reply, Purpose::Output] {
        let mut named = held_for(span, texts, &[purpose]);
        named.retain(|text| !(has_prose && is_one_word(text)));
        if !named.is_empty() {
            return named;
        }
    }
    // No field is named as a reply or an output. A text of one word is then taken for a router's
    // choice, unless the run ended normally and it is the last call's text or the only one.
    let mut unnamed = held;
    if unnamed.len() > 1 || span.step.ending.is_some() {
        let keeps_the_last =
            |text: &String| span.step.ending.is_none() && texts.last() == Some(&text);
        unnamed.retain(|text| !is_one_word(text) || keeps_the_last(text));
    }
    unnamed
}

fn may_be_the_reply(field: &Field) -> bool {
    !matches!(field.purpose, Purpose::Aside | Purpose::Draft)
}

/// The end of a call's `text`, if `field` holds that end and it follows a mark such as a ReAct
/// agent's `Final Answer:` or a closing `</think>`.
fn marked_ending<'a>(field: &Field, text: &'a str) -> Option<&'a str> {
    let (before, ending) = text.split_at(text.rfind(&field.text)?);
    let mark = before.trim_end().to_lowercase();
    let is_marked = ["answer:", "reply:", "response:", ">"].iter().any(|end| mark.ends_with(end));
    (is_marked && may_be_the_reply(field) && field.holds(ending)).then(|| ending.trim())
}

/// Whether the state surely has nothing of a call's `text`, so that the caller never got it. This
/// is never sure for JSON, which the state may hold in another form.
fn is_left_out(span: &Span, text: &str) -> bool {
    let Some(state) = &span.step.output else { return false };
    let longest_word = text.split(|it: char| !it.is_ascii_alphanumeric()).max_by_key(|it| it.len());
    !state.contains(CUT_MARKER)
        && parse(text).is_none()
        && longest_word.is_some_and(|word| !state.contains(word))
}
