//! Users' files of jobs, traffic, labels and results, read record by record.

mod batch;
mod frames;
#[cfg(test)]
mod fuzzing;
mod input;
mod jobs;
mod json;
pub mod otlp;
mod parquet;
mod records;
mod spaces;
mod table;
mod traffic;
mod waiting;
mod warnings;
mod workbook;

use std::path::Path;

pub use self::{
    input::Input,
    jobs::{JobFile, Line, ReadOptions},
    records::Content,
    traffic::{Place, TrafficReader},
    warnings::InputWarnings,
};
use crate::model::{Error, Result};

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text)
        .map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
}
