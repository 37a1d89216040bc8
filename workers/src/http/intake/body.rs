//! Receives a request's body within the limits on size, time and memory, and decompresses it.

use std::{error::Error, io::Read, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{BodyDataStream, Bytes, HttpBody},
    extract::Request,
    http::{StatusCode, header},
    middleware::map_request,
};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use futures_util::StreamExt;
use juror_base::model::memory::Reservation;
use tokio::sync::OwnedSemaphorePermit;
use tower_http::{
    limit::RequestBodyLimitLayer,
    timeout::{RequestBodyDeadlineLayer, TimeoutError},
};

use super::{
    Refusal, bad_request, finished, grpc,
    limits::{Limits, SizeClass, WAIT_TIMEOUT},
    text, unavailable,
};

/// How long a client may take to send a whole body.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How many bytes are decompressed between two checks of the limits.
const DECOMPRESSED_AT_ONCE: u64 = 256 << 10;

/// A request's `Content-Length`, once [`set_the_length_aside`] has removed that header.
#[derive(Clone, Copy)]
struct StatedLength(Option<u64>);

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Deflate,
}

/// A guard that holds a request's slot in the size class for its size, and its reserved memory.
pub(super) struct SizeGuard<'a> {
    /// The request's current size class, followed by the larger size classes that it can move up
    /// to.
    classes: &'a [SizeClass],
    _permit: OwnedSemaphorePermit,
    memory: Reservation,
}

/// Reserves memory for a parser as it goes. A parser holds a thread and locks, so it must not wait
/// for memory: when there is none it stops, and [`SizeGuard::parse`] runs it again later.
pub(super) struct Meter {
    memory: Reservation,
    /// How much the request needs so far, including its body.
    bytes: usize,
    /// Whether the last reservation failed.
    is_short: bool,
}

/// Limits the bodies of `routes` to `bytes` and to [`BODY_TIMEOUT`].
pub(super) fn limited(routes: Router, bytes: usize) -> Router {
    routes
        .route_layer(RequestBodyDeadlineLayer::new(BODY_TIMEOUT))
        .route_layer(RequestBodyLimitLayer::new(bytes))
        .route_layer(map_request(set_the_length_aside))
}

/// Hides `Content-Length` from the limit layer, which would otherwise refuse a large body before
/// reading any of it. A client that is still writing then misses the 413.
async fn set_the_length_aside(mut request: Request) -> Request {
    let stated = StatedLength(request.body().size_hint().upper());
    request.extensions_mut().insert(stated);
    request.headers_mut().remove(header::CONTENT_LENGTH);
    request
}

/// Reads and decompresses a request's body. Keep the guard for as long as the body is in use.
pub(super) async fn receive(
    request: Request,
    limits: &Limits,
) -> Result<(Bytes, SizeGuard<'_>), Refusal> {
    let is_grpc = grpc::is_used(request.headers());
    let encoding = if is_grpc { grpc::ENCODING } else { header::CONTENT_ENCODING };
    let mut compression = match &*text(request.headers(), encoding) {
        "" | "identity" => None,
        "gzip" => Some(Compression::Gzip),
        "deflate" => Some(Compression::Deflate),
        _ => {
            let why = "compress with gzip or deflate, or not at all".to_owned();
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
    };

    // Read the body, starting in the size class that its stated length suggests.
    let stated = request.extensions().get().and_then(|stated: &StatedLength| stated.0);
    // No gRPC call states its length, and most are small.
    let is_small = stated.map_or(is_grpc, |bytes| bytes <= limits.classes[0].body_bytes as u64);
    let classes = &limits.classes[usize::from(!is_small)..];
    let mut chunks = request.into_body().into_data_stream();
    let read = read(&mut chunks, stated, classes, limits).await;
    if read.as_ref().is_err_and(Refusal::is_temporary) {
        // The rest is read, or a client that is still writing would miss the 503 and not retry.
        while let Some(Ok(_)) = chunks.next().await {}
    }
    let (body, mut guard) = read?;

    // Remove gRPC's framing, which says for itself whether its message is compressed.
    let mut body = Bytes::from(body);
    if is_grpc {
        let is_packed;
        (body, is_packed) = grpc::message(body)?;
        compression = compression.filter(|_| is_packed);
    }

    // Decompress, and start again in a larger size class each time that the body outgrows its size
    // class.
    let Some(compression) = compression else { return Ok((body, guard)) };
    loop {
        match decompress(body.clone(), compression, &guard).await? {
            Some(body) => return Ok((body, guard)),
            None => guard = guard.move_up(limits).await?,
        }
    }
}

/// Reads a body. It starts in the first of `classes`, and moves to larger size classes as the body
/// grows.
async fn read<'a>(
    chunks: &mut BodyDataStream,
    stated_bytes: Option<u64>,
    classes: &'a [SizeClass],
    limits: &Limits,
) -> Result<(Vec<u8>, SizeGuard<'a>), Refusal> {
    let memory = Reservation::new(WAIT_TIMEOUT);
    let mut guard = SizeGuard { _permit: classes[0].enter().await?, classes, memory };
    let mut body =
        Vec::with_capacity(stated_bytes.unwrap_or(0).min(guard.class().body_bytes as u64) as usize);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| cut_off(&error, limits))?;
        while body.len() + chunk.len() > guard.class().body_bytes {
            guard = guard.move_up(limits).await?;
        }
        guard.memory.grow_to(body.len() + chunk.len()).await.map_err(unavailable)?;
        body.extend_from_slice(&chunk);
    }
    Ok((body, guard))
}

