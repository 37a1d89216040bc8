//! Asks a job's questions a round at a time, until its rubric has a verdict. Judges are asked side
//! by side, and each one's questions in turn, so that a failure spares the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use juror_core::{CauseKind, Conclusion, Digest, Evaluation, Heard, Job, Next};

use super::{
    Pipeline,
    cache::Paid,
    prepared_call::PreparedCall,
    step_error::{Failure, StepError},
};
use crate::{
    catalog::Version,
    gate::Redirect,
    model::{JobState, Policy, Priority},
};

/// Failures that are the judge's own. A juror's is no vote, and the job goes on.
const NO_VOTE: [CauseKind; 3] =
    [CauseKind::InvalidVerdict, CauseKind::JudgeRejected, CauseKind::JudgeUnavailable];

/// One job's questions, and what has come of each.
pub(super) struct Rounds<'a> {
    pipeline: &'a Pipeline,
    job: &'a Job,
    version: &'a Version,
    evaluation: &'a Evaluation<'a>,
    policy: Policy,
    /// One for each of the evaluation's questions.
    pub(super) calls: Vec<PreparedCall<'a>>,
    outcomes: Vec<Option<Result<Answered<'a>, StepError>>>,
}

pub(super) struct Answered<'a> {
    pub(super) paid: Arc<Paid>,
    /// Whether it was paid for in this delivery.
    pub(super) was_asked: bool,
    /// The call to a fallback that gave it.
    pub(super) fallback: Option<Box<PreparedCall<'a>>>,
}

type Outcomes<'a> = Vec<(usize, Result<Answered<'a>, StepError>)>;

impl<'a> Rounds<'a> {
    pub(super) fn new(
        pipeline: &'a Pipeline,
        job: &'a Job,
        version: &'a Version,
        evaluation: &'a Evaluation<'a>,
        policy: Policy,
    ) -> Result<Self, StepError> {
        let (calls, tags) = (evaluation.questions.iter().enumerate(), Arc::new(job.tags.clone()));
        let calls = calls.map(|(number, question)| {
            pipeline.prepare_call(question, number, version, policy, tags.clone())
        });
        let calls = calls.collect::<Result<Vec<_>, _>>()?;
        let outcomes = calls.iter().map(|_| None).collect();
        Ok(Self { pipeline, job, version, evaluation, policy, calls, outcomes })
    }

    /// Each answer, with the call of the seat that it fills.
    pub(super) fn answers(&self) -> impl Iterator<Item = (&PreparedCall<'a>, &Answered<'a>)> {
        self.calls
            .iter()
            .zip(&self.outcomes)
            .filter_map(|(call, outcome)| Some((call, outcome.as_ref()?.as_ref().ok()?)))
    }

    /// Each once.
    pub(super) fn reply_models(&self) -> Vec<String> {
        let named = self.answers().filter_map(|(_, answered)| answered.paid.0.model.clone());
        BTreeSet::from_iter(named).into_iter().collect()
    }

    /// The keys in the cache of the verdicts that it has used.
    pub(super) fn content_hashes(&self) -> Vec<Digest> {
        self.answers()
            .map(|(call, answered)| answered.fallback.as_deref().unwrap_or(call).content_hash)
            .collect()
    }

    pub(super) async fn run(&mut self, state: &mut JobState) -> Result<Conclusion, StepError> {
        loop {
            let (questions, is_audit) = match self.next() {
                Next::Ask { questions, is_audit } => (questions, is_audit),
                Next::Done(conclusion) => return Ok(*conclusion),
                Next::Split(why) => return Err(CauseKind::InvalidVerdict.because(why).into()),
                Next::Failed(question) => {
                    return Err(self.outcomes[question]
                        .take()
                        .and_then(Result::err)
                        .expect("it was heard to fail"));
                }
            };
            if is_audit {
                self.make_audit(&questions);
            }
            let (mut stop, mut open_call, mut has_lost_a_vote) = (None::<StepError>, None, false);
            for (question, outcome) in self.ask_all(&questions, is_audit, state).await {
                match outcome {
                    Err(StepError::Redirected(Redirect::Batch(key))) => {
                        open_call = Some((question, key))
                    }
                    Err(error) if !is_audit && !self.is_no_vote(&error) => {
                        // An end outranks a wait.
                        stop = stop.filter(|first| first.kind().is_some()).or(Some(error));
                    }
                    outcome => {
                        has_lost_a_vote |= outcome.is_err();
                        self.outcomes[question] = Some(outcome);
                    }
                }
            }
            match (stop, open_call) {
                (Some(error), _) => return Err(error),
                (None, Some((question, key))) if !has_lost_a_vote => {
                    self.wait_for(question, key).await?
                }
                _ => {}
            }
        }
    }

