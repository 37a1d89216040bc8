//! Judges: what to send a model, what a call can cost at most, and what came back.

mod anthropic;
mod endpoint;
mod fault;
mod openai;
mod price;
mod request;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use juror_core::{Amount, Ask, Digest, Evaluation, Hasher, Rubric, Usage, Usd, limits::clip};
use serde_json::{Map, Value, json};

use self::{endpoint::Endpoint, price::Price, request::Wants};
pub use self::{
    fault::{Fault, unquoted},
    openai::similarity,
    request::Request,
};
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

    /// Stands for the model and its parameters.
    pub fn identity(&self) -> String {
        self.identity.short()
    }

    /// Covers the model, its parameters and the messages: what is asked, and of whom.
    pub fn question_digest(&self, ask: &Ask) -> Digest {
        let (purpose, first, second) = match ask {
            Ask::Verdict(prompt, _) => ("question", &prompt.system, &prompt.user),
            Ask::Similarity([output, expected]) => ("similarity", output, expected),
        };
        Hasher::new(purpose).part(self.identity.as_bytes()).part(first).part(second).finish()
    }

    /// The key under which a verdict is cached.
    pub fn content_hash(&self, rubric_digest: &str, question: &Digest) -> Digest {
        let hasher = Hasher::new("verdict").part(rubric_digest);
        hasher.part(self.endpoint.url().as_str()).part(question.as_bytes()).finish()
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
        let response = match self.endpoint.post(request, self.timeout()).await {
            Ok(response) => response,
            Err(failure) => {
                let billed = if failure.connected { Billed::Unknown } else { Billed::Nothing };
                let fault = Fault::Unavailable { message: failure.message, retry_after: None };
                return Reply { text: Err(fault), billed, raw: None };
            }
        };
        let (text, billed) = self.read(request.wants, &response);
        Reply { text, billed, raw: Some(clip(&response.body, KEPT_REPLY_BYTES)) }
    }

    fn read(&self, wants: Wants, response: &endpoint::Response) -> (Result<String, Fault>, Billed) {
        let body: Value = serde_json::from_str(&response.body).unwrap_or_default();
        if !(200..300).contains(&response.status) {
            let free = matches!(response.status, 400..500 | 503 | 529);
            let fault = fault::classify(response.status, &body, response.retry_after);
            return (Err(fault), if free { Billed::Nothing } else { Billed::Unknown });
        }
        let finished = wants == Wants::Verdict;
        let (text, usage) = match self.config.api {
            _ if wants == Wants::Embeddings => {
                (Ok(response.body.clone()), openai::embedding_usage(&body["usage"]))
            }
            Api::OpenAi => (openai::text(&body, finished), openai::usage(&body["usage"])),
            Api::Anthropic => (anthropic::text(&body, finished), anthropic::usage(&body["usage"])),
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

/// The most that one attempt at each of an evaluation's questions can cost.
pub fn worst_case(
    judges: &BTreeMap<String, Judge>,
    rubric: &Rubric,
    evaluation: &Evaluation<'_>,
) -> Result<Usd, String> {
    evaluation.questions.iter().try_fold(Usd::ZERO, |mut sum, question| {
        let judge =
            judges.get(question.judge).ok_or_else(|| missing(rubric.name(), question.judge))?;
        sum += judge
            .worst_case(&judge.request(&question.ask, rubric.max_output_tokens()), Timestamp::now())
            .usd;
        Ok(sum)
    })
}
