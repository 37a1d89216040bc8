//! A question's way to its answer: memory, the store, and only then the gate and the judge.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use juror_core::{Answer, Ask, CauseKind, Digest, Hasher, Job, Question, Usd, suite::Message};

use super::{
    Pipeline,
    attempts::{Accepted, Call},
    cache::{Fresh, Paid},
    step_error::StepError,
};
use crate::{
    catalog::Version,
    gate::{BatchedCall, Redirect, Route},
    judge::{self, Fault, Manner, Request},
    model::{JobState, Policy},
};

/// A fallback's attempts at a question are counted this far from the question's own.
const FALLBACK_NUMBERS: u16 = 1 << 14;

pub(super) struct PreparedCall<'a> {
    pub(super) route: Route<'a>,
    pub(super) digest: Digest,
    /// The key of its verdict in the cache, and of its call in a batch.
    pub(super) content_hash: Digest,
    pub(super) question: &'a Question<'a>,
    pub(super) number: u16,
    wants_confidence: bool,
    version: &'a Version,
}

impl PreparedCall<'_> {
    pub(super) fn goes_in_a_batch(&self) -> bool {
        self.route.policy.batches && self.route.judge.batches(&self.question.ask)
    }

    pub(super) fn request(&self, in_batch: bool) -> Request {
        let manner = Manner { in_batch, with_confidence: self.wants_confidence };
        self.route.judge.request_in(
            manner,
            &self.question.ask,
            self.version.rubric.max_output_tokens(),
        )
    }
}

