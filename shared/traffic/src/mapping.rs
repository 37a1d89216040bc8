//! A rule's `map` and the flag `--map`, which fill a job's fields from paths in a record.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Resource, json::parsed};

/// A job's field, or `tags.NAME`, and the path to its value, such as `response.choices.0.text`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Mapping(pub BTreeMap<String, String>);

impl Mapping {
    /// The header, in lower case, of the column that holds a table's output.
    pub fn output_column(&self) -> String {
        self.0.get("output").map_or("output".to_owned(), |path| path.to_lowercase())
    }

    /// The value that `record` has at `path`, which is written as in a mapping.
    pub fn find(record: &Map<String, Value>, path: &str) -> Option<Value> {
        find(record, None, path)
    }

    /// Sets each mapped field to the value that `find` gives for its path, or to null. A missing
    /// `output` is an error, but the other fields are still set, since a run with no reply needs
    /// them.
    pub(super) fn apply(
        &self,
        fields: &mut Map<String, Value>,
        mut find: impl FnMut(&str) -> Option<Value>,
    ) -> Result<(), String> {
        let mut outcome = Ok(());
        for (name, path) in &self.0 {
            match find(path) {
                None if name == "output" => {
                    outcome =
                        Err(format!("there is nothing at `{path}`, which is mapped to `output`"));
                }
                value => set(fields, name, value.unwrap_or_default()),
            }
        }
        outcome
    }
}

/// Sets a job's field, or a tag if `name` is `tags.NAME`.
pub(super) fn set(fields: &mut Map<String, Value>, name: &str, value: Value) {
    let Some(tag) = name.strip_prefix("tags.") else {
        return drop(fields.insert(name.to_owned(), value));
    };
    let tags = fields.entry("tags").or_insert(Value::Null);
    if !tags.is_object() {
        *tags = Map::new().into();
    }
    tags[tag] = value;
}

/// The value at `path` in `record`, or else in `resource`.
///
/// A key may itself contain dots, as `gen_ai.request.model` does, so the longest prefix of the path
/// is tried first. A key in the exact case wins over one in another case. A path continues into
/// JSON that is held in a string.
pub(super) fn find(
    record: &Map<String, Value>,
    resource: Option<&Resource>,
    path: &str,
) -> Option<Value> {
    let path = dotted(path);
    let mut splits = path
        .match_indices('.')
        .map(|(at, _)| (&path[..at], &path[at + 1..]))
        .chain([(&*path, "")])
        .rev();
    splits.find_map(|(key, rest)| {
        let in_any_case = || {
            record.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
        };
        let exactly = record.get(key).or_else(|| resource?.get(key));
        within(exactly.or_else(in_any_case).or_else(|| resource?.get_in_any_case(key))?, rest)
    })
}

/// Rewrites `choices[0].text` as `choices.0.text`.
pub(super) fn dotted(path: &str) -> String {
    path.replace('[', ".").replace(']', "")
}

/// A record that holds only the values at `paths`, each under its whole path, where [`find`] still
/// finds it.
pub(super) fn narrowed(record: &Map<String, Value>, paths: &[String]) -> Map<String, Value> {
    paths.iter().filter_map(|path| Some((dotted(path), find(record, None, path)?))).collect()
}

/// Follows the rest of a path into `value`. A negative index counts from the end of a list.
fn within(value: &Value, path: &str) -> Option<Value> {
    match value {
        Value::Null => None,
        _ if path.is_empty() => Some(value.clone()),
        Value::Object(record) => find(record, None, path),
        Value::Array(items) => {
            let (index, rest) = path.split_once('.').unwrap_or((path, ""));
            let index: isize = index.parse().ok()?;
            within(
                items.get(if index < 0 {
                    items.len().checked_add_signed(index)?
                } else {
                    index as usize
                })?,
                rest,
            )
        }
        _ => within(&Some(parsed(value)).filter(|inner| inner != value)?, path),
    }
}
