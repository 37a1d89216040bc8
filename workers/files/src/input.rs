//! Opens a file, and tells its format from its name and its first bytes.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use juror_base::model::{Error, Result};

use super::{
    otlp,
    parquet::ParquetRows,
    records::{RecordFile, Shape, Wanted},
    workbook::Workbook,
};

/// The limit on a JSON record that holds many spans or jobs, and on an OTLP export in protobuf.
pub(super) const EXPORT_BYTES: usize = 64 << 20;

/// An open file, or standard input, from which no record has been read yet.
pub struct Input {
    /// The name by which messages refer to the input.
    pub name: String,
    /// The size of the file, for showing progress. It is `None` for a pipe, and for a compressed
    /// format, where the lengths of the records would not add up to it.
    pub bytes: Option<u64>,
    source: BufReader<Box<dyn Read + Send>>,
    /// The path of a regular, uncompressed file, which can be opened again for a format that needs
    /// to seek.
    path: Option<PathBuf>,
    /// Whether to read it as text even if it starts like a Parquet or Excel file.
    is_text: bool,
}

impl Input {
    /// Opens `path`, where `-` is standard input. A file whose name ends in `.gz` or `.zz` is
    /// decompressed.
    pub fn open(path: &Path) -> Result<Self> {
        let of = |name: &str, source: Box<dyn Read + Send>| Self {
            is_text: false,
            ..Self::of(name, source)
        };
        if path == Path::new("-") {
            return Ok(of("standard input", Box::new(io::stdin())));
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Error::invalid(format!("{name}: {error}")))?;
        let bytes = file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
        Ok(match name.to_lowercase().rsplit_once('.').map(|(_, ending)| ending) {
            Some("gz") => of(&name, Box::new(MultiGzDecoder::new(BufReader::new(file)))),
            Some("zz") => of(&name, Box::new(ZlibDecoder::new(BufReader::new(file)))),
            ending => Self {
                bytes: bytes.filter(|_| !matches!(ending, Some("xlsx" | "parquet"))),
                path: bytes.map(|_| path.to_owned()),
                ..of(&name, Box::new(file))
            },
        })
    }

    /// Wraps a stream of text, such as a request's body. It is never read as Parquet or Excel.
    pub fn of(name: &str, source: impl Read + Send + 'static) -> Self {
        let source = BufReader::with_capacity(64 << 10, Box::new(source) as Box<dyn Read + Send>);
        Self { name: name.to_owned(), bytes: None, source, path: None, is_text: true }
    }

    /// Reads the whole input if it is an OTLP export in protobuf. Otherwise it consumes nothing and
    /// returns `None`.
    pub(super) fn protobuf(&mut self) -> Result<Option<Vec<u8>>> {
        let mut read = || {
            if !otlp::is_protobuf(self.source.fill_buf()?) {
                return Ok(None);
            }
            let mut export = Vec::new();
            if (&mut self.source).take(EXPORT_BYTES as u64 + 1).read_to_end(&mut export)?
                > EXPORT_BYTES
            {
                return Err(io::Error::other(format!(
                    "it is larger than the limit of {} MiB",
                    EXPORT_BYTES >> 20
                )));
            }
            Ok(Some(export))
        };
        read().map_err(|error| Error::invalid(format!("{}: {error}", self.name)))
    }

    /// Starts to read records of up to `limit` bytes each. If the input is a table, its header is
    /// the line that has one of `columns`.
    pub fn records(self, columns: &[&str], limit: usize) -> Result<RecordFile> {
        self.records_as(Wanted {
            columns,
            row_bytes: limit,
            json_bytes: limit,
            suggests_a_mapping: false,
        })
    }

    pub(super) fn records_as(self, wanted: Wanted<'_>) -> Result<RecordFile> {
        let name = self.name.clone();
        let shape =
            self.shape(wanted).map_err(|error| Error::invalid(format!("{name}: {error}")))?;
        Ok(RecordFile::new(name, shape))
    }

    /// Picks the reader by the magic bytes of Parquet, zip (xlsx) and OLE (xls), or else reads
    /// text.
    fn shape(mut self, wanted: Wanted<'_>) -> io::Result<Shape> {
        let start = if self.is_text { &[] } else { self.source.fill_buf()? };
        match start {
            [b'P', b'A', b'R', b'1', 0..0x20, ..] => {
                Ok(Shape::Parquet(ParquetRows::open(self.seekable()?)?.into()))
            }
            [b'P', b'K', 3, 4, ..] => first_sheet(Workbook::open(self.seekable()?)?, wanted),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(io::Error::other(
                "it is an old or a password-protected Excel file; save it as xlsx or CSV",
            )),
            _ => {
                let name = self.name.to_lowercase();
                let is_table =
                    [".csv", ".tsv"].iter().any(|end| name.trim_end_matches(".gz").ends_with(end));
                Shape::of_text(self.source, wanted, is_table)
            }
        }
    }

    /// The input as a file that can seek. A stream is first copied to a scratch file.
    pub(super) fn seekable(mut self) -> io::Result<File> {
        if let Some(path) = &self.path {
            return File::open(path);
        }
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut self.source, &mut copy)?;
        copy.rewind().map(|()| copy)
    }
}

/// Reads the first visible sheet that has the wanted header. Sheets before it may be a cover or
/// notes.
fn first_sheet(mut workbook: Workbook, wanted: Wanted<'_>) -> io::Result<Shape> {
    let mut first_error = None;
    for sheet in workbook.visible_sheets() {
        match workbook.as_csv(&sheet).and_then(|csv| Shape::of_text(csv, wanted, true)) {
            Ok(rows @ Shape::Rows(_)) => return Ok(rows),
            Ok(_) => {}
            // A sheet that is too large may be the one that the user means, so no later sheet is
            // read in its place.
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(io::Error::other(format!("the sheet `{sheet}`: {error}")));
            }
            Err(error) => drop(first_error.get_or_insert(format!("the sheet `{sheet}`: {error}"))),
        }
    }
    Err(io::Error::other(first_error.unwrap_or("all its sheets are empty".to_owned())))
}
