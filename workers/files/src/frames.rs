//! Recognises a data frame as pandas' `to_json()` writes it by default: a whole table in one
//! object, which would otherwise pass for a single job.

use std::collections::HashMap;

use juror_base::model::{Error, Result};
use serde::{Deserialize, de::IgnoredAny};

use super::records::{Content, Record, RecordFile};

/// Refuses a file whose only record is a data frame. Returns the records that it had to read to
/// tell, usually one, which the caller must handle before it reads on.
pub(super) fn first_records(file: &mut RecordFile) -> Result<Vec<Record>> {
    let Some(first) = file.next()? else { return Ok(Vec::new()) };
    if !matches!(&first.content, Content::Json(json) if is_a_frame(json)) {
        return Ok(vec![first]);
    }
    let second = file.next()?.ok_or_else(|| {
        Error::invalid(format!(
            "{}: it is a whole table in one object, as pandas writes it; save it with \
             to_json(orient=\"records\", lines=True)",
            file.name
        ))
    })?;
    Ok(vec![first, second])
}

/// Whether `json` looks like a data frame in the orientation `columns`, `index`, `split` or
/// `table`.
fn is_a_frame(json: &[u8]) -> bool {
    type Keys = HashMap<String, IgnoredAny>;
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Described {
        columns: Option<Vec<IgnoredAny>>,
        schema: Option<Keys>,
        #[serde(rename = "index")]
        _index: Option<IgnoredAny>,
        #[serde(rename = "data")]
        _data: Vec<IgnoredAny>,
    }
    // In `columns` and `index`, objects are nested, and one level has row numbers as its keys.
    let is_row = |key: &String| key.parse::<i64>().is_ok();
    let has_rows = |column: &Keys| !column.is_empty() && column.keys().all(is_row);
    let is_nested = |all: HashMap<String, Keys>| {
        !all.is_empty() && (all.values().all(has_rows) || all.keys().all(is_row))
    };
    // In `split` and `table`, the data comes with a description of its columns.
    let is_described = |frame: Described| {
        frame.columns.is_some()
            || frame.schema.is_some_and(|schema| schema.contains_key("pandas_version"))
    };
    serde_json::from_slice(json).is_ok_and(is_nested)
        || serde_json::from_slice(json).is_ok_and(is_described)
}
