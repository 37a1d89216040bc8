//! What is sent to a model, with the most that it can be billed for.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use juror_base::config::{Api, ServiceTier};
use juror_core::{
    Ask, TypedQuestion, Usage, VerdictSchema,
    suite::{Message, Speaker},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Judge, anthropic, decisions,
    endpoint::Host,
    openai,
    tokens::{self, Size},
};

/// The most tokens that a chat template adds around each message after the first two.
const MESSAGE_OVERHEAD_TOKENS: u64 = 16;
/// The output tokens that a decision model may count for each answer that it could give.
const TOKENS_FOR_AN_ANSWER: u32 = 32;
/// The messages of a probe. No judge has cause to reject them, so if it does, the configuration is
/// at fault and not a sample. They are shorter than any rubric's messages.
const PROBE: [(Speaker, &str); 2] =
    [(Speaker::System, "Reply with JSON."), (Speaker::User, "Give the score 1")];

/// A request to a judge, serialised once and sent again for each retry.
pub struct Request {
    pub(super) wants: Wants,
    pub(super) body: Bytes,
    /// Upper bounds on the tokens that the judge can bill.
    pub(super) most: Usage,
    /// An estimate of the tokens that a provider's rate limiter will count: the input and the
    /// output cap.
    pub likely_tokens: u32,
    /// The length of the messages' texts, without the JSON around them.
    text_bytes: u64,
    pub(super) verdict: Option<Arc<VerdictSchema>>,
    /// What a decision model is asked. Any other request has none.
    pub(super) questions: Vec<TypedQuestion>,
    max_output: u32,
    pub options: RequestOptions,
    /// Whether the request asks for log-probabilities: `options` wants them, and the judge was not
    /// known to refuse them.
    pub asks_for_logprobs: bool,
}

/// A request's JSON. The messages are most of it, so they are borrowed until it is written.
#[derive(Serialize)]
pub(super) struct Body<'a> {
    /// An object with all the other fields.
    #[serde(flatten)]
    fields: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<Vec<Turn<'a>>>,
}

#[derive(Serialize)]
struct Turn<'a> {
    role: Speaker,
    content: &'a str,
}

