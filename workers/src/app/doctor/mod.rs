//! Checks all that scoring needs, and says how to mend what is wrong.

mod fixes;

use std::sync::Arc;

use juror_core::{Job, JobIds, Lane, Rubric, RubricRef, Usd};
use serde::Serialize;

use self::fixes::Fixes;
use super::{
    App,
    offline::{Offline, Options},
};
use crate::{
    broker::JobSender,
    catalog::{Catalog, Found, Version},
    config::Config,
    judge::Judge,
    model::{Error, JobState, Observer, Result},
    pipeline::Outcome,
    store::{BlockKind, Store},
};

/// On top of the config's budgets, for all of the trial calls together.
const MAX_USD: Usd = Usd::from_nanos(250_000_000);
const SAMPLE: &str = r#"{"output": "Hello", "expected": "Hi"}"#;

#[derive(Serialize)]
pub struct Check {
    pub check: String,
    pub status: &'static str,
    pub detail: String,
    pub fix: Option<&'static str>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    /// Records an outcome, and passes its value on.
    fn add<T>(&mut self, check: &str, fixes: Fixes, outcome: Result<(T, String)>) -> Option<T> {
        let (value, status, detail) = match outcome {
            Ok((value, detail)) => (Some(value), "ok", detail),
            Err(error) => (None, "failed", format!("{error:#}")),
        };
        let fix = fixes::choose(fixes, &detail).filter(|_| value.is_none());
        self.0.push(Check { check: check.to_owned(), status, detail, fix });
        value
    }
}

/// `config` is what came of reading the config, which is the first check.
pub async fn run(config: Result<Config>, observer: Arc<dyn Observer>) -> Vec<Check> {
    let mut checks = Checks::default();
    let read = config.map(|config| (config, "it reads".to_owned()));
    if let Some(config) = checks.add("config", fixes::CONFIG, read) {
        examine(App::new(config, observer), &mut checks).await;
    }
    checks.0
}

async fn examine(mut app: App, checks: &mut Checks) {
    let store = checks.add("store", fixes::STORE, open_store(&app).await);
    let config = &mut app.config;
    let fit = rubrics(config, store.as_ref()).await.map(|detail| ((), detail));
    checks.add("rubrics", fixes::RUBRICS, fit);
    let reached = broker(config).await.map(|detail| ((), detail));
    checks.add("broker", fixes::BROKER, reached);
    if let Some(check) =
        checks.0.last_mut().filter(|check| check.status == "failed" && !config.broker_is_named)
    {
        check.status = "unused";
    }

    let mut sinks = Vec::from_iter(config.broker.feeds.iter().map(|feed| &feed.sink));
    sinks.dedup();
    for sink in sinks {
        let found = sink.destination().map(|_| ((), "its address and secrets are set".to_owned()));
        checks.add(&format!("sink {}", sink.name), fixes::SINK, found);
    }

    config.judges.retain(|name, judge| {
        // A fallback's answer would hide the failure.
        (judge.max_attempts, judge.fallback) = (1, None);
        let priced = Judge::new(name, judge)
            .map(|priced| ((), format!("{}, {}", judge.model, priced.price_origin())));
        checks
            .add(&format!("price of {name}"), fixes::PRICE, priced.map_err(Error::invalid))
            .is_some()
    });
    let Some(store) = store else { return };
    let judges: Vec<_> = config
        .judges
        .iter()
        .map(|(name, judge)| (name.clone(), name == "embeddings" || judge.model.contains("embed")))
        .collect();
    let options =
        Options { max_usd: Some(MAX_USD), afresh: true, is_test: true, ..Options::default() };
    let offline = Offline::start(&app, Catalog::empty(), &[], options).await;
    for (name, embeds) in judges {
        let called = match &offline {
            Ok(offline) => call(offline, &store, &name, embeds).await,
            Err(error) => Err(error.clone()),
        };
        checks.add(&format!("judge {name}"), fixes::JUDGE, called.map(|detail| ((), detail)));
    }
    app.close().await;
}

async fn open_store(app: &App) -> Result<(Store, String)> {
    let (store, Config { rules, judges, .. }) = (app.store().await?, &app.config);
    let keeps_spans = rules.iter().any(|rule| rule.idle().is_some());
    store.check_rights(keeps_spans, judges.values().any(|judge| judge.batch)).await?;
    Ok((store.clone(), app.config.store.to_string()))
}

/// The user's own rubrics, and those that the rules name, each need a judge and a budget.
async fn rubrics(config: &Config, store: Option<&Store>) -> Result<String> {
    if !config.judges.is_empty() && config.all_budgets().next().is_none() {
        return Err(Error::invalid(
            "no judge is called without a budget; add `[[budgets]]` to juror.toml",
        ));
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
    for name in &names {
        let found = find(&catalog, name).await?;
        for judge in found.rubric().judges() {
            let rubric = found.rubric().name();
            if !config.judges.contains_key(judge) {
                return Err(Error::invalid(crate::judge::missing(rubric, judge)));
            }
            let is_capped =
                config.all_budgets().any(|budget| budget.scope.covers(rubric, judge, Lane::Live));
            if !is_capped {
                return Err(Error::invalid(format!(
                    "no budget covers `{rubric}`; add `[[budgets]]` to juror.toml"
                )));
            }
        }
    }
    Ok(if names.is_empty() { "only the shipped ones".to_owned() } else { names.join(", ") })
}

async fn find(catalog: &Catalog, name: &str) -> Result<Found> {
    let wanted = name.parse::<RubricRef>().map_err(Error::invalid)?;
    catalog.find(&wanted).await?.map_err(Error::not_found)
}

async fn broker(config: &Config) -> Result<String> {
    let mut sender = JobSender::open(&config.broker).await?;
    let workers = if sender.has_workers().await? { "a worker takes" } else { "no worker takes" };
    sender.finish().await?;
    Ok(format!("{workers} jobs from {}.jobs", config.broker.namespace))
}

async fn call(offline: &Offline, store: &Store, judge: &str, embeds: bool) -> Result<String> {
    let asks = match embeds {
        true => format!("evaluators: [cosine-similarity], embedder: '{judge}'"),
        false => format!(
            "category: binary, judge: '{judge}', prompt: 'Score 1 for a greeting: {{{{ output }}}}'"
        ),
    };
    let version = Version {
        number: 0,
        rubric: Arc::new(
            Rubric::from_yaml(&format!("{{name: doctor, {asks}}}")).map_err(Error::invalid)?,
        ),
    };
    let job = Job::decode(SAMPLE.as_bytes(), &mut JobIds::default()).map_err(Error::invalid)?;
    let outcome = offline.pipeline.score_with(&job, version.into(), &mut JobState::start()).await;
    let blocks = store.controls.blocks().await?;
    if let Some(halt) =
        blocks.iter().find(|block| block.kind == BlockKind::Halt && block.covers(judge))
    {
        return Err(Error::unavailable(format!(
            "it is halted: {}; then run `juror judge resume {judge}`",
            halt.reason
        )));
    }
    match outcome {
        Outcome::Ended { result, .. } => match result.plain.cause.clone() {
            Some(cause) => Err(Error::unavailable(cause)),
            None if result.usage.input_tokens == 0 => Err(Error::unavailable(
                "it reports no usage, so each call is charged its worst case",
            )),
            None => Ok(format!("it gave a valid answer, for {}", result.cost_usd)),
        },
        unfinished => Err(Error::unavailable(unfinished.why_unfinished().to_owned())),
    }
}
