//! Tracks whether the store takes results. While it does not, no judge is called, because the
//! verdict would be paid for and then lost.

use std::time::Duration;

use backon::Retryable;
use juror_base::model::doubling;
use juror_core::{Digest, Job, JobResult};
use juror_store::{Records, StoreError};
use tokio::sync::watch;

const RETRY: Duration = Duration::from_secs(1);

/// Holds `true` while results can be saved.
#[derive(Clone)]
pub(super) struct StoreHealth(watch::Sender<bool>);

impl StoreHealth {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(true))
    }

    pub(super) fn watch(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }

    /// Waits until results cannot be saved, and returns at once if that is so already.
    pub(super) async fn failed(&self) {
        let _ = self.watch().wait_for(|works| !works).await;
    }

    /// Marks the store as failing, and retries the refused result in the background until it is
    /// saved. Only a real write shows that, say, a full disk has room again. The result's job then
    /// finds it stored when it comes back. If the store is marked already, this does nothing.
    pub(super) fn fail(
        &self,
        error: &StoreError,
        records: &Records,
        result: JobResult,
        job: Option<&Job>,
        verdict_keys: &[Digest],
    ) {
        let was_working = self.0.send_if_modified(std::mem::take);
        if !was_working {
            return;
        }
        tracing::warn!("no judge is called until results can be saved: {error}");
        let works = self.0.clone();
        let records = records.clone();
        let job = job.cloned();
        let verdicts = verdict_keys.to_vec();
        juror_base::model::background::spawn("waiting for the store to take results", async move {
            tokio::time::sleep(RETRY).await;
            let save = || records.save(&result, job.as_ref(), &verdicts);
            let _ = save.retry(doubling(RETRY, RETRY)).await;
            tracing::info!("results can be saved again");
            works.send_replace(true);
        });
    }
}
