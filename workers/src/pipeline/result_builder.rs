//! A result in the making. It learns its rubric and its judge as the job goes along.

use std::collections::HashSet;

use jiff::Timestamp;
use juror_core::{
    CauseKind, Conclusion, DetailedResult, Digest, Hasher, InvalidJob, Job, JobResult, Lane,
    RubricId, RubricRef, Status, traffic::SPANS_TAG,
};

use super::{prepared_call::PreparedCall, rounds::Rounds, step_error::Failure};
use crate::{
    catalog::Version,
    judge::Judge,
    model::{JobState, Policy, models},
};

pub(super) struct ResultBuilder<'a> {
    job_id: &'a str,
    job: Option<(&'a Job, Digest)>,
    place: &'a str,
    lane: Lane,
    afresh: Option<u64>,
    rubric: RubricId,
    /// Of each judge that may be asked.
    model: Option<String>,
    /// The digest of all that they may be asked.
    question: Option<Digest>,
    /// The keys of its verdicts in the cache.
    pub(super) content_hashes: Vec<Digest>,
}

impl<'a> ResultBuilder<'a> {
    pub(super) fn new(job: &'a Job, place: &'a str, policy: Policy) -> Self {
        let builder = Self::bare(&job.id, job.rubric.as_deref(), place, policy);
        Self { job: Some((job, job.sample_digest())), ..builder }
    }

    /// The result for bytes that are not a job.
    pub(super) fn unreadable(
        invalid: &InvalidJob,
        place: &str,
        stand_in_id: &str,
        policy: Policy,
    ) -> DetailedResult {
        let job_id = invalid.id.as_deref().unwrap_or(stand_in_id);
        let cause = CauseKind::InvalidJob.because(invalid);
        ResultBuilder::bare(job_id, invalid.rubric.as_deref(), place, policy)
            .failed(Failure::new(cause, true), &JobState::start())
    }

    fn bare(job_id: &'a str, rubric: Option<&str>, place: &'a str, policy: Policy) -> Self {
        let name = rubric.and_then(|text| text.parse::<RubricRef>().ok()).map(|named| named.name);
        let (rubric, lane) = (RubricId { name, ..RubricId::default() }, policy.result_lane);
        Self {
            job_id,
            job: None,
            place,
            lane,
            afresh: policy.afresh,
            rubric,
            model: None,
            question: None,
            content_hashes: Vec::new(),
        }
    }

    pub(super) fn uses(&mut self, version: &Version) {
        self.rubric.version = Some(version.number);
        self.rubric.digest = Some(version.rubric.digest().to_owned());
    }

    pub(super) fn asks(&mut self, calls: &[PreparedCall<'_>]) {
        let both = |all: Digest, next: Digest| {
            Hasher::new("questions").part(all.as_bytes()).part(next.as_bytes()).finish()
        };
        self.stands_for(calls.iter().map(|it| it.route.judge));
        self.question = calls.iter().map(|prepared| prepared.digest).reduce(both);
    }

    pub(super) fn stands_for<'j>(&mut self, judges: impl Iterator<Item = &'j Judge>) {
        self.model = models::join(once_each(judges).map(|judge| judge.config.model.as_str()));
    }

    pub(super) fn id(&self) -> String {
        let hasher = Hasher::new("result")
            .part(self.job_id)
            .optional(self.job.as_ref().map(|(_, sample)| sample.as_bytes()))
            .optional(self.job.and_then(|(job, _)| job.variant.as_ref()))
            .part(self.lane.as_str())
            .optional(self.rubric.name.as_ref())
            .optional(self.rubric.digest.as_ref())
            .optional(self.question.as_ref().map(Digest::as_bytes))
            .optional(self.afresh.map(u64::to_be_bytes));
        // A late span may change only the tags, and must still give the newer result.
        let spans = self.job.and_then(|(job, _)| job.tags.get(SPANS_TAG));
        spans.into_iter().fold(hasher, Hasher::part).finish().short()
    }

    pub(super) fn scored(
        &self,
        mut conclusion: Conclusion,
        rounds: &Rounds<'_>,
        state: &JobState,
    ) -> DetailedResult {
        let mut result = DetailedResult::from(self.finish(Status::Scored, state));
        let judges = || once_each(rounds.calls.iter().map(|call| call.route.judge));
        // A fallback's model differs from its judge's, by name if need be, so statistics keep them apart.
        let model_for = |seat: &Judge| {
            let own = rounds.answers().filter(|(call, _)| call.route.judge.name == seat.name);
            match own
                .filter_map(|(_, answered)| answered.fallback.as_ref())
                .map(|call| &call.route.judge.config.model)
                .next()
            {
                Some(model) if *model == seat.config.model => format!("{model} (fallback)"),
                model => model.unwrap_or(&seat.config.model).clone(),
            }
        };
        for vote in &mut conclusion.votes {
            vote.model =
                judges().find(|judge| *judge.name == vote.judge).map(model_for).unwrap_or_default();
        }
        result.fallback = rounds.answers().any(|(_, answered)| answered.fallback.is_some());
        if result.fallback {
            result.model =
                models::join(Vec::from_iter(judges().map(model_for)).iter().map(String::as_str));
        }
        result.reply_models = rounds.reply_models();
        result.cached = !rounds.calls.is_empty() && state.answered == 0;
        result.concluded(conclusion)
    }

    pub(super) fn failed(&self, failure: Failure, state: &JobState) -> DetailedResult {
        let Failure { mut cause, raw_reply, .. } = failure;
        if matches!(cause.kind, CauseKind::InvalidJob | CauseKind::UnknownRubric) {
            cause.message.insert_str(0, self.place);
        }
        let blank = self.finish(cause.kind.status(), state);
        JobResult { cause: Some(cause), raw_reply, ..blank }.into()
    }

    fn finish(&self, status: Status, state: &JobState) -> JobResult {
        let job = self.job.map(|(job, _)| job);
        JobResult {
            id: self.id(),
            job_id: self.job_id.to_owned(),
            sample: self.job.map(|(_, sample)| sample.short()),
            rubric: self.rubric.clone(),
            lane: self.lane,
            variant: job.and_then(|job| job.variant.clone()),
            status,
            score: None,
            reason: None,
            cause: None,
            parts: Vec::new(),
            raw_reply: None,
            cached: false,
            cost_usd: state.cost_usd,
            sample_rate: state.chance.map_or(1.0, |chance| chance.rate),
            sampled_by_session: state
                .chance
                .is_some_and(|chance| chance.by_session && chance.rate < 1.0),
            model: self.model.clone(),
            usage: state.usage,
            attempts: state.attempts,
            session: job.and_then(|job| job.session.clone()),
            tags: job.map(|job| job.tags.clone()).unwrap_or_default(),
            timestamp: job.and_then(|job| job.timestamp),
            received_at: state.received_at,
            finished_at: Timestamp::now(),
        }
    }
}

fn once_each<'a>(judges: impl Iterator<Item = &'a Judge>) -> impl Iterator<Item = &'a Judge> {
    let mut seen = HashSet::new();
    judges.filter(move |judge| seen.insert(&judge.name))
}
