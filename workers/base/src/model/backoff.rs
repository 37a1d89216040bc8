//! The backoff for reconnecting to a server, which retries for as long as the server is down.

use std::time::Duration;

use backon::ExponentialBuilder;

/// An exponential backoff whose delay doubles from `first` up to `longest`, and that never gives
/// up.
pub const fn doubling(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}
