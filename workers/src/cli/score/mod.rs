//! `juror score`: the pipeline, fed from a file.

mod dry_run;
mod report;

use std::{path::PathBuf, sync::Arc};

use juror_core::Usd;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use self::report::{Finished, Summary};
use super::offline::{Offline, Options};
use crate::{
    catalog::{Catalog, Found},
    cli::{
        exit::Exit,
        flags::ReadFlags,
        terminal::{self, Format, Terminal},
    },
    config::Config,
    files::{JobFile, Line},
    model::{Error, JobState, Result},
    pipeline::{Outcome, Pipeline},
    store::Store,
};

/// Results are written in the file's order, so jobs run this far ahead of a slow one.
const JOBS_AHEAD: usize = 1024;
const BYTES_AHEAD: usize = 32 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Jobs or exported traffic, as JSON Lines, a JSON array or CSV; or - for standard input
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

pub(super) async fn run(args: Args, mut config: Config, format: Format) -> Result<Exit> {
    if args.dry_run {
        return dry_run::run(&args, &config, format).await;
    }
    let (catalog, chosen) = Catalog::of_files(&config.rubrics, args.rubric.as_deref())?;
    let mut file = JobFile::open(
        &args.file,
        chosen.as_ref().map(ToString::to_string),
        &args.reading.clone().into(),
        Arc::new(Terminal::default()),
    )?;
    let store = Store::open(&config.store).await?;
    let catalog = catalog.with_store(Some(&store));
    let found = match &chosen {
        Some(chosen) => Some(catalog.find(chosen).await?.map_err(Error::invalid)?),
        None => None,
    };
    let rubrics: Vec<_> = found.iter().map(Found::rubric).collect();
    let options = Options { max_usd: args.max_usd, afresh: args.no_cache, ..Options::default() };
    let Offline { pipeline, metrics, stop } =
        Offline::start(&mut config, &store, catalog, &rubrics, options).await?;

    let (in_order, finished) = mpsc::channel(JOBS_AHEAD.max(usize::from(config.concurrency) * 2));
    let (bar, stop_reading) = (terminal::progress_bar(file.bytes), stop.clone());
    let report =
        tokio::task::spawn_blocking(move || report::write(finished, format, &bar, &stop_reading));
    let read_all = feed(&mut file, pipeline, in_order, &stop).await;
    let summary: Summary = report.await.map_err(Error::unavailable)?;
    store.close().await;
    summary.conclude(read_all, metrics.judges.fenced_verdicts())
}

/// Starts a task for each line, and says whether it reached the end of the file.
async fn feed(
    file: &mut JobFile,
    pipeline: Arc<Pipeline>,
    in_order: mpsc::Sender<oneshot::Receiver<Finished>>,
    stop: &CancellationToken,
) -> Result<bool> {
    let (room, name) = (Arc::new(Semaphore::new(BYTES_AHEAD)), Arc::<str>::from(&*file.name));
    while let Some(line) = stop.run_until_cancelled(file.next()).await {
        let Some(line) = line? else { return Ok(true) };
        let room = room
            .clone()
            .acquire_many_owned(line.bytes.min(BYTES_AHEAD) as u32)
            .await
            .map_err(Error::unavailable)?;
        let (finish, finished) = oneshot::channel();
        in_order.send(finished).await.map_err(Error::unavailable)?;
        let (pipeline, name, stop) = (pipeline.clone(), name.clone(), stop.clone());
        tokio::spawn(async move {
            let mut state = JobState::start();
            let outcome = score_line(&pipeline, &line, &name, &mut state).await;
            // In a file, only what stops the whole run leaves a job for later.
            let first_to_stop = matches!(outcome, Outcome::Snooze { .. }) && !stop.is_cancelled();
            if first_to_stop {
                stop.cancel();
            }
            let (bytes, spent) = (line.bytes, state.cost_usd);
            let _ = finish.send(Finished {
                outcome,
                first_to_stop,
                line: line.number,
                spent,
                bytes,
                _room: room,
            });
        });
    }
    Ok(false)
}

async fn score_line(pipeline: &Pipeline, line: &Line, file: &str, state: &mut JobState) -> Outcome {
    let place = format!("{file}: line {}: ", line.number);
    match &line.job {
        Ok(job) => pipeline.score(job, &place, state).await,
        Err(invalid) => pipeline.reject(invalid, &place, &format!("{file}:{}", line.number)).await,
    }
}
