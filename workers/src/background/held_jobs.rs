//! Sends the held jobs whose outside scores have come.

use std::time::Duration;

use anyhow::Context;
use futures_util::{FutureExt, stream};

use super::{Next, Stepped, Task, idle_traces::Assembler};

const INTERVAL: Duration = Duration::from_millis(500);
/// A job may have a megabyte, so few are in memory at once.
const MOST_IN_A_STEP: u64 = 32;

impl Assembler {
    pub fn send_held_jobs(&self) -> Task {
        Task::new("held_jobs", INTERVAL, self.clone(), |assembler| {
            let sending = assembler.send_due_jobs();
            sending.map(|stepped| stepped.context("jobs with feedback wait to be judged")).boxed()
        })
    }

    /// A job is deleted only once the broker has confirmed it, so a crash loses none.
    async fn send_due_jobs(&self) -> Stepped {
        if !self.routing.borrow().holds_jobs() || !self.publisher.is_open() {
            return Ok(Next::AfterInterval);
        }
        let mut due = self.store.feedback.take_due(MOST_IN_A_STEP).await?;
        if due.jobs.is_empty() {
            return Ok(Next::AfterInterval);
        }
        let jobs = Vec::from_iter(due.jobs.drain(..).map(|(json, state)| (json.into(), state)));
        self.publisher.send(stream::iter(jobs)).await?;
        self.store.feedback.release(&due).await?;
        Ok(Next::After(Duration::ZERO))
    }
}
