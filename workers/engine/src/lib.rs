//! Turns a job into a result, by asking judges under a budget.
//!
//! Start reading at [`pipeline`], which is the path of one job. It finds the job's rubric in the
//! [`catalog`], and each of its calls passes [`admission`] before it reaches a [`judge`]. A
//! [`run`] sends many jobs through a pipeline, for the commands that score without a queue.

pub mod admission;
pub mod catalog;
pub mod judge;
pub mod pipeline;
pub mod run;
