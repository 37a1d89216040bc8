//! Traffic as other tools record it, turned into jobs.

mod logs;
mod mapping;
mod messages;
mod otlp;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, sync::Arc};

use serde_json::{Map, Value};
use strum::{IntoStaticStr, VariantArray};

use self::messages::MoreCalls;
pub(crate) use self::messages::plain_input;
pub use self::{logs::batch_id, mapping::Mapping, otlp::Resource};
use crate::{
    InvalidJob, Job, JobIds,
    limits::{CALL_VALUES, JOB_VALUES},
    size,
};

/// What one record says of one call to a model.
pub struct Exchange {
    /// The fields of its job.
    fields: Map<String, Value>,
    /// What a mapping reads. `None` where that is `fields`, as in a record that is a job already.
    source: Option<Map<String, Value>>,
    /// Where a span's source lacks something, its resource may have it.
    resource: Option<Arc<Resource>>,
    more_calls: MoreCalls,
}

/// Why traffic gives no job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum PassedOver {
    NotLlm,
    Failed,
    Redacted,
    NoContent,
    OwnCall,
    NoRule,
    NoSchema,
    SampledOut,
    Invalid,
}

impl PassedOver {
    pub const ALL: [Self; 9] = *Self::VARIANTS.as_array().expect("it has every variant");

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Every exchange in a record of any known shape. One of no known shape is taken for a job.
pub fn read(record: Map<String, Value>) -> Vec<Result<Exchange, PassedOver>> {
    let mut exchanges = Vec::new();
    let Ok(()) = read_each(record, &mut |exchange| {
        exchanges.push(exchange);
        Ok::<_, Infallible>(())
    });
    exchanges
}

/// [`read`], one exchange at a time, until `visit` fails.
pub fn read_each<E>(
    mut record: Map<String, Value>,
    visit: &mut dyn FnMut(Result<Exchange, PassedOver>) -> Result<(), E>,
) -> Result<(), E> {
    let is_job = record.contains_key("output") && record.contains_key("rubric");
    if !is_job {
        if let Some(resources) = field(&record, "resourcespans") {
            return otlp::read_each(resources, visit);
        }
        if let Some(page) = logs::take_page(&mut record) {
            return page.into_iter().try_for_each(|item| match item {
                Value::Object(record) => read_each(record, visit),
                _ => Ok(()),
            });
        }
        if let Some(call) = logs::read(&record) {
            let exchange = call.and_then(|call| call.into_exchange(record, None));
            return visit(exchange.map(Exchange::with_own_fields));
        }
    }
    let more_calls = MoreCalls::default();
    visit(Ok(Exchange { fields: record, source: None, resource: None, more_calls }))
}

/// Reading a call parses the JSON in its text, and copies the result several times.
fn within_limit<'a>(parts: impl IntoIterator<Item = &'a Value>) -> Result<(), PassedOver> {
    let values: usize = parts.into_iter().map(size::values_within).sum();
    if values > CALL_VALUES { Err(PassedOver::Invalid) } else { Ok(()) }
}

/// A table's row as a record. A cell is text, and an empty one is no value, unless it is the output.
pub fn from_row(row: Map<String, Value>, mapping: &Mapping) -> Map<String, Value> {
    let output = mapping.output_column();
    let mut record = Map::new();
    for (name, cell) in row {
        let text = cell.as_str().unwrap_or_default().trim();
        match &*name {
            _ if name == output => {}
            _ if text.is_empty() => continue,
            "id" => {
                record.insert(name, plain_id(text).into());
                continue;
            }
            _ if name.starts_with("tags.") => {
                mapping::set(&mut record, &name, text.into());
                continue;
            }
            "rubric" | "variant" | "session" | "timestamp" => {
                record.insert(name, text.into());
                continue;
            }
            "tags" | "schema" | "checklist" => {
                record.insert(name, parsed(&cell));
                continue;
            }
            _ => {}
        }
        mapping::set(&mut record, &name, cell);
    }
    record
}

/// A column of numbers with a gap in it is exported as 81.0.
pub fn plain_id(text: &str) -> &str {
    text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(text)
}

