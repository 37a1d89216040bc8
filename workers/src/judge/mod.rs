//! Judges: what to send a model, what a call can cost at most, and what came back.

mod anthropic;
mod endpoint;
mod fault;
mod openai;
mod price;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use juror_core::{Amount, Digest, Hasher, Prompt, Usage, VerdictSchema, limits::clip};
use serde_json::{Map, Value, json};
use unicode_normalization::UnicodeNormalization;

pub use self::fault::Fault;
use self::{endpoint::Endpoint, price::Price};
use crate::{
    config::{Api, Config, JudgeConfig},
    exit::bad_input,
    store::Hold,
};

/// How much of a failed reply a result keeps.
const KEPT_REPLY_BYTES: usize = 64 << 10;

pub struct Judge {
    pub name: Arc<str>,
    pub config: JudgeConfig,
    endpoint: Endpoint,
    price: Price,
    /// The request fields that the config adds, `temperature` included.
    parameters: Map<String, Value>,
    /// The model and its parameters.
    identity: Digest,
}

/// One call, ready to send as often as it takes.
pub struct Request {
    body: String,
    /// Upper bounds on what the judge can bill.
    most: Usage,
    /// About what a provider's rate limiter will count.
    pub likely_tokens: u32,
}

/// What came of one call.
pub struct Reply {
    /// The model's text, if it finished one.
    pub text: Result<String, Fault>,
    pub billed: Billed,
    /// The body, with any key removed. `None` if no reply arrived.
    pub raw: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Billed {
    Reported(Usage),
    /// Providers do not bill a call that failed in this way.
    Nothing,
    Unknown,
}

impl Judge {
    /// Fails for a model without a price. A missing key fails only [`Judge::ready`].
    pub fn new(name: &str, config: &JudgeConfig) -> Result<Self, String> {
        let at = |message| format!("judge `{name}`: {message}");
        let endpoint = Endpoint::new(config).map_err(at)?;
        let price = Price::find(config, endpoint.url()).map_err(at)?;
        let mut parameters = config.parameters.clone();
        parameters.extend(config.temperature.map(|value| ("temperature".to_owned(), value.into())));
        let identity = Hasher::new("judge").json(&json!({
            "model": config.model,
            "parameters": parameters,
            "structured_output": config.structured_output,
            "max_reason_chars": config.max_reason_chars,
        }));
        let identity = identity.finish();
        Ok(Self {
            name: name.into(),
            config: config.clone(),
            endpoint,
            price,
            parameters,
            identity,
        })
    }

    /// Whether the key that the config names is there.
    pub fn ready(&self) -> Result<(), String> {
        self.endpoint.ready().map_err(|message| format!("judge `{}`: {message}", self.name))
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.config.timeout_seconds)
    }

    /// Covers the model, its parameters and the messages: what is asked, and of whom.
    pub fn question_digest(&self, prompt: &Prompt) -> Digest {
        let hasher = Hasher::new("question").part(self.identity.as_bytes());
        hasher.part(&prompt.system).part(&prompt.user).finish()
    }

    /// The key under which a verdict is cached.
    pub fn content_hash(&self, rubric_digest: &str, question: &Digest) -> Digest {
        let hasher = Hasher::new("verdict").part(rubric_digest);
        hasher.part(self.endpoint.url().as_str()).part(question.as_bytes()).finish()
    }

    pub fn request(&self, prompt: &Prompt, verdict: &VerdictSchema, max_output: u32) -> Request {
        let (mut body, overhead) = match self.config.api {
            Api::OpenAi => (
                openai::body(&self.config, self.endpoint.host(), prompt, verdict, max_output),
                1024,
            ),
            Api::Anthropic => (anthropic::body(&self.config, prompt, verdict, max_output), 2048),
        };
        for (key, value) in &self.parameters {
            body[key] = value.clone();
        }
        // The verdict's schema, which providers bill as input.
        let format = ["response_format", "output_config"].iter().find_map(|key| body.get(key));
        let format_bytes = format.map_or(0, |format| format.to_string().len());
        let bytes = most_tokens(&prompt.system) + most_tokens(&prompt.user) + format_bytes as u64;
        let most = Usage {
            input_tokens: bytes + u64::from(self.config.input_overhead_tokens.unwrap_or(overhead)),
            output_tokens: u64::from(max_output) + u64::from(self.config.output_overhead_tokens),
            ..Usage::default()
        };
        let likely_tokens = u32::try_from(bytes / 3).unwrap_or(u32::MAX).saturating_add(max_output);
        Request { body: body.to_string(), most, likely_tokens }
    }

