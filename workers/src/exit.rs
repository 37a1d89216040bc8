//! Exit statuses, and the signals that ask for an exit.

use std::{fmt, io, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    /// A check said no.
    Refused = 1,
    /// Bad usage, config or input file.
    BadInput = 2,
    /// Some work could not be done.
    Incomplete = 3,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

/// An error that the user must mend, and that ends the command with status 2.
pub fn bad_input(message: impl fmt::Display) -> anyhow::Error {
    BadInput(message.to_string()).into()
}

pub fn is_bad_input(error: &anyhow::Error) -> bool {
    error.is::<BadInput>()
}

/// For a command that only lists: a reader that leaves, as `| head` does, has all that it wanted.
pub fn done_if_unread(error: anyhow::Error) -> anyhow::Result<Exit> {
    let kind = error.downcast_ref().map(io::Error::kind);
    if kind == Some(io::ErrorKind::BrokenPipe) { Ok(Exit::Done) } else { Err(error) }
}

pub fn report(outcome: anyhow::Result<Exit>) -> ExitCode {
    let exit = outcome.unwrap_or_else(|error| {
        terminal::note(format_args!("error: {error:#}"));
        if is_bad_input(&error) { Exit::BadInput } else { Exit::Incomplete }
    });
    ExitCode::from(exit as u8)
}

/// A token that SIGTERM or Ctrl-C cancels. A second signal ends the process at once.
pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
        signalled.cancel();
        tracing::info!("stopping once calls in flight finish; signal again to stop now");
        tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
        std::process::exit(Exit::Incomplete as i32);
    });
    Ok(stop)
}
