//! The `[judges.NAME]` tables of the config.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64},
};

use juror_core::{Rates, Usd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::IntoStaticStr;
use url::Url;

/// The request fields that `parameters` may set. None can raise a call's price past its hold, as
/// `n` or `tools` could.
const PARAMETERS: [&str; 13] = [
    "cache_control",
    "chat_template_kwargs",
    "output_config",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning",
    "reasoning_effort",
    "seed",
    "thinking",
    "top_k",
    "top_p",
    "verbosity",
];

/// A model, and how to reach and pay it.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JudgeConfig {
    /// The protocol that the server speaks. `openai` by default.
    #[serde(default)]
    pub api: Api,
    /// Defaults to the provider's own, by `api`. For `http`, it is the whole URL to post to.
    #[schemars(with = "Option<String>")]
    pub base_url: Option<Url>,
    /// The model's name, as the server knows it. For `http`, the version of your code.
    pub model: String,
    /// The environment variable that holds the key. A server that needs none may omit it.
    pub api_key_env: Option<String>,
    /// A command that prints the key, for one that expires.
    pub api_key_command: Option<KeyCommand>,
    /// How long the command's key is used. One that the judge refuses is replaced at once.
    #[serde(default = "default_key_seconds")]
    pub api_key_seconds: u32,
    /// The header that carries the key, for a gateway that wants its own.
    pub api_key_header: Option<String>,
    /// More HTTP headers for every call.
    #[serde(default)]
    pub headers: BTreeMap<String, HeaderText>,
    /// Optional for a model with a known price.
    pub usd_per_million: Option<Rates>,
    /// What a call to an `http` judge costs. It is free by default.
    pub usd_per_call: Option<Usd>,
    /// The provider whose listed prices a gateway or a reseller charges, such as `openai`.
    pub priced_as: Option<String>,
    /// The tier to ask for and to pay for. A reply in a dearer one halts the judge.
    pub service_tier: Option<ServiceTier>,
    /// A limit for the whole fleet.
    pub requests_per_minute: Option<NonZeroU32>,
    /// A limit for the whole fleet, on an estimate of each call's tokens.
    pub tokens_per_minute: Option<NonZeroU32>,
    #[serde(default)]
    pub structured_output: StructuredOutput,
    /// Chosen from `base_url` by default.
    pub output_cap_field: Option<OutputCapField>,
    /// Sent only if set.
    pub temperature: Option<f64>,
    /// More fields for the request body, such as `reasoning_effort`.
    #[serde(default)]
    pub parameters: Map<String, Value>,
    /// Bounds `reason` in the schema that is sent. It keeps small local models from rambling.
    pub max_reason_chars: Option<NonZeroU32>,
    /// Asks Anthropic to cache a rubric's system message. Other providers do so unasked.
    #[serde(default)]
    pub prompt_cache: bool,
    /// Whether a count of input tokens that is too low for the prompt makes the reply an error.
    #[serde(default = "yes")]
    pub detect_cut_prompts: bool,
    /// Input tokens that the server may add to a prompt. 1024 by default, 2048 for Anthropic.
    pub input_overhead_tokens: Option<u32>,
    /// Output tokens that the server may bill beyond the output cap. 0 by default, 1024 for Gemini.
    pub output_overhead_tokens: Option<u32>,
    /// 60 by default, and 600 in the `flex` tier.
    #[schemars(range(min = 0.01, max = 900))]
    timeout_seconds: Option<f64>,
    /// Calls for one question, the first included.
    #[serde(default = "default_attempts")]
    #[schemars(range(min = 1, max = 100))]
    pub max_attempts: u32,
    /// Whether `min_confidence` may ask for `logprobs`. A server that refuses them is asked without.
    #[serde(default = "yes")]
    logprobs: bool,
    /// The judge that serves while this one has an outage.
    pub fallback: Option<String>,
    /// Whether calls go through the provider's batch API.
    #[serde(default)]
    pub batch: bool,
    /// The name that batches ask for in place of `model`, such as a batch deployment at Azure. It
    /// must be the same model, and has the price of `model`.
    pub batch_model: Option<String>,
    /// The share of the price that a batch takes off. By default it is what the provider documents,
    /// and 0 for any other server. If it is set, it also applies to `usd_per_million` in the `flex` tier.
    #[schemars(range(min = 0, max = 0.9))]
    pub batch_discount: Option<f64>,
    /// How long calls are gathered for one batch.
    #[serde(default = "default_batch_wait")]
    pub batch_wait_seconds: f64,
    /// How often the provider is asked whether a batch has ended.
    #[serde(default = "default_batch_poll")]
    pub batch_poll_seconds: f64,
    /// A job that has waited for batches this long goes to the ordinary API.
    pub batch_deadline_seconds: Option<f64>,
    /// The most calls in one batch.
    #[serde(default = "default_batch_calls")]
    #[schemars(range(min = 1, max = 50_000))]
    pub batch_max_calls: u32,
    /// The most input tokens in all of this judge's batches that have not ended.
    pub batch_queued_tokens: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Chat Completions, from OpenAI or any compatible server.
    #[default]
    OpenAi,
    /// Anthropic's Messages.
    Anthropic,
    /// A decision model at TypeSafe, or in llama.cpp.
    SystemOne,
    /// A decision model at OpenAI.
    Decisions,
    /// Your own service, which gets the job as JSON and answers with a verdict.
    Http,
}

