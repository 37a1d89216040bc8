//! Judges: what to send a model, what a call can cost at most, and what came back.

mod abilities;
mod anthropic;
pub mod batch;
mod bill;
mod decisions;
mod endpoint;
mod fault;
mod headers;
mod key;
mod openai;
mod price;
mod refusals;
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
use juror_base::{
    config::{Api, Config, JudgeConfig},
    model::{Error, ErrorCause, Result},
};
use juror_core::{Amount, Ask, Digest, Evaluation, Hasher, Rubric, Usage, Usd, limits::clip};
use juror_store::Hold;
use serde_json::{Map, Value, json};

pub use self::{
    abilities::{can_answer, check_abilities},
    bill::{Bill, Billed},
    endpoint::{describe, retry_after},
    fault::{Fault, misconfiguration_reason, unquoted, without_provider_text},
    openai::similarity,
    price::{Downloads, KnownPrices, discounted, download as download_prices},
    refusals::mentions_logprobs,
    request::{Request, RequestOptions},
};
use self::{
    endpoint::{Endpoint, Host},
    key::Keys,
    price::Price,
    refusals::Refusals,
    request::Wants,
};

/// How many bytes of a reply's body are kept, for the result of a call that failed.
const KEPT_REPLY_BYTES: usize = 64 << 10;

/// One model at one address, as the config describes it. It builds requests, prices them and sends
/// them. Budgets, rate limits and retries are left to its callers.
pub struct Judge {
    pub name: Arc<str>,
    pub config: JudgeConfig,
    endpoint: Endpoint,
    keys: Keys,
    price: Price,
    pub refusals: Refusals,
    /// The request fields that the config adds, `temperature` included.
    parameters: Map<String, Value>,
    /// A hash of the model and of the settings that can change a verdict.
    identity: Digest,
    /// The parameters that can change a verdict, each as `name=value`.
    pub settings: Vec<String>,
}

/// What came of one call.
pub struct Reply {
    /// The model's text, or why the call gave none that can be used.
    pub text: Result<String, Fault>,
    pub billed: Billed,
    /// The start of the response's body, with any key removed. `None` if no response arrived.
    pub raw: Option<String>,
    /// The probability that the model gave its own verdict, if the request asked for
    /// log-probabilities and the reply has them.
    pub confidence: Option<f64>,
    /// The model that the reply names, which may be a dated version of the one asked for.
    pub model: Option<String>,
}

impl Reply {
    /// The outcome of a call to which no response arrived.
    fn none(fault: Fault, billed: Billed) -> Self {
        Self { text: Err(fault), billed, raw: None, confidence: None, model: None }
    }
}

impl Judge {
    /// Builds a judge from its config. It fails if the model has no price. A missing key fails only
    /// [`Judge::ready`], so that commands which make no call work without a key.
    pub fn new(name: &str, config: &JudgeConfig) -> Result<Self, String> {
        let at = |message| format!("judge `{name}`: {message}");
        let endpoint = Endpoint::new(config).map_err(at)?;
        let price = Price::find(config, endpoint.url()).map_err(at)?;
        let mut parameters = config.parameters.clone();
        parameters.extend(config.temperature.map(|value| ("temperature".to_owned(), value.into())));
        // Prompt caching changes no verdict, so its parameters are no part of the identity.
        let mut deciding = parameters.clone();
        deciding.retain(|key, _| !key.contains("cache"));
        let identity = Hasher::new("judge").json(&json!({
            "model": config.model,
            "parameters": deciding,
            "structured_output": config.structured_output,
            "max_reason_chars": config.max_reason_chars,
        }));
        let identity = identity.finish();
        deciding.sort_keys();
        let setting = |(name, value): (&String, &Value)| match value {
            Value::String(text) => format!("{name}={text}"),
            other => format!("{name}={other}"),
        };
        Ok(Self {
            name: name.into(),
            config: config.clone(),
            keys: Keys::new(config, endpoint.host()),
            endpoint,
            price,
            refusals: Refusals::default(),
            parameters,
            identity,
            settings: deciding.iter().map(setting).collect(),
        })
    }

    /// Fails if the API key, or a header's environment variable, is missing.
    pub fn ready(&self) -> Result<(), String> {
        let ready = self.keys.ready().and_then(|()| self.endpoint.ready());
        ready.map_err(|message| format!("judge `{}`: {message}", self.name))
    }

    /// How the latest attempt to call this judge went. A job's result has that only as a message.
    pub fn last_outcome(&self) -> Option<ErrorCause> {
        *self.endpoint.last_outcome.lock()
    }

    pub(crate) fn note_outcome(&self, cause: ErrorCause) {
        *self.endpoint.last_outcome.lock() = Some(cause);
    }

