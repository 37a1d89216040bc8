//! What every other folder shares: errors, what a job has been through, and how it is treated.

mod backoff;
mod error;
mod job_state;
mod observer;
mod policy;
mod readiness;
mod text;

pub use self::{
    backoff::doubling,
    error::{Error, ErrorKind, Result, is_invalid},
    job_state::{JobState, Queue},
    observer::Observer,
    policy::{Origin, Policy, Priority, Waits},
    readiness::Readiness,
    text::{counted, harmless},
};

/// Compiling and applying a JSON Schema recurses as deep as the schema nests.
pub const STACK_BYTES: usize = 64 << 20;
