//! `juror results`.

use std::io;

use futures_util::TryStreamExt;

use super::{filters::FilterFlags, listing::Listing};
use crate::{
    app::{
        App,
        results::{self, Request},
    },
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    model::Result,
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    filters: FilterFlags,
    /// Only scores, with the lowest for its scale first
    #[arg(long)]
    worst: bool,
    /// At most this many
    #[arg(long)]
    limit: Option<usize>,
    /// Add each result's job, as `job`
    #[arg(long)]
    samples: bool,
    /// Write CSV
    #[arg(long)]
    csv: bool,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args { filters, worst, limit, samples, csv } = args;
    let request = Request { filters: filters.into(), worst, limit, with_samples: samples };
    let Some(mut results) = results::list(app, request).await? else {
        terminal::note(format_args!("No results: there is no store at {} yet.", app.config.store));
        return Ok(Exit::Done);
    };
    let mut listing = if csv { Listing::csv(samples)? } else { Listing::new(format) };
    let mut is_empty = true;
    while let Some((result, job)) = results.try_next().await? {
        if is_unread(listing.add(&result, job.as_ref()))? {
            return Ok(Exit::Done);
        }
        is_empty = false;
    }
    is_unread(listing.flush())?;
    if is_empty {
        terminal::note("No results match.");
    }
    Ok(Exit::Done)
}

/// A reader that leaves, as `| head` does, has all that it wanted.
fn is_unread(written: io::Result<()>) -> io::Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(true),
        written => written.map(|()| false),
    }
}