impl<'a> Body<'a> {
    pub(super) fn new(fields: Value, messages: &[(Speaker, &'a str)]) -> Self {
        let turns = messages.iter().map(|&(role, content)| Turn { role, content });
        Self { fields, messages: Some(turns.collect()) }
    }
}

/// The choices about a request that change no verdict, and so are no part of its cache key.
#[derive(Clone, Copy, Default)]
pub struct RequestOptions {
    /// Whether to ask for log-probabilities, from which the verdict's confidence is worked out.
    pub with_confidence: bool,
    pub in_batch: bool,
}

impl Request {
    /// If the server's count of `reported` input tokens is too low to cover the whole prompt,
    /// returns the fewest tokens that the prompt can have.
    pub(super) fn cut_to(&self, reported: u64) -> Option<u64> {
        // A server may count the state once for each question, which would hide a cut.
        let for_each = reported / self.questions.len().max(1) as u64;
        let reported = if tokens::fills_a_context(for_each) { for_each } else { reported };
        if !Size::could_be_cut_to(self.text_bytes, reported) {
            return None;
        }
        let body: Value = serde_json::from_slice(&self.body).ok()?;
        let all = |field: &str| body[field].as_array().into_iter().flatten();
        let texts = all("messages").map(|message| &message["content"]).chain(all("input"));
        let texts = texts.chain([
            &body["system"],
            &body["system"][0]["text"],
            &body["state"],
            &body["input"],
        ]);
        Size::of(texts.filter_map(Value::as_str)).cut_to(reported)
    }

    pub fn body(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// An estimate of what a provider counts against its limit on tokens queued in batches.
    pub fn likely_input_tokens(&self) -> u32 {
        self.likely_tokens.saturating_sub(self.max_output)
    }

    /// A hash of the body, which tells one sample's request from another's.
    pub fn fingerprint(&self) -> juror_core::Digest {
        juror_core::Hasher::new("request").part(&self.body).finish()
    }
}

/// What kind of reply a request expects.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wants {
    /// A finished reply that holds a verdict.
    Verdict,
    /// Whatever the model said, even if it was cut off or refused.
    AnyReply,
    Embeddings,
    /// The probabilities of the answers to typed questions.
    Probabilities,
    /// A verdict that is the whole body of the reply, from the user's own service.
    BareVerdict,
}

impl Judge {
    /// The request that puts `ask` to this judge, with an output cap of `max_output` tokens.
    pub fn build_request(&self, options: RequestOptions, ask: &Ask, max_output: u32) -> Request {
        match ask {
            Ask::Verdict(prompt, verdict) if self.config.api.is_for_decisions() => {
                self.decisions(&prompt.user, verdict.typed_questions(&prompt.system), Some(verdict))
            }
            Ask::Service(job, _) => self.posted(&job.json),
            // This request is only priced. The one that is sent has the job in place of the prompt.
            Ask::Verdict(..) if self.config.api == Api::Http => self.posted(""),
            Ask::Verdict(prompt, verdict) => self.chat(
                &[(Speaker::System, &prompt.system), (Speaker::User, &prompt.user)],
                Some(verdict),
                max_output,
                options,
            ),
            Ask::Similarity([output, expected]) => self.embeddings([output, expected]),
        }
    }

    /// A probe for `request`: an ordinary call with the same settings and a tiny fixed text. If the
    /// judge rejects the probe too, the sample was not the cause.
    pub fn probe_for(&self, request: &Request) -> Request {
        self.probe_in(RequestOptions { in_batch: false, ..request.options }, request)
    }

    /// Like [`Self::probe_for`], but the probe does not ask for log-probabilities.
    pub fn plain_probe_for(&self, request: &Request) -> Request {
        self.probe_in(RequestOptions::default(), request)
    }

    fn probe_in(&self, options: RequestOptions, request: &Request) -> Request {
        match request.wants {
            Wants::Embeddings => self.embeddings(PROBE.map(|(_, text)| text)),
            Wants::Verdict => {
                self.chat(&PROBE, request.verdict.as_ref(), request.max_output, options)
            }
            Wants::AnyReply => self.chat(&PROBE[1..], None, request.max_output, options),
            Wants::Probabilities => {
                let plain = |it: &TypedQuestion| TypedQuestion {
                    instructions: PROBE[1].1.to_owned(),
                    ..it.clone()
                };
                self.decisions(
                    PROBE[1].1,
                    request.questions.iter().map(plain).collect(),
                    request.verdict.as_ref(),
                )
            }
            Wants::BareVerdict => unreachable!("a service's rejection always blames its job"),
        }
    }

    /// The request that a suite sends to the model under test, whose reply may have any format.
    pub fn conversation(&self, messages: &[Message], max_output: u32) -> Request {
        let messages: Vec<_> =
            messages.iter().map(|message| (message.role, &*message.content)).collect();
        self.chat(&messages, None, max_output, RequestOptions::default())
    }

    /// A request to a decision model. A server may bill the state, and all that it adds to a prompt,
    /// once for each question, so the bound on tokens allows for that.
    fn decisions(
        &self,
        state: &str,
        questions: Vec<TypedQuestion>,
        verdict: Option<&Arc<VerdictSchema>>,
    ) -> Request {
        let fields = decisions::body(&self.config, state, &questions);
        let asked = tokens::most(&fields["questions"].to_string());
        let answers: usize = questions.iter().map(|it| it.answers.count()).sum();
        let body = Body { fields, messages: None };
        let mut request = self.finish_request(
            Wants::Probabilities,
            body,
            &[state],
            0,
            answers as u32 * TOKENS_FOR_AN_ANSWER,
        );
        request.most.input_tokens = request.most.input_tokens * questions.len() as u64 + asked;
        Request { questions, verdict: verdict.cloned(), ..request }
    }

    /// A request to the user's own service, which has no tokens to bill.
    fn posted(&self, job: &str) -> Request {
        let empty = self.finish_request(
            Wants::BareVerdict,
            Body { fields: json!({}), messages: None },
            &[],
            0,
            0,
        );
        Request { body: Bytes::copy_from_slice(job.as_bytes()), most: Usage::default(), ..empty }
    }

    fn embeddings(&self, texts: [&str; 2]) -> Request {
        let fields =
            json!({"model": self.config.model, "input": texts, "encoding_format": "float"});
        self.finish_request(Wants::Embeddings, Body { fields, messages: None }, &texts, 0, 0)
    }

    /// A chat request: the API's own body, with what the options and the config add to it.
    fn chat(
        &self,
        messages: &[(Speaker, &str)],
        verdict: Option<&Arc<VerdictSchema>>,
        max_output: u32,
        options: RequestOptions,
    ) -> Request {
        let config = &self.config;
        let schema = verdict.map(Arc::as_ref);
        let mut whole = match config.api {
            Api::Anthropic => anthropic::body(config, messages, schema, max_output),
            _ => openai::body(config, self.endpoint.host(), messages, schema, max_output),
        };
        let body = &mut whole.fields;
        if let Some(deployment) = config.batch_model.as_deref().filter(|_| options.in_batch) {
            body["model"] = deployment.into();
        }
        let asks_for_logprobs = options.with_confidence && !self.refusals.refuses_logprobs();
        if asks_for_logprobs {
            body["logprobs"] = true.into();
            body["top_logprobs"] = 1.into();
        }
        // Without a tier the account's settings apply, and may choose a dearer tier than the
        // hold's.
        let pinned = self.endpoint.has_tiers().then_some(ServiceTier::Default);
        if let Some(tier) = config.service_tier.or(pinned).filter(|_| !options.in_batch) {
            body["service_tier"] = match (config.api, tier) {
                (Api::Anthropic, ServiceTier::Priority) => "auto".into(),
                (Api::Anthropic, _) => "standard_only".into(),
                _ => tier.as_str().into(),
            };
        }
        for (key, value) in &self.parameters {
            match key.as_str() {
                // `output_config` also holds the verdict's schema, which must stay.
                "output_config" => body[key]["effort"] = value["effort"].clone(),
                // With `prompt_cache`, this is on the system message already.
                "cache_control" if config.prompt_cache => {}
                _ => body[key] = value.clone(),
            }
        }

        // Providers also bill the verdict's schema and the chat template as input.
        let format = ["response_format", "output_config"].iter().find_map(|key| body.get(key));
        let extra_tokens = format.map_or(0, |format| format.to_string().len() as u64)
            + messages.len().saturating_sub(2) as u64 * MESSAGE_OVERHEAD_TOKENS;
        let texts = Vec::from_iter(messages.iter().map(|(_, text)| *text));
        let wants = if verdict.is_some() { Wants::Verdict } else { Wants::AnyReply };
        let request = self.finish_request(wants, whole, &texts, extra_tokens, max_output);
        Request { verdict: verdict.cloned(), options, asks_for_logprobs, ..request }
    }

    /// Serialises `body`, and works out the most tokens that it can be billed for: those of its
    /// `texts`, `extra_tokens` more, and an allowance for whatever the server adds to a prompt.
    fn finish_request(
        &self,
        wants: Wants,
        mut body: Body<'_>,
        texts: &[&str],
        extra_tokens: u64,
        max_output: u32,
    ) -> Request {
        let text_bytes: u64 = texts.iter().map(|text| text.len() as u64).sum();
        let prompt_tokens = texts.iter().copied().map(tokens::most).sum::<u64>() + extra_tokens;
        let overhead = match self.config.api {
            Api::Anthropic => 2048,
            _ => 1024,
        };
        let most = Usage {
            input_tokens: prompt_tokens
                + u64::from(self.config.input_overhead_tokens.unwrap_or(overhead)),
            output_tokens: u64::from(max_output) + u64::from(self.config.output_overhead()),
            ..Usage::default()
        };
        if self.endpoint.host() == Host::OpenRouter {
            body.fields["provider"]["max_price"] = self.max_price(most);
        }
        // The bound counts a token for each byte, and real text has about three bytes to a token.
        let likely_tokens =
            u32::try_from(prompt_tokens / 3).unwrap_or(u32::MAX).saturating_add(max_output);
        // The body is kept for as long as the call waits, so it is copied to shed spare capacity.
        let mut json =
            Vec::with_capacity((text_bytes + text_bytes / 8 + extra_tokens) as usize + 256);
        serde_json::to_writer(&mut json, &body).expect("JSON values serialise");
        let body = Bytes::copy_from_slice(&json);
        Request {
            wants,
            body,
            most,
            likely_tokens,
            text_bytes,
            verdict: None,
            questions: Vec::new(),
            max_output,
            options: RequestOptions::default(),
            asks_for_logprobs: false,
        }
    }

    /// OpenRouter's `max_price`: the rates that the hold assumes, in dollars per million tokens.
    /// OpenRouter has several providers for a model, and skips those that charge more than this.
    fn max_price(&self, most: Usage) -> Value {
        const MILLION: u64 = 1_000_000;
        let now = Timestamp::now();
        let nanos = |input_tokens, output_tokens| {
            let usage = Usage { input_tokens, output_tokens, ..Usage::default() };
            self.price.expected(&usage, now).nanos()
        };
        // A rate can depend on the prompt's length, so both rates are taken at this length.
        let tokens = most.input_tokens.max(1);
        let input = nanos(tokens, 0);
        json!({
            "prompt": (input as f64 * 1e3 / tokens as f64).ceil() / 1e6,
            "completion": (nanos(tokens, MILLION).saturating_sub(input) as f64 / 1e3).ceil() / 1e6,
        })
    }
}
