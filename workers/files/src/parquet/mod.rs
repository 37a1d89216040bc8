//! A Parquet file, with each row as a JSON object.

mod headers;
mod sizes;

use std::{
    fs::File,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
};

use parquet::{
    errors::ParquetError,
    file::reader::SerializedFileReader,
    record::{Field, reader::RowIter},
};
use serde_json::{Map, Value};

use super::records::{Content, Record};

pub(super) struct ParquetRows {
    rows: RowIter<'static>,
    /// How many rows have been read. A row's number stands in for a line number in messages.
    number: u64,
}

impl ParquetRows {
    pub(super) fn open(file: File) -> io::Result<Self> {
        let own = file.try_clone()?;
        let reader = guarded(|| SerializedFileReader::new(file))?;
        let rows_at_once = guarded(|| sizes::rows_at_once(&own, &reader))?;
        Ok(Self {
            rows: RowIter::from_file_into(Box::new(reader)).with_batch_size(rows_at_once),
            number: 0,
        })
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Record>> {
        let Some(row) = guarded(|| self.rows.next().transpose())? else { return Ok(None) };
        let columns = row.get_column_iter().map(|(name, field)| (name.clone(), value(field)));
        let json = serde_json::to_vec(&columns.collect::<Map<_, _>>())?;
        self.number += 1;
        Ok(Some(Record { line: self.number, bytes: json.len(), content: Content::Json(json) }))
    }
}

/// A cell as JSON. Times and unmarked text are converted here, since the library would write times
/// in a format of its own, and such text in base64.
fn value(field: &Field) -> Value {
    let time = |time: Result<jiff::Timestamp, _>| time.ok().map(|it| it.to_string()).into();
    match field {
        Field::TimestampMillis(millis) => time(jiff::Timestamp::from_millisecond(*millis)),
        Field::TimestampMicros(micros) => time(jiff::Timestamp::from_microsecond(*micros)),
        Field::Bytes(bytes) => bytes.as_utf8().map_or_else(|_| field.to_json_value(), Value::from),
        other => other.to_json_value(),
    }
}

/// Runs a call to the parquet library, and turns its errors and panics into advice for the user.
/// The library panics on some types of column, and on some damaged files.
fn guarded<T>(read: impl FnOnce() -> parquet::errors::Result<T>) -> io::Result<T> {
    let why = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(read)) => return Ok(read),
        Ok(Err(ParquetError::General(why))) => why,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged, or has a type of column that is not supported".to_owned(),
    };
    Err(io::Error::other(format!(
        "it cannot be read as Parquet: {why}; save it as JSON Lines or CSV"
    )))
}
