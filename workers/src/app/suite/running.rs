//! Sends each case to the application or the model under test, and scores the reply.

use std::{collections::BTreeMap, sync::Arc};

use juror_base::model::{Error, JobState, Origin, Result};
use juror_core::{
    CauseKind, JobResult, Score, Usd,
    limits::clip,
    suite::{Baseline, Baselines, Message, Reply, Speaker, Suite},
};
use juror_engine::{
    catalog::Catalog,
    pipeline::Pipeline,
    run::{Done, Work},
};
use serde::Serialize;

use super::{
    Request,
    plan::{self, Planned, Weighted},
    target::Application,
};
use crate::app::{App, offline};

/// The rubric name under which budgets count the calls to the model under test.
const PURPOSE: &str = "suite";
const DEFAULT_MAX_TOKENS: u32 = 1024;
/// How much of a reply a baseline keeps, unless a pairwise rubric needs all of it.
const KEPT_OUTPUT_BYTES: usize = 2000;
const NO_EVIDENCE: &str = "the reply lacks evidence that this rubric reads; a target answers with a JSON object that has `context` or `steps` beside `output`";
const BY_FALLBACK: &str =
    "its judge is unavailable, and a fallback's score cannot be held against a baseline";

/// What gives the replies that are scored.
enum Tested {
    /// A model, by the name of its judge in the config.
    Model(String),
    Application(Application),
}

/// What came of one case.
pub(super) struct Scored {
    pub(super) id: String,
    pub(super) threshold: f64,
    pub(super) pass_mark: Option<f64>,
    pub(super) outcome: Result<Measured, Unscored>,
    pub(super) cost_usd: Usd,
}

/// A case's score, as the mean over its repetitions.
pub(super) struct Measured {
    /// The score in the form in which `suite accept` would keep it.
    pub(super) now: Baseline,
    /// What each rubric gave the worst repetition.
    pub(super) parts: Vec<Part>,
    /// Each rubric's mean over the repetitions, from 0 to 1.
    pub(super) scores: BTreeMap<String, Score>,
}

/// Why a case has no score. Each variant has a message for the reader.
pub(super) enum Unscored {
    /// The application under test crashed, answered with an error or with nothing, or was late.
    NoReply(String),
    /// The application replied without the evidence that a rubric reads.
    NoEvidence(String),
    /// A judge or a provider failed, or the run could not go on.
    Error(String),
}

/// One rubric's verdict on one reply.
#[derive(Serialize)]
pub(super) struct Part {
    pub(super) name: String,
    digest: String,
    weight: f64,
    /// The score, scaled to lie between 0 and 1.
    pub(super) score: Score,
    pub(super) reason: String,
}

/// Scores the cases that the request chooses, and returns them in the suite's order.
pub(super) async fn score(
    suite: Suite,
    application: Option<Application>,
    baselines: &Baselines,
    request: &Request,
    app: &App,
) -> Result<Vec<Scored>> {
    let store = app.store().await?;
    let catalog = Catalog::of_files(&app.config.rubrics, None)?.0.with_store(Some(store));
    let planned = plan::cases(
        suite,
        application.is_some(),
        baselines,
        request,
        &catalog,
        &app.judges().await?,
    )
    .await?;
    let rubrics: Vec<_> = planned
        .iter()
        .flat_map(|case| &case.rubrics)
        .map(|weighted| &*weighted.version.rubric)
        .collect();
    let origin = Origin::Test { afresh: None };
    let run = offline::start_run(app, catalog, &rubrics, origin, request.max_usd).await?;
    offline::apply_retention(app, &run).await?;
    if application.is_none() && planned.iter().any(|planned| planned.case.output.is_none()) {
        run.pipeline().can_reply(request.model(), PURPOSE).map_err(Error::invalid)?;
    }

    let tested = Arc::new(
        application.map_or_else(|| Tested::Model(request.model().to_owned()), Tested::Application),
    );
    let work = planned.into_iter().map(|planned| Testing { planned, tested: tested.clone() });
    let work = Vec::from_iter(work);
    let (scored, summary) = run.collect(work).await;
    // The cases that a Ctrl-C caught under way end as errors, which must not pass for a result.
    if run.stop_token().is_cancelled() {
        let why = summary.stopped_by.as_deref().unwrap_or("it was asked to stop");
        return Err(Error::unavailable(why));
    }
    Ok(scored)
}

/// Gets the replies to one case and scores them. A case that fails does not stop the other cases.
struct Testing {
    planned: Planned,
    tested: Arc<Tested>,
}

impl Work for Testing {
    type Output = Scored;

    const NOUN: &'static str = "case";
    /// A case waits for its reply, and only then for its judges.
    const ITEMS_PER_CALL: usize = 2;

    async fn perform(self, pipeline: &Pipeline) -> Done<Scored> {
        let Self { planned, tested } = self;
        let mut cost_usd = Usd::ZERO;
        let outcome = Box::pin(measure(pipeline, &tested, &planned, &mut cost_usd)).await;
        let Planned { case, threshold, pass_mark, .. } = planned;
        let scored = Scored { id: case.id, threshold, pass_mark, outcome, cost_usd };
        Done::new(Ok(scored), cost_usd)
    }
}

