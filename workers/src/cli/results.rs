//! `juror results`.

use std::io;

use futures_util::TryStreamExt;

use super::{filters::Filters, listing::Listing};
use crate::{
    analysis::ResultSource,
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    config::Config,
    model::Result,
    store::Store,
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    filters: Filters,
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

pub(super) async fn run(args: Args, config: Config, format: Format) -> Result<Exit> {
    let Some(store) = Store::open_existing(&config.store).await? else {
        terminal::note(format_args!("No results: there is no store at {} yet.", config.store));
        return Ok(Exit::Done);
    };
    let mut listing = if args.csv { Listing::csv(args.samples)? } else { Listing::new(format) };
    let (limit, mut listed) = (args.limit.unwrap_or(usize::MAX), 0);
    if args.worst {
        for id in worst_first(&store, &args).await?.iter().take(limit) {
            let Some(result) = store.records.result(id).await? else { continue };
            let job = if args.samples { store.records.job_of(id).await? } else { None };
            if is_unread(listing.add(&result, job.as_ref()))? {
                return Ok(Exit::Done);
            }
            listed += 1;
        }
    } else {
        let mut results = store.records.list(args.filters.in_store(args.samples));
        while listed < limit
            && let Some((result, job)) = results.try_next().await?
        {
            if args.filters.matches(&result) {
                if is_unread(listing.add(&result, job.as_ref()))? {
                    return Ok(Exit::Done);
                }
                listed += 1;
            }
        }
    }
    is_unread(listing.flush())?;
    if listed == 0 {
        terminal::note("No results match.");
    }
    Ok(Exit::Done)
}

/// Only their ids, so that sorting a large store takes little memory.
async fn worst_first(store: &Store, args: &Args) -> Result<Vec<String>> {
    let (source, mut ranked) = (ResultSource::of(Some(store.clone())).await?, Vec::new());
    let mut results = store.records.list(args.filters.in_store(false));
    while let Some((result, _)) = results.try_next().await? {
        if let Some(score) = result.score.filter(|_| args.filters.matches(&result)) {
            let share = source
                .meaning(&result.rubric)
                .map_or(score, |meaning| meaning.scale.normalise(score));
            ranked.push((share.0, result.id));
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(ranked.into_iter().map(|(_, id)| id).collect())
}

/// A reader that leaves, as `| head` does, has all that it wanted.
fn is_unread(written: io::Result<()>) -> io::Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(true),
        written => written.map(|()| false),
    }
}
