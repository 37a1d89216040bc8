//! The responses of the OTLP routes, each in the encoding of its request.

use axum::{
    body::to_bytes,
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use juror_files::otlp::{Encoding, Signal};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::{Value, json};

use super::{JSON, Refusal, grpc, routing::Rejected, text};

const PROTOBUF: &str = "application/x-protobuf";

/// The paths for OTLP over HTTP and over gRPC.
pub(super) const ROUTES: [(&str, Signal); 4] = [
    ("/v1/traces", Signal::Traces),
    ("/v1/logs", Signal::Logs),
    ("/opentelemetry.proto.collector.trace.v1.TraceService/Export", Signal::Traces),
    ("/opentelemetry.proto.collector.logs.v1.LogsService/Export", Signal::Logs),
];

/// The message `google.rpc.Status`, which is the body of an OTLP error.
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// How an OTLP request was sent, and so how it must be answered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transport {
    Http(Encoding),
    Grpc,
}

impl Transport {
    pub(super) fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        match text(headers, header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim() {
            JSON => Ok(Self::Http(Encoding::Json)),
            PROTOBUF | "application/protobuf" => Ok(Self::Http(Encoding::Protobuf)),
            "application/grpc" | "application/grpc+proto" => Ok(Self::Grpc),
            _ => Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("send {PROTOBUF} or {JSON}"),
            )),
        }
    }

    pub(super) fn encoding(self) -> Encoding {
        if let Self::Http(encoding) = self { encoding } else { Encoding::Protobuf }
    }

    /// The response to an export that was taken. With `rejected`, it is OTLP's partial success.
    pub(super) fn success(self, signal: Signal, rejected: Option<Rejected>) -> Response {
        if self == Self::Http(Encoding::Json) {
            let name = if signal == Signal::Logs { "rejectedLogRecords" } else { "rejectedSpans" };
            let answer = rejected.map_or(json!({}), |Rejected { count, first_reason }| {
        json!({"partialSuccess": {name: count.to_string(), "errorMessage": first_reason}})
    });
            return ([(header::CONTENT_TYPE, JSON)], answer.to_string()).into_response();
        }
        // The response for logs has the same field numbers, so the type for traces serves for both.
        let partial_success = rejected.map(|rejected| ExportTracePartialSuccess {
            rejected_spans: rejected.count as i64,
            error_message: rejected.first_reason,
        });
        let answer = ExportTraceServiceResponse { partial_success }.encode_to_vec();
        match self {
            Self::Grpc => grpc::reply(&answer),
            Self::Http(_) => ([(header::CONTENT_TYPE, PROTOBUF)], answer).into_response(),
        }
    }
}

/// Middleware that rewrites every error of an OTLP route as a `Status`, as the specification asks.
/// It is a layer so that it also covers the errors of other layers, such as a wrong token.
pub async fn errors_as_status(request: Request, next: Next) -> Response {
    let is_otlp = ROUTES.iter().any(|(path, _)| *path == request.uri().path());
    let transport = Transport::of(request.headers()).unwrap_or(Transport::Http(Encoding::Json));
    let response = next.run(request).await;
    if !is_otlp || response.status().is_success() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let body = to_bytes(body, 1 << 20).await.unwrap_or_default();
    let said = serde_json::from_slice::<Value>(&body)
        .ok()
        .and_then(|it| Some(it["message"].as_str()?.to_owned()));
    let message = said.unwrap_or_else(|| String::from_utf8_lossy(&body).trim().to_owned());
    // These are gRPC's status codes. An exporter retries after DEADLINE_EXCEEDED and UNAVAILABLE.
    let code = match parts.status.as_u16() {
        400 => 3,        // INVALID_ARGUMENT
        408 => 4,        // DEADLINE_EXCEEDED
        413 => 8,        // RESOURCE_EXHAUSTED
        405 | 415 => 12, // UNIMPLEMENTED
        503 => 14,       // UNAVAILABLE
        401 => 16,       // UNAUTHENTICATED
        403 => 7,        // PERMISSION_DENIED
        _ => 13,         // INTERNAL
    };
    let (kind, body) = match transport {
        Transport::Grpc => return grpc::error(code, &message),
        Transport::Http(Encoding::Json) => {
            (JSON, json!({"message": message, "code": code}).to_string().into())
        }
        Transport::Http(Encoding::Protobuf) => (PROTOBUF, Status { code, message }.encode_to_vec()),
    };
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts, [(header::CONTENT_TYPE, kind)], body).into_response()
}
