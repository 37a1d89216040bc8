//! `juror backfill`: stored samples, scored again by another version.

use std::{collections::HashSet, pin::pin};

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, future::ready};
use jiff::Timestamp;
use juror_core::{CauseKind, Job, JobIds, Lane, RubricRef, Status, Usd};

use super::{
    offline::{Offline, Options},
    rescoring::Account,
};
use crate::{
    analysis::{ResultSource, ResultView},
    catalog::Catalog,
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    config::Config,
    judge::{self, Judge},
    model::{Error, JobState, Result, counted},
    store::{Filter, Store},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// NAME@N
    rubric: RubricRef,
    /// Samples from this time on: 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d
    #[arg(long, value_name = "TIME", value_parser = crate::cli::time::moment)]
    since: Timestamp,
    /// Samples before this time
    #[arg(long, value_name = "TIME", value_parser = crate::cli::time::moment)]
    until: Option<Timestamp>,
    /// A budget for this run. Required, unless the config has one for the offline lane
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Also try the samples again that the judge gave no valid verdict on
    #[arg(long)]
    retry_errors: bool,
    /// Show the cost, and stop there
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(args: Args, mut config: Config, format: Format) -> Result<Exit> {
    let reference = &args.rubric;
    let none = || {
        Error::invalid(format!(
            "the store has no `{reference}`; name a published version as NAME@N"
        ))
    };
    let store = Store::open_existing(&config.store).await?.ok_or_else(none)?;
    let stored = store.rubrics.find(reference).await?.filter(|_| reference.version.is_some());
    let rubric = stored.ok_or_else(none)?.rubric;
    let judges = judge::all(&config)?;
    let judge = rubric.judges().next().and_then(|name| judges.get(name));

    let done = already_scored(&store, &args, judge).await?;
    let mut account = Account::default();
    {
        let mut samples = pin!(samples(&store, &args, done.clone()));
        while let Some((job, _)) = samples.try_next().await? {
            account.samples += 1;
            if let Ok(evaluation) = rubric.evaluate(&job) {
                account.worst_case_usd +=
                    judge::worst_case(&judges, &rubric, &evaluation).map_err(Error::invalid)?;
            }
        }
    }
    let (count, most) = (counted(account.samples, "sample"), account.worst_case_usd);
    terminal::note(format_args!(
        "{count} to score with {reference}, for at most {most} with one attempt each."
    ));
    if !args.dry_run && account.samples > 0 {
        let has_cap = |name| {
            config.budgets.iter().any(|it| {
                it.scope.lane.is_some() && it.scope.covers(rubric.name(), name, Lane::Offline)
            })
        };
        if args.max_usd.is_none() && judge.is_some_and(|judge| !has_cap(&judge.name)) {
            return Err(Error::invalid("a backfill needs a cap of its own; pass --max-usd"));
        }
        let catalog = Catalog::of_files(&config.rubrics, Some(&reference.to_string()))?
            .0
            .with_store(Some(&store));
        let options = Options { max_usd: args.max_usd, gives_way: true, ..Options::default() };
        let offline = Offline::start(&mut config, &store, catalog, &[&rubric], options).await?;
        let scoring = samples(&store, &args, done)
            .map_ok(|(job, state)| offline.score(job, state).boxed())
            .boxed();
        account.score_all(&offline, scoring, config.concurrency).await;
    }
    store.close().await;
    account.report(format)
}

/// Shadow results do not count, since comparisons of the application never read them. Their
/// verdicts are cached, so scoring those samples again is free.
async fn already_scored(store: &Store, args: &Args, judge: Option<&Judge>) -> Result<HashSet<u64>> {
    let (mut done, model) = (HashSet::new(), judge.map(|judge| &judge.config.model));
    let add = |result: ResultView| {
        let was_paid_for = result
            .cause
            .as_ref()
            .is_some_and(|cause| cause.kind == CauseKind::InvalidVerdict.as_str());
        let is_done = result.status == Status::Scored || (was_paid_for && !args.retry_errors);
        if result.counts() && is_done && result.model.as_ref() == model {
            done.insert(result.sample_key());
        }
        Ok(())
    };
    ResultSource::of(Some(store.clone())).await?.each(Some(&args.rubric), add).await?;
    Ok(done)
}

/// Each sample once. It keeps its time and the rate at which it was sampled.
fn samples(
    store: &Store,
    args: &Args,
    mut done: HashSet<u64>,
) -> impl Stream<Item = Result<(Job, JobState)>> {
    let all = RubricRef { name: args.rubric.name.clone(), version: None };
    let rows = store.records.rows(Filter { with_samples: true, ..Filter::of(Some(&all)) });
    let mut choose = move |(json, job): (String, Option<String>)| {
        let result = ResultView::parse(json.as_bytes()).map_err(Error::unavailable)?;
        let in_time = result
            .time()
            .is_some_and(|time| time >= args.since && args.until.is_none_or(|until| time < until));
        let Some(job) =
            job.filter(|_| in_time && result.counts() && done.insert(result.sample_key()))
        else {
            return Ok(None);
        };
        let mut job =
            Job::decode(job.as_bytes(), &mut JobIds::default()).map_err(Error::unavailable)?;
        job.set_rubric(&args.rubric.to_string());
        Ok(Some((job, JobState::again(&serde_json::from_str(&json).map_err(Error::unavailable)?))))
    };
    rows.err_into().try_filter_map(move |row| ready(choose(row)))
}
