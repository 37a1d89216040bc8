//! Valid verdicts by content hash: in memory, then in the store. Equal jobs share one call.

use std::{sync::Arc, time::Duration};

use juror_core::{Answer, Digest, Hasher, Usd};
use moka::future::Cache;
use tokio_util::task::TaskTracker;

use crate::{
    gate::Unsettled,
    store::{Records, StoreError},
};

const MEMORY_BYTES: u64 = 8 << 20;
/// About what moka and the key add to each entry.
const ENTRY_BYTES: usize = 320;

/// A verdict that the store has pruned leaves memory within this.
const MEMORY_FOR: Duration = Duration::from_secs(3600);

/// A verdict, and what it cost.
pub type Paid = (Answer, Usd);

/// A verdict that has just been paid for.
pub struct Fresh {
    pub paid: Paid,
    /// The reply to keep.
    pub reply: Option<String>,
    pub unsettled: Option<Unsettled>,
}

#[derive(Clone)]
pub struct VerdictCache {
    memory: Cache<Digest, Arc<Paid>>,
    records: Records,
}

impl VerdictCache {
    pub fn new(records: Records) -> Self {
        let weigh = |_: &Digest, paid: &Arc<Paid>| {
            u32::try_from(ENTRY_BYTES + paid.0.reason.len()).unwrap_or(u32::MAX)
        };
        Self {
            memory: Cache::builder()
                .max_capacity(MEMORY_BYTES)
                .weigher(weigh)
                .time_to_live(MEMORY_FOR)
                .build(),
            records,
        }
    }

    pub fn clear_memory(&self) {
        self.memory.invalidate_all();
    }

    /// The verdict, and whether this caller ran `ask`. Callers that arrive while `ask` runs share its
    /// outcome; a failure is shared, and never kept. A fresh verdict is stored, and then settled, in
    /// a task of `settling`, so that another process finds either its hold or the verdict.
    ///
    /// Only callers with the same `payer` share a call, so that one's empty budget is no end for another.
    ///
    /// Run this to its end. If it is dropped mid-call, a waiter pays for the call again.
    pub async fn get_or_ask<E>(
        &self,
        content_hash: Digest,
        payer: Option<Digest>,
        settling: TaskTracker,
        ask: impl Future<Output = Result<Fresh, E>>,
    ) -> (Result<Arc<Paid>, E>, bool)
    where
        E: From<StoreError> + Clone + Send + Sync + 'static,
    {
        let mut asked = false;
        let find = async {
            if let Some(stored) = self.records.verdict(content_hash).await? {
                return Ok(Arc::new(stored));
            }
            asked = true;
            let Fresh { paid, reply, unsettled } = ask.await?;
            let stored = self.records.keep_verdict(content_hash, &paid, reply);
            if let Some(unsettled) = unsettled {
                settling.spawn(async {
                    stored.await;
                    unsettled.settle().await;
                });
            }
            Ok::<_, E>(Arc::new(paid))
        };
        let own = |payer: Digest| {
            Hasher::new("asking").part(content_hash.as_bytes()).part(payer.as_bytes()).finish()
        };
        let verdict = self.memory.try_get_with(payer.map_or(content_hash, own), find).await;
        (verdict.map_err(Arc::unwrap_or_clone), asked)
    }
}
