//! Builds a job's result. The builder is told the version and the judges as the job gets that far,
//! so a job that fails at any step has a result with all that was known by then.

use std::collections::HashSet;

use jiff::Timestamp;
use juror_base::model::{JobState, Policy, models};
use juror_core::{
    CauseKind, Conclusion, Digest, Hasher, InvalidJob, Job, JobResult, Lane, Rubric, RubricId,
    RubricRef, Score, Status,
    tags::{ALWAYS_TAG, SPANS_TAG},
};

use super::{prepared_call::PreparedCall, rounds::Rounds, step_error::Failure};
use crate::{catalog::Version, judge::Judge};

pub(super) struct ResultBuilder<'a> {
    job_id: &'a str,
    /// The job and the digest of its sample, or `None` for something that is not a valid job.
    job: Option<(&'a Job, Digest)>,
    variant: Option<&'a str>,
    /// Where the job is in its file, to put in front of a message about a mistake in the job.
    location: &'a str,
    lane: Lane,
    afresh: Option<u64>,
    rubric: RubricId,
    /// The models of all the judges that may be asked, joined into one name.
    model: Option<String>,
    judge_settings: Option<String>,
    /// Whether Juror cut evidence that the rubric reads.
    is_cut: bool,
    /// What the store already calls this sample, if it was redacted in another way then.
    pub(super) known_as: Option<String>,
    /// A digest of all the questions that may be asked.
    question: Option<Digest>,
    /// The result's id, once all that it rests on is known.
    fixed_id: Option<String>,
    /// The cache keys of the verdicts that the job has got.
    pub(super) content_hashes: Vec<Digest>,
}

impl<'a> ResultBuilder<'a> {
    pub(super) fn new(job: &'a Job, location: &'a str, policy: Policy) -> Self {
        let builder = Self::bare(&job.id, job.rubric.as_deref(), location, policy);
        Self { job: Some((job, job.sample_digest())), variant: job.variant.as_deref(), ..builder }
    }

    /// The result for bytes that are not a job.
    pub(super) fn unreadable(
        invalid: &InvalidJob,
        location: &str,
        stand_in_id: &str,
        policy: Policy,
    ) -> JobResult {
        let job_id = invalid.id.as_deref().unwrap_or(stand_in_id);
        let cause = CauseKind::InvalidJob.because(invalid);
        let mut builder = ResultBuilder::bare(job_id, invalid.rubric.as_deref(), location, policy);
        builder.variant = invalid.variant.as_deref();
        let mut result = builder.failed(Failure::new(cause, true), &JobState::start());
        result.timestamp = invalid.timestamp;
        result
    }

    fn bare(job_id: &'a str, rubric: Option<&str>, location: &'a str, policy: Policy) -> Self {
        let name = rubric.and_then(|text| text.parse::<RubricRef>().ok()).map(|named| named.name);
        Self {
            job_id,
            job: None,
            variant: None,
            location,
            lane: policy.result_lane,
            afresh: policy.afresh,
            rubric: RubricId { name, ..RubricId::default() },
            model: None,
            judge_settings: None,
            is_cut: false,
            known_as: None,
            question: None,
            fixed_id: None,
            content_hashes: Vec::new(),
        }
    }

    pub(super) fn set_version(&mut self, version: &Version) {
        self.rubric.version = Some(version.number);
        self.rubric.digest = Some(version.rubric.digest().to_owned());
        self.is_cut = self.job.is_some_and(|(job, _)| version.rubric.reads_cut_evidence(job));
    }

    /// Notes every call that may be made, so that the id does not depend on which ones are.
    pub(super) fn set_calls(&mut self, calls: &[PreparedCall<'_>]) {
        let both = |all: Digest, next: Digest| {
            Hasher::new("questions").part(all.as_bytes()).part(next.as_bytes()).finish()
        };
        self.set_judges(calls.iter().map(|it| it.route.judge));
        self.question = calls.iter().map(|prepared| prepared.digest).reduce(both);
    }

    /// Notes the judges' models and settings, which statistics use to keep unlike scores apart.
    pub(super) fn set_judges<'j>(&mut self, judges: impl Iterator<Item = &'j Judge>) {
        let judges = Vec::from_iter(distinct(judges));
        self.model = models::join(judges.iter().map(|judge| judge.config.model.as_str()));
        let settings = judges.iter().flat_map(|judge| &judge.settings).map(String::as_str);
        self.judge_settings = Some(Vec::from_iter(settings).join(", ")).filter(|it| !it.is_empty());
    }

