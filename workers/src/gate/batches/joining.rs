//! A job's side of a batch: its call joins one, it waits, and it reads the reply.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use juror_core::{Digest, Fit, Job, Lane};
use tokio::sync::oneshot;

use crate::{
    gate::{Called, Denied, Gate, Redirect, Route, settling::outcome},
    judge::{Fault, Request},
    model::JobState,
    store::{CallOutcome, Claim, Joined, NewCall, ParkedJob, StoreError},
};

/// Longer than a call can wait for its batch, and that for its end.
const HOLD_TIMEOUT: Duration = Duration::from_secs(6 * 24 * 3600);
const LEDGER_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct BatchedCall<'a> {
    /// Calls with one key are one call.
    pub key: Digest,
    pub job: &'a Job,
    /// When the job first wanted a place in a batch.
    pub since: Timestamp,
    /// Otherwise it only looks for a call that is there already.
    pub joins: bool,
}

impl Gate {
    /// Gives the call's reply if its batch has ended. Otherwise it joins a batch, unless it is past
    /// the judge's deadline, and is redirected.
    pub async fn call_in_batch<T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        call: BatchedCall<'_>,
        read: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Result<Called<T>, Denied> {
        route.check().map_err(Denied::NotConfigured)?;
        let joining = self.stop.run_until_cancelled(self.join(route, request, call));
        let (hold, CallOutcome { reply, cost, usage }) =
            joining.await.ok_or(Denied::Stopping)??;
        let (answer, raw_reply, confidence, model) = match reply {
            Ok((status, body)) => {
                let reply = route.judge.batch_api().read(request, status, body);
                (reply.text.and_then(|text| read(&text)), reply.raw, reply.confidence, reply.model)
            }
            Err(message) => {
                (Err(Fault::Unavailable { message, retry_after: None }), None, None, None)
            }
        };
        // A reply stays until its verdict is stored, so that a kill before then costs nothing.
        if (answer.is_err() || route.content_hash.is_none())
            && !self.store.batches.discard(call.key, hold).await?
        {
            return Err(Denied::Redirected(Redirect::Cache));
        }
        self.metrics.judges.answered(&route.judge.name, outcome(answer.as_ref().err()));
        let mut called =
            Called { answer, raw_reply, cost, usage, confidence, model, unsettled: None };
        if let Err(Fault::Unexplained(_)) = called.answer {
            self.place_blame(route, request, Instant::now(), &mut called).await;
        }
        Ok(called)
    }

    /// Gives the hold and the outcome of a call that has ended.
    async fn join(
        &self,
        route: &Route<'_>,
        request: &Request,
        call: BatchedCall<'_>,
    ) -> Result<(i64, CallOutcome), Denied> {
        let (config, batching, mut polling) =
            (&route.judge.config, &route.state.record.batching, None);
        let deadline = config
            .batch_deadline_seconds
            .map(|seconds| call.since + Duration::from_secs_f64(seconds));
        loop {
            let priced_at = Timestamp::now();
            let claim = Claim {
                is_batched: true,
                content_hash: route.content_hash,
                timeout: HOLD_TIMEOUT,
                ..route.claim(request, priced_at)
            };
            let joins = call.joins && deadline.is_none_or(|deadline| priced_at < deadline);
            let new = NewCall {
                key: call.key,
                judge: batching.key.clone(),
                claim: joins.then(|| claim.clone()),
                body: request.body(),
                tokens: request.likely_input_tokens(),
                deadline,
                discount: route.judge.batch_discount(),
                priced_at,
                whose: call.job.into(),
            };
            let denied = match self.store.batches.join(new).await? {
                Joined::Ended(hold, outcome) => return Ok((hold, outcome)),
                Joined::Open => Denied::Redirected(Redirect::Batch(call.key)),
                Joined::Absent => Denied::Redirected(Redirect::OrdinaryApi),
                Joined::NoRoom(no_room) => Denied::by_ledger(no_room, &claim),
            };
            match &denied {
                Denied::AskedElsewhere => {
                    return Err(self.wait_for_twin(route, route.content_hash).await);
                }
                Denied::NoBudget { fit: Fit::AfterSettling, .. } if route.policy.is_queued() => {
                    return Err(denied);
                }
                Denied::NoBudget { fit: Fit::AfterSettling, .. } if polling.is_none() => {
                    polling = batching.polling.acquire().await.ok()
                }
                Denied::NoBudget { fit: Fit::AfterSettling, .. } => {
                    tokio::time::sleep(LEDGER_POLL).await
                }
                Denied::NoBudget { budget, .. } if route.policy.lane == Lane::Live => {
                    self.metrics.judges.refused(&budget.name);
                    return Err(denied);
                }
                Denied::Redirected(Redirect::Batch(key)) if !route.policy.is_queued() => {
                    batching.state().waiters.entry(*key).or_default();
                    return Err(denied);
                }
                _ => return Err(denied),
            }
        }
    }

    /// For a job from a file. It may end early, and the job then finds its call still open.
    pub async fn wait_for_batch(&self, route: &Route<'_>, key: Digest) -> Result<(), Denied> {
        let (wake, woken) = oneshot::channel();
        route.state.record.batching.state().waiters.entry(key).or_default().push(wake);
        match self.stop.run_until_cancelled(woken).await {
            Some(Ok(ended)) => {
                ended.map_err(|why| Denied::NoBatches { judge: route.judge.name.clone(), why })
            }
            _ => Err(Denied::Stopping),
        }
    }

    /// For a job from the queue, which goes back there once the call with this key has ended.
    pub async fn park(&self, job: &Job, state: &JobState, key: Digest) -> Result<(), StoreError> {
        self.store.batches.park(ParkedJob::new(job, state.clone(), key)).await
    }
}
