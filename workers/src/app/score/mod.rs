//! Scores the jobs of a file, for `juror score`.

pub mod dry_run;
mod output;

use std::{path::PathBuf, sync::Arc};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use juror_base::model::{JobState, Origin, Priority, Result};
use juror_core::{JobResult, Lane, Rubric, RubricRef, Usd, size};
use juror_engine::{
    catalog::Catalog,
    pipeline::Pipeline,
    run::{Done, Order, Work},
};
use juror_files::{JobFile, Line, ReadOptions};

use self::output::Output;
pub use self::output::{ResultWriter, Scored};
use super::{App, offline};

pub struct Request {
    /// The path `-` means standard input.
    pub file: PathBuf,
    pub reading: ReadOptions,
    /// The rubric to use in place of each job's own: `NAME`, `NAME@N` or a rubric file.
    pub rubric: Option<String>,
    /// A budget for this run, on top of any in the config.
    pub max_usd: Option<Usd>,
    pub no_cache: bool,
    /// The lane of the results, if not that of files. The demo passes its traffic off as live.
    pub lane: Option<Lane>,
}

impl Request {
    fn open(&self, app: &App, rubric: Option<&RubricRef>) -> Result<JobFile> {
        let rubric = rubric.map(ToString::to_string);
        JobFile::open_with_config(
            &app.config,
            &self.file,
            rubric,
            &self.reading,
            app.observer.clone(),
        )
    }
}

/// Scores the file, and gives `writer` the results in the file's order. If the writer fails, the
/// run stops, so that nothing is spent on results that nobody will see.
pub async fn run(app: &App, request: &Request, writer: impl ResultWriter) -> Result<Scored> {
    // Open the file before the store, so that a mistyped path creates no store.
    let (catalog, chosen) = Catalog::of_files(&app.config.rubrics, request.rubric.as_deref())?;
    let mut file = request.open(app, chosen.as_ref())?;
    let catalog = catalog.with_store(Some(app.store().await?));
    let rubric = chosen_rubric(&catalog, chosen.as_ref()).await?;
    file.pass_over_unfit_for(rubric.clone());

    let rubrics = Vec::from_iter(rubric.as_deref());
    let afresh = request.no_cache.then(|| fastrand::u64(..));
    let origin = Origin::File { priority: Priority::Normal, afresh };
    let run = offline::start_run(app, catalog, &rubrics, origin, request.max_usd).await?;
    offline::apply_retention(app, &run).await?;

    let output = Output::start(writer, run.stop_token().clone());
    let mut scored = Scored::default();
    let file_bytes = file.bytes;
    let mut running = run.start(lines(file, request.lane), Order::AsGiven, file_bytes);
    while let Some(result) = running.next().await {
        scored.count(&result);
        output.write(result).await;
    }
    let summary = running.finish();

    scored.spent = summary.spent;
    scored.is_complete = summary.is_complete;
    scored.stopped_by = summary.stopped_by;
    scored.read_error = summary.read_error;
    scored.fenced_verdicts = run.pipeline().metrics().judges.fenced_verdicts();
    if let Err(error) = output.finish().await {
        scored.is_complete = false;
        scored.stopped_by = Some(format!("results cannot be written: {error}"));
    }
    Ok(scored)
}

/// Looks up the rubric that `--rubric` named, if it was given.
async fn chosen_rubric(
    catalog: &Catalog,
    chosen: Option<&RubricRef>,
) -> Result<Option<Arc<Rubric>>> {
    let Some(chosen) = chosen else { return Ok(None) };
    Ok(Some(catalog.find(chosen).await?.into_rubric()))
}

fn lines(file: JobFile, lane: Option<Lane>) -> BoxStream<'static, Result<FileLine>> {
    let name = Arc::<str>::from(&*file.name);
    let read = move |mut file: JobFile| {
        let file_name = name.clone();
        async move {
            let line = file.next().await?;
            Ok(line.map(|line| (FileLine { file_name, line, lane }, file)))
        }
    };
    stream::try_unfold(file, read).boxed()
}

/// One line of a file. It gets a result whether or not it is a valid job.
struct FileLine {
    file_name: Arc<str>,
    line: Line,
    lane: Option<Lane>,
}

impl Work for FileLine {
    type Output = JobResult;

    /// A job of many small values takes far more memory than its line.
    fn bytes(&self) -> usize {
        self.line.job.as_ref().map_or(0, size::of_job).max(self.line.bytes)
    }

    /// Progress is measured in bytes, since the number of lines is not known in advance.
    fn steps(&self) -> u64 {
        self.line.bytes as u64
    }

    async fn perform(self, pipeline: &Pipeline) -> Done<JobResult> {
        let file = &self.file_name;
        let number = self.line.number;
        let location = format!("{file}: line {number}: ");
        let mut state = JobState { replaces_in: self.lane, ..JobState::start() };
        let outcome = match &self.line.job {
            Ok(job) => pipeline.score(job, &location, &mut state).await,
            Err(invalid) => pipeline.reject(invalid, &location, &format!("{file}:{number}")).await,
        };
        let result = outcome.into_result();
        let result = result.map_err(|why| format!("{why} (first met on line {number})"));
        let mut done = Done::new(result, state.cost_usd);
        if let (Ok(job), Some(result)) = (&self.line.job, &done.output) {
            done.stop = Box::pin(pipeline.follow(job, result, &mut done.spent)).await.err();
        }
        done
    }
}
