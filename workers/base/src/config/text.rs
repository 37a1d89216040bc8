//! Reads a small text file whole: a config, a rubric or a suite.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use juror_core::{limits::FILE_BYTES, typed};
use serde::de::DeserializeOwned;

use crate::model::{Error, Result};

/// Drops a byte-order mark and converts UTF-16. Invalid UTF-8 passes, for the parser to refuse.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a file of at most [`FILE_BYTES`].
pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, FILE_BYTES)
}

/// Reads a file of at most `limit` bytes. An error names the file.
pub fn read_text_within(path: &Path, limit: usize) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        decoded(File::open(path)?).take(limit as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limit {
            return Err(io::Error::other(format!("larger than the limit of {} MiB", limit >> 20)));
        }
        String::from_utf8(bytes).map_err(|error| {
            let line = line_of(error.as_bytes(), error.utf8_error().valid_up_to());
            io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
        })
    };
    read().map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
}

/// Parses TOML. An error names the line without quoting it, as the parser's own rendering would,
/// since the line may hold a password.
pub(super) fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    toml::from_str(text).map_err(|error| {
        let line = line_of(text.as_bytes(), offset(&error));
        let fails_there = |other: &str| {
            toml::from_str::<T>(other)
                .is_err_and(|it| line_of(other.as_bytes(), offset(&it)) == line)
        };
        typed::explain_unusual_space(text, line, fails_there).unwrap_or_else(|| {
            let message = error.message().trim();
            let before = text.get(..offset(&error)).unwrap_or_default();
            let key = before.rsplit('\n').next().and_then(typed::last_key);
            match key.zip(type_without_quotes(message)) {
                Some((key, wanted)) => {
                    format!("line {line}: `{key}` must be {wanted}, without quotes")
                }
                None => format!("line {line}: {message}"),
            }
        })
    })
}

/// The type that a value should have, if the parser's message says that it was wrongly given as a
/// string.
fn type_without_quotes(message: &str) -> Option<&'static str> {
    let (_, expected) =
        message.strip_prefix("invalid type: string ")?.rsplit_once(", expected ")?;
    match expected.trim_start_matches("a nonzero ") {
        "f32" | "f64" => Some("a number"),
        "u8" | "u16" | "u32" | "u64" | "usize" | "i32" | "i64" => Some("a whole number"),
        "a boolean" => Some("true or false"),
        _ => None,
    }
}

/// The number of the line that holds byte `offset`.
fn line_of(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}
