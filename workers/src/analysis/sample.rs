//! Scored samples, cut down for a reader.

use juror_core::{Score, limits::clip};
use serde::Serialize;
use serde_json::Value;

use crate::model::ResultView;

const SHOWN_BYTES: usize = 1000;

/// A scored sample, to show to a reader.
#[derive(Serialize)]
pub struct Sample {
    pub job_id: String,
    pub score: Score,
    pub reason: String,
    /// The start of each.
    pub input: Option<String>,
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

/// The start of one of a job's fields.
pub fn excerpt(job: &Value, field: &str) -> Option<String> {
    let value = job.get(field)?;
    Some(clip(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), SHOWN_BYTES))
}
