//! Whatever keeps a job from a score, for now or for good.

use std::time::Duration;

use juror_core::{Cause, CauseKind};

use crate::store::StoreError;

pub(super) const STORE_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(super) enum Setback {
    Final(Failure),
    Later { after: Duration, why: String },
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) cause: Cause,
    pub(super) raw_reply: Option<String>,
    /// Whether the job belongs in the dead queue.
    pub(super) dead: bool,
}

impl Setback {
    pub(super) fn of(kind: CauseKind) -> impl Fn(String) -> Self {
        move |message| kind.because(message).into()
    }
}

impl From<Cause> for Setback {
    fn from(cause: Cause) -> Self {
        Self::Final(Failure { cause, raw_reply: None, dead: false })
    }
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Self {
        Self::Later { after: STORE_WAIT, why: error.to_string() }
    }
}
