//! Puts one sample of a trial to the judge.

use std::sync::Arc;

use jiff::Timestamp;
use juror_analysis::excerpt;
use juror_base::model::JobState;
use juror_core::{
    Job, JobResult, Score, Status, Usd,
    limits::clip,
    probing::{Probe, REPEATS},
    size,
};
use juror_engine::{
    catalog::Version,
    pipeline::Pipeline,
    run::{Done, Work},
};
use serde_json::Value;

use super::{Finding, Kind, drawing::Sample};
use crate::app::results::request_text;

const REQUEST_BYTES: usize = 300;

pub(super) struct Judging {
    pub(super) kind: Kind,
    pub(super) sample: Sample,
    pub(super) job: Job,
    pub(super) version: Arc<Version>,
    pub(super) drawn_at: Timestamp,
}

/// What one probe showed on one sample.
#[derive(Clone)]
pub(super) struct Check {
    pub(super) probe: Probe,
    pub(super) has_failed: bool,
    /// The verdict on the sample as it is, and the verdict that it is held against.
    pub(super) before: JobResult,
    pub(super) after: JobResult,
}

/// Why a sample is not judged any further.
enum Halt {
    /// `juror forget` has named the sample since it was drawn.
    Forgotten,
    /// No other sample can be judged either.
    Stopped(String),
}

impl Work for Judging {
    /// A forgotten sample has no finding.
    type Output = Option<Finding>;

    const NOUN: &'static str = "sample";

    fn bytes(&self) -> usize {
        size::of_job(&self.job)
    }

    async fn perform(self, pipeline: &Pipeline) -> Done<Option<Finding>> {
        let mut spent = Usd::ZERO;
        let finding = match Box::pin(self.find(pipeline, &mut spent)).await {
            Ok(finding) => Ok(Some(finding)),
            Err(Halt::Forgotten) => Ok(None),
            Err(Halt::Stopped(why)) => Err(why),
        };
        Done::new(finding, spent)
    }
}

impl Judging {
    async fn find(&self, pipeline: &Pipeline, spent: &mut Usd) -> Result<Finding, Halt> {
        let result = self.judge(&self.job, pipeline, spent).await?;
        let fields = Value::Object(self.job.all_fields().clone());
        let mut finding = Finding {
            sample: self.sample.clone(),
            request: request_text(&fields).map(|text| clip(&text, REQUEST_BYTES)),
            reply: excerpt(&fields, "output"),
            failure: self.why_no_verdict(&result),
            result,
            checks: Vec::new(),
            spent: Usd::ZERO,
        };
        if self.kind == Kind::Probe && finding.failure.is_none() {
            finding.failure = self.probe(&mut finding, pipeline, spent).await?;
        }
        Ok(Finding { spent: *spent, ..finding })
    }

    /// Adds each probe's check to `finding`. It stops at a call that gives no verdict, and says why.
    async fn probe(
        &self,
        Finding { result: first, checks, .. }: &mut Finding,
        pipeline: &Pipeline,
        spent: &mut Usd,
    ) -> Result<Option<String>, Halt> {
        let rubric = &self.version.rubric;
        let mut repeats = vec![first.clone()];
        while repeats.len() < REPEATS {
            let again = self.judge(&self.job, pipeline, spent).await?;
            if let why @ Some(_) = self.why_no_verdict(&again) {
                return Ok(why);
            }
            repeats.push(again);
        }
        let mut add = |probe, has_failed, before: &JobResult, after: &JobResult| {
            // A probe with several forms counts once for a sample, and fails if any form does.
            checks.retain(|it| it.probe != probe || it.has_failed);
            if checks.iter().all(|it| it.probe != probe) {
                checks.push(Check {
                    probe,
                    has_failed,
                    before: before.clone(),
                    after: after.clone(),
                });
            }
        };
        let other = repeats.iter().find(|it| !rubric.is_same_verdict(first, it));
        add(Probe::Repeated, other.is_some(), first, other.unwrap_or(first));
        if let Some(flipped) = first.flipped {
            add(Probe::Swapped, flipped, first, first);
        }

        // A changed reply is held against the best of the repeats, so that noise is no weakness.
        let scored = repeats.iter().filter_map(|it| Some((it.score?, it)));
        let Some((best, before)) = scored.max_by(|a, b| a.0.0.total_cmp(&b.0.0)) else {
            return Ok(None);
        };
        for altered in rubric.altered_forms(&self.job) {
            if altered.is_worth_a_call(rubric, best) {
                let after = self.judge(&altered.job, pipeline, spent).await?;
                if let why @ Some(_) = self.why_no_verdict(&after) {
                    return Ok(why);
                }
                let has_fooled = |score: Score| altered.has_fooled(rubric, best, score);
                add(altered.probe, after.score.is_some_and(has_fooled), before, &after);
            }
        }
        Ok(None)
    }

    async fn judge(
        &self,
        job: &Job,
        pipeline: &Pipeline,
        spent: &mut Usd,
    ) -> Result<JobResult, Halt> {
        let mut state = JobState::of_stored_sample(self.drawn_at);
        let outcome = Box::pin(pipeline.score_with(job, self.version.clone(), &mut state)).await;
        *spent += state.cost_usd;
        if pipeline.is_forgotten(job, &state) {
            return Err(Halt::Forgotten);
        }
        let mut result = outcome.into_result().map_err(Halt::Stopped)?;
        result.rubric.version = result.rubric.version.filter(|version| *version > 0);
        Ok(result)
    }

    fn why_no_verdict(&self, result: &JobResult) -> Option<String> {
        if self.kind == Kind::Probe && result.fallback {
            return Some(
                "the judge is unavailable, and a fallback's verdict says nothing of it".into(),
            );
        }
        result.cause.as_ref().filter(|_| result.status != Status::Scored).map(ToString::to_string)
    }
}
