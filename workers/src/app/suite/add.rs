//! Turns a stored sample into a case of a suite, for `juror suite add`.

use std::{collections::BTreeMap, path::Path};

use futures_util::TryStreamExt;
use juror_base::{
    config::read_text,
    model::{Error, Result},
};
use juror_core::{
    RubricRef,
    limits::clip,
    suite::{Case, add_case},
};
use juror_files::write_text;
use juror_store::ResultQuery;

use super::in_file;
use crate::app::App;

/// Makes a case named `id` from the job's latest sample, with the rubrics that scored that sample.
pub async fn case_of(app: &App, job_id: &str, id: &str) -> Result<Case> {
    let none = || {
        Error::not_found(format!(
            "{} has no scored sample for the job `{job_id}`",
            app.config.store
        ))
    };
    let store = app.existing_store().await?.ok_or_else(none)?;
    let mut results: Vec<_> =
        store.records.list(ResultQuery::of_job(job_id), true).try_collect().await?;
    results.retain(|(result, job)| job.is_some() && result.rubric.version.is_some());
    let (latest, job) = results.last().ok_or_else(none)?;
    let of_sample =
        results.iter().map(|(result, _)| result).filter(|result| result.sample == latest.sample);

    // Name each rubric without a version, so that the case follows the live one. A rubric that has
    // only drafts has to be named with the version that scored last.
    let used =
        of_sample.clone().filter_map(|it| Some((it.rubric.name.clone()?, it.rubric.version)));
    let mut rubrics = Vec::new();
    for (name, version) in used.collect::<BTreeMap<_, _>>() {
        for version in [None, version] {
            let reference = RubricRef { name: name.clone(), version };
            if let Some(stored) = store.rubrics.find(&reference).await? {
                rubrics.push((reference.to_string(), stored.rubric));
                break;
            }
        }
    }
    let scores = of_sample.filter_map(|result| {
        let reason = clip(result.reason.as_ref()?, 200);
        Some(format!(" {} gave {}: {reason}", result.rubric, result.score?))
    });
    let description = format!("From the job {job_id}.{}", scores.collect::<String>());
    let job = job.as_ref().ok_or_else(none)?;
    let names = rubrics.iter().map(|(name, _)| name.clone()).collect();
    let case =
        Case::of_job(id, &with_plain_messages(job), names, description).map_err(Error::invalid)?;

    // A case has fewer fields than a job can have, so check that each rubric can still read it.
    for (name, rubric) in rubrics {
        let unfit =
            |why| Error::invalid(format!("a case cannot hold all that `{name}` reads: {why}"));
        rubric.evaluate(&case.job("A reply.")).map_err(unfit)?;
    }
    Ok(case)
}

/// Appends `case` to the suite at `path`, which need not exist yet.
pub fn add(path: &Path, case: &Case) -> Result<()> {
    let source = if path.exists() { read_text(path)? } else { String::new() };
    write_text(path, &add_case(&source, case).map_err(in_file(path))?)
}

/// A case holds messages only as text, while a job has them as its application sent them.
fn with_plain_messages(job: &serde_json::Value) -> serde_json::Value {
    let mut job = job.clone();
    if job["input"][0].get("role").is_some() {
        job["input"] = juror_traffic::plain_input(&job["input"]);
    }
    job
}
