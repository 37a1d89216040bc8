//! A request's body: within its limit, in time, and unpacked.

use std::{error::Error, io::Read, time::Duration};

use axum::{
    Router,
    body::{Bytes, HttpBody, to_bytes},
    extract::Request,
    http::{StatusCode, header},
    middleware::map_request,
};
use flate2::read::MultiGzDecoder;
use tokio::sync::OwnedSemaphorePermit;
use tower_http::{
    limit::RequestBodyLimitLayer,
    timeout::{RequestBodyDeadlineLayer, TimeoutError},
};

use super::{
    Refusal, bad_request, finished,
    limits::{Lane, Limits},
    text,
};

/// Before and after decompression.
pub(super) const BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct StatedLength(Option<u64>);

/// Cuts the bodies of `routes` off at the limits.
pub(super) fn limited(routes: Router) -> Router {
    routes
        .route_layer(RequestBodyDeadlineLayer::new(BODY_TIMEOUT))
        .route_layer(RequestBodyLimitLayer::new(BODY_BYTES))
        .route_layer(map_request(set_the_length_aside))
}

/// The layer would refuse by it before reading, and a client that is still writing then misses the 413.
async fn set_the_length_aside(mut request: Request) -> Request {
    let stated = StatedLength(request.body().size_hint().upper());
    request.extensions_mut().insert(stated);
    request.headers_mut().remove(header::CONTENT_LENGTH);
    request
}

/// The body, and its turn in the lane for its size.
pub(super) async fn receive(
    request: Request,
    limits: &Limits,
) -> Result<(Bytes, &Lane, OwnedSemaphorePermit), Refusal> {
    let gzipped = match &*text(request.headers(), header::CONTENT_ENCODING) {
        "" | "identity" => false,
        "gzip" => true,
        _ => {
            let why = "compress with gzip, or not at all".to_owned();
            return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
    };
    let Limits { small_bodies, large_bodies, .. } = limits;
    let stated = request.extensions().get().and_then(|stated: &StatedLength| stated.0);
    let is_small = stated.is_some_and(|bytes| bytes <= small_bodies.body_bytes as u64);
    let lane = if is_small { small_bodies } else { large_bodies };
    let turn = lane.enter().await?;
    let body = to_bytes(request.into_body(), usize::MAX).await.map_err(cut_off)?;
    if !gzipped {
        return Ok((body, lane, turn));
    }
    match unpacked(body.clone(), lane).await? {
        Some(body) => Ok((body, lane, turn)),
        None if is_small => {
            drop(turn);
            let turn = large_bodies.enter().await?;
            Ok((unpacked(body, large_bodies).await?.ok_or_else(too_large)?, large_bodies, turn))
        }
        None => Err(too_large()),
    }
}

/// `None` if it is too large for the lane. tower-http's decoder would drop every gzip member but
/// the first, and the jobs in them, without an error.
async fn unpacked(gzipped: Bytes, lane: &Lane) -> Result<Option<Bytes>, Refusal> {
    let (limit, _turn) = (lane.body_bytes, lane.parsing.acquire().await);
    let unpacking = tokio::task::spawn_blocking(move || {
        let (mut body, decoder) = (Vec::new(), MultiGzDecoder::new(&*gzipped));
        decoder.take(limit as u64 + 1).read_to_end(&mut body).map_err(bad_request)?;
        Ok((body.len() <= limit).then(|| body.into()))
    });
    finished(unpacking).await
}

fn cut_off(error: axum::Error) -> Refusal {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.any(<dyn Error>::is::<TimeoutError>) {
        true => Refusal(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".to_owned()),
        false => too_large(),
    }
}

fn too_large() -> Refusal {
    Refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is larger than the limit of {} MiB", BODY_BYTES >> 20),
    )
}
