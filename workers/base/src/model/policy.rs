//! How a job is treated, which follows from where it came from. The pipeline reads only the
//! [`Policy`] and never the [`Origin`], so all the differences between origins are listed here.

use juror_core::{Lane, sampling::Inclusion};

use super::JobState;

/// Where a pipeline's jobs come from. See [`Policy::afresh`] for the fields of that name.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// The broker's queues, which a worker serves.
    Queue,
    /// A file, or samples from the store that are scored again.
    File { priority: Priority, afresh: Option<u64> },
    /// A suite's cases or a rubric's examples, which are not traffic and get no stored result.
    Test { afresh: Option<u64> },
    /// Stored samples on which a wording is tried or probed. They get no stored result.
    Trial { afresh: Option<u64> },
    /// Samples on which judges are compared. They get no result, but their calls may go in batches.
    Tuning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Priority {
    #[default]
    Normal,
    /// The job's calls leave the last part of a shared budget to live traffic.
    Low,
    /// Only a rule's `always` brought the job in. Its calls leave the last half of a customer's
    /// budget to the random sample.
    BeyondTheDraw,
}

/// Where a job waits before it tries again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waits {
    /// The job goes back to the broker, which delivers it again later.
    InBroker,
    /// The job sleeps in its process, for as long as the judge asks.
    InProcess,
    /// The job sleeps in its process, but gives up on a long wait, since a person or CI is waiting.
    Briefly,
}

/// The choices that the pipeline and admission make differently for different jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// The lane in which budgets count the job's calls.
    pub lane: Lane,
    /// The lane of the job's result. It differs from `lane` when, say, a command retries a live
    /// job.
    pub result_lane: Lane,
    pub priority: Priority,
    pub waits: Waits,
    /// Whether rules and paced budgets may leave the job out.
    pub samples: bool,
    /// Whether the job waits for the next window of a spent budget that is set to defer.
    pub defers: bool,
    /// Whether the job's result is stored.
    pub stores: bool,
    /// Whether a bare rubric name means the version that the rollout gives this job.
    pub follows_rollout: bool,
    /// Whether a job that is unreadable or out of attempts goes to the dead queue.
    pub dead_letters: bool,
    /// Whether the job uses only the capacity that other jobs leave. It is dropped rather than
    /// delay them, and its failures do not pause the judge for them.
    pub is_best_effort: bool,
    /// Whether the job's calls go in batches, where the judge has them.
    pub batches: bool,
    /// Whether the job is judged only for its rule's `always`. Such jobs get half of a budget at most.
    pub is_beyond_the_draw: bool,
    /// Whether a call ends at once if its judge has an outage, since another judge can serve.
    pub has_alternative: bool,
    /// If this is set, no cached verdict is used. The number is random, and goes into the result's
    /// id, so that the new result is stored beside the earlier ones.
    pub afresh: Option<u64>,
}

impl Policy {
    pub const LIVE: Self = Self {
        lane: Lane::Live,
        result_lane: Lane::Live,
        priority: Priority::Normal,
        waits: Waits::InBroker,
        samples: true,
        defers: true,
        stores: true,
        follows_rollout: true,
        dead_letters: true,
        is_best_effort: false,
        batches: true,
        is_beyond_the_draw: false,
        has_alternative: false,
        afresh: None,
    };
    pub const SHADOW: Self = Self {
        priority: Priority::Low,
        is_best_effort: true,
        ..Self::LIVE.outside_live_traffic(Lane::Shadow)
    };
    pub const FILE: Self =
        Self { waits: Waits::InProcess, ..Self::LIVE.outside_live_traffic(Lane::Offline) };
    pub const TEST: Self =
        Self { waits: Waits::Briefly, stores: false, batches: false, ..Self::FILE };

    /// The policy for a stored sample that is put to its judge again, to check the judge for drift.
    /// The budgets of live traffic pay for it.
    pub const RECHECK: Self =
        Self { lane: Lane::Live, priority: Priority::Low, afresh: Some(0), ..Self::TEST };

    pub fn of(origin: Origin, state: &JobState) -> Self {
        let policy = match origin {
            Origin::Queue if state.in_shadow => Self::SHADOW,
            Origin::Queue => Self::LIVE,
            Origin::File { priority, afresh } => Self { priority, afresh, ..Self::FILE },
            Origin::Test { afresh } => Self { afresh, ..Self::TEST },
            Origin::Trial { afresh } => Self { afresh, priority: Priority::Low, ..Self::TEST },
            Origin::Tuning => Self { stores: false, ..Self::FILE },
        };
        // Such jobs do not wait for the next window, where a flood of them would use its share too.
        let is_beyond_the_draw = policy.samples
            && matches!(state.inclusion, Some(Inclusion::Added | Inclusion::AddedLate));
        Self {
            result_lane: state.replaces_in.unwrap_or(policy.lane),
            is_beyond_the_draw,
            priority: if is_beyond_the_draw { Priority::BeyondTheDraw } else { policy.priority },
            defers: policy.defers && !is_beyond_the_draw,
            ..policy
        }
    }

    /// Whether the job came from the broker, and so can be handed back to it.
    pub fn is_queued(&self) -> bool {
        self.waits == Waits::InBroker
    }

    /// Moves the policy to another lane, and turns off all that applies only to live traffic.
    const fn outside_live_traffic(self, lane: Lane) -> Self {
        Self {
            lane,
            result_lane: lane,
            samples: false,
            defers: false,
            follows_rollout: false,
            dead_letters: false,
            ..self
        }
    }
}
