//! The columns of a table of results.

use juror_core::{CauseKind, JobResult};
use juror_files::{OTHER_FIELDS, has_its_own_column};
use serde_json::{Map, Value, json};

/// A column's name, the JSON pointer to its value in a result, and the kind of that value.
pub(super) type Column = (&'static str, &'static str, Kind);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Text, or else JSON as text.
    Text,
    Number,
    Count,
    Flag,
    Time,
}

/// The columns before the sample's.
const FIRST_COLUMNS: [Column; 19] = [
    ("id", "/id", Kind::Text),
    ("job_id", "/job_id", Kind::Text),
    ("rubric", "/rubric/name", Kind::Text),
    ("version", "/rubric/version", Kind::Count),
    ("digest", "/rubric/digest", Kind::Text),
    ("lane", "/lane", Kind::Text),
    ("variant", "/variant", Kind::Text),
    ("status", "/status", Kind::Text),
    ("score", "/score", Kind::Number),
    ("reason", "/reason", Kind::Text),
    ("cause", "/cause/kind", Kind::Text),
    ("message", "/cause/message", Kind::Text),
    ("model", "/model", Kind::Text),
    ("cost_usd", "/cost_usd", Kind::Number),
    ("sample_rate", "/sample_rate", Kind::Number),
    ("session", "/session", Kind::Text),
    ("tags", "/tags", Kind::Text),
    ("timestamp", "/timestamp", Kind::Time),
    ("received_at", "/received_at", Kind::Time),
];
const SAMPLE_COLUMNS: [Column; 3] = [
    ("input", "/input", Kind::Text),
    ("output", "/output", Kind::Text),
    (OTHER_FIELDS, "/other_fields", Kind::Text),
];
/// The columns after the sample's. Add new ones at the end, so that none moves. The name `label` is
/// left free for a person's label.
const LAST_COLUMNS: [Column; 24] = [
    ("judge_label", "/label", Kind::Text),
    ("no_reply", "/no_reply", Kind::Flag),
    ("cut", "/cut", Kind::Flag),
    ("backfills_live", "/backfills_live", Kind::Flag),
    ("flipped", "/flipped", Kind::Flag),
    ("escalated", "/escalated", Kind::Flag),
    ("audit_agreed", "/audit_agreed", Kind::Flag),
    ("audit_refused", "/audit_refused", Kind::Flag),
    ("fallback", "/fallback", Kind::Flag),
    ("votes", "/votes", Kind::Text),
    ("failed_jurors", "/failed_jurors", Kind::Text),
    ("parts", "/parts", Kind::Text),
    ("reply_models", "/reply_models", Kind::Text),
    ("judge_settings", "/judge_settings", Kind::Text),
    ("raw_reply", "/raw_reply", Kind::Text),
    ("cached", "/cached", Kind::Flag),
    ("attempts", "/attempts", Kind::Count),
    ("input_tokens", "/usage/input_tokens", Kind::Count),
    ("output_tokens", "/usage/output_tokens", Kind::Count),
    ("cache_read_tokens", "/usage/cache_read_tokens", Kind::Count),
    ("cache_write_tokens", "/usage/cache_write_tokens", Kind::Count),
    ("sampled_by_session", "/sampled_by_session", Kind::Flag),
    ("sample", "/sample", Kind::Text),
    ("finished_at", "/finished_at", Kind::Time),
];

pub(super) fn all(with_samples: bool) -> impl Iterator<Item = Column> {
    let of_sample = SAMPLE_COLUMNS.into_iter().filter(move |_| with_samples);
    FIRST_COLUMNS.into_iter().chain(of_sample).chain(LAST_COLUMNS)
}

/// Returns a result's value in each column, which is null where it has none.
pub(super) fn values(result: &JobResult, job: Option<&Value>, with_samples: bool) -> Vec<Value> {
    let mut values = json!(result);
    // A result's JSON leaves out a flag that is false, but a column is easier to filter with both
    // values.
    values["no_reply"] =
        result.cause.as_ref().is_some_and(|it| it.kind == CauseKind::NoReply).into();
    values["cut"] = result.cut.into();
    values["fallback"] = result.fallback.into();
    values["sampled_by_session"] = result.sampled_by_session.into();
    if let Some(Value::Object(job)) = job {
        for name in ["input", "output"] {
            values[name] = job.get(name).cloned().unwrap_or_default();
        }
        let others = job.iter().filter(|(name, value)| !has_its_own_column(name, value));
        let others: Map<_, _> = others.map(|(name, value)| (name.clone(), value.clone())).collect();
        values[OTHER_FIELDS] = others.into();
    }
    let take = |(_, pointer, _)| values.pointer_mut(pointer).map(Value::take).unwrap_or_default();
    all(with_samples).map(take).collect()
}