    fn next(&self) -> Next {
        let heard = self.outcomes.iter().map(|outcome| match outcome {
            None => Heard::Nothing,
            Some(Ok(answered)) => Heard::Answer(&answered.paid.0),
            Some(Err(_)) => Heard::Failure,
        });
        self.version.rubric.next(self.evaluation, &Vec::from_iter(heard))
    }

    fn is_no_vote(&self, error: &StepError) -> bool {
        self.version.rubric.jury().is_some()
            && error.kind().is_some_and(|kind| NO_VOTE.contains(&kind))
    }

    /// An audit decides nothing, so it leaves the last of a budget to others, and waits out no outage.
    fn make_audit(&mut self, questions: &[usize]) {
        for &question in questions {
            let policy = &mut self.calls[question].route.policy;
            *policy =
                Policy { priority: Priority::Low, defers: false, has_alternative: true, ..*policy };
        }
    }

    /// A job from the queue waits in the store, and one from a file waits here.
    async fn wait_for(&self, question: usize, key: Digest) -> Result<(), StepError> {
        if self.policy.is_queued() {
            return Err(StepError::Redirected(Redirect::Batch(key)));
        }
        let first = &self.calls[question];
        let fallback = if first.content_hash == key {
            None
        } else {
            self.pipeline.prepare_fallback(first, self.policy)?
        };
        let waited =
            self.pipeline.gate.wait_for_batch(&fallback.as_ref().unwrap_or(first).route, key).await;
        waited
            .map_err(|denied| StepError::Snooze { after: Duration::ZERO, why: denied.to_string() })
    }

    async fn ask_all(
        &self,
        questions: &[usize],
        is_audit: bool,
        state: &mut JobState,
    ) -> Outcomes<'a> {
        let judge = |question: &usize| self.calls[*question].question.judge;
        if questions.iter().all(|question| judge(question) == judge(&questions[0])) {
            return self.ask_in_turn(questions, is_audit, state).await;
        }
        let mut by_judge = BTreeMap::<_, Vec<_>>::new();
        questions
            .iter()
            .for_each(|question| by_judge.entry(judge(question)).or_default().push(*question));
        let asking = by_judge.into_values().map(|own| {
            let mut fork = state.fork();
            Box::pin(async move { (self.ask_in_turn(&own, is_audit, &mut fork).await, fork) })
        });
        let (before, mut all) = (state.tries.clone(), Vec::new());
        for (outcomes, fork) in join_all(Vec::from_iter(asking)).await {
            state.join(fork, &before);
            all.extend(outcomes);
        }
        all
    }

    /// All of its calls join a batch together.
    async fn ask_in_turn(
        &self,
        questions: &[usize],
        is_audit: bool,
        state: &mut JobState,
    ) -> Outcomes<'a> {
        let mut outcomes = Vec::with_capacity(questions.len());
        for &question in questions {
            let outcome = self.ask(&self.calls[question], is_audit, state).await;
            let goes_on = matches!(outcome, Ok(_) | Err(StepError::Redirected(_)));
            outcomes.push((question, outcome));
            if !goes_on {
                break;
            }
        }
        outcomes
    }

    async fn ask(
        &self,
        call: &PreparedCall<'a>,
        is_audit: bool,
        state: &mut JobState,
    ) -> Result<Answered<'a>, StepError> {
        let outcome = self.ask_unless_ended(call, state).await;
        if !is_audit
            && outcome
                .as_ref()
                .is_err_and(|error| error.kind() == Some(CauseKind::JudgeUnavailable))
            && let Some(fallback) = self.pipeline.prepare_fallback(call, self.policy)?.map(Box::new)
        {
            let (paid, was_asked) = Box::pin(self.ask_unless_ended(&fallback, state)).await?;
            return Ok(Answered { paid, was_asked, fallback: Some(fallback) });
        }
        outcome.map(|(paid, was_asked)| Answered { paid, was_asked, fallback: None })
    }

    /// A job that went on without a judge, and then had to wait, does not pay that judge again.
    async fn ask_unless_ended(
        &self,
        call: &PreparedCall<'a>,
        state: &mut JobState,
    ) -> Result<(Arc<Paid>, bool), StepError> {
        let tries = state.tries_at(call.number);
        match tries
            .ended_as
            .filter(|_| call.route.policy.has_alternative || self.version.rubric.jury().is_some())
        {
            Some(kind) => {
                let why = format!(
                    "the judge `{}` gave no verdict in {} attempts",
                    call.route.judge.name, tries.failed
                );
                Err(StepError::Final(Failure::new(kind.because(why), true)))
            }
            None => self.pipeline.answer(call, self.job, state).await,
        }
    }
}
