//! Why the gate made no call.

use std::{sync::Arc, time::Duration};

use juror_core::{Amount, Budget, Digest, Fit};

use super::Paused;
use crate::{
    model::SplitBudget,
    store::{BlockKind, Claim, JudgeBlock, LOW_PRIORITY_PERCENT, NoRoom, StoreError},
};

/// Where a question's answer is to be had instead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Redirect {
    /// From the call in a batch that has this key, once that has ended.
    Batch(Digest),
    /// An equal call has ended, and may have left a verdict.
    Cache,
    /// It is in no batch, and is not to join one.
    OrdinaryApi,
}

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
    /// The call's turn is too far off, and at least this far.
    #[error("the judge's rate limits leave no room yet")]
    Busy(Duration),
    #[error("the judge `{0}` has more jobs than it has calls in flight")]
    Crowded(Arc<str>),
    #[error("it was asked to stop")]
    Stopping,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Denied {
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

pub(super) fn stopped(judge: &str, block: &JudgeBlock) -> String {
    let (reason, name) = (&block.reason, block.judge().map(|name| format!(" {name}")));
    let resume = format!("`juror judge resume{}`", name.unwrap_or_default());
    match block.kind {
        BlockKind::Halt => format!("the judge `{judge}` is halted: {reason}; then run {resume}"),
        _ => format!("the judge `{judge}` is {reason}; {resume} ends that"),
    }
}

fn no_room(budget: &Budget, fit: Fit, worst_case: &Amount) -> String {
    let state = if fit == Fit::Never { "is too small" } else { "has too little left" };
    let untagged = SplitBudget::parts(&budget.name).1 == Some("");
    let whose = if untagged { ", for all jobs without its tag" } else { "" };
    format!(
        "the budget `{}` ({}{whose}) {state} for a call that could take {} and {} tokens",
        budget.name, budget.cap, worst_case.usd, worst_case.tokens
    )
}
