//! Sends a file of jobs to the workers' queue, for `juror submit`.

use std::path::Path;

use juror_base::model::{Error, Result};
use juror_core::RubricRef;
use juror_engine::catalog::{self, is_rubric_file};
use juror_files::{JobFile, Line, ReadOptions};
use serde::Serialize;

use super::App;
use crate::broker::JobSender;

#[derive(Serialize)]
pub struct Submitted {
    pub submitted: u64,
    pub invalid: u64,
}

/// Submits the file's jobs. If `rubric` is given, it replaces the rubric that each job names.
pub async fn run(
    app: &App,
    file: &Path,
    reading: &ReadOptions,
    rubric: Option<String>,
) -> Result<Submitted> {
    if let Some(rubric) = &rubric {
        if is_rubric_file(Path::new(rubric)) {
            return Err(Error::invalid(format!(
                "workers cannot read {rubric}; run `juror rubric publish` on it, and pass NAME@N"
            )));
        }
        rubric.parse::<RubricRef>().map_err(Error::invalid)?;
    }
    let mut file =
        JobFile::open_with_config(&app.config, file, rubric, reading, app.observer.clone())?;
    let mut sender = JobSender::open(&app.config.broker).await?;
    if !sender.has_workers().await? {
        app.note("No worker takes jobs from this queue now, so they will wait there.");
    }
    let sent = send_all(app, &mut file, &mut sender).await;
    let submitted = sender.confirmed;
    let invalid = sent.map_err(|error| {
        error.context(format!(
            "only {submitted} jobs are confirmed (it is safe to submit the file again)"
        ))
    })?;
    Ok(Submitted { submitted, invalid })
}

/// Sends every valid job, and returns how many lines were not valid.
async fn send_all(app: &App, file: &mut JobFile, sender: &mut JobSender) -> Result<u64> {
    app.observer.begin(file.bytes);
    let mut invalid = 0;
    while let Some(line) = file.next().await? {
        match message(&line) {
            Ok(message) => sender.send(message.as_bytes()).await?,
            Err(why) => {
                app.note(format_args!("{}: line {}: {why}", file.name, line.number));
                invalid += 1;
            }
        }
        app.observer.advance(line.bytes as u64, &|| format!("{} jobs", sender.confirmed));
    }
    sender.finish().await?;
    app.observer.end();
    Ok(invalid)
}

/// Encodes a line's job with the id that reading gave it. Equal lines without an id have different
/// ids by then, so each is scored, just as `juror score` would score it.
fn message(line: &Line) -> Result<String, String> {
    let job = line.job.as_ref().map_err(ToString::to_string)?;
    catalog::message(job)
}
