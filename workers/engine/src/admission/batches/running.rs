//! The loop that gathers waiting calls into batches, and takes each batch that is due a step
//! further.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use juror_store::{Batch, BatchLimits, Batches, BlockKind, Step, StoreError};
use tokio_util::sync::CancellationToken;

use super::{Runner, Then, is_given_up, name};
use crate::{
    admission::{Admission, denied::stopped},
    judge::unquoted,
};

/// The largest batch. It is well within both providers' limits, and small enough to send from
/// memory.
const MOST_BYTES: u64 = 64 << 20;
/// A file's calls stop waiting for others once none has joined for this long.
const LULL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// How often a judge without `batch` is checked, since it may have batches from an earlier config.
pub(super) const IDLE_INTERVAL: Duration = Duration::from_secs(60);
const STEPS_IN_A_PASS: usize = 64;

impl Admission {
    /// Whether any judge of the config has `batch` on.
    pub fn has_batches(&self) -> bool {
        self.judges.values().any(|state| state.judge.config.batch)
    }

    /// Works on the fleet's batches until `stop` is cancelled, and finishes the step that it is in.
    /// With `for_file`, it then withdraws this process's calls that are not sent yet.
    pub async fn run_batches(&self, for_file: bool, stop: &CancellationToken) {
        let judges = self.judges.values().filter(|state| state.judge.config.batch || !for_file);
        let current = join_all(judges.map(|state| Runner::new(self, state).run(for_file, stop)));
        tokio::join!(current, self.end_retired_batches(for_file, stop));
    }
}

