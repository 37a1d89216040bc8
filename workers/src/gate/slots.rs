//! Limits the calls in flight to one judge, and keeps its waiting jobs from filling a worker.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::fairness::Place;

/// How long a job from a queue that all judges share waits for a slot.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Slots {
    calls: Semaphore,
    /// This judge's part of what a worker takes from the shared queues at once.
    shared: Semaphore,
    /// Whether the last wait for a slot was too long. The next would be too.
    is_slow: AtomicBool,
    patience: Duration,
}

/// Leave for one call, until it is dropped.
pub(super) struct Slot<'a> {
    _call: SemaphorePermit<'a>,
    _shared: Option<SemaphorePermit<'a>>,
    _place: Option<Place<'a>>,
}

impl Slots {
    pub(super) fn new(calls: usize, shared: usize) -> Self {
        let is_slow = AtomicBool::new(false);
        Self {
            calls: Semaphore::new(calls),
            shared: Semaphore::new(shared),
            is_slow,
            patience: PATIENCE,
        }
    }

    /// For a job that keeps no other judge's job waiting.
    pub(super) async fn take(&self) -> Option<Slot<'_>> {
        let since = Instant::now();
        let call = self.calls.acquire().await.ok()?;
        if since.elapsed() < self.patience * 3 / 4 && self.shared.available_permits() > 0 {
            self.is_slow.store(false, Ordering::Relaxed);
        }
        Some(Slot { _call: call, _shared: None, _place: None })
    }

    /// For a job whose payer has a line. From a shared queue, `None` if it should wait in the
    /// judge's own: a flood goes there at once, and the others keep their places before it.
    pub(super) async fn take_in_turn<'a>(
        &'a self,
        mut place: Place<'a>,
        is_shared: bool,
    ) -> Option<Slot<'a>> {
        let shared = match is_shared {
            true if place.is_flooding => return None,
            true => Some(timeout(self.patience, self.shared.acquire()).await.ok()?.ok()?),
            false => None,
        };
        place.wait().await;
        Some(Slot { _call: self.calls.acquire().await.ok()?, _shared: shared, _place: Some(place) })
    }

    /// For a job from a shared queue. `None` if it should wait in the judge's own.
    pub(super) async fn take_soon(&self) -> Option<Slot<'_>> {
        let taking = async {
            let shared = self.shared.acquire().await.ok()?;
            Some(Slot {
                _call: self.calls.acquire().await.ok()?,
                _shared: Some(shared),
                _place: None,
            })
        };
        let is_full = || self.calls.available_permits().min(self.shared.available_permits()) == 0;
        if self.is_slow.load(Ordering::Relaxed) && is_full() {
            return None;
        }
        let slot = timeout(self.patience, taking).await.ok().flatten();
        self.is_slow.store(slot.is_none(), Ordering::Relaxed);
        slot
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Every wait is a long one to these.
    fn impatient(calls: usize, shared: usize) -> Slots {
        Slots { patience: Duration::ZERO, ..Slots::new(calls, shared) }
    }

    fn is_sent_away_at_once(slots: &Slots) -> bool {
        matches!(slots.take_soon().now_or_never(), Some(None))
    }

    #[tokio::test]
    async fn only_the_first_job_waits_to_learn_that_the_judge_is_slow() {
        let mut slots = impatient(1, 2);
        std::mem::forget(slots.take().await);
        assert!(slots.take_soon().await.is_none());
        slots.patience = Duration::from_secs(3600);
        assert!(is_sent_away_at_once(&slots));

        slots.calls.add_permits(1);
        let _quickly_taken = slots.take().await;
        assert!(slots.take_soon().now_or_never().is_none(), "the next job waits again");
    }

    #[tokio::test]
    async fn a_slot_that_took_long_is_no_sign_that_the_judge_is_quick_again() {
        let slots = impatient(1, 2);
        slots.is_slow.store(true, Ordering::Relaxed);
        let _call = slots.take().await;
        assert!(slots.is_slow.load(Ordering::Relaxed));
    }

    #[tokio::test]
    async fn past_its_part_of_the_shared_queues_a_judge_is_fed_from_its_own() {
        let slots = Slots { patience: Duration::from_secs(3600), ..Slots::new(3, 1) };
        let shared = slots.take_soon().await.unwrap();
        slots.is_slow.store(true, Ordering::Relaxed);
        let _own = slots.take().await.unwrap();
        assert!(is_sent_away_at_once(&slots));
        drop(shared);
        assert!(matches!(slots.take_soon().now_or_never(), Some(Some(_))));
    }
}
