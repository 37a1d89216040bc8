//! A worker's HTTP routes: metrics and health.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use juror_core::Budget;

use crate::{
    metrics::{self, Metrics},
    store::Ledger,
};

pub struct Status {
    pub metrics: Metrics,
    pub ledger: Ledger,
    pub budgets: Vec<Budget>,
    pub judges: Vec<String>,
    pub consuming: Arc<AtomicBool>,
}

pub fn routes(status: Status) -> Router {
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(Arc::new(status))
}

async fn ready(State(status): State<Arc<Status>>) -> (StatusCode, &'static str) {
    if status.consuming.load(Ordering::Relaxed) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not consuming jobs\n")
    }
}

async fn scrape(State(status): State<Arc<Status>>) -> Response {
    // With the store down, the process's own series matter all the more.
    let ledger = metrics::render_ledger(&status.ledger, &status.budgets, &status.judges).await;
    let ledger = ledger.inspect_err(|error| tracing::warn!("budget metrics are missing: {error}"));
    match status.metrics.render() {
        Ok(own) => {
            let text = own + &ledger.unwrap_or_default();
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
