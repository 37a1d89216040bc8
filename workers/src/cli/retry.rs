//! `juror retry`: stored errors and skips, scored again as if their jobs had been sent again.

use std::collections::BTreeMap;

use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, ready},
    stream::BoxStream,
};
use jiff::Timestamp;
use juror_core::{CauseKind, Job, JobIds, JobResult, Lane, Rubric, RubricRef, Status, Usd};
use tokio_util::sync::CancellationToken;

use super::{
    filters::Filters,
    offline::{Offline, Options},
    rescoring::Account,
};
use crate::{
    broker::Publisher,
    catalog::{self, Catalog, Found},
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    config::Config,
    judge,
    model::{Error, JobState, Result, counted},
    store::Store,
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    filters: Filters,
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

/// Each with its job, if the store has that.
type Failures<'a> = BoxStream<'a, Result<(JobResult, Option<Job>)>>;

/// Workers follow the store's live version, and `score` the files.
struct Catalogs {
    live: Catalog,
    offline: Catalog,
}

impl Catalogs {
    /// The rubric that the job names, or else the version that it failed under.
    async fn find(
        &self,
        failed: &JobResult,
        job: &Job,
    ) -> Result<Option<(&Catalog, RubricRef, Found)>> {
        let catalog = if failed.lane == Lane::Live { &self.live } else { &self.offline };
        let Ok(named) = catalog::reference(job) else { return Ok(None) };
        let pinned = RubricRef { version: failed.rubric.version, ..named.clone() };
        for reference in [named, pinned] {
            if let Ok(found) = catalog.find(&reference).await? {
                return Ok(Some((catalog, reference, found)));
            }
        }
        Ok(None)
    }
}

/// What there is to do, found without any spend.
#[derive(Default)]
struct Plan {
    account: Account,
    /// By lane and by what the jobs name.
    rubrics: BTreeMap<(bool, Option<String>, Option<u32>), Option<Found>>,
    without_sample: u64,
    without_rubric: u64,
}

pub(super) async fn run(args: Args, mut config: Config, format: Format) -> Result<Exit> {
    let none = || Error::invalid(format!("there is no store at {} yet", config.store));
    let store = Store::open_existing(&config.store).await?.ok_or_else(none)?;
    let catalogs = Catalogs {
        live: Catalog::empty().with_store(Some(&store)),
        offline: Catalog::of_files(&config.rubrics, None)?.0.with_store(Some(&store)),
    };
    let started = Timestamp::now();
    let mut plan = plan(failures(&store, &args, started), &catalogs, &config).await?;
    plan.tell();
    if !args.dry_run && plan.account.samples > 0 {
        let has_live = plan.rubrics.keys().any(|(is_live, ..)| *is_live);
        let options = Options { max_usd: args.max_usd, gives_way: has_live, ..Options::default() };
        let rubrics: Vec<&Rubric> = plan.rubrics.values().flatten().map(Found::rubric).collect();
        let offline =
            Offline::start(&mut config, &store, Catalog::empty(), &rubrics, options).await?;
        let publisher = if has_live { publisher(&config, &offline.stop).await } else { None };
        let retrying = Retrying { offline: &offline, store: &store, catalogs, publisher };
        let scoring = failures(&store, &args, started)
            .try_filter_map(|(failed, job)| retrying.start(failed, job).boxed())
            .boxed();
        plan.account.score_all(&offline, scoring, config.concurrency).boxed().await;
        if let Some(publisher) = &retrying.publisher {
            publisher.close().await;
        }
    }
    store.close().await;
    plan.account.report(format)
}

/// What sampling left out is no failure, and a shadow result is no job's answer.
fn failures<'a>(store: &'a Store, args: &'a Args, before: Timestamp) -> Failures<'a> {
    let is_chosen = move |result: &JobResult| {
        result.status != Status::Scored
            && result.lane != Lane::Shadow
            && result.cause.as_ref().is_some_and(|cause| cause.kind != CauseKind::SampledOut)
            && result.finished_at < before
            && args.filters.matches(result)
    };
    let listed = store.records.list(args.filters.in_store(false));
    let chosen = listed.try_filter(move |(result, _)| ready(is_chosen(result))).err_into();
    let chosen = chosen.take(args.limit.unwrap_or(usize::MAX));
    chosen
        .and_then(move |(result, _)| async move {
            let sample = store.records.job_of(&result.id).await?.map(|job| job.to_string());
            let job =
                sample.and_then(|job| Job::decode(job.as_bytes(), &mut JobIds::default()).ok());
            Ok((result, job))
        })
        .boxed()
}

async fn plan(mut failures: Failures<'_>, catalogs: &Catalogs, config: &Config) -> Result<Plan> {
    let (mut plan, judges) = (Plan::default(), judge::all(config)?);
    while let Some((failed, job)) = failures.try_next().await? {
        let Some(job) = job else {
            plan.without_sample += 1;
            continue;
        };
        let key = (failed.lane == Lane::Live, job.rubric.clone(), failed.rubric.version);
        if !plan.rubrics.contains_key(&key) {
            let found = catalogs.find(&failed, &job).await?;
            plan.rubrics.insert(key.clone(), found.map(|(.., found)| found));
        }
        let Some(rubric) = plan.rubrics[&key].as_ref().map(Found::rubric) else {
            plan.without_rubric += 1;
            continue;
        };
        plan.account.samples += 1;
        if let Ok(evaluation) = rubric.evaluate(&job) {
            plan.account.worst_case_usd +=
                judge::worst_case(&judges, rubric, &evaluation).map_err(Error::invalid)?;
        }
    }
    Ok(plan)
}

impl Plan {
    fn tell(&self) {
        let (count, most) = (counted(self.account.samples, "job"), self.account.worst_case_usd);
        terminal::note(format_args!(
            "{count} to score again, for at most {most} with one attempt each."
        ));
        for (count, why) in [
            (self.without_sample, "the store has no sample; `juror dead list` may have the job"),
            (self.without_rubric, "the rubric is still unknown"),
        ] {
            if count > 0 {
                terminal::note(format_args!("{} passed over: {why}.", counted(count, "result")));
            }
        }
    }
}

/// Whoever reads the results exchange saw the failure, and should see what replaces it.
async fn publisher(config: &Config, stop: &CancellationToken) -> Option<Publisher> {
    let unpublished = |error| {
        terminal::note(format_args!("warning: results are stored and not published: {error:#}"));
    };
    Publisher::open(&config.broker, stop.clone()).await.map_err(unpublished).ok()
}

struct Retrying<'a> {
    offline: &'a Offline,
    store: &'a Store,
    catalogs: Catalogs,
    publisher: Option<Publisher>,
}

