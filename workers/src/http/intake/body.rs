//! A request's body: unpacked, within its limit and in time.

use std::time::Duration;

use axum::{
    Router,
    body::{Bytes, HttpBody},
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::map_request,
};
use futures_util::TryStreamExt;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};
use tower_http::{decompression::RequestDecompressionLayer, limit::RequestBodyLimitLayer};

use super::{
    Refusal, bad_request,
    limits::{Lane, Limits},
    text,
};

/// Before and after decompression.
pub(super) const BODY_BYTES: usize = 16 << 20;
/// For all of it. tower-http's own time-out starts again with each piece, so a drip would keep its turn.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Gives `routes` their bodies without gzip, and cut off at the limit.
pub(super) fn unpacked(routes: Router) -> Router {
    routes
        .route_layer(RequestDecompressionLayer::new().pass_through_unaccepted(true))
        .route_layer(RequestBodyLimitLayer::new(BODY_BYTES))
        .route_layer(map_request(prepare_headers))
}

async fn prepare_headers(mut request: Request) -> Request {
    // The layer would refuse before reading, and a client that is still writing then misses the 413.
    request.headers_mut().remove(header::CONTENT_LENGTH);
    // HTTP allows any case, and the layer knows only one.
    if let Some(encoding) = request.headers_mut().get_mut(header::CONTENT_ENCODING)
        && let Ok(lower) = HeaderValue::from_bytes(&encoding.as_bytes().to_ascii_lowercase())
    {
        *encoding = lower;
    }
    request
}

/// The body, and its turn in the lane for its size. One of unknown size starts as a small one.
pub(super) async fn receive(
    request: Request,
    limits: &Limits,
) -> Result<(Bytes, &Lane, OwnedSemaphorePermit), Refusal> {
    if !["", "identity"].contains(&&*text(request.headers(), header::CONTENT_ENCODING)) {
        let why = "compress with gzip, or not at all".to_owned();
        return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }
    let Limits { small_bodies, large_bodies, .. } = limits;
    let stated = request.body().size_hint().lower().min(BODY_BYTES as u64) as usize;
    let mut lane = if stated > small_bodies.body_bytes { large_bodies } else { small_bodies };
    let mut turn = lane.enter().await?;
    let (mut body, deadline) = (Vec::with_capacity(stated), Instant::now() + BODY_TIMEOUT);
    let mut pieces = request.into_body().into_data_stream();
    let too_slow = |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".to_owned());
    while let Some(piece) =
        timeout_at(deadline, pieces.try_next()).await.map_err(too_slow)?.map_err(unreadable)?
    {
        if body.len() + piece.len() > BODY_BYTES {
            return Err(too_large());
        }
        body.extend_from_slice(&piece);
        if body.len() > lane.body_bytes {
            drop(turn);
            (lane, turn) = (large_bodies, large_bodies.enter().await?);
        }
        // Unpacking makes many pieces without a wait for the network.
        tokio::task::consume_budget().await;
    }
    Ok((body.into(), lane, turn))
}

fn unreadable(error: axum::Error) -> Refusal {
    if error.to_string().contains("length limit") { too_large() } else { bad_request(error) }
}

fn too_large() -> Refusal {
    Refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is larger than the limit of {} MiB", BODY_BYTES >> 20),
    )
}
