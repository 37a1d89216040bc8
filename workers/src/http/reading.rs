//! What the API's routes and the pages have in common round each request.

use std::{sync::Arc, time::Duration};

use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{HeaderValue, header},
    middleware::Next,
    response::Response,
};

use super::Server;
use crate::model::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn with_store(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if !*server.status.store_is_up.borrow() {
        return Err(Error::unavailable("the store is out of reach"));
    }
    // In a task, so that a client that hangs up leaves no transaction half made.
    let answered = tokio::time::timeout(TIMEOUT, tokio::spawn(next.run(request))).await;
    answered
        .map_err(|_| Error::unavailable("the store does not answer"))?
        .map_err(Error::unavailable)
}

/// Gives every error, axum's own too, the body that `form` makes of its message.
pub(super) async fn errors_as(
    State(form): State<fn(&str) -> Response>,
    response: Response,
) -> Response {
    if response.status().as_u16() < 400 {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let body = to_bytes(body, 1 << 16).await.unwrap_or_default();
    let said = str::from_utf8(&body).ok().map(str::trim).filter(|said| !said.is_empty());
    let (own, body) =
        form(said.or(parts.status.canonical_reason()).unwrap_or_default()).into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.extend(own.headers);
    Response::from_parts(parts, body)
}

/// Samples are hostile text, and customers' data.
pub(super) async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
