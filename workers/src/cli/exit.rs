//! Exit statuses, and the signals that ask for an exit.

use std::io::{self, Write};

use juror_base::model::{ErrorKind, Result, background};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::terminal;

/// The exit status of a command. Where several apply, the greatest is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    /// A check that the command was asked to make has failed.
    Refused = 1,
    /// The usage, the config or an input file is wrong.
    BadInput = 2,
    /// Some work could not be done.
    Incomplete = 3,
}

impl Exit {
    pub fn refused_if(refused: bool) -> Self {
        if refused { Self::Refused } else { Self::Done }
    }

    pub fn incomplete_if(incomplete: bool) -> Self {
        if incomplete { Self::Incomplete } else { Self::Done }
    }
}

/// Ends the process without running the C libraries' exit handlers. Other threads may still be
/// at work, and the allocator's handler takes away memory that they use.
pub fn end_process(exit: Exit) -> ! {
    // A reader that has closed the pipe needs none of what is left.
    let _ = io::stdout().flush();
    signal_hook::low_level::exit(exit as i32)
}

/// Prints the error of a command that failed, and returns the exit status for the outcome.
pub fn report(outcome: Result<Exit>) -> Exit {
    outcome.unwrap_or_else(|error| {
        terminal::note(format_args!("error: {error}"));
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Conflict => Exit::BadInput,
            ErrorKind::Unavailable => Exit::Incomplete,
        }
    })
}

/// Returns a token that SIGTERM or Ctrl-C cancels. A second signal ends the process at once.
pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let mut term = signal(SignalKind::terminate())?;
    let mut int = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    background::spawn("waiting for signals", async move {
        tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
        signalled.cancel();
        tracing::info!("stopping once calls in flight finish; signal again to stop now");
        tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
        // Standard output is not flushed, since a write that is blocked may hold its lock.
        signal_hook::low_level::exit(Exit::Incomplete as i32);
    });
    Ok(stop)
}
