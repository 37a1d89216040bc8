//! Chooses the stored samples that the judge reads, and makes one short line of each.

use std::collections::HashSet;

use futures_util::TryStreamExt;
use juror_analysis::ResultSource;
use juror_base::model::{Error, Result, ResultView, counted, quotes::SampleText};
use juror_core::{JobResult, Status, as_text, limits::clip};
use juror_store::{Cursor, ResultQuery};
use serde_json::Value;

use super::{Plan, Request, Subject};
use crate::app::{App, results::request_text};

/// With fewer samples than this, a list would describe the samples and not their kinds.
const FEWEST: usize = 10;
/// The samples are drawn from about this many of the latest results.
const LATEST: usize = 10_000;
const REASON_BYTES: usize = 400;
const EXCERPT_BYTES: usize = 240;

/// One sample, as the judge reads it.
pub(super) struct Item {
    pub(super) line: String,
    /// The whole sample, for checking that the draft does not quote it.
    pub(super) text: SampleText,
    /// The judge's reason, which may retell the sample in other words.
    pub(super) reason: SampleText,
    /// A key for whose sample it is: its user's, or else its session's, or its own.
    pub(super) owner: u64,
}

pub(super) async fn read(
    app: &App,
    request: &Request,
    plan: &Plan<'_>,
    source: &ResultSource,
) -> Result<Vec<Item>> {
    let mut query = ResultQuery { since: request.since, ..ResultQuery::default() };
    match &request.subject {
        Subject::Topics { rubric } => query.rubric = rubric.clone(),
        Subject::Failures { rubric, .. } => {
            query.rubric = Some(rubric.clone());
            query.status = Some(Status::Scored);
            query.max_score = plan.leader.as_ref().and_then(|(_, it)| Some(it.max_score?.0));
        }
    }
    let records = &app.store().await?.records;
    let mut found = Vec::new();
    let mut from = None;
    while found.len() < LATEST {
        let (more, next) = records.latest_matches(&query, from, LATEST - found.len()).await?;
        found.extend(more);
        from = next;
        if from.is_none() {
            break;
        }
    }

    // The order of a hash is random, and is the same on a second run, whose calls are then cached.
    found.sort_by_key(|(cursor, facts)| (facts.sample, *cursor));
    let cursors = Vec::<Cursor>::from_iter(found.iter().map(|(cursor, _)| *cursor));
    let mut rows = records.rows_at(cursors, true);
    let mut seen = HashSet::new();
    let mut items = Vec::new();
    while items.len() < request.samples.max(FEWEST)
        && let Some(row) = rows.try_next().await?
    {
        let (result, Some(job)) = row.parse()? else { continue };
        let line = match &plan.leader {
            None => request_of(&job),
            Some((_, follows)) => {
                let is_taken =
                    source.meaning(&result.rubric).is_ok_and(|it| follows.takes(&result, it.scale));
                is_taken.then(|| failure(&result, &job))
            }
        };
        let view = ResultView::from(&result);
        if let Some(line) = line.filter(|_| view.counts() && seen.insert(view.sample_key())) {
            let draw = view.draw();
            let owner = draw.user.or(draw.cluster).unwrap_or(view.facts().content);
            let reason = SampleText::new(&Value::Null, result.reason.as_deref());
            items.push(Item { line, text: SampleText::new(&job, []), reason, owner });
        }
    }
    if items.len() < FEWEST {
        let what = plan.leader.as_ref().map_or("request", |_| "failure");
        let why =
            if app.config.store_samples { "" } else { "; the config has `store_samples = false`" };
        return Err(Error::invalid(format!(
            "too few {what}s to draft from: the store has {} with a sample, and it takes {FEWEST}{why}",
            counted(items.len() as u64, what)
        )));
    }
    Ok(items)
}

/// The judge's reason, and then the start of the reply unless the reason has that.
fn failure(result: &JobResult, job: &Value) -> String {
    let reason = one_line(result.reason.as_deref().unwrap_or_default(), REASON_BYTES);
    let reply = one_line(&as_text(&job["output"]), EXCERPT_BYTES / 2);
    if reason.contains(reply.trim_end_matches('…')) {
        reason
    } else {
        format!("{reason} (The reply: {reply})")
    }
}

fn request_of(job: &Value) -> Option<String> {
    request_text(job).map(|text| one_line(&text, EXCERPT_BYTES))
}

fn one_line(text: &str, bytes: usize) -> String {
    clip(&Vec::from_iter(clip(text, 2 * bytes).split_whitespace()).join(" "), bytes)
}
