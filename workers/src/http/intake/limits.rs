//! What requests take turns at, which is what bounds the intake's memory.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{Refusal, unavailable};

/// In each lane.
const REQUESTS_AT_ONCE: usize = 16;
const PARSED_AT_ONCE: usize = 4;
const STREAMED_AT_ONCE: usize = 2;
const TURN_TIMEOUT: Duration = Duration::from_secs(5);
const LARGE_BYTES: usize = 1 << 20;
const LARGE_VALUES: usize = 20_000;

pub(super) struct Limits {
    /// Small bodies have their own lane, so that they never wait behind large ones.
    pub(super) small_bodies: Lane,
    pub(super) large_bodies: Lane,
    /// For a body that is parsed while its jobs are sent.
    pub(super) streaming: Semaphore,
    pub(super) large_parts: LargeParts,
}

pub(super) struct Lane {
    /// Before and after decompression.
    pub(super) body_bytes: usize,
    /// The jobs that a request may keep. With more, it parses its body again to send them.
    pub(super) kept_bytes: usize,
    pub(super) parsing: Semaphore,
    requests: Arc<Semaphore>,
}

/// One large record is parsed at a time, and one large resource kept. Whoever needs both takes the
/// resource's turn first.
#[derive(Default)]
pub(super) struct LargeParts {
    resource: Mutex<()>,
    record: Mutex<()>,
}

impl Limits {
    pub(super) fn new() -> Self {
        let lane = |body_bytes, kept_bytes| Lane {
            body_bytes,
            kept_bytes,
            parsing: Semaphore::new(PARSED_AT_ONCE),
            requests: Semaphore::new(REQUESTS_AT_ONCE).into(),
        };
        Self {
            small_bodies: lane(256 << 10, 2 << 20),
            large_bodies: lane(super::body::BODY_BYTES, 16 << 20),
            streaming: Semaphore::new(STREAMED_AT_ONCE),
            large_parts: LargeParts::default(),
        }
    }
}

impl Lane {
    pub(super) async fn enter(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = timeout(TURN_TIMEOUT, self.requests.clone().acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| unavailable("too many requests at once"))
    }
}

impl LargeParts {
    pub(super) fn resource(&self, bytes: usize, values: usize) -> Option<MutexGuard<'_, ()>> {
        turn_if_large(&self.resource, bytes, values)
    }

    pub(super) fn record(&self, bytes: usize, values: usize) -> Option<MutexGuard<'_, ()>> {
        turn_if_large(&self.record, bytes, values)
    }
}

fn turn_if_large(turn: &Mutex<()>, bytes: usize, values: usize) -> Option<MutexGuard<'_, ()>> {
    let is_large = bytes > LARGE_BYTES || values > LARGE_VALUES;
    is_large.then(|| turn.lock().unwrap_or_else(PoisonError::into_inner))
}
