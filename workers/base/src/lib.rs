//! What every other part of a worker builds on: the shared types, the config and the metrics.

pub mod config;
pub mod metrics;
pub mod model;
