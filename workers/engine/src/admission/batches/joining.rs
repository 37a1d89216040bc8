//! A job's side of a batch: its call joins one, it waits, and it reads the reply.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use juror_base::model::JobState;
use juror_core::{Digest, Fit, Job};
use juror_store::{CallOutcome, Claim, Joined, NewCall, ParkedJob, StoreError};
use tokio::sync::oneshot;

use crate::{
    admission::{Admission, Called, Denied, Redirect, Route, settling::outcome},
    judge::{Fault, Request},
};

/// The timeout of a batched call's hold. It is longer than the call can wait for its batch to be
/// made and to end.
pub(super) const HOLD_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
const LEDGER_POLL: Duration = Duration::from_millis(500);

/// A job's request for a batched call.
#[derive(Clone, Copy)]
pub struct BatchedCall<'a> {
    /// The call's identity. Jobs with the same key share one call.
    pub key: Digest,
    pub job: &'a Job,
    /// When Juror received the job, which tells whether a `forget` applies to it.
    pub received_at: Timestamp,
    /// When the job first asked for a batch, from which its deadline is counted.
    pub since: Timestamp,
    /// Whether a new call may be made. If not, only an existing call is looked for.
    pub joins: bool,
}

impl Admission {
    /// Returns the call's reply if its batch has ended. Otherwise the job is redirected: to wait
    /// for the batch that its call has joined, or to the ordinary API if it is past the judge's
    /// deadline.
    pub async fn call_in_batch<T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        call: BatchedCall<'_>,
        read: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Result<Called<T>, Denied> {
        route.check().map_err(Denied::NotConfigured)?;
        let joining = self.stop.run_until_cancelled(self.join(route, request, call));
        let joined = joining.await.unwrap_or(Err(Denied::Stopping));
        let (hold, CallOutcome { reply, cost, usage }) =
            joined.inspect_err(|denied| self.report_refusal(route, denied))?;
        let (answer, raw_reply, confidence, model) = match reply {
            Ok((status, body)) => {
                let reply = route.judge.batch_api().read(request, status, body);
                (reply.text.and_then(|text| read(&text)), reply.raw, reply.confidence, reply.model)
            }
            Err(message) => {
                (Err(Fault::Unavailable { message, retry_after: None }), None, None, None)
            }
        };
        // A reply with a verdict stays until that is stored, so that a crash before then costs
        // nothing. Any other reply is deleted now, by the one job that gets to use it.
        if (answer.is_err() || route.content_hash.is_none())
            && !self.store.batches.discard(call.key, hold).await?
        {
            return Err(Denied::Redirected(Redirect::Cache));
        }
        self.metrics.judges.answered(&route.judge.name, outcome(answer.as_ref().err()));
        let mut called =
            Called { answer, raw_reply, cost, usage, confidence, model, unsettled: None };
        if let Err(Fault::Unexplained(_)) = called.answer {
            self.assign_blame(route, request, Instant::now(), &mut called).await;
        }
        Ok(called)
    }

    /// Finds or makes the call, and returns its hold's id and its outcome if it has ended.
    async fn join(
        &self,
        route: &Route<'_>,
        request: &Request,
        call: BatchedCall<'_>,
    ) -> Result<(i64, CallOutcome), Denied> {
        let config = &route.judge.config;
        let batching = &route.state.record.batching;
        let mut polling = None;
        // Past a deadline, a job has nowhere else to go if the judge takes only batches.
        let deadline = config
            .batch_deadline_seconds
            .filter(|_| !route.judge.refusals.refuses_ordinary_calls())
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
                judge_terms: route.judge.with_listed_price(&batching.terms, priced_at),
                job: call.job.into(),
            };
            // Joining stores the prompt, so `forget` is made to wait for it.
            let known = self.store.forgettings.known();
            if known.covers(&call.job.into(), call.received_at) {
                return Err(Denied::Stopping);
            }
            let joined = self.store.batches.join(new).await?;
            drop(known);
            let denied = match joined {
                Joined::Ended(hold, outcome) => return Ok((hold, outcome)),
                Joined::Open => Denied::Redirected(Redirect::Batch(call.key)),
                Joined::Absent => Denied::Redirected(Redirect::OrdinaryApi),
                Joined::NoRoom(no_room) => Denied::by_ledger(no_room, &claim),
            };
            // If only open holds are in the way, a queued job waits in the broker, and a file's job
            // polls the ledger.
            match &denied {
                Denied::AskedElsewhere => {
                    return Err(self.wait_for_other_process(route, route.content_hash).await);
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
                Denied::Redirected(Redirect::Batch(key)) if !route.policy.is_queued() => {
                    batching.state().waiters.entry(*key).or_default();
                    return Err(denied);
                }
                _ => return Err(denied),
            }
        }
    }

    /// Waits until the call with this key has ended, for a job from a file. The wait may end early,
    /// and the job then finds its call still open.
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

    /// Parks a job from the queue, which goes back there once the call with this key has ended.
    /// `verdicts` are the keys of the verdicts that the job has so far.
    pub async fn park(
        &self,
        job: &Job,
        state: &JobState,
        key: Digest,
        verdicts: &[Digest],
    ) -> Result<(), StoreError> {
        self.store.batches.withdraw_earlier_revisions(&job.into()).await?;
        self.store.batches.park(ParkedJob::new(job, state.clone(), key, verdicts)).await
    }
}
