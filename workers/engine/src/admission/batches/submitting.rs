//! Gets a batch to the provider at most once. Before the batch is sent, the store records that it
//! may have been, so a process that takes over searches for it and never sends it again.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_base::model::{JudgeTerms, Priority};
use juror_store::{Batch, Claim, Step, StoreError, Terms};

use super::{LONGEST_TROUBLE, Runner, Then, call_id, is_given_up, joining::HOLD_TIMEOUT, name};
use crate::judge::{
    batch::{BatchError, Kind, Search},
    unquoted,
};

/// How long a request that has timed out may still take to arrive and show in the provider's
/// listing.
const GRACE: Duration = Duration::from_secs(30);
/// The least time between batches that fail for a cause which only a person can mend.
const BLOCKED_REST: Duration = Duration::from_secs(30);

impl Runner<'_> {
    /// Uploads and submits a batch. Each step is stored first, and the work stops if another
    /// process has taken the batch over.
    pub(super) async fn submit(self, batch: &mut Batch) -> Result<Then, StoreError> {
        let batches = &self.admission.store.batches;
        let began = Instant::now();
        let name = name(batch);
        let was_cut_short = batch.stage.step == Step::Uploading;
        if !self
            .advance(batch, |stage| {
                stage.step = Step::Uploading;
                stage.has_stray_file = was_cut_short;
                stage.judge = Some(JudgeTerms::clone(&self.batching.terms));
            })
            .await?
        {
            return Ok(Then::NextStep);
        }
        if self.is_retired {
            return self.finish(batch, "unsent").await;
        }
        // Caps, prices and blocks may have changed since the calls joined, so check them again.
        let claim_of = |terms: &Terms, tags| self.claim_now(terms, tags);
        batches.withdraw_unfit(self.key(), batch, &claim_of).await?;
        let bodies = batches.bodies(self.key(), batch).await?;
        if bodies.is_empty()
            || is_given_up(batch)
            || batches.is_overdue(self.key(), batch).await?
            || self.is_blocked().await?
        {
            return self.finish(batch, "unsent").await;
        }
        let calls: Vec<_> =
            bodies.into_iter().map(|(hold, body)| (call_id(batch, hold), body)).collect();
        let file = match self.api().upload(&name, &calls).await {
            Ok(file) => file,
            Err(error) => {
                let is_ours = self
                    .advance(batch, |stage| stage.has_stray_file |= error.kind == Kind::Uncertain)
                    .await?;
                return if is_ours {
                    self.turned_down(batch, calls.len(), &error).await
                } else {
                    Ok(Then::NextStep)
                };
            }
        };
        // Record that the batch may be at the provider before sending it.
        let at = batch.now + began.elapsed();
        let bytes = calls.iter().map(|(_, body)| body.len()).sum();
        let step = Step::Submitting {
            at,
            until: at + self.api().timeout(bytes) + GRACE,
            calls: calls.len() as u64,
        };
        if !self.advance(batch, |stage| (stage.step, stage.file) = (step, file.clone())).await? {
            let _ = self.api().delete(&name, None, file.as_deref(), None).await;
            return Ok(Then::NextStep);
        }
        match self.api().submit(&name, file.as_deref(), &calls).await {
            Ok(id) => {
                tracing::info!(
                    judge = &*self.judge.name,
                    batch = id,
                    calls = calls.len(),
                    "a batch is submitted"
                );
                self.batching.state().troubled_since = None;
                self.runs_as(batch, id).await.map(|_| Then::Wait)
            }
            Err(error) if error.kind == Kind::Uncertain => {
                Ok(self.failed("tell whether a batch was taken", &error))
            }
            Err(error) => self.turned_down(batch, calls.len(), &error).await,
        }
    }

    /// The claim that a call which is not sent yet would make under this config. `None` if the
    /// call's prices are those of an earlier config or price table.
    fn claim_now(self, terms: &Terms, tags: BTreeMap<String, String>) -> Option<Claim> {
        // A call that joined after this process took up its terms was priced by a process with
        // another config. Withdrawing that too would have the two undo each other's calls for as
        // long as both run.
        let is_older = terms.priced_at < self.batching.terms_since;
        let is_priced_otherwise =
            terms.judge.as_ref().is_some_and(|own| own.settings != self.batching.terms.settings);
        let is_outdated = |own| self.judge.has_a_newer_price(own, terms.priced_at);
        if (is_older && is_priced_otherwise) || terms.judge.as_ref().is_some_and(is_outdated) {
            return None;
        }
        let budgets =
            self.admission.budgets_for(&terms.line.rubric, &self.judge.name, terms.lane, &tags);
        Some(Claim {
            judge: self.judge.name.clone(),
            lane: terms.lane,
            line: terms.line.clone().into(),
            budgets,
            tags: tags.into(),
            worst_case: terms.worst_case(),
            timeout: HOLD_TIMEOUT,
            priority: Priority::default(),
            is_batched: true,
            content_hash: None,
        })
    }

    /// Looks at the provider for a batch whose submission got no answer. The batch is never sent
    /// again on the same holds.
    pub(super) async fn find(
        self,
        batch: &mut Batch,
        at: Timestamp,
        until: Timestamp,
        calls: u64,
    ) -> Result<Then, StoreError> {
        let known = self.admission.store.batches.provider_ids().await?;
        match self.api().find(&name(batch), calls, at, &known).await {
            Ok(Search::Found(id)) => {
                tracing::info!(judge = &*self.judge.name, batch = id, "a batch is found again");
                self.runs_as(batch, id).await
            }
            // A retired judge may be asked with another account's key, which lists other batches.
            Ok(Search::Absent) if batch.now >= until && !self.is_retired => {
                self.presume(
                    batch,
                    "its batch was sent and got no answer, and the provider does not list it",
                )
                .await
            }
            _ if is_given_up(batch) => {
                self.presume(batch, "its batch was sent and got no answer, and could not be found")
                    .await
            }
            Ok(_) => Ok(Then::Wait),
            Err(error) => Ok(self.failed("look for a batch", &error)),
        }
    }

    /// Records that the provider runs the batch under this id.
    async fn runs_as(self, batch: &mut Batch, id: String) -> Result<Then, StoreError> {
        self.advance(batch, |stage| (stage.step, stage.provider_id) = (Step::Running, Some(id)))
            .await
            .map(|_| Then::NextStep)
    }

    /// Finishes a batch that the provider did not run. Its calls go in a later batch, and use an
    /// attempt only if they may be the cause.
    pub(super) async fn turned_down(
        self,
        batch: &mut Batch,
        calls: usize,
        error: &BatchError,
    ) -> Result<Then, StoreError> {
        let why = match error.kind {
            Kind::Missing => {
                format!("{}; if the server has no batch API, remove `batch`", error.message)
            }
            _ => error.message.clone(),
        };
        tracing::warn!(
            judge = &*self.judge.name,
            calls,
            "a batch was not taken: {}",
            unquoted(&why)
        );
        let running = self.admission.store.batches.provider_ids().await?;
        let is_alone =
            calls == 1 && running.iter().all(|id| Some(id) == batch.stage.provider_id.as_ref());
        // Back off, with smaller batches if the size may be the cause. A file's run stops if a
        // person must step in, or if the trouble lasts.
        let stops_a_file = {
            let mut state = self.batching.state();
            state.rests_until = Some(Instant::now() + self.poll_interval());
            if matches!(error.kind, Kind::PastALimit | Kind::Rejected) {
                state.most_calls = (calls as u64).div_ceil(2).max(1);
            }
            match error.kind {
                Kind::Blocked | Kind::Missing => {
                    let rest = self.poll_interval().max(BLOCKED_REST);
                    state.rests_until = Some(Instant::now() + rest);
                    state.blocked_by = Some(format!("it takes no batches: {why}"));
                    true
                }
                Kind::PastALimit | Kind::Rejected => false,
                Kind::Unavailable | Kind::Uncertain => {
                    state.troubled_since.get_or_insert_with(Instant::now).elapsed()
                        >= LONGEST_TROUBLE
                }
            }
        };
        if stops_a_file {
            self.batching.stop_the_waiters(&why);
        }
        if error.kind == Kind::Rejected || (error.kind == Kind::PastALimit && is_alone) {
            self.end_the_rest(batch, false, &format!("its batch was not taken: {why}")).await?;
        }
        self.finish(batch, "refused").await
    }
}
