use juror_core::{Amount, Budget, Cap, Period};

use super::*;

const FIRST: Attempts = Attempts {
    made: 1,
    most: 5,
    bad_replies: 0,
    has_history: false,
    age: Duration::ZERO,
    jitter: 0.0,
};
const LAST: Attempts = Attempts { made: 5, ..FIRST };

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn aged(age: u64) -> Attempts {
    Attempts { age: seconds(age), ..FIRST }
}

/// Checks a table whose rows each give the expected decisions for a live job, a shadow job, a job
/// from a file and a test, in that order. The numbers are waits in seconds.
fn check<const N: usize>(rows: [(CallFailure, Attempts, &str); N]) {
    let short = |decision| match decision {
        Decision::Retry(after) => format!("retry {}", after.as_secs_f64()),
        Decision::Snooze(after) => format!("snooze {}", after.as_secs_f64()),
        Decision::Redirect(to) => format!("{to:?}"),
        Decision::Fail(it) => if it.is_own { "fail own" } else { "fail" }.to_owned(),
        Decision::DeadLetter(it) => if it.is_own { "dead own" } else { "dead" }.to_owned(),
    };
    for (row, (failure, attempts, expected)) in rows.into_iter().enumerate() {
        let policies = [Policy::LIVE, Policy::SHADOW, Policy::FILE, Policy::TEST];
        let decided = policies.map(|policy| short(decide(&failure, &attempts, &policy)));
        assert_eq!(decided.join(", "), expected, "row {row}: {failure}");
    }
}

fn fault(kind: fn(String) -> Fault) -> CallFailure {
    CallFailure::Fault(kind(String::new()))
}

fn unavailable(retry_after: Option<u64>) -> CallFailure {
    CallFailure::Fault(Fault::Unavailable {
        message: String::new(),
        retry_after: retry_after.map(seconds),
    })
}

fn no_budget(when_exhausted: WhenExhausted, fit: Fit, resets_in: Option<u64>) -> CallFailure {
    let budget = Budget { when_exhausted, ..Budget::new("daily", Cap::default(), Period::Day) };
    let (worst_case, resets_in) = (Amount::default(), resets_in.map(seconds));
    CallFailure::Denied(Denied::NoBudget { budget: budget.into(), fit, worst_case, resets_in })
}

fn paused(blocked: bool, silent_for: u64) -> CallFailure {
    let (silent_for, next_probe_in) = (seconds(silent_for), seconds(8));
    let paused = Paused { reason: String::new(), blocked, silent_for, next_probe_in };
    CallFailure::Denied(Denied::Paused { judge: "j".into(), paused })
}

