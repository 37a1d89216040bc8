//! Calls that go in a provider's batch. A call joins with its hold, and whichever process finds its
//! batch due takes that a step further. Nothing of it is kept in memory alone.

mod collecting;
mod joining;
mod running;
mod submitting;

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use jiff::SignedDuration;
use juror_core::Digest;
use tokio::sync::{Semaphore, oneshot};

pub use self::joining::BatchedCall;
use super::{Gate, JudgeState};
use crate::{
    judge::{
        Judge,
        batch::{BatchApi, BatchError, Kind},
        unquoted,
    },
    store::{Batch, Stage, Step, StoreError},
};

/// A batch that the provider has not ended by then is presumed spent. Providers end one in a day.
const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(72);
/// How long a file's run waits for a provider that takes no batches.
const LONGEST_TROUBLE: Duration = Duration::from_secs(30);
/// How many of a file's calls ask the ledger again and again while open holds fill a budget.
const MOST_POLLING: usize = 256;

/// What one process knows of one judge's batches.
pub(super) struct Batching {
    /// Equal in the processes that share batches.
    key: String,
    polling: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It halves when the provider turns a batch down, and doubles when one has run.
    most_calls: u64,
    /// No batch is made before this.
    rests_until: Option<Instant>,
    /// Since when the provider has taken no batch.
    troubled_since: Option<Instant>,
    /// The calls that a file's jobs wait for. An error stops the run.
    waiters: HashMap<Digest, Vec<oneshot::Sender<Result<(), String>>>>,
}

impl Batching {
    pub(super) fn new(judge: &Judge) -> Self {
        let state = State { most_calls: judge.config.batch_max_calls.into(), ..State::default() };
        Self { key: judge.batch_key(), polling: Semaphore::new(MOST_POLLING), state: state.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// The keys stay, so that the run can take its calls back.
    fn stop_the_waiters(&self, why: &str) {
        for waiter in self.state().waiters.values_mut().flat_map(std::mem::take) {
            let _ = waiter.send(Err(why.to_owned()));
        }
    }
}

/// One judge's batches, as one process carries them on.
#[derive(Clone, Copy)]
struct Runner<'a> {
    gate: &'a Gate,
    judge: &'a Judge,
    batching: &'a Batching,
}

/// What a batch needs after a step.
enum Then {
    NextStep,
    Wait,
    Nothing,
}

impl<'a> Runner<'a> {
    fn new(gate: &'a Gate, state: &'a JudgeState) -> Self {
        Self { gate, judge: &state.judge, batching: &state.record.batching }
    }

    fn api(self) -> BatchApi<'a> {
        self.judge.batch_api()
    }

    fn key(self) -> &'a str {
        &self.batching.key
    }

    fn poll_interval(self) -> Duration {
        Duration::from_secs_f64(self.judge.config.batch_poll_seconds)
    }

    /// Says false if another process has moved it on.
    async fn advance(
        self,
        batch: &mut Batch,
        change: impl FnOnce(&mut Stage),
    ) -> Result<bool, StoreError> {
        let mut stage = batch.stage.clone();
        change(&mut stage);
        self.gate.store.batches.advance(self.key(), batch, stage).await
    }

    /// Its open calls go in another batch. `end` is for the metric.
    async fn finish(self, batch: &mut Batch, end: &str) -> Result<Then, StoreError> {
        if self.advance(batch, |stage| stage.step = Step::Finished).await? {
            self.gate.metrics.batches.ended(&self.judge.name, end);
        }
        Ok(Then::NextStep)
    }

    /// For a step that is tried again at the next poll.
    fn failed(self, doing: &str, error: &BatchError) -> Then {
        tracing::warn!(judge = &*self.judge.name, "cannot {doing}: {}", unquoted(&error.message));
        if error.kind == Kind::Blocked {
            self.batching.stop_the_waiters(&error.message);
        }
        Then::Wait
    }
}

/// Names a batch at the provider, and starts the id of each of its calls.
fn name(batch: &Batch) -> String {
    format!("{:016x}", batch.id)
}

fn call_id(batch: &Batch, hold: i64) -> String {
    format!("{}-{hold:016x}", name(batch))
}

fn is_given_up(batch: &Batch) -> bool {
    batch.now > batch.made_at + LONGEST_LIFE
}
