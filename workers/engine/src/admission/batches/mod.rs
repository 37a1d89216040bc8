//! Calls that go in a provider's batch. A call joins with its hold (`joining.rs`). Whichever
//! process finds a batch due takes it a step further (`running.rs`): it submits the batch
//! (`submitting.rs`), or settles its calls (`collecting.rs`). Every step is stored, so any process
//! can carry on after a crash.

mod collecting;
mod joining;
mod retired;
mod running;
mod submitting;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use juror_base::model::JudgeTerms;
use juror_core::Digest;
use juror_store::{Batch, Stage, Step, StoreError};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, oneshot};

pub use self::joining::BatchedCall;
use super::{Admission, JudgeState};
use crate::judge::{
    Judge,
    batch::{BatchApi, BatchError, Kind},
    unquoted,
};

/// A batch that the provider has not ended at this age is cancelled. Most providers end one in a
/// day.
const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(72);
/// How long a file's run waits for a provider that takes no batches.
const LONGEST_TROUBLE: Duration = Duration::from_secs(30);
/// How many of a file's calls ask the ledger again and again while open holds fill a budget.
const MOST_POLLING: usize = 256;

/// What one process knows of one judge's batches.
pub(super) struct Batching {
    /// The judge's batch key, which is equal in the processes that share its batches.
    key: String,
    terms: Arc<JudgeTerms>,
    /// When this process began to use `terms`.
    terms_since: Timestamp,
    /// Limits the calls that poll the ledger to [`MOST_POLLING`].
    polling: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The most calls in the next batch. It halves when the provider turns a batch down, and
    /// doubles when one has run.
    most_calls: u64,
    /// No batch is made before this.
    rests_until: Option<Instant>,
    /// Since when the provider has taken no batch.
    troubled_since: Option<Instant>,
    /// Why no batch can run until someone mends the key, the account or the config.
    blocked_by: Option<String>,
    /// The jobs from a file that wait, by the key of their call. Sending an error stops the run.
    waiters: HashMap<Digest, Vec<oneshot::Sender<Result<(), String>>>>,
}

impl Batching {
    pub(super) fn new(judge: &Judge) -> Self {
        let state = State { most_calls: judge.config.batch_max_calls.into(), ..State::default() };
        Self {
            key: judge.batch_key(),
            terms: judge.batch_terms().into(),
            terms_since: Timestamp::now(),
            polling: Semaphore::new(MOST_POLLING),
            state: state.into(),
        }
    }

    /// Why the judge's batches give no verdicts, if a person must step in.
    pub(super) fn failure(&self) -> Option<String> {
        self.state().blocked_by.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Fails every job from a file that waits. The keys stay, so that the run can withdraw its
    /// calls.
    fn stop_the_waiters(&self, why: &str) {
        for waiter in self.state().waiters.values_mut().flat_map(std::mem::take) {
            let _ = waiter.send(Err(why.to_owned()));
        }
    }
}

/// One judge's batches, as one process carries them on.
#[derive(Clone, Copy)]
struct Runner<'a> {
    admission: &'a Admission,
    judge: &'a Judge,
    batching: &'a Batching,
    /// Whether the judge is no longer in the config. Its batches are then collected, and none is
    /// sent.
    is_retired: bool,
}

/// What a batch needs after a step.
enum Then {
    /// The batch should be read again and taken further at once.
    NextStep,
    /// The batch should be looked at after the poll interval.
    Wait,
    /// The batch is gone.
    Nothing,
}

impl<'a> Runner<'a> {
    fn new(admission: &'a Admission, state: &'a JudgeState) -> Self {
        Self { admission, judge: &state.judge, batching: &state.record.batching, is_retired: false }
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

    /// Stores a change to the batch's stage. Returns false if another process has moved the batch
    /// on.
    async fn advance(
        self,
        batch: &mut Batch,
        change: impl FnOnce(&mut Stage),
    ) -> Result<bool, StoreError> {
        let mut stage = batch.stage.clone();
        change(&mut stage);
        self.admission.store.batches.advance(self.key(), batch, stage).await
    }

    /// Finishes a batch, whose open calls then go in another. `end` is its label in
    /// `juror_batches_total`.
    async fn finish(self, batch: &mut Batch, end: &str) -> Result<Then, StoreError> {
        if self.advance(batch, |stage| stage.step = Step::Finished).await? {
            self.admission.metrics.batches.ended(&self.judge.name, end);
        }
        Ok(Then::NextStep)
    }

    /// Logs a failed step, which is retried at the next poll.
    fn failed(self, doing: &str, error: &BatchError) -> Then {
        tracing::warn!(judge = &*self.judge.name, "cannot {doing}: {}", unquoted(&error.message));
        if error.kind == Kind::Blocked {
            self.batching.state().blocked_by = Some(format!("cannot {doing}: {}", error.message));
            self.batching.stop_the_waiters(&error.message);
        }
        Then::Wait
    }
}

/// The batch's name at the provider, which also starts the id of each of its calls.
fn name(batch: &Batch) -> String {
    format!("{:016x}", batch.id)
}

fn call_id(batch: &Batch, hold: i64) -> String {
    format!("{}-{hold:016x}", name(batch))
}

/// Whether the batch is older than [`LONGEST_LIFE`].
fn is_given_up(batch: &Batch) -> bool {
    batch.now > batch.made_at + LONGEST_LIFE
}
