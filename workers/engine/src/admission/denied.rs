//! Why a call was not admitted.

use std::{sync::Arc, time::Duration};

use juror_base::model::{ErrorCause, JudgeQueue};
use juror_core::{Amount, Budget, Digest, Fit};
use juror_store::{BlockKind, Claim, JudgeBlock, LOW_PRIORITY_PERCENT, NoRoom, StoreError};

use super::Paused;

/// Where a job should get its answer, in place of the call that it asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Redirect {
    /// Wait for the batched call with this key to end.
    Batch(Digest),
    /// Look in the cache, since an equal call has ended and may have left a verdict.
    Cache,
    /// Make an ordinary call, since this one is in no batch and may not join one.
    OrdinaryApi,
}

/// Why no call was made. `decide` turns each into a retry, a wait or an ending.
#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("its answer is to be had in another way")]
    Redirected(Redirect),
    #[error("another worker is asking the judge the same")]
    AskedElsewhere,
    #[error("the judge `{judge}` takes no batches: {why}")]
    NoBatches { judge: Arc<str>, why: String },
    /// The config lacks the judge's key, or a budget for the call.
    #[error("{0}")]
    NotConfigured(String),
    #[error("{}", no_room(.budget, *.fit, .worst_case))]
    NoBudget { budget: Box<Budget>, fit: Fit, worst_case: Amount, resets_in: Option<Duration> },
    #[error("the budget `{0}` keeps what is left past {LOW_PRIORITY_PERCENT}% for live traffic")]
    LowPriority(String),
    #[error("{}", stopped(.judge, .block))]
    Blocked { judge: Arc<str>, block: JudgeBlock },
    #[error("the judge `{judge}` answered 429, and takes no calls for {left:.0?}")]
    Throttled { judge: Arc<str>, left: Duration },
    #[error("the judge `{judge}` is paused: {}", .paused.reason)]
    Paused { judge: Arc<str>, paused: Paused },
    /// The wait for the rate limit is too long. The job should stay away for at least this long.
    #[error("the judge's rate limits leave no room yet")]
    Busy(Duration),
    /// The job should wait in this queue, where it holds up no others.
    #[error("the judge `{}` has more jobs than it has calls in flight", .0.judge)]
    Crowded(JudgeQueue),
    #[error("it has been in a worker for as long as a job may stay")]
    Overdue,
    #[error("it was asked to stop")]
    Stopping,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Denied {
    /// The typed cause of a denial that a person must mend. A mere wait has none.
    pub(crate) fn cause(&self) -> Option<ErrorCause> {
        match self {
            Self::NoBudget { .. } | Self::LowPriority(_) => Some(ErrorCause::BudgetExhausted),
            Self::Blocked { block, .. } => match block.kind {
                BlockKind::Halt => Some(ErrorCause::JudgeHalted),
                BlockKind::Pause => Some(ErrorCause::JudgePaused),
                BlockKind::Throttle => None,
            },
            Self::Store(_) => Some(ErrorCause::StoreFailed),
            _ => None,
        }
    }

    /// The denial for a claim that the ledger refused.
    pub(super) fn by_ledger(no_room: NoRoom, claim: &Claim) -> Self {
        match no_room {
            NoRoom::AskedElsewhere => Self::AskedElsewhere,
            NoRoom::Blocked(block) => Self::Blocked { judge: claim.judge.clone(), block },
            NoRoom::Throttled(left) => Self::Throttled { judge: claim.judge.clone(), left },
            NoRoom::Budget { budget, fit, .. }
                if fit != Fit::AfterSettling && claim.is_low_priority_in(&budget) =>
            {
                Self::LowPriority(budget.name)
            }
            NoRoom::Budget { budget, fit, resets_in } => {
                Self::NoBudget { budget, fit, worst_case: claim.worst_case, resets_in }
            }
        }
    }
}

/// The message for a judge that is halted or paused, with the command that resumes it.
pub(super) fn stopped(judge: &str, block: &JudgeBlock) -> String {
    let reason = &block.reason;
    let name = block.judge().map(|name| format!(" {name}"));
    let resume = format!("`juror judge resume{}`", name.unwrap_or_default());
    match block.kind {
        BlockKind::Halt => format!("the judge `{judge}` is halted: {reason}; then run {resume}"),
        _ => format!("the judge `{judge}` is {reason}; {resume} ends that"),
    }
}

fn no_room(budget: &Budget, fit: Fit, worst_case: &Amount) -> String {
    let state = if fit == Fit::Never { "is too small" } else { "has too little left" };
    let untagged = Budget::value_of(&budget.name) == Some("");
    let whose = if untagged { ", for all jobs without its tag" } else { "" };
    format!(
        "the budget `{}` ({}{whose}) {state} for a call that could take {} and {} tokens",
        budget.name, budget.cap, worst_case.usd, worst_case.tokens
    )
}
