//! `juror results`.

use std::io;

use futures_util::TryStreamExt;
use juror_base::model::Result;
use juror_store::{Cursor, ResultQuery};

use super::{filters::FilterFlags, listing::Listing};
use crate::{
    app::{
        App,
        results::{self, Listed, Request},
    },
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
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
    /// Go on from the cursor at which an earlier --limit stopped
    #[arg(long, value_name = "CURSOR", conflicts_with = "worst")]
    after: Option<Cursor>,
    /// Also those whose place a later result for the same trace or session has taken
    #[arg(long)]
    replaced: bool,
    /// Add each result's job, as `job`
    #[arg(long)]
    samples: bool,
    /// Write CSV
    #[arg(long)]
    csv: bool,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args { filters, worst, limit, after, replaced, samples, csv } = args;
    let request = Request {
        query: ResultQuery { after, with_replaced: replaced, ..filters.into() },
        worst,
        limit,
        with_samples: samples,
    };
    let Some(mut results) = results::list(app, request).await? else {
        terminal::note(format_args!("No results: there is no store at {} yet.", app.config.store));
        return Ok(Exit::Done);
    };
    let mut listing = if csv { Listing::csv(samples)? } else { Listing::new(format) };
    let mut count = 0;
    let mut last = None;
    while let Some(Listed { result, job, cursor }) = results.try_next().await? {
        let job = job.map(|job| job.parse()).transpose().map_err(io::Error::from)?;
        if has_reader_left(listing.add(&result, job.as_ref()))? {
            return Ok(Exit::Done);
        }
        count += 1;
        last = Some(cursor);
    }
    has_reader_left(listing.flush())?;
    match last {
        None => terminal::note("No results match."),
        Some(last) if limit == Some(count) && !worst => {
            terminal::note(format_args!("For the next page, add --after {last}"))
        }
        Some(_) => {}
    }
    Ok(Exit::Done)
}

/// Whether a write failed because the reader has closed the pipe, as `| head` does. That is no
/// error, since the reader has all that it wanted.
fn has_reader_left(written: io::Result<()>) -> io::Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(true),
        written => written.map(|()| false),
    }
}
