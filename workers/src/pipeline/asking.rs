//! A question's way to its answer: memory, the store, and only then the gate and the judge.

use std::sync::Arc;

use juror_core::{Ask, CauseKind, Digest, Job, Question, Usd, suite::Message};

use super::{Pipeline, Progress, Source, setback::Setback};
use crate::{
    cache::Paid,
    catalog::Version,
    gate::Route,
    judge::{self, Fault, Request},
};

pub(super) struct Asking<'a> {
    pub(super) route: Route<'a>,
    pub(super) digest: Digest,
    pub(super) content_hash: Digest,
    ask: &'a Ask,
    version: &'a Version,
}

impl Asking<'_> {
    pub(super) fn request(&self) -> Request {
        self.route.judge.request(self.ask, self.version.rubric.max_output_tokens())
    }
}

impl Pipeline {
    pub(super) fn asking<'a>(
        &'a self,
        question: &'a Question<'_>,
        version: &'a Version,
        progress: &Progress,
    ) -> Result<Asking<'a>, Setback> {
        let route = self.gate.route(
            question.judge,
            version.rubric.name(),
            version.number,
            self.source.lane(progress),
        );
        let route = route.map_err(Setback::of(CauseKind::NotConfigured))?;
        let digest = route.judge.question_digest(&question.ask);
        let content_hash = route.judge.content_hash(version.rubric.digest(), &digest);
        Ok(Asking { route, digest, content_hash, ask: &question.ask, version })
    }

    /// The verdict, and whether this job asked for it.
    pub(super) async fn answer(
        &self,
        asking: &Asking<'_>,
        job: &Job,
        progress: &mut Progress,
    ) -> Result<(Arc<Paid>, bool), Setback> {
        let read = |text: &str| {
            let Ask::Verdict(_, schema) = asking.ask else {
                return Ok((judge::similarity(text)?, None));
            };
            let (verdict, fenced) =
                schema.read(text).map_err(|invalid| Fault::Malformed(invalid.to_string()))?;
            if fenced {
                self.metrics.judges.fenced_verdict(&asking.route.judge.name);
            }
            Ok((verdict, self.keeps_samples.then(|| text.to_owned())))
        };
        let ask = async {
            let before = progress.cost_usd.nanos();
            // Boxed, since moka keeps several copies of the future that it is given.
            let (verdict, reply) =
                Box::pin(self.call(&asking.route, &asking.request(), read, Some(job), progress))
                    .await?;
            Ok(((verdict, Usd::from_nanos(progress.cost_usd.nanos() - before)), reply))
        };
        let (verdict, asked) = match self.source.afresh() {
            Some(_) => (ask.await.map(|(verdict, _)| verdict.into()), true),
            None => self.cache.get_or_ask(asking.content_hash, ask).await,
        };
        if let (Ok(paid), false) = (&verdict, asked) {
            self.metrics.jobs.saved(paid.1);
        }
        // Only the queue can bring a job back for attempts of its own. A file shares the failure.
        let comes_again = !asked && matches!(self.source, Source::Queue);
        Ok((if comes_again { verdict.map_err(Setback::second_hand)? } else { verdict? }, asked))
    }

    /// What a model says, as it is and never from a cache. Budgets count it under `purpose`.
    pub async fn reply(
        &self,
        model: &str,
        purpose: &str,
        messages: &[Message],
        max_tokens: u32,
        progress: &mut Progress,
    ) -> Result<String, String> {
        let route = self.gate.route(model, purpose, 0, self.source.lane(progress))?;
        let request = route.judge.conversation(messages, max_tokens);
        let reply = self.call(&route, &request, |text| Ok(text.to_owned()), None, progress).await;
        reply.map_err(|setback| match setback {
            Setback::Final(failure) | Setback::UsedUp(failure) => failure.cause.message,
            Setback::Later { why, .. } => why,
        })
    }

    /// Whether the config has all that [`Pipeline::reply`] needs.
    pub fn can_reply(&self, model: &str, purpose: &str) -> Result<(), String> {
        self.gate.route(model, purpose, 0, self.source.lane(&Progress::start()))?.check()
    }
}
