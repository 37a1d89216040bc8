//! Gets the answer to one question: from the cache if possible, and otherwise from the judge.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use juror_base::{
    config::Api,
    model::{JobState, Policy},
};
use juror_core::{
    Answer, Ask, CauseKind, Digest, Hasher, Job, PostedJob, Question, Usd, suite::Message,
};
use juror_store::Asker;
use parking_lot::Mutex;

use super::{
    Pipeline,
    attempts::{Accepted, Call},
    cache::{Fresh, InStore, Paid, Wanted},
    rounds::Answered,
    step_error::StepError,
};
use crate::{
    admission::{BatchedCall, Redirect, Route, Wait},
    catalog::Version,
    judge::{self, Fault, Request, RequestOptions},
};

/// This is added to a question's number to count a fallback's attempts apart from the first
/// judge's.
const FALLBACK_NUMBERS: u16 = 1 << 14;

/// One question with the judge that would answer it. Preparing a call costs nothing, and a jury may
/// never need to make it.
pub(super) struct PreparedCall<'a> {
    pub(super) route: Route<'a>,
    /// A digest of the question as this judge is asked it, which goes into the result's id.
    pub(super) digest: Digest,
    /// The key of the verdict in the cache, and of the call in a batch.
    pub(super) content_hash: Digest,
    /// What is known of the verdict in the store. It serves one look at the cache, and is then stale.
    pub(super) in_store: Mutex<InStore>,
    pub(super) question: &'a Question<'a>,
    /// What is sent in place of the question's prompt, if the judge is the user's own service.
    for_a_service: Option<Box<Ask>>,
    /// The key under which [`JobState::tries`] counts the call's attempts.
    pub(super) number: u16,
    /// Whether the request asks for log-probabilities, which tell how sure the judge is.
    wants_confidence: bool,
    version: &'a Version,
}

impl PreparedCall<'_> {
    pub(super) fn goes_in_a_batch(&self) -> bool {
        self.route.policy.batches && self.route.judge.batches(&self.question.ask)
    }

    pub(super) fn request(&self, in_batch: bool) -> Request {
        let options = RequestOptions { in_batch, with_confidence: self.wants_confidence };
        self.route.judge.build_request(
            options,
            self.for_a_service.as_deref().unwrap_or(&self.question.ask),
            self.version.rubric.max_output_tokens(),
        )
    }
}

