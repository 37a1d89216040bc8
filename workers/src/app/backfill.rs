//! Scores stored samples again with another version.

use std::{collections::HashSet, pin::pin};

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, future::ready};
use jiff::Timestamp;
use juror_core::{CauseKind, Job, JobIds, Lane, RubricRef, Status, Usd};

use super::{
    App,
    offline::{Offline, Options},
    rescoring::Rescored,
};
use crate::{
    analysis::ResultSource,
    broker::FeedWriter,
    catalog::Catalog,
    config::{Config, Feed, Topic},
    judge::{self, Judge},
    model::{Error, JobState, Priority, Result, ResultView, counted, models},
    store::{ResultQuery, Store, StoredResult},
};

pub struct Request {
    /// With its version.
    pub rubric: RubricRef,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    /// Required, unless the config has a budget for the offline lane.
    pub max_usd: Option<Usd>,
    /// Whether to try the samples again that the judge gave no valid verdict on.
    pub retry_errors: bool,
    pub dry_run: bool,
    /// The sinks that get the version's scores in that time.
    pub sinks: Vec<String>,
}

pub async fn run(app: &App, request: Request) -> Result<Rescored> {
    let config = &app.config;
    let reference = &request.rubric;
    let none = || {
        Error::not_found(format!(
            "the store has no `{reference}`; name a published version as NAME@N"
        ))
    };
    let store = app.existing_store().await?.ok_or_else(none)?;
    let stored = store.rubrics.find(reference).await?.filter(|_| reference.version.is_some());
    let rubric = stored.ok_or_else(none)?.rubric;
    let (judges, feeds) = (judge::all(config)?, feeds(config, &request.sinks)?);
    let mut seen = HashSet::new();
    let asked: Vec<&Judge> = rubric
        .judges()
        .filter(|name| seen.insert(*name))
        .filter_map(|name| judges.get(name))
        .collect();
    let model = models::join(asked.iter().map(|judge| judge.config.model.as_str()));

    let done = already_scored(store, &request, model).await?;
    let mut rescored = Rescored::default();
    {
        let mut samples = pin!(samples(store, &request, done.clone()));
        while let Some((job, _)) = samples.try_next().await? {
            rescored.samples += 1;
            if let Ok(evaluation) = rubric.evaluate(&job) {
                rescored.worst_case_usd +=
                    judge::worst_case(&judges, &rubric, &evaluation).map_err(Error::invalid)?;
            }
        }
    }
    let (count, most) = (counted(rescored.samples, "sample"), rescored.worst_case_usd);
    app.note(format_args!(
        "{count} to score with {reference}, for at most {most} with one attempt each."
    ));
    if !request.dry_run && rescored.samples > 0 {
        let has_cap = |name| {
            config.budgets.iter().any(|it| {
                it.scope.lane.is_some() && it.scope.covers(rubric.name(), name, Lane::Offline)
            })
        };
        if request.max_usd.is_none() && asked.iter().any(|judge| !has_cap(&judge.name)) {
            return Err(Error::invalid("a backfill needs a cap of its own; pass --max-usd"));
        }
        let catalog = Catalog::of_files(&config.rubrics, Some(&reference.to_string()))?
            .0
            .with_store(Some(store));
        let options =
            Options { max_usd: request.max_usd, priority: Priority::Low, ..Options::default() };
        let offline = Offline::start(app, catalog, &[&rubric], options).await?;
        let scoring = samples(store, &request, done)
            .map_ok(|(job, state)| offline.score(job, state).boxed())
            .boxed();
        rescored.score_all(app, &offline, scoring).await;
    }
    if !request.dry_run && !feeds.is_empty() {
        let sent = send(store, config, &feeds, &request).await;
        rescored.sent =
            Some(sent.map_err(|it| it.context("the scores are stored, and not all are sent"))?);
    }
    Ok(rescored)
}

fn feeds<'a>(config: &'a Config, sinks: &[String]) -> Result<Vec<&'a Feed>> {
    let find = |name: &String| {
        let mut feeds = config.broker.feeds.iter();
        feeds.find(|feed| feed.sink.name == *name && feed.topic == Topic::Results).ok_or_else(
            || Error::not_found(format!("the config has no sink `{name}` that takes results")),
        )
    };
    sinks.iter().map(find).collect()
}

/// Those of earlier runs go too, so a run that was cut short loses none. Says how many there were.
async fn send(store: &Store, config: &Config, feeds: &[&Feed], request: &Request) -> Result<u64> {
    let query = ResultQuery {
        since: Some(request.since),
        until: request.until,
        status: Some(Status::Scored),
        ..ResultQuery::of_rubric(Some(&request.rubric))
    };
    let (writer, mut sent) = (FeedWriter::open(&config.broker, feeds).await?, 0);
    let mut pages = store.records.rows(query, false, None).chunks(256);
    while let Some(page) = pages.next().await {
        let mut page = page.into_iter().collect::<Result<Vec<_>, _>>()?;
        page.retain(|row| ResultView::parse(row.json.as_bytes()).is_ok_and(|it| it.counts()));
        sent += page.len() as u64;
        writer.send(&Vec::from_iter(page.into_iter().map(|row| row.json.into_bytes()))).await?;
    }
    writer.close().await;
    Ok(sent)
}

/// Shadow results do not count, since comparisons of the application never read them. Their
/// verdicts are cached, so scoring those samples again is free.
async fn already_scored(
    store: &Store,
    request: &Request,
    model: Option<String>,
) -> Result<HashSet<u64>> {
    let mut done = HashSet::new();
    let add = |result: ResultView| {
        let was_paid_for = result
            .cause
            .as_ref()
            .is_some_and(|cause| cause.kind == CauseKind::InvalidVerdict.as_str());
        let is_done = result.status == Status::Scored || (was_paid_for && !request.retry_errors);
        if result.counts() && is_done && result.model == model {
            done.insert(result.sample_key());
        }
        Ok(())
    };
    ResultSource::of(store).await?.each(Some(&request.rubric), add).await?;
    Ok(done)
}

/// Each sample once. It keeps its time and the rate at which it was sampled.
fn samples(
    store: &Store,
    request: &Request,
    mut done: HashSet<u64>,
) -> impl Stream<Item = Result<(Job, JobState)>> {
    let all = RubricRef { name: request.rubric.name.clone(), version: None };
    let query = ResultQuery {
        since: Some(request.since),
        until: request.until,
        ..ResultQuery::of_rubric(Some(&all))
    };
    let rows = store.records.rows(query, true, None);
    let mut choose = move |StoredResult { json, job, .. }| {
        let result = ResultView::parse(json.as_bytes()).map_err(Error::unavailable)?;
        let Some(job) = job.filter(|_| result.counts() && done.insert(result.sample_key())) else {
            return Ok(None);
        };
        let mut job =
            Job::decode(job.as_bytes(), &mut JobIds::default()).map_err(Error::unavailable)?;
        job.set_rubric(&request.rubric.to_string());
        Ok(Some((job, JobState::again(&serde_json::from_str(&json).map_err(Error::unavailable)?))))
    };
    rows.err_into().try_filter_map(move |row| ready(choose(row)))
}
