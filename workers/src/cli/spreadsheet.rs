//! Writes results and labels as CSV, in which no cell can run as a spreadsheet's formula.

use std::io;

use juror_core::{CauseKind, JobResult};
use juror_files::{OTHER_FIELDS, has_its_own_column, looks_like_a_formula};
use serde_json::{Map, Value, json};

/// The columns before the sample's, each with the JSON pointer to its value in a result.
const FIRST_COLUMNS: [(&str, &str); 19] = [
    ("id", "/id"),
    ("job_id", "/job_id"),
    ("rubric", "/rubric/name"),
    ("version", "/rubric/version"),
    ("digest", "/rubric/digest"),
    ("lane", "/lane"),
    ("variant", "/variant"),
    ("status", "/status"),
    ("score", "/score"),
    ("reason", "/reason"),
    ("cause", "/cause/kind"),
    ("message", "/cause/message"),
    ("model", "/model"),
    ("cost_usd", "/cost_usd"),
    ("sample_rate", "/sample_rate"),
    ("session", "/session"),
    ("tags", "/tags"),
    ("timestamp", "/timestamp"),
    ("received_at", "/received_at"),
];
const SAMPLE_COLUMNS: [(&str, &str); 3] =
    [("input", "/input"), ("output", "/output"), (OTHER_FIELDS, "/other_fields")];
/// The columns after the sample's. Add new ones at the end, so that none moves. The name `label` is
/// left free for a person's label.
const LAST_COLUMNS: [(&str, &str); 23] = [
    ("judge_label", "/label"),
    ("no_reply", "/no_reply"),
    ("cut", "/cut"),
    ("backfills_live", "/backfills_live"),
    ("flipped", "/flipped"),
    ("escalated", "/escalated"),
    ("audit_agreed", "/audit_agreed"),
    ("fallback", "/fallback"),
    ("votes", "/votes"),
    ("failed_jurors", "/failed_jurors"),
    ("parts", "/parts"),
    ("reply_models", "/reply_models"),
    ("judge_settings", "/judge_settings"),
    ("raw_reply", "/raw_reply"),
    ("cached", "/cached"),
    ("attempts", "/attempts"),
    ("input_tokens", "/usage/input_tokens"),
    ("output_tokens", "/usage/output_tokens"),
    ("cache_read_tokens", "/usage/cache_read_tokens"),
    ("cache_write_tokens", "/usage/cache_write_tokens"),
    ("sampled_by_session", "/sampled_by_session"),
    ("sample", "/sample"),
    ("finished_at", "/finished_at"),
];

fn columns(with_samples: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    let of_sample = SAMPLE_COLUMNS.into_iter().filter(move |_| with_samples);
    FIRST_COLUMNS.into_iter().chain(of_sample).chain(LAST_COLUMNS)
}

pub(super) fn header(with_samples: bool, into: &mut Vec<u8>) -> io::Result<()> {
    write(columns(with_samples).map(|(name, _)| name.to_owned()), into)
}

pub(super) fn row(
    result: &JobResult,
    job: Option<&Value>,
    with_samples: bool,
    into: &mut Vec<u8>,
) -> io::Result<()> {
    let mut values = json!(result);
    // A result's JSON leaves out a flag that is false, but a column is easier to filter with both
    // values.
    values["no_reply"] =
        result.cause.as_ref().is_some_and(|it| it.kind == CauseKind::NoReply).into();
    values["cut"] = result.cut.into();
    values["fallback"] = result.fallback.into();
    values["sampled_by_session"] = result.sampled_by_session.into();
    if let Some(Value::Object(job)) = job {
        for name in ["input", "output"] {
            values[name] = job.get(name).cloned().unwrap_or_default();
        }
        let others = job.iter().filter(|(name, value)| !has_its_own_column(name, value));
        let others: Map<_, _> = others.map(|(name, value)| (name.clone(), value.clone())).collect();
        values[OTHER_FIELDS] = others.into();
    }
    write(columns(with_samples).map(|(_, pointer)| cell(values.pointer(pointer))), into)
}

/// Writes labels and skips in the form that `juror label import` reads.
pub(super) fn labels(labels: &[Value], into: &mut Vec<u8>) -> io::Result<()> {
    const COLUMNS: [&str; 9] =
        ["job_id", "variant", "rubric", "label", "by", "random", "at", "note", "skipped"];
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
