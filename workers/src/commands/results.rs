//! `juror results`.

use futures_util::TryStreamExt;
use juror_core::{RubricRef, Status};

use super::listing::Listing;
use crate::{
    config::Config,
    exit::Exit,
    store::{Filter, Store},
    terminal::{self, Format},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this rubric: NAME, or NAME@N for one version
    #[arg(long, short)]
    rubric: Option<RubricRef>,
    /// Only scored, error or skipped
    #[arg(long, value_parser = status)]
    status: Option<Status>,
    /// Only this job id
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Add each result's job, as `job`
    #[arg(long)]
    samples: bool,
}

fn status(text: &str) -> serde_json::Result<Status> {
    serde_json::from_value(text.into())
}

pub(super) async fn run(args: Args, config: Config, format: Format) -> anyhow::Result<Exit> {
    let Some(store) = Store::open_existing(&config.store).await? else {
        terminal::note(format_args!("No results: there is no store at {} yet.", config.store));
        return Ok(Exit::Done);
    };
    let mut results = std::pin::pin!(store.records.list(Filter {
        status: args.status,
        job_id: args.job,
        with_samples: args.samples,
        ..Filter::of(args.rubric.as_ref())
    }));
    let (mut listing, mut any) = (Listing::new(format), false);
    while let Some((result, job)) = results.try_next().await? {
        listing.add(&result, job.as_ref())?;
        any = true;
    }
    listing.flush()?;
    if !any {
        terminal::note("No results match.");
    }
    Ok(Exit::Done)
}
