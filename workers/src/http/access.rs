//! Who may send traffic, read samples, give labels, and change rubrics.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use juror_base::config::Tokens;
use juror_core::{Digest, Hasher};

/// The headers by which proxies, tunnels and CDNs say that a request comes from elsewhere.
const PROXY_HEADERS: [&str; 16] = [
    "cdn-loop",
    "cf-connecting-ip",
    "cf-ray",
    "client-ip",
    "fastly-client-ip",
    "fly-client-ip",
    "forwarded",
    "tailscale-funnel-request",
    "tailscale-user-login",
    "true-client-ip",
    "via",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "x-real-ip",
    "x-scheme",
];
const PROXY_HEADER_PREFIXES: [&str; 3] = ["forwarded-", "x-forwarded", "x-original-"];

/// What a token may allow.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Right {
    /// To send traffic.
    Send,
    /// To read samples and figures.
    Read,
    Label,
    /// To spend money on a trial, or to change what is live.
    Change,
}

/// A server's tokens. With none set, it answers only local requests.
#[derive(Clone, Copy)]
pub(super) struct Access {
    /// The digest of each token, if it is set, and the token's rights. Digests are compared in
    /// place of tokens, so that the time taken reveals nothing about a guess.
    tokens: [(Option<Digest>, &'static [Right]); 4],
    on_loopback: bool,
}

/// What a group of routes demands.
#[derive(Clone, Copy)]
pub(super) struct Guard {
    pub(super) access: Access,
    /// The right that any method but `GET` and `HEAD` needs. Those two need [`Right::Read`].
    pub(super) to_write: Right,
}

enum Refusal {
    /// The request has no token that the server knows.
    NoToken,
    /// The token is known, and lacks the right.
    TooNarrow,
    /// Another site's page has made a browser send the request.
    CrossSite,
}

fn digest(token: &str) -> Digest {
    Hasher::new("token").part(token).finish()
}

/// Returns the credentials in the `Authorization` header, if it uses `scheme`.
fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (own, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    own.eq_ignore_ascii_case(scheme).then(|| value.trim())
}

/// Returns the name and the password of HTTP basic authentication, which is how a browser signs in.
pub(super) fn login(headers: &HeaderMap) -> Option<(String, String)> {
    let login = BASE64_STANDARD.decode(credentials(headers, "basic")?).ok()?;
    let (name, password) = str::from_utf8(&login).ok()?.split_once(':')?;
    Some((name.to_owned(), password.to_owned()))
}

/// Says whether the request comes from one of Juror's own pages, or from no page at all. Older
/// browsers send only `Origin`.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => ["same-origin", "none"].contains(&site),
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|it| Some(it.1) == text("host"))
        }
        (None, None) => true,
    }
}

fn is_forwarded(headers: &HeaderMap) -> bool {
    headers.keys().map(|name| name.as_str()).any(|name| {
        PROXY_HEADERS.contains(&name) || PROXY_HEADER_PREFIXES.iter().any(|it| name.starts_with(it))
    })
}

impl Access {
    pub(super) fn new(Tokens { all, intake, read, review }: &Tokens, on_loopback: bool) -> Self {
        use Right::{Change, Label, Read, Send};
        let tokens: [(_, &[_]); 4] = [
            (all, &[Send, Read, Label, Change]),
            (intake, &[Send]),
            (read, &[Read]),
            (review, &[Read, Label]),
        ];
        Self {
            tokens: tokens.map(|(token, rights)| (token.as_deref().map(digest), rights)),
            on_loopback,
        }
    }

    pub(super) fn has_tokens(&self) -> bool {
        self.tokens.iter().any(|(token, _)| token.is_some())
    }

    pub(super) fn allows(&self, right: Right, headers: &HeaderMap) -> bool {
        self.check(right, headers).is_ok()
    }

    /// Whether to show the controls that need `right`. A page may be reached by a link from another
    /// site, and its forms then still come from Juror.
    pub(super) fn offers(&self, right: Right, headers: &HeaderMap) -> bool {
        matches!(self.check(right, headers), Ok(()) | Err(Refusal::CrossSite))
    }

