//! A real Prometheus that scrapes a fleet.

use serde_json::Value;

use crate::{Service, Worker, client};

pub struct Prometheus(Service);

impl Prometheus {
    pub async fn scraping(workers: impl IntoIterator<Item = &Worker>) -> Self {
        Self(
            Service::own_prometheus(
                workers.into_iter().map(|worker| worker.url.replace("http://", "")).collect(),
            )
            .await,
        )
    }

    /// The value of each series. The query must be valid.
    pub async fn query(&self, query: &str) -> Vec<f64> {
        let data = self.get("query", &[("query", query)]).await;
        let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
        data["result"].as_array().unwrap().iter().map(value).collect()
    }

    pub async fn rules(&self) -> Vec<Value> {
        let data = self.get("rules", &[]).await;
        data["groups"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|group| group["rules"].as_array().unwrap().clone())
            .collect()
    }

    /// Runs `promtool` with these words, in deploy/prometheus, and says `ok` or else what it found.
    pub async fn promtool(&self, words: &str) -> String {
        self.0.command(words).await
    }

    async fn get(&self, route: &str, parameters: &[(&str, &str)]) -> Value {
        let url =
            reqwest::Url::parse_with_params(&format!("{}/api/v1/{route}", self.0.url), parameters)
                .unwrap();
        let mut answer: Value =
            serde_json::from_str(&client().get(url).send().await.unwrap().text().await.unwrap())
                .unwrap();
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        answer["data"].take()
    }
}
