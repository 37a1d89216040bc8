//! Sends each case to the application or the model under test, and scores the reply.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use juror_core::{
    CauseKind, JobResult, Score, Usd,
    limits::clip,
    suite::{Baseline, Baselines, Message, Reply, Speaker, Suite},
};
use serde::Serialize;

use super::{
    Request,
    plan::{self, Planned},
    target::Application,
};
use crate::{
    app::{
        App,
        offline::{Offline, Options},
    },
    catalog::Catalog,
    judge,
    model::{Error, JobState, Result},
    pipeline::{Outcome, Pipeline},
};

/// What budgets count the calls to the model under test as.
const PURPOSE: &str = "suite";
const DEFAULT_MAX_TOKENS: u32 = 1024;
const KEPT_OUTPUT_BYTES: usize = 2000;
const NO_EVIDENCE: &str = "the reply lacks evidence that this rubric reads; a target answers with a JSON object that has `context` or `steps` beside `output`";

enum Tested {
    /// A judge from the config.
    Model(String),
    Application(Application),
}

pub(super) struct Scored {
    pub(super) id: String,
    pub(super) threshold: f64,
    /// With the parts of its worst run, or else why it has no score.
    pub(super) outcome: Result<(Baseline, Vec<Part>), String>,
    pub(super) cost_usd: Usd,
}

#[derive(Serialize)]
pub(super) struct Part {
    pub(super) name: String,
    digest: String,
    weight: f64,
    /// From 0 to 1.
    pub(super) score: Score,
    pub(super) reason: String,
}

pub(super) async fn score(
    suite: Suite,
    application: Option<Application>,
    baselines: &Baselines,
    request: &Request,
    app: &App,
) -> Result<Vec<Scored>> {
    let (config, store) = (&app.config, app.store().await?);
    let catalog = Catalog::of_files(&config.rubrics, None)?.0.with_store(Some(store));
    let planned = plan::cases(
        suite,
        application.is_some(),
        baselines,
        request,
        &catalog,
        &judge::all(config)?,
    )
    .await?;
    let rubrics: Vec<_> = planned
        .iter()
        .flat_map(|case| &case.rubrics)
        .map(|(version, _)| &*version.rubric)
        .collect();
    let options = Options { max_usd: request.max_usd, is_test: true, ..Options::default() };
    let Offline { pipeline, stop, .. } = Offline::start(app, catalog, &rubrics, options).await?;
    if application.is_none() && planned.iter().any(|planned| planned.case.output.is_none()) {
        pipeline.can_reply(request.model(), PURPOSE).map_err(Error::invalid)?;
    }

    app.observer.begin(Some(planned.len() as u64));
    let tested = Arc::new(
        application.map_or_else(|| Tested::Model(request.model().to_owned()), Tested::Application),
    );
    let start = |case| tokio::spawn(score_case(pipeline.clone(), tested.clone(), case));
    let scored = stream::iter(planned).map(start).buffered(usize::from(config.concurrency) * 2);
    let scored = scored.inspect(|_| app.observer.advance(1, &String::new)).try_collect().await;
    app.observer.end();
    if stop.is_cancelled() {
        return Err(Error::unavailable("it was asked to stop"));
    }
    scored.map_err(Error::unavailable)
}

async fn score_case(pipeline: Arc<Pipeline>, tested: Arc<Tested>, planned: Planned) -> Scored {
    let mut cost_usd = Usd::ZERO;
    let outcome = average(&pipeline, &tested, &planned, &mut cost_usd).await;
    Scored { id: planned.case.id, threshold: planned.threshold, outcome, cost_usd }
}

