//! Traffic over HTTP and gRPC. A request succeeds only once the broker has all its jobs, and the
//! store all its spans that wait.

mod body;
mod capture;
mod grpc;
mod limits;
mod otlp;
mod routing;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::{Stream, StreamExt, stream};
use juror_core::traffic::{Routing, WaitingSpan};
use serde_json::json;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::timeout,
};

pub use self::capture::Capture;
pub(super) use self::otlp::errors_as_status;
use self::{
    limits::Limits,
    otlp::Transport,
    routing::{Form, Message, Routed},
};
use crate::{
    broker::IntakePublisher,
    config::Config,
    files::otlp::{Encoding, Signal},
    metrics::IntakeMetrics,
    model::JobState,
    store::Spans,
};

/// How many jobs parsing may be ahead of sending.
const JOBS_AHEAD: usize = 8;
/// How long a request waits for the store to take spans that it can do without.
const PATIENCE: Duration = Duration::from_secs(1);
const JSON: &str = "application/json";

pub struct Intake {
    routing: watch::Receiver<Arc<Routing>>,
    publisher: IntakePublisher,
    spans: Spans,
    store_is_open: watch::Receiver<bool>,
    keep_spans: Duration,
    metrics: IntakeMetrics,
    capture: Option<Capture>,
    limits: Limits,
}

#[derive(Debug)]
struct Refusal(StatusCode, String);

/// All of a request's jobs are taken, or none.
async fn jobs(State(intake): State<Arc<Intake>>, request: Request) -> Result<Response, Refusal> {
    let tally = intake.take(request, Form::Records).await?.tally;
    let mut summary = json!({"accepted": tally.jobs, "passed_over": tally.passed_over});
    if tally.spans_kept > 0 {
        summary["spans_kept"] = tally.spans_kept.into();
    }
    Ok((StatusCode::ACCEPTED, [(header::CONTENT_TYPE, JSON)], summary.to_string()).into_response())
}

async fn export(
    intake: Arc<Intake>,
    signal: Signal,
    request: Request,
) -> Result<Response, Refusal> {
    let transport = Transport::of(request.headers())?;
    let routed = intake.take(request, Form::Otlp(signal, transport.encoding())).await?;
    Ok(transport.success(signal, routed.rejected))
}

impl Intake {
    /// With `spans` comes whether their store has been opened.
    pub fn new(
        config: &Config,
        routing: watch::Receiver<Arc<Routing>>,
        publisher: IntakePublisher,
        (spans, store_is_open): (Spans, watch::Receiver<bool>),
        metrics: IntakeMetrics,
        capture: Option<Capture>,
    ) -> Self {
        let (keep_spans, limits) = (config.keep_spans, Limits::new(config.body_bytes));
        Self { routing, publisher, spans, store_is_open, keep_spans, metrics, capture, limits }
    }

    pub fn routes(self) -> Router {
        let (mut routes, bytes) =
            (Router::new().route("/v1/jobs", post(jobs)), self.limits.body_bytes());
        for (path, signal) in otlp::ROUTES {
            routes = routes
                .route(path, post(move |State(intake), request| export(intake, signal, request)));
        }
        body::limited(routes.with_state(Arc::new(self)), bytes)
    }

