//! The queues that Juror has declared, as `forget` and retention need them to delete messages.

use strum::{EnumString, IntoStaticStr};

/// One of Juror's queues on the broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeclaredQueue {
    pub contents: Contents,
    /// The queue's full name, including the namespace.
    pub name: String,
}

/// What a queue holds. The order matters: the broker only ever moves a message to a queue of a
/// later kind, so reading the queues in this order cannot miss a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Contents {
    /// Jobs that wait for a delay to end.
    WaitingJobs,
    /// Jobs that a worker has handed back, or that have ended a wait.
    ReturnedJobs,
    Jobs,
    /// Jobs that were given up on.
    DeadLetters,
    /// Results in the order in which they were published.
    Results,
    SetAsideResults,
    /// Results for a sink, which may include older ones that were set aside.
    SinkResults,
    Alarms,
}