impl Exchange {
    /// A log's record may carry a job's fields beside the call.
    fn with_own_fields(mut self) -> Self {
        for name in ["rubric", "variant", "expected", "context"] {
            self.fields.extend(self.find(name).map(|value| (name.to_owned(), value)));
        }
        if let Some(Value::Object(tags)) = self.find("tags") {
            self.more_calls.keep_tool_tag = tags.contains_key("tool");
            for (name, value) in tags {
                mapping::set(&mut self.fields, &format!("tags.{name}"), value);
            }
        }
        self
    }

    /// Roughly the bytes that each of its jobs copies, as JSON.
    pub fn bytes(&self) -> usize {
        self.fields.iter().map(|(name, value)| name.len() + size::as_text(value)).sum()
    }

    /// The rubric that it names, if it is a job already.
    pub fn rubric(&self) -> Option<&Value> {
        self.fields.get("rubric").filter(|rubric| !rubric.is_null())
    }

    /// A tag, or else whatever its source has at that path.
    pub fn label(&self, name: &str) -> Option<String> {
        let tag = self.fields.get("tags").and_then(|tags| tags.get(name)).cloned();
        Some(crate::job::as_text(&tag.or_else(|| self.find(name))?).into_owned())
    }

    /// Whatever its record has at a mapping's path.
    pub fn find(&self, path: &str) -> Option<Value> {
        mapping::find(self.source.as_ref().unwrap_or(&self.fields), self.resource.as_deref(), path)
    }

    /// Its jobs for one rubric, or for the one that it names. `schema` is for traffic that has none.
    /// Only a check of shape takes each further tool call.
    pub fn jobs(
        &self,
        rubric: Option<&str>,
        mapping: &Mapping,
        schema: Option<&Value>,
        ids: &mut JobIds,
    ) -> Vec<Result<Result<Job, InvalidJob>, PassedOver>> {
        self.each_job(rubric, mapping, schema, ids).collect()
    }

    /// [`Exchange::jobs`], one at a time. Each has its own copy of the request, so all of them
    /// together can be far larger than their record.
    pub fn each_job(
        &self,
        rubric: Option<&str>,
        mapping: &Mapping,
        schema: Option<&Value>,
        ids: &mut JobIds,
    ) -> impl Iterator<Item = Result<Result<Job, InvalidJob>, PassedOver>> {
        let checks_shape = self.source.is_some()
            && rubric.is_some_and(|name| name.starts_with("output_conformance"));
        let more = checks_shape.then(|| self.more_calls.changes(&self.fields));
        let job = move |changes: Map<String, Value>| {
            let mut fields = self.fields.clone();
            let mapped = mapping.apply(&mut fields, |path| self.find(path));
            fields.extend(changes);
            if fields.get("schema").is_none_or(Value::is_null) {
                match schema {
                    Some(schema) => drop(fields.insert("schema".to_owned(), schema.clone())),
                    None if checks_shape => return Err(PassedOver::NoSchema),
                    None => {}
                }
            }
            if self.source.is_some() && mapped.is_ok() && !fields.contains_key("output") {
                return Err(PassedOver::NoContent);
            }
            let mut job =
                mapped.map_err(InvalidJob::unreadable).and_then(|()| Job::from_fields(fields, ids));
            if let (Ok(job), Some(rubric)) = (&mut job, rubric) {
                job.set_rubric(rubric);
            }
            Ok(job)
        };
        [Map::new()].into_iter().chain(more.into_iter().flatten()).map(job)
    }
}

/// A field by its name in lower case and without underscores, since exports differ in both.
fn field<'a>(record: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let found = record.iter().find(|(key, value)| is_named(key, name) && !value.is_null());
    found.map(|(_, value)| value)
}

/// Whether `key` is `name`, once it is in lower case and without underscores.
pub fn is_named(key: &str, name: &str) -> bool {
    key.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase()).eq(name.bytes())
}

/// The same, or null.
fn at<'a>(value: &'a Value, name: &str) -> &'a Value {
    value.as_object().and_then(|record| field(record, name)).unwrap_or(&Value::Null)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An object or a list that is held as text, or else the value as it is.
fn parsed(value: &Value) -> Value {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
    let text = text.filter(|text| !size::has_more_values(text.as_bytes(), JOB_VALUES));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}
