//! Valid verdicts by content hash: in memory, then in the store. Equal jobs share one call.

use std::sync::Arc;

use juror_core::{Digest, Verdict};
use moka::future::Cache;

use crate::store::{Records, StoreError};

const MEMORY_BYTES: u64 = 32 << 20;
/// About what moka and the key add to each entry.
const ENTRY_BYTES: usize = 320;

pub struct VerdictCache {
    memory: Cache<Digest, Arc<Verdict>>,
    records: Records,
}

impl VerdictCache {
    pub fn new(records: Records) -> Self {
        let weigh = |_: &Digest, verdict: &Arc<Verdict>| {
            u32::try_from(ENTRY_BYTES + verdict.reason.len()).unwrap_or(u32::MAX)
        };
        Self { memory: Cache::builder().max_capacity(MEMORY_BYTES).weigher(weigh).build(), records }
    }

    /// The verdict, and whether this caller ran `ask`. Callers that arrive while `ask` runs share
    /// its outcome; a failure is shared, and never kept.
    ///
    /// Run this to its end. If it is dropped mid-call, a waiter pays for the call again.
    pub async fn get_or_ask<E>(
        &self,
        content_hash: Digest,
        ask: impl Future<Output = Result<Verdict, E>>,
    ) -> (Result<Arc<Verdict>, E>, bool)
    where
        E: From<StoreError> + Clone + Send + Sync + 'static,
    {
        let mut asked = false;
        let find = async {
            if let Some(stored) = self.records.verdict(content_hash).await? {
                return Ok(Arc::new(stored));
            }
            asked = true;
            let verdict = ask.await?;
            self.records.keep_verdict(content_hash, &verdict);
            Ok::<_, E>(Arc::new(verdict))
        };
        let verdict = self.memory.try_get_with(content_hash, find).await;
        (verdict.map_err(Arc::unwrap_or_clone), asked)
    }
}
