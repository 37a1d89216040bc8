//! Recognises the repr of a Python object. Instrumentation records the repr of any object that it
//! cannot serialise, and no user saw that text, so it must not be judged. A model's answer may be
//! code that looks the same, so only some reprs can be recognised from their text alone.

use serde_json::Value;

use crate::{NoJob, NoJobCause, json::parse};

/// How the reprs of libraries' own requests, responses and documents start, with white space
/// removed. They include OpenAI's `ChatCompletion`, LangChain's `Document` and LlamaIndex's nodes.
const KNOWN: [&str; 14] = [
    "Request(model=",
    "Response(text=",
    "Response(response=",
    "Response(id=",
    "ChatCompletion(id=",
    "ModelResponse(id=",
    "Message(id=",
    "StopEvent(result=",
    "AgentOutput(response=",
    "Document(id=",
    "Document(metadata=",
    "Document(page_content=",
    "NodeWithScore(node=",
    "TextNode(id_=",
];

/// The flaw of a span that has a repr in place of its text.
pub(crate) fn only_a_repr() -> NoJob {
    NoJobCause::NoContent.because(
        "a Python object's repr is recorded in place of its text; instrument the model's own \
         client too, or record the text",
    )
}

/// Whether `text` is almost surely a repr, and not something that a person or a model wrote.
pub(crate) fn is_repr(text: &str) -> bool {
    let text = text.trim();
    let first = text.trim_start_matches('[');
    let is_known = || {
        let start: String = first.chars().take(60).filter(|it| !it.is_whitespace()).collect();
        KNOWN.iter().any(|known| start.starts_with(known))
    };
    is_opaque(if first == text { text } else { first.trim_end_matches(']') })
        || Constructor::of(text).is_some_and(|it| it.is_not_valid_code || is_known())
}

/// Whether `text` could be a repr. This includes what could also be code, such as `Point(x=1)`.
pub(crate) fn may_be_repr(text: &str) -> bool {
    is_repr(text) || Constructor::of(text.trim()).is_some() || is_a_list_of_fields(text)
}

/// Whether `text` is an object as Pydantic prints it without its class: `role='user' content='Hi'`.
fn is_a_list_of_fields(text: &str) -> bool {
    fn value_of(word: &str) -> Option<&str> {
        let (field, rest) = name(word);
        rest.strip_prefix('=').filter(|_| !field.is_empty())
    }
    value_of(text).is_some_and(|value| value.starts_with(['\'', '"', '[', '{', '<']))
        && text.split(' ').skip(1).any(|word| value_of(word).is_some())
}

/// Whether `text` is a repr, or JSON that has a repr in one of its strings.
pub(crate) fn holds_a_repr(text: &str) -> bool {
    fn within(value: &Value) -> bool {
        match value {
            Value::String(text) => is_repr(text),
            Value::Array(items) => items.iter().any(within),
            Value::Object(fields) => fields.values().any(within),
            _ => false,
        }
    }
    is_repr(text) || parse(text).is_some_and(|value| within(&value))
}

/// Splits `text` into the identifier that it starts with, which may have dots, and the rest.
fn name(text: &str) -> (&str, &str) {
    let is_past = |it: char| !it.is_ascii_alphanumeric() && !"_.".contains(it);
    text.split_at(text.find(is_past).unwrap_or(text.len()))
}

/// Whether `text` is a repr in angle brackets, such as `<generator object reply at 0x7f>` or
/// `<Node(id=1)>`, and not HTML or XML.
fn is_opaque(text: &str) -> bool {
    let Some(inner) = text.strip_prefix('<').and_then(|it| it.strip_suffix('>')) else {
        return false;
    };
    let (kind, rest) = name(inner);
    let is_described = rest == " object"
        || rest.starts_with(" object ")
        || rest.contains(" at 0x")
        || (kind == "class" && rest.starts_with(" '"))
        || (rest.starts_with('(') && rest.ends_with(')'));
    !kind.is_empty() && is_described && !rest.contains("</")
}

/// Text of the form `Class(name=value, ...)`, or a list of such, with nothing after it. It may be
/// truncated.
struct Constructor {
    /// Whether Python could not run the text, because it has a value in angle brackets or ends in
    /// `...` with a bracket still open. Such text is a repr, and not code that a model wrote.
    is_not_valid_code: bool,
}

impl Constructor {
    fn of(text: &str) -> Option<Self> {
        let (path, rest) = name(text.trim_start_matches('['));
        let (keyword, rest) = name(rest.strip_prefix('(')?.trim_start());
        let is_class = path.rsplit('.').next()?.starts_with(|it: char| it.is_ascii_uppercase());
        if !is_class || !rest.starts_with(if keyword.is_empty() { ')' } else { '=' }) {
            return None;
        }

        // Find the bracket that closes the first one, skipping over string literals.
        let mut depth = 0;
        let mut quote = None;
        let mut last = b' ';
        let mut is_not_valid_code = false;
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            match (quote, byte) {
                (Some(_), b'\\') => _ = bytes.next(),
                (Some(open), _) => quote = (byte != open).then_some(open),
                (_, b'\'' | b'"') => quote = Some(byte),
                (_, b'(' | b'[' | b'{') => depth += 1,
                (_, b')' | b']' | b'}') if depth == 1 => {
                    return bytes.next().is_none().then_some(Self { is_not_valid_code });
                }
                (_, b')' | b']' | b'}') => depth -= 1,
                (_, b'<') => is_not_valid_code |= b"=:,[(".contains(&last),
                (_, b' ') => continue,
                _ => {}
            }
            last = byte;
        }
        Some(Self { is_not_valid_code: is_not_valid_code || text.ends_with("...") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reprs_are_told_from_code_and_from_prose() {
        for text in [
            "<generator object>",
            "<generator object Bot.reply.<locals>.gen at 0x7f94>",
            "[<app.Hit object at 0x7f>, <app.Hit object at 0x8f>]",
            "<NodeWithScore(node=TextNode(id_=a), score=0.9)>",
            "ChatMessage(role=<MessageRole.USER: 'user'>, text='a) b')",
            "Response(\n    text='It\\'s nine',\n)",
            "Done(result=Output(text='It opens at ni...",
        ] {
            assert!(is_repr(text) && may_be_repr(text), "{text}");
        }
        for text in ["Point(x=1, y='<b>')", "[Point(x=1), Point(x=2)]", "Rule(when=a < b)"] {
            assert!(!is_repr(text) && may_be_repr(text), "{text}");
        }
        for text in [
            "<p>The object at 0x10 is free.</p>",
            "<object data=\"a.svg\">",
            "<generator object> means that nothing has run yet",
            "Response(text='a') builds one (see the manual)",
            "print(end='')",
            "SUM(A1:A4)",
            "",
        ] {
            assert!(!may_be_repr(text), "{text}");
        }
    }
}
