//! Renders a sample as a conversation, with its tool calls and documents.

use std::fmt::{self, Write};

use juror_core::{Job, Slice, SliceKind, TRACE_FIELD, documents, limits::clip};
use maud::{Markup, html};
use serde_json::Value;

use super::layout::{empty, link};

/// The most bytes of one text that are shown. The API gives the rest.
const SHOWN_BYTES: usize = 20_000;
const SHORT_DOCUMENT_BYTES: usize = 1500;
/// The most items of one list that are shown.
const SHOWN_ITEMS: usize = 200;
/// The fields of a sample that have a section of their own. All others are listed at the end.
const KNOWN_FIELDS: [&str; 8] =
    ["input", "output", "turns", "steps", "context", "baseline", "expected", "cut"];

/// Whether turns and documents link to lists of results, which a blind reviewer must not see.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Links {
    ToOtherSamples,
    None,
}

/// Renders a job, or says that the store does not keep it.
pub(super) fn transcript(job: Option<&Value>, links: Links) -> Markup {
    let Some(job) = job else {
        return empty(
            "The text is not kept",
            html! { "With " code { "store_samples = false" } ", only verdicts are stored." },
        );
    };
    let field = |name| job.get(name).filter(|value| !value.is_null());
    let others = job
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !Job::is_metadata(name) && !KNOWN_FIELDS.contains(&name.as_str()));
    let turns = field("turns")
        .and_then(Value::as_array)
        .filter(|turns| turns.iter().all(|it| it.get("input").is_some()));
    html! {
        div.transcript {
            @if let Some(cut) = field("cut") { p.notice.warn { "Part of this sample was cut before it was judged: " (clip(&Excerpt::of(cut).shown, SHOWN_BYTES)) } }
            @if let Some(turns) = turns {
                (each(turns, |_, it| turn(it, links)))
            } @else {
                @if let Some(input) = field("input") { (asked(input)) }
                @if let Some(other) = field("turns") { (folded(html! { "Turns" }, false, block(other))) }
            }
            @if let Some(steps) = field("steps") { (each(items(steps), |number, it| step(number, it, job[TRACE_FIELD]["milliseconds"][number - 1].as_u64()))) }
            @if let Some(context) = field("context") {
                @let ids = Vec::from_iter(job.as_object().into_iter().flat_map(documents).take(SHOWN_ITEMS));
                @let id_of = |content: &Value| ids.iter().find(|it| std::ptr::eq(it.content, content)).map(|it| &*it.id);
                (each(items(context), |number, it| document(number, it, id_of(it), links)))
            }
            @if turns.is_none() { (message("assistant judged", "Output", &job["output"])) }
            @for (name, words) in [("baseline", "Baseline"), ("expected", "Expected")] {
                @if let Some(value) = field(name) { (message("reference", words, value)) }
            }
            @for (name, value) in others.take(SHOWN_ITEMS) { (folded(html! { (clip(name, 80)) }, false, block(value))) }
        }
    }
}

fn turn(turn: &Value, links: Links) -> Markup {
    html! {
        (asked(&turn["input"]))
        (message("assistant", "Assistant", &turn["output"]))
        @if let Some(id) = turn["trace_id"].as_str().filter(|_| links == Links::ToOtherSamples) {
            p.quiet.turn { a href=(link("/results", &[("job", id)])) { "This turn's trace" } }
        }
    }
}

/// Renders one document. A reply is checked against it, so a reviewer gets all of its text, unfolded.
/// Elsewhere only a short one starts unfolded.
fn document(number: usize, content: &Value, id: Option<&str>, links: Links) -> Markup {
    let title = html! {
        span.pill { "Document " (number) } " "
        @if let Some(id) = id { b { (clip(id, 60)) } " " }
        span.preview { (preview(content)) }
    };
    let slice = id.map(|id| Slice { kind: SliceKind::Document, value: id.to_owned() }.to_string());
    let body = html! {
        @match content.as_str().filter(|_| links == Links::None) {
            Some(whole) => div.text dir="auto" { (whole) },
            None => (block(content)),
        }
        @if let Some(slice) = slice.filter(|_| links == Links::ToOtherSamples) {
            p.quiet { a href=(link("/results", &[("slice", &slice)])) { "All samples with this document" } }
        }
    };
    folded(title, links == Links::None || Excerpt::of(content).bytes <= SHORT_DOCUMENT_BYTES, body)
}

