//! The process's one memory budget, which covers all that HTTP requests make it hold: bodies, what
//! is parsed from them, stored rows and responses.
//!
//! A request's [`Reservation`] grows as the request learns what it needs. Requests that each hold
//! some memory and wait for more could deadlock, so one request at a time may overdraw the budget.
//! That request can always finish, however large it is. The most memory in use is therefore the two
//! pools plus the largest request.

use std::{future::pending, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::{Error, Result};

/// A reservation of up to this size draws on the small pool, and so never waits for a large one.
const SMALL_BYTES: usize = 4 << 20;
const SMALL_POOL_BYTES: usize = 64 << 20;
const LARGE_POOL_BYTES: usize = 192 << 20;
/// How many reservations may wait for the large pool. Each may be using a small amount of memory
/// that no pool counts, so their number must be bounded.
const MOST_WAITING: usize = 32;
/// A reservation grows by multiples of this, so that most calls find it large enough.
const STEP_BYTES: usize = 32 << 10;

static BUDGET: Budget = Budget::new();

tokio::task_local! {
    /// The reservation of the request that this task is answering.
    static CURRENT: Reservation;
}

/// The pools are semaphores in which a permit is one byte.
struct Budget {
    small_pool: Semaphore,
    large_pool: Semaphore,
    /// A single permit, whose holder may exceed the budget.
    overdraft: Semaphore,
    /// A permit for each reservation that may wait for the large pool.
    waiting: Semaphore,
}

/// One request's share of the budget, which is returned when the last clone is dropped.
#[derive(Clone)]
pub struct Reservation {
    budget: &'static Budget,
    patience: Duration,
    held: Arc<Mutex<Held>>,
}

/// What a reservation has taken from the budget.
#[derive(Default)]
enum Held {
    #[default]
    Nothing,
    Bytes(SemaphorePermit<'static>),
    Overdraft {
        _right: SemaphorePermit<'static>,
    },
}

impl Budget {
    const fn new() -> Self {
        Self {
            small_pool: Semaphore::const_new(SMALL_POOL_BYTES),
            large_pool: Semaphore::const_new(LARGE_POOL_BYTES),
            overdraft: Semaphore::const_new(1),
            waiting: Semaphore::const_new(MOST_WAITING),
        }
    }

    /// Waits until `held` covers `bytes`.
    async fn grow(&'static self, held: &mut Held, bytes: usize) {
        let bytes = bytes.min(LARGE_POOL_BYTES + 1).next_multiple_of(STEP_BYTES);
        let mut own_bytes = match held {
            Held::Nothing => 0,
            Held::Bytes(permit) => permit.num_permits(),
            Held::Overdraft { .. } => return,
        };
        if bytes <= own_bytes {
            return;
        }
        let is_large = bytes > SMALL_BYTES;
        if is_large && own_bytes <= SMALL_BYTES {
            // Leave the small pool before waiting, so that no small request waits for this one.
            *held = Held::Nothing;
            own_bytes = 0;
        }
        let pool = if is_large { &self.large_pool } else { &self.small_pool };
        let from_the_pool = async {
            // The semaphore is fair, so a wait for more than it has would block everyone behind.
            if bytes > LARGE_POOL_BYTES {
                pending::<()>().await;
            }
            pool.acquire_many((bytes - own_bytes) as u32).await
        };
        tokio::select! {
            biased;
            Ok(more) = from_the_pool => match held {
                Held::Bytes(permit) => permit.merge(more),
                _ => *held = Held::Bytes(more),
            },
            Ok(right) = self.overdraft.acquire() => *held = Held::Overdraft { _right: right },
        }
    }
}

impl Reservation {
    /// An empty reservation. Each time that it grows, it waits up to `patience` for room.
    pub fn new(patience: Duration) -> Self {
        Self { budget: &BUDGET, patience, held: Arc::default() }
    }

    /// Grows the reservation until it covers `bytes` in all. A reservation never shrinks.
    pub async fn grow_to(&self, bytes: usize) -> Result<()> {
        if self.try_grow_to(bytes) {
            return Ok(());
        }
        let no_room = || Error::unavailable("the server has no memory to spare now; try again");
        let _waiting_permit = match bytes > SMALL_BYTES {
            true => Some(self.budget.waiting.try_acquire().map_err(|_| no_room())?),
            false => None,
        };
        let growing = async { self.budget.grow(&mut *self.held.lock().await, bytes).await };
        tokio::time::timeout(self.patience, Box::pin(growing)).await.map_err(|_| no_room())
    }

    /// Like [`Self::grow_to`], for a caller that cannot wait. Returns whether there was room.
    pub fn try_grow_to(&self, bytes: usize) -> bool {
        let Ok(mut held) = self.held.try_lock() else { return false };
        // Without `unconstrained`, tokio would make a busy task yield here even though there is
        // room.
        tokio::task::unconstrained(self.budget.grow(&mut held, bytes)).now_or_never().is_some()
    }

    /// Runs `work`, in which [`need`] grows this reservation.
    pub fn cover<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }
}

/// Waits until the current request may hold `bytes` in all. Outside [`Reservation::cover`], as in a
/// command, it returns at once.
pub async fn need(bytes: usize) -> Result<()> {
    match CURRENT.try_with(Reservation::clone) {
        Ok(reservation) => Box::pin(reservation.grow_to(bytes)).await,
        Err(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reservations<const N: usize>() -> [Reservation; N] {
        let budget = &*Box::leak(Box::new(Budget::new()));
        [(); N].map(|()| Reservation { budget, ..Reservation::new(Duration::MAX) })
    }

    #[test]
    fn one_at_a_time_goes_past_the_budget_and_small_ones_still_find_room() {
        let [first, second, third, small] = reservations();
        assert!(first.try_grow_to(LARGE_POOL_BYTES));
        assert!(second.try_grow_to(usize::MAX));
        assert!(!third.try_grow_to(SMALL_BYTES + 1));
        assert!(!first.try_grow_to(LARGE_POOL_BYTES + 1));
        assert!(small.try_grow_to(SMALL_BYTES));
        drop(first);
        assert!(third.try_grow_to(SMALL_BYTES + 1));
    }

    #[tokio::test]
    async fn requests_that_hold_the_whole_pool_and_want_more_all_finish() {
        let all = reservations::<8>();
        assert!(all.iter().all(|it| it.try_grow_to(LARGE_POOL_BYTES / 8)));
        let finish = async |it: Reservation| {
            it.cover(need(LARGE_POOL_BYTES)).await.unwrap();
            tokio::task::yield_now().await;
        };
        futures_util::future::join_all(all.map(finish)).await;
    }
}
