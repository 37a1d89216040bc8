//! The intake, which takes traffic over HTTP and gRPC. A request succeeds only once the broker has
//! all its jobs, and the store has all its spans that must wait for the rest of their trace.

mod body;
mod capture;
mod grpc;
mod limits;
mod otlp;
mod routing;
mod scores;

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
use juror_base::{config::Config, metrics::IntakeMetrics, model::JobState};
use juror_files::otlp::{Encoding, Signal};
use juror_store::{Feedback, Spans, Store, StoreError};
use juror_traffic::{Routing, WaitingSpan};
use serde_json::json;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::task::TaskTracker;

pub use self::capture::Capture;
pub(super) use self::otlp::errors_as_status;
use self::{
    body::Meter,
    limits::Limits,
    otlp::Transport,
    routing::{BodyFormat, JobMessage, Made, Routed},
};
use crate::broker::IntakePublisher;

/// How many jobs the parser may be ahead of the publisher, when the two run together.
const JOBS_AHEAD: usize = 8;
/// How long a request waits for the store to take spans that no rule needs yet.
const OPTIONAL_SPANS_TIMEOUT: Duration = Duration::from_secs(1);
/// A request's spans are stored in parts of about this size, so that other requests' writes can go
/// in between.
const SPAN_BYTES_AT_ONCE: usize = 1 << 20;
const JSON: &str = "application/json";

/// The state that all requests to the intake share.
pub struct Intake {
    /// The rules in force, which a reload replaces.
    routing: watch::Receiver<Arc<Routing>>,
    publisher: IntakePublisher,
    spans: Spans,
    feedback: Feedback,
    /// Whether text from users may be stored, such as the reason for their feedback.
    keeps_samples: bool,
    store_is_open: watch::Receiver<bool>,
    /// How long the store keeps a span.
    keep_spans: Duration,
    metrics: IntakeMetrics,
    capture: Option<Capture>,
    limits: Limits,
    /// The requests in progress, which run to their end even if their clients hang up.
    requests: TaskTracker,
}

/// What the first pass over a body keeps.
#[derive(Default)]
struct Checked {
    /// All of the body's jobs, or none if together they are too large to keep.
    jobs: Vec<JobMessage>,
    spans: Vec<WaitingSpan>,
    routed: Routed,
}

/// The error response to a request.
#[derive(Debug)]
struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    fn new(status: StatusCode, why: impl std::fmt::Display) -> Self {
        Self { status, message: why.to_string() }
    }

    /// Whether the client should send the same request again later.
    fn is_temporary(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }
}

/// Handles `POST /v1/jobs`. If any record is invalid, none of the request's jobs is taken.
async fn jobs(State(intake): State<Arc<Intake>>, request: Request) -> Result<Response, Refusal> {
    let tally = intake.take(request, BodyFormat::Records).await?.tally;
    let mut summary = json!({"accepted": tally.jobs, "passed_over": tally.passed_over});
    if tally.spans_kept > 0 {
        summary["spans_kept"] = tally.spans_kept.into();
    }
    Ok((StatusCode::ACCEPTED, [(header::CONTENT_TYPE, JSON)], summary.to_string()).into_response())
}

/// Handles an OTLP export, over HTTP or gRPC.
async fn export(
    intake: Arc<Intake>,
    signal: Signal,
    request: Request,
) -> Result<Response, Refusal> {
    let transport = Transport::of(request.headers())?;
    let routed = intake.take(request, BodyFormat::Otlp(signal, transport.encoding())).await?;
    Ok(transport.success(signal, routed.rejected))
}

impl Intake {
    /// `store_is_open` says whether the store has been opened yet. Traffic whose spans
    /// need not be stored is taken before that.
    pub fn new(
        config: &Config,
        routing: watch::Receiver<Arc<Routing>>,
        publisher: IntakePublisher,
        (store, store_is_open): (&Store, watch::Receiver<bool>),
        metrics: IntakeMetrics,
        capture: Option<Capture>,
    ) -> Self {
        Self {
            routing,
            publisher,
            spans: store.spans.clone(),
            feedback: store.feedback.clone(),
            keeps_samples: config.store_samples,
            store_is_open,
            keep_spans: config.keep_spans,
            metrics,
            capture,
            limits: Limits::new(config.body_bytes),
            requests: TaskTracker::new(),
        }
    }

