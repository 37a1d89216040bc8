//! Explains what became of a job, and why.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_base::{
    config::Config,
    model::{JobKeys, OutsideScore, Result, ResultView},
};
use juror_core::{Job, JobIds, JobResult, RubricRef, Slice};
use juror_engine::catalog;
use juror_store::{ResultQuery, Store, Task, WITHOUT_SESSION, Waiting};
use juror_traffic::{Event, NoJob, Routing, Rule, lacks_what_is_read};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{App, closing, rubric::Rendered};

/// One result, with what the judge was asked and what it replied.
#[derive(Serialize)]
pub struct Explained {
    #[serde(flatten)]
    pub result: JobResult,
    /// The text of the rubric version that gave the result.
    pub wording: Option<String>,
    /// The prompt, rendered again from the stored sample. Rendering is deterministic, so this is
    /// what the judge got.
    pub prompt: Option<Rendered>,
    pub replies: Vec<String>,
    /// The slices that the sample's tools and documents put it in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<ShownSlice>,
    /// Whether a later result, from more spans of the same trace or session, has replaced this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
}

#[derive(Serialize)]
pub struct ShownSlice {
    /// The slice as `--slice` takes it.
    pub slice: String,
    /// How a document starts, since its id may be only a hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Serialize)]
pub struct Explanation {
    pub job_id: String,
    pub results: Vec<Explained>,
    /// The batches that the job is waiting for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parked: Vec<Waiting>,
    /// When the job's trace or session will be idle, if it is still open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_until: Option<Timestamp>,
    /// The outside scores of the job, its trace or its session.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub feedback: Vec<OutsideScore>,
    /// Why the job may have no result. This is empty if it has one, or is still under way.
    pub possible_causes: Vec<String>,
}

/// Explains the job with this id. If no job has the id, it is tried as the id of a trace.
pub async fn run(app: &App, job_id: String) -> Result<Explanation> {
    let mut results = Vec::new();
    let mut open_until = None;
    let mut possible_causes = Vec::new();
    let mut parked = Vec::new();
    let mut feedback = Vec::new();
    if let Some(store) = app.existing_store().await? {
        // A session's job has the session as its id, so the id may be stored in a redacted form.
        let forms = app.config.redactor.stored_forms("session", &job_id);
        let redacted = &forms[0];
        let tags = vec![("trace_id".to_owned(), job_id.clone())];
        let of_trace = ResultQuery { tags, with_replaced: true, ..ResultQuery::default() };
        let mut found = Vec::new();
        for form in &forms {
            let results = store.records.list(ResultQuery::of_job(form), true);
            found.extend(results.try_collect::<Vec<_>>().await?);
        }
        if found.is_empty() {
            found = store.records.list(of_trace, true).try_collect().await?;
        }
        let unknown = || JobKeys { job_id: redacted.clone(), ..JobKeys::default() };
        feedback =
            store.feedback.of_job(&found.last().map_or_else(unknown, |(it, _)| it.into())).await?;
        let views: Vec<_> = found.iter().map(|(result, _)| ResultView::from(result)).collect();
        for ((result, job), own) in found.into_iter().zip(&views) {
            let mut alike = views
                .iter()
                .filter(|it| it.job_id == own.job_id && it.rubric.name == own.rubric.name);
            let replaced = own.revision().is_some() && alike.any(|other| own.is_replaced_by(other));
            results.push(explain(&app.config, store, result, job, replaced).await?);
        }
        parked = store.batches.waiting(&job_id).await?;
        open_until = store.tasks.due_at(redacted).await?;
        if results.is_empty() && parked.is_empty() && open_until.is_none() {
            possible_causes = match store.feedback.held_until(redacted).await? {
                Some(until) => vec![format!(
                    "Its rule has not drawn it, or a worker has it now. It is kept until {until:.0}, for \
                     an outside score that the rule always judges."
                )],
                None => why_no_job(app, store, redacted).await?,
            };
        }
    }
    if results.is_empty() && parked.is_empty() && open_until.is_none() && possible_causes.is_empty()
    {
        possible_causes = guesses(&job_id, &app.config);
    }
    Ok(Explanation { job_id, results, parked, open_until, feedback, possible_causes })
}

/// Assembles the stored spans of the trace or session with this id again, without publishing
/// anything, and returns why they give no job.
async fn why_no_job(app: &App, store: &Store, id: &str) -> Result<Vec<String>> {
    let routing = Routing::new(app.config.rules.clone(), app.config.redactor.clone());
    let waits = routing.rules().iter().filter_map(|rule| Some((rule.scope.as_str(), rule.idle()?)));
    let waits = waits.flat_map(|(kind, wait)| {
        [(kind, wait)].into_iter().chain((kind == "session").then_some((WITHOUT_SESSION, wait)))
    });
    let tasks: BTreeSet<_> = waits
        .map(|(kind, wait)| Task { key: id.to_owned(), kind: kind.to_owned(), wait })
        .collect();
    let mut causes = Vec::new();
    let explained =
        |why: NoJob| format!("It was passed over as `{}`: {}.", why.cause.as_str(), why.message);
    let note = |events: Vec<Event<'_>>| {
        causes.extend(events.into_iter().filter_map(|event| match event {
            Event::PassedOver(why) => Some(explained(why)),
            Event::Job(job, _) => {
                let reference = catalog::reference(&job).ok()?;
                let rubric = catalog::as_written(&app.config.rubrics, &reference)?;
                lacks_what_is_read(&job, &rubric).map(explained)
            }
            Event::Invalid(invalid) => Some(format!("It makes no valid job: {invalid}.")),
            _ => None,
        }));
        std::future::ready(Ok(()))
    };
    closing::close(&store.spans, &routing, &Vec::from_iter(tasks), note).await?;
    causes.dedup();
    Ok(causes)
}