/// Renders an input, which is either text or the list of messages that a model got.
fn asked(input: &Value) -> Markup {
    let is_a_message = |it: &Value| it["role"].is_string() && it.is_object();
    let Some(messages) =
        input.as_array().filter(|all| !all.is_empty() && all.iter().all(is_a_message))
    else {
        return message("user", "User", input);
    };
    each(messages, |_, sent| {
        let role = sent["role"].as_str().unwrap_or_default();
        let content = &sent["content"];
        let rest = sent
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !["role", "content"].contains(&name.as_str()));
        html! {
            @match role {
                _ if content.is_null() => {}
                "user" => (message("user", "User", content)),
                "assistant" => (message("assistant", "Assistant", content)),
                _ => (folded(html! { span.pill { (clip(role, 40)) } " " (preview(content)) }, false, block(content))),
            }
            @for (name, value) in rest.take(SHOWN_ITEMS) {
                (folded(html! { span.pill { (clip(role, 40)) } " " (clip(name, 80)) }, name == "tool_calls", block(value)))
            }
        }
    })
}

/// Renders one step of an agent. Tool calls and failures start unfolded.
fn step(number: usize, step: &Value, milliseconds: Option<u64>) -> Markup {
    let Some(kind) = step["kind"].as_str() else {
        return folded(html! { "Step " (number) }, false, block(step));
    };
    let has_failed = !step["error"].is_null();
    let name = match kind {
        "other" if number == 1 => "run",
        "other" => "step",
        "llm" => "model",
        "retriever" => "search",
        other => other,
    };
    let title = html! {
        span.pill.bad[has_failed] { (clip(name, 40)) @if has_failed { " failed" } } " " (preview(&step["name"]))
        @match milliseconds {
            Some(took @ ..1000) => { " · " (took) " ms" }
            Some(took) => { " · " (format!("{:.1}", took as f64 / 1000.0)) " s" }
            None => {}
        }
    };
    let parts = html! {
        @for (name, words) in [("input", "Input"), ("output", "Output"), ("error", "Error")] {
            @if !step[name].is_null() { h4 { (words) } (block(&step[name])) }
        }
    };
    folded(title, kind == "tool" || has_failed, parts)
}

/// Renders the first items of a list, numbered from 1, and says how many are left out.
fn each(all: &[Value], show: impl Fn(usize, &Value) -> Markup) -> Markup {
    html! {
        @for (at, item) in all.iter().take(SHOWN_ITEMS).enumerate() { (show(at + 1, item)) }
        @if all.len() > SHOWN_ITEMS { p.quiet { (all.len() - SHOWN_ITEMS) " more are not shown." } }
    }
}

/// Treats a value that is not a list as a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn message(class: &str, who: &str, content: &Value) -> Markup {
    html! {
        div.message.(class) {
            h4 { (who) }
            @if content.is_null() || content == "" { p.quiet { "Nothing" } } @else { (block(content)) }
        }
    }
}

fn folded(title: Markup, is_open: bool, content: Markup) -> Markup {
    html! { details.step open[is_open] { summary { (title) } (content) } }
}

fn block(value: &Value) -> Markup {
    let Excerpt { shown, bytes } = Excerpt::of(value);
    html! {
        div.text.json[!value.is_string()] dir="auto" { (clip(&shown, SHOWN_BYTES)) }
        @if bytes > SHOWN_BYTES { p.quiet { "This is the start of " (bytes) " bytes. The judge saw all of them." } }
    }
}

/// Returns the first words of a value, for the title of a folded section.
fn preview(value: &Value) -> String {
    if value.is_null() { String::new() } else { clip(&Excerpt::of(value).shown, 120) }
}

/// The start of a value as text. The rest is counted and never built, because deeply nested JSON
/// can take a hundred times its stored length once it is indented.
#[derive(Default)]
struct Excerpt {
    /// The start. If the text is longer than `SHOWN_BYTES`, so is this, so that `clip` marks the
    /// cut.
    shown: String,
    /// The length of the whole text.
    bytes: usize,
}

impl Excerpt {
    fn of(value: &Value) -> Self {
        let mut excerpt = Self::default();
        let written = match value {
            Value::String(text) => excerpt.write_str(text),
            other => write!(excerpt, "{other:#}"),
        };
        written.expect("writing to an `Excerpt` cannot fail");
        excerpt
    }
}

impl Write for Excerpt {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.bytes <= SHOWN_BYTES {
            self.shown += &text[..text.ceil_char_boundary(text.len().min(SHOWN_BYTES + 1))];
        }
        self.bytes += text.len();
        Ok(())
    }
}