    pub fn routes(self) -> Router {
        let bytes = self.limits.body_bytes();
        let mut routes =
            Router::new().route("/v1/jobs", post(jobs)).route("/v1/scores", post(scores::post));
        for (path, signal) in otlp::ROUTES {
            routes = routes
                .route(path, post(move |State(intake), request| export(intake, signal, request)));
        }
        body::limited(routes.with_state(Arc::new(self)), bytes)
    }

    /// Handles a request in a task of its own. If a client that hangs up could cancel the work, it
    /// would leave a broker channel open, and a parser running outside the limits of its size
    /// class.
    async fn take(
        self: Arc<Self>,
        request: Request,
        format: BodyFormat,
    ) -> Result<Routed, Refusal> {
        let intake = self.clone();
        let taking = self.requests.spawn(async move {
            let taken = intake.try_take(request, format).await;
            intake.metrics.request(match &taken {
                Ok(_) => "accepted",
                Err(refusal) if refusal.is_temporary() => "unavailable",
                Err(_) => "refused",
            });
            taken
        });
        finished(taking).await
    }

    /// Takes one request's traffic. The whole body is checked before anything is sent or stored, so
    /// a bad request has no effect.
    async fn try_take(
        self: &Arc<Self>,
        request: Request,
        format: BodyFormat,
    ) -> Result<Routed, Refusal> {
        let (body, guard) = body::receive(request, &self.limits).await?;
        if self.capture.is_some() {
            let intake = self.clone();
            let body = body.clone();
            let saving = tokio::task::spawn_blocking(move || {
                intake.capture.iter().for_each(|capture| capture.save(ending(format), &body));
                Ok(())
            });
            finished(saving).await?;
        }

        // Check the whole body. The rules are read once, so that a reload cannot come between this
        // pass and a second one.
        let routing = self.routing.borrow().clone();
        let check = {
            let intake = self.clone();
            let routing = routing.clone();
            let body = body.clone();
            let kept_bytes = guard.class().kept_bytes;
            move |meter: &mut Meter| intake.check(&routing, format, body.clone(), kept_bytes, meter)
        };
        let Checked { jobs, spans, mut routed } = guard.parse(body.len(), check).await?;

        // Store the spans, and then send the jobs. The body is needed for a second pass only if its
        // jobs were too large to keep, and is otherwise freed before these waits.
        let body = Some(body).filter(|_| (jobs.len() as u64) < routed.tally.jobs);
        routed.tally.spans_kept = self.store_spans(spans).await?;
        if let Some(body) = body {
            self.send_while_parsing(routing, format, body).await?;
        } else if !jobs.is_empty() {
            self.send(stream::iter(jobs)).await?;
        }
        self.metrics.count(&routed.tally);
        Ok(routed)
    }

    /// The first pass: puts the whole body through the rules, and keeps its spans. It keeps the
    /// jobs too, if they take no more than `kept_bytes`.
    fn check(
        &self,
        routing: &Routing,
        format: BodyFormat,
        body: Bytes,
        kept_bytes: usize,
        meter: &mut Meter,
    ) -> Result<Checked, Refusal> {
        let mut checked = Checked::default();
        let mut job_bytes = 0;
        let routed = routing::route(routing, &self.limits, format, body, &mut |made| {
            match made {
                Made::Span(span) => {
                    meter.add(routing::size_of_span(&span))?;
                    checked.spans.push(span);
                }
                Made::Job(job) => {
                    let bytes = size_of::<JobMessage>() + job.json.len();
                    job_bytes += bytes;
                    if job_bytes > kept_bytes {
                        checked.jobs = Vec::new();
                    } else {
                        meter.add(bytes)?;
                        checked.jobs.push(job);
                    }
                }
            }
            Ok(())
        })?;
        Ok(Checked { routed, ..checked })
    }

