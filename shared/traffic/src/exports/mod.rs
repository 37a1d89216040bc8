//! Recognises which tool wrote a record of a file or of `/v1/jobs`, and finds the spans or jobs in
//! it.
//!
//! To support a new format, add a file with `recognises` and `read`, and a branch in [`read`].

mod conversations;
mod data_sets;
mod jaeger;
mod label_studio;
mod langfuse;
mod langsmith;
mod litellm;
mod mlflow;
mod openai;
mod phoenix;
mod results;

use std::sync::Arc;

use juror_core::limits::ID_BYTES;
use serde_json::{Map, Value};

pub use self::{label_studio::labels as label_studio_labels, openai::batch_id};
use super::{
    NoJob, NoJobCause, RawSpan, Resource, conventions, exceeds_limit,
    json::{Record, field, id_or_name, list},
    mapping,
    otel::each_in_export,
    plain_id,
    span::{Span, list_as_tags},
};

/// One thing that was found in a record.
pub(super) enum Entry {
    /// A job's fields. If they were derived from a record in another format, `source` is that
    /// record, which is what a rule's `map` and `match` read.
    Job {
        fields: Record,
        source: Option<Record>,
    },
    Span(Box<Span>),
    /// The record has nothing to judge, for this reason.
    Nothing(NoJob),
}

/// The callback that takes each entry. It returns `false` to stop the reading.
type Visit<'a> = &'a mut dyn FnMut(Entry) -> bool;

/// Whether a record with these field names may hold many spans or jobs, and so may be larger than
/// the limit on one job.
pub fn holds_many<'a>(mut fields: impl Iterator<Item = &'a str>) -> bool {
    const LISTS: [&str; 9] = [
        "resourcespans",
        "resourcelogs",
        "batches",
        "data",
        "observations",
        "spans",
        "trace",
        "results",
        "childruns",
    ];
    fields.any(|field| LISTS.iter().any(|list| super::is_named(field, list)))
}

/// Whether a tracing tool wrote the record, as opposed to a person who meant it as a job.
pub fn is_recording(record: &Map<String, Value>) -> bool {
    let lacks_output = !record.contains_key("output");
    (lacks_output && holds_many(record.keys().map(String::as_str)))
        || langfuse::recognises(record)
        || langsmith::recognises(record)
        || phoenix::recognises(record)
}

/// Passes each entry of `record` to `visit`, and returns `false` if `visit` stopped the reading.
///
/// A record in no known format is taken for a job. So is a row of a data set or of a table of spans
/// if `maps_output`, which means that the user's own mapping says where the output is.
pub(super) fn read(mut record: Record, maps_output: bool, visit: Visit<'_>) -> bool {
    if results::recognises(&record) {
        return visit(results::read(record));
    }
    if record.contains_key("output") && record.contains_key("rubric") {
        return visit(job(record, None));
    }
    if let Some(mut items) = each_in_export(&record) {
        return items.all(|(item, read, resource)| visit(otel(item, read, Some(&resource))));
    }
    if let Some(page) = take_records(&mut record) {
        return page.into_iter().all(|item| match item {
            Value::Object(record) => read(record, maps_output, visit),
            _ => true,
        });
    }
    if langfuse::recognises(&record) {
        return langfuse::read(record, visit);
    }
    if litellm::recognises(&record) {
        return visit(logged(record, litellm::read));
    }
    if openai::recognises(&record) {
        return visit(logged(record, openai::read));
    }
    if jaeger::recognises(&record) {
        return jaeger::read(&record, visit);
    }
    if mlflow::recognises(&record) {
        return mlflow::read(&record, visit);
    }
    match record {
        _ if maps_output || field(&record, "output").is_some() && !phoenix::recognises(&record) => {
            visit(job(record, None))
        }
        _ if langsmith::recognises(&record) => langsmith::read(record, visit),
        _ if phoenix::recognises(&record) => visit(phoenix::read(record)),
        _ if label_studio::recognises(&record) => visit(label_studio::read(record)),
        _ => visit(data_sets::read(record)),
    }
}

/// Takes the list of records out of a page of Langfuse's, Jaeger's or Phoenix's API, which is
/// `{"data": [...]}`, or out of promptfoo's report, which has `results`.
fn take_records(record: &mut Record) -> Option<Vec<Value>> {
    // A record with an `output` is one sample, even if it has a field called `data` or `results`.
    if record.contains_key("output") {
        return None;
    }
    let is_listed = |item: &Value| {
        item.as_object().is_some_and(|fields| {
            jaeger::recognises(fields)
                || phoenix::recognises(fields)
                || langfuse::recognises(fields)
        })
    };
    // Langfuse's pages have `meta`, by which an empty page is known too.
    let is_page =
        record.contains_key("meta") || is_listed(&record.get("data").unwrap_or(&Value::Null)[0]);
    if let Some(Value::Array(page)) = record.get_mut("data").filter(|_| is_page) {
        return Some(std::mem::take(page));
    }
    let report = record.get_mut("results")?;
    let results = if report.is_array() { report } else { report.get_mut("results")? };
    results[0].as_object().is_some_and(data_sets::is_promptfoo_result).then(|| list(results.take()))
}

/// Makes the entry of an OpenTelemetry span, which `read` converts from its tool's JSON.
fn otel(item: &Value, read: impl Fn(&Value) -> RawSpan, resource: Option<&Arc<Resource>>) -> Entry {
    match exceeds_limit([item]) {
        true => Entry::Nothing(NoJobCause::Invalid.into()),
        false => Entry::Span(conventions::read(read(item), resource).into()),
    }
}

/// Makes the entry of a log's record, which `read` converts into a span. Any fields of a job that
/// the record has beside the call, such as `expected`, are kept.
fn logged(record: Record, read: impl FnOnce(&Record) -> Span) -> Entry {
    if exceeds_limit(record.values()) {
        return Entry::Nothing(NoJobCause::Invalid.into());
    }
    let mut span = read(&record);
    for name in ["rubric", "variant", "expected", "context"] {
        span.own_fields.extend(mapping::find(&record, None, name).map(|it| (name.to_owned(), it)));
    }
    if let Some(tags @ Value::Object(_)) = mapping::find(&record, None, "tags") {
        span.tag_all(&tags);
    }
    Entry::Span(Span { source: record, ..span }.into())
}

/// Makes the entry of a record that has a job's fields, and tidies what other tools write
/// differently: tags as a list, empty lists, and `session_id`.
fn job(mut fields: Record, source: Option<Record>) -> Entry {
    if let Some(tags @ Value::Array(_)) = fields.get_mut("tags") {
        *tags = list_as_tags(tags).into();
    }
    // An empty list means a missing value, except in a job that Juror made of a trace. That job has
    // `steps`, and its empty `context` means that a search found nothing.
    for name in ["input", "context"] {
        if fields.get(name).is_some_and(|it| it.as_array().is_some_and(Vec::is_empty))
            && !fields.contains_key("steps")
        {
            fields.shift_remove(name);
        }
    }
    // A record that names its rubric was written as a job, so its `session_id` is left alone.
    if ["session", "rubric"].iter().all(|name| fields.get(*name).is_none_or(Value::is_null))
        && let Some(session) = field(&fields, "sessionid").and_then(id_or_name)
        && session.len() <= ID_BYTES
    {
        fields.insert("session".to_owned(), plain_id(session.trim()).into());
    }
    Entry::Job { fields, source }
}
