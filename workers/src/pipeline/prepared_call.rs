//! A question's way to its answer: memory, the store, and only then the gate and the judge.

use std::sync::Arc;

use juror_core::{Ask, CauseKind, Digest, Job, Question, Usd, suite::Message};

use super::{Pipeline, cache::Paid, step_error::StepError};
use crate::{
    catalog::Version,
    gate::Route,
    judge::{self, Fault, Request},
    model::{JobState, Policy},
};

pub(super) struct PreparedCall<'a> {
    pub(super) route: Route<'a>,
    pub(super) digest: Digest,
    pub(super) content_hash: Digest,
    ask: &'a Ask,
    version: &'a Version,
}

impl PreparedCall<'_> {
    pub(super) fn request(&self) -> Request {
        self.route.judge.request(self.ask, self.version.rubric.max_output_tokens())
    }
}

impl Pipeline {
    pub(super) fn prepare_call<'a>(
        &'a self,
        question: &'a Question<'_>,
        version: &'a Version,
        policy: Policy,
    ) -> Result<PreparedCall<'a>, StepError> {
        let route = self.gate.route(question.judge, version.rubric.name(), version.number, policy);
        let route = route.map_err(StepError::of(CauseKind::NotConfigured))?;
        let digest = route.judge.question_digest(&question.ask);
        let content_hash = route.judge.content_hash(version.rubric.digest(), &digest);
        Ok(PreparedCall { route, digest, content_hash, ask: &question.ask, version })
    }

    /// The verdict, and whether this job asked for it.
    pub(super) async fn answer(
        &self,
        prepared: &PreparedCall<'_>,
        job: &Job,
        state: &mut JobState,
    ) -> Result<(Arc<Paid>, bool), StepError> {
        let read = |text: &str| {
            let Ask::Verdict(_, schema) = prepared.ask else {
                return Ok((judge::similarity(text)?, None));
            };
            let (verdict, fenced) =
                schema.read(text).map_err(|invalid| Fault::Malformed(invalid.to_string()))?;
            if fenced {
                self.metrics.judges.fenced_verdict(&prepared.route.judge.name);
            }
            Ok((verdict, self.keeps_samples.then(|| text.to_owned())))
        };
        let ask = async {
            let before = state.cost_usd.nanos();
            // Boxed, since moka keeps several copies of the future that it is given.
            let (verdict, reply) =
                Box::pin(self.call(&prepared.route, &prepared.request(), read, Some(job), state))
                    .await?;
            Ok(((verdict, Usd::from_nanos(state.cost_usd.nanos() - before)), reply))
        };
        let (verdict, asked) = match prepared.route.policy.afresh {
            Some(_) => (ask.await.map(|(verdict, _)| verdict.into()), true),
            None => self.cache.get_or_ask(prepared.content_hash, ask).await,
        };
        if let (Ok(paid), false) = (&verdict, asked) {
            self.metrics.jobs.saved(paid.1);
        }
        // Only the queue can bring a job back for attempts of its own. A file shares the failure.
        let comes_again = !asked && prepared.route.policy.is_queued();
        Ok((if comes_again { verdict.map_err(StepError::second_hand)? } else { verdict? }, asked))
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
        let route = self.gate.route(model, purpose, 0, self.policy(state))?;
        let request = route.judge.conversation(messages, max_tokens);
        let reply = self.call(&route, &request, |text| Ok(text.to_owned()), None, state).await;
        reply.map_err(|step_error| match step_error {
            StepError::Final(failure) | StepError::RetriesExhausted(failure) => {
                failure.cause.message
            }
            StepError::Snooze { why, .. } => why,
        })
    }

    /// Whether the config has all that [`Pipeline::reply`] needs.
    pub fn can_reply(&self, model: &str, purpose: &str) -> Result<(), String> {
        self.gate.route(model, purpose, 0, self.policy(&JobState::start()))?.check()
    }
}
