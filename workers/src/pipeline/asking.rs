//! A question's way to its answer: memory, the store, and only then the gate and the judge.

use std::sync::Arc;

use juror_core::{Ask, CauseKind, Digest, Job, Question, Verdict, suite::Message};

use super::{Pipeline, Progress, setback::Setback};
use crate::{
    catalog::Version,
    gate::Route,
    judge::{self, Fault},
};

pub(super) struct Asking<'a> {
    pub(super) route: Route<'a>,
    pub(super) digest: Digest,
    ask: &'a Ask,
    version: &'a Version,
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
        Ok(Asking {
            digest: route.judge.question_digest(&question.ask),
            route,
            ask: &question.ask,
            version,
        })
    }

    /// The verdict, and whether this job asked for it.
    pub(super) async fn answer(
        &self,
        asking: &Asking<'_>,
        job: &Job,
        progress: &mut Progress,
    ) -> Result<(Arc<Verdict>, bool), Setback> {
        let (judge, rubric) = (asking.route.judge, &asking.version.rubric);
        let read = |text: &str| {
            let Ask::Verdict(_, schema) = asking.ask else { return judge::similarity(text) };
            let (verdict, fenced) =
                schema.read(text).map_err(|invalid| Fault::Malformed(invalid.to_string()))?;
            if fenced {
                self.metrics.fenced_verdict(&judge.name);
            }
            Ok(verdict)
        };
        let ask = async {
            let request = judge.request(asking.ask, rubric.max_output_tokens());
            self.call(&asking.route, &request, read, Some(job), progress).await
        };
        let (verdict, asked) = match self.source.afresh() {
            Some(_) => (ask.await.map(Arc::new), true),
            None => {
                self.cache
                    .get_or_ask(judge.content_hash(rubric.digest(), &asking.digest), ask)
                    .await
            }
        };
        Ok((if asked { verdict? } else { verdict.map_err(Setback::second_hand)? }, asked))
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
