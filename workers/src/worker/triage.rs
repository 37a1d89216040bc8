//! What to do with a delivery before reading it, since reading may be what kills a worker.

use crate::model::{Policy, Queue};

/// A crash returns every job that the worker had. After this many, a job becomes a suspect.
const SUSPECT_AFTER: i64 = 3;
/// From here a suspect runs alone, so that no other job's crash is put down to it.
const ALONE_AFTER: i64 = 5;
/// A suspect that is returned this often ends as an error.
const GUILTY_AFTER: i64 = 8;
/// Even reading it may be what kills, so it goes to the dead queue unread.
const UNREADABLE_AFTER: i64 = 10;
#[derive(Debug, PartialEq)]
pub(super) enum Handling {
    /// Score it beside other live jobs.
    Score,
    /// Score it, without waiting for a job that runs alone.
    ScoreBestEffort,
    ScoreAlone,
    /// End it as `worker_crashed`, with no other job running.
    GiveUp,
    MoveToSuspects,
    MoveToLarge,
    DeadLetterUnread,
    Drop,
}

/// `unacked` counts its deliveries that ended without an ack, in every queue.
pub(super) fn triage(from: &Queue, unacked: i64, is_large: bool, policy: Policy) -> Handling {
    match (from, unacked) {
        (_, SUSPECT_AFTER..) if policy.is_best_effort => Handling::Drop,
        _ if policy.is_best_effort => Handling::ScoreBestEffort,
        (Queue::Suspects, UNREADABLE_AFTER..) => Handling::DeadLetterUnread,
        (Queue::Suspects, GUILTY_AFTER..) => Handling::GiveUp,
        (Queue::Suspects, ALONE_AFTER..) => Handling::ScoreAlone,
        (Queue::Suspects, _) => Handling::Score,
        (_, SUSPECT_AFTER..) => Handling::MoveToSuspects,
        _ if is_large && *from != Queue::Large => Handling::MoveToLarge,
        _ => Handling::Score,
    }
}

#[cfg(test)]
mod tests {
    use super::{Handling::*, *};

    #[test]
    fn a_job_that_keeps_coming_back_is_isolated_and_then_ended() {
        for (from, unacked, is_large, handling) in [
            (Queue::Shared, 2, false, Score),
            (Queue::Shared, 3, false, MoveToSuspects),
            (Queue::Shared, 19, false, MoveToSuspects),
            (Queue::Shared, 0, true, MoveToLarge),
            (Queue::Judge("j".into()), 0, true, MoveToLarge),
            (Queue::Large, 2, true, Score),
            (Queue::Large, 3, true, MoveToSuspects),
            (Queue::Suspects, 4, true, Score),
            (Queue::Suspects, 5, false, ScoreAlone),
            (Queue::Suspects, 7, false, ScoreAlone),
            (Queue::Suspects, 8, false, GiveUp),
            (Queue::Suspects, 9, false, GiveUp),
            (Queue::Suspects, 10, false, DeadLetterUnread),
        ] {
            assert_eq!(
                triage(&from, unacked, is_large, Policy::LIVE),
                handling,
                "{from:?} {unacked}"
            );
        }
    }

    #[test]
    fn shadow_work_is_dropped_and_never_takes_a_live_queue() {
        let shadow = |unacked| triage(&Queue::Shadow, unacked, true, Policy::SHADOW);
        assert_eq!([shadow(2), shadow(3)], [ScoreBestEffort, Drop]);
    }
}
