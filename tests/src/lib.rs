//! Fixtures for testing Juror from outside: the real binary, a real RabbitMQ, and a scripted judge.

mod broker;
mod judge;
mod project;
mod queues;
mod worker;

use std::time::Duration;

pub use self::{
    judge::{Call, Reply, ScriptedJudge},
    project::{Project, RUBRIC, Run, budget, jobs, nanos},
    queues::{Message, Queues},
    worker::Worker,
};

/// Waits for a signal. The deadline only turns a hang into a failure.
async fn signal<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(180), future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
