//! Asks a job's questions a round at a time, until its rubric has a verdict. Given the answers so
//! far, the rubric says what to ask next: for example the cheap jurors first, and the strong judge
//! only if they disagree.
//!
//! Different judges are asked at the same time. One judge's questions are asked one after another,
//! so that nothing is spent on the rest once one has failed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use juror_base::model::{JobState, Policy, Priority};
use juror_core::{CauseKind, Conclusion, Digest, Evaluation, Job, Need, Next, QuestionState};

use super::{
    Pipeline,
    cache::Paid,
    prepared_call::PreparedCall,
    step_error::{Failure, StepError},
};
use crate::{admission::Redirect, catalog::Version};

/// The failures that are a judge's own. A juror with one of these casts no vote, and the job goes
/// on.
const NO_VOTE: [CauseKind; 3] =
    [CauseKind::InvalidVerdict, CauseKind::JudgeRejected, CauseKind::JudgeUnavailable];

/// One job's questions, and what has come of each.
pub(super) struct Rounds<'a> {
    pipeline: &'a Pipeline,
    job: &'a Job,
    version: &'a Version,
    evaluation: &'a Evaluation<'a>,
    policy: Policy,
    /// The call for each of the evaluation's questions, in the same order.
    pub(super) calls: Vec<PreparedCall<'a>>,
    /// Whether the strong judge was asked for an audit, and gave no verdict on this sample.
    pub(super) audit_refused: bool,
    /// What came of each call, or `None` while it has not been made.
    outcomes: Vec<Option<Result<Answered<'a>, StepError>>>,
}

/// The verdict on one question, and where it came from.
pub(super) struct Answered<'a> {
    pub(super) paid: Arc<Paid>,
    /// Whether this job paid for the verdict just now, and did not find it in the cache.
    pub(super) was_asked: bool,
    /// The call that gave the verdict, if a fallback stood in for the question's own judge.
    pub(super) fallback: Option<Box<PreparedCall<'a>>>,
}

/// What came of the questions of one round, each with its index in [`Rounds::calls`].
type Outcomes<'a> = Vec<(usize, Result<Answered<'a>, StepError>)>;

impl<'a> Rounds<'a> {
    pub(super) fn new(
        pipeline: &'a Pipeline,
        job: &'a Job,
        version: &'a Version,
        evaluation: &'a Evaluation<'a>,
        policy: Policy,
    ) -> Result<Self, StepError> {
        let tags = Arc::new(job.tags.clone());
        let calls = evaluation.questions.iter().enumerate().map(|(number, question)| {
            let number = number as u16;
            pipeline.prepare_call(
                question.judge,
                (question, number),
                job,
                version,
                policy,
                tags.clone(),
            )
        });
        let calls = calls.collect::<Result<Vec<_>, _>>()?;
        let outcomes = calls.iter().map(|_| None).collect();
        Ok(Self {
            pipeline,
            job,
            version,
            evaluation,
            policy,
            calls,
            audit_refused: false,
            outcomes,
        })
    }

    /// The calls on which the score may rest, which are all but the one for a reason.
    pub(super) fn scoring_calls(&self) -> &[PreparedCall<'a>] {
        &self.calls[..self.evaluation.scoring_questions()]
    }

    /// The [`Self::answers`] to the [`Self::scoring_calls`].
    pub(super) fn scoring_answers(
        &self,
    ) -> impl Iterator<Item = (&PreparedCall<'a>, &Answered<'a>)> {
        let count = self.evaluation.scoring_questions();
        self.answers().filter(move |(call, _)| usize::from(call.number) < count)
    }

    /// The answers so far. Each comes with the call to the question's own judge, even if a fallback
    /// gave the answer.
    pub(super) fn answers(&self) -> impl Iterator<Item = (&PreparedCall<'a>, &Answered<'a>)> {
        self.calls
            .iter()
            .zip(&self.outcomes)
            .filter_map(|(call, outcome)| Some((call, outcome.as_ref()?.as_ref().ok()?)))
    }

    /// The models that the replies say they came from, sorted and without repeats.
    pub(super) fn reply_models(&self) -> Vec<String> {
        let named =
            self.scoring_answers().filter_map(|(_, answered)| answered.paid.answer.model.clone());
        BTreeSet::from_iter(named).into_iter().collect()
    }

    /// The cache keys of the verdicts so far.
    pub(super) fn content_hashes(&self) -> Vec<Digest> {
        self.answers()
            .map(|(call, answered)| answered.fallback.as_deref().unwrap_or(call).content_hash)
            .collect()
    }

