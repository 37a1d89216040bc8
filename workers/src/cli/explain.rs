//! `juror explain`: what became of a job, and why.

use futures_util::TryStreamExt;
use juror_core::{Job, JobIds, JobResult, RubricRef, sampling::Rule};
use serde::Serialize;
use serde_json::{Value, json};

use super::rubric::Rendered;
use crate::{
    cli::{exit::Exit, terminal::Format},
    config::Config,
    model::Result,
    store::{Filter, Store},
};

#[derive(clap::Args)]
pub(super) struct Args {
    job_id: String,
}

#[derive(Serialize)]
struct Explained {
    #[serde(flatten)]
    result: JobResult,
    /// The version's file.
    wording: Option<String>,
    /// The stored sample in that wording, which always renders the same.
    prompt: Option<Rendered>,
    replies: Vec<String>,
}

pub(super) async fn run(Args { job_id }: Args, config: Config, format: Format) -> Result<Exit> {
    let mut results = Vec::new();
    if let Some(store) = Store::open_existing(&config.store).await? {
        let filter =
            Filter { job_id: Some(job_id.clone()), with_samples: true, ..Filter::default() };
        for (result, job) in store.records.list(filter).try_collect::<Vec<_>>().await? {
            results.push(explain(&store, result, job).await?);
        }
    }
    let guesses = if results.is_empty() { guesses(&job_id, &config) } else { Vec::new() };
    format.print(
        &json!({"job_id": job_id, "results": results, "possible_causes": guesses}),
        |_| {
            if results.is_empty() {
                return format!(
                    "{} has no result for `{job_id}`.\n- {}",
                    config.store,
                    guesses.join("\n- ")
                );
            }
            results.iter().map(describe).collect::<Vec<_>>().join("\n\n")
        },
    )?;
    Ok(if results.is_empty() { Exit::Refused } else { Exit::Done })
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

fn describe(Explained { result, wording, prompt, replies }: &Explained) -> String {
    let outcome = match (&result.cause, result.score) {
        (Some(cause), _) => format!("has no score: {}. {cause}", cause.kind.as_str()),
        (None, score) => {
            format!("scored {}. {}", json!(score), result.reason.as_deref().unwrap_or_default())
        }
    };
    let JobResult { rubric, attempts, cost_usd, sample_rate, finished_at, .. } = result;
    let mut text = format!(
        "=== {rubric} {outcome}\nlane {}, ended {finished_at:.0}, sample rate {sample_rate}, model {}, attempts {attempts}, cost {cost_usd}{}",
        result.lane.as_str(),
        result.model.as_deref().unwrap_or("none"),
        if result.cached { ", from the cache" } else { "" },
    );
    text.extend(wording.iter().map(|source| {
        format!(
            "\n--- wording, {}\n{}",
            rubric.digest.as_deref().unwrap_or_default(),
            source.trim_end()
        )
    }));
    text += &prompt
        .as_ref()
        .map_or("\nThere is no prompt to show.".to_owned(), |prompt| format!("\n{prompt}"));
    text.extend(replies.iter().map(|reply| format!("\n--- reply\n{reply}")));
    text
}
