//! The framing of a unary gRPC call: one message with five bytes before it, and a status after it.
//! The five bytes are a flag for compression and the message's length.

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, header},
    response::{IntoResponse, Response},
};
use http_body_util::{BodyExt, Full};

use super::{Refusal, bad_request, text};

pub(super) const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/grpc"), ("grpc-accept-encoding", "gzip,deflate")];

/// Whether a request is a gRPC call.
pub(super) fn is_used(headers: &HeaderMap) -> bool {
    text(headers, header::CONTENT_TYPE).starts_with("application/grpc")
}

/// The message in a request's body, and whether it is compressed.
pub(super) fn message(body: Bytes) -> Result<(Bytes, bool), Refusal> {
    match body.split_first_chunk() {
        Some((&[flag @ (0 | 1), a, b, c, d], rest))
            if u32::from_be_bytes([a, b, c, d]) as usize == rest.len() =>
        {
            Ok((body.slice(5..), flag == 1))
        }
        _ => Err(bad_request("the body is not one gRPC message")),
    }
}

/// A successful response that holds `message`.
pub(super) fn reply(message: &[u8]) -> Response {
    let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
    let status =
        HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(0))]);
    let body = Full::new(Bytes::from(framed)).with_trailers(std::future::ready(Some(Ok(status))));
    (HEADERS, Body::new(body)).into_response()
}

/// A failed response with a gRPC status `code`. gRPC wants the message percent-encoded.
pub(super) fn error(code: i32, message: &str) -> Response {
    let message: String = url::form_urlencoded::byte_serialize(message.as_bytes()).collect();
    let status = [("grpc-status", code.to_string()), ("grpc-message", message.replace('+', "%20"))];
    (HEADERS, status, Body::empty()).into_response()
}