impl Pipeline {
    /// Prepares the question of `first` for its judge's fallback, if the judge has one.
    pub(super) fn prepare_fallback<'a>(
        &'a self,
        first: &PreparedCall<'a>,
        job: &Job,
        policy: Policy,
    ) -> Result<Option<PreparedCall<'a>>, StepError> {
        let Some(fallback) = &first.route.judge.config.fallback else { return Ok(None) };
        let number = first.number + FALLBACK_NUMBERS;
        let tags = first.route.tags.clone();
        self.prepare_call(fallback, (first.question, number), job, first.version, policy, tags)
            .map(Some)
    }

    /// Prepares `question` for `judge`, which is the question's own judge or that judge's fallback.
    /// `tags` are the job's, and choose the budgets that are split by customer.
    pub(super) fn prepare_call<'a>(
        &'a self,
        judge: &str,
        (question, number): (&'a Question<'a>, u16),
        job: &Job,
        version: &'a Version,
        policy: Policy,
        tags: Arc<BTreeMap<String, String>>,
    ) -> Result<PreparedCall<'a>, StepError> {
        let rubric = &version.rubric;
        // The seat is the judge that the rubric names. A fallback fills another judge's seat.
        let seat = question.judge;
        let route = self.admission.route_for(judge, (rubric.name(), version.number), policy, tags);
        let mut route = route.map_err(StepError::of(CauseKind::NotConfigured))?;
        let config = &route.judge.config;
        judge::can_answer((judge, config.api), seat, rubric)
            .map_err(StepError::of(CauseKind::NotConfigured))?;
        let for_a_service = match &question.ask {
            Ask::Verdict(_, schema) if config.api == Api::Http => {
                Some(Box::new(Ask::Service(PostedJob::of(job), schema.clone())))
            }
            _ => None,
        };
        let jury = rubric.jury().filter(|jury| jury.jurors.iter().any(|it| it == seat));

        // A call need not wait out an outage if a fallback or the rest of a jury can decide.
        route.policy.has_alternative |= (judge == seat && config.fallback.is_some())
            || jury.is_some_and(|jury| jury.escalate_to.is_some() || jury.jurors.len() > 2);
        let needs_confidence = jury.is_some_and(|jury| jury.wants_confidence_of(seat));
        let wants_confidence = needs_confidence && config.has_logprobs();
        if needs_confidence && !config.gives_confidence() {
            route.warn_of_no_confidence();
        }

        // A verdict without a confidence must not be served to a jury that needs one. A call that
        // has to be made afresh gets a random key, which no cached verdict or batched call has.
        let digest = route.judge.question_digest(for_a_service.as_deref().unwrap_or(&question.ask));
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
            in_store: Mutex::default(),
            question,
            for_a_service,
            number,
            wants_confidence,
            version,
        })
    }

    /// Gets the verdict from the cache, from an equal job's call, or from a call of this job's own.
    pub(super) async fn answer<'a>(
        &self,
        prepared: &PreparedCall<'_>,
        job: &Job,
        state: &mut JobState,
    ) -> Result<Answered<'a>, StepError> {
        loop {
            let settling = state.settling.clone();
            let wait = Wait::of(state, &prepared.route);
            let mut sent_away = None;
            // Boxed, since moka keeps several copies of the future that it is given.
            let ask = async { Box::pin(self.ask(prepared, job, state)).await };
            let (verdict, asked) = match prepared.route.policy.afresh {
                Some(_) => (ask.await.map(|fresh| fresh.paid.into()), true),
                None => {
                    let give_up = async {
                        sent_away = Some(Box::pin(wait.behind_equal_job(&prepared.route)).await);
                        StepError::Redirected(Redirect::Cache)
                    };
                    let wanted = Wanted {
                        content_hash: prepared.content_hash,
                        payer: prepared.route.payer,
                        in_store: std::mem::take(&mut *prepared.in_store.lock()),
                    };
                    self.cache.get_or_ask(wanted, settling, ask, give_up).await
                }
            };
            if let Some(denied) = sent_away {
                return Err(StepError::handed_back(denied, state));
            }
            return match verdict {
                Ok(paid) => Ok(Answered { paid, was_asked: asked, fallback: None }),
                Err(StepError::Redirected(Redirect::Cache)) => continue,
                // The job that was asking has gone back to the broker, so this job takes over.
                Err(StepError::Snooze { after: Duration::ZERO, .. }) if !asked => continue,
                // A job from the queue can come back for attempts of its own. A job from a file
                // cannot, so it shares the failure.
                Err(error) if !asked && prepared.route.policy.is_queued() => {
                    Err(error.second_hand())
                }
                Err(error) => Err(error),
            };
        }
    }

    /// Calls the judge, in a batch or directly, until a reply is a valid verdict.
    async fn ask(
        &self,
        prepared: &PreparedCall<'_>,
        job: &Job,
        state: &mut JobState,
    ) -> Result<Fresh, StepError> {
        let route = &prepared.route;
        let nanos_before = state.cost_usd.nanos();
        let read = |text: &str| {
            let Some(schema) = prepared.question.ask.verdict() else {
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

        // A job that was parked looks for its batched call even if batches have been turned off
        // since. If the call is in no batch and is not to join one, it is made directly.
        let mut in_batch = prepared.goes_in_a_batch() || state.batched_at.is_some();
        let Accepted { answer: (mut answer, reply), confidence, model, unsettled } = loop {
            let since = state.batched_at.unwrap_or_else(Timestamp::now);
            let batched = in_batch.then_some(BatchedCall {
                key: prepared.content_hash,
                job,
                received_at: state.received_at,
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
        answer.confidence = confidence;
        answer.model = model;
        if prepared.wants_confidence && confidence.is_none() {
            route.warn_of_no_confidence();
        }
        Ok(Fresh {
            paid: Paid { answer, cost: Usd::from_nanos(state.cost_usd.nanos() - nanos_before) },
            reply,
            unsettled,
            asker: Asker::of(job, state),
        })
    }

    /// Gets a model's plain reply to `messages`, for a suite that tests the model. It is never
    /// cached. `model` names a judge in the config, and budgets take `purpose` as the rubric's
    /// name.
    pub async fn reply(
        &self,
        model: &str,
        purpose: &str,
        messages: &[Message],
        max_tokens: u32,
        state: &mut JobState,
    ) -> Result<String, String> {
        let route = &self.admission.route(model, purpose, 0, self.policy(state))?;
        let request = &route.judge.conversation(messages, max_tokens);
        let call = Call { route, request, batched: None, job: None, number: u16::MAX };
        let reply = self.call(call, |text| Ok(text.to_owned()), state).await;
        reply.map(|accepted| accepted.answer).map_err(StepError::into_message)
    }

    /// Checks that the config has all that [`Pipeline::reply`] needs.
    pub fn can_reply(&self, model: &str, purpose: &str) -> Result<(), String> {
        let route = self.admission.route(model, purpose, 0, self.policy(&JobState::start()))?;
        if !route.judge.config.api.is_for_chat() {
            return Err(format!("the judge `{model}` is no chat model, so it writes no reply"));
        }
        route.check()
    }
}
