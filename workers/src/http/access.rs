//! Who may send traffic, and who may read samples.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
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

    /// A browser gives it as a password, and then sends that with other sites' requests too. So that
    /// form is good for reading alone.
    fn has_token(&self, method: &Method, headers: &HeaderMap) -> bool {
        let given = || {
            let (scheme, value) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            match &*scheme.to_lowercase() {
                "bearer" => Some(digest(value.trim().as_bytes())),
                "basic" if method == Method::GET => {
                    let login = BASE64_STANDARD.decode(value.trim()).ok()?;
                    login.splitn(2, |byte| *byte == b':').nth(1).map(digest)
                }
                _ => None,
            }
        };
        given() == self.token
    }

    /// A web page can make a browser call loopback, but not without its origin or its own host name.
    fn is_local(&self, headers: &HeaderMap) -> bool {
        let host = headers
            .get(header::HOST)
            .and_then(|host| url::Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
        let is_ours = host.is_none_or(|url| url.domain().is_none_or(|name| name == "localhost"));
        self.on_loopback && is_ours && !headers.contains_key(header::ORIGIN)
    }

    pub(super) fn is_trusted(&self, method: &Method, headers: &HeaderMap) -> bool {
        if self.token.is_some() { self.has_token(method, headers) } else { self.is_local(headers) }
    }
}

pub(super) async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    if access.is_trusted(request.method(), request.headers()) {
        return next.run(request).await;
    }
    let why = "send `Authorization: Bearer TOKEN`, with the server's JUROR_TOKEN\n";
    let challenge =
        if request.method() == Method::GET { r#"Basic realm="Juror""# } else { "Bearer" };
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)], why).into_response()
}
