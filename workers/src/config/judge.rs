//! The `[judges.NAME]` tables of the config.

use std::num::NonZeroU32;

use juror_core::Rates;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

/// Request fields that cannot raise a call's price past its hold, as `n` or `tools` could.
const PARAMETERS: [&str; 8] = [
    "chat_template_kwargs",
    "reasoning",
    "reasoning_effort",
    "seed",
    "thinking",
    "top_k",
    "top_p",
    "verbosity",
];

/// A model, and how to reach and pay it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JudgeConfig {
    #[serde(default)]
    pub api: Api,
    /// Defaults to OpenAI's or Anthropic's own, by `api`.
    #[schemars(with = "Option<String>")]
    pub base_url: Option<Url>,
    pub model: String,
    /// The environment variable that holds the key. A server that needs none may omit it.
    pub api_key_env: Option<String>,
    /// The header that carries the key, for a gateway that wants its own.
    pub api_key_header: Option<String>,
    /// Optional for a model with a known price.
    pub usd_per_million: Option<Rates>,
    pub requests_per_minute: Option<NonZeroU32>,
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
    /// Input tokens that the server may add to a prompt. 1024 by default, 2048 for Anthropic.
    pub input_overhead_tokens: Option<u32>,
    /// Output tokens that the server may bill beyond the output cap.
    #[serde(default)]
    pub output_overhead_tokens: u32,
    #[serde(default = "default_timeout")]
    #[schemars(range(min = 0.01, max = 900))]
    pub timeout_seconds: f64,
    /// Calls for one job, the first included.
    #[serde(default = "default_attempts")]
    #[schemars(range(min = 1, max = 100))]
    pub max_attempts: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Chat Completions, from OpenAI or any compatible server.
    #[default]
    OpenAi,
    /// Anthropic's Messages.
    Anthropic,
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

fn default_timeout() -> f64 {
    60.0
}

fn default_attempts() -> u32 {
    5
}

impl JudgeConfig {
    pub(super) fn check(&self) -> Result<(), String> {
        let url = self.base_url.as_ref();
        let anthropic = self.api == Api::Anthropic;
        let is_variable = |name: &String| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let mistakes = [
            (self.model.trim().is_empty(), "`model` is empty"),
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
                self.temperature.is_some_and(|value| !(0.0..=2.0).contains(&value)),
                "`temperature` must be from 0 to 2",
            ),
            (
                !(0.01..=900.0).contains(&self.timeout_seconds),
                "`timeout_seconds` must be from 0.01 to 900",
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
                self.prompt_cache
                    && self.usd_per_million.is_some_and(|it| it.cache_write.is_none()),
                "a write to the prompt cache costs more than input; set `usd_per_million.cache_write`",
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