    /// The most that sending `request` once can take, at the prices of the time `at`.
    pub fn worst_case(&self, request: &Request, at: Timestamp) -> Amount {
        // The provider may write all of the input to its prompt cache, or read it from there.
        let most = request.most;
        let cases = [
            most,
            Usage { cache_write_tokens: most.input_tokens, ..most },
            Usage { cache_read_tokens: most.input_tokens, ..most },
        ];
        let usd = cases.iter().map(|usage| self.price.cost(usage, at)).max().unwrap_or_default();
        Amount { usd, tokens: most.total_tokens(), calls: 1 }
    }

    pub fn cost(&self, usage: &Usage, at: Timestamp) -> Amount {
        Amount { usd: self.price.cost(usage, at), tokens: usage.total_tokens(), calls: 1 }
    }

    /// Sends `request` once. This is the only route to a model, and it takes a hold.
    pub async fn call(&self, request: &Request, hold: &mut Hold) -> Reply {
        hold.begin();
        let response = match self.endpoint.post(request.body.clone(), self.timeout()).await {
            Ok(response) => response,
            Err(failure) => {
                let billed = if failure.connected { Billed::Unknown } else { Billed::Nothing };
                let fault = Fault::Unavailable { message: failure.message, retry_after: None };
                return Reply { text: Err(fault), billed, raw: None };
            }
        };
        let (text, billed) = self.read(&response);
        Reply { text, billed, raw: Some(clip(&response.body, KEPT_REPLY_BYTES)) }
    }

    fn read(&self, response: &endpoint::Response) -> (Result<String, Fault>, Billed) {
        let body: Value = serde_json::from_str(&response.body).unwrap_or_default();
        if !(200..300).contains(&response.status) {
            let free = matches!(response.status, 400..500 | 503 | 529);
            let fault = fault::classify(response.status, &body, response.retry_after);
            return (Err(fault), if free { Billed::Nothing } else { Billed::Unknown });
        }
        let (text, usage) = match self.config.api {
            Api::OpenAi => (openai::text(&body), openai::usage(&body["usage"])),
            Api::Anthropic => (anthropic::text(&body), anthropic::usage(&body["usage"])),
        };
        let text = match fault::inside_success(&body, response.retry_after) {
            _ if response.oversized => Err(Fault::oversized()),
            Some(fault) => Err(fault),
            None => text,
        };
        // No prompt is free of tokens, so a count of 0 is a server that does not count.
        let usage = usage.filter(|usage| usage.input_tokens > 0);
        (text, usage.map_or(Billed::Unknown, Billed::Reported))
    }
}

/// A token covers at least one byte, but a tokenizer may first normalise text into more bytes.
fn most_tokens(text: &str) -> u64 {
    if text.is_ascii() {
        return text.len() as u64;
    }
    let composed: usize = text.nfc().map(char::len_utf8).sum();
    let compatible: usize = text.nfkc().map(char::len_utf8).sum();
    text.len().max(composed).max(compatible) as u64
}

/// Every judge of the config, by name.
pub fn all(config: &Config) -> anyhow::Result<BTreeMap<String, Judge>> {
    let judges =
        config.judges.iter().map(|(name, judge)| Ok((name.clone(), Judge::new(name, judge)?)));
    judges.collect::<Result<_, String>>().map_err(bad_input)
}

/// Why a rubric cannot run when the config lacks its judge.
pub fn missing(rubric: &str, judge: &str) -> String {
    format!(
        "the rubric `{rubric}` needs a model; add `[judges.{judge}]` to juror.toml, with `api`, \
         `base_url` and `model` (`juror init` writes an example)"
    )
}
