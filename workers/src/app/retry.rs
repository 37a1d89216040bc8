//! Scores stored errors and skips again, as if their jobs had been sent again.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{FutureExt, StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use jiff::Timestamp;
use juror_base::model::{Error, JobState, Priority, Result, counted};
use juror_core::{Job, JobIds, JobResult, Lane, Rubric, RubricRef, Status, Usd};
use juror_engine::{
    catalog::{self, Catalog, Found, LookupError},
    pipeline::Pipeline,
    run::{Done, Run, Scoring, Work},
};
use juror_store::{ResultQuery, Store};
use tokio_util::sync::CancellationToken;

use super::{
    App,
    rescoring::{self, Rescored},
    results::as_stored,
};
use crate::broker::Publisher;

pub struct Request {
    pub query: ResultQuery,
    pub limit: Option<usize>,
    /// A budget for this run, on top of those in the config.
    pub max_usd: Option<Usd>,
    pub dry_run: bool,
}

/// A stored result without a score.
struct Failure {
    result: JobResult,
    /// This is `None` if the store has not kept the sample.
    job: Option<Job>,
}

pub async fn run(app: &App, request: Request) -> Result<Rescored> {
    let request = Request { query: as_stored(app, request.query)?, ..request };
    let config = &app.config;
    let none = || Error::not_found(format!("there is no store at {} yet", config.store));
    let store = app.existing_store().await?.ok_or_else(none)?;
    let catalogs = Catalogs {
        live: Catalog::empty().with_store(Some(store)),
        offline: Catalog::of_files(&config.rubrics, None)?.0.with_store(Some(store)),
    };

    // Read the failures once for the plan, and again to score them, to keep none in memory.
    let started = Timestamp::now();
    let mut plan = plan(failures(store, &request, started), &catalogs, app).await?;
    plan.show(app);
    if request.dry_run || plan.rescored.samples == 0 {
        return Ok(plan.rescored);
    }

    // Old live jobs must not take the last of a budget from new ones.
    let has_live = plan.rubrics.keys().any(|key| key.is_live);
    let priority = if has_live { Priority::Low } else { Priority::Normal };
    // Each job brings its version, so this catalog only finds the live rubrics that follow it.
    let catalog = Catalog::empty().with_store(Some(store));
    let rubrics: Vec<&Rubric> = plan.rubrics.values().flatten().map(Found::rubric).collect();
    let run = rescoring::start_run(app, catalog, &rubrics, priority, request.max_usd).await?;
    let publisher = if has_live { publisher(app, run.stop_token()).await } else { None };
    let publisher = publisher.map(Arc::new);
    let work = failures(store, &request, started)
        .try_filter_map(|failure| Retry::of(failure, &catalogs, publisher.clone()).boxed())
        .boxed();
    plan.rescored.score(&run, work).await;
    if let Some(publisher) = &publisher {
        publisher.close().await;
    }
    Ok(plan.rescored)
}

/// The failures that the request chooses, oldest first. Only those from `before` are taken, so that
/// a retry that fails again is not retried in the same run. A job that sampling left out has not
/// failed, and nobody waits for a shadow result.
fn failures<'a>(
    store: &'a Store,
    request: &'a Request,
    before: Timestamp,
) -> BoxStream<'a, Result<Failure>> {
    let is_chosen = move |result: &JobResult| {
        result.status != Status::Scored
            && result.lane != Lane::Shadow
            && result.cause.as_ref().is_some_and(|cause| cause.kind.is_failure())
            && result.finished_at < before
    };
    let listed = store.records.list(ResultQuery { unscored: true, ..request.query.clone() }, false);
    let chosen = listed.try_filter(move |(result, _)| ready(is_chosen(result))).err_into();
    let chosen = chosen.take(request.limit.unwrap_or(usize::MAX));
    chosen
        .and_then(move |(result, _)| async move {
            let sample = store.records.job_of((&result).into()).await?.map(|job| job.to_string());
            let job =
                sample.and_then(|job| Job::decode(job.as_bytes(), &mut JobIds::default()).ok());
            Ok(Failure { result, job })
        })
        .boxed()
}

/// A job is retried with the rubric that it would get if it were sent again. For a live job, that
/// is the store's live version. For a job from a file, it is what the rubric files say now.
struct Catalogs {
    live: Catalog,
    offline: Catalog,
}

impl Catalogs {
    fn of(&self, failed: &JobResult) -> &Catalog {
        if failed.lane == Lane::Live { &self.live } else { &self.offline }
    }

