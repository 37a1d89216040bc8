//! An Excel workbook. A sheet is converted to CSV, so that it is read like any other table.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
};

use calamine::{DataRef, Reader, SheetVisible, Xlsx};
use juror_core::limits::clip;
use zip::ZipArchive;

/// The limit on one sheet once it is decompressed. A small file can decompress to any size.
const SHEET_BYTES: usize = 1 << 30;
/// The limit on the texts that cells share, all of which the library keeps in memory.
const SHARED_TEXT_BYTES: usize = 256 << 20;
/// The limit on a row, and on each part in [`READ_WHOLE`].
const ROW_BYTES: usize = 32 << 20;
/// The endings of the names of those parts of the archive that the library reads whole.
const READ_WHOLE: [&str; 4] = ["styles.xml", "workbook.xml", "theme1.xml", ".rels"];

pub(super) struct Workbook(Xlsx<BufReader<File>>);

impl Workbook {
    pub(super) fn open(file: File) -> io::Result<Self> {
        check_sizes(&file)?;
        Xlsx::new(BufReader::new(file)).map(Self).map_err(not_a_workbook)
    }

    pub(super) fn visible_sheets(&self) -> Vec<String> {
        let sheets = self.0.sheets_metadata().iter();
        sheets.filter(|it| it.visible == SheetVisible::Visible).map(|it| it.name.clone()).collect()
    }

    /// Writes `sheet` to a scratch file as CSV, and returns that file, rewound.
    pub(super) fn as_csv(&mut self, sheet: &str) -> io::Result<File> {
        let mut cells = self.0.worksheet_cells_reader(sheet).map_err(io::Error::other)?;
        let mut csv = csv::WriterBuilder::new()
            .flexible(true)
            .quote_style(csv::QuoteStyle::Always)
            .from_writer(tempfile::tempfile()?);
        let mut row = Vec::<String>::new();
        let mut number = 0;
        let mut bytes = 0;
        let mut width = 1;
        let mut row_bytes = 0;
        loop {
            let cell = cells.next_cell().map_err(io::Error::other)?;
            let (at, column) = cell.as_ref().map_or((number + 1, 0), |cell| cell.get_position());
            // Write the rows before this cell's row, blank ones too, so that line numbers are the
            // sheet's. The end of the sheet counts as a cell in one more row.
            while number < at {
                // The sheet leaves out empty cells at the end of a row, so the row is padded.
                width = width.max(row.len());
                row.resize(if row.is_empty() { 1 } else { width }, String::new());
                bytes += row.iter().map(|text| text.len() + 3).sum::<usize>();
                if bytes > SHEET_BYTES {
                    return Err(too_large("a sheet", SHEET_BYTES));
                }
                row_bytes = 0;
                csv.write_record(row.drain(..))?;
                number += 1;
            }
            let Some(cell) = cell else { break };
            let text = text(cell.get_value());
            // Each cell of a row may be a copy of one long shared text.
            row_bytes += text.len();
            if row_bytes > ROW_BYTES {
                return Err(too_large(&format!("row {}", number + 1), ROW_BYTES));
            }
            if !text.is_empty() {
                row.resize(row.len().max(usize::from(column as u16)), String::new());
                row.push(text);
            }
        }
        let mut file = csv.into_inner().map_err(|error| error.into_error())?;
        file.rewind().map(|()| file)
    }
}

/// Refuses a workbook that would take too much memory or disk. The archive states each part's size,
/// and that can be trusted because the zip reader stops there.
fn check_sizes(file: &File) -> io::Result<()> {
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(not_a_workbook)?;
    for number in 0..archive.len() {
        // A part that cannot be opened is one that the library cannot unpack either.
        let Ok(part) = archive.by_index(number) else { continue };
        let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
        let limit = match &name {
            name if READ_WHOLE.iter().any(|end| name.ends_with(end)) => ROW_BYTES,
            name if name.ends_with("sharedstrings.xml") => SHARED_TEXT_BYTES,
            name if name.contains("worksheets") => SHEET_BYTES,
            _ => continue,
        };
        let name = clip(&name, 80);
        if part.size() > limit as u64 {
            return Err(too_large(&format!("its part `{name}`"), limit));
        }
        if part.size() > ROW_BYTES as u64 && has_a_huge_cell(BufReader::new(part))? {
            return Err(too_large(&format!("a cell in its part `{name}`"), ROW_BYTES));
        }
    }
    Ok(())
}

/// Whether any cell in `xml` has more text than a row may. The library reads a cell's text whole,
/// so this measures it first without keeping it.
fn has_a_huge_cell(mut xml: impl BufRead) -> io::Result<bool> {
    let mut text_bytes = 0;
    // Each piece is a tag without its `<`, followed by the text up to the next tag.
    let mut piece = Vec::new();
    while xml.by_ref().take(ROW_BYTES as u64).read_until(b'<', &mut piece)? > 0 {
        let tag = piece.split(|byte| *byte == b'>').next().unwrap_or_default();
        let ends_a_cell = tag.starts_with(b"/") && (tag.ends_with(b"c") || tag.ends_with(b"si"));
        text_bytes = if ends_a_cell {
            0
        } else {
            text_bytes + (piece.len() - tag.len()).saturating_sub("><".len())
        };
        if piece.len() == ROW_BYTES || text_bytes > ROW_BYTES {
            return Ok(true);
        }
        piece.clear();
    }
    Ok(false)
}

fn too_large(what: &str, limit: usize) -> io::Error {
    let limit = match limit >> 30 {
        0 => format!("{} MiB", limit >> 20),
        gib => format!("{gib} GiB"),
    };
    let why = format!("unpacked, {what} is larger than the limit of {limit}; save it as CSV");
    io::Error::new(io::ErrorKind::FileTooLarge, why)
}

fn not_a_workbook(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is a zip file, and no xlsx workbook: {error}"))
}

/// A cell as text, with a date and time in ISO 8601.
fn text(cell: &DataRef<'_>) -> String {
    match cell {
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::DateTime(time) if time.is_datetime() => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}")
        }
        other => calamine::Data::from(other.clone()).to_string(),
    }
}
