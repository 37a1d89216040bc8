//! The batches of retired judges: those that are no longer in the config, as after a change of
//! `model` or `base_url`.
//!
//! Another process may still have such a judge, so this one takes over only the work that has been
//! left undone for a while.

use std::{collections::BTreeMap, time::Duration};

use juror_base::{config::DEFAULT_BATCH_WAIT, model::JudgeTerms};
use juror_store::{Batches, StoreError};
use tokio_util::sync::CancellationToken;

use super::{Batching, Runner, running::IDLE_INTERVAL};
use crate::{
    admission::Admission,
    judge::{Judge, without_provider_text},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A batch's task that is overdue by this long has no process with its judge, which would have
/// taken it sooner.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);

struct Retired {
    judge: Judge,
    batching: Batching,
}

/// The retired judges that this process has taken over, by batch key.
type Known = BTreeMap<String, Takeover>;

struct Takeover {
    name: String,
    /// The judge, or why none can be made from the stored terms.
    retired: Result<Retired, String>,
}

impl Admission {
    /// Collects the batches of retired judges, until `stop` is cancelled.
    pub(super) async fn end_retired_batches(&self, for_file: bool, stop: &CancellationToken) {
        let mut known = Known::new();
        let mut wait = INTERVAL;
        while stop.run_until_cancelled(tokio::time::sleep(wait)).await.is_some() {
            // The store's user may have no rights on batches, and then has made none.
            let is_busy =
                self.step_retired(&mut known, for_file, stop).await.unwrap_or_else(|error| {
                    tracing::debug!("the batches of retired judges cannot be read: {error}");
                    !known.is_empty()
                });
            wait = if is_busy || self.has_batches() { INTERVAL } else { IDLE_INTERVAL };
            let failures = known.values().filter_map(Takeover::failure).collect();
            *self.retired_failures.lock() = failures;
        }
    }

    /// Takes each retired judge's abandoned batches a step further. Returns whether any retired
    /// judge has work left.
    async fn step_retired(
        &self,
        known: &mut Known,
        for_file: bool,
        stop: &CancellationToken,
    ) -> Result<bool, StoreError> {
        let batches = &self.store.batches;
        let mut keys = batches.busy_judges().await?;
        keys.retain(|key| self.judges.values().all(|state| state.record.batching.key != *key));
        known.retain(|key, _| keys.contains(key));
        for key in &keys {
            let terms = batches.judge_terms(key).await?;
            // A file's config says nothing of how long the workers gather their calls.
            if !for_file {
                let gathering_time = self.gathering_time(terms.as_ref());
                batches.withdraw_unsent(key, gathering_time).await?;
                // The other calls are a file's, whose run may have been killed.
                batches.withdraw_overdue(key, gathering_time).await?;
            }
            let Some(terms) = terms else { continue };
            if !known.contains_key(key) && self.is_abandoned(key).await? {
                known.insert(key.clone(), self.take_over(key, &terms));
            }
            if let Some(Takeover { retired: Ok(Retired { judge, batching }), .. }) = known.get(key)
                && self.is_abandoned(key).await?
            {
                Runner { admission: self, judge, batching, is_retired: true }
                    .take_steps(stop)
                    .await?;
            }
        }
        Ok(!keys.is_empty())
    }

    /// How long a call may rightly wait for another process to put it in a batch.
    fn gathering_time(&self, terms: Option<&JudgeTerms>) -> Duration {
        let namesake = terms.and_then(|terms| self.judge(&terms.name));
        let wait = namesake.map_or(DEFAULT_BATCH_WAIT, |judge| judge.config.batch_wait_seconds);
        Duration::from_secs_f64(wait) + ABANDONED_AFTER
    }

    async fn is_abandoned(&self, key: &str) -> Result<bool, StoreError> {
        let kind = Batches::task_kind(key);
        let backlog = self.store.tasks.backlog().await?;
        Ok(backlog.iter().any(|tasks| tasks.kind == kind && tasks.overdue >= ABANDONED_AFTER))
    }

    fn take_over(&self, key: &str, terms: &JudgeTerms) -> Takeover {
        let current = Vec::from_iter(self.judges.values().map(|state| &state.judge));
        let retired = Judge::retired(terms, &current).map(|judge| {
            let batching = Batching { key: key.to_owned(), ..Batching::new(&judge) };
            Retired { judge, batching }
        });
        Takeover { name: terms.name.clone(), retired }
    }
}

impl Takeover {
    /// The judge's name, and why its batches cannot be ended.
    fn failure(&self) -> Option<(String, String)> {
        let why = match &self.retired {
            Ok(retired) => retired.batching.failure()?,
            Err(why) => why.clone(),
        };
        let what = format!(
            "a batch that was sent under an earlier config cannot be collected: {}; keep a judge \
             with that address and key in the config until the batch has ended",
            without_provider_text(&why)
        );
        Some((self.name.clone(), what))
    }
}
