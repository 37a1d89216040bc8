//! Checks all that scoring needs, and says how to mend what is wrong.

mod fixes;
mod trial;

use std::sync::Arc;

use juror_base::{
    config::{Api, Config, JudgeConfig, Location},
    model::{Error, ErrorCause, JobState, Observer, Origin, Result},
};
use juror_core::{Lane, RubricRef, Usd};
use juror_engine::{
    catalog::{Catalog, Found, Version},
    judge::{Judge, batch::Kind},
    pipeline::Pipeline,
};
use juror_store::{BlockKind, Store};
use serde::Serialize;

use self::fixes::Fixes;
use super::{
    App, offline,
    prices::{self, TableAge},
};
use crate::broker::JobSender;

/// The most that all the trial calls together may cost. The config's budgets apply too.
const MAX_USD: Usd = Usd::from_nanos(250_000_000);

/// One line of the doctor's report.
#[derive(Serialize)]
pub struct Check {
    pub check: String,
    /// `ok` or `failed`; or `choose`, `idle`, `unused` or `stale`, which are only advice.
    pub status: &'static str,
    pub detail: String,
    pub fix: Option<&'static str>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    /// Records a check. `outcome` has a value that later checks need, which is returned, and the
    /// detail to show.
    fn add<T>(&mut self, check: &str, fixes: Fixes, outcome: Result<(T, String)>) -> Option<T> {
        let fix = outcome.as_ref().err().map(fixes);
        let (value, status, detail) = match outcome {
            Ok((value, detail)) => (Some(value), "ok", detail),
            Err(error) => (None, "failed", format!("{error:#}")),
        };
        self.0.push(Check { check: check.to_owned(), status, detail, fix });
        value
    }
}

/// Makes every check that it can. `config` may be an error, since reading it is the first check.
pub async fn run(config: Result<Config>, observer: Arc<dyn Observer>) -> Vec<Check> {
    let mut checks = Checks::default();
    let read = config.map(|config| (config, "it reads".to_owned()));
    if let Some(config) = checks.add("config", fixes::config, read) {
        examine(App::new(config, observer), &mut checks).await;
    }
    checks.0
}

async fn examine(mut app: App, checks: &mut Checks) {
    // A failed check does not end the others, but those that need the store are then left out.
    let is_postgres = matches!(app.config.store, Location::Postgres(_));
    let cause = is_postgres.then_some(ErrorCause::PostgresUnreachable);
    let opened = open_store(&app).await.map_err(|error| error.caused_by(cause));
    let store = checks.add("store", fixes::store, opened);
    if let Some(store) = &store {
        let undecided = super::labels::undecided_text(&app, store).await;
        if let Some(detail) = undecided.unwrap_or_else(|error| Some(error.to_string())) {
            checks.0.push(Check {
                check: "labels".to_owned(),
                status: "choose",
                detail,
                fix: None,
            });
        }
    }
    let config = &mut app.config;
    let fit = rubrics(config, store.as_ref()).await.map(|detail| ((), detail));
    checks.add("rubrics", fixes::rubrics, fit);
    if checks.add("broker", fixes::broker, broker(config).await) == Some(false)
        && let Some(check) = checks.0.last_mut()
    {
        check.status = "idle";
        check.fix = Some("`juror work` starts a worker. Jobs wait in the broker until then.");
    }
    // Someone who only scores files has no broker, and has named none.
    if let Some(check) =
        checks.0.last_mut().filter(|check| check.status == "failed" && !config.broker_is_named)
    {
        check.status = "unused";
    }

    let mut sinks = Vec::from_iter(config.broker.feeds.iter().map(|feed| &feed.sink));
    sinks.dedup();
    for sink in sinks {
        let found = sink.destination().map(|_| ((), "its address and secrets are set".to_owned()));
        checks.add(&format!("sink {}", sink.name), fixes::sink, found);
    }

    if let Some(store) = store.as_ref().filter(|_| prices::uses_the_table(config)) {
        Box::pin(price_table(store, config, checks)).await;
    }
    // Only a judge with a price can be called. Each gets one attempt and no fallback, since a retry
    // or a fallback's answer would hide a failure.
    config.judges.retain(|name, judge| {
        judge.max_attempts = 1;
        judge.fallback = None;
        checks.add(&format!("price of {name}"), fixes::price, price(name, judge)).is_some()
    });

    // Call each judge once.
    let Some(store) = store else { return };
    let judges: Vec<_> = config
        .judges
        .iter()
        .map(|(name, judge)| (name.clone(), trial::of(name, judge, &config.rubrics)))
        .collect();
    // A check must not change what it checks, so this run applies no retention.
    let origin = Origin::Test { afresh: Some(fastrand::u64(..)) };
    let run = offline::start_run(&app, Catalog::empty(), &[], origin, Some(MAX_USD)).await;
    for (name, trial) in judges {
        let called = match &run {
            Ok(run) => call(run.pipeline(), &store, &name, trial).await,
            Err(error) => Err(error.clone()),
        };
        checks.add(&format!("judge {name}"), fixes::judge, called.map(|detail| ((), detail)));
        let judge = run.as_ref().ok().and_then(|run| run.pipeline().admission.judge(&name));
        if let Some(judge) = judge.filter(|judge| judge.config.batch && judge.ready().is_ok()) {
            let tried = Box::pin(batches(judge)).await.map(|detail| ((), detail));
            checks.add(&format!("batches of {name}"), fixes::batches, tried);
        }
    }
    app.close().await;
}

