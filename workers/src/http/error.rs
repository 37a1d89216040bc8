//! A use case's error as an HTTP response.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use juror_base::model::{Error, ErrorKind};

/// What a route's handler returns.
pub(super) type Handled<T> = Result<T, HttpError>;

/// An [`Error`] whose kind sets the response's status.
pub(super) struct HttpError(Error);

impl<E: Into<Error>> From<E> for HttpError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

/// The body is the plain message, which the API then wraps in JSON and the pages in HTML.
impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let retry =
            (self.0.kind() == ErrorKind::Unavailable).then_some([(header::RETRY_AFTER, "2")]);
        (status, retry, self.0.to_string()).into_response()
    }
}