    /// In a task, so that a client that hangs up leaves no channel half used, and no work that has
    /// given up its turn.
    async fn take(self: Arc<Self>, request: Request, form: Form) -> Result<Routed, Refusal> {
        let taking = tokio::spawn(async move {
            let taken = self.try_take(request, form).await;
            self.metrics.request(match &taken {
                Ok(_) => "accepted",
                Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, _)) => "unavailable",
                Err(_) => "refused",
            });
            taken
        });
        finished(taking).await
    }

    /// The whole body is checked before anything is sent or stored.
    async fn try_take(self: &Arc<Self>, request: Request, form: Form) -> Result<Routed, Refusal> {
        let (body, turn) = body::receive(request, &self.limits).await?;
        let parsing = turn.lane().parsing.acquire().await;
        // Both readings of a body go by the same rules.
        let routing = self.routing.borrow().clone();
        let rules = routing.clone();
        let (intake, to_check, mut room) =
            (self.clone(), body.clone(), Some(turn.lane().kept_bytes));
        let checking = tokio::task::spawn_blocking(move || {
            intake.capture.iter().for_each(|capture| capture.save(ending(form), &to_check));
            let mut kept = Vec::new();
            let routed = routing::route(&rules, &intake.limits, (form, to_check), &mut |job| {
                room = room.and_then(|room| room.checked_sub(size_of::<Message>() + job.0.len()));
                match room {
                    Some(_) => kept.push(job),
                    None => kept = Vec::new(),
                }
                Ok(())
            })?;
            Ok((kept, routed))
        });
        let (kept, mut routed) = finished(checking).await?;
        drop(parsing);
        let body = Some(body).filter(|_| (kept.len() as u64) < routed.tally.jobs);
        routed.tally.spans_kept = self.keep(std::mem::take(&mut routed.waiting)).await?;
        if let Some(body) = body {
            self.send_while_parsing(routing, form, body).await?;
        } else if !kept.is_empty() {
            self.send(stream::iter(kept)).await?;
        }
        self.metrics.count(&routed.tally);
        Ok(routed)
    }

    /// Says how many were new.
    async fn keep(&self, spans: Vec<WaitingSpan>) -> Result<u64, Refusal> {
        let is_needed = spans.iter().any(|span| span.is_needed);
        let can_store = !spans.is_empty() && *self.store_is_open.borrow();
        let keeping = self.spans.keep(spans, self.keep_spans);
        match (can_store, is_needed) {
            (true, true) => keeping.await.map_err(unavailable),
            (true, false) => {
                Ok(timeout(PATIENCE, keeping).await.ok().and_then(Result::ok).unwrap_or(0))
            }
            (false, true) => Err(unavailable("the store is out of reach")),
            (false, false) => Ok(0),
        }
    }

    async fn send_while_parsing(
        self: &Arc<Self>,
        routing: Arc<Routing>,
        form: Form,
        body: Bytes,
    ) -> Result<(), Refusal> {
        let _turn = self.limits.streaming.acquire().await;
        let (intake, (sender, mut jobs)) = (self.clone(), mpsc::channel(JOBS_AHEAD));
        let parsing = tokio::task::spawn_blocking(move || {
            let send = &mut |job| sender.blocking_send(job).map_err(unavailable);
            routing::route(&routing, &intake.limits, (form, body), send)
        });
        let sent = self.send(stream::poll_fn(move |context| jobs.poll_recv(context))).await;
        sent.and(finished(parsing).await.map(drop))
    }

    async fn send(&self, jobs: impl Stream<Item = Message> + Unpin) -> Result<(), Refusal> {
        let jobs = jobs.map(|(job, chance): Message| {
            (job, chance.map_or_else(JobState::start, JobState::drawn))
        });
        self.publisher.send(jobs).await.map_err(|error| unavailable(format!("{error:#}")))
    }
}

/// Of the file in which such a body is captured.
fn ending(form: Form) -> &'static str {
    match form {
        Form::Records => "jobs.jsonl",
        Form::Otlp(Signal::Traces, Encoding::Protobuf) => "traces.pb",
        Form::Otlp(Signal::Traces, Encoding::Json) => "traces.json",
        Form::Otlp(Signal::Logs, Encoding::Protobuf) => "logs.pb",
        Form::Otlp(Signal::Logs, Encoding::Json) => "logs.json",
    }
}

async fn finished<T>(task: JoinHandle<Result<T, Refusal>>) -> Result<T, Refusal> {
    task.await.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase()
}

fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}

fn bad_request(why: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why.to_string())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry =
            (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "2")]);
        (self.0, retry, [(header::CONTENT_TYPE, JSON)], json!({"message": self.1}).to_string())
            .into_response()
    }
}