    /// Asks round after round, until the rubric has its verdict or the job cannot go on for now.
    pub(super) async fn run(&mut self, state: &mut JobState) -> Result<Conclusion, StepError> {
        loop {
            let (questions, need) = match self.next() {
                Next::Ask { questions, need } => (questions, need),
                Next::Done(conclusion) => return Ok(*conclusion),
                Next::Split(why) => return Err(CauseKind::InvalidVerdict.because(why).into()),
                Next::Failed(question) => {
                    return Err(self.outcomes[question]
                        .take()
                        .and_then(Result::err)
                        .expect("the rubric names only a question that has failed"));
                }
            };
            let is_optional = need != Need::Score;
            if is_optional {
                self.make_optional(&questions);
            }

            // Record the answers and the lost votes. Any other error stops the job after this
            // round.
            let mut stop: Option<StepError> = None;
            let mut open_call = None;
            let mut has_lost_a_vote = false;
            for (question, outcome) in self.ask_all(&questions, is_optional, state).await {
                match outcome {
                    Err(StepError::Redirected(Redirect::Batch(key))) => {
                        open_call = Some((question, key))
                    }
                    Err(error) if !is_optional && !self.is_no_vote(&error) => {
                        // A failure outranks a wait, since waiting would not save the job.
                        stop = stop.filter(|first| first.kind().is_some()).or(Some(error));
                    }
                    outcome => {
                        has_lost_a_vote |= outcome.is_err();
                        let cause = outcome.as_ref().err().and_then(StepError::kind);
                        self.audit_refused |= need == Need::Audit
                            && matches!(
                                cause,
                                Some(CauseKind::InvalidVerdict | CauseKind::JudgeRejected)
                            );
                        self.outcomes[question] = Some(outcome);
                    }
                }
            }

            // After a lost vote the rubric may want other questions, so ask it before waiting.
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
        let states = self.outcomes.iter().map(|outcome| match outcome {
            None => QuestionState::Unanswered,
            Some(Ok(answered)) => QuestionState::Answer(&answered.paid.answer),
            Some(Err(_)) => QuestionState::Failure,
        });
        self.version.rubric.next(self.evaluation, &Vec::from_iter(states))
    }

    fn is_no_vote(&self, error: &StepError) -> bool {
        self.version.rubric.jury().is_some()
            && error.kind().is_some_and(|kind| NO_VOTE.contains(&kind))
    }

    /// An audit, or a call for a reason, changes no score. So it leaves the last of a budget to
    /// other jobs, and does not wait out an outage.
    fn make_optional(&mut self, questions: &[usize]) {
        for &question in questions {
            let policy = &mut self.calls[question].route.policy;
            *policy =
                Policy { priority: Priority::Low, defers: false, has_alternative: true, ..*policy };
        }
    }

    /// Waits for the batched call with `key`. A job from the queue returns an error instead, which
    /// parks it in the store.
    async fn wait_for(&self, question: usize, key: Digest) -> Result<(), StepError> {
        if self.policy.is_queued() {
            return Err(StepError::Redirected(Redirect::Batch(key)));
        }
        let first = &self.calls[question];
        let fallback = if first.content_hash == key {
            None
        } else {
            self.pipeline.prepare_fallback(first, self.job, self.policy)?
        };
        let waited = self
            .pipeline
            .admission
            .wait_for_batch(&fallback.as_ref().unwrap_or(first).route, key)
            .await;
        waited
            .map_err(|denied| StepError::Snooze { after: Duration::ZERO, why: denied.to_string() })
    }

    /// Asks one round's questions. Each judge works on a fork of `state`, since they run together.
    async fn ask_all(
        &self,
        questions: &[usize],
        is_optional: bool,
        state: &mut JobState,
    ) -> Outcomes<'a> {
        let judge = |question: &usize| self.calls[*question].question.judge;
        if questions.iter().all(|question| judge(question) == judge(&questions[0])) {
            return self.ask_in_sequence(questions, is_optional, state).await;
        }
        let mut by_judge = BTreeMap::<_, Vec<_>>::new();
        for question in questions {
            by_judge.entry(judge(question)).or_default().push(*question);
        }
        let asking = by_judge.into_values().map(|own| {
            let mut fork = state.fork();
            Box::pin(
                async move { (self.ask_in_sequence(&own, is_optional, &mut fork).await, fork) },
            )
        });
        let before = Box::new(state.clone());
        let mut all = Vec::new();
        for (outcomes, fork) in join_all(Vec::from_iter(asking)).await {
            state.join(fork, &before);
            all.extend(outcomes);
        }
        all
    }

    /// Asks one judge's questions, up to the first that fails. A question that has joined a batch
    /// does not end the sequence, so that they all go in the same batch.
    async fn ask_in_sequence(
        &self,
        questions: &[usize],
        is_optional: bool,
        state: &mut JobState,
    ) -> Outcomes<'a> {
        let mut outcomes = Vec::with_capacity(questions.len());
        for &question in questions {
            let outcome = self.ask(&self.calls[question], is_optional, state).await;
            let goes_on = matches!(outcome, Ok(_) | Err(StepError::Redirected(_)));
            outcomes.push((question, outcome));
            if !goes_on {
                break;
            }
        }
        outcomes
    }

    /// Asks one question, and turns to the judge's fallback if the judge is unavailable.
    async fn ask(
        &self,
        call: &PreparedCall<'a>,
        is_optional: bool,
        state: &mut JobState,
    ) -> Result<Answered<'a>, StepError> {
        let outcome = self.ask_unless_ended(call, state).await;
        if !is_optional
            && outcome
                .as_ref()
                .is_err_and(|error| error.kind() == Some(CauseKind::JudgeUnavailable))
            && let Some(fallback) =
                self.pipeline.prepare_fallback(call, self.job, self.policy)?.map(Box::new)
        {
            let answered = Box::pin(self.ask_unless_ended(&fallback, state)).await?;
            return Ok(Answered { fallback: Some(fallback), ..answered });
        }
        outcome
    }

    /// Asks a question, unless its attempts ended in an earlier delivery and a fallback or the rest
    /// of a jury can do without it. A job that went on without a judge, and then had to wait, must
    /// not pay that judge again when it comes back.
    async fn ask_unless_ended(
        &self,
        call: &PreparedCall<'a>,
        state: &mut JobState,
    ) -> Result<Answered<'a>, StepError> {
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
