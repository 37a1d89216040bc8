//! Decides what to do with a delivery before it is parsed, since parsing it may be what crashes a
//! worker. A job that keeps coming back unacked is isolated step by step, and then ended.

use juror_base::model::{Policy, Queue};

/// A job becomes a suspect after this many unacked deliveries. One is not enough, because a crash
/// returns every job that the worker had.
const SUSPECT_AFTER: i64 = 3;
/// After this many unacked deliveries a suspect runs alone, so that it is not blamed for another
/// job's crash.
const ALONE_AFTER: i64 = 5;
/// After this many unacked deliveries a suspect ends as an error, without being scored.
const GUILTY_AFTER: i64 = 8;
/// After this many unacked deliveries, parsing must be what crashes, so the job goes to the dead
/// queue unparsed.
const UNREADABLE_AFTER: i64 = 10;

/// What a worker does with a delivery.
#[derive(Debug, PartialEq)]
pub(super) enum Handling {
    /// Score it beside other live jobs.
    Score,
    /// Score it, without waiting for a job that runs alone.
    ScoreBestEffort,
    /// Score it with no other live job running.
    ScoreAlone,
    /// End it as `worker_crashed`, with no other job running.
    GiveUp,
    MoveToSuspects,
    DeadLetterUnread,
    /// Ack it with no result. Only a shadow job is ever dropped.
    Drop,
}

/// Picks the handling for a job. `unacked` counts the job's deliveries that ended without an ack,
/// over all the queues that it has been in.
pub(super) fn triage(from: &Queue, unacked: i64, policy: Policy) -> Handling {
    match (from, unacked) {
        (_, SUSPECT_AFTER..) if policy.is_best_effort => Handling::Drop,
        _ if policy.is_best_effort => Handling::ScoreBestEffort,
        (Queue::Suspects, UNREADABLE_AFTER..) => Handling::DeadLetterUnread,
        (Queue::Suspects, GUILTY_AFTER..) => Handling::GiveUp,
        (Queue::Suspects, ALONE_AFTER..) => Handling::ScoreAlone,
        (Queue::Suspects, _) => Handling::Score,
        (_, SUSPECT_AFTER..) => Handling::MoveToSuspects,
        _ => Handling::Score,
    }
}

#[cfg(test)]
mod tests {
    use super::{Handling::*, *};

    #[test]
    fn a_job_that_keeps_coming_back_is_isolated_and_then_ended() {
        for (from, unacked, handling) in [
            (Queue::Shared, 2, Score),
            (Queue::Shared, 3, MoveToSuspects),
            (Queue::Shared, 19, MoveToSuspects),
            (Queue::Large, 2, Score),
            (Queue::Large, 3, MoveToSuspects),
            (Queue::Suspects, 4, Score),
            (Queue::Suspects, 5, ScoreAlone),
            (Queue::Suspects, 7, ScoreAlone),
            (Queue::Suspects, 8, GiveUp),
            (Queue::Suspects, 9, GiveUp),
            (Queue::Suspects, 10, DeadLetterUnread),
        ] {
            assert_eq!(triage(&from, unacked, Policy::LIVE), handling, "{from:?} {unacked}");
        }
    }

    #[test]
    fn shadow_work_is_dropped_and_never_takes_a_live_queue() {
        let shadow = |unacked| triage(&Queue::Shadow, unacked, Policy::SHADOW);
        assert_eq!([shadow(2), shadow(3)], [ScoreBestEffort, Drop]);
    }
}
