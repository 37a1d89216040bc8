//! Users' files of jobs, traffic, labels and results, read record by record.

mod batch;
mod frames;
#[cfg(test)]
mod fuzzing;
mod input;
mod jobs;
mod json;
mod label_row;
pub mod otlp;
mod own_export;
mod parquet;
#[cfg(test)]
mod properties;
mod records;
mod rereadable;
mod scratch;
mod spaces;
mod table;
mod traffic;
mod waiting;
mod warnings;
mod workbook;

use std::path::Path;

use juror_base::model::{Error, Result};

pub use self::{
    input::Input,
    jobs::{JobFile, Line, ReadOptions},
    label_row::LabelRow,
    own_export::{OTHER_FIELDS, has_its_own_column, looks_like_a_formula},
    records::Content,
    rereadable::Rereadable,
    traffic::{Location, TrafficReader},
    warnings::InputWarnings,
};

/// Writes `text` to the file at `path`. An error names the file.
pub fn write_text(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text)
        .map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
}