impl Runner<'_> {
    async fn run(self, for_file: bool, stop: &CancellationToken) {
        let is_on = self.judge.config.batch;
        // The judge may have calls from before a reload turned `batch` off.
        let mut is_busy = true;
        loop {
            let interval = if is_on || is_busy {
                self.poll_interval().clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
            } else {
                IDLE_INTERVAL
            };
            if stop.run_until_cancelled(tokio::time::sleep(interval)).await.is_none() {
                break;
            }
            match self.pass(for_file, stop).await {
                Ok(has_calls) => is_busy = has_calls,
                Err(error) if is_on => {
                    tracing::warn!(judge = &*self.judge.name, "batches wait: {error}")
                }
                Err(error) => {
                    tracing::debug!(judge = &*self.judge.name, "batches cannot be read: {error}");
                    is_busy = false;
                }
            }
        }
        if let Err(error) = self.withdraw_unanswered().await {
            tracing::warn!(
                judge = &*self.judge.name,
                "calls that wait for a batch may stay held: {error}"
            );
        }
    }

    /// Withdraws the unsent calls that a file's jobs were waiting for when the run stopped.
    async fn withdraw_unanswered(self) -> Result<(), StoreError> {
        let unanswered = Vec::from_iter(self.batching.state().waiters.keys().copied());
        if unanswered.is_empty() {
            return Ok(());
        }
        let batches = &self.admission.store.batches;
        batches.withdraw(&unanswered).await?;
        let open = batches.open_keys(self.key()).await?;
        let sent = unanswered.iter().filter(|key| open.contains(key.as_bytes())).count();
        if sent > 0 {
            tracing::warn!(
                "{sent} calls are in a batch, and stay held; run the same command again to collect them"
            );
        }
        Ok(())
    }

    /// Gathers batches, steps those that are due, and wakes the jobs whose calls have ended.
    /// Returns whether the judge had open calls.
    async fn pass(self, for_file: bool, stop: &CancellationToken) -> Result<bool, StoreError> {
        let batches = &self.admission.store.batches;
        let counts = batches.open_counts(self.key()).await?;
        let oldest = counts.oldest;
        if oldest.is_none() {
            self.batching.state().blocked_by = None;
        }
        if self.judge.config.batch || oldest.is_some() {
            self.admission.metrics.batches.show_open(
                &self.judge.name,
                counts.unsent,
                counts.in_batches,
                oldest,
            );
        }
        if counts.unsent > 0 {
            let wait = Duration::from_secs_f64(self.judge.config.batch_wait_seconds);
            batches.withdraw_overdue(self.key(), wait).await?;
            let limits = BatchLimits {
                wait,
                lull: for_file.then_some(LULL),
                calls: self.batching.state().most_calls,
                bytes: MOST_BYTES,
                queued_tokens: self.judge.config.batch_queued_tokens.map(Into::into),
            };
            let is_resting =
                self.batching.state().rests_until.is_some_and(|until| Instant::now() < until);
            if !is_resting && !self.is_blocked().await? {
                for _ in 0..STEPS_IN_A_PASS / 4 {
                    if !batches.gather(self.key(), limits).await? {
                        break;
                    }
                }
            }
        }
        self.take_steps(stop).await?;
        self.wake_the_waiters().await.map(|()| oldest.is_some())
    }

    /// Takes the judge's batches that are due as far as they can go now.
    pub(super) async fn take_steps(self, stop: &CancellationToken) -> Result<(), StoreError> {
        let tasks = &self.admission.store.tasks;
        let kind = Batches::task_kind(self.key());
        for _ in 0..STEPS_IN_A_PASS {
            if stop.is_cancelled() {
                break;
            }
            let lease = tasks.take(&[&kind], 1).await?;
            let Some(task) = lease.tasks.first() else { break };
            let carrying = self.carry_on(task.key.parse().unwrap_or_default());
            match tasks.renewing(&lease, Box::pin(carrying)).await? {
                Then::Nothing => tasks.finish(lease).await?,
                _ => tasks.extend(&lease, self.poll_interval()).await?,
            }
        }
        Ok(())
    }

    /// Whether the judge is paused or halted. If it is, the jobs from a file that wait are failed.
    pub(super) async fn is_blocked(self) -> Result<bool, StoreError> {
        let blocks = self.admission.store.controls.blocks().await?;
        let block = blocks
            .iter()
            .find(|block| block.kind != BlockKind::Throttle && block.covers(&self.judge.name));
        Ok(block
            .inspect(|block| self.batching.stop_the_waiters(&stopped(&self.judge.name, block)))
            .is_some())
    }

    /// Takes a batch through its steps until it must wait or is gone.
    async fn carry_on(self, id: i64) -> Result<Then, StoreError> {
        while let Some(mut batch) = self.admission.store.batches.batch(id).await? {
            let then = match batch.stage.step {
                Step::Gathered | Step::Uploading => self.submit(&mut batch).await?,
                Step::Submitting { at, until, calls } => {
                    self.find(&mut batch, at, until, calls).await?
                }
                Step::Running => self.poll(&mut batch).await?,
                Step::Finished => self.delete(&batch).await?,
            };
            if !matches!(then, Then::NextStep) {
                return Ok(then);
            }
        }
        Ok(Then::Nothing)
    }

    /// Deletes a finished batch at the provider, which has its samples, and then in the store.
    async fn delete(self, batch: &Batch) -> Result<Then, StoreError> {
        let stage = &batch.stage;
        let name = name(batch);
        let stray_since = stage.has_stray_file.then_some(batch.made_at);
        match self
            .api()
            .delete(&name, stage.provider_id.as_deref(), stage.file.as_deref(), stray_since)
            .await
        {
            Ok(()) => {}
            Err(error) if is_given_up(batch) => tracing::error!(
                judge = &*self.judge.name,
                batch = stage.provider_id,
                file = stage.file,
                "the provider still has a batch's samples; delete them there: {}",
                unquoted(&error.message)
            ),
            Err(error) => {
                tracing::warn!(
                    judge = &*self.judge.name,
                    "cannot delete a batch's files yet: {}",
                    unquoted(&error.message)
                );
                return Ok(Then::Wait);
            }
        }
        self.admission.store.batches.remove(batch).await.map(|()| Then::Nothing)
    }

    /// Wakes the jobs from a file whose calls have ended. It asks the store, since any process may
    /// have ended them.
    async fn wake_the_waiters(self) -> Result<(), StoreError> {
        let waiting = Vec::from_iter(self.batching.state().waiters.keys().copied());
        if waiting.is_empty() {
            return Ok(());
        }
        let open = self.admission.store.batches.open_keys(self.key()).await?;
        let mut state = self.batching.state();
        let ended = waiting.iter().filter(|key| !open.contains(key.as_bytes()));
        for waiter in ended.filter_map(|key| state.waiters.remove(key)).flatten() {
            let _ = waiter.send(Ok(()));
        }
        Ok(())
    }
}
