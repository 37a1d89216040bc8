//! Asks the judge until there is a verdict, or until `decide` says that the job stops.

use jiff::Timestamp;
use juror_core::Job;

use super::{
    Pipeline,
    decide::{Attempts, CallFailure, Decision, LONGEST_BACKOFF, decide},
    step_error::{Failure, StepError},
};
use crate::{
    gate::{BatchedCall, Called, Denied, Route, Unsettled, Wait},
    judge::{Fault, Request, unquoted},
    model::{JobState, Queue, Tries},
};

/// One question, ready to be put.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) route: &'a Route<'a>,
    pub(super) request: &'a Request,
    pub(super) batched: Option<BatchedCall<'a>>,
    pub(super) job: Option<&'a Job>,
    /// What its attempts are counted under.
    pub(super) number: u16,
}

pub(super) struct Accepted<T> {
    pub(super) answer: T,
    pub(super) confidence: Option<f64>,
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
        let (policy, judge, mut tries) = (route.policy, route.judge, state.tries_at(number));
        let (has_history, mut last_reply) = (tries.failed > 0, None);
        loop {
            let holds_up_others =
                policy.is_queued() && state.queue.is_shared_with_others_than(&judge.name);
            let wait = if holds_up_others { Wait::Briefly } else { Wait::Patiently };
            let called = match batched {
                Some(call) => Box::pin(self.gate.call_in_batch(route, request, call, &read)).await,
                None => {
                    let unwanted = async {
                        tokio::select! {
                            () = self.saving.failed() => {}
                            () = self.unwanted(job, state, policy) => {}
                        }
                    };
                    self.gate.call(route, request, wait, &read, unwanted).await
                }
            };
            let failure = match called {
                Err(denied) => {
                    if let Denied::Crowded(judge) = &denied {
                        state.queue = Queue::Judge(judge.clone());
                    }
                    CallFailure::Denied(denied)
                }
                Ok(Called { answer, raw_reply, cost, usage, confidence, model, unsettled }) => {
                    state.cost_usd += cost;
                    state.usage += usage;
                    last_reply = raw_reply.or(last_reply);
                    let answer = answer.map_err(|fault| place_blame(fault, route, state));
                    let blocked = matches!(
                        answer,
                        Err(Fault::Blocked(_) | Fault::Forbidden(_) | Fault::KeyExpired(_))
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
            let attempts = Attempts {
                made: tries.failed,
                most: judge.config.max_attempts,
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
                        self.gate.sleep(after).await;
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

/// A call that is forbidden twice, while the judge answered others in between, is forbidden for
/// its sample. Waiting would never end, and would pause the judge again and again.
fn place_blame(fault: Fault, route: &Route<'_>, state: &mut JobState) -> Fault {
    let Fault::Forbidden(message) = fault else { return fault };
    match state.forbidden_at.replace(Timestamp::now()) {
        Some(before) if route.answered_since(before) => Fault::Rejected(message),
        _ => Fault::Forbidden(message),
    }
}
