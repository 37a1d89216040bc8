//! `juror results`.

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
};

use futures_util::TryStreamExt;
use juror_base::model::{Error, Result};
use juror_store::{Cursor, ResultQuery};

use super::{filters::FilterFlags, listing::Listing};
use crate::{
    app::{
        App,
        export::ParquetWriter,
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
    /// Write Parquet to this file, or to standard output
    #[arg(long, value_name = "FILE", conflicts_with = "csv", num_args = 0..=1, default_missing_value = "-")]
    parquet: Option<PathBuf>,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args { filters, worst, limit, after, replaced, samples, csv, parquet } = args;
    let request = Request {
        query: ResultQuery { after, with_replaced: replaced, ..filters.into() },
        worst,
        limit,
        with_samples: samples,
    };
    let query = request.query.clone();
    let Some(mut results) = results::list(app, request).await? else {
        terminal::note(format_args!("No results: there is no store at {} yet.", app.config.store));
        return Ok(Exit::Done);
    };
    let mut listing = if csv { Listing::csv(samples)? } else { Listing::new(format) };
    let mut table = parquet.map(|path| open_parquet(&path, samples)).transpose()?;
    let mut count = 0;
    let mut last = None;
    while let Some(Listed { result, job, cursor }) = results.try_next().await? {
        let job = job.map(|job| job.parse()).transpose().map_err(io::Error::from)?;
        let written = match &mut table {
            Some(table) => table.add(&result, job.as_ref()),
            None => listing.add(&result, job.as_ref()),
        };
        if has_reader_left(written)? {
            return Ok(Exit::Done);
        }
        count += 1;
        last = Some(cursor);
    }
    has_reader_left(table.map_or_else(|| listing.flush(), ParquetWriter::finish))?;
    match last {
        None => match results::why_nothing_matches(app, &query).await? {
            Some(why) => terminal::note(format_args!("No results match: {why}.")),
            None => terminal::note("No results match."),
        },
        Some(last) if limit == Some(count) && !worst => {
            terminal::note(format_args!("For the next page, add --after {last}"))
        }
        Some(_) => {}
    }
    Ok(Exit::Done)
}

fn open_parquet(path: &Path, with_samples: bool) -> Result<ParquetWriter<Box<dyn Write + Send>>> {
    let into: Box<dyn Write + Send> = match path == Path::new("-") {
        true if io::stdout().is_terminal() => {
            return Err(Error::invalid(
                "Parquet is not text; name a file, as in --parquet results.parquet",
            ));
        }
        true => Box::new(terminal::Stdout),
        false => {
            let file =
                File::create(path).map_err(|it| Error::invalid(it).context(path.display()))?;
            Box::new(BufWriter::new(file))
        }
    };
    Ok(ParquetWriter::new(into, with_samples)?)
}

/// Whether a write failed because the reader has closed the pipe, as `| head` does. That is no
/// error, since the reader has all that it wanted.
fn has_reader_left(written: io::Result<()>) -> io::Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(true),
        written => written.map(|()| false),
    }
}
