//! Writes results to standard output one at a time, as JSON Lines, CSV or a table.

use std::io::{self, Write};

use juror_base::model::harmless;
use juror_core::{JobResult, as_text, limits::clip};
use serde::Serialize;
use serde_json::Value;

use crate::{
    app::{export::spreadsheet, score::ResultWriter},
    cli::terminal::{Format, beside_progress},
};

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Listing {
    format: Format,
    buffer: Vec<u8>,
    /// The widths of all the table's columns but the last. It is `None` until the header is
    /// written.
    widths: Option<[usize; 4]>,
    /// It is `Some` for CSV, and then says whether there are columns for the sample.
    csv: Option<bool>,
}

#[derive(Serialize)]
struct WithJob<'a> {
    #[serde(flatten)]
    result: &'a JobResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<&'a Value>,
}

impl ResultWriter for Listing {
    fn write(&mut self, result: &JobResult) -> io::Result<()> {
        self.add(result, None)
    }

    fn flush(&mut self) -> io::Result<()> {
        Self::flush(self)
    }
}

impl Listing {
    pub(super) fn new(format: Format) -> Self {
        Self { format, buffer: Vec::new(), widths: None, csv: None }
    }

    pub(super) fn csv(with_samples: bool) -> io::Result<Self> {
        let mut listing = Self { csv: Some(with_samples), ..Self::new(Format::Json) };
        spreadsheet::header(with_samples, &mut listing.buffer).map(|()| listing)
    }

    pub(super) fn add(&mut self, result: &JobResult, job: Option<&Value>) -> io::Result<()> {
        if let Some(with_samples) = self.csv {
            spreadsheet::row(result, job, with_samples, &mut self.buffer)?;
        } else if self.format == Format::Json {
            serde_json::to_writer(&mut self.buffer, &WithJob { result, job })?;
            self.buffer.push(b'\n');
        } else {
            if self.widths.is_none() {
                self.widths = Some([result.job_id.len().clamp(10, 40) + 2, 21, 7, 10]);
                self.row(["JOB", "RUBRIC", "SCORE", "COST", "REASON"])?;
            }
            let score = result.score.map(|score| ((score.0 * 1000.0).round() / 1000.0).to_string());
            let score =
                score.as_deref().or(result.label.as_deref()).unwrap_or(result.status.as_str());
            let cost =
                if result.cached { "cached".to_owned() } else { result.cost_usd.to_string() };
            let why = result.cause.as_ref().map(|cause| &cause.message).or(result.reason.as_ref());
            let why = clip(why.map_or("", String::as_str), 400);
            self.row([&result.job_id, &result.rubric.to_string(), score, &cost, &why])?;
            if let Some(job) = job {
                self.buffer.extend(sample_lines(job).bytes());
            }
        }
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    /// Writes out the buffer, which only ever holds whole lines.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let write = || io::stdout().write_all(&self.buffer);
        let written = if self.format == Format::Text { beside_progress(write) } else { write() };
        self.buffer.clear();
        written
    }

    /// Adds a row to the table. Rows are written as they come, so a column widens when a cell first
    /// needs it to.
    fn row(&mut self, cells: [&str; 5]) -> io::Result<()> {
        let [cells @ .., why] = cells.map(|cell| harmless(&cell.replace(['\n', '\t'], " ")));
        for (cell, width) in cells.iter().zip(self.widths.iter_mut().flatten()) {
            *width = cell.chars().count().min(40).max(*width);
            write!(self.buffer, "{cell:<width$} ", width = *width)?;
        }
        writeln!(self.buffer, "{why}")
    }
}

/// A job as a person reads it under its row: each field by its name, and text as it was written.
fn sample_lines(job: &Value) -> String {
    let Some(fields) = job.as_object() else {
        return format!("  {}\n", harmless(&job.to_string()));
    };
    let is_in_the_row = |name: &str| ["id", "rubric"].contains(&name);
    let line = |(name, value): (&String, &Value)| {
        // Further lines are indented, so that none can pass for a field or a row.
        let field = format!("{name}: {}", as_text(value));
        format!("  {}\n", Vec::from_iter(field.lines().map(harmless)).join("\n    "))
    };
    fields.iter().filter(|(name, _)| !is_in_the_row(name)).map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::sample_lines;

    #[test]
    fn a_sample_is_shown_field_by_field_and_its_text_cannot_steer_the_terminal() {
        let job = json!({
            "id": "a",
            "input": "Say \"hi\"",
            "output": "Hi\r\noutput: \u{1b}[2J",
            "rubric": "polite",
            "tags": {"user": "u1"},
        });
        let shown = sample_lines(&job);
        let lines = Vec::from_iter(shown.lines());
        assert_eq!(lines[..2], ["  input: Say \"hi\"", "  output: Hi"]);
        assert!(lines[2].starts_with("    output: ") && !lines[2].contains('\u{1b}'), "{shown}");
        assert_eq!(lines[3..], [r#"  tags: {"user":"u1"}"#]);
    }
}