/// One reply to a case, with its verdicts and their weighted mean.
struct Repetition {
    score: f64,
    output: String,
    parts: Vec<Part>,
}

/// Repeats a case as often as its `runs` says. If one repetition fails, the case has no score,
/// since the others would not be a fair sample.
async fn measure(
    pipeline: &Pipeline,
    tested: &Tested,
    planned: &Planned,
    cost: &mut Usd,
) -> Result<Measured, Unscored> {
    let mut repetitions = Vec::new();
    for _ in 0..planned.case.runs.unwrap_or(1) {
        let reply = reply(pipeline, tested, planned, cost).await?;
        let parts = parts(pipeline, planned, &reply, cost).await?;
        let score = parts.iter().map(|part| part.weight * part.score.0).sum();
        repetitions.push(Repetition { score, output: reply.output, parts });
    }
    let of_each = Vec::from_iter(repetitions.iter().map(|it| it.score));
    let mut by_rubric = BTreeMap::<_, Vec<f64>>::new();
    for part in repetitions.iter().flat_map(|it| &it.parts) {
        by_rubric.entry(part.name.clone()).or_default().push(part.score.0);
    }
    let rounded_mean =
        |all: Vec<f64>| Score((all.iter().sum::<f64>() / all.len() as f64 * 1e6).round() / 1e6);
    let scores = by_rubric.into_iter().map(|(name, all)| (name, rounded_mean(all))).collect();
    let worst = repetitions.into_iter().min_by(|a, b| a.score.total_cmp(&b.score));
    let Repetition { output, parts, .. } = worst.expect("a case runs at least once");
    let now = Baseline {
        score: rounded_mean(of_each),
        measuring: planned.measuring.clone(),
        rubrics: parts.iter().map(|part| (part.name.clone(), part.digest.clone())).collect(),
        output: if planned.has_a_pair() { output } else { clip(&output, KEPT_OUTPUT_BYTES) },
    };
    Ok(Measured { now, parts, scores })
}

/// Gets the reply to score: the case's own `output`, or else the answer of what is under test.
async fn reply(
    pipeline: &Pipeline,
    tested: &Tested,
    Planned { case, .. }: &Planned,
    cost: &mut Usd,
) -> Result<Reply, Unscored> {
    let model = match (&case.output, tested) {
        (Some(recorded), _) => return Ok(Reply::plain(recorded.clone())),
        (None, Tested::Model(model)) => model,
        (None, Tested::Application(_)) if pipeline.admission.closing().is_cancelled() => {
            return Err(Unscored::Error("it was asked to stop".to_owned()));
        }
        (None, Tested::Application(application)) => {
            let reply = application.reply(case).await;
            return reply.map_err(|why| Unscored::NoReply(format!("the target: {why}")));
        }
    };
    let said = |role, text: &Option<String>| text.clone().map(|content| Message { role, content });
    let messages = said(Speaker::System, &case.system_prompt)
        .into_iter()
        .chain(said(Speaker::User, &case.input));
    // Providers take a tool's message only with the id of its call, which a case does not keep.
    let history = case.messages.iter().flatten().map(|message| match message.role {
        Speaker::Tool => Message {
            role: Speaker::User,
            content: format!("A tool answered: {}", message.content),
        },
        _ => message.clone(),
    });
    let messages: Vec<_> = messages.chain(history).collect();
    let max_tokens = case.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
    let mut state = JobState::start();
    let reply = pipeline.reply(model, PURPOSE, &messages, max_tokens, &mut state).await;
    *cost += state.cost_usd;
    reply.map(Reply::plain).map_err(|why| Unscored::Error(format!("the model under test: {why}")))
}

/// Scores a reply with each of the case's rubrics.
async fn parts(
    pipeline: &Pipeline,
    planned: &Planned,
    reply: &Reply,
    cost: &mut Usd,
) -> Result<Vec<Part>, Unscored> {
    let mut parts = Vec::new();
    for Weighted { version, weight } in &planned.rubrics {
        let rubric = &version.rubric;
        let mut state = JobState::start();
        let job_for =
            |reply: &Reply| planned.case.job_for(rubric, reply, planned.baseline.as_deref());
        let job = job_for(reply);
        let outcome = pipeline.score_with(&job, version.clone(), &mut state).await;
        *cost += state.cost_usd;
        let failed = |why: String| Unscored::Error(format!("{}: {why}", rubric.name()));
        let JobResult { score, reason, cause, fallback, .. } =
            outcome.into_result().map_err(failed)?;
        if fallback {
            return Err(failed(BY_FALLBACK.to_owned()));
        }

        // Planning showed that the rubric can check this case with a stand-in reply. So an invalid
        // job is the fault of the real reply, which gets the lowest score, with two exceptions.
        let lacks_evidence = || rubric.evaluate(&job_for(&reply.clone().completed())).is_ok();
        let (score, reason) = match &cause {
            Some(cause) if cause.kind == CauseKind::InvalidJob => {
                // The job became invalid only by redaction.
                if rubric.evaluate(&job).is_ok() {
                    return Err(failed(cause.message.clone()));
                }
                // The reply lacks nothing but evidence, such as its `context`.
                if lacks_evidence() {
                    return Err(Unscored::NoEvidence(format!("{}: {NO_EVIDENCE}", rubric.name())));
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
