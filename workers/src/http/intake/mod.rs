//! Traffic over HTTP. A request succeeds only once the broker has all its jobs.

mod body;
mod json;
mod limits;
mod otlp;
mod protobuf;
mod routing;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::{Stream, StreamExt, stream};
use juror_core::sampling::Rule;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinHandle};

use self::{
    json::Json,
    limits::Limits,
    protobuf::Protobuf,
    routing::{Message, Routed, Tally},
};
use crate::{broker::IntakePublisher, metrics::IntakeMetrics, model::JobState};

/// How many jobs parsing may be ahead of sending.
const JOBS_AHEAD: usize = 8;
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

struct Intake {
    rules: Vec<Rule>,
    publisher: IntakePublisher,
    metrics: IntakeMetrics,
    limits: Limits,
}

#[derive(Debug)]
struct Refusal(StatusCode, String);

/// Gives the same jobs each time that it reads a body.
type Reader = fn(Bytes, &mut Routed<'_>) -> Result<(), Refusal>;

pub fn routes(rules: Vec<Rule>, publisher: IntakePublisher, metrics: IntakeMetrics) -> Router {
    let intake = Intake { rules, publisher, metrics, limits: Limits::new() };
    let routes = Router::new().route("/v1/jobs", post(jobs)).route("/v1/traces", post(traces));
    body::limited(routes.with_state(Arc::new(intake)))
}

/// All of a request's jobs are taken, or none.
async fn jobs(State(intake): State<Arc<Intake>>, request: Request) -> Result<Response, Refusal> {
    let summary = intake.take(request, |body, routed| routed.add_records(body));
    Ok((StatusCode::ACCEPTED, [(header::CONTENT_TYPE, JSON)], summary.await?.to_string())
        .into_response())
}

async fn traces(State(intake): State<Arc<Intake>>, request: Request) -> Result<Response, Refusal> {
    let is_json = match text(request.headers(), header::CONTENT_TYPE)
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
    {
        JSON => true,
        PROTOBUF | "application/protobuf" => false,
        _ => {
            return Err(Refusal(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("send {PROTOBUF} or {JSON}"),
            ));
        }
    };
    let read: Reader = if is_json {
        |body, routed| otlp::route::<Json>(&body, routed)
    } else {
        |body, routed| otlp::route::<Protobuf>(&body, routed)
    };
    intake.take(request, read).await?;
    let (kind, empty) = if is_json { (JSON, "{}") } else { (PROTOBUF, "") };
    Ok(([(header::CONTENT_TYPE, kind)], empty).into_response())
}

impl Intake {
    /// In a task, so that a client that hangs up leaves no channel half used, and no work that has
    /// given up its turn.
    async fn take(self: Arc<Self>, request: Request, read: Reader) -> Result<Value, Refusal> {
        let taking = tokio::spawn(async move {
            let taken = self.try_take(request, read).await;
            let outcome = match &taken {
                Ok(_) => "accepted",
                Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, _)) => "unavailable",
                Err(_) => "refused",
            };
            self.metrics.requests.with_label_values(&[outcome]).inc();
            taken
        });
        finished(taking).await
    }

    /// The whole body is checked before any job is sent.
    async fn try_take(self: &Arc<Self>, request: Request, read: Reader) -> Result<Value, Refusal> {
        let (body, lane, _turn) = body::receive(request, &self.limits).await?;
        let parsing = lane.parsing.acquire().await;
        let (intake, to_check, mut room) = (self.clone(), body.clone(), Some(lane.kept_bytes));
        let checking = tokio::task::spawn_blocking(move || {
            let mut kept = Vec::new();
            let tally = intake.route(read, to_check, &mut |job| {
                room = room.and_then(|room| room.checked_sub(size_of::<Message>() + job.0.len()));
                match room {
                    Some(_) => kept.push(job),
                    None => kept = Vec::new(),
                }
                Ok(())
            })?;
            Ok((kept, tally))
        });
        let (kept, tally) = finished(checking).await?;
        drop(parsing);
        if kept.len() < tally.jobs {
            self.send_while_parsing(read, body).await?;
        } else if !kept.is_empty() {
            drop(body);
            self.send(stream::iter(kept)).await?;
        }
        tally.count_in(&self.metrics);
        Ok(json!({"accepted": tally.jobs, "passed_over": tally.passed_over}))
    }

    fn route(
        &self,
        read: Reader,
        body: Bytes,
        send: &mut dyn FnMut(Message) -> Result<(), Refusal>,
    ) -> Result<Tally, Refusal> {
        let mut routed = Routed::new(&self.rules, &self.limits.large_parts, send);
        read(body, &mut routed).map(|()| routed.into_tally())
    }

    async fn send_while_parsing(
        self: &Arc<Self>,
        read: Reader,
        body: Bytes,
    ) -> Result<(), Refusal> {
        let _turn = self.limits.streaming.acquire().await;
        let (intake, (sender, mut jobs)) = (self.clone(), mpsc::channel(JOBS_AHEAD));
        let parsing = tokio::task::spawn_blocking(move || {
            intake.route(read, body, &mut |job| sender.blocking_send(job).map_err(unavailable))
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
