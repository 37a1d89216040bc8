//! Scored samples as a report shows them, with long texts clipped.

use juror_base::model::ResultView;
use juror_core::{Score, as_text, limits::clip};
use serde::Serialize;
use serde_json::Value;

/// How much of a sample's input or output a report shows.
const SHOWN_BYTES: usize = 1000;

/// A scored sample, to show to a reader.
#[derive(Serialize)]
pub struct Sample {
    pub job_id: String,
    pub score: Score,
    pub reason: String,
    /// The start of the job's input, if the job was stored.
    pub input: Option<String>,
    /// The start of the job's output, if the job was stored.
    pub output: Option<String>,
}

impl Sample {
    pub(super) fn of(result: ResultView) -> Self {
        let field = |name| excerpt(result.job.as_ref()?, name);
        Self {
            input: field("input"),
            output: field("output"),
            score: Score(result.score().unwrap_or_default()),
            reason: result.reason.unwrap_or_default(),
            job_id: result.job_id,
        }
    }
}

/// The start of one of a job's fields. A field that is not a string is shown as JSON.
pub fn excerpt(job: &Value, field: &str) -> Option<String> {
    let value = job.get(field)?;
    Some(clip(&as_text(value), SHOWN_BYTES))
}
