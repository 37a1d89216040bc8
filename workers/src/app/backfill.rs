//! Scores stored samples with another version of their rubric, or with another rubric, for `juror backfill`.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use jiff::Timestamp;
use juror_analysis::ResultSource;
use juror_base::{
    config::{Config, Feed, Topic},
    model::{Error, JobState, Priority, Result, ResultView, counted, models},
};
use juror_core::{
    CauseKind, Follows, Job, JobIds, JobResult, Lane, Rubric, RubricRef, Status, Usd,
    sampling::Inclusion, tags::NO_REPLY_TAG,
};
use juror_engine::{
    catalog::Catalog,
    judge::Judge,
    run::{Run, Scoring},
};
use juror_store::{ResultQuery, Store, StoredResult};

use super::{
    App,
    rescoring::{self, Rescored},
};
use crate::broker::FeedWriter;

const RESULTS_SENT_AT_ONCE: usize = 256;
const BYTES_SENT_AT_ONCE: usize = 8 << 20;

/// The samples that have a score, and for each whether it has the weight of one that is always judged.
type Done = HashMap<u64, bool>;

pub struct Request {
    /// The version to score with, as `NAME@N`.
    pub rubric: RubricRef,
    /// The rubric whose stored samples are scored, if not the version's own or its leader.
    pub from: Option<RubricRef>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// A budget for this run. It is required, unless the config has a budget for the offline lane.
    pub max_usd: Option<Usd>,
    /// Whether to try the samples again that the judge gave no valid verdict on.
    pub retry_errors: bool,
    pub dry_run: bool,
    /// The sinks that are sent all of the version's scores between `since` and `until`.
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
    let judges = app.judges().await?;
    let feeds = feeds(config, &request.sinks)?;

    // A sample is done only if these same models scored it, since models are never pooled.
    let mut seen = HashSet::new();
    let asked: Vec<&Judge> = rubric
        .judges()
        .filter(|name| seen.insert(*name))
        .filter_map(|name| judges.get(name))
        .collect();
    let model = models::join(asked.iter().map(|judge| judge.config.model.as_str()));
    let done = already_scored(store, &request, model).await?;
    let source = ResultSource::of(store).await?;
    let samples = Samples::new(&source, &request, &rubric)?;

    // Read the samples once for the worst case, and again to score them, to keep none in memory.
    let mut rescored = Rescored::default();
    let mut unfit = 0;
    let mut planned = samples.stream(store, done.clone());
    while let Some(scoring) = planned.try_next().await? {
        if samples.is_unfit(&scoring.job) {
            unfit += 1;
            continue;
        }
        rescored.samples += 1;
        rescored.worst_case_usd += Run::estimate(&judges, &rubric, &scoring.job)?;
    }
    drop(planned);
    app.note(format_args!(
        "{} to score with {reference}, for at most {} with one attempt each.",
        counted(rescored.samples, "sample"),
        rescored.worst_case_usd,
    ));

    if unfit > 0 {
        app.note(format_args!(
            "It passes over {} without the fields that it reads.",
            counted(unfit, "sample")
        ));
    }

    if !request.dry_run && rescored.samples > 0 {
        // Without a cap of its own, a backfill could use up the budget of live traffic.
        let has_cap = |judge| {
            config.whole_budgets().any(|budget| {
                let scope = &budget.scope;
                scope.lane.is_some() && scope.covers(rubric.name(), judge, Lane::Offline)
            })
        };
        if request.max_usd.is_none() && asked.iter().any(|judge| !has_cap(&judge.name)) {
            return Err(Error::invalid("a backfill needs a cap of its own; pass --max-usd"));
        }
        let (catalog, _) = Catalog::of_files(&config.rubrics, Some(&reference.to_string()))?;
        let catalog = catalog.with_store(Some(store));
        let run =
            rescoring::start_run(app, catalog, &[&rubric], Priority::Low, request.max_usd).await?;
        let work = samples.stream(store, done).try_filter(|it| ready(!samples.is_unfit(&it.job)));
        rescored.score(&run, work.boxed()).await;
    }
    rescored.passed_over += unfit;
    if !request.dry_run && !feeds.is_empty() {
        let sent = send(store, config, &feeds, &request).await;
        let unsent = |error: Error| error.context("the scores are stored, and not all are sent");
        rescored.sent = Some(sent.map_err(unsent)?);
    }
    Ok(rescored)
}

/// Finds the feed of results for each of the named sinks.
fn feeds<'a>(config: &'a Config, sinks: &[String]) -> Result<Vec<&'a Feed>> {
    let find = |name: &String| {
        let mut feeds = config.broker.feeds.iter();
        feeds.find(|feed| feed.sink.name == *name && feed.topic == Topic::Results).ok_or_else(
            || Error::not_found(format!("the config has no sink `{name}` that takes results")),
        )
    };
    sinks.iter().map(find).collect()
}

