//! A file of records, whether JSON Lines, a JSON array, CSV or Parquet, read in constant memory.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use juror_base::{
    config::decoded,
    model::{Error, Result},
};
use juror_core::{
    InvalidJob, Job,
    limits::{JOB_BYTES, JOB_VALUES},
    size,
};
use juror_traffic::{Mapping, UnknownShape};
use serde_json::{Map, Value};

use super::{
    json::{Lines, Values},
    otlp, own_export,
    parquet::ParquetRows,
    table::{self, Header, Rows},
};

/// A table's header is looked for in at most this many lines, and at most `HEAD_BYTES` bytes.
const HEAD_LINES: usize = 20;
const HEAD_BYTES: u64 = 256 << 10;

pub(super) type Source = Box<dyn BufRead + Send>;

/// One line, row or array item of a file.
pub struct Record {
    /// The line on which the record starts, counted from 1.
    pub line: u64,
    /// The record's length, including any blank lines that were skipped before it.
    pub bytes: usize,
    pub content: Content,
}

/// What a record holds. A bad record is a variant and not an error, so that reading can go on.
pub enum Content {
    /// Bytes that should be JSON, and have not been parsed yet.
    Json(Vec<u8>),
    /// A table's row: text cells, by the name of their column in lower case.
    Row(Map<String, Value>),
    /// A record past the limit on size, whose bytes were not kept.
    TooLarge,
    /// A row that cannot be read, with the reason.
    Damaged(String),
}

impl Content {
    /// Parses the record within the limits on a job. `mapping` is the user's `--map`, which affects
    /// how a table's cells are read.
    pub fn into_fields(self, mapping: &Mapping) -> Result<Map<String, Value>, InvalidJob> {
        match self {
            Self::Json(json)
                if json.len() > JOB_BYTES && !juror_traffic::holds_many(otlp::keys(&json)) =>
            {
                Err(InvalidJob::too_large())
            }
            Self::Json(json) if size::has_more_values(&json, JOB_VALUES) => {
                Err(InvalidJob::too_many_values())
            }
            Self::Json(json) => {
                match object(&json).or_else(|invalid| mended(&json).ok_or(invalid))? {
                    row if own_export::is_a_result(&row) && mapping.0.is_empty() => {
                        own_export::job_of(&row, |cell| cell).map_err(InvalidJob::unreadable)
                    }
                    fields => Ok(fields),
                }
            }
            Self::Row(row) if own_export::is_a_result(&row) && mapping.0.is_empty() => {
                own_export::job_of(&row, own_export::without_formula_guard)
                    .map_err(InvalidJob::unreadable)
            }
            Self::Row(row) => Ok(juror_traffic::from_row(row, mapping)),
            Self::TooLarge => Err(InvalidJob::too_large()),
            Self::Damaged(why) => Err(InvalidJob::unreadable(why)),
        }
    }
}

/// Parses a JSON object. Only a tracing tool's recording, which may hold many jobs, can be larger
/// than a job.
fn object(json: &[u8]) -> Result<Map<String, Value>, InvalidJob> {
    if json.len() <= JOB_BYTES {
        return Job::read_fields(json);
    }
    let fields = serde_json::from_slice(json);
    let fields = fields
        .map_err(|error| InvalidJob::unreadable(format!("it is not one JSON object: {error}")))?;
    Some(fields).filter(juror_traffic::is_recording).ok_or_else(InvalidJob::too_large)
}

/// Parses an object whose JSON is invalid in a way that can be mended. A lone half of a surrogate
/// pair is mended only in a recording, where it must not spoil the other spans. In a job it is the
/// sender's mistake, and is reported.
fn mended(json: &[u8]) -> Option<Map<String, Value>> {
    let mended = juror_traffic::mend_json(json)?;
    let fields = object(&mended.json).ok()?;
    (!mended.had_half_a_character || juror_traffic::is_recording(&fields)).then_some(fields)
}