    /// A phrase for people that says where this judge's price comes from.
    pub fn price_origin(&self) -> String {
        self.price.origin()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.config.timeout_seconds())
    }

    /// A short hash of the model and of the settings that can change a verdict.
    pub fn identity(&self) -> String {
        self.identity.short()
    }

    /// A hash of what is asked and of whom: the messages, the model and its settings.
    pub fn question_digest(&self, ask: &Ask) -> Digest {
        let (purpose, first, second) = match ask {
            Ask::Verdict(prompt, _) => ("question", &*prompt.system, &*prompt.user),
            Ask::Service(job, _) => ("job", &*job.content, ""),
            Ask::Similarity([output, expected]) => ("similarity", &**output, &**expected),
        };
        Hasher::new(purpose).part(self.identity.as_bytes()).part(first).part(second).finish()
    }

    /// The key under which a verdict is cached.
    pub fn content_hash(&self, rubric_digest: &str, question: &Digest) -> Digest {
        let hasher = Hasher::new("verdict").part(rubric_digest);
        hasher.part(self.endpoint.url().as_str()).part(question.as_bytes()).finish()
    }

    /// The most that sending `request` once can cost, at the prices in force at `at`. A hold
    /// reserves this amount.
    pub fn worst_case(&self, request: &Request, at: Timestamp) -> Amount {
        self.dearest(request.most, request, at)
    }

    /// A tighter [`Self::worst_case`], now that `bill` has told how many input tokens `request`
    /// has. It allows a tenth more than that count.
    ///
    /// Returns `None` if that bound is no lower, if it would not cover `bill` itself, or if the
    /// next call may reach another provider that counts differently, as through OpenRouter.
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

    /// The most that a call of `request` can cost if it uses no more tokens than `most`.
    fn dearest(&self, most: Usage, request: &Request, at: Timestamp) -> Amount {
        // The provider may write all of the input to its prompt cache, or read it from there.
        let cases = [
            most,
            Usage { cache_write_tokens: most.input_tokens, ..most },
            Usage { cache_read_tokens: most.input_tokens, ..most },
        ];
        let dearest =
            |at| cases.iter().map(|usage| self.price.expected(usage, at)).max().unwrap_or_default();
        let mut usd = match request.options.in_batch {
            true => discounted(
                dearest(at).max(dearest(at + batch::PRICED_WITHIN)),
                self.batch_discount(),
            ),
            false => dearest(at),
        };
        usd += self.config.usd_per_call.unwrap_or_default();
        Amount { usd, tokens: most.total_tokens(), calls: 1 }
    }

    /// What an ordinary call with this bill cost, at the prices in force at `at`.
    pub fn cost(&self, bill: &Bill, at: Timestamp) -> Amount {
        let usd = self.config.usd_per_call.unwrap_or_else(|| self.price.cost(bill, at));
        Amount { usd, tokens: bill.usage.total_tokens(), calls: 1 }
    }

    /// An estimate of what a call with this usage would cost now.
    pub fn likely_cost(&self, usage: &Usage, in_batch: bool) -> Usd {
        let listed = self
            .config
            .usd_per_call
            .unwrap_or_else(|| self.price.expected(usage, Timestamp::now()));
        if in_batch { discounted(listed, self.batch_discount()) } else { listed }
    }

    /// The service tier of `bill`, if it may be dearer than the tier that holds are priced at.
    pub fn unasked_tier<'a>(&self, bill: &'a Bill) -> Option<&'a str> {
        self.price.unasked_tier(bill)
    }

    /// Sends `request` once. It takes a [`Hold`] so that no call can be made without money reserved
    /// for it.
    pub async fn call(&self, request: &Request, hold: &mut Hold) -> Reply {
        // A hold lasts for one timeout, so the time spent on fetching a key is taken off the
        // call's.
        let started = Instant::now();
        let key = match Box::pin(self.keys.current()).await {
            Ok(key) => key,
            Err(why) => {
                self.note_outcome(ErrorCause::KeyCommandFailed);
                return Reply::none(Fault::Blocked(why), Billed::Nothing);
            }
        };
        let timeout = self.timeout().saturating_sub(started.elapsed());
        // From here on the call may be billed, so dropping the hold no longer releases it.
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
        if let (200..300, Err(fault)) = (response.status, &reply.text)
            && let Some(cause) = fault.cause_inside_success()
        {
            self.note_outcome(cause);
        }
        // A refused key that is about to be renewed should not pause the judge.
        if self.keys.report(key.as_ref(), response.refuses_the_key()).await {
            reply.text = reply.text.map_err(|fault| Fault::KeyExpired(fault.to_string()));
        }
        reply
    }

    /// Interprets the response to `request`, whether it came at once or in a batch.
    fn reply(&self, request: &Request, response: &endpoint::Response) -> Reply {
        let body: Value = serde_json::from_str(&response.body).unwrap_or_default();
        let (mut text, billed) = self.read(request, response, &body);
        let verdict = request.verdict.as_ref().filter(|_| request.options.with_confidence);
        let mut confidence =
            verdict.and_then(|verdict| verdict.confidence(&openai::logprobs(&body)?));
        if let (Ok(_), Wants::Probabilities, Some(verdict)) =
            (&text, request.wants, &request.verdict)
        {
            let written = decisions::probabilities(&body, &request.questions).and_then(|given| {
                verdict
                    .reply_from_probabilities(&request.questions, &given)
                    .map_err(Fault::Malformed)
            });
            confidence = written.as_ref().ok().map(|(_, confidence)| *confidence);
            text = written.map(|(reply, _)| reply);
        }
        let model = body["model"].as_str().filter(|it| !it.is_empty()).map(|it| clip(it, 128));
        Reply { text, billed, raw: Some(clip(&response.body, KEPT_REPLY_BYTES)), confidence, model }
    }

    fn usage(&self, body: &Value) -> Option<Usage> {
        match self.config.api {
            Api::OpenAi => openai::usage(&body["usage"]),
            Api::Anthropic => anthropic::usage(&body["usage"]),
            Api::SystemOne | Api::Decisions => decisions::usage(&body["usage"]),
            Api::Http => None,
        }
    }

    /// The model's text or the fault in a response, and what the call cost. `body` is the
    /// response's body, parsed.
    fn read(
        &self,
        request: &Request,
        response: &endpoint::Response,
        body: &Value,
    ) -> (Result<String, Fault>, Billed) {
        let must_be_finished = request.wants == Wants::Verdict;
        let (text, usage) = match self.config.api {
            _ if request.wants == Wants::Embeddings => {
                (Ok(response.body.clone()), openai::embedding_usage(&body["usage"]))
            }
            Api::OpenAi => (openai::text(body, must_be_finished), self.usage(body)),
            Api::Anthropic => (anthropic::text(body, must_be_finished), self.usage(body)),
            // The caller reads the probabilities, once it is known that the reply has no fault.
            Api::SystemOne | Api::Decisions => (Ok(String::new()), self.usage(body)),
            Api::Http => return read_service(response, body),
        };
        let billed = Billed::of_reply(body, usage);
        if response.status == 501 && self.config.api.is_for_decisions() {
            let why = "HTTP 501: the server's model is no decision model; check `model` and `api`";
            return (Err(Fault::Blocked(why.to_owned())), Billed::Nothing);
        }

        // An error status decides the fault, and also the bill if the reply reports none.
        if !(200..300).contains(&response.status) {
            let fault = fault::classify(response.status, body, response.retry_after);
            let billed = match billed {
                Billed::UNKNOWN => {
                    Billed::of_error(response.status, &fault, self.endpoint.host(), &response.body)
                }
                reported => reported,
            };
            let fault = self.reconsider(fault, request, response);
            return (Err(fault), billed);
        }

        // A reply with a success status can still be unusable, and is billed all the same.
        let fault = match response.oversized {
            true => Some(Fault::oversized()),
            false => fault::inside_success(body, response.retry_after),
        };
        let fault = fault.or_else(|| self.prompt_cut(request, usage?));
        (fault.map_or(text, Err), billed)
    }

    /// The fault for a server that silently dropped part of the prompt, whose verdict would be
    /// about only part of the sample. OpenAI, Azure and Anthropic reject a prompt that is too long
    /// instead.
    fn prompt_cut(&self, request: &Request, usage: Usage) -> Option<Fault> {
        let may_cut =
            matches!(self.endpoint.host(), Host::OpenRouter | Host::TypeSafe | Host::Other);
        if !(may_cut && self.config.detect_cut_prompts) || request.wants == Wants::AnyReply {
            return None;
        }
        Some(Fault::prompt_cut(usage.input_tokens, request.cut_to(usage.input_tokens)?))
    }
}