impl Retrying<'_> {
    async fn start(
        &self,
        failed: JobResult,
        job: Option<Job>,
    ) -> Result<Option<BoxFuture<'_, Result<JobResult, String>>>> {
        let Some(job) = job else { return Ok(None) };
        let Some((catalog, reference, _)) = self.catalogs.find(&failed, &job).await? else {
            return Ok(None);
        };
        let version = catalog.resolve(&reference).await?.map_err(Error::not_found)?;
        let mut state = JobState::again(&failed);
        state.replaces_in = Some(failed.lane);
        let scoring = self.offline.score_with(job, Some(version), state);
        Ok(Some(
            async move {
                let result = scoring.await?;
                self.replace(&failed, &result).await.map_err(|error| format!("{error:#}"))?;
                Ok(result)
            }
            .boxed(),
        ))
    }

    /// Another model or wording gives the result another id, so the failure would stay beside it.
    async fn replace(&self, failed: &JobResult, result: &JobResult) -> Result<()> {
        if result.id != failed.id {
            self.store.records.remove_failure(&failed.id).await?;
        }
        let kind = |result: &JobResult| result.cause.as_ref().map(|cause| cause.kind);
        let is_news = result.id != failed.id || kind(result) != kind(failed);
        if let Some(publisher) = &self.publisher
            && is_news
            && result.lane == Lane::Live
        {
            let stored = self.store.records.result(&result.id).await?;
            publisher.result(stored.as_ref().unwrap_or(result)).await?;
        }
        Ok(())
    }
}