async fn explain(
    config: &Config,
    store: &Store,
    result: JobResult,
    job: Option<Value>,
    replaced: bool,
) -> Result<Explained> {
    let version = match (result.rubric.name.clone(), result.rubric.version) {
        (Some(name), version @ Some(_)) => store.rubrics.find(&RubricRef { name, version }).await?,
        _ => None,
    };
    let slices = job.as_ref().and_then(Value::as_object).map(slices_of).unwrap_or_default();
    let render = || {
        let rubric = &version.as_ref()?.rubric;
        let job = Job::decode(job?.to_string().as_bytes(), &mut JobIds::default()).ok()?;
        Some(Rendered::new(|name| config.api_of(name), rubric, &rubric.evaluate(&job).ok()?))
    };
    let mut replies = store.records.replies((&result).into()).await?;
    replies.extend(result.raw_reply.clone());
    Ok(Explained {
        prompt: render(),
        wording: version.map(|version| version.source),
        replies,
        slices,
        replaced,
        result,
    })
}

fn slices_of(job: &Map<String, Value>) -> Vec<ShownSlice> {
    let shown =
        |slice: Slice| ShownSlice { text: slice.first_words(job), slice: slice.to_string() };
    Slice::in_sample(job).into_iter().map(shown).collect()
}

/// Lists the usual reasons why the store knows nothing of a job.
fn guesses(job_id: &str, config: &Config) -> Vec<String> {
    let leaves_out = |rule: &&Rule| !rule.chance().by_session && !rule.chance().takes(job_id, None);
    let sampled = config.rules.iter().filter(leaves_out).map(|rule| {
        format!(
            "The rule `{}` samples {}, and this id is not in that share.",
            rule.name,
            rule.chance().rate
        )
    });
    let others = [
        "It may still wait in the broker, for a worker, a budget or a paused judge: see `juror budget`.",
        "It may be a dead letter: see `juror dead list`.",
        "The intake may have passed it over, or left it out of a rule's sample: see juror_intake_passed_over_total.",
        "It may have been pruned or forgotten.",
    ];
    sampled.chain(others.map(str::to_owned)).collect()
}
