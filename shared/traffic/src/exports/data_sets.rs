//! Reads data sets that have a job's fields under other names: Ragas, DeepEval and promptfoo.

use juror_core::tags::NO_REPLY_TAG;
use serde_json::json;

use super::{Entry, conversations, job};
use crate::{
    NoJobCause,
    json::{Record, any_of, either, first, id_or_name, is_named, object, parsed},
    message,
    python::{is_unread_list, structured},
};

/// One tool's names for the fields of a job, in lower case and without underscores.
struct Format {
    /// The fields that a record must have to be in this format.
    required: &'static [&'static str],
    input: &'static [&'static str],
    output: &'static [&'static str],
    expected: &'static [&'static str],
    context: &'static [&'static str],
}

const FORMATS: [Format; 3] = [
    // Ragas
    Format {
        required: &["userinput", "response"],
        input: &["userinput"],
        output: &["response"],
        expected: &["reference"],
        context: &["retrievedcontexts"],
    },
    // Ragas before 0.2
    Format {
        required: &["question", "answer", "contexts"],
        input: &["question"],
        output: &["answer"],
        expected: &["groundtruth"],
        context: &["contexts"],
    },
    // DeepEval
    Format {
        required: &["actualoutput"],
        input: &["input"],
        output: &["actualoutput"],
        expected: &["expectedoutput"],
        context: &["retrievalcontext", "context"],
    },
];

/// Reads a row of a data set or a conversation. A record in no known format is taken for a job.
pub(super) fn read(record: Record) -> Entry {
    if record.contains_key("output") {
        return job(record, None);
    }
    if is_promptfoo_result(&record) {
        return promptfoo(record);
    }
    let has = |name: &&str| record.keys().any(|key| is_named(key, name));
    let format = FORMATS.iter().find(|format| format.required.iter().all(has));
    if let Some(format) = format
        && !either(&record, format.output).is_null()
    {
        return renamed(record, format);
    }
    let said = conversations::find(&record);
    if conversations::is_conversation(&said) {
        return conversations::read(record, &said);
    }
    match format {
        Some(format) => {
            let name = name_in(&record, format.output);
            Entry::Nothing(NoJobCause::NoContent.because(format!("its `{name}` is null or NaN")))
        }
        None if is_unread_list(&said) => unread_list(&record, &conversations::NAMES),
        None => job(record, None),
    }
}

/// Gives a record's fields the names that a job has. pandas may have written `context` as a Python
/// list, which is parsed.
fn renamed(record: Record, format: &Format) -> Entry {
    let names = [format.input, format.output, format.expected, format.context];
    let mut fields = record.clone();
    fields.retain(|key, _| !names.concat().iter().any(|name| is_named(key, name)));
    for (field, names) in ["input", "output", "expected", "context"].into_iter().zip(names) {
        let value = either(&record, names);
        let value = if field == "context" { structured(value) } else { value.clone() };
        if field == "context" && is_unread_list(&value) {
            return unread_list(&record, names);
        }
        fields.insert(field.to_owned(), value);
    }
    job(fields, Some(record))
}

/// The first of `names` that the record has, in the record's own spelling, for use in a message.
fn name_in<'a>(record: &'a Record, names: &[&str]) -> &'a str {
    names.iter().find_map(|name| record.keys().find(|key| is_named(key, name))).map_or("", |it| it)
}

/// Refuses a record whose list under one of `names` could not be parsed.
fn unread_list(record: &Record, names: &[&str]) -> Entry {
    Entry::Nothing(NoJobCause::Invalid.because(format!(
        "its `{}` is a list that is cut short or has Python objects in it; write it as JSON",
        name_in(record, names)
    )))
}

pub(super) fn is_promptfoo_result(record: &Record) -> bool {
    ["prompt", "provider", "success"].iter().all(|name| record.contains_key(*name))
        && (record.contains_key("vars") || record.contains_key("testCase"))
}

/// Reads one result of promptfoo. Its provider becomes the variant, and an error with no output
/// becomes a run with no reply.
fn promptfoo(record: Record) -> Entry {
    let get = |name| either(&record, &[name]);
    let vars = first([get("vars"), &get("testcase")["vars"]]);
    let provider = get("provider");
    let has_no_output = get("response")["output"].is_null();
    if has_no_output && first([&get("response")["error"], get("error")]).is_null() {
        return Entry::Nothing(NoJobCause::NoContent.because("it has no output, and no error"));
    }
    let mut fields = json!({
        "id": get("id"),
        "input": message::plain_input(&parsed(&get("prompt")["raw"])),
        "output": get("response")["output"],
        "expected": any_of(vars, &["expected", "reference"]),
        "context": vars["context"],
        "variant": id_or_name(&provider["label"]).or(id_or_name(&provider["id"])),
        "tags": {"prompt": get("promptidx")},
    });
    if has_no_output {
        fields["output"] = "".into();
        fields["tags"][NO_REPLY_TAG] = "the run ended in an error".into();
    }
    job(object(fields), Some(record))
}
