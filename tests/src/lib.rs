//! Fixtures for testing Juror from outside: the real binary, real RabbitMQ and PostgreSQL, and a scripted judge.

mod batches;
mod browser;
mod certificates;
mod database;
mod decisions;
mod fleet;
mod fuzz;
mod judge;
mod project;
mod prometheus;
mod proxy;
mod queues;
mod receiver;
mod service;
mod soak;
mod spans;
mod stored;
mod upgrade;
mod worker;

use std::time::Duration;

pub use self::{
    batches::{BatchStep, Fate},
    browser::Browser,
    certificates::Certificates,
    database::Database,
    fleet::{Ending, Fleet},
    fuzz::{corpus, fuzz},
    judge::{Call, Reply, ScriptedJudge},
    project::{Project, RUBRIC, Run, budget, is_drawn, jobs, nanos},
    prometheus::Prometheus,
    proxy::{Proxy, Then},
    queues::{Message, Queues},
    receiver::{Received, Receiver},
    service::Service,
    soak::Soak,
    spans::{Span, export_as_json, export_as_protobuf, recording},
    stored::Stored,
    upgrade::Upgrade,
    worker::Worker,
};

fn client() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

/// A port that refuses connections, and that nothing else can take while this is kept.
pub fn closed_port() -> tokio::net::TcpSocket {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// Waits for a signal. The deadline only turns a hang into a failure.
async fn signal<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(180), future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Asks until the answer is yes, for a state that gives no signal of its own.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    signal(what, async {
        while !holds().await {
            ticks.tick().await;
        }
    })
    .await;
}
