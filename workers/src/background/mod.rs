//! The work that `juror work` and `juror serve` do beside their jobs and requests.
//!
//! Each periodic [`Task`] has a name, an interval and a step function, and the [`Supervisor`] runs
//! them all. To add a task, write a function here that returns one, and list it in `cli/work.rs`
//! or `cli/serve.rs`.

pub mod alarms;
mod held_jobs;
pub mod idle_traces;
pub mod pages;
pub mod parked_jobs;
pub mod retention;
mod supervisor;
pub mod upkeep;

use std::sync::Arc;

use juror_store::Store;

pub use self::supervisor::Supervisor;
use self::supervisor::{Next, Stepped, Task};
use crate::worker::{Setup, Setups};

/// What the tasks that only a worker runs have to work with.
#[derive(Clone)]
pub struct WorkerContext {
    pub setups: Setups,
    pub store: Store,
}

impl WorkerContext {
    /// Returns the config and the pipeline that are in force. A reload replaces them.
    fn setup(&self) -> Arc<Setup> {
        self.setups.borrow().clone()
    }
}
