//! Drops a delivery as soon as `juror forget` names its job, however far the job has got. `forget`
//! waits for whoever holds an older [`Known`], so holding one while publishing ensures that nothing
//! is published after `forget` has swept the queues.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use jiff::Timestamp;
use juror_base::model::{JobKeys, JobState};
use juror_core::Job;
use juror_engine::pipeline::Pipeline;
use juror_store::Known;
use tokio_util::sync::CancellationToken;

use crate::broker::{Ack, Taken};

/// One delivery, from when a worker takes it until the worker has done with it.
pub(super) struct Flight<'a> {
    pipeline: &'a Pipeline,
    ack: Ack,
    abandoned: CancellationToken,
    received_at: Timestamp,
    /// The id and the tags by which `forget` could name the job, as the message has them.
    as_sent: JobKeys,
    /// The keys after decoding, which may give the job an id and redact its tags.
    as_decoded: OnceLock<JobKeys>,
    was_forgotten: AtomicBool,
}

impl<'a> Flight<'a> {
    pub(super) fn new(pipeline: &'a Pipeline, taken: &Taken, state: &mut JobState) -> Self {
        // Forgetting this job must not abandon the others of its connection.
        state.abandoned = state.abandoned.child_token();
        // A sender's clock that runs ahead must not make a job look newer than a `forget`.
        state.received_at = state.received_at.min(Timestamp::now());
        Self {
            pipeline,
            ack: taken.ack.clone(),
            abandoned: state.abandoned.clone(),
            received_at: state.received_at,
            as_sent: JobKeys::of_message(&taken.delivery.data),
            as_decoded: OnceLock::new(),
            was_forgotten: AtomicBool::new(false),
        }
    }

    pub(super) fn note_decoded(&self, job: &Job) {
        self.as_decoded.get_or_init(|| job.into());
    }

    /// Returns `None` if the job is forgotten. Otherwise it returns a guard, and any new `forget`
    /// waits until that guard is dropped.
    pub(super) fn may_publish(&self) -> Option<Arc<Known>> {
        Some(self.pipeline.forgettings().known()).filter(|known| !self.is_forgotten(known))
    }

    /// Runs `publishing`, unless the job is forgotten.
    pub(super) async fn publish(
        &self,
        publishing: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let Some(_known) = self.may_publish() else { return Ok(()) };
        publishing.await
    }

    /// Runs `handling`, and acks the delivery when that ends or when the job is forgotten.
    pub(super) async fn run(
        &self,
        mut handling: impl Future<Output = anyhow::Result<()>> + Unpin,
    ) -> anyhow::Result<()> {
        let mut changes = self.pipeline.forgettings().changes();
        // Holding `checked` makes a new `forget` wait until this delivery is acked, or is known not
        // to be among its jobs.
        let mut checked = changes.borrow_and_update().clone();
        if self.is_forgotten(&checked) {
            return self.ack().await;
        }
        loop {
            tokio::select! {
                handled = &mut handling => {
                    handled?;
                    return self.ack().await;
                }
                Ok(()) = changes.changed() => {
                    let latest = changes.borrow_and_update().clone();
                    if self.is_forgotten(&latest) {
                        break;
                    }
                    checked = latest;
                }
            }
        }
        // The job is forgotten. Ack it now, so that `forget` need not wait for a call to end.
        self.abandoned.cancel();
        let acked = self.ack().await;
        drop(checked);
        // A call is never cancelled, and its verdict enters the in-memory cache as it ends. So wait
        // for the call, and then clear the cache.
        let handled = handling.await;
        self.pipeline.cache.clear_memory();
        acked.and(handled)
    }

    /// Says whether `known`, or an earlier check, has covered this job.
    fn is_forgotten(&self, known: &Known) -> bool {
        let mut keys = std::iter::once(&self.as_sent).chain(self.as_decoded.get());
        if keys.any(|keys| known.covers(keys, self.received_at)) {
            self.was_forgotten.store(true, Relaxed);
        }
        self.was_forgotten.load(Relaxed)
    }

    async fn ack(&self) -> anyhow::Result<()> {
        self.ack.send().await?;
        if self.was_forgotten.load(Relaxed) {
            self.pipeline.forgettings().count_dropped_job();
            self.pipeline.cache.clear_memory();
        }
        Ok(())
    }
}