/// What a caller expects of a file's records.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    /// A table's header is the line that has one of these columns.
    pub(super) columns: &'a [&'a str],
    /// The limit on the size of a table's row.
    pub(super) row_bytes: usize,
    /// The limit on the size of a JSON record.
    pub(super) json_bytes: usize,
    /// Whether the error for a table without a wanted column should guess a `--map` for jobs.
    pub(super) suggests_a_mapping: bool,
}

/// A file whose format is known, and that is read one record at a time.
pub struct RecordFile {
    pub name: String,
    shape: Shape,
}

/// The reader for a file's format.
pub(super) enum Shape {
    Lines(Lines),
    Values(Values),
    Rows(Box<Rows>),
    Parquet(Box<ParquetRows>),
}

impl RecordFile {
    pub(super) fn new(name: String, shape: Shape) -> Self {
        Self { name, shape }
    }

    /// The next record, or `None` at the end. An error means that the rest cannot be read.
    pub fn next(&mut self) -> Result<Option<Record>> {
        let record = match &mut self.shape {
            Shape::Lines(lines) => lines.next(),
            Shape::Values(values) => values.next(),
            Shape::Rows(rows) => rows.next(&self.name),
            Shape::Parquet(rows) => rows.next(),
        };
        record.map_err(|error| Error::invalid(format!("{}: {error}", self.name)))
    }

    /// An error that names this file and `line`.
    pub fn mistake(&self, line: u64, why: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: line {line}: {why}", self.name))
    }
}

impl Shape {
    /// Tells the format of `text` from its first lines. `is_table` says that the file's name
    /// promises a table. It reads no further than the first line of JSON, since a pipe may have no
    /// more yet.
    pub(super) fn of_text(
        text: impl Read + Send + 'static,
        wanted: Wanted<'_>,
        is_table: bool,
    ) -> io::Result<Self> {
        let Wanted { columns, row_bytes, json_bytes, suggests_a_mapping } = wanted;
        let mut source = BufReader::with_capacity(64 << 10, decoded(text));

        // Read lines into `head` until one is JSON, and keep the best candidate for a header.
        let mut head = Vec::new();
        let mut header = None::<Header>;
        let mut lines = 0;
        let mut spans_lines = false;
        while lines < HEAD_LINES {
            let start = head.len();
            if (&mut source).take(HEAD_BYTES - start as u64).read_until(b'\n', &mut head)? == 0 {
                break;
            }
            let line = head[start..].trim_ascii();
            if header.is_none() && !is_table {
                let opens_array = |rest: &[u8]| matches!(rest.trim_ascii(), [] | [b'{' | b']', ..]);
                spans_lines = lines == 0
                    && (opens_object(line) || line.strip_prefix(b"[").is_some_and(opens_array));
                if spans_lines || line.starts_with(b"{") {
                    break;
                }
            }
            lines += usize::from(!line.is_empty());
            header = Header::better(header, &head[start..], start, columns);
        }

        // Refuse what cannot be read, with advice, before every record fails on its own.
        if head.starts_with(&[0x1f, 0x8b]) {
            return Err(io::Error::other("it is gzipped; unpack it, or end its name in .gz"));
        }
        if header.is_none() && is_table && lines > 0 {
            let wanted = columns[0];
            let found = table::likeliest_columns(&head);
            let found = match suggests_a_mapping {
                true => UnknownShape::of(&found.into_iter().map(|it| (it, "".into())).collect())
                    .to_string(),
                false => {
                    format!("The columns are `{}`. Try --map {wanted}=COLUMN", found.join("`, `"))
                }
            };
            return Err(io::Error::other(format!(
                "none of its first lines is a header with the column `{wanted}`. {found}"
            )));
        }

        // Hand the reader what was read ahead, without any title above a table's header.
        let above = header.as_ref().map_or(0, |header| header.offset);
        let lines_above = head[..above].iter().filter(|byte| **byte == b'\n').count() as u64;
        let source = Box::new(Cursor::new(head.split_off(above)).chain(source));
        Ok(match header {
            Some(header) => Self::Rows(Rows::new(source, &header, lines_above, row_bytes)?.into()),
            None if spans_lines => Self::Values(Values::new(source, json_bytes)),
            None => Self::Lines(Lines::new(source, json_bytes)),
        })
    }
}

