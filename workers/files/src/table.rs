//! CSV, with any of the usual separators, and perhaps a title above its header.

use std::io::{self, Chain, Read, Take};

use csv::{ByteRecord, Reader, ReaderBuilder};
use serde_json::Map;

use super::{
    records::{Content, Record, Source},
    spaces::WithoutSpaces,
};

/// A sentinel that is appended to the file. The parser silently takes an unclosed quote for one
/// last cell, and that cell can be recognised because it ends in the sentinel.
const END: &[u8] = b"\r\n\0";
const SEPARATORS: [u8; 4] = *b",;\t|";
const BUFFER_BYTES: usize = 64 << 10;
/// The words with which a spreadsheet's row of totals starts.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

/// A line that may be a table's header, and what it shows about the table's format.
pub(super) struct Header {
    /// The byte of the file at which the line starts.
    pub(super) offset: usize,
    separator: u8,
    /// How many columns the line names.
    width: usize,
    crlf: bool,
    /// Whether a space follows each separator, and so is no part of the next cell.
    is_spaced: bool,
}

impl Header {
    /// Returns the better candidate for the header: `best` so far, or `line` with any separator. A
    /// header has one of `columns`. The first with several columns wins.
    pub(super) fn better(
        best: Option<Self>,
        line: &[u8],
        offset: usize,
        columns: &[&str],
    ) -> Option<Self> {
        let with = |separator| {
            let names = names_in(line, separator);
            let mut separators = line.windows(2).filter(|pair| pair[0] == separator);
            let width = names.iter().filter(|name| !name.is_empty()).count();
            names.iter().any(|name| columns.contains(&&**name)).then_some(Self {
                offset,
                separator,
                width,
                crlf: line.ends_with(b"\r\n"),
                is_spaced: width > 1 && separators.all(|pair| pair[1] == b' '),
            })
        };
        // A row of data may hold a column's name too, so only a lone word, which may have been a
        // title, gives way to a later line.
        if best.as_ref().is_some_and(|best| best.width > 1) {
            return best;
        }
        let found = best.into_iter().chain(SEPARATORS.into_iter().filter_map(with));
        found.reduce(|best, other| if other.width > best.width { other } else { best })
    }
}

/// The names in the line of `head` that looks most like a header, for the error when no line has a
/// wanted column. That is the first line with several names, or else the very first line.
pub(super) fn likeliest_columns(head: &[u8]) -> Vec<String> {
    let widest_reading = |line: &[u8]| {
        let readings = SEPARATORS.map(|separator| names_in(line, separator));
        let mut names = readings.into_iter().max_by_key(Vec::len).unwrap_or_default();
        names.retain(|name| !name.is_empty());
        names
    };
    let mut lines = head.split(|byte| *byte == b'\n').map(widest_reading);
    let likeliest = lines.clone().find(|names| names.len() > 1).or_else(|| lines.next());
    let names = likeliest.unwrap_or_default();
    names.iter().take(100).map(|name| juror_core::limits::clip(name, 60)).collect()
}

/// The column names that `line` gives if it is a header with this separator.
fn names_in(line: &[u8], separator: u8) -> Vec<String> {
    let mut reader = parser(separator).from_reader(WithoutSpaces::new(line, separator, false));
    reader.byte_records().next().and_then(Result::ok).map(|cells| names(&cells)).unwrap_or_default()
}

fn parser(separator: u8) -> ReaderBuilder {
    let mut parser = ReaderBuilder::new();
    parser.delimiter(separator).has_headers(false).flexible(true).buffer_capacity(BUFFER_BYTES);
    parser
}

fn names(cells: &ByteRecord) -> Vec<String> {
    cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_lowercase()).collect()
}

/// A file's text, with a line break added at its end and the spaces after separators taken out.
type TableText = WithoutSpaces<Chain<Source, &'static [u8]>>;

/// Reads the rows of a table.
pub(super) struct Rows {
    /// The limit of the `Take` is reset for each row, which bounds the memory of an endless row.
    reader: Reader<Take<TableText>>,
    header: ByteRecord,
    names: Vec<String>,
    /// How many lines of the file come before the header, so that line numbers are the file's.
    lines_above: u64,
    limit: usize,
    crlf: bool,
    /// A row that was read ahead, to see whether the row before it was the last and so a footer.
    ahead: Option<Row>,
}

struct Row {
    line: u64,
    bytes: usize,
    cells: ByteRecord,
}

