//! Rebuilds a reply that was recorded as the frames in which it was streamed. Applications invent
//! their own frames, such as `data: {"type": "token", "content": "Hel"}`, so common words decide.

use serde_json::Value;

use crate::json::{any_of, first, items, parse, unquoted};

/// The fields that hold a piece of a reply, and hardly anything else.
const PIECES: [&str; 5] = ["delta", "textdelta", "token", "chunk", "choices"];
/// More fields that may hold a piece of a reply, once a value is known to be a frame.
const TEXTS: [&str; 6] = ["content", "text", "answer", "response", "data", "value"];
/// Prefixes of the words in a frame's type that mean that it has a piece of the reply.
const SEEN: [&str; 9] =
    ["token", "delta", "chunk", "text", "content", "message", "answer", "data", "stream"];
/// Prefixes of the words in a frame's type that mean that its text is not for the user. They
/// outrank all other words.
const UNSEEN: [&str; 8] =
    ["reason", "think", "tool", "function", "status", "source", "meta", "title"];
/// Prefixes of the words in a frame's type that mean that it ends the reply.
const CLOSING: [&str; 5] = ["done", "end", "final", "complete", "finish"];

/// The outcome of a stream of frames.
pub(super) struct Stream {
    /// The joined reply. It is empty if no frame has text in a known field.
    pub(super) text: String,
    /// Whether a frame reports an error, and no text follows that frame.
    pub(super) has_failed: bool,
}

impl Stream {
    /// Reads server-sent events, JSON Lines of frames, or a list of frames. Returns `None` for any
    /// other value.
    pub(super) fn read(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) if text.starts_with('{') => {
                let lines = text.lines().filter(|line| !line.is_empty());
                Self::of_list(&lines.map(parse).collect::<Option<Vec<_>>>()?, &PIECES)
            }
            Value::String(text) => Self::of_events(text),
            Value::Array(list) if list.first()?.is_string() => {
                Self::of_events(&list.iter().map(Value::as_str).collect::<Option<String>>()?)
            }
            // A list of objects with a `token` or a `chunk` may be the application's own product,
            // as a tokeniser's is, so those two fields do not count here.
            _ => Self::of_list(items(value), &["delta", "textdelta", "choices"]),
        }
    }

    /// Reads `frames` as a stream, if at least two of them have one of `fields` and some have text.
    fn of_list(frames: &[Value], fields: &[&str]) -> Option<Self> {
        let marked = frames.iter().filter(|frame| !any_of(frame, fields).is_null());
        let stream = (marked.count() > 1).then(|| Self::of_frames(frames));
        stream.filter(|stream| !stream.text.is_empty())
    }

    fn of_frames(frames: &[Value]) -> Self {
        let mut stream = Frames::default();
        frames.iter().for_each(|frame| stream.add("", frame));
        stream.finish()
    }

    /// Reads `text` as server-sent events, or returns `None` if it is anything else.
    pub(super) fn of_events(text: &str) -> Option<Self> {
        let is_field = |line: &str| {
            ["data:", "event:", "id:", "retry:", ":"].iter().any(|name| line.starts_with(name))
        };
        if !text.lines().all(|line| line.is_empty() || is_field(line)) {
            return None;
        }
        let text = text.replace("\r\n", "\n");
        let mut stream = Frames::default();
        let mut has_data = false;
        for event in text.split("\n\n") {
            let field = |name: &'static str| {
                let values = event.lines().filter_map(move |line| line.strip_prefix(name));
                values.map(|value| value.strip_prefix(' ').unwrap_or(value))
            };
            let kind = field("event:").next().unwrap_or_default();
            let data: Vec<_> = field("data:").filter(|data| *data != "[DONE]").collect();
            has_data |= !data.is_empty();
            // Some servers leave out the blank line between two frames of JSON.
            match data.iter().map(|line| parse(line)).collect::<Option<Vec<_>>>() {
                Some(frames) => frames.iter().for_each(|frame| stream.add(kind, frame)),
                None => stream.add(kind, &unquoted(&data.join("\n").into())),
            }
        }
        // YAML may also have lines that start with `data:`, but lacks the blank line after an
        // event.
        (has_data && (text.contains("\n\n") || text.contains("\ndata: {"))).then(|| stream.finish())
    }
}

