//! Puts scores back on their traces in Langfuse. It reads a queue of its own, so scoring never
//! waits for it.

use std::time::Duration;

use futures_util::TryStreamExt;
use juror_core::{Category, JobResult, RubricRef};
use lapin::message::Delivery;
use moka::future::Cache;
use prometheus::CounterVec;
use reqwest::{Client, header::CONTENT_TYPE};
use serde_json::{Value, json};

use crate::{
    broker,
    config::{BrokerConfig, LangfuseConfig},
    exit::bad_input,
    metrics::Metrics,
    store::{Rubrics, StoreError},
};

const IN_FLIGHT: u16 = 16;
const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Langfuse {
    client: Client,
    url: String,
    keys: [String; 2],
    rubrics: Rubrics,
    is_binary: Cache<RubricRef, bool>,
    outcomes: CounterVec,
}

impl Langfuse {
    pub fn new(
        config: &LangfuseConfig,
        rubrics: Rubrics,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let key = |name| {
            std::env::var(name)
                .map_err(|_| bad_input(format!("`[langfuse]` needs {name} to be set")))
        };
        let mut client =
            Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        if config.base_url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build()?,
            url: format!("{}/api/public/scores", config.base_url.as_str().trim_end_matches('/')),
            keys: [key("LANGFUSE_PUBLIC_KEY")?, key("LANGFUSE_SECRET_KEY")?],
            rubrics,
            is_binary: Cache::new(1024),
            outcomes: metrics.series().counter_by(
                "juror_langfuse_scores_total",
                "Tries at sending scores to Langfuse.",
                "outcome",
                ["sent", "retried", "refused", "no_trace"],
            ),
        })
    }

    /// Never returns. A score that is on its way when this is dropped is delivered again.
    pub async fn run(self, config: BrokerConfig) {
        loop {
            if let Err(error) = self.drain(&config).await {
                tracing::debug!("the feed for Langfuse broke: {error:#}");
            }
            tokio::time::sleep(FIRST_WAIT).await;
        }
    }

    async fn drain(&self, config: &BrokerConfig) -> anyhow::Result<()> {
        let (connection, results) = broker::langfuse_feed(config, IN_FLIGHT).await?;
        let drained = results
            .err_into()
            .try_for_each_concurrent(None, |delivery| self.deliver(delivery))
            .await;
        broker::close(&connection).await;
        drained
    }

    async fn deliver(&self, delivery: Delivery) -> anyhow::Result<()> {
        let result = serde_json::from_slice::<JobResult>(&delivery.data).ok();
        let outcome = match result.filter(|result| result.tags.contains_key("trace_id")) {
            Some(result) => self.post(&self.score(&result).await?).await,
            None => "no_trace",
        };
        self.outcomes.with_label_values(&[outcome]).inc();
        Ok(delivery.acker.ack(Default::default()).await.map(drop)?)
    }

    /// Its id is the result's, so that a repeat is the same score.
    async fn score(&self, result: &JobResult) -> Result<Value, StoreError> {
        let reference = RubricRef {
            name: result.rubric.name.clone().unwrap_or_default(),
            version: result.rubric.version,
        };
        let is_binary = self.is_binary.try_get_with_by_ref(&reference, async {
            Ok::<_, StoreError>(
                self.rubrics
                    .find(&reference)
                    .await?
                    .is_some_and(|it| it.rubric.scale().category == Category::Binary),
            )
        });
        let mut score = json!({
            "id": result.id,
            "traceId": result.tags["trace_id"],
            "observationId": result.tags.get("span_id"),
            "name": reference.name,
            "value": result.score,
            "dataType": if is_binary.await.map_err(std::sync::Arc::unwrap_or_clone)? { "BOOLEAN" } else { "NUMERIC" },
            "comment": result.reason,
            "environment": result.tags.get("environment").filter(|name| !name.starts_with("langfuse")),
            "metadata": {"rubric_version": result.rubric.version, "rubric_digest": result.rubric.digest, "sample_rate": result.sample_rate},
        });
        score.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
        Ok(score)
    }

    /// Only a refusal of this very score ends the tries. A bad key can be mended.
    async fn post(&self, score: &Value) -> &'static str {
        let mut wait = FIRST_WAIT;
        loop {
            let request = self
                .client
                .post(&self.url)
                .basic_auth(self.keys[0].trim(), Some(self.keys[1].trim()));
            let sent = request
                .header(CONTENT_TYPE, "application/json")
                .body(score.to_string())
                .send()
                .await;
            match sent.map(|response| response.status().as_u16()) {
                Ok(200..300) => return "sent",
                Ok(status @ (400 | 413 | 422)) => {
                    tracing::warn!(result = %score["id"], "Langfuse refused a score with HTTP {status}");
                    return "refused";
                }
                Ok(status) => {
                    tracing::warn!("Langfuse answered HTTP {status}; trying again in {wait:?}")
                }
                Err(error) => tracing::warn!(
                    "Langfuse is out of reach: {}; trying again in {wait:?}",
                    error.without_url()
                ),
            }
            self.outcomes.with_label_values(&["retried"]).inc();
            tokio::time::sleep(wait.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
            wait = (wait * 2).min(LONGEST_WAIT);
        }
    }
}
