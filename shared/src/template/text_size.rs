//! Measures how long a value would be as text. A list that a template builds shares its items, so
//! it can be tiny in memory while its text is enormous.

use std::io;

use minijinja::{Error, ErrorKind, Value, value::ObjectRepr};

use super::values::job_value;
use crate::limits::TEMPLATE_TEXT_BYTES;

pub(super) fn too_large() -> Error {
    let why = format!("it makes text past the limit of {} MiB", TEMPLATE_TEXT_BYTES >> 20);
    Error::new(ErrorKind::InvalidOperation, why)
}

/// Returns an error if a text of this many bytes would be over the limit.
pub(super) fn allow(bytes: usize) -> Result<(), Error> {
    if bytes > TEMPLATE_TEXT_BYTES { Err(too_large()) } else { Ok(()) }
}

/// Refuses a list or an object that is too large to turn into text. A value straight from the job
/// is always small enough.
pub(super) fn check(value: &Value) -> Result<(), Error> {
    if value.as_object().is_none() || job_value(value).is_some() {
        return Ok(());
    }
    measure(value).map(drop)
}

/// Estimates a value's length as text. Returns an error as soon as the length passes the limit.
pub(super) fn measure(value: &Value) -> Result<usize, Error> {
    let mut bytes = 0;
    add(value, 0, &mut bytes).map(|()| bytes)
}

fn add(value: &Value, depth: usize, bytes: &mut usize) -> Result<(), Error> {
    // Each level is charged for its indentation. That also ends the walk through a value that
    // contains itself.
    *bytes += 8 + 4 * depth + value.as_str().map_or(0, str::len);
    allow(*bytes)?;
    let Some(object) = job_value(value).or(value.as_object()) else { return Ok(()) };
    for (key, item) in object.try_iter_pairs().into_iter().flatten() {
        if object.repr() == ObjectRepr::Map {
            add(&key, 0, bytes)?;
        }
        add(&item, depth + 1, bytes)?;
    }
    Ok(())
}

/// A writer that collects text, and fails once the text would pass a limit.
pub(super) struct Bounded {
    text: Vec<u8>,
    limit: usize,
}

impl Bounded {
    pub(super) fn new(limit: usize) -> Self {
        Self { text: Vec::new(), limit }
    }

    pub(super) fn into_text(mut self) -> String {
        self.text.shrink_to_fit();
        String::from_utf8(self.text).expect("only text is written")
    }
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.text.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
