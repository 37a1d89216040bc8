//! Reads a small text file whole: a config, a rubric or a suite.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use juror_core::limits::FILE_BYTES;

use crate::model::{Error, Result};

/// Drops a byte-order mark and converts UTF-16. Invalid UTF-8 passes, for the parser to refuse.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, FILE_BYTES)
}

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

/// The number of the line that holds byte `offset`.
pub(super) fn line_of(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}
