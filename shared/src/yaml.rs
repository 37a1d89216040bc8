//! Reads the YAML of rubrics and suites, with errors that their authors can act on.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Location};

use crate::typed;

/// Pairs the parser's words for a value of the wrong type with a plain name for the right type.
const TYPES: [(&str, &str); 6] = [
    ("invalid u32", "a whole number"),
    ("invalid u64", "a whole number"),
    ("invalid usize", "a whole number"),
    ("invalid i64", "a whole number"),
    ("invalid floating point", "a number"),
    ("invalid boolean", "true or false"),
];

/// Why a text could not be read. The message already names the line, where that is known.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct YamlError {
    message: String,
    pub(crate) location: Option<Location>,
}

/// Parses YAML. An error has the most specific explanation that applies.
pub(crate) fn read<T: DeserializeOwned>(source: &str) -> Result<T, YamlError> {
    parse(source).map_err(|error| {
        let line = line_of(&error);
        let fails_there = |other: &str| parse::<T>(other).is_err_and(|it| line_of(&it) == line);
        let message = typed::explain_unusual_space(source, line, fails_there)
            .or_else(|| wrong_type(&error, source))
            .unwrap_or_else(|| in_plain_words(&error));
        YamlError { message, location: error.location() }
    })
}

fn parse<T: DeserializeOwned>(source: &str) -> Result<T, Error> {
    // YAML 1.1 would read `enum: [yes, no]` in a schema as two booleans.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(source, options)
}

fn line_of(error: &Error) -> usize {
    error.location().map_or(0, |at| at.line() as usize)
}

/// Explains a value of the wrong type by naming its key. Returns `None` for other errors.
fn wrong_type(error: &Error, source: &str) -> Option<String> {
    let message = error.to_string();
    let (_, wanted) = TYPES.iter().find(|(words, _)| message.starts_with(words))?;
    let at = error.location()?;
    let line = source.lines().nth(line_of(error).checked_sub(1)?).unwrap_or_default();
    let before: String = line.chars().take((at.column() as usize).saturating_sub(1)).collect();
    let subject = typed::last_key(&before).map_or("the value".to_owned(), |key| format!("`{key}`"));
    let has_quotes = line[before.len()..].starts_with(['"', '\'']);
    let advice = if has_quotes { ", without quotes" } else { "" };
    Some(format!(
        "{subject} must be {wanted}{advice}, at line {}, column {}",
        at.line(),
        at.column()
    ))
}

/// Replaces the parser's jargon in an error message.
fn in_plain_words(error: &Error) -> String {
    error
        .to_string()
        .replace("expected string scalar", "expected text (quote a value that starts with `{{`)")
        .replace("expected sequence start", "expected a list, such as `[a, b]`,")
        .replace("expected mapping start", "expected keys, such as `{key: value}`,")
        .replace(
            "unexpected character: ``'",
            "a backtick cannot start YAML; remove any Markdown fence",
        )
}
