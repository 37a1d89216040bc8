//! Reads Juror's own results, as `juror results --samples` writes them.

use serde_json::Value;

use super::Entry;
use crate::{NoJobCause, json::Record};

pub(super) fn recognises(record: &Record) -> bool {
    ["job_id", "status", "finished_at"].iter().all(|name| record.contains_key(*name))
        && record.get("rubric").is_some_and(Value::is_object)
        && !record.contains_key("output")
}

/// Returns the result's job exactly as it was stored, so that it counts as the same sample.
pub(super) fn read(record: Record) -> Entry {
    match record.get("job") {
        Some(Value::Object(job)) => {
            // A mapping may name a field of the result, of the job, or of `job` by its path.
            let job = job.clone();
            let source = record.into_iter().chain(job.clone()).collect();
            Entry::Job { fields: job, source: Some(source) }
        }
        _ => Entry::Nothing(NoJobCause::NoContent.because(
            "it is a result without its sample; `juror results --samples` adds those that are kept",
        )),
    }
}