    /// Returns the result's id, and keeps it for the result. Call it after [`Self::set_calls`].
    pub(super) fn fix_id(&mut self) -> String {
        self.fixed_id.insert(self.id()).clone()
    }

    /// The result's id. The same job, version and questions always give the same id, which is how
    /// a repeated job finds its result. Stored ids rest on this hash, so its parts must not change.
    fn id(&self) -> String {
        let hasher = Hasher::new("result")
            .part(self.job_id)
            .optional(self.job.as_ref().map(|(_, sample)| sample.as_bytes()))
            .optional(self.variant)
            .part(self.lane.as_str())
            .optional(self.rubric.name.as_ref())
            .optional(self.rubric.digest.as_ref())
            .optional(self.question.as_ref().map(Digest::as_bytes))
            .optional(self.afresh.map(u64::to_be_bytes));
        // Two jobs that differ only in their secrets may have different exact scores.
        let checks = self.job.and_then(|(job, _)| job.checks());
        let hasher = checks.into_iter().fold(hasher, Hasher::json);
        // A late span may change only the tags, and must still give the newer result.
        let spans = self.job.and_then(|(job, _)| job.tags.get(SPANS_TAG));
        spans.into_iter().fold(hasher, Hasher::part).finish().short()
    }

    pub(super) fn scored(
        &self,
        mut conclusion: Conclusion,
        rubric: &Rubric,
        rounds: &Rounds<'_>,
        state: &JobState,
    ) -> JobResult {
        let mut result = self.finish(Status::Scored, state);
        result.cut = self.is_cut;
        let judges = || distinct(rounds.scoring_calls().iter().map(|call| call.route.judge));
        // Statistics keep scores apart by model. So a fallback that runs the same model as its
        // judge is given another name.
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
        result.audit_refused = rounds.audit_refused;
        result.reply_models = rounds.reply_models();
        result.cached = !rounds.calls.is_empty() && state.answered == 0;
        result.concluded(conclusion, rubric.has_scores())
    }

    pub(super) fn failed(&self, failure: Failure, state: &JobState) -> JobResult {
        let Failure { mut cause, raw_reply, .. } = failure;
        if matches!(cause.kind, CauseKind::InvalidJob | CauseKind::UnknownRubric) {
            cause.message.insert_str(0, self.location);
        }
        let mut result = self.finish(cause.kind.status(), state);
        result.cause = Some(cause);
        result.raw_reply = raw_reply;
        result
    }

    /// The result for a sample in which the user got no reply. It is scored if the rubric has a
    /// `score` for such samples, and skipped otherwise.
    pub(super) fn no_reply(&self, why: &str, score: Option<Score>, state: &JobState) -> JobResult {
        let cause = CauseKind::NoReply.because(format_args!("the user got no reply: {why}"));
        let mut result = self.failed(Failure::new(cause, false), state);
        if score.is_some() {
            result.status = Status::Scored;
            result.score = score;
            result.reason = Some(format!("The user got no reply: {why}"));
        }
        result
    }

    /// The fields that every result has, with no verdict and no cause yet.
    fn finish(&self, status: Status, state: &JobState) -> JobResult {
        let job = self.job.map(|(job, _)| job);
        let mut tags = job.map(|job| job.tags.clone()).unwrap_or_default();
        tags.remove(ALWAYS_TAG);
        tags.extend(state.inclusion.map(|it| (ALWAYS_TAG.to_owned(), it.as_str().to_owned())));
        JobResult {
            id: self.fixed_id.clone().unwrap_or_else(|| self.id()),
            job_id: self.job_id.to_owned(),
            sample: self.known_as.clone().or(self.job.map(|(_, sample)| sample.short())),
            rubric: self.rubric.clone(),
            lane: self.lane,
            variant: self.variant.map(str::to_owned),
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
            tags,
            timestamp: job.and_then(|job| job.timestamp),
            received_at: state.received_at,
            finished_at: Timestamp::now(),
            label: None,
            flipped: None,
            votes: Vec::new(),
            failed_jurors: Vec::new(),
            escalated: None,
            audit_agreed: None,
            audit_refused: false,
            fallback: false,
            reply_models: Vec::new(),
            judge_settings: self.judge_settings.clone(),
            cut: false,
            backfills_live: state.was_live && self.lane == Lane::Offline,
        }
    }
}

fn distinct<'a>(judges: impl Iterator<Item = &'a Judge>) -> impl Iterator<Item = &'a Judge> {
    let mut seen = HashSet::new();
    judges.filter(move |judge| seen.insert(&judge.name))
}
