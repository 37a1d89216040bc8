//! Why a use case failed, in a form that an exit status or an HTTP status follows from.

use std::{fmt::Display, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request, the config or a file is wrong.
    Invalid,
    /// It names something that does not exist.
    NotFound,
    /// It does not fit the state that things are in now.
    Conflict,
    /// A server failed, or the work was stopped. The same request may succeed later.
    Unavailable,
}

impl Error {
    pub fn invalid(message: impl Display) -> Self {
        Self { kind: ErrorKind::Invalid, message: message.to_string() }
    }

    pub fn not_found(message: impl Display) -> Self {
        Self { kind: ErrorKind::NotFound, message: message.to_string() }
    }

    pub fn conflict(message: impl Display) -> Self {
        Self { kind: ErrorKind::Conflict, message: message.to_string() }
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self { kind: ErrorKind::Unavailable, message: message.to_string() }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `context` in front of the message.
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

/// Connections report with `anyhow`, and put an [`Error`] inside where no retry can help.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let kind = error.downcast_ref().map_or(ErrorKind::Unavailable, Self::kind);
        Self { kind, message: format!("{error:#}") }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::unavailable(error)
    }
}

/// Whether the user must mend something, so that trying again is of no use.
pub fn is_invalid(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &Error| error.kind == ErrorKind::Invalid)
}
