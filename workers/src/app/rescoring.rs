//! Scoring stored samples again, for `backfill` and `retry`: it stops where the money does.

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream::{BoxStream, FuturesUnordered},
};
use juror_core::{CauseKind, DetailedResult, JobResult, Usd};
use serde::Serialize;

use super::{App, offline::Offline};
use crate::model::Result;

#[derive(Default, Serialize)]
pub struct Rescored {
    /// Those that are still to score at the start.
    pub samples: u64,
    pub worst_case_usd: Usd,
    pub scored: u64,
    pub errors: u64,
    pub spent_usd: Usd,
    pub stopped_by: Option<String>,
    /// How many scores the broker has for the sinks that were named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
}

impl Rescored {
    /// Each item is a job that has been started.
    pub(super) async fn score_all(
        &mut self,
        app: &App,
        offline: &Offline,
        scoring: BoxStream<'_, Result<BoxFuture<'_, Result<DetailedResult, String>>>>,
    ) {
        app.observer.begin(Some(self.samples));
        let (mut scoring, mut running) = (Some(scoring), FuturesUnordered::new());
        loop {
            while running.len() < offline.jobs_at_once(app.config.concurrency.into())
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
            let why = match result.map(|result| result.plain) {
                Ok(JobResult { cause: Some(cause), .. })
                    if cause.kind == CauseKind::BudgetExhausted =>
                {
                    cause.message
                }
                Err(why) => why,
                Ok(result) => {
                    *if result.cause.is_some() { &mut self.errors } else { &mut self.scored } += 1;
                    app.observer.advance(1, &String::new);
                    continue;
                }
            };
            self.stopped_by.get_or_insert(why);
            offline.stop.cancel();
        }
        if offline.stop.is_cancelled() && self.scored + self.errors < self.samples {
            self.stopped_by.get_or_insert_with(|| "it was asked to stop".to_owned());
        }
        app.observer.end();
    }
}
