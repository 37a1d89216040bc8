//! Whether the store takes results. While it does not, a call would be paid for and then lost.

use std::time::Duration;

use backon::Retryable;
use juror_core::{DetailedResult, Digest, Job};
use tokio::sync::watch;

use crate::{
    model::doubling,
    store::{Records, StoreError},
};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Saving(watch::Sender<bool>);

impl Saving {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(true))
    }

    pub(super) fn works(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }

    /// Ready while results cannot be saved.
    pub(super) async fn failed(&self) {
        let _ = self.works().wait_for(|works| !works).await;
    }

    /// Keeps offering the result that failed, since only a real one shows that there is room again.
    /// Its job finds it when it returns.
    pub(super) fn fail(
        &self,
        error: &StoreError,
        records: &Records,
        (result, job, verdicts): (DetailedResult, Option<&Job>, &[Digest]),
    ) {
        if !self.0.send_if_modified(std::mem::take) {
            return;
        }
        tracing::warn!("no judge is called until results can be saved: {error}");
        let (works, records) = (self.0.clone(), records.clone());
        let (job, verdicts) = (job.cloned(), verdicts.to_vec());
        tokio::spawn(async move {
            tokio::time::sleep(RETRY).await;
            let save = || records.save(&result, job.as_ref(), &verdicts);
            let _ = save.retry(doubling(RETRY, RETRY)).await;
            tracing::info!("results can be saved again");
            works.send_replace(true);
        });
    }
}