impl Api {
    pub fn is_for_chat(self) -> bool {
        matches!(self, Self::OpenAi | Self::Anthropic)
    }

    pub fn is_for_decisions(self) -> bool {
        matches!(self, Self::SystemOne | Self::Decisions)
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a command line, or a list of a program and its arguments")]
pub enum KeyCommand {
    /// Run by `sh`.
    Line(String),
    /// A program and its arguments.
    Words(Vec<String>),
}

impl KeyCommand {
    /// The program and its arguments.
    pub fn words(&self) -> Vec<&str> {
        match self {
            Self::Line(line) => vec!["/bin/sh", "-c", line],
            Self::Words(words) => words.iter().map(String::as_str).collect(),
        }
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "text, or { env = \"VARIABLE\" } for a secret")]
pub enum HeaderText {
    Text(String),
    /// A secret, from this environment variable.
    Variable {
        env: String,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "snake_case")]
pub enum ServiceTier {
    #[default]
    Default,
    Flex,
    Priority,
}

impl ServiceTier {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// How the server is made to reply with a verdict. Replies are checked whichever is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StructuredOutput {
    /// The server enforces the verdict's schema.
    #[default]
    JsonSchema,
    /// The server's JSON mode.
    JsonObject,
    /// Only the prompt asks for JSON.
    None,
}

/// The request field that caps output tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputCapField {
    MaxTokens,
    MaxCompletionTokens,
}

/// The default of `batch_wait_seconds`.
pub const DEFAULT_BATCH_WAIT: f64 = 300.0;

fn default_batch_wait() -> f64 {
    DEFAULT_BATCH_WAIT
}

fn default_batch_poll() -> f64 {
    60.0
}

fn default_batch_calls() -> u32 {
    50_000
}

fn default_attempts() -> u32 {
    5
}

fn default_key_seconds() -> u32 {
    300
}

fn yes() -> bool {
    true
}

impl JudgeConfig {
    pub fn timeout_seconds(&self) -> f64 {
        let is_flex = self.service_tier == Some(ServiceTier::Flex);
        self.timeout_seconds.unwrap_or(if is_flex { 600.0 } else { 60.0 })
    }

    /// The output tokens that a call may be billed for beyond its cap.
    pub fn output_overhead(&self) -> u32 {
        let host = self.base_url.as_ref().and_then(Url::host_str);
        let thinks_past_the_cap = host == Some("generativelanguage.googleapis.com");
        self.output_overhead_tokens.unwrap_or(if thinks_past_the_cap { 1024 } else { 0 })
    }

    /// Whether calls to this judge may ask for log-probabilities.
    pub fn has_logprobs(&self) -> bool {
        match self.api {
            Api::OpenAi => self.logprobs,
            Api::Anthropic | Api::SystemOne | Api::Decisions | Api::Http => false,
        }
    }

    /// Whether the judge can say how sure it is of a verdict.
    pub fn gives_confidence(&self) -> bool {
        self.has_logprobs() || self.api.is_for_decisions()
    }

    /// Whether the judge's price comes from the table of prices.
    pub fn has_a_listed_price(&self) -> bool {
        self.usd_per_million.is_none() && !matches!(self.api, Api::SystemOne | Api::Http)
    }

    /// Whether the judge is the user's own service and costs nothing, so that it needs no budget.
    pub fn is_free(&self) -> bool {
        self.api == Api::Http && self.usd_per_call.is_none_or(|usd| usd == Usd::ZERO)
    }

