//! The `juror` command. `pipeline` is the path of a job, and the place to start reading.

mod analysis;
mod app;
mod broker;
mod catalog;
mod cli;
mod config;
mod files;
mod gate;
mod http;
mod judge;
mod metrics;
mod model;
mod pipeline;
mod report;
mod store;
mod worker;

pub use self::cli::run;
