//! Why a use case failed, in a form that an exit status or an HTTP status follows from.

use std::{fmt::Display, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to show to the user. Its message says what went wrong, and where possible what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    cause: Option<ErrorCause>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request, the config or a file is wrong.
    Invalid,
    /// The request names something that does not exist.
    NotFound,
    /// The request does not fit the present state of things.
    Conflict,
    /// A server failed, or the work was stopped. The same request may succeed later.
    Unavailable,
}

/// What exactly went wrong, for the failures that `juror doctor` has advice for. Code that needs to
/// tell errors apart matches on this and never on a message, so any message can be reworded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCause {
    /// A newer release has upgraded the store.
    NewerStore,
    /// The database has another program's tables, or the wrong encoding.
    UnfitDatabase,
    /// The database's user lacks a right on a table.
    MissingRight,
    /// The store is in PostgreSQL, and could not be opened.
    PostgresUnreachable,
    StoreFailed,
    UnknownRubric,
    /// A rubric names a judge that the config lacks.
    UnknownJudge,
    /// No budget covers a call.
    NoBudget,
    BudgetExhausted,
    /// A judge's `headers` cannot be sent.
    BadHeader,
    /// The environment lacks a judge's key, or the value of one of its headers.
    MissingKey,
    KeyCommandFailed,
    JudgeHalted,
    JudgePaused,
    /// The connection to a judge failed or broke.
    NoConnection,
    Timeout,
    /// A judge's server answered with this status. After a success, its body was of no use.
    HttpStatus(u16),
    /// A judge's reply is not in the form of the API that the config names.
    WrongApi,
    /// A judge's reply has no count of tokens.
    NoUsage,
}

impl Error {
    pub fn invalid(message: impl Display) -> Self {
        Self { kind: ErrorKind::Invalid, cause: None, message: message.to_string() }
    }

    pub fn not_found(message: impl Display) -> Self {
        Self { kind: ErrorKind::NotFound, cause: None, message: message.to_string() }
    }

    pub fn conflict(message: impl Display) -> Self {
        Self { kind: ErrorKind::Conflict, cause: None, message: message.to_string() }
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self { kind: ErrorKind::Unavailable, cause: None, message: message.to_string() }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn cause(&self) -> Option<ErrorCause> {
        self.cause
    }

    /// Sets the typed cause, unless the error has one already.
    pub fn caused_by(self, cause: impl Into<Option<ErrorCause>>) -> Self {
        Self { cause: self.cause.or(cause.into()), ..self }
    }

    /// Puts `context` in front of the message.
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

/// Code that connects to a server reports with `anyhow`, and puts an [`Error`] inside where no
/// retry can help. Any other failure of such code counts as `Unavailable`.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let kind = error.downcast_ref().map_or(ErrorKind::Unavailable, Self::kind);
        let cause = error.downcast_ref().and_then(Self::cause);
        Self { kind, cause, message: format!("{error:#}") }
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
