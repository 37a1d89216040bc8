//! The cache of valid verdicts, in memory and then in the store. Its key is the content hash: a
//! digest of the rubric's wording, the judge and the question. So equal jobs share one call.

use std::{sync::Arc, time::Duration};

use juror_core::{Answer, Digest, Hasher, Usd};
use juror_store::{Asker, Records, StoreError};
use moka::future::Cache;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::admission::Unsettled;

const MEMORY_BYTES: u64 = 8 << 20;
/// About how much memory an entry takes beside its verdict's reason.
const ENTRY_BYTES: usize = 320;

/// How long a verdict stays in memory, and so how long it can outlive its pruning from the store.
const MEMORY_FOR: Duration = Duration::from_secs(3600);

/// A verdict, and what it cost when the judge gave it.
pub struct Paid {
    pub answer: Answer,
    pub cost: Usd,
}

/// A verdict that has just been paid for.
pub struct Fresh {
    pub paid: Paid,
    /// The judge's raw reply, if samples are kept.
    pub reply: Option<String>,
    /// The call's hold on the budgets, which is settled once the verdict is stored.
    pub unsettled: Option<Unsettled>,
    /// The job that paid, by which `forget` can find the verdict.
    pub asker: Asker,
}

/// The verdict that a job asks the cache for.
pub struct Wanted {
    pub content_hash: Digest,
    /// Only callers with the same payer share a call, so that one customer's empty budget does not
    /// fail another customer's job.
    pub payer: Option<Digest>,
    pub in_store: InStore,
}

/// Whether the store has been searched for a verdict already.
#[derive(Default)]
pub enum InStore {
    #[default]
    Unknown,
    /// The search found this verdict and its cost, or nothing.
    LookedUp(Option<Box<(Answer, Usd)>>),
}

#[derive(Clone)]
pub struct VerdictCache {
    memory: Cache<Digest, Arc<Paid>>,
    records: Records,
}

impl VerdictCache {
    pub fn new(records: Records) -> Self {
        let weigh = |_: &Digest, paid: &Arc<Paid>| {
            u32::try_from(ENTRY_BYTES + paid.answer.reason.len()).unwrap_or(u32::MAX)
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

    /// Drops the verdicts in memory, as is needed after `juror forget` has deleted stored ones.
    pub fn clear_memory(&self) {
        self.memory.invalidate_all();
    }

    /// Finds the verdict, or runs `ask` for it. Also returns whether this caller ran `ask`.
    ///
    /// Callers that arrive while `ask` runs wait, and share its outcome. A failure is shared too,
    /// but never cached. A caller that waits gives up with the error of `give_up`, once that is
    /// ready.
    ///
    /// A fresh verdict is stored, and only then is its hold settled, in a task of `settling`.
    /// Another process therefore always finds either the hold or the verdict, and does not pay
    /// again.
    ///
    /// Run this future to its end. If it is dropped mid-call, a waiter pays for the call again.
    pub async fn get_or_ask<E>(
        &self,
        Wanted { content_hash, payer, in_store }: Wanted,
        settling: TaskTracker,
        ask: impl Future<Output = Result<Fresh, E>>,
        give_up: impl Future<Output = E>,
    ) -> (Result<Arc<Paid>, E>, bool)
    where
        E: From<StoreError> + Clone + Send + Sync + 'static,
    {
        let mut asked = false;
        // moka runs `find` for only one caller. That caller is paying, and so must never give up.
        let is_first = CancellationToken::new();
        let find = async {
            is_first.cancel();
            let stored = match in_store {
                InStore::Unknown => self.records.verdict(content_hash).await?,
                InStore::LookedUp(found) => found.map(|found| *found),
            };
            if let Some((answer, cost)) = stored {
                return Ok(Arc::new(Paid { answer, cost }));
            }
            asked = true;
            let Fresh { paid, reply, unsettled, asker } = ask.await?;
            let row = (paid.answer, paid.cost);
            let stored = self.records.keep_verdict(content_hash, &row, reply, asker);
            if let Some(unsettled) = unsettled {
                settling.spawn(async {
                    stored.await;
                    unsettled.settle().await;
                });
            }
            Ok::<_, E>(Arc::new(Paid { answer: row.0, cost: row.1 }))
        };
        let key_for = |payer: Digest| {
            Hasher::new("asking").part(content_hash.as_bytes()).part(payer.as_bytes()).finish()
        };
        let key = payer.map_or(content_hash, key_for);
        let verdict = tokio::select! {
            biased;
            verdict = self.memory.try_get_with(key, find) => verdict.map_err(Arc::unwrap_or_clone),
            Some(error) = is_first.run_until_cancelled(give_up) => Err(error),
        };
        (verdict, asked)
    }
}
