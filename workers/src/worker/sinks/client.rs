//! The HTTP client of one sink, and what the statuses of its replies mean.

use std::time::Duration;

use jiff::Timestamp;
use juror_base::{
    config::Destination,
    model::{Error, Result},
};
use juror_engine::judge::{describe, retry_after};
use reqwest::{RequestBuilder, header::CONTENT_TYPE};
use url::Url;

use super::Fate;

pub(super) const JSON: &str = "application/json";
const TIMEOUT: Duration = Duration::from_secs(30);
/// Reading a reply stops once it passes this size.
const MOST_REPLY_BYTES: usize = 1 << 20;

pub(super) struct Client {
    client: reqwest::Client,
    url: Url,
}

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) body: Vec<u8>,
    retry_after: Option<Duration>,
}

impl Client {
    pub(super) fn new(Destination { url, headers, .. }: Destination) -> Result<Self> {
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("juror/", env!("CARGO_PKG_VERSION")))
            // A redirect could send the sink's secret headers elsewhere.
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(headers)
            .timeout(TIMEOUT);
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        Ok(Self { client: client.build().map_err(Error::invalid)?, url })
    }

    /// Starts a POST of `body`, with the content type `kind`, to `route` under the sink's URL. The
    /// URL may already end in `route`.
    pub(super) fn post(&self, route: &str, kind: &str, body: Vec<u8>) -> RequestBuilder {
        let mut url = self.url.clone();
        if !route.is_empty() {
            let base = self.url.path().trim_end_matches('/').trim_end_matches(route);
            url.set_path(&format!("{base}{route}"));
        }
        self.client.post(url).header(CONTENT_TYPE, kind).body(body)
    }

    /// Sends `request` and reads the reply. If none comes, the error is a [`Fate::Later`].
    pub(super) async fn send(
        &self,
        request: reqwest::Result<reqwest::Request>,
    ) -> Result<Reply, Fate> {
        let exchange = async {
            let mut response = self.client.execute(request?).await?;
            let mut body = Vec::new();
            while body.len() <= MOST_REPLY_BYTES
                && let Some(chunk) = response.chunk().await?
            {
                body.extend(chunk);
            }
            let retry_after = retry_after(response.headers(), Timestamp::now());
            Ok(Reply { status: response.status().as_u16(), body, retry_after })
        };
        exchange.await.map_err(|error| later(format!("is out of reach: {}", describe(error))))
    }
}

impl Reply {
    /// The usual meaning of the status, for a service whose protocol specifies none. A wrong key or
    /// address can be fixed, so those statuses keep the message for later and do not drop it.
    pub(super) fn fate(&self) -> Fate {
        match self.status {
            200..300 => Fate::Sent,
            status if is_refusal(status) => Fate::Refused(self.why()),
            500 => Fate::Failed(self.why()),
            _ => self.later(),
        }
    }

    /// Whether the status is one with which OTLP and Standard Webhooks ask for a backoff.
    pub(super) fn is_overloaded(&self) -> bool {
        matches!(self.status, 429 | 502 | 503 | 504)
    }

    pub(super) fn has_retry_after(&self) -> bool {
        self.retry_after.is_some()
    }

    pub(super) fn later(&self) -> Fate {
        Fate::Later { why: self.why(), retry_after: self.retry_after }
    }

    /// What the service did, as in "answered HTTP 400".
    pub(super) fn why(&self) -> String {
        answered(self.status)
    }
}

pub(super) fn answered(status: u16) -> String {
    format!("answered HTTP {status}")
}

pub(super) fn later(why: impl Into<String>) -> Fate {
    Fate::Later { why: why.into(), retry_after: None }
}

/// Whether `status` blames the message itself, so that no retry can succeed.
pub(super) fn is_refusal(status: u16) -> bool {
    matches!(status, 400 | 413 | 422)
}
