//! `juror submit`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use juror_core::RubricRef;
use serde::Serialize;

use crate::{
    broker::JobSender,
    catalog::{self, is_rubric_file},
    cli::{
        exit::Exit,
        flags::ReadFlags,
        terminal::{self, Format, Terminal},
    },
    config::Config,
    files::{JobFile, Line},
    model::{Error, Result, counted},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Jobs or exported traffic, as JSON Lines, a JSON array or CSV; or - for standard input
    file: PathBuf,
    #[command(flatten)]
    reading: ReadFlags,
    /// Score every job with this rubric: NAME or NAME@N
    #[arg(long, short)]
    rubric: Option<String>,
}

#[derive(Serialize)]
struct Submitted {
    submitted: u64,
    invalid: u64,
}

pub(super) async fn run(args: Args, config: Config, format: Format) -> Result<Exit> {
    if let Some(rubric) = &args.rubric {
        if is_rubric_file(Path::new(rubric)) {
            return Err(Error::invalid(format!(
                "workers cannot read {rubric}; run `juror rubric publish` on it, and pass NAME@N"
            )));
        }
        rubric.parse::<RubricRef>().map_err(Error::invalid)?;
    }
    let mut file = JobFile::open(
        &args.file,
        args.rubric,
        &args.reading.clone().into(),
        Arc::new(Terminal::default()),
    )?;
    let mut sender = JobSender::open(&config.broker).await?;
    if !sender.has_workers().await? {
        terminal::note("No worker takes jobs from this queue now, so they will wait there.");
    }
    let sent = send_all(&mut file, &mut sender).await;
    let submitted = sender.confirmed;
    let invalid = sent.with_context(|| {
        format!("only {submitted} jobs are confirmed (it is safe to submit the file again)")
    })?;
    format.print(&Submitted { submitted, invalid }, |_| {
        format!("{} submitted, {} left out", counted(submitted, "job"), counted(invalid, "line"))
    })?;
    Ok(if invalid > 0 { Exit::Incomplete } else { Exit::Done })
}

/// Returns how many lines were not jobs.
async fn send_all(file: &mut JobFile, sender: &mut JobSender) -> Result<u64> {
    let (bar, mut invalid) = (terminal::progress_bar(file.bytes), 0);
    while let Some(line) = file.next().await? {
        match message(&line) {
            Ok(message) => sender.send(message.as_bytes()).await?,
            Err(why) => {
                terminal::note(format_args!("{}: line {}: {why}", file.name, line.number));
                invalid += 1;
            }
        }
        bar.inc(line.bytes as u64);
        bar.set_message(format!("{} jobs", sender.confirmed));
    }
    sender.finish().await?;
    bar.finish_and_clear();
    Ok(invalid)
}

/// The message carries the job's id, so that repeats of a line each count on the queue too.
fn message(line: &Line) -> Result<String, String> {
    let job = line.job.as_ref().map_err(ToString::to_string)?;
    catalog::message(job)
}
