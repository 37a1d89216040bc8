//! The types that every other crate shares: errors, what a job has been through, and how it is
//! treated.

mod alarm;
pub mod background;
mod backoff;
mod declared_queue;
mod error;
mod facts;
mod job_keys;
mod job_state;
mod json_text;
mod judge_terms;
mod label;
pub mod memory;
pub mod models;
mod observer;
mod outside_score;
mod policy;
pub mod quotes;
mod readiness;
mod result_view;
mod review;
mod scorer;
mod text;
mod time;
mod vitals;

pub use self::{
    alarm::{Alarm, AlarmKind, Evidence, Notice, SampleLink},
    backoff::doubling,
    declared_queue::{Contents, DeclaredQueue},
    error::{Error, ErrorCause, ErrorKind, Result, is_invalid},
    facts::{Facts, kind_key, slice_keys, tag_keys},
    job_keys::{JobKeys, ShallowText},
    job_state::{JobState, JudgeQueue, LONGEST_STAY, Queue, Tries},
    json_text::JsonText,
    judge_terms::JudgeTerms,
    label::{Grade, Label, LabelValue},
    observer::{Log, Observer},
    outside_score::OutsideScore,
    policy::{Origin, Policy, Priority, Waits},
    readiness::Readiness,
    result_view::{EMPTY_OUTPUT, ResultView},
    review::{DrawnSample, Review, ReviewKind, ReviewerNames, Skip},
    scorer::Scorer,
    text::{counted, harmless, pair},
    time::moment,
    vitals::Vitals,
};

/// The size of a thread's stack. Compiling and applying a JSON Schema recurses as deep as the
/// schema nests.
pub const STACK_BYTES: usize = 64 << 20;
