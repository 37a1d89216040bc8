//! The retry loop of one question. It calls the judge until there is a valid reply, or until
//! `decide` says that the job waits or fails.

use jiff::Timestamp;
use juror_base::model::{JobState, Queue, Tries};
use juror_core::Job;

use super::{
    Pipeline,
    decide::{Attempts, CallFailure, Decision, LONGEST_BACKOFF, decide},
    step_error::{Failure, StepError},
};
use crate::{
    admission::{BatchedCall, Called, Denied, Route, Unsettled, Wait},
    judge::{Fault, Request, unquoted},
};

/// A request that is ready to be sent.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) route: &'a Route<'a>,
    pub(super) request: &'a Request,
    /// This is set if the request goes in a batch, or may be in one already.
    pub(super) batched: Option<BatchedCall<'a>>,
    /// This is `None` for a call that judges no job, as to a suite's model under test.
    pub(super) job: Option<&'a Job>,
    /// The key under which [`JobState::tries`] counts the attempts.
    pub(super) number: u16,
}

/// A reply that the caller's `read` has accepted.
pub(super) struct Accepted<T> {
    pub(super) answer: T,
    pub(super) confidence: Option<f64>,
    /// The model that the reply says it came from.
    pub(super) model: Option<String>,
    pub(super) unsettled: Option<Unsettled>,
}

impl Pipeline {
    /// Calls until `read` accepts a reply. Every call's charge goes into `state`.
    pub(super) async fn call<T>(
        &self,
        Call { route, request, batched, job, number }: Call<'_>,
        read: impl Fn(&str) -> Result<T, Fault>,
        state: &mut JobState,
    ) -> Result<Accepted<T>, StepError> {
        let policy = route.policy;
        let mut tries = state.tries_at(number);
        let has_history = tries.failed > 0;
        let mut last_reply = None;
        loop {
            // Make one attempt, if admission allows it.
            let wait = Wait::of(state, route);
            self.unless_forgotten(job, state)?;
            let called = match batched {
                Some(call) => {
                    Box::pin(self.admission.call_in_batch(route, request, call, &read)).await
                }
                None => {
                    let unwanted = async {
                        tokio::select! {
                            () = self.store_health.failed() => {}
                            () = self.unwanted(job, state, policy) => {}
                        }
                    };
                    self.admission.call(route, request, wait, &read, unwanted).await
                }
            };

            // Book what the attempt cost, and return if it gave a valid reply.
            let failure = match called {
                Err(denied) => {
                    if let Denied::Crowded(queue) = &denied {
                        state.queue = Queue::Judge(queue.clone());
                    }
                    if let Some(cause) = denied.cause() {
                        route.judge.note_outcome(cause);
                    }
                    CallFailure::Denied(denied)
                }
                Ok(Called { answer, raw_reply, cost, usage, confidence, model, unsettled }) => {
                    state.cost_usd += cost;
                    state.usage += usage;
                    last_reply = raw_reply.or(last_reply);
                    let answer = answer.map_err(|fault| assign_blame(fault, route, state));
                    // A fault in the judge's setup says nothing of the job, and uses no attempt.
                    let blocked = matches!(
                        answer,
                        Err(Fault::Blocked(_)
                            | Fault::Forbidden(_)
                            | Fault::KeyExpired(_)
                            | Fault::NoLogprobs(_))
                    );
                    state.attempts = state.attempts.saturating_add((!blocked).into());
                    let fault = match answer {
                        Ok(answer) => {
                            state.answered += 1;
                            return Ok(Accepted { answer, confidence, model, unsettled });
                        }
                        Err(fault) => fault,
                    };
                    tries.failed += u32::from(!blocked);
                    tries.bad_replies +=
                        u32::from(matches!(fault, Fault::CutOff(_) | Fault::Malformed(_)));
                    state.tries.insert(number, tries);
                    CallFailure::Fault(fault)
                }
            };

            // Retry here, or else leave the loop with a wait or a failure.
            let attempts = Attempts {
                made: tries.failed,
                most: route.judge.config.max_attempts,
                bad_replies: tries.bad_replies,
                has_history,
                age: Timestamp::now()
                    .duration_since(state.received_at)
                    .try_into()
                    .unwrap_or_default(),
                jitter: fastrand::f64(),
            };
            let (ending, dead) = match decide(&failure, &attempts, &policy) {
                Decision::Retry(after) => {
                    if after > LONGEST_BACKOFF {
                        tracing::warn!(
                            "waiting {after:.0?}, as the judge asked: {}",
                            unquoted(&failure.to_string())
                        );
                    }
                    if !after.is_zero() {
                        self.admission.sleep(after).await;
                    }
                    continue;
                }
                Decision::Snooze(after) => {
                    return Err(StepError::Snooze { after, why: failure.to_string() });
                }
                Decision::Redirect(to) => return Err(StepError::Redirected(to)),
                Decision::Fail(ending) => (ending, false),
                Decision::DeadLetter(ending) => (ending, true),
            };
            // The job may go on without this judge and come back later, and must not ask it again.
            if let CallFailure::Fault(_) = failure {
                state.tries.insert(number, Tries { ended_as: Some(ending.kind), ..tries });
            }
            let failure =
                Failure { cause: ending.kind.because(failure), raw_reply: last_reply, dead };
            return Err(if ending.is_own {
                StepError::RetriesExhausted(failure)
            } else {
                StepError::Final(failure)
            });
        }
    }
}

/// Tells a forbidden key from a forbidden sample. If a call is forbidden twice, and the judge has
/// answered other calls in between, the sample is the cause and the job fails. Otherwise it would
/// wait for ever, and pause the judge again and again.
fn assign_blame(fault: Fault, route: &Route<'_>, state: &mut JobState) -> Fault {
    let Fault::Forbidden(message) = fault else { return fault };
    match state.forbidden_at.replace(Timestamp::now()) {
        Some(before) if route.answered_since(before) => Fault::Rejected(message),
        _ => Fault::Forbidden(message),
    }
}
