//! Writes results, labels and other lists as CSV, in which no cell can run as a spreadsheet's formula.

use std::io;

use juror_core::JobResult;
use juror_files::looks_like_a_formula;
use serde_json::Value;

use super::columns;

pub fn header(with_samples: bool, into: &mut Vec<u8>) -> io::Result<()> {
    write(columns::all(with_samples).map(|(name, ..)| name.to_owned()), into)
}

pub fn row(
    result: &JobResult,
    job: Option<&Value>,
    with_samples: bool,
    into: &mut Vec<u8>,
) -> io::Result<()> {
    line(&columns::values(result, job, with_samples), into)
}

/// Writes any values as one row.
pub fn line(values: &[Value], into: &mut Vec<u8>) -> io::Result<()> {
    write(values.iter().map(|value| cell(Some(value))), into)
}

/// Writes labels and skips in the form that `juror label import` reads.
pub fn labels(labels: &[Value], into: &mut Vec<u8>) -> io::Result<()> {
    const COLUMNS: [&str; 10] =
        ["job_id", "variant", "rubric", "label", "by", "random", "at", "note", "skipped", "weight"];
    write(COLUMNS.into_iter().map(str::to_owned), into)?;
    labels
        .iter()
        .try_for_each(|label| write(COLUMNS.iter().map(|name| cell(label.get(name))), into))
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) if looks_like_a_formula(text) => format!("'{text}"),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

/// Writes one row. Text is always quoted, since some spreadsheets would otherwise split it at a
/// semicolon.
fn write(cells: impl Iterator<Item = String>, into: &mut Vec<u8>) -> io::Result<()> {
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(into);
    writer.write_record(cells)?;
    writer.flush()
}
