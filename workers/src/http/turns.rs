//! Keeps the readers of a busy worker's pages and API from taking the processor from its jobs. They
//! are answered one at a time, with a rest after each. A worker with time to spare holds nobody up.

use std::{num::NonZero, pin::pin, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep_until, timeout},
};

/// A worker is busy if it takes this many jobs in a second for each core.
const BUSY_JOBS_PER_CORE: f64 = 250.0;
/// Jobs come in waves, so their rate is taken over this long.
const RATE_OVER: Duration = Duration::from_secs(1);
/// An answer that takes longer than this goes on beside the next.
const LONGEST_TURN: Duration = Duration::from_secs(2);
/// The rest after a turn is this many times as long as the turn was.
const REST_FACTOR: u32 = 2;
const LONGEST_REST: Duration = Duration::from_secs(1);
/// A request that has waited this long for its turn is answered beside the others.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Turns {
    busy_jobs_per_second: f64,
    last_measured: Mutex<Load>,
    /// When the next turn may start. The request whose turn it is holds the lock.
    next_start: Arc<tokio::sync::Mutex<Instant>>,
}

/// How many jobs the worker had taken at one moment, and whether it was busy then.
struct Load {
    at: Instant,
    deliveries: f64,
    is_busy: bool,
}

/// Leave to answer one request. The default keeps no other request waiting.
#[derive(Default)]
pub(super) struct Turn(Option<OwnedMutexGuard<Instant>>);

impl Turns {
    pub(super) fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            busy_jobs_per_second: BUSY_JOBS_PER_CORE * cores as f64,
            last_measured: Load { at: Instant::now(), deliveries: 0.0, is_busy: false }.into(),
            next_start: Arc::new(Instant::now().into()),
        }
    }

    /// Waits for a request's turn. `deliveries` is how many jobs the process has taken so far.
    pub(super) async fn wait(&self, deliveries: f64) -> Turn {
        if !self.is_busy(deliveries, Instant::now()) {
            return Turn::default();
        }
        let Ok(next_start) = timeout(LONGEST_WAIT, self.next_start.clone().lock_owned()).await
        else {
            return Turn::default();
        };
        sleep_until(*next_start).await;
        Turn(Some(next_start))
    }

    /// A rush of jobs shows at once, and its end only after [`RATE_OVER`].
    fn is_busy(&self, deliveries: f64, now: Instant) -> bool {
        let mut last = self.last_measured.lock();
        let elapsed = now - last.at;
        let rate = (deliveries - last.deliveries) / elapsed.max(RATE_OVER).as_secs_f64();
        let is_busy = rate >= self.busy_jobs_per_second;
        if is_busy || elapsed >= RATE_OVER {
            *last = Load { at: now, deliveries, is_busy };
        }
        last.is_busy
    }
}

impl Turn {
    /// Runs `answering`, and passes the turn on.
    pub(super) async fn run<T>(self, answering: impl Future<Output = T>) -> T {
        let Some(mut next_start) = self.0 else { return answering.await };
        let (started, mut answering) = (Instant::now(), pin!(answering));
        let in_time = timeout(LONGEST_TURN, &mut answering).await;
        *next_start = Instant::now() + (started.elapsed() * REST_FACTOR).min(LONGEST_REST);
        drop(next_start);
        match in_time {
            Ok(answer) => answer,
            Err(_) => answering.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;

    use super::*;

    const A_RUSH: f64 = 1e9;

    #[tokio::test]
    async fn a_reader_waits_for_another_only_while_the_worker_is_busy() {
        for (deliveries, must_wait) in [(0.0, false), (A_RUSH, true)] {
            let turns = Turns::new();
            let _first = turns.wait(deliveries).await;
            assert_eq!(turns.wait(deliveries).now_or_never().is_none(), must_wait);
        }
    }

    #[tokio::test]
    async fn an_answer_that_never_ends_passes_its_turn_on() {
        let turns = Turns::new();
        let first = turns.wait(A_RUSH).await;
        tokio::select! {
            () = first.run(pending()) => unreachable!(),
            Turn(second) = turns.wait(A_RUSH) => assert!(second.is_some()),
        }
    }

    #[test]
    fn a_worker_is_busy_by_its_recent_rate_of_jobs() {
        let turns = Turns::new();
        let (start, rush) = (turns.last_measured.lock().at, turns.busy_jobs_per_second);
        for (milliseconds, deliveries, is_busy) in [
            (100, rush - 1.0, false),
            (200, rush, true),
            (1100, rush, true),
            (1200, rush, false),
            (61_200, 30.0 * rush, false),
            (62_200, 31.0 * rush, true),
        ] {
            let now = start + Duration::from_millis(milliseconds);
            assert_eq!(turns.is_busy(deliveries, now), is_busy, "after {milliseconds} ms");
        }
    }
}