/// The verdict's text or the fault in a service's response, and whether the call is charged.
fn read_service(response: &endpoint::Response, body: &Value) -> (Result<String, Fault>, Billed) {
    let fault = match response.status {
        200..300 if response.oversized => Fault::oversized(),
        200..300 => return (Ok(response.body.clone()), Billed::Reported(Bill::default())),
        // No probe can tell what a service needs of a job, so its rejection is taken at its word.
        400 | 413 | 422 => Fault::Rejected(format!(
            "HTTP {}: {}",
            response.status,
            clip(response.body.trim(), 400)
        )),
        status => match fault::classify(status, body, response.retry_after) {
            Fault::Unexplained(message) => Fault::Rejected(message),
            fault => fault,
        },
    };
    let billed = Billed::of_error(response.status, &fault, Host::Other, "");
    (Err(fault), billed)
}

/// Every judge of the config, by name.
pub fn all(config: &Config) -> Result<BTreeMap<String, Judge>> {
    let judges =
        config.judges.iter().map(|(name, judge)| Ok((name.clone(), Judge::new(name, judge)?)));
    judges.collect::<Result<_, String>>().map_err(Error::invalid)
}

/// Whether price downloads matter: some judge has no configured price and is not on this machine.
pub fn needs_current_prices(config: &Config) -> bool {
    let mut listed = config.judges.values().filter(|judge| judge.has_a_listed_price());
    listed.any(|judge| !endpoint::is_loopback(&endpoint::url(judge)))
}

/// The error message for a rubric whose judge is not in the config.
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
        can_answer((question.judge, judge.config.api), question.judge, rubric)?;
        let options =
            RequestOptions { in_batch: judge.batches(&question.ask), ..RequestOptions::default() };
        let request = judge.build_request(options, &question.ask, rubric.max_output_tokens());
        sum += judge.worst_case(&request, Timestamp::now()).usd;
        Ok(sum)
    })
}
