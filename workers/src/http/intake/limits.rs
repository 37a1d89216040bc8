//! Limits on how many requests are received and parsed at once. The process's budget of memory
//! separately bounds how much they hold.

use std::{sync::Arc, time::Duration};

use juror_files::otlp::LargeParts;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{Refusal, unavailable};

/// How many bodies of each size class are parsed at once.
const PARSED_AT_ONCE: usize = 4;
/// How many bodies are parsed a second time while their jobs are sent, over all size classes.
const STREAMED_AT_ONCE: usize = 2;
/// How long a request waits for a slot in a size class, or for memory, before it gets a 503.
pub(super) const WAIT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Limits {
    /// The size classes for small, medium and large bodies, so that small ones never wait behind
    /// large ones.
    pub(super) classes: [SizeClass; 3],
    /// Permits for bodies that are parsed while their jobs are sent.
    pub(super) streaming: Semaphore,
    pub(super) large_parts: LargeParts,
}

/// The limits for the requests whose bodies are in one range of sizes.
pub(super) struct SizeClass {
    /// The largest body in this size class, both before and after decompression.
    pub(super) body_bytes: usize,
    /// How many bytes of jobs a request may keep in memory. A request with more parses its body a
    /// second time, and sends the jobs as it goes.
    pub(super) kept_bytes: usize,
    pub(super) parsing: Semaphore,
    requests: Arc<Semaphore>,
}

impl Limits {
    /// `most_bytes` is the config's limit on a body.
    pub(super) fn new(most_bytes: usize) -> Self {
        let class = |body_bytes: usize, kept_bytes, requests| SizeClass {
            body_bytes: body_bytes.min(most_bytes),
            kept_bytes,
            parsing: Semaphore::new(PARSED_AT_ONCE),
            requests: Semaphore::new(requests).into(),
        };
        Self {
            classes: [
                class(256 << 10, 2 << 20, 16),
                class(16 << 20, 16 << 20, 16),
                class(most_bytes, 32 << 20, 3),
            ],
            streaming: Semaphore::new(STREAMED_AT_ONCE),
            large_parts: LargeParts::default(),
        }
    }

    /// The largest body that any size class takes.
    pub(super) fn body_bytes(&self) -> usize {
        self.classes[2].body_bytes
    }
}

impl SizeClass {
    /// Waits for a slot in this size class.
    pub(super) async fn enter(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let permit = timeout(WAIT_TIMEOUT, self.requests.clone().acquire_owned()).await;
        permit.ok().and_then(Result::ok).ok_or_else(|| unavailable("too many requests at once"))
    }
}
