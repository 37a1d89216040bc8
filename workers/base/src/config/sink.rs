//! The `[[sinks]]` of the config, and `[langfuse]`, which is one of them.

use std::collections::BTreeMap;

use juror_core::{
    JobResult,
    limits::{NAME_RULE, is_name},
};
use schemars::JsonSchema;
use serde::Deserialize;
use strum::IntoStaticStr;
use url::Url;

use super::HeaderText;

const LANGFUSE: &str = "langfuse";

/// A service that is sent alarms or results.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkConfig {
    /// For its queues and its metrics.
    pub name: String,
    /// What is sent, and how.
    pub kind: SinkKind,
    /// Where a webhook is posted, or else the service's base URL.
    #[schemars(with = "Option<String>")]
    pub url: Option<Url>,
    /// The environment variable that holds the URL, for one that is a secret.
    pub url_env: Option<String>,
    /// Alarms by default for `webhook` and `slack`. The other kinds take only results.
    on: Option<Vec<Topic>>,
    /// Only the results of these rubrics.
    #[serde(default)]
    pub rubrics: Vec<String>,
    /// Only results with a score, and of at most this.
    max_score: Option<f64>,
    /// The environment variable that holds a webhook's signing secret, or a bearer token for `otlp`
    /// and `phoenix`.
    pub secret_env: Option<String>,
    /// More HTTP headers for every request.
    #[serde(default)]
    pub headers: BTreeMap<String, HeaderText>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SinkKind {
    Webhook,
    Slack,
    Otlp,
    Phoenix,
    Langfuse,
}

impl SinkKind {
    /// Whether this kind of sink can be sent alarms.
    fn takes_alarms(self) -> bool {
        match self {
            Self::Webhook | Self::Slack => true,
            Self::Otlp | Self::Phoenix | Self::Langfuse => false,
        }
    }

    /// Whether this kind of sink can be sent a result that has no score.
    fn takes_failures(self) -> bool {
        match self {
            Self::Webhook | Self::Otlp => true,
            Self::Slack | Self::Phoenix | Self::Langfuse => false,
        }
    }

    /// Whether `secret_env` means anything to this kind of sink.
    fn takes_a_secret(self) -> bool {
        match self {
            Self::Webhook | Self::Otlp | Self::Phoenix => true,
            Self::Slack | Self::Langfuse => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Topic {
    Alarms,
    Results,
}

/// Short for a sink whose name and kind are `langfuse`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LangfuseConfig {
    /// Such as `https://cloud.langfuse.com`.
    #[schemars(with = "String")]
    base_url: Url,
}

/// What one sink takes of one topic. Each has a queue, so no alarm waits behind results.
#[derive(Clone, PartialEq)]
pub struct Feed {
    pub sink: SinkConfig,
    pub topic: Topic,
}

impl Feed {
    /// The name of the feed's queue within the namespace.
    pub fn queue(&self) -> String {
        match self.has_the_first_queue() {
            true => LANGFUSE.to_owned(),
            false => format!("sink.{}.{}", self.sink.name, <&str>::from(self.topic)),
        }
    }

    /// Whether the feed reads the queue that 0.1.0 declared for `[langfuse]`, which keeps its old
    /// name.
    pub fn has_the_first_queue(&self) -> bool {
        self.sink.kind == SinkKind::Langfuse && self.sink.name == LANGFUSE
    }

    /// The keys that bind the feed's queue to the results exchange.
    pub fn routing_keys(&self) -> Vec<String> {
        let status = if self.takes_failures() { "*" } else { "scored" };
        match (self.topic, &self.sink.rubrics[..]) {
            (Topic::Alarms, _) => Vec::new(),
            (_, []) => vec![format!("*.{status}")],
            (_, rubrics) => rubrics.iter().map(|rubric| format!("{rubric}.{status}")).collect(),
        }
    }

    /// Whether the sink's filters let this result through.
    pub fn takes(&self, result: &JobResult) -> bool {
        let SinkConfig { rubrics, max_score, .. } = &self.sink;
        let is_named = result.rubric.name.as_ref().is_some_and(|name| rubrics.contains(name));
        (rubrics.is_empty() || is_named)
            && match (&result.cause, result.score) {
                (_, Some(score)) => max_score.is_none_or(|most| score.0 <= most),
                (Some(cause), None) => self.takes_failures() && !cause.kind.is_outside_figures(),
                // A label with no score is neither low nor high.
                (None, None) => max_score.is_none(),
            }
    }

    fn takes_failures(&self) -> bool {
        self.sink.kind.takes_failures() && self.sink.max_score.is_none()
    }
}

/// Validates the sinks, and returns a feed for each topic of each.
pub(super) fn check(
    mut sinks: Vec<SinkConfig>,
    langfuse: Option<LangfuseConfig>,
) -> Result<Vec<Feed>, String> {
    sinks.extend(langfuse.map(|LangfuseConfig { base_url }| SinkConfig {
        name: LANGFUSE.to_owned(),
        kind: SinkKind::Langfuse,
        url: Some(base_url),
        url_env: None,
        on: None,
        rubrics: Vec::new(),
        max_score: None,
        secret_env: None,
        headers: BTreeMap::new(),
    }));
    let mut feeds = Vec::<Feed>::new();
    for sink in sinks {
        if feeds.iter().any(|feed| feed.sink.name == sink.name) {
            return Err(format!("two are named `{}`", sink.name));
        }
        let topics = sink.topics().map_err(|why| format!("`{}`: {why}", sink.name))?;
        feeds.extend(topics.into_iter().map(|topic| Feed { sink: sink.clone(), topic }));
    }
    Ok(feeds)
}

impl SinkConfig {
    /// Validates the sink, and returns the topics that it takes.
    fn topics(&self) -> Result<Vec<Topic>, &'static str> {
        let takes_alarms = self.kind.takes_alarms();
        let usual = [if takes_alarms { Topic::Alarms } else { Topic::Results }];
        let on = self.on.as_deref().unwrap_or(&usual);
        let is_variable = |name: &String| {
            !name.is_empty()
                && !name.starts_with("whsec_")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let has_filters = !self.rubrics.is_empty() || self.max_score.is_some();
        let mistakes = [
            (!is_name(&self.name), NAME_RULE),
            (self.url.is_some() == self.url_env.is_some(), "give one of `url` and `url_env`"),
            (
                self.url.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https")),
                "`url` must start with http:// or https://",
            ),
            (
                !self.url_env.iter().chain(&self.secret_env).all(is_variable),
                "`url_env` and `secret_env` name environment variables, and hold no secret themselves",
            ),
            (on.is_empty(), "`on` is empty; list \"alarms\", \"results\" or both"),
            (
                on.contains(&Topic::Alarms) && !takes_alarms,
                "only `webhook` and `slack` take alarms",
            ),
            (
                has_filters && !on.contains(&Topic::Results),
                "`rubrics` and `max_score` choose results, so add \"results\" to `on`",
            ),
            (!self.rubrics.iter().all(|it| is_name(it)), "`rubrics` takes names, without versions"),
            (self.max_score.is_some_and(f64::is_nan), "`max_score` must be a number"),
            (
                self.secret_env.is_some() && !self.kind.takes_a_secret(),
                "`slack` and `langfuse` take no `secret_env`",
            ),
        ];
        match mistakes.iter().find(|(made, _)| *made) {
            Some((_, mistake)) => Err(mistake),
            None => Ok([Topic::Alarms, Topic::Results]
                .into_iter()
                .filter(|it| on.contains(it))
                .collect()),
        }
    }
}