/// The texts of a stream's frames so far, by the kind of frame.
#[derive(Default)]
struct Frames {
    pieces: Vec<String>,
    /// The texts of frames whose type says `final`, which replace the pieces.
    finals: Vec<String>,
    /// The texts of closing frames. Such a text may be the whole reply, or only a word like `ok`.
    closings: Vec<String>,
    has_failed: bool,
}

impl Frames {
    /// Joins the pieces. A closing frame's text is preferred only if it starts with all of them.
    fn finish(self) -> Stream {
        let streamed = joined(if self.finals.is_empty() { &self.pieces } else { &self.finals });
        let is_the_whole = |text: &String| !streamed.is_empty() && text.starts_with(&streamed);
        let whole = self.closings.into_iter().rfind(is_the_whole);
        Stream { text: whole.unwrap_or(streamed), has_failed: self.has_failed }
    }

    /// Files a frame's text by the frame's type. `event` is the name of its server-sent event, if
    /// any.
    fn add(&mut self, event: &str, frame: &Value) {
        let own_kind = any_of(frame, &["type", "event"]).as_str().unwrap_or_default();
        let delta_kind = frame["delta"]["type"].as_str().unwrap_or_default();
        let kind = format!("{event} {own_kind} {delta_kind}").to_lowercase();
        let says = |starts: &[&str]| {
            let mut words = kind.split(|letter: char| !letter.is_alphabetic());
            words.any(|word| starts.iter().any(|start| word.starts_with(start)))
        };
        if says(&UNSEEN) || frame["status"] == "thinking" {
            return;
        }
        if says(&["error"]) || frame["error"].is_string() || frame["error"].is_object() {
            self.has_failed = true;
            return;
        }
        let Some(piece) = piece_of(frame).filter(|piece| !piece.is_empty()) else { return };
        if says(&["final"]) {
            self.finals.push(piece.to_owned());
            self.has_failed = false;
        } else if says(&CLOSING) {
            self.closings.push(piece.to_owned());
        } else if kind.trim().is_empty() || says(&SEEN) {
            self.pieces.push(piece.to_owned());
            self.has_failed = false;
        }
    }
}

/// Joins the pieces of a reply. Some servers send all the text so far in every frame, or once more
/// in the last, and then the last piece alone is the reply.
fn joined(pieces: &[String]) -> String {
    /// A last piece of up to this many bytes may repeat the earlier text by chance, as in `ha`,
    /// `ha`.
    const SHORT: usize = 12;
    let [earlier @ .., last] = pieces else { return String::new() };
    let each_extends = pieces.windows(2).all(|pair| pair[1].starts_with(&pair[0]));
    let grows = earlier.first().is_some_and(|first| first.len() < last.len() && last.len() > 3);
    let before = earlier.concat();
    let repeats_all = last.len() > SHORT && (each_extends || *last == before);
    if repeats_all || (each_extends && grows) { last.clone() } else { before + last }
}

/// Joins strings or frames that are known to be the pieces of one reply. Returns `None` if they
/// have no text.
pub(crate) fn joined_pieces(pieces: &[Value]) -> Option<String> {
    let texts = pieces.iter().map(Value::as_str).collect::<Option<String>>();
    Some(texts.unwrap_or_else(|| Stream::of_frames(pieces).text)).filter(|text| !text.is_empty())
}

/// The text in a frame.
fn piece_of(frame: &Value) -> Option<&str> {
    let mut value = frame;
    // The text may be nested a few levels deep, as in OpenAI's `choices.0.delta.content`.
    for _ in 0..4 {
        if let Value::String(text) = value {
            return Some(text);
        }
        let nested = first([&value["choices"][0], &value["message"]["content"]]);
        value = first([nested, any_of(value, &PIECES), any_of(value, &TEXTS)]);
    }
    None
}
