//! Waits for a server that is away, which go on for as long as it is.

use std::time::Duration;

use backon::ExponentialBuilder;

/// Waits that double from `first` to `longest`, without end.
pub const fn doubling(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}
