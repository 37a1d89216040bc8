//! Scoring stored samples again, for `backfill` and `retry`: it stops where the money does.

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream::{BoxStream, FuturesUnordered},
};
use juror_core::{CauseKind, JobResult, Usd};
use serde::Serialize;

use super::offline::Offline;
use crate::{
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    model::{Result, counted},
};

#[derive(Default, Serialize)]
pub(super) struct Account {
    /// Those that are still to score at the start.
    pub(super) samples: u64,
    pub(super) worst_case_usd: Usd,
    scored: u64,
    errors: u64,
    spent_usd: Usd,
    stopped_by: Option<String>,
}

impl Account {
    /// Each item is a job that has been started.
    pub(super) async fn score_all(
        &mut self,
        offline: &Offline,
        scoring: BoxStream<'_, Result<BoxFuture<'_, Result<JobResult, String>>>>,
        concurrency: u16,
    ) {
        let bar = terminal::progress_bar(Some(self.samples));
        let (mut scoring, mut running) = (Some(scoring), FuturesUnordered::new());
        loop {
            while running.len() < concurrency.into()
                && !offline.stop.is_cancelled()
                && let Some(jobs) = &mut scoring
            {
                match jobs.next().await {
                    Some(Ok(job)) => running.push(job),
                    Some(Err(error)) => running.push(ready(Err(format!("{error:#}"))).boxed()),
                    None => scoring = None,
                }
            }
            let Some(result) = running.next().await else { break };
            self.spent_usd += result.as_ref().map_or(Usd::ZERO, |result| result.cost_usd);
            let why = match result {
                Ok(JobResult { cause: Some(cause), .. })
                    if cause.kind == CauseKind::BudgetExhausted =>
                {
                    cause.message
                }
                Err(why) => why,
                Ok(result) => {
                    *if result.cause.is_some() { &mut self.errors } else { &mut self.scored } += 1;
                    bar.inc(1);
                    continue;
                }
            };
            self.stopped_by.get_or_insert(why);
            offline.stop.cancel();
        }
        if offline.stop.is_cancelled() && self.scored + self.errors < self.samples {
            self.stopped_by.get_or_insert_with(|| "it was asked to stop".to_owned());
        }
        bar.finish_and_clear();
    }

    pub(super) fn report(&self, format: Format) -> Result<Exit> {
        format.print(self, |Account { scored, errors, spent_usd, .. }| {
            format!("{scored} scored, {}, {spent_usd} spent", counted(*errors, "error"))
        })?;
        if let Some(why) = &self.stopped_by {
            terminal::note(format_args!(
                "error: stopped before the end: {why}\nRun it again to go on."
            ));
        }
        Ok(if self.errors > 0 || self.stopped_by.is_some() { Exit::Incomplete } else { Exit::Done })
    }
}
