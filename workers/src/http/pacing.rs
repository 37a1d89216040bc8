//! Keeps the readers of a busy worker's pages and API from taking the processor from its jobs. They
//! are answered one at a time, with a rest after each. A worker with time to spare holds nobody up.

use std::{num::NonZero, thread, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

/// A worker is busy if it takes this many jobs in a second for each core.
const BUSY_JOBS_PER_CORE: f64 = 250.0;
/// Jobs come in waves, so their rate is taken over this long.
const RATE_OVER: Duration = Duration::from_secs(1);
/// The rest after an answer is this many times as long as the answer took.
const REST_FACTOR: u32 = 2;
const LONGEST_REST: Duration = Duration::from_secs(1);
/// A request that has waited this long for its turn is answered beside the others.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Pacing {
    busy_jobs_per_second: f64,
    last_look: Mutex<Look>,
    /// When the next answer may start. The request whose turn it is holds the lock.
    next_start: tokio::sync::Mutex<Instant>,
}

/// How many jobs the worker had taken at one moment, and whether it was busy then.
struct Look {
    at: Instant,
    deliveries: f64,
    is_busy: bool,
}

impl Pacing {
    pub(super) fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            busy_jobs_per_second: BUSY_JOBS_PER_CORE * cores as f64,
            last_look: Look { at: Instant::now(), deliveries: 0.0, is_busy: false }.into(),
            next_start: Instant::now().into(),
        }
    }

    /// Runs `answering` when its turn comes. `deliveries` is how many jobs the process has taken.
    pub(super) async fn in_turn<T>(
        &self,
        deliveries: f64,
        answering: impl Future<Output = T>,
    ) -> T {
        if !self.is_busy(deliveries, Instant::now()) {
            return answering.await;
        }
        let Ok(mut next_start) = timeout(LONGEST_WAIT, self.next_start.lock()).await else {
            return answering.await;
        };
        sleep_until(*next_start).await;
        let started = Instant::now();
        let answer = answering.await;
        *next_start = Instant::now() + (started.elapsed() * REST_FACTOR).min(LONGEST_REST);
        answer
    }

    /// A rush of jobs shows at once, and its end only after [`RATE_OVER`].
    fn is_busy(&self, deliveries: f64, now: Instant) -> bool {
        let mut last = self.last_look.lock();
        let elapsed = now - last.at;
        let rate = (deliveries - last.deliveries) / elapsed.max(RATE_OVER).as_secs_f64();
        let is_busy = rate >= self.busy_jobs_per_second;
        if is_busy || elapsed >= RATE_OVER {
            *last = Look { at: now, deliveries, is_busy };
        }
        last.is_busy
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, pin::pin};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_reader_waits_for_another_only_while_the_worker_is_busy() {
        for (deliveries, must_wait) in [(0.0, false), (1e9, true)] {
            let pacing = Pacing::new();
            let mut first = pin!(pacing.in_turn(deliveries, pending::<()>()));
            assert!(first.as_mut().now_or_never().is_none());
            let second = pacing.in_turn(deliveries, async {}).now_or_never();
            assert_eq!(second.is_none(), must_wait);
        }
    }

    #[test]
    fn a_rush_of_jobs_shows_at_once_and_as_many_over_a_long_time_are_none() {
        let pacing = Pacing::new();
        let (start, rush) = (pacing.last_look.lock().at, pacing.busy_jobs_per_second);
        for (milliseconds, deliveries, is_busy) in [
            (100, rush - 1.0, false),
            (200, rush, true),
            (1100, rush, true),
            (1200, rush, false),
            (61_200, 30.0 * rush, false),
            (62_200, 31.0 * rush, true),
        ] {
            let now = start + Duration::from_millis(milliseconds);
            assert_eq!(pacing.is_busy(deliveries, now), is_busy, "after {milliseconds} ms");
        }
    }
}
