//! Turns traces and sessions into jobs as they go idle. Intakes and workers both do this.
//!
//! Each open trace or session has a row in the store's `due_tasks`. That row is deleted only once
//! the broker has confirmed the jobs, so a crash loses none.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::{FutureExt, stream};
use jiff::Timestamp;
use juror_base::{
    config::BrokerConfig,
    metrics::{IntakeMetrics, TrafficTally},
    model::{Error, JobState, Result},
};
use juror_core::Job;
use juror_engine::catalog::{self, RubricsInUse};
use juror_store::Store;
use juror_traffic::{Event, NoJobCause, Routing};
use tokio::sync::watch;

use super::{Next, Stepped, Task};
use crate::{app::closing, broker::IntakePublisher};

const INTERVAL: Duration = Duration::from_millis(250);
const BACKOFF: Duration = Duration::from_secs(1);
const BACKLOG_INTERVAL: Duration = Duration::from_secs(2);
/// The most traces and sessions that one step closes.
const MOST_IN_A_STEP: usize = 256;

/// Assembles the stored spans of idle traces and sessions into jobs, and publishes those.
#[derive(Clone)]
pub struct Assembler {
    pub routing: watch::Receiver<Arc<Routing>>,
    pub store: Store,
    pub rubrics: RubricsInUse,
    pub publisher: IntakePublisher,
    pub metrics: IntakeMetrics,
}

impl Assembler {
    /// Closes the traces and sessions that are idle.
    pub fn close_idle(&self) -> Task {
        let task = Task::new("idle_traces", INTERVAL, self.clone(), |assembler| {
            let closing = assembler.close_some();
            closing.map(|stepped| stepped.context("idle traces wait for their jobs")).boxed()
        });
        task.backing_off(BACKOFF)
    }

    /// Exports how many traces and sessions are open, and how overdue the oldest is.
    pub fn count_open(&self) -> Task {
        let backlog = Backlog { assembler: self.clone(), kinds: BTreeSet::new() };
        Task::new("open_traces", BACKLOG_INTERVAL, backlog, |backlog| backlog.show().boxed())
            .woken_by(self.routing.clone())
    }

    /// Keeps a worker's publisher connected from the moment that a rule waits for traces or
    /// feedback. An
    /// intake has no need of this, since its publisher is always connected.
    pub async fn stay_connected(mut self, broker: BrokerConfig) {
        self.routing.wait_for(|routing| routing.waits() || routing.holds_jobs()).map(drop).await;
        // This ends only if the login is refused, which the worker's own connection reports.
        self.publisher.keep_open(broker).await;
    }

    async fn close_some(&self) -> Stepped {
        let routing = self.routing.borrow().clone();
        let kinds = closing::task_kinds(&routing);
        if kinds.is_empty() || !self.publisher.is_open() {
            return Ok(Next::AfterInterval);
        }
        // The jobs count as received before their spans are read, so that a `forget` that starts
        // meanwhile covers them.
        let began_at = Timestamp::now();
        let tasks = &self.store.tasks;
        let lease = tasks.take(&kinds, MOST_IN_A_STEP).await?;
        if lease.tasks.is_empty() {
            return Ok(Next::AfterInterval);
        }
        let may_be_more = lease.tasks.len() == MOST_IN_A_STEP;
        let closing = closing::close(&self.store.spans, &routing, &lease.tasks, |events| {
            self.send(events, began_at)
        });
        if let Err(error) = tasks.renewing(&lease, Box::pin(closing)).await {
            // Shorten the lease, so that any process can try these traces again soon.
            tasks.extend(&lease, BACKOFF).await?;
            return Err(error.into());
        }
        tasks.finish(lease).await?;
        Ok(if may_be_more { Next::After(Duration::ZERO) } else { Next::AfterInterval })
    }

    /// Publishes the jobs among `events`, and counts every event in the metrics.
    async fn send(&self, events: Vec<Event<'_>>, received_at: Timestamp) -> Result<()> {
        let candidates = Vec::from_iter(events.iter().filter_map(|event| match event {
            Event::Job(job, _) => Some(job),
            _ => None,
        }));
        let mut objections = self.rubrics.why_not_applicable(&candidates).await.into_iter();

        let mut tally = TrafficTally::default();
        let mut jobs = Vec::new();
        for event in events {
            // A trace that no longer suits its rubric needs no job, unless it was judged before.
            // That result must not stand, so the pipeline gets a job and replaces the result.
            let event = match event {
                Event::Withdrawal(job, rule) if self.was_judged(&job).await? => {
                    Event::Job(job, Some(rule))
                }
                Event::Job(job, rule) => match objections.next().flatten() {
                    Some(why) if !self.was_judged(&job).await? => Event::PassedOver(why),
                    _ => Event::Job(job, rule),
                },
                event => event,
            };
            match event {
                Event::Job(job, rule) => match catalog::message(&job) {
                    Ok(message) => {
                        tally.add_job(&job);
                        let state = JobState::under(rule);
                        jobs.push((message.into(), JobState { received_at, ..state }));
                    }
                    Err(_) => tally.pass_over(NoJobCause::Invalid),
                },
                Event::Invalid(_) => tally.pass_over(NoJobCause::Invalid),
                Event::PassedOver(why) => tally.pass_over(why.cause),
                Event::Matched(rule) => tally.add_match(rule),
                Event::Withdrawal(..) | Event::Waiting(_) | Event::Copied(_) => {}
            }
        }
        if !jobs.is_empty() {
            self.publisher
                .send(stream::iter(jobs))
                .await
                .map_err(|error| Error::unavailable(format!("{error:#}")))?;
        }
        self.metrics.count(&tally);
        Ok(())
    }

    /// Says whether an earlier revision of this trace or session has a result.
    async fn was_judged(&self, job: &Job) -> Result<bool> {
        let Ok(rubric) = catalog::reference(job) else { return Ok(false) };
        Ok(self.store.index.has_a_revision(&job.id, &rubric.name).await?)
    }
}

struct Backlog {
    assembler: Assembler,
    /// Every kind that the rules have had, so that a kind's series stay true after a reload.
    kinds: BTreeSet<&'static str>,
}

impl Backlog {
    async fn show(&mut self) -> Stepped {
        let Assembler { routing, store, metrics, .. } = &self.assembler;
        self.kinds.extend(closing::task_kinds(&routing.borrow()));
        if self.kinds.is_empty() {
            return Ok(Next::AfterInterval);
        }
        let backlog = store.tasks.backlog().await.context("open traces cannot be counted")?;
        for kind in &self.kinds {
            match backlog.iter().find(|open| open.kind == *kind) {
                Some(open) => metrics.show_open(kind, open.count, open.overdue),
                None => metrics.show_open(kind, 0, Duration::ZERO),
            }
        }
        Ok(Next::AfterInterval)
    }
}
