//! Turns a stored sample into a case.

use std::{collections::BTreeMap, path::Path};

use futures_util::TryStreamExt;
use juror_core::{
    RubricRef,
    limits::clip,
    suite::{Case, add_case},
};

use super::in_file;
use crate::{
    app::App,
    config::read_text,
    files::write_text,
    model::{Error, Result},
    store::ResultQuery,
};

/// The job's latest sample, as a case with this `id`.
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

    // A rubric that has only drafts is named with the version that scored last.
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
    let scores = of_sample.filter_map(|it| {
        Some(format!(" {} gave {}: {}", it.rubric, it.score?, clip(it.reason.as_ref()?, 200)))
    });
    let description = format!("From the job {job_id}.{}", scores.collect::<String>());
    let job = job.as_ref().ok_or_else(none)?;
    let names = rubrics.iter().map(|(name, _)| name.clone()).collect();
    let case = Case::of_job(id, job, names, description).map_err(Error::invalid)?;
    for (name, rubric) in rubrics {
        let unfit =
            |why| Error::invalid(format!("a case cannot hold all that `{name}` reads: {why}"));
        rubric.evaluate(&case.job("A reply.")).map_err(unfit)?;
    }
    Ok(case)
}

/// The suite need not exist yet.
pub fn add(path: &Path, case: &Case) -> Result<()> {
    let source = if path.exists() { read_text(path)? } else { String::new() };
    write_text(path, &add_case(&source, case).map_err(in_file(path))?)
}