/// Checks the age of the table of prices. An old table may still be right, so it is not a failure.
async fn price_table(store: &Store, config: &Config, checks: &mut Checks) {
    prices::refresh(store, config).await;
    let age = TableAge::read(store).await.map(|age| (age.is_stale(), age.describe()));
    if checks.add("price table", fixes::store, age) == Some(true)
        && let Some(check) = checks.0.last_mut()
    {
        check.status = "stale";
        check.fix = Some(fixes::STALE_PRICES);
    }
}

/// Checks that the judge can be set up, which takes a price and valid headers.
fn price(name: &str, config: &JudgeConfig) -> Result<((), String)> {
    let judge = Judge::new(name, config).map_err(|why| {
        // The headers are at fault if leaving them out changes the outcome.
        let mut without_headers = config.clone();
        without_headers.headers.clear();
        let is_a_header = Judge::new(name, &without_headers).err().as_ref() != Some(&why);
        Error::invalid(why).caused_by(is_a_header.then_some(ErrorCause::BadHeader))
    })?;
    Ok(((), format!("{}, {}", config.model, judge.price_origin())))
}

/// Checks that the judge's batch API answers. No batch is submitted, since one may take a day.
async fn batches(judge: &Judge) -> Result<String> {
    let tried = match judge.batch_api().try_out().await {
        Ok(()) => Ok("the server has a batch API, and takes the key there".to_owned()),
        Err(error) if error.kind == Kind::Missing => {
            Err(Error::unavailable(format!("the server has no batch API: {error}")))
        }
        Err(error) => Err(Error::unavailable(error)),
    };
    tried.map_err(|error| error.caused_by(judge.last_outcome()))
}

async fn open_store(app: &App) -> Result<(Store, String)> {
    let store = app.store().await?;
    let Config { rules, judges, .. } = &app.config;
    let keeps_spans = rules.iter().any(|rule| rule.idle().is_some());
    store.check_rights(keeps_spans, judges.values().any(|judge| judge.batch)).await?;
    Ok((store.clone(), app.config.store.to_string()))
}

