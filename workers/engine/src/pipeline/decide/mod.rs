//! Decides what a job does after a call that gave no verdict. The time and the jitter are passed
//! in, so the decision is a pure function, which the tests cover as a table.

#[cfg(test)]
mod tests;

use std::{fmt, time::Duration};

use juror_base::model::{Policy, Waits};
use juror_core::{CauseKind, Fit, WhenExhausted};

use super::step_error::STORE_WAIT;
use crate::{
    admission::{Denied, Paused, Redirect},
    judge::Fault,
};

/// How long a command waits for a judge that answers nothing, before its jobs end as errors.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// The wait after a forbidden call. It is longer than a paused judge's first cooldown, so that
/// another job probes the judge first.
const AFTER_FORBIDDEN: Duration = Duration::from_millis(1500);
/// How long a test waits for a blocked judge. It is long enough for the judge to be probed twice.
const SECOND_CHANCE: Duration = Duration::from_secs(4);
/// The least wait for a budget, so that a burst of deferred jobs has left the shared queue before
/// the first of them returns.
const SHORTEST_DEFERRAL: Duration = Duration::from_secs(10);
pub(super) const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Why an attempt gave no verdict.
pub(super) enum CallFailure {
    /// Admission refused the call, so it was not made and used no attempt.
    Denied(Denied),
    /// The call was made, and it failed or its reply was of no use.
    Fault(Fault),
}

/// What a job has been through with one question.
#[derive(Clone, Copy)]
pub(super) struct Attempts {
    pub(super) made: u32,
    pub(super) most: u32,
    /// How many replies were malformed or cut off. Those are paid for and tend to come again, so
    /// they have lower limits than `most`.
    pub(super) bad_replies: u32,
    /// Whether some of the attempts were made before this delivery.
    pub(super) has_history: bool,
    /// The time since the job was first received.
    pub(super) age: Duration,
    /// A random number from 0 to 1, so that jobs that fail together do not return together.
    pub(super) jitter: f64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    /// Try again in this process, after this wait.
    Retry(Duration),
    /// Hand the job back. The broker brings it again after this wait, or a command's run stops.
    Snooze(Duration),
    /// Get the answer in another way, such as from the cache or a batch.
    Redirect(Redirect),
    /// End the question without a verdict.
    Fail(Ending),
    /// Fail, and also keep the job in the dead queue, from which it can be replayed.
    DeadLetter(Ending),
}

#[derive(Debug, PartialEq)]
pub(super) struct Ending {
    pub(super) kind: CauseKind,
    /// Whether the failure comes from this job's own history or policy. If it does, an equal job
    /// that was waiting for the same call does not fail with it.
    pub(super) is_own: bool,
}

pub(super) fn decide(failure: &CallFailure, attempts: &Attempts, policy: &Policy) -> Decision {
    let decision = match failure {
        CallFailure::Denied(denied) => after_denial(denied, attempts, policy),
        CallFailure::Fault(fault) => after_fault(fault, attempts),
    };

    // Fit the decision to where the job can wait, and to whether it has a dead queue.
    let own = |ending: Ending| Ending { is_own: ending.is_own || policy.is_best_effort, ..ending };
    match (decision, policy.waits) {
        (Decision::Retry(after), Waits::InBroker) if !after.is_zero() => Decision::Snooze(after),
        (Decision::Retry(after), Waits::Briefly) if after > LONGEST_BACKOFF => {
            Decision::Snooze(after)
        }
        (Decision::DeadLetter(ending), _) if policy.dead_letters => {
            Decision::DeadLetter(own(ending))
        }
        (Decision::DeadLetter(ending) | Decision::Fail(ending), _) => Decision::Fail(own(ending)),
        (waiting, _) => waiting,
    }
}

fn after_fault(fault: &Fault, attempts: &Attempts) -> Decision {
    let &Attempts { made, most, bad_replies, has_history, age, jitter } = attempts;
    let at_once = |most_bad| (bad_replies < most_bad).then_some(Duration::ZERO);
    let backoff = |retry_after| backoff(made, retry_after, jitter);
    let (kind, wait) = match fault {
        Fault::Blocked(_) => return Decision::Snooze(recheck(age)),
        Fault::Forbidden(_) => return Decision::Retry(recheck(age).max(AFTER_FORBIDDEN)),
        Fault::KeyExpired(_) => return Decision::Retry(Duration::ZERO),
        // Starting over from the cache builds a new request, which asks for no log-probabilities.
        Fault::NoLogprobs(_) => return Decision::Redirect(Redirect::Cache),
        Fault::Rejected(_) => return fail(CauseKind::JudgeRejected),
        Fault::Refused(_) => return fail(CauseKind::InvalidVerdict),
        Fault::Unexplained(_) => (CauseKind::JudgeRejected, Some(backoff(None))),
        Fault::CutOff(_) => (CauseKind::InvalidVerdict, at_once(2)),
        Fault::Malformed(_) => (CauseKind::InvalidVerdict, at_once(3)),
        // The ledger keeps the rest of a longer wait, where `juror judge resume` can end it.
        Fault::RateLimited { retry_after, .. } => {
            (CauseKind::JudgeUnavailable, Some(backoff(*retry_after).min(LONGEST_BACKOFF)))
        }
        Fault::Unavailable { retry_after, .. } => {
            (CauseKind::JudgeUnavailable, Some(backoff(*retry_after)))
        }
    };
    match wait {
        Some(wait) if made < most => Decision::Retry(wait),
        _ => Decision::DeadLetter(Ending { kind, is_own: wait.is_some() && has_history }),
    }
}