    /// Names a key that is set, and that only a chat model has a use for.
    fn chat_only_key(&self) -> Option<&'static str> {
        let keys = [
            ("batch", self.batch),
            ("temperature", self.temperature.is_some()),
            ("parameters", !self.parameters.is_empty()),
            ("service_tier", self.service_tier.is_some()),
            ("output_cap_field", self.output_cap_field.is_some()),
            ("max_reason_chars", self.max_reason_chars.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }

    /// Whether the prompt cache is asked to last an hour, for which Anthropic charges more.
    pub fn caches_for_an_hour(&self) -> bool {
        self.parameters.get("cache_control").is_some_and(|control| control["ttl"] == "1h")
    }

    /// Returns the first mistake in the judge's settings.
    pub(super) fn check(&self) -> Result<(), String> {
        let url = self.base_url.as_ref();
        let anthropic = self.api == Api::Anthropic;
        let is_variable = |name: &String| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let writes_cache = self.prompt_cache || self.parameters.contains_key("cache_control");
        let only_effort = |value: &Value| {
            value.as_object().is_some_and(|fields| fields.keys().all(|key| key == "effort"))
        };
        if let Some(key) = self.chat_only_key().filter(|_| !self.api.is_for_chat()) {
            return Err(format!(
                "`{key}` is for a chat model, and this `api` is not one; remove it"
            ));
        }
        let is_a_service = self.api == Api::Http;
        let mistakes = [
            (is_a_service && url.is_none(), "`api = \"http\"` needs the service's `base_url`"),
            (
                is_a_service && (self.usd_per_million.is_some() || self.priced_as.is_some()),
                "a service counts no tokens; give its price as `usd_per_call`",
            ),
            (
                !is_a_service && self.usd_per_call.is_some(),
                "`usd_per_call` is for `api = \"http\"`",
            ),
            (self.model.trim().is_empty(), "`model` is empty"),
            (
                self.batch_model.as_ref().is_some_and(|name| name.trim().is_empty()),
                "`batch_model` is empty",
            ),
            (
                url.is_some_and(|url| !matches!(url.scheme(), "http" | "https")),
                "`base_url` must start with http:// or https://",
            ),
            (
                url.is_some_and(|url| url.password().is_some() || !url.username().is_empty()),
                "`base_url` must hold no credentials; use `api_key_env`",
            ),
            (
                !self.api_key_env.iter().all(is_variable),
                "`api_key_env` is the name of an environment variable, not the key itself",
            ),
            (
                self.api_key_env.is_some() && self.api_key_command.is_some(),
                "set `api_key_env` or `api_key_command`, and not both",
            ),
            (
                self.usd_per_million.is_some() && self.priced_as.is_some(),
                "set `usd_per_million` or `priced_as`, and not both",
            ),
            (
                anthropic && self.service_tier == Some(ServiceTier::Flex),
                "Anthropic has no `flex` tier",
            ),
            (
                !self.parameters.get("output_config").is_none_or(only_effort),
                "`parameters.output_config` takes only `effort`; the rubric decides the format",
            ),
            (
                self.temperature.is_some_and(|value| !(0.0..=2.0).contains(&value)),
                "`temperature` must be from 0 to 2",
            ),
            (
                !(0.01..=900.0).contains(&self.timeout_seconds()),
                "`timeout_seconds` must be from 0.01 to 900",
            ),
            (
                !self.batch_discount.is_none_or(|it| (0.0..=0.9).contains(&it)),
                "`batch_discount` is the share that is taken off, from 0 to 0.9",
            ),
            (
                !(0.0..=86_400.0).contains(&self.batch_wait_seconds),
                "`batch_wait_seconds` must be from 0 to 86400",
            ),
            (
                !(0.01..=3600.0).contains(&self.batch_poll_seconds),
                "`batch_poll_seconds` must be from 0.01 to 3600",
            ),
            (
                !self.batch_deadline_seconds.is_none_or(|it| it > 0.0 && it <= 604_800.0),
                "`batch_deadline_seconds` must be above 0, and at most 604800",
            ),
            (
                self.batch && self.service_tier.is_some_and(|tier| tier != ServiceTier::Default),
                "a batch has a price of its own; set `batch` or `service_tier`, and not both",
            ),
            (
                !(1..=50_000).contains(&self.batch_max_calls),
                "`batch_max_calls` must be from 1 to 50000",
            ),
            (!(1..=100).contains(&self.max_attempts), "`max_attempts` must be from 1 to 100"),
            (
                anthropic && self.structured_output == StructuredOutput::JsonObject,
                "Anthropic has no JSON mode; set `structured_output` to `json_schema` or `none`",
            ),
            (
                anthropic && (self.output_cap_field.is_some() || self.max_reason_chars.is_some()),
                "Anthropic takes neither `output_cap_field` nor `max_reason_chars`",
            ),
            (self.prompt_cache && !anthropic, "`prompt_cache` is for `api = \"anthropic\"`"),
            (
                writes_cache && self.usd_per_million.is_some_and(|it| it.cache_write.is_none()),
                "a write to the prompt cache costs more than input; set `usd_per_million.cache_write`",
            ),
            (
                self.caches_for_an_hour()
                    && self.usd_per_million.is_some_and(|it| {
                        it.cache_write.is_some_and(|write| write.nanos() / 2 < it.input.nanos())
                    }),
                "a write to the cache for an hour costs twice the input; raise `usd_per_million.cache_write`",
            ),
        ];
        if let Some((_, mistake)) = mistakes.iter().find(|(made, _)| *made) {
            return Err((*mistake).to_owned());
        }
        match self.parameters.keys().find(|key| !PARAMETERS.contains(&key.as_str())) {
            Some(key) => Err(format!(
                "`parameters.{key}` is not one that is known to keep a call within its hold: {}",
                PARAMETERS.join(", ")
            )),
            None => Ok(()),
        }
    }
}
