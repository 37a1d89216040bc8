//! What `backfill`, `retry` and `calibrate --rescore` share. Each scores stored samples again,
//! shows the worst case first, and stops when a budget runs out.

use futures_util::stream::BoxStream;
use juror_base::model::{Origin, Priority, Result};
use juror_core::{JobResult, Rubric, Status, Usd};
use juror_engine::{
    catalog::Catalog,
    run::{Order, Run, Scoring, Work},
};
use serde::Serialize;

use super::{App, offline};

/// The plan for scoring stored samples again, and then how it went.
#[derive(Default, Serialize)]
pub struct Rescored {
    /// How many samples there were to score at the start.
    pub samples: u64,
    pub worst_case_usd: Usd,
    pub scored: u64,
    pub errors: u64,
    /// The samples that the rubric does not apply to, and runs with no reply that it does not score.
    pub passed_over: u64,
    pub spent_usd: Usd,
    pub stopped_by: Option<String>,
    /// How many scores the broker has taken for the sinks that `--sink` named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
}

/// Starts a run whose results are stored, and applies retention.
pub(super) async fn start_run(
    app: &App,
    catalog: Catalog,
    rubrics: &[&Rubric],
    priority: Priority,
    max_usd: Option<Usd>,
) -> Result<Run> {
    let origin = Origin::File { priority, afresh: None };
    let run = offline::start_run(app, catalog, rubrics, origin, max_usd).await?;
    offline::apply_retention(app, &run).await?;
    Ok(run)
}

impl Rescored {
    /// Does `work`, which has an item for each of the planned samples, and counts the results.
    pub(super) async fn score<'a, W: Work<Output = JobResult>>(
        &mut self,
        run: &'a Run,
        work: BoxStream<'a, Result<W>>,
    ) {
        let mut running = run.start(work, Order::AsFinished, Some(self.samples));
        while let Some(result) = running.next().await {
            if result.status == Status::Scored {
                self.scored += 1;
            } else if result.cause.as_ref().is_some_and(|cause| !cause.kind.is_failure()) {
                self.passed_over += 1;
            } else if Scoring::budget_refusal(&result).is_none() {
                self.errors += 1;
            }
        }
        let summary = running.finish();
        self.spent_usd = summary.spent;
        // A Ctrl-C that comes while the last samples are being scored has cut nothing short.
        let has_failed = summary.stopped_by.is_some() || summary.read_error.is_some();
        if has_failed || self.scored + self.errors + self.passed_over < self.samples {
            self.stopped_by = summary.why_incomplete();
        }
    }
}
