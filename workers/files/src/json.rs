//! Splits JSON into records without parsing them, so that a bad record spoils only itself.

use std::io::{self, BufRead, Read};

use super::records::{Content, Record, Source};

/// Reads JSON Lines: one value on each line.
pub(super) struct Lines {
    source: Source,
    limit: usize,
    line: u64,
}

impl Lines {
    pub(super) fn new(source: Source, limit: usize) -> Self {
        Self { source, limit, line: 0 }
    }

    /// The next line that is not blank. A line past the limit is skipped, and not kept in memory.
    pub(super) fn next(&mut self) -> io::Result<Option<Record>> {
        let most = self.limit + "\r\n".len();
        let mut bytes = 0;
        loop {
            let mut text = Vec::new();
            let read = (&mut self.source).take(most as u64).read_until(b'\n', &mut text)?;
            if read == 0 {
                return Ok(None);
            }
            self.line += 1;
            bytes += read;
            let content = if read == most && !text.ends_with(b"\n") {
                bytes += self.source.skip_until(b'\n')?;
                Content::TooLarge
            } else if text.trim_ascii().is_empty() {
                continue;
            } else {
                // Files joined with `cat` keep their byte-order marks, at the start of a line.
                if text.starts_with("\u{feff}".as_bytes()) {
                    text.drain(.."\u{feff}".len());
                }
                text.truncate(text.trim_ascii_end().len());
                Content::Json(text)
            };
            return Ok(Some(Record { line: self.line, bytes, content }));
        }
    }
}

/// Reads the items of a JSON array, or a series of values that each span several lines. It is
/// written by hand because serde_json can stream neither within a limit on size.
pub(super) struct Values {
    source: io::Bytes<Source>,
    limit: usize,
    line: u64,
    /// Whether the reader is inside a top-level array, whose items are the records.
    in_array: bool,
}

impl Values {
    pub(super) fn new(source: Source, limit: usize) -> Self {
        Self { source: source.bytes(), limit, line: 1, in_array: false }
    }

    /// The next value, whose end is found by counting brackets outside strings.
    pub(super) fn next(&mut self) -> io::Result<Option<Record>> {
        let mut text = Vec::new();
        let mut line = self.line;
        let mut bytes = 0;
        let mut depth = 0_usize;
        let mut quoted = false;
        let mut escaped = false;
        loop {
            let Some(byte) = self.source.next().transpose()? else {
                if text.is_empty() && !self.in_array {
                    return Ok(None);
                }
                return Err(io::Error::other(format!(
                    "line {}: the file ends inside a JSON value",
                    self.line
                )));
            };
            bytes += 1;
            self.line += u64::from(byte == b'\n');
            // Between values, skip whitespace, commas and the brackets of the top-level array.
            if depth == 0 && !quoted {
                let is_bracket = byte == if self.in_array { b']' } else { b'[' };
                self.in_array ^= is_bracket;
                if is_bracket || byte == b',' || byte.is_ascii_whitespace() {
                    if text.is_empty() {
                        line = self.line;
                        continue;
                    }
                    break;
                }
            }
            // A value past the limit is still followed to its end, but no more of it is kept.
            text.extend(Some(byte).filter(|_| text.len() <= self.limit));
            match byte {
                _ if escaped => escaped = false,
                b'\\' if quoted => escaped = true,
                b'"' => quoted = !quoted,
                b'{' | b'[' if !quoted => depth += 1,
                b'}' | b']' if !quoted && depth <= 1 => break,
                b'}' | b']' if !quoted => depth -= 1,
                _ => {}
            }
        }
        let content = if text.len() > self.limit { Content::TooLarge } else { Content::Json(text) };
        Ok(Some(Record { line, bytes, content }))
    }
}
