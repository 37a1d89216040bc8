//! Whatever keeps a job from a score, for now or for good.

use std::time::Duration;

use juror_base::model::{JobState, Queue};
use juror_core::{Cause, CauseKind};
use juror_store::StoreError;

use crate::admission::{Denied, Redirect};
use crate::catalog::LookupError;

/// How long a job waits after an error from the store.
pub const STORE_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(super) enum StepError {
    /// The job fails, and so does any equal job that was waiting for the same call.
    Final(Failure),
    /// The job fails because of its own attempts or waits, which an equal job has not had.
    RetriesExhausted(Failure),
    /// The job should come again after a wait.
    Snooze { after: Duration, why: String },
    /// The answer has to be got in another way, such as from a batch.
    Redirected(Redirect),
    /// The job ends as [`Outcome::Held`](super::Outcome::Held).
    Held,
}

/// What goes into the result of a job that ends without a score.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) cause: Cause,
    /// The judge's last reply, for whoever has to find out why it was of no use.
    pub(super) raw_reply: Option<String>,
    /// Whether the job belongs in the dead queue.
    pub(super) dead: bool,
}

impl Failure {
    pub(super) fn new(cause: Cause, dead: bool) -> Self {
        Self { cause, raw_reply: None, dead }
    }
}

impl StepError {
    /// Sends a job back to the broker when it may wait no longer for an equal job. If its judge is
    /// crowded, it goes to that judge's queue.
    pub(super) fn handed_back(denied: Denied, state: &mut JobState) -> Self {
        let why = denied.to_string();
        if let Denied::Crowded(queue) = denied {
            state.queue = Queue::Judge(queue);
        }
        Self::Snooze { after: Duration::ZERO, why }
    }

    /// Converts the error of a call for a job that only waited for that call.
    pub(super) fn second_hand(self) -> Self {
        match self {
            Self::RetriesExhausted(failure) => {
                Self::Snooze { after: Duration::ZERO, why: failure.cause.message }
            }
            shared => shared,
        }
    }

    /// The kind of the failure, or `None` if the job has not failed and only has to wait.
    pub(super) fn kind(&self) -> Option<CauseKind> {
        match self {
            Self::Final(failure) | Self::RetriesExhausted(failure) => Some(failure.cause.kind),
            Self::Snooze { .. } | Self::Redirected(_) | Self::Held => None,
        }
    }

    pub(super) fn into_message(self) -> String {
        match self {
            Self::Final(failure) | Self::RetriesExhausted(failure) => failure.cause.message,
            Self::Snooze { why, .. } => why,
            Self::Redirected(_) => "its answer is to be had in another way".to_owned(),
            Self::Held => "it was not drawn".to_owned(),
        }
    }

    /// Returns a function for `map_err` that makes a message into a failure of this kind.
    pub(super) fn of(kind: CauseKind) -> impl Fn(String) -> Self {
        move |message| kind.because(message).into()
    }
}

impl From<Cause> for StepError {
    fn from(cause: Cause) -> Self {
        Self::Final(Failure::new(cause, false))
    }
}

impl From<LookupError> for StepError {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Unknown(cause) => cause.into(),
            LookupError::Store(error) => error.into(),
        }
    }
}

impl From<StoreError> for StepError {
    fn from(error: StoreError) -> Self {
        Self::Snooze { after: STORE_WAIT, why: error.to_string() }
    }
}