    /// Checks that a request has `right`. Another site's page can make a browser send its saved
    /// password, or reach loopback. So a password never allows sending traffic, a change must come
    /// from Juror's own pages or from no page, and so must a label unless it has a bearer token.
    fn check(&self, right: Right, headers: &HeaderMap) -> Result<(), Refusal> {
        let bearer = credentials(headers, "bearer").map(digest);
        let is_of_a_form = matches!(right, Right::Label | Right::Change);
        if self.has_tokens() {
            let password = login(headers).filter(|_| right != Right::Send).map(|it| digest(&it.1));
            let given = bearer.or(password).ok_or(Refusal::NoToken)?;
            let mut known =
                self.tokens.iter().filter(|(token, _)| *token == Some(given)).peekable();
            known.peek().ok_or(Refusal::NoToken)?;
            known.find(|(_, rights)| rights.contains(&right)).ok_or(Refusal::TooNarrow)?;
        } else if !self.is_local(headers) || (!is_of_a_form && headers.contains_key(header::ORIGIN))
        {
            return Err(Refusal::NoToken);
        }
        let is_a_program = right == Right::Label && bearer.is_some() && self.has_tokens();
        (!is_of_a_form || is_a_program || is_same_origin(headers))
            .then_some(())
            .ok_or(Refusal::CrossSite)
    }

    fn is_local(&self, headers: &HeaderMap) -> bool {
        self.on_loopback && self.is_direct(headers)
    }

    /// Says whether no proxy forwarded the request, and its `Host` is an address of this server.
    /// Host names other than `localhost` do not count, since another site can point its own name at
    /// any address (DNS rebinding).
    fn is_direct(&self, headers: &HeaderMap) -> bool {
        let is_own = |ip: IpAddr| !self.on_loopback || ip.is_loopback() || ip.is_unspecified();
        let names_us = |host: &str| match url::Url::parse(&format!("http://{host}")).ok()?.host()? {
            url::Host::Domain(name) => Some(name == "localhost"),
            url::Host::Ipv4(ip) => Some(is_own(ip.into())),
            url::Host::Ipv6(ip) => Some(is_own(ip.into())),
        };
        let host = headers.get(header::HOST);
        !is_forwarded(headers)
            && host.is_none_or(|host| host.to_str().ok().and_then(names_us) == Some(true))
    }
}

/// Guards a worker's overview. A direct request needs no token, since the overview then shows no
/// samples.
pub(super) async fn guard_unless_direct(
    State(access): State<Access>,
    request: Request,
    next: Next,
) -> Response {
    match access.is_direct(request.headers()) {
        true => next.run(request).await,
        false => guard(State(Guard { access, to_write: Right::Label }), request, next).await,
    }
}

/// Lets a request through if it has the right that its method needs.
pub(super) async fn guard(
    State(Guard { access, to_write }): State<Guard>,
    request: Request,
    next: Next,
) -> Response {
    let reads = [Method::GET, Method::HEAD].contains(request.method());
    let right = if reads { Right::Read } else { to_write };
    let wanted = match right {
        Right::Send => "JUROR_TOKEN or JUROR_INTAKE_TOKEN",
        Right::Read => "JUROR_TOKEN, JUROR_REVIEW_TOKEN or JUROR_READ_TOKEN",
        Right::Label => "JUROR_TOKEN or JUROR_REVIEW_TOKEN",
        Right::Change => "JUROR_TOKEN",
    };
    let why = match access.check(right, request.headers()) {
        Ok(()) => return next.run(request).await,
        Err(Refusal::TooNarrow) => format!("this needs the server's {wanted}\n"),
        Err(Refusal::CrossSite) => "another site's page may not write here\n".to_owned(),
        Err(Refusal::NoToken) => {
            let why = format!("send `Authorization: Bearer TOKEN`, with the server's {wanted}\n");
            let is_of_a_browser = reads || right == Right::Change;
            let challenge = if is_of_a_browser { r#"Basic realm="Juror""# } else { "Bearer" };
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)], why)
                .into_response();
        }
    };
    (StatusCode::FORBIDDEN, why).into_response()
}