impl Meter {
    /// Reserves `bytes` more. After an error the parser should stop, and is run again once there is
    /// room.
    pub(super) fn add(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes += bytes;
        self.is_short = !self.memory.try_grow_to(self.bytes);
        if self.is_short { Err(unavailable("there is no memory to spare")) } else { Ok(()) }
    }
}

impl<'a> SizeGuard<'a> {
    /// Runs `parser` on a blocking thread, and again if it ran short of memory. The parser must
    /// tell its meter of all that it keeps besides the body.
    pub(super) async fn parse<T: Send + 'static>(
        &self,
        body_bytes: usize,
        parser: impl Fn(&mut Meter) -> Result<T, Refusal> + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let parser = Arc::new(parser);
        loop {
            let parsing = self.class().parsing.acquire().await;
            let mut meter =
                Meter { memory: self.memory.clone(), bytes: body_bytes, is_short: false };
            let parser = parser.clone();
            let task = tokio::task::spawn_blocking(move || Ok((parser(&mut meter), meter)));
            let (parsed, meter) = finished(task).await?;
            drop(parsing);
            if !meter.is_short {
                return parsed;
            }
            // The room doubles each time, so all the tries together take at most twice the work.
            self.memory.grow_to(2 * meter.bytes).await.map_err(unavailable)?;
        }
    }

    pub(super) fn class(&self) -> &'a SizeClass {
        &self.classes[0]
    }

    /// Moves to the next larger size class, or refuses the body if there is none.
    async fn move_up(self, limits: &Limits) -> Result<Self, Refusal> {
        let classes = &self.classes[1..];
        let larger = classes.first().filter(|next| next.body_bytes > self.class().body_bytes);
        let larger = larger.ok_or_else(|| too_large(limits))?;
        let memory = self.memory.clone();
        // A request leaves the smallest size class before it waits, so that small bodies never wait
        // behind it. It keeps its slot in the middle size class, since it holds much memory by
        // then.
        let _held = (classes.len() == 1).then_some(self);
        Ok(Self { _permit: larger.enter().await?, classes, memory })
    }
}

/// Decompresses a body, or returns `None` if the result is too large for the current size class.
///
/// tower-http's decoder is not used, since it silently drops every gzip member but the first, and
/// the jobs in them.
async fn decompress(
    packed: Bytes,
    compression: Compression,
    guard: &SizeGuard<'_>,
) -> Result<Option<Bytes>, Refusal> {
    let limit = guard.class().body_bytes;
    let packed_bytes = packed.len();
    let unpack = move |meter: &mut Meter| {
        let mut decoder: Box<dyn Read> = match compression {
            Compression::Gzip => Box::new(MultiGzDecoder::new(&*packed)),
            Compression::Deflate => Box::new(ZlibDecoder::new(&*packed)),
        };
        let mut body = Vec::new();
        while body.len() <= limit {
            match decoder
                .by_ref()
                .take(DECOMPRESSED_AT_ONCE)
                .read_to_end(&mut body)
                .map_err(bad_request)?
            {
                0 => return Ok(Some(body.into())),
                bytes => meter.add(bytes)?,
            }
        }
        Ok(None)
    };
    guard.parse(packed_bytes, unpack).await
}

/// The refusal for a body that could not be read to its end.
fn cut_off(error: &axum::Error, limits: &Limits) -> Refusal {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    if causes.clone().any(<dyn Error>::is::<TimeoutError>) {
        Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
    } else if causes.clone().any(<dyn Error>::is::<http_body_util::LengthLimitError>) {
        too_large(limits)
    } else {
        bad_request(error)
    }
}

fn too_large(limits: &Limits) -> Refusal {
    let limit = limits.body_bytes() >> 20;
    let why = format!("the body is larger than the limit of {limit} MiB; raise `max_body_mib`");
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why)
}
