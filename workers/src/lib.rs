//! The `juror` command: its use cases, servers, workers and background tasks. The path that a job
//! takes is in `juror_engine`.

mod app;
mod background;
mod broker;
mod cli;
mod http;
mod worker;

pub use self::cli::run;
