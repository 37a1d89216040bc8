//! Whoever waits for a piece of work: a person at a terminal, or the client of a request.

use std::io;

use tokio_util::sync::CancellationToken;

pub trait Observer: Send + Sync {
    /// Something to know now, and not only from the report.
    fn note(&self, message: &str);

    /// Long work begins. It has `total` steps, if that is known.
    fn begin(&self, total: Option<u64>);

    /// `so_far` sums the work up, and is run only if someone looks.
    fn advance(&self, steps: u64, so_far: &dyn Fn() -> String);

    fn end(&self);

    /// Cancelled when the observer asks to stop. Work that takes this lets its calls in flight finish.
    fn stop_token(&self) -> io::Result<CancellationToken>;
}

/// For work that has no terminal, such as a request.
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