/// Checks that the user's own rubrics, and those that the rules name, each have their judges and a
/// budget, and that the rubrics that sinks name exist.
async fn rubrics(config: &Config, store: Option<&Store>) -> Result<String> {
    if config.judges.values().any(|judge| !judge.is_free()) && config.budgets.is_empty() {
        return Err(Error::invalid(
            "no judge is called without a budget; add `[[budgets]]` to juror.toml",
        )
        .caused_by(ErrorCause::NoBudget));
    }
    let catalog = Catalog::of_files(&config.rubrics, None)?.0.with_store(store);
    let own = catalog.written().into_iter().filter(|file| file.path.is_some());
    let mut names: Vec<_> = own.map(|file| file.rubric.name().to_owned()).collect();
    names.extend(config.rules.iter().flat_map(|rule| rule.rubrics.clone()));
    names.sort();
    names.dedup();
    for name in config.broker.feeds.iter().flat_map(|feed| &feed.sink.rubrics) {
        find(&catalog, name).await?;
    }
    for follower in catalog.followers().await?.iter() {
        catalog.check_leader(follower).await.map_err(|error| error.context(follower.name()))?;
    }
    for name in &names {
        let found = find(&catalog, name).await?;
        juror_engine::judge::check_abilities(&config.judges, found.rubric())
            .map_err(Error::invalid)?;
        for judge in found.rubric().every_judge() {
            let rubric = found.rubric().name();
            if !config.judges.contains_key(judge) {
                return Err(Error::invalid(juror_engine::judge::missing(rubric, judge))
                    .caused_by(ErrorCause::UnknownJudge));
            }
            let is_capped =
                config.budgets.iter().any(|budget| budget.scope.covers(rubric, judge, Lane::Live));
            if !is_capped && !config.judges[judge].is_free() {
                return Err(Error::invalid(format!(
                    "no budget covers `{rubric}`; add `[[budgets]]` to juror.toml"
                ))
                .caused_by(ErrorCause::NoBudget));
            }
        }
    }
    Ok(if names.is_empty() { "only the shipped ones".to_owned() } else { names.join(", ") })
}

async fn find(catalog: &Catalog, name: &str) -> Result<Found> {
    let wanted = name.parse::<RubricRef>().map_err(Error::invalid)?;
    Ok(catalog.find(&wanted).await?)
}

/// Says whether any worker takes jobs from the broker.
async fn broker(config: &Config) -> Result<(bool, String)> {
    let mut sender = JobSender::open(&config.broker).await?;
    let has_workers = sender.has_workers().await?;
    sender.finish().await?;
    let workers = if has_workers { "a worker takes" } else { "it answers, and no worker takes" };
    Ok((has_workers, format!("{workers} jobs from {}.jobs", config.broker.namespace)))
}

/// Makes one real call to the judge, and says how it went.
async fn call(
    pipeline: &Pipeline,
    store: &Store,
    judge: &str,
    trial: Result<trial::Trial>,
) -> Result<String> {
    let trial::Trial { rubric, job } = trial?;
    let version = Version { number: 0, rubric: Arc::new(rubric) };
    let outcome = pipeline.score_with(&job, version.into(), &mut JobState::start()).await;
    // A reply can be valid and still halt the judge, as when it costs more than its hold.
    let blocks = store.controls.blocks().await?;
    if let Some(halt) =
        blocks.iter().find(|block| block.kind == BlockKind::Halt && block.covers(judge))
    {
        return Err(Error::unavailable(format!(
            "it is halted: {}; then run `juror judge resume {judge}`",
            halt.reason
        ))
        .caused_by(ErrorCause::JudgeHalted));
    }
    let asked = pipeline.admission.judge(judge);
    // Another process's 429 stops the call before this one has an outcome of its own.
    let is_throttled =
        blocks.iter().any(|block| block.kind == BlockKind::Throttle && block.covers(judge));
    let error_cause = asked.and_then(|judge| match judge.ready() {
        Ok(()) if is_throttled => judge.last_outcome().or(Some(ErrorCause::HttpStatus(429))),
        Ok(()) => judge.last_outcome(),
        Err(_) => Some(ErrorCause::MissingKey),
    });
    let takes_only_batches = asked.is_some_and(|it| it.refusals.refuses_ordinary_calls());
    match outcome.into_result() {
        Ok(result) => match result.cause.clone() {
            Some(cause) => Err(Error::unavailable(cause).caused_by(error_cause)),
            None if result.usage.input_tokens == 0
                && asked.is_some_and(|it| it.config.api != Api::Http) =>
            {
                Err(Error::unavailable(
                    "it reports no usage, so each call is charged its worst case",
                )
                .caused_by(ErrorCause::NoUsage))
            }
            None => Ok(format!("it gave a valid answer, for {}", result.cost_usd)),
        },
        Err(_) if takes_only_batches => {
            Ok("it is a batch deployment, so it was asked nothing; suites \
                                       and deadlines need an ordinary one in `model`, with this \
                                       one in `batch_model`"
                .to_owned())
        }
        Err(why) => Err(Error::unavailable(why).caused_by(error_cause)),
    }
}
