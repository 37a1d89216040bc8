//! The flags and the summary of `juror backfill` and `juror retry`.

use jiff::Timestamp;
use juror_base::model::{Result, counted, moment};
use juror_core::{RubricRef, Usd};

use super::{
    exit::Exit,
    filters::FilterFlags,
    terminal::{self, Format},
};
use crate::app::{App, backfill, rescoring::Rescored, retry};

#[derive(clap::Args)]
pub(super) struct BackfillArgs {
    /// NAME@N
    rubric: RubricRef,
    /// Take the stored samples of this rubric [default: its own, or those of the rubric that it follows]
    #[arg(long, value_name = "RUBRIC")]
    from: Option<RubricRef>,
    /// Samples from this time on: 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Samples before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// A budget for this run. Required, unless the config has one for the offline lane
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Also try the samples again that the judge gave no valid verdict on
    #[arg(long)]
    retry_errors: bool,
    /// Also send all of the version's scores in that time to this sink of the config
    #[arg(long = "sink", value_name = "NAME")]
    sinks: Vec<String>,
    /// Show the cost, and stop there
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct RetryArgs {
    #[command(flatten)]
    filters: FilterFlags,
    /// At most this many, oldest first
    #[arg(long)]
    limit: Option<usize>,
    /// A budget for this run, on top of those in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Show the cost, and stop there
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn backfill(args: BackfillArgs, app: &App, format: Format) -> Result<Exit> {
    let BackfillArgs { rubric, from, since, until, max_usd, retry_errors, sinks, dry_run } = args;
    let request =
        backfill::Request { rubric, from, since, until, max_usd, retry_errors, sinks, dry_run };
    print(&backfill::run(app, request).await?, format)
}

pub(super) async fn retry(args: RetryArgs, app: &App, format: Format) -> Result<Exit> {
    let RetryArgs { filters, limit, max_usd, dry_run } = args;
    let request = retry::Request { query: filters.into(), limit, max_usd, dry_run };
    print(&retry::run(app, request).await?, format)
}

fn print(rescored: &Rescored, format: Format) -> Result<Exit> {
    format.print(rescored, |Rescored { scored, errors, spent_usd, sent, .. }| {
        let sent = sent.map(|sent| format!(", {sent} queued for sinks")).unwrap_or_default();
        format!("{scored} scored, {}, {spent_usd} spent{sent}", counted(*errors, "error"))
    })?;
    if let Some(why) = &rescored.stopped_by {
        terminal::note(format_args!(
            "error: stopped before the end: {why}\nRun it again to go on."
        ));
    }
    Ok(Exit::incomplete_if(rescored.errors > 0 || rescored.stopped_by.is_some()))
}
