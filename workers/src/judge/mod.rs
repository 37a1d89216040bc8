//! Judges: what to send a model, what a call can cost at most, and what came back.

mod anthropic;
pub mod batch;
mod bill;
mod endpoint;
mod fault;
mod headers;
mod key;
mod openai;
mod price;
mod request;
#[cfg(test)]
mod tests;
mod tokens;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{Amount, Ask, Digest, Evaluation, Hasher, Rubric, Usage, Usd, limits::clip};
use serde_json::{Map, Value, json};

pub use self::{
    bill::{Bill, Billed},
    endpoint::{describe, retry_after},
    fault::{Fault, set_up_mistake, unquoted, without_quotes},
    openai::similarity,
    price::discounted,
    request::{Manner, Request},
};
use self::{
    endpoint::{Endpoint, Host},
    key::Keys,
    price::Price,
    request::Wants,
};
use crate::{
    config::{Api, Config, JudgeConfig},
    model::{Error, Result},
    store::Hold,
};

/// How much of a failed reply a result keeps.
const KEPT_REPLY_BYTES: usize = 64 << 10;

pub struct Judge {
    pub name: Arc<str>,
    pub config: JudgeConfig,
    endpoint: Endpoint,
    keys: Keys,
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
    /// How likely the model found its verdict, if the request asked and the reply says.
    pub confidence: Option<f64>,
    /// The one that it names.
    pub model: Option<String>,
}

impl Reply {
    fn none(fault: Fault, billed: Billed) -> Self {
        Self { text: Err(fault), billed, raw: None, confidence: None, model: None }
    }
}

impl Judge {
    /// Fails for a model without a price. A missing key fails only [`Judge::ready`].
    pub fn new(name: &str, config: &JudgeConfig) -> Result<Self, String> {
        let at = |message| format!("judge `{name}`: {message}");
        let endpoint = Endpoint::new(config).map_err(at)?;
        let price = Price::find(config, endpoint.url()).map_err(at)?;
        let mut parameters = config.parameters.clone();
        parameters.extend(config.temperature.map(|value| ("temperature".to_owned(), value.into())));
        // How a prompt is cached changes no verdict.
        let mut deciding = parameters.clone();
        deciding.retain(|key, _| !key.contains("cache"));
        let identity = Hasher::new("judge").json(&json!({
            "model": config.model,
            "parameters": deciding,
            "structured_output": config.structured_output,
            "max_reason_chars": config.max_reason_chars,
        }));
        let identity = identity.finish();
        Ok(Self {
            name: name.into(),
            config: config.clone(),
            keys: Keys::new(config, endpoint.host()),
            endpoint,
            price,
            parameters,
            identity,
        })
    }

    /// Whether the key that the config names is there.
    pub fn ready(&self) -> Result<(), String> {
        let ready = self.keys.ready().and_then(|()| self.endpoint.ready());
        ready.map_err(|message| format!("judge `{}`: {message}", self.name))
    }

