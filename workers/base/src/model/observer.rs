//! How a use case reports notes and progress, without knowing whether a terminal or a request
//! waits.

use std::io;

use tokio_util::sync::CancellationToken;

/// Whoever waits for a piece of work: a person at a terminal, or the client of a request.
pub trait Observer: Send + Sync {
    /// Passes on something that should be known now, and not only from the final report.
    fn note(&self, message: &str);

    /// Starts to show the progress of long work, which has `total` steps if that is known.
    fn begin(&self, total: Option<u64>);

    /// Adds `steps` to the progress. `so_far` describes the work, and is called only if it is
    /// shown.
    fn advance(&self, steps: u64, so_far: &dyn Fn() -> String);

    /// Stops showing progress.
    fn end(&self);

    /// Returns a token that is cancelled when the observer asks to stop. Once it has been asked
    /// for, Ctrl-C no longer ends the process at once, so that calls in flight can finish.
    fn stop_token(&self) -> io::Result<CancellationToken>;
}

/// The observer of work that has no terminal, such as a request. It logs notes and shows no
/// progress.
pub struct Log;

impl Observer for Log {
    fn note(&self, message: &str) {
        tracing::debug!("{message}");
    }

    fn begin(&self, _: Option<u64>) {}

    fn advance(&self, _: u64, _: &dyn Fn() -> String) {}

    fn end(&self) {}

    fn stop_token(&self) -> io::Result<CancellationToken> {
        Ok(CancellationToken::new())
    }
}