/// One run that fails leaves the case without a score, since the rest would be no fair sample.
async fn average(
    pipeline: &Pipeline,
    tested: &Tested,
    planned: &Planned,
    cost: &mut Usd,
) -> Result<(Baseline, Vec<Part>), String> {
    let mut runs = Vec::new();
    for _ in 0..planned.case.runs.unwrap_or(1) {
        let reply = reply(pipeline, tested, planned, cost).await?;
        let parts = parts(pipeline, planned, &reply, cost).await?;
        runs.push((
            parts.iter().map(|part| part.weight * part.score.0).sum::<f64>(),
            reply.output,
            parts,
        ));
    }
    let mean = runs.iter().map(|run| run.0).sum::<f64>() / runs.len() as f64;
    let (_, output, parts) =
        runs.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a run");
    let now = Baseline {
        score: Score((mean * 1e6).round() / 1e6),
        measuring: planned.measuring.clone(),
        rubrics: parts.iter().map(|part| (part.name.clone(), part.digest.clone())).collect(),
        output: if planned.has_a_pair() { output } else { clip(&output, KEPT_OUTPUT_BYTES) },
    };
    Ok((now, parts))
}

async fn reply(
    pipeline: &Pipeline,
    tested: &Tested,
    Planned { case, .. }: &Planned,
    cost: &mut Usd,
) -> Result<Reply, String> {
    let model = match (&case.output, tested) {
        (Some(recorded), _) => return Ok(Reply::plain(recorded.clone())),
        (None, Tested::Model(model)) => model,
        (None, Tested::Application(_)) if pipeline.gate.closing().is_cancelled() => {
            return Err("it was asked to stop".to_owned());
        }
        (None, Tested::Application(application)) => {
            return application.reply(case).await.map_err(|why| format!("the target: {why}"));
        }
    };
    let said = |role, text: &Option<String>| text.clone().map(|content| Message { role, content });
    let messages = said(Speaker::System, &case.system_prompt)
        .into_iter()
        .chain(said(Speaker::User, &case.input));
    let messages: Vec<_> = messages.chain(case.messages.iter().flatten().cloned()).collect();
    let (max_tokens, mut state) =
        (case.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS), JobState::start());
    let reply = pipeline.reply(model, PURPOSE, &messages, max_tokens, &mut state).await;
    *cost += state.cost_usd;
    reply.map(Reply::plain).map_err(|why| format!("the model under test: {why}"))
}

async fn parts(
    pipeline: &Pipeline,
    planned: &Planned,
    reply: &Reply,
    cost: &mut Usd,
) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    for (version, weight) in &planned.rubrics {
        let (rubric, mut state) = (&version.rubric, JobState::start());
        let job_for =
            |reply: &Reply| plan::job(&planned.case, rubric, reply, planned.baseline.as_deref());
        let job = job_for(reply);
        let outcome = pipeline.score_with(&job, version.clone(), &mut state).await;
        *cost += state.cost_usd;
        let failed = |why: String| format!("{}: {why}", rubric.name());
        let JobResult { score, reason, cause, .. } = match outcome {
            Outcome::Ended { result, .. } => result.plain,
            unfinished => return Err(failed(unfinished.why_unfinished().to_owned())),
        };
        // The case was tried with another reply, so this one is what cannot be checked, unless all
        // that it lacks is evidence.
        let lacks_evidence = || rubric.evaluate(&job_for(&reply.clone().completed())).is_ok();
        let (score, reason) = match &cause {
            Some(cause) if cause.kind == CauseKind::InvalidJob => {
                if lacks_evidence() {
                    return Err(failed(NO_EVIDENCE.to_owned()));
                }
                (Some(rubric.scale().min), Some(cause.message.clone()))
            }
            _ => (score, reason),
        };
        let score =
            score.ok_or_else(|| failed(cause.map(|cause| cause.message).unwrap_or_default()))?;
        parts.push(Part {
            name: rubric.name().to_owned(),
            digest: rubric.digest().to_owned(),
            weight: *weight,
            score: rubric.scale().normalise(score),
            reason: reason.unwrap_or_default(),
        });
    }
    Ok(parts)
}
