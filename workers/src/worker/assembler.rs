//! Sends the jobs of traces and sessions as they go idle. Intakes and workers both run it, and a
//! task ends only once the broker has its jobs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::stream;
use juror_core::{
    Job,
    traffic::{Event, NoJobCause, Routing},
};

use tokio::sync::watch;

use crate::{
    app::closing,
    broker::IntakePublisher,
    catalog,
    metrics::{IntakeMetrics, TrafficTally},
    model::{Error, JobState, Result},
    store::{LEASE, Store},
};

const TURN: Duration = Duration::from_millis(250);
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);
const BACKLOG_TURN: Duration = Duration::from_secs(2);
const TASKS_AT_ONCE: usize = 256;

pub struct Assembler {
    pub routing: watch::Receiver<Arc<Routing>>,
    pub store: Store,
    pub publisher: IntakePublisher,
    pub metrics: IntakeMetrics,
}

impl Assembler {
    /// Never returns.
    pub async fn run(self) {
        let closing = async {
            loop {
                let wait = match self.close_some().await {
                    Ok(TASKS_AT_ONCE) => Duration::ZERO,
                    Ok(_) => TURN,
                    Err(error) => {
                        tracing::warn!("idle traces wait for their jobs: {error}");
                        AFTER_A_FAILURE
                    }
                };
                tokio::time::sleep(wait).await;
            }
        };
        tokio::join!(closing, self.watch_the_backlog());
    }

    /// Says how many tasks that was.
    async fn close_some(&self) -> Result<usize> {
        let routing = self.routing.borrow().clone();
        let kinds = closing::task_kinds(&routing);
        if kinds.is_empty() || !self.publisher.is_open() {
            return Ok(0);
        }
        let tasks = &self.store.tasks;
        let lease = tasks.take(&kinds, TASKS_AT_ONCE).await?;
        let count = lease.tasks.len();
        if count == 0 {
            return Ok(0);
        }
        let renewing = async {
            loop {
                tokio::time::sleep(LEASE / 3).await;
                let _ = tasks.extend(&lease, LEASE).await;
            }
        };
        let closing =
            closing::close(&self.store.spans, &routing, &lease.tasks, |events| self.send(events));
        let closed = tokio::select! { closed = closing => closed, never = renewing => never };
        match closed {
            Ok(()) => tasks.finish(lease).await?,
            Err(_) => tasks.extend(&lease, AFTER_A_FAILURE).await?,
        }
        closed.map(|()| count)
    }

    async fn send(&self, events: Vec<Event<'_>>) -> Result<()> {
        let (mut tally, mut jobs) = (TrafficTally::default(), Vec::new());
        for event in events {
            let event = match event {
                Event::Withdrawal(job, rule) if self.was_judged(&job).await? => {
                    Event::Job(job, Some(rule))
                }
                event => event,
            };
            match event {
                Event::Job(job, rule) => match catalog::message(&job) {
                    Ok(message) => {
                        tally.add_job(&job);
                        jobs.push((
                            message.into(),
                            rule.map_or_else(JobState::start, |it| JobState::drawn(it.chance())),
                        ));
                    }
                    Err(_) => tally.pass_over(NoJobCause::Invalid),
                },
                Event::Invalid(_) => tally.pass_over(NoJobCause::Invalid),
                Event::PassedOver(why) => tally.pass_over(why.cause),
                Event::Matched(rule) => tally.add_match(rule),
                _ => {}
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

    async fn was_judged(&self, job: &Job) -> Result<bool> {
        let Ok(rubric) = catalog::reference(job) else { return Ok(false) };
        Ok(self.store.index.has_a_revision(&job.id, &rubric.name).await?)
    }

    async fn watch_the_backlog(&self) {
        let mut kinds = BTreeSet::new();
        loop {
            kinds.extend(closing::task_kinds(&self.routing.borrow()));
            if !kinds.is_empty()
                && let Ok(backlog) = self.store.tasks.backlog().await
            {
                for kind in &kinds {
                    let own = backlog.iter().find(|it| it.kind == *kind);
                    let (count, overdue) = own.map(|it| (it.count, it.overdue)).unwrap_or_default();
                    self.metrics.show_open(kind, count, overdue);
                }
            }
            tokio::time::sleep(BACKLOG_TURN).await;
        }
    }
}
