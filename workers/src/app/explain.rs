//! What became of a job, and why.

use futures_util::TryStreamExt;
use juror_core::{Job, JobIds, JobResult, RubricRef, sampling::Rule};
use serde::Serialize;
use serde_json::Value;

use super::{App, rubric::Rendered};
use crate::{
    config::Config,
    model::Result,
    store::{ResultQuery, Store},
};

#[derive(Serialize)]
pub struct Explained {
    #[serde(flatten)]
    pub result: JobResult,
    /// The version's file.
    pub wording: Option<String>,
    /// The stored sample in that wording, which always renders the same.
    pub prompt: Option<Rendered>,
    pub replies: Vec<String>,
}

#[derive(Serialize)]
pub struct Explanation {
    pub job_id: String,
    pub results: Vec<Explained>,
    /// For a job that has no result.
    pub possible_causes: Vec<String>,
}

/// If no job has the id, it is taken for that of a trace.
pub async fn run(app: &App, job_id: String) -> Result<Explanation> {
    let mut results = Vec::new();
    if let Some(store) = app.existing_store().await? {
        let mut found: Vec<_> =
            store.records.list(ResultQuery::of_job(&job_id), true).try_collect().await?;
        if found.is_empty() {
            let tags = vec![("trace_id".to_owned(), job_id.clone())];
            found = store
                .records
                .list(ResultQuery { tags, ..ResultQuery::default() }, true)
                .try_collect()
                .await?;
        }
        for (result, job) in found {
            results.push(explain(store, result, job).await?);
        }
    }
    let possible_causes =
        if results.is_empty() { guesses(&job_id, &app.config) } else { Vec::new() };
    Ok(Explanation { job_id, results, possible_causes })
}

async fn explain(store: &Store, result: JobResult, job: Option<Value>) -> Result<Explained> {
    let version = match (result.rubric.name.clone(), result.rubric.version) {
        (Some(name), version @ Some(_)) => store.rubrics.find(&RubricRef { name, version }).await?,
        _ => None,
    };
    let render = || {
        let (rubric, job) = (
            &version.as_ref()?.rubric,
            Job::decode(job?.to_string().as_bytes(), &mut JobIds::default()).ok()?,
        );
        Some(Rendered::new(rubric, &rubric.evaluate(&job).ok()?))
    };
    let mut replies = store.records.replies(&result.id).await?;
    replies.extend(result.raw_reply.clone());
    Ok(Explained {
        prompt: render(),
        wording: version.map(|version| version.source),
        replies,
        result,
    })
}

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
