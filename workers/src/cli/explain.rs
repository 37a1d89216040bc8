//! `juror explain` shows what became of one job: its results, prompts and the judge's replies.

use juror_base::model::Result;
use juror_core::{JobResult, Vote, tags::CUT_TAG};
use juror_store::Waiting;
use serde_json::json;

use super::{exit::Exit, terminal::Format};
use crate::app::{
    App,
    explain::{self, Explained, Explanation},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The id of a job, a trace or a session
    job_id: String,
}

pub(super) async fn run(Args { job_id }: Args, app: &App, format: Format) -> Result<Exit> {
    let explanation = explain::run(app, job_id).await?;
    format.print(&explanation, |explanation| describe_job(explanation, app))?;
    Ok(Exit::refused_if(explanation.results.is_empty() && explanation.parked.is_empty()))
}

/// Describes each result and parked call of the job, or else why it may have none.
fn describe_job(explanation: &Explanation, app: &App) -> String {
    let Explanation { job_id, results, parked, open_until, feedback, possible_causes } =
        explanation;
    let open = open_until.map(|until| {
        format!("`{job_id}` is open. Unless more spans come, it is judged at {until:.0}.")
    });
    if results.is_empty() && parked.is_empty() && open.is_none() {
        let causes = possible_causes.join("\n- ");
        return format!("{} has no result for `{job_id}`.\n- {causes}", app.config.store);
    }
    // The id of a trace or a session can lead to jobs that have other ids.
    let with_job_id = |explained: &Explained| match &explained.result.job_id {
        own if own == job_id => describe_result(explained),
        own => format!("Job {own}\n{}", describe_result(explained)),
    };
    let parked = parked.iter().map(|waiting| describe_parked(job_id, waiting));
    let feedback = feedback.iter().map(|given| {
        format!(
            "Feedback {} at {:.0}. {}",
            given.slice(),
            given.received_at,
            given.reason.as_deref().unwrap_or_default()
        )
    });
    Vec::from_iter(results.iter().map(with_job_id).chain(parked).chain(open).chain(feedback))
        .join("\n\n")
}

/// Describes a job whose call waits in a provider's batch.
fn describe_parked(
    job_id: &str,
    Waiting { rubric, since, stage, batch, deadline }: &Waiting,
) -> String {
    let mut text = format!("`{job_id}` is parked for `{}`", rubric.as_deref().unwrap_or_default());
    text.extend(since.map(|since| format!(" since {since:.0}")));
    text += &match (*stage, batch) {
        ("ended", _) => ". Its call has ended, and it is on its way back to the queue.".to_owned(),
        (_, Some(batch)) => format!(". Its call is in the provider's batch {batch}."),
        _ => ". Its call waits for the next batch to be sent.".to_owned(),
    };
    text.extend(deadline.map(|at| format!(" At {at:.0} it goes to the ordinary API.")));
    text
}

fn describe_result(explained: &Explained) -> String {
    let Explained { result, wording, prompt, replies, slices, replaced } = explained;
    let outcome = match (&result.cause, result.score) {
        (Some(cause), _) => format!("has no score: {}. {cause}", cause.kind.as_str()),
        (None, None) => format!("gave a label. {}", result.reason.as_deref().unwrap_or_default()),
        (None, score) => {
            format!("scored {}. {}", json!(score), result.reason.as_deref().unwrap_or_default())
        }
    };
    let JobResult { rubric, attempts, cost_usd, sample_rate, finished_at, .. } = &result;
    let mut text = format!(
        "=== {rubric} {outcome}\nlane {}, ended {finished_at:.0}, sample rate {sample_rate}, model {}, attempts {attempts}, cost {cost_usd}{}",
        result.lane.as_str(),
        result.model.as_deref().unwrap_or("none"),
        if result.cached { ", from the cache" } else { "" },
    );

    // How the verdict was reached.
    text.extend(result.label.iter().map(|category| format!("\nIts label is `{category}`.")));
    text.extend(
        (result.flipped == Some(true))
            .then_some("\nThe verdict changed with the order of the two."),
    );
    text.extend(
        result
            .fallback
            .then_some("\nA fallback judge served, so statistics keep this score apart."),
    );
    text.extend(result.votes.iter().map(|vote @ Vote { judge, model, confidence, .. }| {
        let sure = confidence.map(|it| format!(", {:.1}% sure", it * 100.0)).unwrap_or_default();
        format!("\n{judge} ({model}) said {}{sure}.", vote.verdict())
    }));
    text.extend(result.failed_jurors.iter().map(|juror| format!("\n{juror} gave no vote.")));
    text.extend(match (result.escalated, result.audit_agreed) {
        (Some(true), _) => Some("\nThe jury was split or unsure, so the last judge decided."),
        (Some(false), Some(true)) => {
            Some("\nThe jury decided. The last judge audited that, and agreed.")
        }
        (Some(false), Some(false)) => {
            Some("\nThe jury decided. The last judge audited that, and disagreed.")
        }
        (Some(false), None) => Some("\nThe jury decided."),
        (None, _) => None,
    });

    // What was judged, and the exchange with the judge.
    text.extend(replaced.then_some("\nA later result, with more spans, has taken its place."));
    text.extend(result.tags.get(CUT_TAG).map(|cut| format!("\nIts sample is {cut}.")));
    text.extend((!slices.is_empty()).then_some("\n--- slices"));
    text.extend(slices.iter().map(|shown| match &shown.text {
        Some(start) => format!("\n{}  {}", shown.slice, json!(start)),
        None => format!("\n{}", shown.slice),
    }));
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
