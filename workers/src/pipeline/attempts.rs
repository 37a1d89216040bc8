//! Asks the judge until there is a verdict, and decides after each setback what can still help.

use std::time::Duration;

use jiff::Timestamp;
use juror_core::{Budget, CauseKind, Fit, Job, WhenExhausted};

use super::{
    Pipeline, Source,
    step_error::{Failure, StepError},
};
use crate::{
    gate::{Called, Denied, Route, Wait},
    judge::{Fault, Request, unquoted},
    model::{JobState, Queue},
};

/// How long a file waits for a judge that answers nothing, before its jobs end as errors.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Longer than a paused judge's first cooldown, so that another job probes it first.
const AFTER_FORBIDDEN: Duration = Duration::from_millis(1500);
/// Longer than a paused judge takes to be probed twice.
const SECOND_CHANCE: Duration = Duration::from_secs(4);
/// So that a burst of deferred jobs is out of the shared queue before the first of them return.
const SHORTEST_DEFERRAL: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// What to do after a setback.
#[derive(Debug)]
enum Next {
    /// Try again after this long.
    Wait(Duration, String),
    Stop(StepError),
}

impl Pipeline {
    /// Calls until `read` accepts a reply. Every call's charge goes into `progress`.
    pub(super) async fn call<T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        read: impl Fn(&str) -> Result<T, Fault>,
        job: Option<&Job>,
        state: &mut JobState,
    ) -> Result<T, StepError> {
        let (source, judge) = (&self.source, route.judge);
        let is_test = matches!(source, Source::File { is_test: true, .. });
        let queued = matches!(source, Source::Queue);
        let (has_history, mut bad_replies, mut last_reply) = (state.attempts > 0, 0, None);
        loop {
            let holds_up_others = queued && state.queue.is_shared_with_others_than(&judge.name);
            let wait = if holds_up_others { Wait::Briefly } else { Wait::Patiently };
            let unwanted = async {
                tokio::select! {
                    () = self.saving.failed() => {}
                    () = self.unwanted(job, state) => {}
                }
            };
            let called = self.gate.call(route, request, wait, &read, unwanted).await;
            let age = Timestamp::now().duration_since(state.received_at);
            let age = age.try_into().unwrap_or_default();
            let next = match called {
                Err(Denied::NoBudget { budget, fit, worst_case, resets_in }) if state.in_shadow => {
                    let budget =
                        Box::new(Budget { when_exhausted: WhenExhausted::Skip, ..*budget });
                    after_denial(
                        Denied::NoBudget { budget, fit, worst_case, resets_in },
                        queued,
                        age,
                    )
                }
                // The call that paused the judge may have been another job's fault.
                Err(Denied::Paused { paused, .. })
                    if is_test && paused.blocked && paused.silent_for < SECOND_CHANCE =>
                {
                    Next::Wait(AFTER_FORBIDDEN / 6, paused.reason)
                }
                Err(denied) => {
                    if let Denied::Crowded(judge) = &denied {
                        state.queue = Queue::Judge(judge.clone());
                    }
                    after_denial(denied, queued, age)
                }
                Ok(Called { answer, raw_reply, cost, usage }) => {
                    state.cost_usd += cost;
                    state.usage += usage;
                    last_reply = raw_reply.or(last_reply);
                    let answer = answer.map_err(|fault| place_blame(fault, route, state));
                    let blocked = matches!(
                        answer,
                        Err(Fault::Blocked(_) | Fault::Forbidden(_) | Fault::KeyExpired(_))
                    );
                    state.attempts = state.attempts.saturating_add((!blocked).into());
                    match answer {
                        Ok(answer) => {
                            state.answered += 1;
                            return Ok(answer);
                        }
                        Err(fault) => {
                            bad_replies +=
                                u32::from(matches!(fault, Fault::CutOff(_) | Fault::Malformed(_)));
                            let (made, most) = (
                                state.attempts.saturating_sub(state.answered),
                                judge.config.max_attempts,
                            );
                            after_fault(
                                &fault,
                                Attempts { made, most, bad_replies, has_history },
                                age,
                            )
                        }
                    }
                }
            };
            match (next, source) {
                // A live job that shares this call has budgets of its own.
                (Next::Stop(StepError::Final(failure)), _) if state.in_shadow => {
                    return Err(StepError::RetriesExhausted(failure).with_reply(last_reply));
                }
                (Next::Stop(step_error), _) => return Err(step_error.with_reply(last_reply)),
                (Next::Wait(Duration::ZERO, _), _) => {}
                (Next::Wait(after, why), _) if queued || (is_test && after > LONGEST_BACKOFF) => {
                    return Err(StepError::Snooze { after, why });
                }
                (Next::Wait(after, why), _) => {
                    if after > LONGEST_BACKOFF {
                        tracing::warn!(
                            "waiting {after:.0?}, as the judge asked: {}",
                            unquoted(&why)
                        );
                    }
                    if let Source::File { stop, .. } = source {
                        stop.run_until_cancelled(tokio::time::sleep(after)).await;
                    }
                }
            }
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

struct Attempts {
    made: u32,
    most: u32,
    /// Those that were paid for and gave no verdict. Such replies tend to come again.
    bad_replies: u32,
    /// Whether some were made before this delivery.
    has_history: bool,
}

fn after_fault(fault: &Fault, attempts: Attempts, age: Duration) -> Next {
    let unusable = || format!("the judge cannot be used: {fault}");
    let at_once = |bad_replies| (attempts.bad_replies < bad_replies).then_some(Duration::ZERO);
    let (kind, retry, dead) = match fault {
        Fault::Blocked(_) => return later(recheck(age), unusable()),
        Fault::Forbidden(_) => return Next::Wait(recheck(age).max(AFTER_FORBIDDEN), unusable()),
        Fault::KeyExpired(_) => return Next::Wait(Duration::ZERO, unusable()),
        Fault::Unexplained(_) => {
            (CauseKind::JudgeRejected, Some(backoff(attempts.made, None, fastrand::f64())), true)
        }
        Fault::Rejected(_) => (CauseKind::JudgeRejected, None, false),
        Fault::Refused(_) => (CauseKind::InvalidVerdict, None, false),
        Fault::CutOff(_) => (CauseKind::InvalidVerdict, at_once(2), true),
        Fault::Malformed(_) => (CauseKind::InvalidVerdict, at_once(3), true),
        // The ledger keeps the rest of a longer wait, where `juror judge resume` can end it.
        Fault::RateLimited { retry_after, .. } => {
            let wait = backoff(attempts.made, *retry_after, fastrand::f64());
            (CauseKind::JudgeUnavailable, Some(wait.min(LONGEST_BACKOFF)), true)
        }
        Fault::Unavailable { retry_after, .. } => {
            let wait = backoff(attempts.made, *retry_after, fastrand::f64());
            (CauseKind::JudgeUnavailable, Some(wait), true)
        }
    };
    let failure = Failure::new(kind.because(fault), dead);
    match retry {
        Some(wait) if attempts.made < attempts.most => Next::Wait(wait, failure.cause.message),
        Some(_) if attempts.has_history => Next::Stop(StepError::RetriesExhausted(failure)),
        _ => Next::Stop(StepError::Final(failure)),
    }
}

/// None of these uses an attempt.
fn after_denial(denied: Denied, queued: bool, age: Duration) -> Next {
    let why = denied.to_string();
    match denied {
        Denied::NoBudget { fit: Fit::AfterSettling, .. } => later(recheck(age), why),
        Denied::NoBudget { budget, fit, resets_in, .. } => {
            let defers = budget.when_exhausted == WhenExhausted::Defer && fit != Fit::Never;
            let cause = CauseKind::BudgetExhausted.because(&why);
            if !(queued && defers) {
                return Next::Stop(cause.into());
            }
            if age >= budget.longest_deferral {
                return Next::Stop(StepError::RetriesExhausted(Failure::new(cause, false)));
            }
            later(recheck(age).max(SHORTEST_DEFERRAL).min(resets_in.unwrap_or(Duration::MAX)), why)
        }
        Denied::LowPriority(_) => Next::Stop(CauseKind::BudgetExhausted.because(why).into()),
        Denied::Paused { paused, .. } if !queued && !paused.blocked => {
            if paused.silent_for >= LONGEST_SILENCE {
                return Next::Stop(CauseKind::JudgeUnavailable.because(why).into());
            }
            let poll = Duration::from_millis(fastrand::u64(50..250));
            Next::Wait(paused.next_probe_in.min(Duration::from_secs(1)) + poll, why)
        }
        Denied::Paused { .. } | Denied::Blocked { .. } => later(recheck(age), why),
        // With jitter, so that the jobs that waited do not all return together.
        Denied::Throttled { left, .. } if queued => {
            later((left + recheck(age).mul_f64(fastrand::f64())).min(LONGEST_BACKOFF), why)
        }
        Denied::Throttled { left, .. } => Next::Wait(left, why),
        Denied::Busy(Duration::ZERO) => later(recheck(age), why),
        Denied::Busy(turn) => later(turn, why),
        Denied::NotConfigured(_) => Next::Stop(CauseKind::NotConfigured.because(why).into()),
        Denied::Stopping | Denied::Crowded(_) => later(Duration::ZERO, why),
        Denied::Store(error) => Next::Stop(error.into()),
    }
}

fn later(after: Duration, why: String) -> Next {
    Next::Stop(StepError::Snooze { after, why })
}

/// A job that has waited long is looked at less often, so that a long wait stays cheap.
fn recheck(age: Duration) -> Duration {
    (age / 4).clamp(Duration::from_secs(1), LONGEST_BACKOFF)
}

/// Doubles from a second, less up to half. A `Retry-After` is a floor, with jitter above it so
/// that the jobs that got it do not all return together. `chance` is from 0 to 1.
fn backoff(attempts: u32, retry_after: Option<Duration>, chance: f64) -> Duration {
    let doubled = Duration::from_secs(1 << attempts.saturating_sub(1).min(6)).min(LONGEST_BACKOFF);
    match retry_after {
        Some(floor) => floor + doubled.mul_f64(0.05 + chance / 4.0),
        None => doubled.mul_f64(1.0 - chance / 2.0),
    }
}

#[cfg(test)]
mod tests {
    use juror_core::{Amount, Cap, Period};

    use super::*;
    use crate::gate::Paused;

    #[test]
    fn backoff_doubles_with_jitter_and_never_undercuts_retry_after() {
        let range =
            |attempts, hint| [1.0, 0.0].map(|chance| backoff(attempts, hint, chance).as_secs_f64());
        assert_eq!(range(1, None), [0.5, 1.0]);
        assert_eq!(range(3, None), [2.0, 4.0]);
        assert_eq!(range(100, None), [30.0, 60.0]);
        assert_eq!(range(1, Some(Duration::from_secs(600))), [600.3, 600.05]);
    }

    fn ends(next: Next) -> Option<CauseKind> {
        match next {
            Next::Stop(StepError::Final(failure) | StepError::RetriesExhausted(failure)) => {
                Some(failure.cause.kind)
            }
            _ => None,
        }
    }

    #[test]
    fn an_equal_job_does_not_inherit_the_end_of_anothers_earlier_attempts() {
        let shared = |has_history| {
            let fault = Fault::Unavailable { message: String::new(), retry_after: None };
            let last = Attempts { made: 5, most: 5, bad_replies: 0, has_history };
            let Next::Stop(step_error) = after_fault(&fault, last, Duration::ZERO) else {
                panic!()
            };
            ends(Next::Stop(step_error.second_hand()))
        };
        assert_eq!([shared(false), shared(true)], [Some(CauseKind::JudgeUnavailable), None]);
    }

    #[test]
    fn only_a_queued_job_that_could_fit_is_deferred_and_not_for_ever() {
        let denial = |fit, queued, age| {
            let budget = Box::new(Budget {
                when_exhausted: WhenExhausted::Defer,
                ..Budget::new("daily", Cap::default(), Period::Day)
            });
            let denied =
                Denied::NoBudget { budget, fit, worst_case: Amount::default(), resets_in: None };
            ends(after_denial(denied, queued, age))
        };
        let skipped = Some(CauseKind::BudgetExhausted);
        assert_eq!(denial(Fit::NextWindow, true, Duration::ZERO), None);
        assert_eq!(denial(Fit::NextWindow, true, Duration::from_secs(48 * 3600)), skipped);
        assert_eq!(denial(Fit::NextWindow, false, Duration::ZERO), skipped);
        assert_eq!(denial(Fit::Never, true, Duration::ZERO), skipped);
    }

    #[test]
    fn a_file_gives_up_on_a_silent_judge_and_the_queue_does_not() {
        let denial = |queued, silent_for| {
            let next_probe_in = Duration::ZERO;
            let paused =
                Paused { reason: String::new(), blocked: false, silent_for, next_probe_in };
            ends(after_denial(Denied::Paused { judge: "j".into(), paused }, queued, Duration::ZERO))
        };
        assert_eq!(denial(false, Duration::ZERO), None);
        assert_eq!(denial(false, LONGEST_SILENCE), Some(CauseKind::JudgeUnavailable));
        assert_eq!(denial(true, LONGEST_SILENCE), None);
    }
}
