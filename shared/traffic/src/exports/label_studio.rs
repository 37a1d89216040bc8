//! Reads Label Studio's JSON export. A task has its sample in `data`, and people's labels in
//! `annotations`.

use serde_json::{Map, Value};

use super::{Entry, data_sets};
use crate::json::{Record, any_of, either, first, id_or_name, items, object};

pub(super) fn recognises(record: &Record) -> bool {
    either(record, &["data"]).is_object() && either(record, &["annotations"]).is_array()
}

/// The id that the task's sample came with, or else the task's own id.
fn id(record: &Record) -> &Value {
    first([any_of(either(record, &["data"]), &["jobid", "id"]), either(record, &["id"])])
}

/// Reads the task's sample as a job. If the sample has no output, the whole task is returned, so
/// that the user's mapping can reach into it.
pub(super) fn read(record: Record) -> Entry {
    let mut fields = object(either(&record, &["data"]).clone());
    fields.insert("id".to_owned(), id(&record).clone());
    match data_sets::read(fields) {
        Entry::Job { fields, source: None } if !fields.contains_key("output") => {
            Entry::Job { fields: record, source: None }
        }
        Entry::Job { fields, .. } => Entry::Job { fields, source: Some(record) },
        other => other,
    }
}

/// The labels that people gave to one task.
pub struct Task {
    pub job_id: Option<String>,
    pub answers: Vec<Answer>,
}

/// One annotator's answer to one question.
pub struct Answer {
    /// A choice, a rating or a number. It is `None` if the annotator skipped the task.
    pub value: Option<Value>,
    /// The name of the control in the labelling form.
    pub question: Option<String>,
    /// The annotator's email address or id.
    pub by: Option<String>,
}

/// Reads the labels of a Label Studio task, or returns `None` if `record` is no such task.
pub fn labels(record: &Map<String, Value>) -> Option<Task> {
    let answers = items(either(record, &["annotations"])).iter().flat_map(answers);
    recognises(record).then(|| Task { job_id: id_or_name(id(record)), answers: answers.collect() })
}

fn answers(annotation: &Value) -> Vec<Answer> {
    // The annotator is an id, or an object in a fuller export.
    let annotator = &annotation["completed_by"];
    let by = [&annotator["email"], &annotator["id"], annotator].into_iter().find_map(id_or_name);
    if annotation["was_cancelled"] == true {
        return vec![Answer { value: None, question: None, by }];
    }
    let mut answers = Vec::new();
    for result in items(&annotation["result"]) {
        let number = any_of(&result["value"], &["rating", "number"]);
        let values = items(&result["value"]["choices"]).iter().chain([number]);
        answers.extend(values.filter(|value| !value.is_null()).map(|value| Answer {
            value: Some(value.clone()),
            question: id_or_name(&result["from_name"]),
            by: by.clone(),
        }));
    }
    answers
}
