//! What the web pages read that no command does. Pages call these, and never the store.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use juror_analysis::ResultSource;
use juror_base::{
    metrics::QueueDepths,
    model::{Alarm, JsonText, Label, OutsideScore, Result, memory},
};
use juror_core::{JobResult, Lane, Rubric, Status, Usd};
use juror_store::{AuditEntry, BudgetStatus, Order, ResultQuery, StoredVersion};

use super::{
    App,
    results::{self, Listed},
    status,
};

/// The worst samples are picked from this many of the latest results.
const RECENT_RESULTS: usize = 500;

/// How far people have got with reviewing one rubric.
pub struct ReviewProgress {
    pub labels: Vec<Label>,
    /// How many times a reviewer has skipped a sample that was drawn at random.
    pub skips: usize,
}

/// Returns the stored rubrics, which give a result its scale and its wording.
pub async fn stored_rubrics(app: &App) -> Result<ResultSource> {
    ResultSource::of(app.store().await?).await
}

/// Lists every stored version, by name and number.
pub async fn stored_versions(app: &App) -> Result<Vec<StoredVersion>> {
    Ok(app.store().await?.rubrics.all().await?)
}

/// Returns the number of the stored version that has this rubric's wording.
pub async fn version_of(app: &App, rubric: &Rubric) -> Result<Option<u32>> {
    Ok(app.store().await?.rubrics.version_of(rubric).await?)
}

/// Returns the outside scores of a result's job, trace or session.
pub async fn feedback(app: &App, result: &JobResult) -> Result<Vec<OutsideScore>> {
    Ok(app.store().await?.feedback.of_job(&result.into()).await?)
}

/// Returns what `juror status` says. `queues` are the depths that this process last read.
pub async fn health(app: &App, queues: Result<QueueDepths>) -> Result<status::Status> {
    Box::pin(status::read(app, app.store().await?, queues)).await
}

/// Reads each budget's current window, without taking the ledger's lock.
pub async fn budgets(app: &App) -> Result<Vec<BudgetStatus>> {
    Ok(app.store().await?.ledger.peek(&app.config.budgets).await?)
}

/// Returns up to `most` recent low scores with the start of their samples, the lowest on its own
/// scale first. No two have the same sample or the same reason, and each rubric gets its turn.
pub async fn worst_recent(
    app: &App,
    query: ResultQuery,
    rubrics: &ResultSource,
    most: usize,
) -> Result<Vec<Listed>> {
    let (recent, _) =
        results::page(app, (query, None), (Order::Newest, None), RECENT_RESULTS, false).await?;
    let share_of_scale = |Listed { result, .. }: &Listed| {
        let counts = result.status == Status::Scored && result.lane != Lane::Shadow;
        let score = result.score.filter(|_| counts)?;
        let share = rubrics.rubric(&result.rubric).ok()?.scale().normalise(score).0;
        (share < 1.0).then_some(share)
    };
    let low = recent.into_iter().filter_map(|listed| Some((share_of_scale(&listed)?, listed)));
    let mut low = Vec::from_iter(low);
    low.sort_by(|(a, _), (b, _)| a.total_cmp(b));

    // Reasons that differ only in their numbers, such as that of an order, describe one failure.
    let mut seen = HashSet::new();
    low.retain(|(_, Listed { result, .. })| {
        let words = result.reason.as_deref().unwrap_or_default().replace(char::is_numeric, "");
        !seen.contains(&result.job_id) && seen.insert(words) && seen.insert(result.job_id.clone())
    });
    let mut turns = HashMap::<_, usize>::new();
    low.sort_by_cached_key(|(_, listed)| {
        *turns.entry(listed.result.rubric.name.clone()).and_modify(|turn| *turn += 1).or_default()
    });

    // Samples can be large, so memory is reserved as each one is read.
    let records = &app.store().await?.records;
    let mut worst = Vec::new();
    for (_, listed) in low.into_iter().take(most) {
        let job = records.job_text_of((&listed.result).into()).await?;
        memory::need(JsonText::bytes_to_show(job.iter().map(|job| &*job.0))).await?;
        worst.push(Listed { job, ..listed }.with_only_excerpts());
    }
    Ok(worst)
}

/// Lists the alarms of the last month, resolved or not, and the steps of rollouts as the audit
/// trail has them.
pub async fn events(app: &App) -> Result<(Vec<Alarm>, Vec<AuditEntry>)> {
    let store = app.store().await?;
    let mut steps = store.audit.entries().await?;
    steps.retain(|entry| entry.change.starts_with("rollout "));
    Ok((store.alarms.all().await?, steps))
}

/// Returns a reviewer's name as their earlier labels spell it.
pub async fn reviewer_spelling(app: &App, name: &str) -> Result<String> {
    Ok(app.store().await?.labels.reviewer_names().await?.spelling_of(name))
}

pub async fn review_progress(app: &App, rubric: &str) -> Result<ReviewProgress> {
    let stored = &app.store().await?.labels;
    Ok(ReviewProgress {
        labels: stored.all(Some(rubric)).await?,
        skips: stored.skips(Some(rubric)).await?.len(),
    })
}

/// Returns what a budget had spent at moments through its current window.
pub async fn spend_history(app: &App, status: &BudgetStatus) -> Result<Vec<(Timestamp, Usd)>> {
    Ok(app.store().await?.ledger.spend_history(status).await?)
}

/// Returns the share of the jobs that a paced budget takes now.
pub async fn paced_share(app: &App, budget: &str) -> Result<f64> {
    Ok(app.store().await?.ledger.pacer(budget).await?.chance(0.0))
}
