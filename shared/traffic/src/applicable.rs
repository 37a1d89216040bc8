//! Decides whether a rubric applies to the job of a trace or a session.

use juror_core::{
    Job, Rubric,
    tags::{NO_CONTEXT_TAG, NO_REPLY_TAG, SCOPE_TAG, UNJUDGED_TAG},
};

use super::{NoJob, NoJobCause};

/// The reason to pass over the job of a trace or a session, if it lacks a field that `rubric`
/// reads. This lets one rule cover, say, traces with and without a search.
///
/// Other jobs are never passed over here. A missing field in a job that someone wrote is a mistake
/// to report, and a run with no reply or a withdrawal must give a result for every rubric.
pub fn lacks_what_is_read(job: &Job, rubric: &Rubric) -> Option<NoJob> {
    let has_tag = |tag: &str| job.tags.contains_key(tag);
    if !has_tag(SCOPE_TAG) || has_tag(NO_REPLY_TAG) || has_tag(UNJUDGED_TAG) {
        return None;
    }
    let field = rubric.missing_field(job)?;
    let lack = format!("it has no `{field}`, which `{}` reads", rubric.name());
    Some(match job.tags.get(NO_CONTEXT_TAG).filter(|_| field == "context") {
        Some(why) => NoJobCause::NoContent.because(format!("{lack}: {why}")),
        None => NoJobCause::NotApplicable.because(lack),
    })
}