impl Pipeline {
    /// `number` is the question's place in its evaluation.
    pub(super) fn prepare_call<'a>(
        &'a self,
        question: &'a Question<'a>,
        number: usize,
        version: &'a Version,
        policy: Policy,
        tags: Arc<BTreeMap<String, String>>,
    ) -> Result<PreparedCall<'a>, StepError> {
        self.prepare_for(question.judge, question, number as u16, version, policy, tags)
    }

    /// The same question for the judge's fallback, if it has one.
    pub(super) fn prepare_fallback<'a>(
        &'a self,
        first: &PreparedCall<'a>,
        policy: Policy,
    ) -> Result<Option<PreparedCall<'a>>, StepError> {
        let (fallback, number) =
            (first.route.judge.config.fallback.as_ref(), first.number + FALLBACK_NUMBERS);
        fallback
            .map(|judge| {
                self.prepare_for(
                    judge,
                    first.question,
                    number,
                    first.version,
                    policy,
                    first.route.tags.clone(),
                )
            })
            .transpose()
    }

    fn prepare_for<'a>(
        &'a self,
        judge: &str,
        question: &'a Question<'a>,
        number: u16,
        version: &'a Version,
        policy: Policy,
        tags: Arc<BTreeMap<String, String>>,
    ) -> Result<PreparedCall<'a>, StepError> {
        let (rubric, seat) = (&version.rubric, question.judge);
        let route = self.gate.route_for(judge, (rubric.name(), version.number), policy, tags);
        let mut route = route.map_err(StepError::of(CauseKind::NotConfigured))?;
        let (config, jury) = (
            &route.judge.config,
            rubric.jury().filter(|jury| jury.jurors.iter().any(|it| it == seat)),
        );
        route.policy.has_alternative |= (judge == seat && config.fallback.is_some())
            || jury.is_some_and(|jury| jury.escalate_to.is_some() || jury.jurors.len() > 2);
        let needs_confidence = jury.is_some_and(|jury| jury.wants_confidence_of(seat));
        let wants_confidence = needs_confidence && config.has_logprobs();
        if needs_confidence && !wants_confidence {
            route.warn_of_no_confidence();
        }
        let digest = route.judge.question_digest(&question.ask);
        let mut content_hash = route.judge.content_hash(rubric.digest_for(seat), &digest);
        if wants_confidence {
            content_hash = Hasher::new("with confidence").part(content_hash.as_bytes()).finish();
        }
        match policy.afresh {
            Some(_) => {
                content_hash = Hasher::new("afresh").part(fastrand::u128(..).to_be_bytes()).finish()
            }
            None => route.content_hash = Some(content_hash),
        }
        Ok(PreparedCall {
            route,
            digest,
            content_hash,
            question,
            number,
            wants_confidence,
            version,
        })
    }

    /// The verdict, and whether this job asked for it.
    pub(super) async fn answer(
        &self,
        prepared: &PreparedCall<'_>,
        job: &Job,
        state: &mut JobState,
    ) -> Result<(Arc<Paid>, bool), StepError> {
        loop {
            let settling = state.settling.clone();
            // Boxed, since moka keeps several copies of the future that it is given.
            let ask = async { Box::pin(self.ask(prepared, job, state)).await };
            let (verdict, asked) = match prepared.route.policy.afresh {
                Some(_) => (ask.await.map(|fresh| fresh.paid.into()), true),
                None => {
                    self.cache
                        .get_or_ask(prepared.content_hash, prepared.route.payer, settling, ask)
                        .await
                }
            };
            return match verdict {
                Ok(paid) => Ok((paid, asked)),
                Err(StepError::Redirected(Redirect::Cache)) => continue,
                // Only the queue can bring a job back for attempts of its own. A file shares the failure.
                Err(error) if !asked && prepared.route.policy.is_queued() => {
                    Err(error.second_hand())
                }
                Err(error) => Err(error),
            };
        }
    }

    async fn ask(
        &self,
        prepared: &PreparedCall<'_>,
        job: &Job,
        state: &mut JobState,
    ) -> Result<Fresh, StepError> {
        let (route, before) = (&prepared.route, state.cost_usd.nanos());
        let read = |text: &str| {
            let Ask::Verdict(_, schema) = &prepared.question.ask else {
                return Ok((Answer::from(judge::similarity(text)?), None));
            };
            let (answer, fenced) = schema
                .read_answer(text)
                .map_err(|invalid| Fault::Malformed(invalid.to_string()))?;
            if fenced {
                self.metrics.judges.fenced_verdict(&route.judge.name);
            }
            Ok((answer, self.keeps_samples.then(|| text.to_owned())))
        };
        // A job that was parked looks for its call even if the judge has no batches any more.
        let mut in_batch = prepared.goes_in_a_batch() || state.batched_at.is_some();
        let Accepted { answer: (mut answer, reply), confidence, model, unsettled } = loop {
            let since = state.batched_at.unwrap_or_else(Timestamp::now);
            let batched = in_batch.then_some(BatchedCall {
                key: prepared.content_hash,
                job,
                since,
                joins: prepared.goes_in_a_batch(),
            });
            let call = Call {
                route,
                request: &prepared.request(in_batch),
                batched,
                job: Some(job),
                number: prepared.number,
            };
            if prepared.goes_in_a_batch() {
                state.batched_at = Some(since);
            }
            match self.call(call, &read, state).await {
                Err(StepError::Redirected(Redirect::OrdinaryApi)) => in_batch = false,
                ended => break ended?,
            }
        };
        (answer.confidence, answer.model) = (confidence, model);
        if prepared.wants_confidence && confidence.is_none() {
            route.warn_of_no_confidence();
        }
        Ok(Fresh {
            paid: (answer, Usd::from_nanos(state.cost_usd.nanos() - before)),
            reply,
            unsettled,
        })
    }

    /// What a model says, as it is and never from a cache. Budgets count it under `purpose`.
    pub async fn reply(
        &self,
        model: &str,
        purpose: &str,
        messages: &[Message],
        max_tokens: u32,
        state: &mut JobState,
    ) -> Result<String, String> {
        let route = &self.gate.route(model, purpose, 0, self.policy(state))?;
        let request = &route.judge.conversation(messages, max_tokens);
        let call = Call { route, request, batched: None, job: None, number: u16::MAX };
        let reply = self.call(call, |text| Ok(text.to_owned()), state).await;
        reply.map(|accepted| accepted.answer).map_err(StepError::into_message)
    }

    /// Whether the config has all that [`Pipeline::reply`] needs.
    pub fn can_reply(&self, model: &str, purpose: &str) -> Result<(), String> {
        self.gate.route(model, purpose, 0, self.policy(&JobState::start()))?.check()
    }
}
