//! Who may send traffic, and who may read samples.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use juror_core::{Digest, Hasher};

#[derive(Clone, Copy)]
pub(super) struct Access {
    /// Comparing digests takes no longer for a nearer guess.
    token: Option<Digest>,
    on_loopback: bool,
}

fn digest(token: &[u8]) -> Digest {
    Hasher::new("token").part(token).finish()
}

impl Access {
    pub(super) fn new(token: Option<&str>, on_loopback: bool) -> Self {
        Self { token: token.map(|token| digest(token.as_bytes())), on_loopback }
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && Some(digest(token.trim_ascii())) == self.token
        })
    }

    /// A web page can make a browser call loopback, but not without its origin or its own host name.
    fn is_local(&self, headers: &HeaderMap) -> bool {
        let host = headers
            .get(header::HOST)
            .and_then(|host| url::Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
        let is_ours = host.is_none_or(|url| url.domain().is_none_or(|name| name == "localhost"));
        self.on_loopback && is_ours && !headers.contains_key(header::ORIGIN)
    }

    pub(super) fn is_trusted(&self, headers: &HeaderMap) -> bool {
        if self.token.is_some() { self.has_token(headers) } else { self.is_local(headers) }
    }
}

pub(super) async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    if access.is_trusted(request.headers()) {
        return next.run(request).await;
    }
    let why = "send `Authorization: Bearer TOKEN`, with the server's JUROR_TOKEN\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], why).into_response()
}
