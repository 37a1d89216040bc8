//! A worker's HTTP routes: metrics and health.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use juror_core::Budget;
use tokio::{sync::watch, time::timeout};

use crate::{
    metrics::{self, Metrics},
    store::Store,
};

/// Well within Prometheus's default time-out for a scrape.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Ready,
    NoStore,
    NotConsuming,
    BrokerBlocked,
}

pub struct Status {
    pub metrics: Metrics,
    pub store: Store,
    pub budgets: Vec<Budget>,
    pub judges: Vec<String>,
    pub readiness: watch::Receiver<Readiness>,
}

pub fn routes(status: Status) -> Router {
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(Arc::new(status))
}

async fn ready(State(status): State<Arc<Status>>) -> (StatusCode, &'static str) {
    let why_not = match *status.readiness.borrow() {
        Readiness::Ready => return (StatusCode::OK, "ready\n"),
        Readiness::NoStore => "the store is out of reach\n",
        Readiness::NotConsuming => "not consuming jobs\n",
        Readiness::BrokerBlocked => "the broker takes no messages\n",
    };
    (StatusCode::SERVICE_UNAVAILABLE, why_not)
}

/// With the store down there are none, and the process's own series matter all the more.
async fn ledger_series(status: &Status) -> Option<String> {
    if !*status.store.members.in_contact().borrow() {
        return None;
    }
    let series = metrics::render_ledger(&status.store, &status.budgets, &status.judges);
    let series = timeout(LEDGER_TIMEOUT, series).await.unwrap_or_else(|late| Err(late.into()));
    series.inspect_err(|error| tracing::warn!("budget metrics are missing: {error}")).ok()
}

async fn scrape(State(status): State<Arc<Status>>) -> Response {
    let ledger = ledger_series(&status).await;
    match status.metrics.render() {
        Ok(own) => {
            let text = own + &ledger.unwrap_or_default();
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
