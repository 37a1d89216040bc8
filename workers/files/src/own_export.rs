//! Reads back what `juror results --csv`, `--parquet` and `juror label export --csv` write.

use serde_json::{Map, Value};

/// The column that holds, as JSON, those fields of a job that have no column of their own.
pub const OTHER_FIELDS: &str = "other_fields";
/// The columns of a result that are its job's fields under the same names.
const JOB_COLUMNS: [&str; 7] =
    ["rubric", "variant", "session", "tags", "timestamp", "input", "output"];

/// Whether a spreadsheet would run this text as a formula. An export puts an apostrophe before it.
pub fn looks_like_a_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

/// Removes the apostrophe that an export puts before text that looks like a formula.
pub(super) fn without_formula_guard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| looks_like_a_formula(text)).unwrap_or(cell)
}

/// Whether a job's field is fully held by its own column, and can be left out of [`OTHER_FIELDS`].
/// A cell cannot tell a list or a number from text, or empty text from no text, so an input or
/// output of such a kind is written in both.
pub fn has_its_own_column(field: &str, value: &Value) -> bool {
    match field {
        "input" | "output" => value.as_str().is_some_and(|text| !text.trim().is_empty()),
        _ => field == "id" || JOB_COLUMNS.contains(&field),
    }
}

/// Whether `juror results --samples` wrote this row, as CSV or Parquet.
pub(super) fn is_a_result(row: &Map<String, Value>) -> bool {
    ["job_id", "lane", "output", OTHER_FIELDS].iter().all(|column| row.contains_key(*column))
}

/// Rebuilds the job of a row for which [`is_a_result`] holds. If someone has edited a cell since
/// the export, the cell wins over the copy in [`OTHER_FIELDS`]. `unguarded` gives a cell's own text.
pub(super) fn job_of(
    row: &Map<String, Value>,
    unguarded: fn(&str) -> &str,
) -> Result<Map<String, Value>, String> {
    let cell =
        |column: &str| unguarded(row.get(column).and_then(Value::as_str).unwrap_or_default());
    if cell(OTHER_FIELDS).is_empty() {
        return Err("it is a result whose sample was not stored".to_owned());
    }
    let not_json =
        |column: &str, error| format!("its `{column}` is not the JSON that Juror wrote: {error}");
    let mut job: Map<String, Value> =
        serde_json::from_str(cell(OTHER_FIELDS)).map_err(|error| not_json(OTHER_FIELDS, error))?;
    job.insert("id".to_owned(), cell("job_id").into());
    for column in JOB_COLUMNS {
        let text = cell(column);
        let parsed = serde_json::from_str::<Value>(text);
        let is_as_written =
            job.get(column).is_some_and(|value| parsed.as_ref().ok() == Some(value));
        if is_as_written || (text.is_empty() && column != "output") {
            continue;
        }
        let value = match column {
            "tags" => parsed.map_err(|error| not_json(column, error))?,
            _ => text.into(),
        };
        job.insert(column.to_owned(), value);
    }
    Ok(job)
}
