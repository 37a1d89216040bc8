//! HTTP to one sink, and what its statuses mean.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{RequestBuilder, header::CONTENT_TYPE};
use url::Url;

use super::Answer;
use crate::{
    config::Destination,
    judge::{describe, retry_after},
    metrics::SinkOutcome,
    model::{Error, Result},
};

pub(super) const JSON: &str = "application/json";
const TIMEOUT: Duration = Duration::from_secs(30);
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
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(headers)
            .timeout(TIMEOUT);
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        Ok(Self { client: client.build().map_err(Error::invalid)?, url })
    }

    /// To `route` under its URL, which may end with that already.
    pub(super) fn post(&self, route: &str, kind: &str, body: Vec<u8>) -> RequestBuilder {
        let mut url = self.url.clone();
        if !route.is_empty() {
            let base = self.url.path().trim_end_matches('/').trim_end_matches(route);
            url.set_path(&format!("{base}{route}"));
        }
        self.client.post(url).header(CONTENT_TYPE, kind).body(body)
    }

    pub(super) async fn send(
        &self,
        request: reqwest::Result<reqwest::Request>,
    ) -> Result<Reply, Answer> {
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
    /// For a request of so many items. A bad key or a wrong address can be mended, so neither is a refusal.
    pub(super) fn answer(&self, items: usize) -> Answer {
        match self.status {
            200..300 => Answer::Each(vec![SinkOutcome::Sent; items]),
            status if is_refusal(status) => Answer::Refused,
            status => Answer::Later {
                why: format!("answered HTTP {status}"),
                retry_after: self.retry_after,
            },
        }
    }
}

pub(super) fn later(why: impl Into<String>) -> Answer {
    Answer::Later { why: why.into(), retry_after: None }
}

pub(super) fn is_refusal(status: u16) -> bool {
    matches!(status, 400 | 413 | 422)
}
