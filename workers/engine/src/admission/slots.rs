//! Limits the calls in flight to one judge, and keeps its waiting jobs from filling a worker. A job
//! waits for long only if it came from a queue whose other jobs would have to wait as well.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use juror_core::Digest;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout},
};

use super::fairness::{CustomerLines, Position};

/// How long a job waits for a slot while it may be holding others up.
const PATIENCE: Duration = Duration::from_secs(1);
/// The large jobs from other queues that one judge may keep: half of what a worker takes from one.
const SHARED_LARGE_JOBS: usize = 8;

/// One judge's slots. A call needs one for as long as it is in flight.
pub(super) struct Slots {
    lines: CustomerLines,
    /// This judge's part of what a worker takes from the shared queues at once.
    shared: Semaphore,
    shared_large: Semaphore,
    /// Whether the last wait for a slot timed out. If so, later jobs are sent away without waiting.
    is_slow: AtomicBool,
    /// Whether the last call took too long for an equal job to wait for it.
    calls_are_long: AtomicBool,
    patience: Duration,
}

/// The kind of queue that a job came from, as one judge sees it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Source {
    /// A queue with jobs that have no need of this judge.
    Shared,
    /// The judge's own queue, which quiet customers' jobs pass through.
    Judge,
    /// The judge's queue for floods, a file, or anywhere else that a wait holds nobody up.
    #[default]
    Backlog,
}

/// The job that wants a slot.
#[derive(Clone, Copy, Default)]
pub(super) struct Caller {
    /// The job's customer, or `None` where no budget tells customers apart.
    pub(super) customer: Option<Digest>,
    pub(super) source: Source,
    pub(super) is_large: bool,
}

/// The refusal of a slot. The job should wait in one of the judge's own queues.
pub(super) struct Crowded {
    pub(super) is_flood: bool,
}

/// Permission for one call in flight, until this is dropped.
pub(super) struct Slot<'a> {
    slots: &'a Slots,
    taken_at: Instant,
    pub(super) position: Position<'a>,
    _shared: Option<SemaphorePermit<'a>>,
}

impl Caller {
    /// Whether this job's wait would delay jobs behind it in its queue that need not wait.
    fn holds_others_up(&self, position: &Position<'_>) -> bool {
        self.source == Source::Shared || (self.source == Source::Judge && position.is_busy)
    }
}

impl Slots {
    pub(super) fn new(calls: usize, shared: usize) -> Self {
        Self {
            lines: CustomerLines::new(calls),
            shared: Semaphore::new(shared),
            shared_large: Semaphore::new(SHARED_LARGE_JOBS),
            is_slow: AtomicBool::new(false),
            calls_are_long: AtomicBool::new(false),
            patience: PATIENCE,
        }
    }

    /// Waits for a slot. A job that holds others up waits only briefly, and is then refused.
    pub(super) async fn take(&self, caller: Caller) -> Result<Slot<'_>, Crowded> {
        let position = self.lines.join(caller.customer);
        if caller.holds_others_up(&position) {
            let crowded = Crowded { is_flood: position.is_busy || position.is_flooding };
            return self.take_soon(caller, position).await.ok_or(crowded);
        }
        let since = Instant::now();
        let slot = self.slot(position.with_slot().await, None);
        if since.elapsed() < self.patience * 3 / 4 && self.shared.available_permits() > 0 {
            self.note_quick(&slot);
        }
        Ok(slot)
    }

    /// Runs while a job waits for an equal job's call, and completes once that wait holds others
    /// up.
    pub(super) async fn follow(&self, caller: Caller) -> Crowded {
        let position = self.lines.join(caller.customer);
        if !caller.holds_others_up(&position) {
            return std::future::pending().await;
        }
        if !self.calls_are_long.load(Ordering::Relaxed) {
            sleep(self.patience).await;
            self.calls_are_long.store(true, Ordering::Relaxed);
        }
        Crowded { is_flood: position.is_busy }
    }

    /// Takes a slot if one comes within the patience. It does not wait if the last such wait
    /// failed.
    async fn take_soon<'a>(&'a self, caller: Caller, position: Position<'a>) -> Option<Slot<'a>> {
        let shared = if caller.is_large { &self.shared_large } else { &self.shared };
        let shared = (caller.source == Source::Shared).then_some(shared);
        let is_full =
            || !position.has_free_slot() || shared.is_some_and(|it| it.available_permits() == 0);
        if position.is_flooding || (self.is_slow.load(Ordering::Relaxed) && is_full()) {
            return None;
        }
        let taking = async {
            let permit = match shared {
                Some(shared) => shared.acquire().await.ok(),
                None => None,
            };
            self.slot(position.with_slot().await, permit)
        };
        let slot = timeout(self.patience, taking).await.ok();
        match &slot {
            Some(slot) => self.note_quick(slot),
            None => self.is_slow.store(true, Ordering::Relaxed),
        }
        slot
    }

    /// Records that a slot came quickly, unless it was a spare one, which says nothing of other
    /// customers' wait.
    fn note_quick(&self, slot: &Slot<'_>) {
        if !slot.position.took_spare_slot() {
            self.is_slow.store(false, Ordering::Relaxed);
        }
    }

    fn slot<'a>(&'a self, position: Position<'a>, shared: Option<SemaphorePermit<'a>>) -> Slot<'a> {
        Slot { slots: self, taken_at: Instant::now(), position, _shared: shared }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let was_long = self.taken_at.elapsed() > self.slots.patience;
        self.slots.calls_are_long.store(was_long, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const SHARED: Caller = Caller { customer: None, source: Source::Shared, is_large: false };

    /// Slots with no patience, for which every wait is a long one.
    fn impatient(calls: usize, shared: usize) -> Slots {
        Slots { patience: Duration::ZERO, ..Slots::new(calls, shared) }
    }

    fn is_sent_away_at_once(slots: &Slots) -> bool {
        matches!(slots.take(SHARED).now_or_never(), Some(Err(_)))
    }

    #[tokio::test]
    async fn only_the_first_job_waits_to_learn_that_the_judge_is_slow() {
        let slots = impatient(1, 2);
        let _call = slots.take(Caller::default()).await;
        assert!(slots.take(SHARED).await.is_err());
        assert!(slots.is_slow.load(Ordering::Relaxed));

        let slots = Slots { patience: Duration::from_secs(3600), ..Slots::new(1, 2) };
        let call = slots.take(Caller::default()).await;
        slots.is_slow.store(true, Ordering::Relaxed);
        assert!(is_sent_away_at_once(&slots));
        drop(call);
        let _quickly_taken = slots.take(Caller::default()).await;
        assert!(slots.take(SHARED).now_or_never().is_none(), "the next job waits again");
    }

    #[tokio::test]
    async fn a_slot_that_took_long_is_no_sign_that_the_judge_is_quick_again() {
        let slots = impatient(1, 2);
        slots.is_slow.store(true, Ordering::Relaxed);
        let _call = slots.take(Caller::default()).await;
        assert!(slots.is_slow.load(Ordering::Relaxed));
    }

    #[tokio::test]
    async fn past_its_part_of_the_shared_queues_a_judge_is_fed_from_its_own() {
        let slots = Slots { patience: Duration::from_secs(3600), ..Slots::new(3, 1) };
        let shared = slots.take(SHARED).await.ok().unwrap();
        slots.is_slow.store(true, Ordering::Relaxed);
        let _own = slots.take(Caller::default()).await.ok().unwrap();
        assert!(is_sent_away_at_once(&slots));
        drop(shared);
        assert!(matches!(slots.take(SHARED).now_or_never(), Some(Ok(_))));
    }
}
