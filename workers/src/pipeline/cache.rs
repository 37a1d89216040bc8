//! Valid verdicts by content hash: in memory, then in the store. Equal jobs share one call.

use std::{sync::Arc, time::Duration};

use juror_core::{Digest, Usd, Verdict};
use moka::future::Cache;

use crate::store::{Records, StoreError};

const MEMORY_BYTES: u64 = 8 << 20;
/// About what moka and the key add to each entry.
const ENTRY_BYTES: usize = 320;

/// A verdict that the store has pruned leaves memory within this.
const MEMORY_FOR: Duration = Duration::from_secs(3600);

/// A verdict, and what it cost.
pub type Paid = (Verdict, Usd);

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

    /// The verdict, and whether this caller ran `ask`, which also gives the reply to keep.
    /// Callers that arrive while `ask` runs share
    /// its outcome; a failure is shared, and never kept.
    ///
    /// Run this to its end. If it is dropped mid-call, a waiter pays for the call again.
    pub async fn get_or_ask<E>(
        &self,
        content_hash: Digest,
        ask: impl Future<Output = Result<(Paid, Option<String>), E>>,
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
            let (verdict, reply) = ask.await?;
            self.records.keep_verdict(content_hash, &verdict, reply);
            Ok::<_, E>(Arc::new(verdict))
        };
        let verdict = self.memory.try_get_with(content_hash, find).await;
        (verdict.map_err(Arc::unwrap_or_clone), asked)
    }
}
