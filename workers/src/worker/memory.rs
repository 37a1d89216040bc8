//! Bounds the memory of the jobs in progress. The broker counts only jobs, so large ones go to a
//! queue of their own, from which few are taken, and those are read as room allows.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::model::Queue;

/// What each of the hundreds of jobs that a worker takes at once may need.
const SMALL_JOB: u32 = 640 << 10;
const LARGE_JOBS: u32 = 160 << 20;
const LARGE_SHADOW_JOBS: u32 = 32 << 20;
/// The message, its fields, the prompt and the request.
const COPIES: usize = 4;
/// A parsed JSON value, with its key and its container's spare room.
const VALUE_BYTES: usize = 128;

pub(super) struct Memory {
    live: Semaphore,
    shadow: Semaphore,
}

/// About the most memory that a job takes while it is scored.
pub(super) fn size(message: &[u8]) -> u32 {
    let values = message.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    u32::try_from(message.len() * COPIES + values * VALUE_BYTES).unwrap_or(u32::MAX)
}

pub(super) fn is_large(size: u32) -> bool {
    size > SMALL_JOB
}

impl Memory {
    pub(super) fn new() -> Self {
        let room = |bytes| Semaphore::new(bytes as usize);
        Self { live: room(LARGE_JOBS), shadow: room(LARGE_SHADOW_JOBS) }
    }

    /// Waits until there is room for a large job. One that needs more than all of it goes alone.
    pub(super) async fn reserve(&self, queue: &Queue, size: u32) -> Option<SemaphorePermit<'_>> {
        let (room, all) = match queue {
            Queue::Large => (&self.live, LARGE_JOBS),
            Queue::Shadow if is_large(size) => (&self.shadow, LARGE_SHADOW_JOBS),
            _ => return None,
        };
        room.acquire_many(size.min(all)).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn many_small_values_make_a_job_as_large_as_long_text_does() {
        let is_large = |message: String| is_large(size(message.as_bytes()));
        assert!(!is_large(
            "A sentence, of the usual kind and of about the usual length. ".repeat(1500)
        ));
        assert!(is_large("x".repeat(200_000)));
        assert!(is_large("0,".repeat(5000)));
    }

    #[test]
    fn large_jobs_go_as_room_allows_and_a_huge_one_alone() {
        let memory = Memory::new();
        let reserve = |queue, size| memory.reserve(queue, size).now_or_never();
        let halves = [(); 2].map(|()| reserve(&Queue::Large, LARGE_JOBS / 2).unwrap());
        assert!(reserve(&Queue::Large, SMALL_JOB + 1).is_none());
        assert!(reserve(&Queue::Shadow, u32::MAX).is_some());
        drop(halves);
        assert!(reserve(&Queue::Large, u32::MAX).unwrap().is_some());
    }
}