/// Whether a file's first line leaves an object open, which shows that its JSON spans several
/// lines.
fn opens_object(line: &[u8]) -> bool {
    line == b"{" || (line.starts_with(b"{") && matches!(line.last(), Some(b'[' | b'{')))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Input;

    /// Reads `bytes`, and lists each record as its line followed by its `id`, or by `!` if it has
    /// none.
    fn read(bytes: impl Into<Vec<u8>>) -> Result<String> {
        let mut file = Input::of("file", Cursor::new(bytes.into())).records(&["id"], 100)?;
        let mut seen = Vec::new();
        while let Some(Record { line, content, .. }) = file.next()? {
            let fields = match content {
                Content::Json(json) => serde_json::from_slice(&json).unwrap_or_default(),
                Content::Row(row) => Value::Object(row),
                Content::TooLarge | Content::Damaged(_) => Value::Null,
            };
            seen.push(format!("{line}{}", fields["id"].as_str().unwrap_or("!")));
        }
        Ok(seen.join(" "))
    }

    const CLEAN: &str = "{\"id\": \"é\"}\n\n{\"id\": \"b\"}\n";

    #[test]
    fn files_as_editors_save_them_read_like_clean_ones() {
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            CLEAN.into(),
            CLEAN.trim_end().into(),
            CLEAN.replace('\n', " \r\n").into_bytes(),
            format!("\u{feff}{}", CLEAN.replace("\n{", "\n\u{feff}{")).into_bytes(),
            utf16,
            "[{\"id\": \"é\", \"x\": [\"]}\\\"\"]\n},\n {\"id\": \"b\"}]".into(),
            "{\n\"id\": \"é\"}\n{\"id\": \"b\"}".into(),
        ] {
            assert_eq!(read(saved).unwrap(), "1é 3b");
        }
    }

    #[test]
    fn tables_as_spreadsheets_save_them_read_like_clean_ones() {
        for (saved, expected) in [
            ("id,x\né,1\nb,2\n", "2é 3b"),
            ("\u{feff}X; ID \r\n1,5;é\r\n;\r\n\r\n\"2\r\n\";b", "2é 5b"),
            ("Export of id\n\nid\tx\té\né\t1\nid\tx\té\nb\t2\t\t\n", "4é 6b"),
            ("id\né\nb", "2é 3b"),
            ("x, id\n\"1, 2\" , é\n \"\"\"\",  \"b\"  \n", "2é 3b"),
            ("x,id\n1, é\n a \"b, \"c, d\"\n", "2 é 3c, d"),
            ("id,x\né,1,2\nb,2\n", "2! 3b"),
            ("x,id\n1,  ", "2  "),
        ] {
            assert_eq!(read(saved).unwrap(), expected, "{saved}");
        }
    }

    #[test]
    fn a_bad_or_oversized_record_spoils_only_itself() {
        let long = format!("{{\"id\": \"{}\"}}", "x".repeat(200));
        let lines =
            [b"junk\n{\"id\": \"\xe9\"}\n", long.as_bytes(), b"\n", CLEAN.as_bytes()].concat();
        assert_eq!(read(lines).unwrap(), "1! 2! 3! 4é 6b");
        assert_eq!(read(format!("[{long}, 7, {{\"id\": \"b\"}}]")).unwrap(), "1! 1! 1b");
    }

    #[test]
    fn a_file_that_cannot_be_split_is_refused_with_the_place() {
        for (saved, cause) in [
            ("id,x\na,\"1\nb,2\n".to_owned(), "line 2: a quote is never closed"),
            (format!("id,x\na,{}\n", "x".repeat(1 << 20)), "line 2: the row is larger"),
            ("id,x,ID\n".to_owned(), "two columns are named `id`"),
            ("[{\"id\": \"a\"},\n".to_owned(), "line 2: the file ends inside"),
        ] {
            let error = read(saved).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
