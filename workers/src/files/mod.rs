//! Users' files of jobs, labels and results, read record by record.

mod batch;
mod jobs;
mod json;
mod records;
mod table;
mod warnings;

use std::path::Path;

pub use self::{
    jobs::{JobFile, Line, ReadOptions},
    records::{Content, Input},
};
use crate::model::{Error, Result};

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text)
        .map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
}
