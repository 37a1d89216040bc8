//! How a job is treated, which follows from where it came from. Nothing else asks about its origin.

use juror_core::Lane;

use super::JobState;

/// Where a pipeline's jobs come from.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Queue,
    /// A file, or the store's own samples.
    File {
        priority: Priority,
        afresh: Option<u64>,
    },
    /// A suite's cases or a rubric's examples, which are no traffic.
    Test {
        afresh: Option<u64>,
    },
    /// Samples that judges are compared on. They get no result, and can wait for a batch.
    Tuning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Priority {
    #[default]
    Normal,
    /// Its calls leave the last of a shared budget to live traffic.
    Low,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waits {
    /// It goes back to the broker, which brings it again.
    InBroker,
    InProcess,
    /// In the process, and not for long: someone waits for the outcome.
    Briefly,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// The lane that budgets count its calls in.
    pub lane: Lane,
    /// The lane of its result.
    pub result_lane: Lane,
    pub priority: Priority,
    pub waits: Waits,
    /// Whether rules and paced budgets may leave it out.
    pub samples: bool,
    /// Whether it waits for a budget that defers.
    pub defers: bool,
    pub stores: bool,
    /// Whether a bare rubric name means what the rollout says.
    pub follows_rollout: bool,
    pub dead_letters: bool,
    /// Whether it takes only what other jobs leave. It is dropped sooner than that it holds one up,
    /// and its failures pause nothing for them.
    pub is_best_effort: bool,
    /// Whether its calls go in batches, where the judge has them.
    pub batches: bool,
    /// Whether a call ends at once if its judge has an outage, since another judge can serve.
    pub has_alternative: bool,
    /// With a value, no earlier verdict is used, and the value sets its result's id apart.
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
        has_alternative: false,
        afresh: None,
    };
    pub const SHADOW: Self =
        Self { priority: Priority::Low, is_best_effort: true, ..Self::LIVE.aside(Lane::Shadow) };
    pub const FILE: Self = Self { waits: Waits::InProcess, ..Self::LIVE.aside(Lane::Offline) };
    pub const TEST: Self =
        Self { waits: Waits::Briefly, stores: false, batches: false, ..Self::FILE };

    /// A stored sample that is put to its judge again. The budgets of live traffic pay.
    pub const RECHECK: Self =
        Self { lane: Lane::Live, priority: Priority::Low, afresh: Some(0), ..Self::TEST };

    pub fn of(origin: Origin, state: &JobState) -> Self {
        let policy = match origin {
            Origin::Queue if state.in_shadow => Self::SHADOW,
            Origin::Queue => Self::LIVE,
            Origin::File { priority, afresh } => Self { priority, afresh, ..Self::FILE },
            Origin::Test { afresh } => Self { afresh, ..Self::TEST },
            Origin::Tuning => Self { stores: false, ..Self::FILE },
        };
        Self { result_lane: state.replaces_in.unwrap_or(policy.lane), ..policy }
    }

    pub fn is_queued(&self) -> bool {
        self.waits == Waits::InBroker
    }

    /// For a job that is no live traffic.
    const fn aside(self, lane: Lane) -> Self {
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
