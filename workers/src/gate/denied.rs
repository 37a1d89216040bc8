//! Why the gate made no call.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use juror_core::{Amount, Budget, Fit};

use super::Paused;
use crate::store::{Claim, NoRoom, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    /// The config lacks the judge's key, or a budget for the call.
    #[error("{0}")]
    NotConfigured(String),
    #[error("{}", no_room(.budget, *.fit, .worst_case))]
    NoBudget { budget: Box<Budget>, fit: Fit, worst_case: Amount, resets_at: Option<Timestamp> },
    #[error("the judge `{judge}` is halted: {reason}; then run `juror judge resume {judge}`")]
    Halted { judge: Arc<str>, reason: String },
    #[error("the judge `{judge}` is paused: {}", .paused.reason)]
    Paused { judge: Arc<str>, paused: Paused },
    /// The call's turn is too far off, and at least this far.
    #[error("the judge's rate limits leave no room yet")]
    Busy(Duration),
    #[error("it was asked to stop")]
    Stopping,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Denied {
    pub(super) fn by_ledger(no_room: NoRoom, claim: &Claim) -> Self {
        match no_room {
            NoRoom::Halted(reason) => Self::Halted { judge: claim.judge.clone(), reason },
            NoRoom::Budget { budget, fit, resets_at } => Self::NoBudget {
                budget: budget.into(),
                fit,
                worst_case: claim.worst_case,
                resets_at,
            },
        }
    }
}

fn no_room(budget: &Budget, fit: Fit, worst_case: &Amount) -> String {
    let state = if fit == Fit::Never { "is too small" } else { "has too little left" };
    format!(
        "the budget `{}` ({}) {state} for a call that could take {} and {} tokens",
        budget.name, budget.cap, worst_case.usd, worst_case.tokens
    )
}