impl Rows {
    /// Reads the header, at which `source` must start.
    pub(super) fn new(
        source: Source,
        header: &Header,
        lines_above: u64,
        limit: usize,
    ) -> io::Result<Self> {
        // The sentinel goes through the filter too, or spaces at the very end would be lost in it.
        let source = source.chain(if header.crlf { END } else { &END[1..] });
        let source = WithoutSpaces::new(source, header.separator, header.is_spaced);
        let reader = parser(header.separator).from_reader(source.take(0));
        let mut rows = Self {
            reader,
            header: ByteRecord::new(),
            names: Vec::new(),
            lines_above,
            limit,
            crlf: header.crlf,
            ahead: None,
        };
        rows.header = rows.read()?.map(|(_, cells)| cells).unwrap_or_default();
        rows.names = names(&rows.header);
        let mut seen = std::collections::HashSet::new();
        match rows.names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => Err(io::Error::other(format!("two columns are named `{name}`"))),
            None => Ok(rows),
        }
    }

    /// The next row. A footer in the last row is left out, with a warning that names `file`.
    pub(super) fn next(&mut self, file: &str) -> io::Result<Option<Record>> {
        let Some(Row { line, bytes, cells }) = self.next_row()? else { return Ok(None) };
        if let Some(footer) = self.as_footer(&cells) {
            self.ahead = self.next_row()?;
            if self.ahead.is_none() {
                tracing::warn!("{file}: line {line} is {footer}, and is left out");
                return Ok(None);
            }
        }
        Ok(Some(Record { line, bytes, content: self.content(&cells) }))
    }

    /// The next row that is neither blank nor a repeat of the header.
    fn next_row(&mut self) -> io::Result<Option<Row>> {
        if let Some(row) = self.ahead.take() {
            return Ok(Some(row));
        }
        let start = self.reader.position().byte();
        while let Some((line, cells)) = self.read()? {
            // Files joined with `cat` repeat their header.
            if cells != self.header && !cells.as_slice().trim_ascii().is_empty() {
                let bytes = (self.reader.position().byte() - start) as usize;
                return Ok(Some(Row { line, bytes, cells }));
            }
        }
        Ok(None)
    }

    /// If this row would be a footer as the table's last row, says what kind of footer it is.
    fn as_footer(&self, cells: &ByteRecord) -> Option<&'static str> {
        let mut filled =
            cells.iter().map(<[u8]>::trim_ascii).enumerate().filter(|(_, it)| !it.is_empty());
        let (column, first) = filled.next()?;
        if first == b"```" {
            return filled.next().is_none().then_some("the end of a Markdown fence");
        }
        let word = first.strip_suffix(b":").unwrap_or(first);
        if !TOTALS.iter().any(|total| total.as_bytes().eq_ignore_ascii_case(word)) {
            return None;
        }
        // A real record can have the question `Total` and the answer 12. Such a record fills all
        // its columns, and does not have the word under `id`.
        let is_an_id = self.names.get(column).is_some_and(|name| name == "id" || name == "job_id");
        let has_gaps = filled.clone().count() + 1 < self.names.len();
        let are_amounts = filled.all(|(_, cell)| is_an_amount(cell));
        (are_amounts && (is_an_id || has_gaps)).then_some("a row of totals")
    }

    /// Puts a row's cells under their columns' names.
    fn content(&self, cells: &ByteRecord) -> Content {
        if cells.iter().skip(self.names.len()).any(|cell| !cell.trim_ascii().is_empty()) {
            let cells = cells.len();
            let columns = self.names.len();
            return Content::Damaged(format!(
                "it has {cells} cells under {columns} columns; quote a cell that holds the separator"
            ));
        }
        let named = self.names.iter().zip(cells).filter(|(name, _)| !name.is_empty());
        let row = named.map(|(name, cell)| Ok((name.clone(), str::from_utf8(cell)?.into())));
        let not_text = |_: std::str::Utf8Error| {
            Content::Damaged("it is not UTF-8; save the file as UTF-8".to_owned())
        };
        row.collect::<Result<Map<_, _>, _>>().map_or_else(not_text, Content::Row)
    }

    /// The next row that the parser gives, and the line on which it starts.
    fn read(&mut self) -> io::Result<Option<(u64, ByteRecord)>> {
        self.reader.get_mut().set_limit((self.limit + 2 * BUFFER_BYTES) as u64);
        let mut cells = ByteRecord::new();
        if !self.reader.read_byte_record(&mut cells)? || cells.as_slice() == b"\0" {
            return Ok(None);
        }
        // The parser's own start of a record is before any blank lines, so the line is counted back
        // from the record's end.
        let inside = cells.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        let line = self.lines_above + self.reader.position().line() - inside;
        let mistake = |line, why| Err(io::Error::other(format!("line {line}: {why}")));
        if self.reader.get_ref().limit() == 0 {
            return mistake(line, "the row is larger than the limit, or a quote is never closed");
        }
        if cells.as_slice().ends_with(&END[1..]) {
            return mistake(line, "a quote is never closed");
        }
        // The parser has counted the row's own line feed, unless the row ends in CRLF.
        Ok(Some((line - u64::from(!self.crlf), cells)))
    }
}

/// Whether `cell` is a number, perhaps with separators and a currency sign.
fn is_an_amount(cell: &[u8]) -> bool {
    cell.iter().any(u8::is_ascii_digit)
        && !String::from_utf8_lossy(cell).contains(char::is_alphabetic)
}
