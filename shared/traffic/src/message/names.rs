//! Guesses from the name of a field in an application's own data what the text in it is for.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{Record, is_named};

/// Names that mean the reply by themselves, the likeliest first.
const REPLIES: [&str; 5] = ["answer", "output", "outputs", "response", "reply"];
/// Names that mean the reply only if no better name is present. CrewAI's is `raw`.
const VAGUE_REPLIES: [&str; 5] = ["result", "generation", "text", "content", "raw"];
/// Words that make a compound name mean the reply, as in `answer_text`.
const REPLY_WORDS: [&str; 5] = ["answer", "response", "reply", "completion", "output"];
/// Words that make a compound name mean the reply by saying whose or which text it is, as in
/// `bot_message` or `final_text`.
const SPEAKERS: [&str; 5] = ["final", "assistant", "bot", "ai", "agent"];
/// Words that may stand in such a compound name without changing its meaning.
const NEUTRAL_WORDS: [&str; 9] =
    ["text", "message", "content", "result", "generated", "formatted", "markdown", "chat", "body"];
/// Words that mark a field as [`Purpose::Aside`].
const ASIDE_WORDS: [&str; 18] = [
    "title",
    "headline",
    "next",
    "subject",
    "topic",
    "tags",
    "label",
    "category",
    "intent",
    "route",
    "sentiment",
    "language",
    "suggestions",
    "followups",
    "memory",
    "score",
    "grade",
    "verdict",
];
/// Words that mark a field as [`Purpose::Draft`].
const DRAFT_WORDS: [&str; 10] = [
    "draft",
    "plan",
    "outline",
    "query",
    "question",
    "notes",
    "reasoning",
    "thought",
    "critique",
    "feedback",
];

/// What a text in a returned state is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Reply,
    /// The text is the output of some step, as in `research_output`.
    Output,
    /// The name says only that the field holds text, as `message` does.
    Text,
    /// The text is about the conversation, as a title is, or is an error.
    Aside,
    /// The text is a step on the way to the reply, as a plan is.
    Draft,
    Unknown,
}

/// A field whose name says that it has the reply.
pub(super) struct Named<'a> {
    pub(super) value: &'a Value,
    /// Whether the name has the word `final`, so that the field outranks any messages beside it.
    pub(super) is_final: bool,
    /// Whether the name, such as `agent_result`, would also suit the output of a single step.
    pub(super) is_doubtful: bool,
}

/// The fields of `record` that are named as a reply, the likeliest first.
pub(super) fn replies(record: &Record) -> Vec<Named<'_>> {
    let mut ranked = Vec::new();
    for (name, value) in record {
        let position = |names: &[&str]| names.iter().position(|known| is_named(name, known));
        let words = words(name);
        let is_compound = is_a_compound_reply(&words);
        let rank = (position(&REPLIES))
            .or(is_compound.then_some(REPLIES.len()))
            .or(position(&VAGUE_REPLIES).map(|position| REPLIES.len() + 1 + position));
        let is_final = is_compound && has_any(&words, &["final"]);
        let is_doubtful = is_compound && !has_any(&words, &["answer", "reply"]);
        ranked.extend(rank.map(|rank| (rank, Named { value, is_final, is_doubtful })));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, named)| named).collect()
}

/// Whether a field of this name is surely meant for the reply, so that an empty one means no reply.
/// `output` is not, since some libraries record it as null for any function that returns nothing.
pub(super) fn is_for_the_reply(name: &str) -> bool {
    let words = words(name);
    let is_final = is_a_compound_reply(&words) && has_any(&words, &["final"]);
    is_final || ["answer", "response", "reply"].iter().any(|known| is_named(name, known))
}

/// Guesses the purpose of the field `name`, which holds `text`.
pub(super) fn purpose(name: &str, text: &str) -> Purpose {
    let words = words(name);
    let last_word = &words[words.len().saturating_sub(1)..];
    // `title_text` is a title, but `target_language_text` is no language. So when the text is a
    // sentence, only the name's last word can make it an aside.
    let is_a_sentence = text.ends_with(['.', '!', '?', '。']);
    let telling_words = if is_a_sentence { last_word } else { &words[..] };
    if has_any(telling_words, &ASIDE_WORDS) || has_any(&words, &["error", "exception"]) {
        Purpose::Aside
    } else if has_any(&words, &DRAFT_WORDS) {
        Purpose::Draft
    } else if has_any(&words, &["answer", "reply", "response", "final"]) {
        Purpose::Reply
    } else if has_any(&words, &["output", "completion", "result"]) {
        Purpose::Output
    } else if has_any(last_word, &["text", "message", "content", "body"]) {
        Purpose::Text
    } else {
        Purpose::Unknown
    }
}

/// Whether a document's field of this name says where the document is or how it ranks, and not
/// what it says.
pub(super) fn is_about_a_document(name: &str) -> bool {
    const ENDS: [&str; 15] = [
        "id",
        "ids",
        "score",
        "rank",
        "index",
        "distance",
        "similarity",
        "type",
        "uri",
        "url",
        "source",
        "filename",
        "title",
        "page",
        "age",
    ];
    name.starts_with("encrypted") || words(name).last().is_some_and(|end| ENDS.contains(&&**end))
}

/// Whether a name of several words means the reply. Every word must be known, so that
/// `final_answer` does and `expected_answer` does not.
fn is_a_compound_reply(words: &[String]) -> bool {
    let is_known = |word: &String| {
        [&REPLY_WORDS[..], &SPEAKERS, &NEUTRAL_WORDS].iter().any(|list| list.contains(&&**word))
    };
    words.len() > 1
        && words.iter().all(is_known)
        && (has_any(words, &REPLY_WORDS) || has_any(words, &SPEAKERS))
}

fn has_any(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&&**word))
}

/// Splits a name in snake case or camel case into its words, in lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars().take(64) {
        if letter.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
