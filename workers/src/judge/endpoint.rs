//! Where a judge is, and the HTTP exchange with it.

use std::{error::Error, time::Duration};

use jiff::Timestamp;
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
use crate::config::{Api, JudgeConfig};

/// Longer hints are cut to this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Shorter keys are placeholders such as `EMPTY`, and removing them would damage replies.
const SHORTEST_SECRET: usize = 8;

/// Servers that need something of their own in a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Host {
    OpenAi,
    Azure,
    OpenRouter,
    Anthropic,
    Other,
}

impl Host {
    fn of(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let under = |domain: &str| {
            host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let azure = ["openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"];
        match () {
            () if under("api.openai.com") => Self::OpenAi,
            () if azure.into_iter().any(under) => Self::Azure,
            () if url.path().contains("/openai/deployments/") => Self::Azure,
            () if under("openrouter.ai") => Self::OpenRouter,
            () if under("api.anthropic.com") => Self::Anthropic,
            () => Self::Other,
        }
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        Some(url::Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

pub(super) struct Endpoint {
    url: Url,
    host: Host,
    client: reqwest::Client,
    headers: Headers,
}

pub(super) struct Response {
    pub(super) status: u16,
    pub(super) retry_after: Option<Duration>,
    pub(super) body: String,
    /// The body passed the limit, and only its start was read.
    pub(super) oversized: bool,
}

impl Response {
    pub(super) fn refuses_the_key(&self) -> bool {
        self.status == 401 || (self.status == 403 && self.body.contains("expired"))
    }
}

pub(super) struct NoResponse {
    /// Whether the request may have reached the judge.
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
            // A second request would be a call without a hold, and a redirect could take the key.
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs_f64(config.timeout_seconds().min(20.0) / 2.0))
            // Local servers hang up after 5 idle seconds, and a call that meets that is charged.
            .pool_idle_timeout(Duration::from_secs(4));
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        // A proxy would look for the judge on its own machine.
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        Ok(Self { client: client.build().map_err(describe)?, url, host, headers })
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn host(&self) -> Host {
        self.host
    }

    pub(super) fn ready(&self) -> Result<(), String> {
        self.headers.missing.clone().map_or(Ok(()), Err)
    }

    /// Whether a request may name its service tier. Older versions of Azure's API refuse that.
    pub(super) fn has_tiers(&self) -> bool {
        let version = self.url.query_pairs().find(|(name, _)| name == "api-version");
        match self.host {
            Host::OpenAi | Host::Anthropic => true,
            Host::Azure => match version {
                _ if self.url.path().starts_with("/openai/v1/") => true,
                Some((_, version)) => *version >= *"2025-12-01",
                None => false,
            },
            Host::OpenRouter | Host::Other => false,
        }
    }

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

    /// A request to another route of the same API, such as `batches`. Its body is for the caller to add.
    pub(super) fn beside(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        key: Option<&str>,
    ) -> RequestBuilder {
        let (mut url, own) = (self.url.clone(), self.url.path());
        let base =
            own.strip_suffix("/chat/completions").or(own.strip_suffix("/messages")).unwrap_or(own);
        url.set_path(
            base.split_once("/deployments/")
                .filter(|_| self.host == Host::Azure)
                .map_or(base, |it| it.0),
        );
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut headers = self.headers.with_key(key);
        headers.remove(CONTENT_TYPE);
        self.client.request(method, url).headers(headers)
    }

    pub(super) fn no_response(&self, error: reqwest::Error, timeout: Duration) -> NoResponse {
        NoResponse {
            connected: !error.is_connect(),
            message: if error.is_connect() {
                format!("cannot connect to {}: {}", self.url.authority(), describe(error))
            } else if error.is_timeout() {
                format!("no reply within {timeout:.1?}; `timeout_seconds` sets this")
            } else {
                format!("the connection broke: {}", describe(error))
            },
        }
    }

    pub(super) async fn read(
        &self,
        mut response: reqwest::Response,
        key: Option<&str>,
    ) -> reqwest::Result<Response> {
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

/// The innermost cause, which says the most and holds no URL.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Keeps the query, which is where Azure takes its `api-version`.
fn url(config: &JudgeConfig) -> Url {
    let (default, route) = match config.api {
        Api::OpenAi => ("https://api.openai.com/v1", "/chat/completions"),
        Api::Anthropic => ("https://api.anthropic.com", "/v1/messages"),
    };
    let mut url = config.base_url.clone().unwrap_or_else(|| default.parse().expect("it is a URL"));
    let mut base = url.path().trim_end_matches('/').trim_end_matches(route);
    if config.api == Api::Anthropic {
        base = base.trim_end_matches("/v1");
    }
    url.set_path(&format!("{base}{route}"));
    url
}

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
