//! Where a judge is, and the HTTP exchange with it.

use std::{error::Error, time::Duration};

use jiff::Timestamp;
use juror_base::config::{Api, JudgeConfig};
use juror_base::model::ErrorCause;
use juror_core::limits::REPLY_BYTES;
use reqwest::{
    Method, RequestBuilder,
    header::{CONTENT_TYPE, HeaderMap},
};
use url::Url;

use super::{
    headers::Headers,
    request::{Request, Wants},
};

/// A longer `Retry-After` is cut to this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// The shortest key that is removed from replies. Shorter keys are placeholders such as `EMPTY`,
/// and removing those would damage replies.
const SHORTEST_SECRET: usize = 8;

/// Who runs a judge's server, as far as its URL tells. Some servers need special requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Host {
    OpenAi,
    Azure,
    OpenRouter,
    Anthropic,
    TypeSafe,
    Other,
}

impl Host {
    fn of(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let under = |domain: &str| {
            host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let azure = ["openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"];
        if under("api.openai.com") {
            Self::OpenAi
        } else if azure.into_iter().any(under) || url.path().contains("/openai/deployments/") {
            Self::Azure
        } else if under("openrouter.ai") {
            Self::OpenRouter
        } else if under("api.anthropic.com") {
            Self::Anthropic
        } else if under("api.typesafe.ai") {
            Self::TypeSafe
        } else {
            Self::Other
        }
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        Some(url::Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

/// The URL of one judge, and the HTTP client that calls it.
pub(super) struct Endpoint {
    url: Url,
    host: Host,
    client: reqwest::Client,
    headers: Headers,
    /// How the latest request went. Only `juror doctor` reads it, after its one call.
    pub(super) last_outcome: parking_lot::Mutex<Option<ErrorCause>>,
}

/// An HTTP response that has been read, with any secrets removed from its body.
pub(super) struct Response {
    pub(super) status: u16,
    pub(super) retry_after: Option<Duration>,
    pub(super) body: String,
    /// Whether the body passed [`REPLY_BYTES`], so that only its start was read.
    pub(super) oversized: bool,
}

impl Response {
    /// Whether the server says that the API key is wrong or has expired.
    pub(super) fn refuses_the_key(&self) -> bool {
        self.status == 401 || (self.status == 403 && self.body.contains("expired"))
    }
}

/// Why a request got no complete response.
pub(super) struct NoResponse {
    /// Whether the request may have reached the judge, and so may be billed.
    pub(super) connected: bool,
    pub(super) message: String,
}

impl Endpoint {
    pub(super) fn new(config: &JudgeConfig) -> Result<Self, String> {
        let url = url(config);
        let host = Host::of(&url);
        let headers = Headers::new(config, host)?;
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("juror/", env!("CARGO_PKG_VERSION")))
            // A retry would be a call without a hold, and a redirect could send the key elsewhere.
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs_f64(config.timeout_seconds().min(20.0) / 2.0))
            // Local servers close a connection after 5 idle seconds. A call that is sent just then
            // would fail, and still be charged at its worst case.
            .pool_idle_timeout(Duration::from_secs(4));
        // Plain HTTP needs no root certificates, so the system's are not loaded.
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        // A proxy would look for the judge on its own machine.
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        Ok(Self {
            last_outcome: Default::default(),
            client: client.build().map_err(describe)?,
            url,
            host,
            headers,
        })
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn host(&self) -> Host {
        self.host
    }

    /// Fails if a header needs an environment variable that is not set.
    pub(super) fn ready(&self) -> Result<(), String> {
        self.headers.missing.clone().map_or(Ok(()), Err)
    }

    /// Whether a request may name its service tier. Older versions of Azure's API refuse that.
    pub(super) fn has_tiers(&self) -> bool {
        matches!(self.host, Host::OpenAi | Host::Anthropic) || self.is_azure_since("2025-12-01")
    }

    /// Whether this is Azure's API, in the version of `date` or a later one.
    pub(super) fn is_azure_since(&self, date: &str) -> bool {
        let version = self.url.query_pairs().find(|(name, _)| name == "api-version");
        let is_recent = version.is_some_and(|(_, version)| *version >= *date);
        self.host == Host::Azure && (is_recent || self.url.path().starts_with("/openai/v1/"))
    }

    /// Sends `request` once, and reads the response.
    pub(super) async fn post(
        &self,
        request: &Request,
        key: Option<&str>,
        timeout: Duration,
    ) -> Result<Response, NoResponse> {
        let mut url = self.url.clone();
        if request.wants == Wants::Embeddings {
            url.set_path(&self.url.path().replace("/chat/completions", "/embeddings"));
        }
        let post =
            self.client.post(url).headers(self.headers.with_key(key)).body(request.body.clone());
        let exchange = async { self.read(post.timeout(timeout).send().await?, key).await };
        exchange.await.map_err(|error| self.no_response(error, timeout))
    }

    /// Starts a request to another route of the same API, such as `batches`. The caller adds the
    /// body and its content type.
    pub(super) fn request_to(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        key: Option<&str>,
    ) -> RequestBuilder {
        let own = self.url.path();
        let mut base =
            own.strip_suffix("/chat/completions").or(own.strip_suffix("/messages")).unwrap_or(own);
        // Azure's files and batches belong to the resource, and not to one deployment.
        if self.host == Host::Azure
            && let Some((resource, _)) = base.split_once("/deployments/")
        {
            base = resource;
        }
        let mut url = self.url.clone();
        url.set_path(base);
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut headers = self.headers.with_key(key);
        headers.remove(CONTENT_TYPE);
        self.client.request(method, url).headers(headers)
    }

    /// Describes a network error for people, without the URL, which may hold a key.
    pub(super) fn no_response(&self, error: reqwest::Error, timeout: Duration) -> NoResponse {
        let is_late = error.is_timeout() && !error.is_connect();
        *self.last_outcome.lock() =
            Some(if is_late { ErrorCause::Timeout } else { ErrorCause::NoConnection });
        NoResponse {
            connected: !error.is_connect(),
            message: if error.is_connect() {
                format!("cannot connect to {}: {}", self.url.authority(), describe(error))
            } else if error.is_timeout() {
                timed_out(timeout)
            } else {
                format!("the connection broke: {}", describe(error))
            },
        }
    }

    /// Reads a response's body, and stops once it passes [`REPLY_BYTES`].
    pub(super) async fn read(
        &self,
        mut response: reqwest::Response,
        key: Option<&str>,
    ) -> reqwest::Result<Response> {
        *self.last_outcome.lock() = Some(ErrorCause::HttpStatus(response.status().as_u16()));
        let mut bytes = Vec::new();
        while bytes.len() <= REPLY_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(Response {
            status: response.status().as_u16(),
            retry_after: retry_after(response.headers(), Timestamp::now()),
            oversized: bytes.len() > REPLY_BYTES,
            body: self.without_secrets(&bytes, key),
        })
    }

    /// `bytes` as text, without the key or any secret header value. Some servers echo those in an
    /// error, and replies are logged and stored.
    pub(super) fn without_secrets(&self, bytes: &[u8], key: Option<&str>) -> String {
        let mut body = String::from_utf8_lossy(bytes).into_owned();
        for secret in self.headers.secrets.iter().map(String::as_str).chain(key) {
            if secret.len() >= SHORTEST_SECRET && body.contains(secret) {
                body = body.replace(secret, "[key]");
            }
        }
        body
    }
}

pub(super) fn timed_out(timeout: Duration) -> String {
    format!("no reply within {timeout:.1?}; `timeout_seconds` sets this")
}

/// The message of an HTTP error's innermost cause, which says the most and holds no URL.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// The URL that a judge's calls go to. `base_url` may already end in the route. Its query is kept,
/// since Azure takes its `api-version` there.
pub(super) fn url(config: &JudgeConfig) -> Url {
    let (default, route) = match config.api {
        Api::OpenAi => ("https://api.openai.com/v1", "/chat/completions"),
        Api::Anthropic => ("https://api.anthropic.com", "/v1/messages"),
        Api::SystemOne => ("https://api.typesafe.ai", "/v1/systemone"),
        Api::Decisions => ("https://api.openai.com/v1", "/decisions"),
        Api::Http => return config.base_url.clone().expect("the config's check asks for it"),
    };
    let mut url = config.base_url.clone().unwrap_or_else(|| default.parse().expect("it is a URL"));
    let mut base = url.path().trim_end_matches('/').trim_end_matches(route);
    if route.starts_with("/v1") {
        base = base.trim_end_matches("/v1");
    }
    url.set_path(&format!("{base}{route}"));
    url
}

/// How long a response asks its client to wait: `retry-after-ms`, or else `Retry-After` as seconds
/// or as a date.
pub fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let number =
        |name: &str| text(name)?.trim().parse::<f64>().ok().filter(|number| !number.is_nan());
    let date =
        || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text("retry-after")?).ok();
    let seconds = number("retry-after-ms")
        .map(|milliseconds| milliseconds / 1000.0)
        .or_else(|| number("retry-after"))
        .or_else(|| Some(date()?.duration_since(now).as_secs_f64()))?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_RETRY_AFTER.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use reqwest::header::{HeaderName, HeaderValue};

    use super::*;
    use crate::judge::tests::config;

    #[test]
    fn each_spelling_of_a_base_url_reaches_the_route() {
        for (settings, expected) in [
            ("", "https://api.openai.com/v1/chat/completions"),
            ("base_url = 'http://h/v1/'", "http://h/v1/chat/completions"),
            ("base_url = 'http://h/v1/chat/completions'", "http://h/v1/chat/completions"),
            ("base_url = 'http://h/d?api-version=1'", "http://h/d/chat/completions?api-version=1"),
            ("api = 'anthropic'", "https://api.anthropic.com/v1/messages"),
            ("api = 'anthropic'\nbase_url = 'http://h/v1'", "http://h/v1/messages"),
            ("api = 'anthropic'\nbase_url = 'http://h/proxy'", "http://h/proxy/v1/messages"),
        ] {
            assert_eq!(url(&config(settings)).as_str(), expected);
        }
    }

    #[test]
    fn the_key_travels_in_the_header_that_the_host_reads() {
        for (settings, name, value) in [
            ("", "authorization", "Bearer k"),
            ("base_url = 'https://acme.openai.azure.com/openai/v1'", "api-key", "k"),
            ("base_url = 'https://notopenai.azure.com/v1'", "authorization", "Bearer k"),
            ("api = 'anthropic'", "x-api-key", "k"),
            ("api_key_header = 'X-Token'", "x-token", "k"),
        ] {
            let config = config(settings);
            let headers =
                Headers::new(&config, Host::of(&url(&config))).unwrap().with_key(Some("k"));
            assert_eq!(headers[name], value, "{settings}");
        }
    }

    #[test]
    fn retry_after_is_read_in_every_form() {
        let now = "2026-12-01T10:00:00Z".parse().unwrap();
        for (name, value, seconds) in [
            ("retry-after", "2", Some(2.0)),
            ("retry-after", "0.5", Some(0.5)),
            ("retry-after-ms", "250", Some(0.25)),
            ("retry-after", "Tue, 01 Dec 2026 10:00:30 GMT", Some(30.0)),
            ("retry-after", "Tue, 01 Dec 2026 09:00:00 GMT", Some(0.0)),
            ("retry-after", "1e300", Some(86_400.0)),
            ("retry-after", "NaN", None),
            ("retry-after", "soon", None),
        ] {
            let header = (HeaderName::from_static(name), HeaderValue::from_static(value));
            let read = retry_after(&HeaderMap::from_iter([header]), now);
            assert_eq!(read, seconds.map(Duration::from_secs_f64), "{value}");
        }
    }
}
