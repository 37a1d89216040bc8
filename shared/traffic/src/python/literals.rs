//! Reads Python literals. pandas writes a list or a dict into a CSV cell as Python prints it, such
//! as `['a', None]`, and a NumPy array without commas, such as `['a' 'b']`.

use std::{iter::Peekable, str::Chars};

use serde_json::Value;

use crate::json::parse;

/// Parses a string that holds a list or an object, as JSON or as a Python literal. Any other value
/// is returned as it is.
pub(crate) fn structured(value: &Value) -> Value {
    let read = |text: &str| parse(text).or_else(|| parse(&as_json(text.trim())?));
    value.as_str().and_then(read).unwrap_or_else(|| value.clone())
}

/// Whether a value that [`structured`] left as text was meant as a list. It may be truncated, or
/// hold objects such as `Document(...)`, and must not be judged as if it were prose.
pub(crate) fn is_unread_list(value: &Value) -> bool {
    value.as_str().map(str::trim).is_some_and(|text| {
        ["['", "[\"", "[{", "[array("].iter().any(|start| text.starts_with(start))
            || (text.starts_with('[') && super::may_be_repr(text))
    })
}

/// The content of a LangChain message that was recorded as Python prints it: `content='Hi'
/// additional_kwargs={}`, with or without a class such as `AIMessage(...)` around it.
fn printed_message(text: &str) -> Option<String> {
    let is_class = |name: &str| name.contains("Message") && name.chars().all(char::is_alphabetic);
    let in_a_class = text.split_once('(').filter(|(name, _)| is_class(name));
    let fields = in_a_class.map_or(text, |(_, fields)| fields);
    let mut letters = fields.strip_prefix("content=")?.chars().peekable();
    let quote = letters.next().filter(|letter| ['\'', '"'].contains(letter))?;
    let content = string(&mut letters, quote)?;
    let rest: String = letters.collect();
    let own_fields = [" additional_kwargs=", " response_metadata=", " tool_call_id="];
    own_fields.iter().any(|field| rest.contains(field)).then_some(content)
}

/// The content of `text` if it is a printed LangChain message, and otherwise `text` itself.
pub(crate) fn message_text(text: &str) -> String {
    printed_message(text).unwrap_or_else(|| text.to_owned())
}

/// Translates a Python literal into JSON, a token at a time. A tuple becomes a list. The JSON
/// parser checks the grammar afterwards.
fn as_json(text: &str) -> Option<String> {
    let mut letters = text.starts_with(['[', '{']).then(|| text.chars().peekable())?;
    let mut json = String::new();
    let mut follows_a_value = false;
    while let Some(letter) = letters.next() {
        let token = match letter {
            _ if letter.is_whitespace() => continue,
            '\'' | '"' => Value::from(string(&mut letters, letter)?).to_string(),
            '(' => "[".to_owned(),
            ')' => "]".to_owned(),
            '[' | ']' | '{' | '}' | ',' | ':' => letter.to_string(),
            _ => word(&mut letters, letter)?,
        };
        // Put in the commas that NumPy leaves out.
        if follows_a_value && !matches!(&*token, "]" | "}" | "," | ":") {
            json.push(',');
        }
        follows_a_value = !matches!(&*token, "[" | "{" | "," | ":");
        json += &token;
    }
    Some(json)
}

/// Translates the constant or the number that starts with `first`. Any other name gives `None`.
fn word(letters: &mut Peekable<Chars<'_>>, first: char) -> Option<String> {
    let rest =
        std::iter::from_fn(|| letters.next_if(|it| it.is_alphanumeric() || ".+-".contains(*it)));
    let word: String = [first].into_iter().chain(rest).collect();
    Some(match &*word {
        "None" | "nan" => "null".to_owned(),
        "True" | "False" => word.to_lowercase(),
        _ => word.parse::<f64>().is_ok().then_some(word)?,
    })
}

/// Reads a string literal whose opening `quote` has been consumed.
fn string(letters: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match letters.next()? {
            '\\' => escaped(letters)?,
            letter if letter == quote => return Some(text),
            letter => letter,
        });
    }
}

/// Reads the escape sequence that follows a backslash.
fn escaped(letters: &mut Peekable<Chars<'_>>) -> Option<char> {
    let digits = match letters.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        letter @ ('\\' | '\'' | '"') => return Some(letter),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    char::from_u32(u32::from_str_radix(&letters.take(digits).collect::<String>(), 16).ok()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn literals_are_read_and_other_text_stays() {
        for (cell, expected) in [
            (
                r#"['a\'s "b"\n', "c's", '\xa0\u200b\\']"#,
                json!(["a's \"b\"\n", "c's", "\u{a0}\u{200b}\\"]),
            ),
            ("['a' 'b'\n 'c']", json!(["a", "b", "c"])),
            (
                "[{'a': None, 'b': (True, -1.5)}\n {'a': nan}]",
                json!([{"a": null, "b": [true, -1.5]}, {"a": null}]),
            ),
        ] {
            assert_eq!(structured(&cell.into()), expected);
        }
        for (cell, is_a_list) in [
            ("['a' ... 'z']", true),
            ("['a', 'b", true),
            ("[Document(page_content='a')]", true),
            ("[1] Hours: nine to five.", false),
            ("[draft]", false),
        ] {
            let read = structured(&cell.into());
            assert_eq!((is_unread_list(&read), read), (is_a_list, cell.into()));
        }
    }
}
