//! Middleware that the API and the pages share: limits on time and memory, the form of errors, and
//! security headers.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::{Request, State},
    http::{HeaderValue, header},
    middleware::Next,
    response::Response,
};
use futures_util::{StreamExt, stream};
use juror_base::model::{Error, Result, memory::Reservation};
use tokio::sync::mpsc;

use super::{Server, turns::Turn};
use crate::http::error::Handled;

const TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request waits for memory. A browser does not retry, so this is longer than the
/// intake's wait.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(30);
/// axum's default limit on the size of a request's body.
const BODY_BYTES: u64 = 2 << 20;
/// An answer that is larger than this is sent in pieces of this size.
const PIECE_BYTES: usize = 256 << 10;
/// How long a client has to take each piece.
const PIECE_TIMEOUT: Duration = Duration::from_secs(30);
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Runs a handler that needs the store, with a timeout and a reservation of memory. One that only
/// reads gives way to a busy worker's jobs.
pub(super) async fn with_store(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Handled<Response> {
    if !*server.status.store_is_up.borrow() {
        return Err(Error::unavailable("the store is out of reach").into());
    }
    let memory = Reservation::new(MEMORY_TIMEOUT);
    let body_bytes = request.body().size_hint().upper().unwrap_or(BODY_BYTES).min(BODY_BYTES);
    memory.grow_to(body_bytes as usize).await?;
    let turn = match request.method().is_safe() {
        true => server.turns.wait(server.status.metrics.jobs.deliveries()).await,
        false => Turn::default(),
    };
    // The handler runs in a task, so that a client that hangs up leaves no transaction half made.
    let answering = server.answers.spawn(turn.run(memory.cover(next.run(request))));
    let answered = tokio::time::timeout(TIMEOUT, answering).await;
    let answered = answered.map_err(|_| Error::unavailable("the store does not answer"))?;
    Ok(sent_in_pieces(&server, answered.map_err(Error::unavailable)?, memory).await?)
}

/// Streams a large answer, so that it counts against the budget of memory until it is sent or its
/// client has stopped reading.
async fn sent_in_pieces(
    server: &Server,
    response: Response,
    memory: Reservation,
) -> Result<Response> {
    if response.body().size_hint().lower() <= PIECE_BYTES as u64 {
        return Ok(response);
    }
    let (mut parts, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.map_err(Error::unavailable)?;
    parts.headers.insert(header::CONTENT_LENGTH, body.len().into());
    // The finished answer takes less memory than making it did, so shrink the reservation.
    let smaller = Reservation::new(MEMORY_TIMEOUT);
    let memory = if smaller.try_grow_to(body.len()) { smaller } else { memory };
    let (sender, mut pieces) = mpsc::channel(1);
    server.answers.spawn(async move {
        let _memory = memory;
        for piece in body.chunks(PIECE_BYTES) {
            // A slice in place of a copy would keep the whole answer alive.
            if sender.send_timeout(Bytes::copy_from_slice(piece), PIECE_TIMEOUT).await.is_err() {
                break;
            }
        }
    });
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context));
    Ok(Response::from_parts(parts, Body::from_stream(pieces.map(io::Result::Ok))))
}

/// Rewrites the body of every error response, axum's own too, as what `form` makes of its message.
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

/// Adds security headers. A sample may hold hostile markup, which must not run, and customers'
/// data, which must not be cached.
pub(super) async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