    /// Stores spans that wait for their trace, and returns how many were new. A failure refuses the
    /// request only if a rule needs one of the spans.
    async fn store_spans(&self, spans: Vec<WaitingSpan>) -> Result<u64, Refusal> {
        let is_needed = spans.iter().any(|span| span.is_needed);
        let can_store = !spans.is_empty() && *self.store_is_open.borrow();
        let storing = self.store_in_parts(spans);
        match (can_store, is_needed) {
            (true, true) => storing.await.map_err(unavailable),
            (true, false) => match timeout(OPTIONAL_SPANS_TIMEOUT, storing).await {
                Ok(Ok(new_spans)) => Ok(new_spans),
                Ok(Err(error)) => {
                    tracing::debug!("spans that no rule needs yet were not stored: {error}");
                    Ok(0)
                }
                Err(_elapsed) => Ok(0),
            },
            (false, true) => Err(unavailable("the store is out of reach")),
            (false, false) => Ok(0),
        }
    }

    /// Stores `spans` in several writes. All spans of a trace go in the same write, so that no half
    /// of a trace is judged if a later write fails.
    async fn store_in_parts(&self, mut spans: Vec<WaitingSpan>) -> Result<u64, StoreError> {
        spans.sort_by(|a, b| a.trace_id.cmp(&b.trace_id));
        let mut part = Vec::<WaitingSpan>::new();
        let mut part_bytes = 0;
        let mut new_spans = 0;
        for span in spans {
            let starts_a_trace = part.last().is_some_and(|last| last.trace_id != span.trace_id);
            if part_bytes >= SPAN_BYTES_AT_ONCE && starts_a_trace {
                new_spans += self.spans.keep(std::mem::take(&mut part), self.keep_spans).await?;
                part_bytes = 0;
            }
            part_bytes += routing::size_of_span(&span);
            part.push(span);
        }
        Ok(new_spans + self.spans.keep(part, self.keep_spans).await?)
    }

    /// The second pass, for a body whose jobs were too large to keep: parses it again, and sends
    /// each job as it comes.
    async fn send_while_parsing(
        self: &Arc<Self>,
        routing: Arc<Routing>,
        format: BodyFormat,
        body: Bytes,
    ) -> Result<(), Refusal> {
        let _permit = self.limits.streaming.acquire().await;
        let intake = self.clone();
        let (sender, mut jobs) = mpsc::channel(JOBS_AHEAD);
        let parsing = tokio::task::spawn_blocking(move || {
            let send = &mut |made| match made {
                Made::Job(job) => sender.blocking_send(job).map_err(unavailable),
                Made::Span(_) => Ok(()),
            };
            routing::route(&routing, &intake.limits, format, body, send)
        });
        let sent = self.send(stream::poll_fn(move |context| jobs.poll_recv(context))).await;
        sent.and(finished(parsing).await.map(drop))
    }

    /// Publishes `jobs`, and returns once the broker has confirmed them all.
    async fn send(&self, jobs: impl Stream<Item = JobMessage> + Unpin) -> Result<(), Refusal> {
        let jobs = jobs.map(|job| {
            (job.json, JobState { chance: job.chance, always: job.always, ..JobState::start() })
        });
        self.publisher.send(jobs).await.map_err(|error| unavailable(format!("{error:#}")))
    }
}

/// The ending of the name of the file in which a body of this format is captured.
fn ending(format: BodyFormat) -> &'static str {
    match format {
        BodyFormat::Records => "jobs.jsonl",
        BodyFormat::Otlp(Signal::Traces, Encoding::Protobuf) => "traces.pb",
        BodyFormat::Otlp(Signal::Traces, Encoding::Json) => "traces.json",
        BodyFormat::Otlp(Signal::Logs, Encoding::Protobuf) => "logs.pb",
        BodyFormat::Otlp(Signal::Logs, Encoding::Json) => "logs.json",
    }
}

/// Waits for a task, and turns its panic into a 500.
async fn finished<T>(task: JoinHandle<Result<T, Refusal>>) -> Result<T, Refusal> {
    task.await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

/// The value of a header in lower case, or empty text if the header is missing.
fn text(headers: &HeaderMap, name: header::HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase()
}

fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why)
}

fn bad_request(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, why)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry = self.is_temporary().then_some([(header::RETRY_AFTER, "2")]);
        let body = json!({"message": self.message}).to_string();
        (self.status, retry, [(header::CONTENT_TYPE, JSON)], body).into_response()
    }
}