#[test]
#[rustfmt::skip]
fn what_follows_each_fault() {
    let bad = |bad_replies| Attempts { bad_replies, ..FIRST };
    let returned = Attempts { has_history: true, ..LAST };
    let limited = |message| Fault::RateLimited { message, retry_after: Some(seconds(600)) };
    check([
        (unavailable(None),         FIRST,    "snooze 1, snooze 1, retry 1, retry 1"),
        (unavailable(Some(600)),    FIRST,    "snooze 600.05, snooze 600.05, retry 600.05, snooze 600.05"),
        (unavailable(None),         LAST,     "dead, fail own, fail, fail"),
        (unavailable(None),         returned, "dead own, fail own, fail own, fail own"),
        (fault(limited),            FIRST,    "snooze 60, snooze 60, retry 60, retry 60"),
        (fault(Fault::Malformed),   bad(2),   "retry 0, retry 0, retry 0, retry 0"),
        (fault(Fault::Malformed),   bad(3),   "dead, fail own, fail, fail"),
        (fault(Fault::CutOff),      bad(1),   "retry 0, retry 0, retry 0, retry 0"),
        (fault(Fault::CutOff),      Attempts { bad_replies: 2, ..returned }, "dead, fail own, fail, fail"),
        (fault(Fault::Refused),     FIRST,    "fail, fail own, fail, fail"),
        (fault(Fault::Rejected),    FIRST,    "fail, fail own, fail, fail"),
        (fault(Fault::Unexplained), FIRST,    "snooze 1, snooze 1, retry 1, retry 1"),
        (fault(Fault::Unexplained), LAST,     "dead, fail own, fail, fail"),
        (fault(Fault::Blocked),     LAST,     "snooze 1, snooze 1, snooze 1, snooze 1"),
        (fault(Fault::Blocked),     aged(80), "snooze 20, snooze 20, snooze 20, snooze 20"),
        (fault(Fault::Forbidden),   LAST,     "snooze 1.5, snooze 1.5, retry 1.5, retry 1.5"),
        (fault(Fault::KeyExpired),  LAST,     "retry 0, retry 0, retry 0, retry 0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_follows_each_denial() {
    use {CallFailure::Denied as No, Fit::*, WhenExhausted::*};
    let throttled = |left| No(Denied::Throttled { judge: "j".into(), left: seconds(left) });
    let unlucky = Attempts { jitter: 1.0, ..aged(8) };
    check([
        (no_budget(Skip, NextWindow, None),     FIRST,           "fail, fail own, fail, fail"),
        (no_budget(Skip, AfterSettling, None),  FIRST,           "snooze 1, snooze 1, snooze 1, snooze 1"),
        (no_budget(Defer, NextWindow, None),    FIRST,           "snooze 10, fail own, fail, fail"),
        (no_budget(Defer, NextWindow, Some(3)), FIRST,           "snooze 3, fail own, fail, fail"),
        (no_budget(Defer, NextWindow, None),    aged(3600),      "snooze 60, fail own, fail, fail"),
        (no_budget(Defer, NextWindow, None),    aged(48 * 3600), "fail own, fail own, fail, fail"),
        (no_budget(Defer, Never, None),         FIRST,           "fail, fail own, fail, fail"),
        (No(Denied::LowPriority("b".into())),   FIRST,           "fail, fail own, fail, fail"),
        (No(Denied::NotConfigured("".into())),  FIRST,           "fail, fail own, fail, fail"),
        (paused(false, 0),                      unlucky,         "snooze 2, snooze 2, retry 1.25, retry 1.25"),
        (paused(false, 0),    Attempts { jitter: 0.5, ..FIRST }, "snooze 1, snooze 1, retry 1.15, retry 1.15"),
        (paused(false, 30),                     FIRST,           "snooze 1, snooze 1, fail, fail"),
        (paused(true, 3),                       FIRST,           "snooze 1, snooze 1, snooze 1, retry 0.25"),
        (paused(true, 4),                       FIRST,           "snooze 1, snooze 1, snooze 1, snooze 1"),
        (throttled(5),                          unlucky,         "snooze 7, snooze 7, retry 5, retry 5"),
        (throttled(90),                         FIRST,           "snooze 60, snooze 60, retry 90, snooze 90"),
        (No(Denied::Busy(seconds(0))),          FIRST,           "snooze 1, snooze 1, snooze 1, snooze 1"),
        (No(Denied::Busy(seconds(9))),          FIRST,           "snooze 9, snooze 9, snooze 9, snooze 9"),
        (No(Denied::Stopping),                  FIRST,           "snooze 0, snooze 0, snooze 0, snooze 0"),
        (No(Denied::Crowded(juror_base::model::JudgeQueue::all("j").next().unwrap())), FIRST, "snooze 0, snooze 0, snooze 0, snooze 0"),
        (No(Denied::Overdue),                   FIRST,           "snooze 0, snooze 0, snooze 0, snooze 0"),
    ]);
}

#[test]
fn a_call_with_an_alternative_gives_up_at_once_on_an_outage_and_waits_for_a_block() {
    let policy = Policy { has_alternative: true, ..Policy::LIVE };
    let gives_up = Decision::Fail(Ending { kind: CauseKind::JudgeUnavailable, is_own: true });
    assert_eq!(decide(&paused(false, 0), &FIRST, &policy), gives_up);
    assert_eq!(decide(&paused(true, 0), &FIRST, &policy), Decision::Snooze(seconds(1)));
}

#[test]
fn a_failure_says_when_the_judges_setup_is_to_blame() {
    let message =
        |kind: fn(String) -> Fault| CallFailure::Fault(kind("HTTP 401".into())).to_string();
    assert_eq!(message(Fault::Blocked), "the judge cannot be used: HTTP 401");
    assert!(!message(Fault::Rejected).contains("cannot be used"));
}

#[test]
fn an_ending_names_its_cause() {
    for (failure, kind) in [
        (unavailable(None), CauseKind::JudgeUnavailable),
        (paused(false, 30), CauseKind::JudgeUnavailable),
        (fault(Fault::Malformed), CauseKind::InvalidVerdict),
        (fault(Fault::Refused), CauseKind::InvalidVerdict),
        (fault(Fault::Rejected), CauseKind::JudgeRejected),
        (fault(Fault::Unexplained), CauseKind::JudgeRejected),
        (no_budget(WhenExhausted::Defer, Fit::NextWindow, None), CauseKind::BudgetExhausted),
        (CallFailure::Denied(Denied::NotConfigured(String::new())), CauseKind::NotConfigured),
    ] {
        assert_eq!(decide(&failure, &LAST, &Policy::FILE), fail(kind), "{failure}");
    }
}

#[test]
fn backoff_doubles_with_jitter_and_never_undercuts_retry_after() {
    let range =
        |attempts, hint| [1.0, 0.0].map(|chance| backoff(attempts, hint, chance).as_secs_f64());
    assert_eq!(range(1, None), [0.5, 1.0]);
    assert_eq!(range(3, None), [2.0, 4.0]);
    assert_eq!(range(100, None), [30.0, 60.0]);
    assert_eq!(range(1, Some(Duration::from_secs(600))), [600.3, 600.05]);
}
