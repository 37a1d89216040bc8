//! Bounds the memory of the jobs in progress. The broker's prefetch counts jobs and not bytes, so
//! large jobs go to queues of their own, from which a worker takes few. A job that takes much more
//! memory than its message waits for room in a pool. No one judge or customer may fill the pool of
//! large or of small jobs.

use std::{collections::HashMap, sync::Arc};

use juror_base::model::Queue;
use juror_core::{Digest, Hasher, limits::JOB_BYTES};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// The most memory that a small job takes. A worker has hundreds of them at once.
const SMALL_JOB: u32 = 640 << 10;
/// A job that takes no more memory than the longest message of its queue needs no reservation,
/// since the prefetch already allows for that much. This is the length for small jobs, and the next
/// constant is that for large ones.
const LONGEST_SMALL_MESSAGE: u32 = SMALL_JOB / COPIES as u32;
const LONGEST_MESSAGE: u32 = JOB_BYTES as u32;
const LARGE_JOBS: Limits = Limits { all: 160 << 20, each: 96 << 20 };
const SHADOW_JOBS: Limits = Limits { all: 32 << 20, each: 32 << 20 };
/// How many copies of a job's text exist at once: the message, its fields, the prompt and the
/// request.
const COPIES: usize = 4;
/// The memory of one parsed JSON value, with its key and its container's spare capacity.
const VALUE_BYTES: usize = 128;
/// A list or an object takes as much memory as this many values, even if it has only one.
const CONTAINER_VALUES: usize = 3;

/// A worker's pools of memory.
pub(super) struct Memory {
    large: Pool,
    /// For the small jobs from judges' own queues. Each judge adds queues, so the prefetch alone
    /// would not bound these jobs.
    small: Pool,
    shadow: Pool,
}

/// The size of a pool, in bytes.
struct Limits {
    all: u32,
    /// The most that the jobs of one owner may take. An owner is a judge's queue, or a customer's
    /// jobs for one judge.
    each: u32,
}

/// Memory that jobs wait for. A permit of a semaphore is one byte.
struct Pool {
    all: Semaphore,
    each: u32,
    shares: Mutex<HashMap<Digest, Share>>,
}

/// One owner's part of a pool. It is removed with the owner's last job.
struct Share {
    bytes: Arc<Semaphore>,
    jobs: usize,
}

/// A job's claim on a pool. Until it is dropped, it counts among its owner's jobs, and keeps any
/// memory that [`Self::wait`] has got.
pub(super) struct Reservation<'a> {
    pool: &'a Pool,
    owner: Digest,
    bytes: u32,
    /// How many jobs the owner had in the pool when this one came, this one included.
    pub(super) owners_jobs: usize,
    share: Arc<Semaphore>,
    of_share: Option<OwnedSemaphorePermit>,
    of_pool: Option<SemaphorePermit<'a>>,
}

/// Estimates the most memory that a job takes while it is scored, without parsing its message.
pub(super) fn size(message: &[u8]) -> u32 {
    let weight = |byte: &u8| match byte {
        b',' => 1,
        b'[' | b'{' => CONTAINER_VALUES,
        _ => 0,
    };
    let values: usize = message.iter().map(weight).sum();
    u32::try_from(message.len() * COPIES + values * VALUE_BYTES).unwrap_or(u32::MAX)
}

pub(super) fn is_large(size: u32) -> bool {
    size > SMALL_JOB
}

impl Memory {
    /// `prefetch` is how many small jobs a worker takes from each queue.
    pub(super) fn new(prefetch: u16) -> Self {
        let all = u32::from(prefetch) * SMALL_JOB;
        Self {
            large: Pool::new(LARGE_JOBS),
            small: Pool::new(Limits { all, each: all / 2 }),
            shadow: Pool::new(SHADOW_JOBS),
        }
    }

    pub(super) fn for_large_job(&self, owner: Digest, size: u32) -> Reservation<'_> {
        self.large.reserve(owner, if size > LONGEST_MESSAGE { size } else { 0 })
    }

    /// Returns `None` for a job that needs no reservation. A job from a shared queue never waits
    /// for memory, since all others would wait behind it.
    pub(super) fn for_small_job(&self, from: &Queue, size: u32) -> Option<Reservation<'_>> {
        let Queue::Judge(queue) = from else { return None };
        (size > LONGEST_SMALL_MESSAGE).then(|| {
            let owner = Hasher::new("queue").part(&*queue.judge).part([u8::from(queue.is_flood)]);
            self.small.reserve(owner.finish(), size)
        })
    }

    pub(super) fn for_shadow_job(&self, size: u32) -> Option<Reservation<'_>> {
        is_large(size).then(|| self.shadow.reserve(Hasher::new("shadow").finish(), size))
    }
}

impl Pool {
    fn new(Limits { all, each }: Limits) -> Self {
        Self { all: Semaphore::new(all as usize), each, shares: Mutex::default() }
    }

    /// A job that needs more than an owner may have claims the owner's whole share, so it can still
    /// run, but alone.
    fn reserve(&self, owner: Digest, bytes: u32) -> Reservation<'_> {
        let mut shares = self.shares.lock();
        let empty = || Share { bytes: Semaphore::new(self.each as usize).into(), jobs: 0 };
        let share = shares.entry(owner).or_insert_with(empty);
        share.jobs += 1;
        Reservation {
            pool: self,
            owner,
            bytes: bytes.min(self.each),
            owners_jobs: share.jobs,
            share: share.bytes.clone(),
            of_share: None,
            of_pool: None,
        }
    }
}

impl Reservation<'_> {
    /// Waits until there is room for the job.
    pub(super) async fn wait(&mut self) {
        if self.bytes > 0 {
            self.of_share = self.share.clone().acquire_many_owned(self.bytes).await.ok();
            self.of_pool = self.pool.all.acquire_many(self.bytes).await.ok();
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut shares = self.pool.shares.lock();
        match shares.get_mut(&self.owner) {
            Some(Share { jobs: jobs @ 2.., .. }) => *jobs -= 1,
            _ => drop(shares.remove(&self.owner)),
        }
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
    fn large_jobs_go_as_room_allows_and_one_owner_leaves_some_to_others() {
        let memory = Memory::new(128);
        let with_room = |owner, size| {
            let mut reservation = memory.for_large_job(Hasher::new(owner).finish(), size);
            reservation.wait().now_or_never().map(|()| reservation)
        };
        let halves = [(); 2].map(|()| with_room("slow", LARGE_JOBS.each / 2).unwrap());
        assert!(with_room("slow", LONGEST_MESSAGE + 1).is_none());
        let rest = with_room("other", LARGE_JOBS.all - LARGE_JOBS.each).unwrap();
        assert!(with_room("third", LONGEST_MESSAGE + 1).is_none());
        assert!(with_room("third", LONGEST_MESSAGE).is_some());
        assert!(memory.for_shadow_job(u32::MAX).unwrap().wait().now_or_never().is_some());
        drop((halves, rest));
        assert!(with_room("slow", u32::MAX).is_some());
        assert!(memory.large.shares.lock().is_empty());
    }
}
