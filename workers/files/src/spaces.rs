//! Removes the spaces that people type after a comma. The CSV parser would take a quote that
//! follows such a space for ordinary text.

use std::io::{self, BufRead, Read};

/// A filter for CSV that drops the spaces around a quoted cell.
pub(super) struct WithoutSpaces<R> {
    source: R,
    separator: u8,
    /// Whether the spaces before an unquoted cell are dropped too.
    trims: bool,
    state: State,
    /// How many spaces are held back. They are written only once it is clear that they are text.
    spaces: usize,
}

/// Where in a row the filter is.
#[derive(Clone, Copy, PartialEq)]
enum State {
    BeforeCell,
    /// Inside a cell that is not quoted.
    Bare,
    Quoted,
    /// After a quote inside a quoted cell, which either ends the cell or starts an escaped quote.
    AfterQuote,
}

impl<R> WithoutSpaces<R> {
    pub(super) fn new(source: R, separator: u8, trims: bool) -> Self {
        Self { source, separator, trims, state: State::BeforeCell, spaces: 0 }
    }
}

impl<R: BufRead> Read for WithoutSpaces<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        use State::*;
        let mut written = 0;
        while written == 0 && !into.is_empty() {
            let bytes = self.source.fill_buf()?;
            let mut used = 0;
            if bytes.is_empty() {
                break;
            }
            while let (Some(&byte), Some(slot)) = (bytes.get(used), into.get_mut(written)) {
                let ends_cell = byte == self.separator || byte == b'\n' || byte == b'\r';
                // Hold a space back, or drop those that turn out to be padding.
                match self.state {
                    BeforeCell | AfterQuote if byte == b' ' => {
                        self.spaces += 1;
                        used += 1;
                        continue;
                    }
                    BeforeCell if byte == b'"' || self.trims => self.spaces = 0,
                    AfterQuote if ends_cell => self.spaces = 0,
                    _ => {}
                }
                // Write one byte: a space that was held back, or else the byte itself.
                written += 1;
                if self.spaces > 0 {
                    *slot = b' ';
                    self.spaces -= 1;
                    self.state = Bare;
                    continue;
                }
                *slot = byte;
                used += 1;
                self.state = match (self.state, byte) {
                    (Quoted, b'"') => AfterQuote,
                    (Quoted, _) | (BeforeCell | AfterQuote, b'"') => Quoted,
                    _ if ends_cell => BeforeCell,
                    _ => Bare,
                };
            }
            self.source.consume(used);
        }
        Ok(written)
    }
}