/// Queues the version's scores for the sinks, and returns how many there were. The scores of
/// earlier backfills are sent too, so that none is lost when a backfill is cut short.
async fn send(store: &Store, config: &Config, feeds: &[&Feed], request: &Request) -> Result<u64> {
    let query = ResultQuery {
        since: request.since,
        until: request.until,
        status: Some(Status::Scored),
        ..ResultQuery::of_rubric(Some(&request.rubric))
    };
    let writer = FeedWriter::open(&config.broker, feeds).await?;
    let mut sent = 0;
    let mut rows = store.records.rows(query, false, None);
    let mut page = Vec::new();
    let mut page_bytes = 0;
    while let Some(row) = rows.try_next().await? {
        if ResultView::parse(row.json.as_bytes()).is_ok_and(|it| it.counts()) {
            sent += 1;
            page_bytes += row.json.len();
            page.push(row.json.into_bytes());
        }
        if page.len() == RESULTS_SENT_AT_ONCE || page_bytes >= BYTES_SENT_AT_ONCE {
            writer.send(&std::mem::take(&mut page)).await?;
            page_bytes = 0;
        }
    }
    if !page.is_empty() {
        writer.send(&page).await?;
    }
    writer.close().await;
    Ok(sent)
}

/// The keys of the samples that `model` has scored with this version, or has been paid to fail on.
///
/// Shadow results do not count, since comparisons of the application never read them. Their
/// verdicts are cached, so scoring those samples again is free.
async fn already_scored(store: &Store, request: &Request, model: Option<String>) -> Result<Done> {
    let mut done = Done::new();
    let add = |result: ResultView| {
        let was_paid_for = result
            .cause
            .as_ref()
            .is_some_and(|cause| cause.kind == CauseKind::InvalidVerdict.as_str());
        let is_done = result.status == Status::Scored || (was_paid_for && !request.retry_errors);
        if result.counts() && is_done && result.model == model {
            done.insert(result.sample_key(), Inclusion::of(&result.tags).is_some());
        }
        Ok(())
    };
    ResultSource::of(store).await?.each(Some(&request.rubric), add).await?;
    Ok(done)
}

/// The stored samples that a backfill scores.
struct Samples<'a> {
    source: &'a ResultSource,
    query: ResultQuery,
    /// The version to score with, as a job names it.
    version: String,
    /// For a follower, which of its leader's results it takes.
    follows: Option<&'a Follows>,
    /// The rubric, if the samples were sent for another, and so need not have what it reads.
    for_other_samples: Option<&'a Rubric>,
}

impl<'a> Samples<'a> {
    fn new(source: &'a ResultSource, request: &Request, rubric: &'a Rubric) -> Result<Self> {
        let follows = rubric.follows();
        let name = follows.map_or(rubric.name(), |follows| &follows.rubric);
        let from =
            request.from.clone().unwrap_or(RubricRef { name: name.to_owned(), version: None });
        if follows.is_some() && from.name != name {
            return Err(Error::invalid(format!(
                "`{}` runs only on low scores of `{name}`; remove --from",
                rubric.name()
            )));
        }
        source.current(&from)?;
        let query = ResultQuery {
            since: request.since,
            until: request.until,
            ..ResultQuery::of_rubric(Some(&from))
        };
        let for_other_samples = (from.name != name).then_some(rubric);
        Ok(Self { source, query, version: request.rubric.to_string(), follows, for_other_samples })
    }

    /// The work for each sample that is not in `done`. A sample with several results comes once,
    /// and keeps its time and the rate at which it was sampled.
    fn stream(&'a self, store: &'a Store, mut done: Done) -> BoxStream<'a, Result<Scoring>> {
        let mut choose = move |StoredResult { json, job, .. }| {
            let result: JobResult = serde_json::from_str(&json).map_err(Error::unavailable)?;
            let view = ResultView::from(&result);
            let is_wanted = view.counts() && self.follows.is_none_or(|it| self.takes(it, &result));
            // A score whose sample has since had its rate raised to 1 comes again, free, for that weight.
            let is_certain = Inclusion::of(&result.tags).is_some();
            let is_done =
                done.get(&view.sample_key()).is_some_and(|was_certain| *was_certain || !is_certain);
            let Some(job) = job.filter(|_| is_wanted && !is_done) else {
                return Ok(None);
            };
            done.insert(view.sample_key(), true);
            let mut job =
                Job::decode(job.as_bytes(), &mut JobIds::default()).map_err(Error::unavailable)?;
            job.set_rubric(&self.version);
            if self.follows.is_some() {
                job = job.following(&self.version, result.score, &view.reason.unwrap_or_default());
            }
            Ok(Some(Scoring { state: JobState::again(&result), ..Scoring::of(job) }))
        };
        let rows = store.records.rows(self.query.clone(), true, None);
        rows.err_into().try_filter_map(move |row| ready(choose(row))).boxed()
    }

    /// Whether `job` was sent for another rubric, and lacks what this one reads. Scoring it would
    /// store an error, which would count as this rubric's unscored traffic.
    fn is_unfit(&self, job: &Job) -> bool {
        let lacks_a_field = |rubric: &Rubric| rubric.missing_field(job).is_some();
        !job.tags.contains_key(NO_REPLY_TAG) && self.for_other_samples.is_some_and(lacks_a_field)
    }

    /// A version that has never been live only tries a wording, so its low scores are no failures.
    fn takes(&self, follows: &Follows, result: &JobResult) -> bool {
        let is_pinned = self.query.rubric.as_ref().is_some_and(|from| from.version.is_some());
        let meaning = self.source.meaning(&result.rubric);
        meaning.is_ok_and(|it| (is_pinned || !it.is_candidate) && follows.takes(result, it.scale))
    }
}