    /// Where its price comes from, for people.
    pub fn price_origin(&self) -> String {
        self.price.origin()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.config.timeout_seconds())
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
        self.dearest(request.most, request, at)
    }

    /// The same once the judge has counted the request's input, with a tenth to spare. `None` if that
    /// is no less, or if the next call may reach another provider, who counts in another way.
    pub fn worst_case_after(
        &self,
        request: &Request,
        bill: &Bill,
        at: Timestamp,
    ) -> Option<Amount> {
        let input_tokens = bill.usage.input_tokens.saturating_add(bill.usage.input_tokens / 10);
        let most = self.dearest(Usage { input_tokens, ..request.most }, request, at);
        let is_less =
            input_tokens < request.most.input_tokens && self.cost(bill, at).usd <= most.usd;
        (is_less && self.endpoint.host() != Host::OpenRouter).then_some(most)
    }

    fn dearest(&self, most: Usage, request: &Request, at: Timestamp) -> Amount {
        // The provider may write all of the input to its prompt cache, or read it from there.
        let cases = [
            most,
            Usage { cache_write_tokens: most.input_tokens, ..most },
            Usage { cache_read_tokens: most.input_tokens, ..most },
        ];
        let dearest =
            |at| cases.iter().map(|usage| self.price.expected(usage, at)).max().unwrap_or_default();
        let usd = match request.manner.in_batch {
            true => discounted(
                dearest(at).max(dearest(at + batch::PRICED_WITHIN)),
                self.batch_discount(),
            ),
            false => dearest(at),
        };
        Amount { usd, tokens: most.total_tokens(), calls: 1 }
    }

    pub fn cost(&self, bill: &Bill, at: Timestamp) -> Amount {
        Amount { usd: self.price.cost(bill, at), tokens: bill.usage.total_tokens(), calls: 1 }
    }

    /// About what a question of this size would cost.
    pub fn likely_cost(&self, usage: &Usage, in_batch: bool) -> Usd {
        let listed = self.price.expected(usage, Timestamp::now());
        if in_batch { discounted(listed, self.batch_discount()) } else { listed }
    }

    /// The service tier of this bill, if it is dearer than the one that holds are priced at.
    pub fn unasked_tier<'a>(&self, bill: &'a Bill) -> Option<&'a str> {
        self.price.unasked_tier(bill)
    }

    /// Sends `request` once. This is the only route to a model, and it takes a hold.
    pub async fn call(&self, request: &Request, hold: &mut Hold) -> Reply {
        // A hold lasts for one time-out, so the time that a new key takes comes out of that.
        let started = Instant::now();
        let key = match Box::pin(self.keys.current()).await {
            Ok(key) => key,
            Err(why) => return Reply::none(Fault::Blocked(why), Billed::Nothing),
        };
        let timeout = self.timeout().saturating_sub(started.elapsed());
        hold.begin();
        let response = match self.endpoint.post(request, key.as_deref(), timeout).await {
            Ok(response) => response,
            Err(failure) => {
                let billed = if failure.connected { Billed::UNKNOWN } else { Billed::Nothing };
                let fault = Fault::Unavailable { message: failure.message, retry_after: None };
                return Reply::none(fault, billed);
            }
        };
        let mut reply = self.reply(request, &response);
        if self.keys.report(key.as_ref(), response.refuses_the_key()).await {
            reply.text = reply.text.map_err(|fault| Fault::KeyExpired(fault.to_string()));
        }
        reply
    }

    fn reply(&self, request: &Request, response: &endpoint::Response) -> Reply {
        let body: Value = serde_json::from_str(&response.body).unwrap_or_default();
        let (text, billed) = self.read(request, response, &body);
        let verdict = request.verdict.as_ref().filter(|_| request.manner.with_confidence);
        let confidence = verdict.and_then(|verdict| verdict.confidence(&openai::logprobs(&body)?));
        let model = body["model"].as_str().filter(|it| !it.is_empty()).map(|it| clip(it, 128));
        Reply { text, billed, raw: Some(clip(&response.body, KEPT_REPLY_BYTES)), confidence, model }
    }

    fn usage(&self, body: &Value) -> Option<Usage> {
        match self.config.api {
            Api::OpenAi => openai::usage(&body["usage"]),
            Api::Anthropic => anthropic::usage(&body["usage"]),
        }
    }

    fn read(
        &self,
        request: &Request,
        response: &endpoint::Response,
        body: &Value,
    ) -> (Result<String, Fault>, Billed) {
        let finished = request.wants == Wants::Verdict;
        let (text, usage) = match self.config.api {
            _ if request.wants == Wants::Embeddings => {
                (Ok(response.body.clone()), openai::embedding_usage(&body["usage"]))
            }
            Api::OpenAi => (openai::text(body, finished), self.usage(body)),
            Api::Anthropic => (anthropic::text(body, finished), self.usage(body)),
        };
        let billed = Billed::of_reply(body, usage);
        if !(200..300).contains(&response.status) {
            let fault = fault::classify(response.status, body, response.retry_after);
            let billed = match billed {
                Billed::UNKNOWN => {
                    Billed::of_error(response.status, &fault, self.endpoint.host(), &response.body)
                }
                reported => reported,
            };
            return (Err(fault), billed);
        }
        let fault = match response.oversized {
            true => Some(Fault::oversized()),
            false => fault::inside_success(body, response.retry_after),
        };
        (fault.or_else(|| self.prompt_cut(request, usage?)).map_or(text, Err), billed)
    }

    /// The makers' own servers reject a prompt that is too long. Others may drop part of it.
    fn prompt_cut(&self, request: &Request, usage: Usage) -> Option<Fault> {
        let may_cut = matches!(self.endpoint.host(), Host::OpenRouter | Host::Other);
        if !(may_cut && self.config.detect_cut_prompts) || request.wants == Wants::AnyReply {
            return None;
        }
        Some(Fault::prompt_cut(usage.input_tokens, request.cut_to(usage.input_tokens)?))
    }
}

/// Every judge of the config, by name.
pub fn all(config: &Config) -> Result<BTreeMap<String, Judge>> {
    let judges =
        config.judges.iter().map(|(name, judge)| Ok((name.clone(), Judge::new(name, judge)?)));
    judges.collect::<Result<_, String>>().map_err(Error::invalid)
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
        let manner = Manner { in_batch: judge.batches(&question.ask), ..Manner::default() };
        let request = judge.request_in(manner, &question.ask, rubric.max_output_tokens());
        sum += judge.worst_case(&request, Timestamp::now()).usd;
        Ok(sum)
    })
}
