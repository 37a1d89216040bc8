//! How long a job may wait for its call, and where it goes when it may wait no more.

use std::time::Instant;

use juror_base::model::{JobState, JudgeQueue, LONGEST_STAY, Queue};

use super::{
    Denied, Route,
    slots::{Caller, Crowded, Source},
};

/// The terms on which one call waits.
#[derive(Clone, Copy)]
pub struct Wait {
    pub(super) caller: Caller,
    /// When the call's job must go back to the broker.
    until: Option<Instant>,
    /// Whether the call is a probe, which uses the rejected call's slot and may go during a pause.
    pub(super) is_probe: bool,
}

impl Wait {
    /// The terms for a job, which depend on the queue that it came from.
    pub fn of(state: &JobState, route: &Route<'_>) -> Self {
        let source = match &state.queue {
            // A shadow job waits for a slot of its own, and is never sent to a judge's queue.
            _ if !route.policy.is_queued() || route.policy.is_best_effort => Source::Backlog,
            Queue::Judge(own) if own.judge != route.judge.name => Source::Shared,
            Queue::Judge(own) if !own.is_flood => Source::Judge,
            Queue::Shared | Queue::Large => Source::Shared,
            Queue::Judge(_) | Queue::Suspects | Queue::Shadow => Source::Backlog,
        };
        let caller = Caller { customer: route.customer, source, is_large: state.queue.is_large() };
        Self { caller, until: state.hand_back_at, is_probe: false }
    }

    pub(super) fn of_probe(route: &Route<'_>) -> Self {
        let until = route.policy.is_queued().then(|| Instant::now() + LONGEST_STAY);
        Self { caller: Caller::default(), until, is_probe: true }
    }

    /// Runs `waiting` for as long as the job may stay, and not at all once that time is over.
    pub(super) async fn in_time<T>(&self, waiting: impl Future<Output = T>) -> Result<T, Denied> {
        match self.until {
            None => Ok(waiting.await),
            Some(until) if until <= Instant::now() => Err(Denied::Overdue),
            Some(until) => {
                tokio::time::timeout_at(until.into(), waiting).await.map_err(|_| Denied::Overdue)
            }
        }
    }

    /// The denial that moves a job to the judge's own queue.
    pub(super) fn sent_away(&self, route: &Route<'_>, Crowded { is_flood }: Crowded) -> Denied {
        let judge = route.judge.name.clone();
        Denied::Crowded(JudgeQueue { judge, is_large: self.caller.is_large, is_flood })
    }

    /// Runs while a job waits for an equal one in this process. It completes once the job should
    /// wait in the broker instead, which for a file's job is never.
    pub async fn behind_equal_job(self, route: &Route<'_>) -> Denied {
        match self.in_time(route.state.limits.slots.follow(self.caller)).await {
            Ok(crowded) => self.sent_away(route, crowded),
            Err(overdue) => overdue,
        }
    }
}