fn after_denial(denied: &Denied, attempts: &Attempts, policy: &Policy) -> Decision {
    let recheck = recheck(attempts.age);
    match denied {
        Denied::NoBudget { fit: Fit::AfterSettling, .. }
        | Denied::Blocked { .. }
        | Denied::NoBatches { .. }
        | Denied::AskedElsewhere
        | Denied::Busy(Duration::ZERO) => Decision::Snooze(recheck),
        Denied::NoBudget { budget, fit, resets_in, .. } => {
            if !policy.defers || budget.when_exhausted == WhenExhausted::Skip || *fit == Fit::Never
            {
                fail(CauseKind::BudgetExhausted)
            } else if attempts.age >= budget.longest_deferral {
                Decision::Fail(Ending { kind: CauseKind::BudgetExhausted, is_own: true })
            } else {
                Decision::Snooze(
                    recheck.max(SHORTEST_DEFERRAL).min(resets_in.unwrap_or(Duration::MAX)),
                )
            }
        }
        Denied::Redirected(to) => Decision::Redirect(*to),
        Denied::LowPriority(_) => fail(CauseKind::BudgetExhausted),
        Denied::Paused { paused, .. } => after_pause(paused, attempts, policy),
        Denied::Throttled { left, .. } if policy.is_queued() => {
            Decision::Snooze((*left + recheck.mul_f64(attempts.jitter)).min(LONGEST_BACKOFF))
        }
        Denied::Throttled { left, .. } => Decision::Retry(*left),
        Denied::Busy(wait) => Decision::Snooze(*wait),
        Denied::NotConfigured(_) => fail(CauseKind::NotConfigured),
        Denied::Stopping | Denied::Crowded(_) | Denied::Overdue => Decision::Snooze(Duration::ZERO),
        Denied::Store(_) => Decision::Snooze(STORE_WAIT),
    }
}

/// A judge is paused after an outage, or is blocked, as when its key is refused. An outage is worth
/// waiting out in the process, while a block needs a person.
fn after_pause(paused: &Paused, attempts: &Attempts, policy: &Policy) -> Decision {
    match (policy.waits, paused.blocked) {
        (_, false) if policy.has_alternative => {
            Decision::Fail(Ending { kind: CauseKind::JudgeUnavailable, is_own: true })
        }
        // The call that paused the judge may have been another job's fault.
        (Waits::Briefly, true) if paused.silent_for < SECOND_CHANCE => {
            Decision::Retry(AFTER_FORBIDDEN / 6)
        }
        (Waits::InBroker, _) | (_, true) => Decision::Snooze(recheck(attempts.age)),
        _ if paused.silent_for >= LONGEST_SILENCE => fail(CauseKind::JudgeUnavailable),
        _ => {
            let poll = Duration::from_millis(50 + (200.0 * attempts.jitter) as u64);
            Decision::Retry(paused.next_probe_in.min(Duration::from_secs(1)) + poll)
        }
    }
}

fn fail(kind: CauseKind) -> Decision {
    Decision::Fail(Ending { kind, is_own: false })
}

/// How long a job waits before it tries again. An older job waits longer, so that a long outage
/// causes few deliveries.
fn recheck(age: Duration) -> Duration {
    (age / 4).clamp(Duration::from_secs(1), LONGEST_BACKOFF)
}

/// Exponential backoff from one second, shortened by up to half by `jitter`, which is from 0 to 1.
/// A `Retry-After` is a floor, with the jitter above it, so that the jobs that got it do not all
/// return together.
fn backoff(attempts: u32, retry_after: Option<Duration>, jitter: f64) -> Duration {
    let doubled = Duration::from_secs(1 << attempts.saturating_sub(1).min(6)).min(LONGEST_BACKOFF);
    match retry_after {
        Some(floor) => floor + doubled.mul_f64(0.05 + jitter / 4.0),
        None => doubled.mul_f64(1.0 - jitter / 2.0),
    }
}

impl fmt::Display for CallFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denied) => denied.fmt(f),
            Self::Fault(
                fault @ (Fault::Blocked(_) | Fault::Forbidden(_) | Fault::KeyExpired(_)),
            ) => {
                write!(f, "the judge cannot be used: {fault}")
            }
            Self::Fault(fault) => fault.fmt(f),
        }
    }
}
