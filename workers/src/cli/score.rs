//! The flags, summary and exit status of `juror score`.

use std::{
    io::{BufWriter, Write},
    path::PathBuf,
};

use juror_base::model::{Result, counted};
use juror_core::{CauseKind, Usd, limits::clip};

use super::{
    exit::Exit,
    flags::ReadFlags,
    listing::Listing,
    terminal::{self, Format},
};
use crate::app::{
    App,
    score::{
        self, Request, Scored,
        dry_run::{self, Plan, Planned},
    },
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Jobs or exported traffic, as JSON, CSV, xlsx, Parquet or OTLP; or - for standard input
    file: PathBuf,
    #[command(flatten)]
    reading: ReadFlags,
    /// Score every job with this rubric: NAME, NAME@N or a rubric file
    #[arg(long, short)]
    rubric: Option<String>,
    /// A budget for this run, on top of any in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Show each prompt and its worst-case cost, and call and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Ask the judge afresh, and store new results beside the old
    #[arg(long)]
    no_cache: bool,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args { file, reading, rubric, max_usd, dry_run, no_cache } = args;
    let request = Request { file, reading: reading.into(), rubric, max_usd, no_cache, lane: None };
    if dry_run {
        return plan(app, &request, format).await;
    }
    let run = score::run(app, &request, Listing::new(format)).await?;
    sum_up(&run);
    if let Some(error) = run.read_error {
        return Err(error);
    }
    if !run.is_complete {
        let why = run.stopped_by.map(|why| format!(": {why}")).unwrap_or_default();
        terminal::note(format_args!(
            "error: stopped before the end{why}\nRun it again to go on. What is scored costs nothing more."
        ));
        return Ok(Exit::Incomplete);
    }
    if run.has_met(CauseKind::NotConfigured) {
        return Ok(Exit::BadInput);
    }
    if run.scored + run.errors + run.skipped == 0 {
        terminal::note("error: the file gave no job, so nothing was scored");
    }
    Ok(Exit::incomplete_if(run.errors + run.left_to_score > 0 || run.scored + run.no_reply == 0))
}

/// Writes the totals, and the first cause of each kind, to standard error.
fn sum_up(run: &Scored) {
    let &Scored { scored, errors, skipped, cache_hits, spent, fenced_verdicts, .. } = run;
    let errors = counted(errors, "error");
    let cache_hits = counted(cache_hits, "cache hit");
    let fenced = match fenced_verdicts {
        0 => String::new(),
        count => format!(", {} in a code fence", counted(count, "verdict")),
    };
    terminal::note(format_args!(
        "{scored} scored, {errors}, {skipped} skipped, {cache_hits}, {spent} spent{fenced}"
    ));
    if run.no_reply > 0 {
        terminal::note(format_args!("{} gave the user no reply", counted(run.no_reply, "run")));
    }
    for cause in &run.causes {
        terminal::note(format_args!(
            "first {}: {}",
            cause.kind.as_str(),
            clip(&cause.message, 400)
        ));
    }
}

/// Prints each line's plan and the totals, for `--dry-run`.
async fn plan(app: &App, request: &Request, format: Format) -> Result<Exit> {
    let mut output = BufWriter::new(terminal::Stdout);
    let show = |planned: &Planned| writeln!(output, "{}", format.item(planned, describe)?);
    let Plan { jobs, failing, calls, worst_case_usd } = dry_run::run(app, request, show).await?;
    output.flush()?;
    let is_incomplete = failing > 0 || jobs == 0;
    let jobs = counted(jobs, "job");
    let calls = counted(calls, "judge call");
    terminal::note(format_args!(
        "{jobs}, {failing} that would fail, {calls}. Worst case {worst_case_usd}, with one \
         attempt each and nothing cached. Nothing was sent."
    ));
    Ok(Exit::incomplete_if(is_incomplete))
}

fn describe(planned: &Planned) -> String {
    let mut text = format!("=== line {}", planned.line);
    text.extend(planned.job_id.iter().map(|id| format!(", job {id}")));
    text.extend(planned.worst_case_usd.map(|usd| format!(", at most {usd}")));
    text.extend(planned.rendered.iter().map(|rendered| format!("\n{rendered}")));
    text.extend(planned.cause.iter().map(|cause| format!("\nwould fail: {cause}")));
    text.extend(planned.no_reply.iter().map(|why| format!("\nno reply, so no call: {why}")));
    text + "\n"
}
