//! Trials: a wording scores stored samples, or its judge is probed on them. The wording need not be
//! published. No result is stored, so no figure moves, and the calls are paid for under the budgets.
//!
//! `drawing` picks the samples and prices them, `judging` puts one to the judge, and `outcome` and
//! `probe_report` say what came of it. `served` keeps the trials that a server runs for its pages.

mod drawing;
mod judging;
mod outcome;
mod probe_report;
mod served;

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use juror_base::model::{Origin, Result};
use juror_core::Usd;
use juror_engine::{
    catalog::{Catalog, Version},
    run::Order,
};
use parking_lot::Mutex;

use self::{drawing::Source, judging::Judging};
pub use self::{
    drawing::{Choice, Plan, plan},
    outcome::{Finding, Outcome},
    served::ServedTrials,
};
use super::{App, offline};

pub const DEFAULT_SAMPLES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Each sample is scored once, and held against the live version and people's labels.
    Try,
    /// Each sample is judged afresh several times, as it is and with its reply changed.
    Probe,
}

/// Carries out `plan`, and adds each finding to `outcome` as it arrives.
pub async fn run(
    app: &App,
    plan: &Plan,
    max_usd: Option<Usd>,
    outcome: &Mutex<Outcome>,
) -> Result<()> {
    let rubric = &plan.rubric;
    let store = app.store().await?;
    let afresh = (plan.kind == Kind::Probe).then(|| fastrand::u64(..));
    let run =
        offline::start_run(app, Catalog::empty(), &[rubric], Origin::Trial { afresh }, max_usd)
            .await?;
    let version = Arc::new(Version { number: plan.version.unwrap_or(0), rubric: rubric.clone() });

    // Each sample is read again as its turn comes, so one that has been deleted since is left out.
    let read = |sample: drawing::Sample| {
        let version = version.clone();
        async move {
            let job = match &sample.source {
                Source::Stored(stored) => stored.job_for(rubric, store).await?,
                Source::Example(job) => Some((**job).clone()),
            };
            let (kind, drawn_at) = (plan.kind, plan.drawn_at);
            Ok(job.map(|job| Judging { kind, sample, job, version, drawn_at }))
        }
    };
    let work = stream::iter(plan.samples.clone()).then(read).try_filter_map(|it| ready(Ok(it)));
    let mut running = run.start(work.boxed(), Order::AsFinished, Some(plan.samples.len() as u64));
    while let Some(finding) = running.next().await {
        outcome.lock().add(finding);
    }
    let summary = running.finish();
    outcome.lock().end(summary.spent, summary.why_incomplete());

    // The rates of a probe that was cut short would stand for the whole, so they are not kept.
    let rates = outcome.lock().whole_probe(plan);
    if let Some(rates) = rates {
        let rates = rates.or_earlier(store.rubrics.latest_probe(rubric).await?);
        store.rubrics.keep_probe(rubric, &rates).await?;
    }
    Ok(())
}
