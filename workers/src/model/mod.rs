//! What every other folder shares: errors, what a job has been through, and how it is treated.

mod alarm;
mod backoff;
mod error;
mod facts;
mod job_state;
mod label;
pub mod models;
mod observer;
mod policy;
mod readiness;
mod result_view;
mod split_budget;
mod text;
mod time;
mod vitals;

pub use self::{
    alarm::{Alarm, AlarmKind, Evidence, Notice, SampleLink},
    backoff::doubling,
    error::{Error, ErrorKind, Result, is_invalid},
    facts::{Facts, tag_keys},
    job_state::{JobState, Queue, Tries},
    label::{Grade, Label, LabelValue},
    observer::{Log, Observer},
    policy::{Origin, Policy, Priority, Waits},
    readiness::Readiness,
    result_view::ResultView,
    split_budget::SplitBudget,
    text::{counted, harmless, pair},
    time::moment,
    vitals::Vitals,
};

/// Compiling and applying a JSON Schema recurses as deep as the schema nests.
pub const STACK_BYTES: usize = 64 << 20;