    /// Finds the rubric that the job names, or else the version that the job failed under.
    async fn find(&self, failed: &JobResult, job: &Job) -> Result<Option<(RubricRef, Found)>> {
        let Ok(named) = catalog::reference(job) else { return Ok(None) };
        let pinned = RubricRef { version: failed.rubric.version, ..named.clone() };
        for reference in [named, pinned] {
            match self.of(failed).find(&reference).await {
                Ok(found) => return Ok(Some((reference, found))),
                Err(LookupError::Unknown(_)) => {}
                Err(LookupError::Store(error)) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

/// What there is to retry, worked out before anything is spent.
#[derive(Default)]
struct Plan {
    rescored: Rescored,
    /// The rubrics that have been looked up. `None` stands for a rubric that is still unknown.
    rubrics: BTreeMap<RubricKey, Option<Found>>,
    without_sample: u64,
    without_rubric: u64,
}

/// All that decides which rubric [`Catalogs::find`] finds for a failure.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RubricKey {
    is_live: bool,
    named: Option<String>,
    failed_version: Option<u32>,
}

async fn plan(
    mut failures: BoxStream<'_, Result<Failure>>,
    catalogs: &Catalogs,
    app: &App,
) -> Result<Plan> {
    let judges = app.judges().await?;
    let mut plan = Plan::default();
    while let Some(Failure { result: failed, job }) = failures.try_next().await? {
        let Some(job) = job else {
            plan.without_sample += 1;
            continue;
        };
        let key = RubricKey {
            is_live: failed.lane == Lane::Live,
            named: job.rubric.clone(),
            failed_version: failed.rubric.version,
        };
        if !plan.rubrics.contains_key(&key) {
            let found = catalogs.find(&failed, &job).await?;
            plan.rubrics.insert(key.clone(), found.map(|(_, found)| found));
        }
        let Some(rubric) = plan.rubrics[&key].as_ref().map(Found::rubric) else {
            plan.without_rubric += 1;
            continue;
        };
        plan.rescored.samples += 1;
        plan.rescored.worst_case_usd += Run::estimate(&judges, rubric, &job)?;
        let followers = catalogs.live.followers().await?;
        plan.rescored.worst_case_usd += Run::estimate_following(&judges, &followers, rubric, &job);
    }
    Ok(plan)
}

impl Plan {
    fn show(&self, app: &App) {
        let count = counted(self.rescored.samples, "job");
        let most = self.rescored.worst_case_usd;
        app.note(format_args!("{count} to score again, for at most {most} with one attempt each."));
        for (count, why) in [
            (self.without_sample, "the store has no sample; `juror dead list` may have the job"),
            (self.without_rubric, "the rubric is still unknown"),
        ] {
            if count > 0 {
                app.note(format_args!("{} passed over: {why}.", counted(count, "result")));
            }
        }
    }
}

/// Connects to the broker, since whoever reads the results exchange saw a live job's failure, and
/// should see what replaces it. Without a broker the retry goes on, with a warning.
async fn publisher(app: &App, stop: &CancellationToken) -> Option<Publisher> {
    let unpublished = |error| {
        app.note(format_args!("warning: results are stored and not published: {error:#}"));
    };
    Publisher::open(&app.config.broker, stop.clone()).await.map_err(unpublished).ok()
}

/// Scores a failed job again, and puts the new result in the place of the failure.
struct Retry {
    scoring: Scoring,
    failed: JobResult,
    publisher: Option<Arc<Publisher>>,
}

impl Retry {
    /// Returns `None` for a failure that the plan passed over, for want of its sample or its
    /// rubric.
    async fn of(
        failure: Failure,
        catalogs: &Catalogs,
        publisher: Option<Arc<Publisher>>,
    ) -> Result<Option<Self>> {
        let Failure { result: failed, job: Some(job) } = failure else { return Ok(None) };
        let Some((reference, _)) = catalogs.find(&failed, &job).await? else { return Ok(None) };
        let version = catalogs.of(&failed).resolve(&reference).await?;
        let state = JobState { replaces_in: Some(failed.lane), ..JobState::again(&failed) };
        let scoring =
            Scoring { version: Some(version), state, is_followed: true, ..Scoring::of(job) };
        Ok(Some(Self { scoring, failed, publisher }))
    }
}

impl Work for Retry {
    type Output = JobResult;

    fn bytes(&self) -> usize {
        self.scoring.bytes()
    }

    async fn perform(self, pipeline: &Pipeline) -> Done<JobResult> {
        let done = self.scoring.perform(pipeline).await;
        let Some(result) = &done.output else { return done };
        let store = pipeline.admission.store();
        match Box::pin(replace(store, self.publisher.as_deref(), &self.failed, result)).await {
            Ok(()) => done,
            Err(error) => Done::new(Err(error.to_string()), done.spent),
        }
    }
}

/// Removes the failure, and publishes the result of a live job unless it is the same failure again.
async fn replace(
    store: &Store,
    publisher: Option<&Publisher>,
    failed: &JobResult,
    result: &JobResult,
) -> Result<()> {
    // Saving overwrote the failure, unless another model or wording gave the result another id.
    if result.id != failed.id {
        store.records.remove_failure(failed.into()).await?;
    }
    let kind = |result: &JobResult| result.cause.as_ref().map(|cause| cause.kind);
    let is_news = result.id != failed.id || kind(result) != kind(failed);
    if let Some(publisher) = publisher
        && is_news
        && result.lane == Lane::Live
    {
        // A repeat comes back marked as cached and free, and the stored result has its real cost.
        let stored = store.records.result(result.into()).await?;
        publisher.result(stored.as_ref().unwrap_or(result), None).await?;
    }
    Ok(())
}
