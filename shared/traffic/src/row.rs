//! Turns a row of a table, whose cells are all text, into a record.

use serde_json::{Map, Value};

use super::{Mapping, mapping::set, python::structured};

/// DeepEval's and Ragas' names for the output.
const OTHER_OUTPUTS: [&str; 2] = ["actual_output", "response"];

/// Converts a table's row into a record. An empty cell is left out, except in the output's column,
/// since an empty reply is still a reply. A column `tags.NAME` becomes a tag.
pub fn from_row(row: Map<String, Value>, mapping: &Mapping) -> Map<String, Value> {
    let output = mapping.output_column();
    let is_data_set = row.contains_key("user_input") || row.contains_key("actual_output");
    let mut record = Map::new();
    for (name, cell) in row {
        let text = cell.as_str().unwrap_or_default().trim();
        match &*name {
            _ if name == output || (is_data_set && OTHER_OUTPUTS.contains(&&*name)) => {}
            _ if text.is_empty() => continue,
            "id" => {
                record.insert(name, plain_id(text).into());
                continue;
            }
            _ if name.starts_with("tags.") => {
                set(&mut record, &name, text.into());
                continue;
            }
            "rubric" | "variant" | "session" | "timestamp" => {
                record.insert(name, text.into());
                continue;
            }
            "tags" | "schema" | "checklist" => {
                record.insert(name, structured(&cell));
                continue;
            }
            _ => {}
        }
        set(&mut record, &name, cell);
    }
    record
}

/// Removes the `.0` from an id such as `81.0`. pandas writes whole numbers that way when their
/// column has a missing value.
pub fn plain_id(text: &str) -> &str {
    text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(text)
}
