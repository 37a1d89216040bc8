//! Sets a command's process up to call judges, and gives the command its [`Run`].

use std::sync::atomic::Ordering;

use juror_base::{
    metrics::Metrics,
    model::{Error, Origin, Policy, Result},
};
use juror_core::{Budget, Cap, Lane, Period, Rubric, Usd};
use juror_engine::{
    admission::Admission,
    catalog::{self, Catalog},
    pipeline::Pipeline,
    run::Run,
};
use juror_store::Ledger;

use super::App;

/// Builds a pipeline for jobs from `origin`, joins the fleet, and returns a run on that pipeline.
/// It deletes nothing: see [`apply_retention`]. A process that has a pipeline already, as a worker
/// does, calls [`Run::new`] instead.
///
/// A config that lacks what one of `rubrics` needs is refused before anything is spent. `max_usd`
/// is a budget for this run alone, on top of those in the config.
pub(super) async fn start_run(
    app: &App,
    catalog: Catalog,
    rubrics: &[&Rubric],
    origin: Origin,
    max_usd: Option<Usd>,
) -> Result<Run> {
    let config = &mut app.config.clone();
    config.budgets.extend(max_usd.map(run_budget));
    let store = app.store().await?;
    let judges = app.judges().await?;
    Box::pin(app.keep_prices_current(store)).await;
    catalog::warn_of_unknown_rubrics(config, store).await?;

    // The run and admission share one token, so whatever stops the run also stops new calls.
    let stop = app.observer.stop_token()?.child_token();
    let metrics = Metrics::new(config);
    let admission = Admission::new(config, judges, store, metrics.clone(), stop.clone());
    for rubric in rubrics {
        admission.check(rubric, Policy::FILE).map_err(Error::invalid)?;
    }

    // From here on the store has writes and a membership that `App::close` has to finish.
    store.adopt_redaction_key(config).await?;
    app.has_scored.store(true, Ordering::Relaxed);
    admission.join_fleet(Policy::FILE).await?;

    let records = store.records.clone();
    let pipeline = Pipeline::new(config, origin, catalog, admission, records, metrics);
    let run = Run::new(pipeline, config.concurrency.into(), app.observer.clone(), stop);

    // There may be no worker to submit the batches and collect their replies.
    if run.waits_for_batches() {
        let pipeline = run.pipeline().clone();
        let stop = app.batch_runners.1.clone();
        let running = async move { pipeline.admission.run_batches(true, &stop).await };
        app.batch_runners.0.spawn(juror_base::model::background::supervised("batches", running));
    }
    Ok(run)
}

/// Deletes what is past `retention_days`. Commands that score call this once their run has started,
/// because a store that no worker uses would otherwise never be pruned.
///
/// A suite or a tuning may be how someone tries out a mistyped config. So a run that stores no
/// results deletes none, and only expires the verdicts that such runs leave behind.
pub(super) async fn apply_retention(app: &App, run: &Run) -> Result<()> {
    let config = &app.config;
    let store = app.store().await?;
    let stores_results = run.policy().stores;
    if let Err(error) = store.ledger.prune(config.retention.filter(|_| stores_results)).await {
        tracing::warn!("the ledger's ended windows were not pruned: {error}");
    }
    let Some(age) = config.retention else { return Ok(()) };
    if !stores_results {
        return Ok(store.records.expire_loose_verdicts(age).await?);
    }
    store.erasure.prune(age).await?;
    Ok(store.labels.prune(age, config.review.keep_labels).await?)
}

/// The budget for `--max-usd`. Its name is new to the ledger, so it starts with nothing spent.
fn run_budget(usd: Usd) -> Budget {
    let cap = Cap { usd: Some(usd), ..Cap::default() };
    let mut budget = Budget::new(Ledger::name_for_a_run(), cap, Period::Total);
    budget.scope.lane = Some(Lane::Offline);
    budget
}
