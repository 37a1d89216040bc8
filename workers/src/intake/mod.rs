//! Traffic over HTTP. A request succeeds only once the broker has all its jobs.

mod routing;

use std::{
    io::{Cursor, Read},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::{Bytes, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use flate2::read::MultiGzDecoder;
use juror_core::{limits::JOB_BYTES, sampling::Rule};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use self::routing::Routed;
use crate::{broker::Door, files::Input, metrics::IntakeMetrics};

/// Before and after decompression.
const BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// These bound the memory that bodies take.
const REQUESTS_AT_ONCE: usize = 16;
const TURN_TIMEOUT: Duration = Duration::from_secs(5);
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

struct Intake {
    rules: Vec<Rule>,
    door: Door,
    metrics: IntakeMetrics,
    turns: Semaphore,
}

struct Refusal(StatusCode, String);

pub fn routes(rules: Vec<Rule>, door: Door, metrics: IntakeMetrics) -> Router {
    let intake = Intake { rules, door, metrics, turns: Semaphore::new(REQUESTS_AT_ONCE) };
    Router::new()
        .route("/v1/jobs", post(jobs))
        .route("/v1/traces", post(traces))
        .with_state(Arc::new(intake))
}

/// All of a request's jobs are taken, or none.
async fn jobs(State(intake): State<Arc<Intake>>, request: Request) -> Result<Response, Refusal> {
    let summary = intake.take(request, |body, routed| {
        let mut records =
            Input::of("the body", Cursor::new(body)).records(&["output"], JOB_BYTES)?;
        while let Some(record) = records.next()? {
            let added = record
                .content
                .into_fields(&Default::default())
                .map_err(|invalid| invalid.message)
                .and_then(|fields| routed.add_job(fields));
            added.map_err(|why| records.mistake(record.line, why))?;
        }
        Ok(())
    });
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
    let taken = intake.take(request, move |body, routed| {
        let export = if is_json {
            serde_json::from_slice(&body)?
        } else {
            serde_json::to_value(ExportTraceServiceRequest::decode(body)?)?
        };
        let Value::Object(export) = export else { anyhow::bail!("the body is not an OTLP export") };
        routed.add_spans(export).map_err(anyhow::Error::msg)
    });
    taken.await?;
    let (kind, empty) = if is_json { (JSON, "{}") } else { (PROTOBUF, "") };
    Ok(([(header::CONTENT_TYPE, kind)], empty).into_response())
}

impl Intake {
    async fn take(
        self: Arc<Self>,
        request: Request,
        read: impl FnOnce(Bytes, &mut Routed<'_>) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Value, Refusal> {
        let taken = self.clone().try_take(request, read).await;
        let outcome = match &taken {
            Ok(_) => "accepted",
            Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, _)) => "unavailable",
            Err(_) => "refused",
        };
        self.metrics.requests.with_label_values(&[outcome]).inc();
        taken
    }

    async fn try_take(
        self: Arc<Self>,
        request: Request,
        read: impl FnOnce(Bytes, &mut Routed<'_>) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Value, Refusal> {
        let unavailable = |why: String| Refusal(StatusCode::SERVICE_UNAVAILABLE, why);
        let _turn = timeout(TURN_TIMEOUT, self.turns.acquire())
            .await
            .map_err(|_| unavailable("too many requests at once".to_owned()))?;
        let gzipped = match &*text(request.headers(), header::CONTENT_ENCODING) {
            "" | "identity" => false,
            "gzip" => true,
            _ => {
                return Err(Refusal(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "compress with gzip, or not at all".to_owned(),
                ));
            }
        };
        let body = timeout(BODY_TIMEOUT, to_bytes(request.into_body(), BODY_BYTES)).await;
        let body = body
            .map_err(|_| {
                Refusal(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".to_owned())
            })?
            .map_err(|_| too_large())?;
        let intake = self.clone();
        let routing = tokio::task::spawn_blocking(move || {
            let mut routed = Routed::new(&intake.rules);
            read(if gzipped { unpacked(&body)? } else { body }, &mut routed)
                .map_err(bad_request)?;
            Ok((routed.jobs, routed.tally))
        });
        let (jobs, tally) = routing
            .await
            .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??;
        let accepted = jobs.len();
        if accepted > 0 {
            self.door.send(jobs).await.map_err(|error| unavailable(format!("{error:#}")))?;
        }
        tally.count_in(&self.metrics, accepted);
        Ok(json!({"accepted": accepted, "passed_over": tally.passed_over}))
    }
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase()
}

fn unpacked(gzipped: &[u8]) -> Result<Bytes, Refusal> {
    let mut body = Vec::new();
    MultiGzDecoder::new(gzipped)
        .take(BODY_BYTES as u64 + 1)
        .read_to_end(&mut body)
        .map_err(bad_request)?;
    if body.len() > BODY_BYTES { Err(too_large()) } else { Ok(body.into()) }
}

fn bad_request(why: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why.to_string())
}

fn too_large() -> Refusal {
    Refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is larger than the limit of {} MiB", BODY_BYTES >> 20),
    )
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry =
            (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "2")]);
        (self.0, retry, [(header::CONTENT_TYPE, JSON)], json!({"message": self.1}).to_string())
            .into_response()
    }
}
