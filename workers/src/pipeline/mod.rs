//! The path of a job, for the queue and for files alike.

mod attempts;
mod cache;
mod decide;
mod keyed_lock;
mod opinion;
mod prepared_call;
mod result_builder;
mod rounds;
mod sampling;
mod saving;
mod savings;
mod step_error;
#[cfg(test)]
mod tests;
mod versions;

use std::{sync::Arc, time::Duration};

use juror_core::{
    Cause, CauseKind, DetailedResult, Digest, Evaluation, EvaluatorKind, InvalidJob, Job, Redactor,
    Rubric, RubricKind, Status, Usage, Usd, sampling::Rule,
};
use tokio::sync::watch;

use self::{
    cache::VerdictCache,
    keyed_lock::KeyedLock,
    result_builder::ResultBuilder,
    rounds::Rounds,
    saving::Saving,
    step_error::{Failure, StepError},
};
use crate::{
    catalog::{Catalog, Version},
    config::Config,
    gate::{Gate, Redirect},
    metrics::Metrics,
    model::{JobState, Origin, Policy, Queue},
    store::{Records, SavedBy},
};

pub struct Pipeline {
    catalog: Catalog,
    pub gate: Gate,
    pub cache: VerdictCache,
    records: Records,
    metrics: Metrics,
    origin: Origin,
    locks: Arc<KeyedLock>,
    saving: Saving,
    rules: Vec<Rule>,
    pub redactor: Redactor,
    keeps_samples: bool,
}

pub enum Outcome {
    /// The result is stored. A `dead` job is unreadable or has used its attempts.
    Ended { result: Box<DetailedResult>, dead: bool, is_repeat: bool },
    /// The job has no result yet, and should come again.
    Snooze { after: Duration, why: String },
    /// The store has the job, and sends it to the queue again when its batch has ended.
    Parked,
}

impl Outcome {
    pub fn why_unfinished(&self) -> &str {
        match self {
            Self::Ended { .. } => "",
            Self::Snooze { why, .. } => why,
            Self::Parked => "it waits for a batch",
        }
    }
}

impl Pipeline {
    pub fn new(
        config: &Config,
        origin: Origin,
        catalog: Catalog,
        gate: Gate,
        records: Records,
        metrics: Metrics,
    ) -> Self {
        let cache = VerdictCache::new(records.clone());
        Self {
            catalog,
            gate,
            cache,
            records,
            metrics,
            origin,
            locks: Arc::default(),
            saving: Saving::new(),
            rules: config.rules.clone(),
            redactor: config.redactor.clone(),
            keeps_samples: config.store_samples,
        }
    }

    /// The pipeline for new settings. Its jobs share calls and verdicts with those still in this one.
    pub fn renewed(&self, config: &Config, catalog: Catalog, gate: Gate) -> Self {
        Self {
            cache: self.cache.clone(),
            locks: self.locks.clone(),
            saving: self.saving.clone(),
            ..Self::new(
                config,
                self.origin,
                catalog,
                gate,
                self.records.clone(),
                self.metrics.clone(),
            )
        }
    }

    /// False while the store refuses results.
    pub fn saves_results(&self) -> watch::Receiver<bool> {
        self.saving.works()
    }

    pub fn policy(&self, state: &JobState) -> Policy {
        Policy::of(self.origin, state)
    }

    /// Takes one job as far as it can go now. `place` prefixes a complaint about the job itself.
    pub async fn score(&self, job: &Job, place: &str, state: &mut JobState) -> Outcome {
        let policy = self.policy(state);
        let version = self.pick_version(job, state, policy).await;
        self.finish(job, version, place, state, policy).await
    }

    /// The same with this version, which the store need not know.
    pub async fn score_with(
        &self,
        job: &Job,
        version: Arc<Version>,
        state: &mut JobState,
    ) -> Outcome {
        self.finish(job, Ok(version), "", state, self.policy(state)).await
    }

    async fn finish(
        &self,
        job: &Job,
        version: Result<Arc<Version>, StepError>,
        place: &str,
        state: &mut JobState,
        policy: Policy,
    ) -> Outcome {
        // A worker has redacted its delivery. This covers suites, and samples that are stored already.
        let redacted = (self.redactor.is_on() && !policy.is_queued())
            .then(|| Box::new(self.redactor.job(job.clone())));
        let job = redacted.as_deref().unwrap_or(job);
        let mut builder = ResultBuilder::new(job, place, policy);
        let evaluated = match version {
            Ok(version) => self.evaluate(job, &version, &mut builder, state, policy).await,
            Err(step_error) => Err(step_error),
        };
        let outcome = match evaluated {
            Ok(outcome) => outcome,
            Err(StepError::Redirected(Redirect::Batch(key))) => {
                match Box::pin(self.gate.park(job, state, key)).await {
                    Ok(()) => Outcome::Parked,
                    Err(error) => {
                        Outcome::Snooze { after: step_error::STORE_WAIT, why: error.to_string() }
                    }
                }
            }
            Err(error @ StepError::Redirected(_)) => {
                Outcome::Snooze { after: Duration::ZERO, why: error.into_message() }
            }
            Err(StepError::Snooze { after, why }) => Outcome::Snooze { after, why },
            Err(StepError::Final(failure) | StepError::RetriesExhausted(failure)) => {
                let (dead, job) = (
                    failure.dead,
                    Some(job).filter(|_| failure.cause.kind != CauseKind::SampledOut),
                );
                self.save(
                    builder.failed(failure, state),
                    job,
                    &builder.content_hashes,
                    dead,
                    policy,
                )
                .await
            }
        };
        state.settled().await;
        outcome
    }

    /// Ends a job as dead without touching its sample.
    pub async fn give_up(&self, job: &Job, cause: Cause, state: &JobState) -> Outcome {
        let policy = self.policy(state);
        let result = ResultBuilder::new(job, "", policy).failed(Failure::new(cause, true), state);
        self.save(result, None, &[], true, policy).await
    }

    /// Records that some bytes are not a job.
    pub async fn reject(&self, invalid: &InvalidJob, place: &str, stand_in_id: &str) -> Outcome {
        let policy = self.policy(&JobState::start());
        let result = ResultBuilder::unreadable(invalid, place, stand_in_id, policy);
        self.save(result, None, &[], true, policy).await
    }

    async fn evaluate(
        &self,
        job: &Job,
        version: &Version,
        builder: &mut ResultBuilder<'_>,
        state: &mut JobState,
        policy: Policy,
    ) -> Result<Outcome, StepError> {
        // Sample, run what costs nothing, and render.
        builder.uses(version);
        self.sample(job, state, policy)?;
        let evaluation = run_checks(&version.rubric, job, state);
        let evaluation = evaluation.map_err(StepError::of(CauseKind::InvalidJob))?;
        let mut rounds = Rounds::new(self, job, version, &evaluation, policy)?;
        let calls = &rounds.calls;
        builder.asks(calls);
        if version.rubric.kind() == RubricKind::Pairwise && calls.is_empty() {
            // A tie that needs no call counts among its judges' other verdicts.
            builder.stands_for(version.rubric.judges().filter_map(|name| self.gate.judge(name)));
        }

        // The first scored result with this id stands.
        let id = builder.id();
        let _lock = self.locks.take(&id).await;
        let earlier = if calls.is_empty() { None } else { self.records.result(&id).await? };
        let first_chance = earlier.as_ref().map(JobState::chance_of);
        if let Some(standing) = earlier.filter(|earlier| earlier.status == Status::Scored) {
            self.metrics.jobs.saved(standing.cost_usd);
            if !policy.is_queued() {
                self.gate.saved(&calls[0].route, SavedBy::Cache, standing.cost_usd.nanos() as i64);
            }
            return Ok(repeat(standing, policy));
        }

        let (estimate, paid_before) =
            (self.pace(job, calls, first_chance, state, policy)?, state.cost_usd);
        let conclusion = rounds.run(state).await;
        builder.content_hashes = rounds.content_hashes();
        let conclusion = conclusion?;
        estimate.ended(state.spent());
        self.count_cache_savings(&rounds, paid_before);
        if let Some(jury) = version.rubric.jury() {
            self.count_escalation_savings(jury, &rounds, &conclusion, state);
        }
        let outcome = self
            .save(
                builder.scored(conclusion, &rounds, state),
                Some(job),
                &builder.content_hashes,
                false,
                policy,
            )
            .await;
        if let Outcome::Ended { result, is_repeat: false, .. } = &outcome {
            self.metrics.jobs.scored(result, version.rubric.scale());
            self.metrics.verdicts.scored(result);
        }
        Ok(outcome)
    }

    async fn save(
        &self,
        mut result: DetailedResult,
        job: Option<&Job>,
        verdicts: &[Digest],
        dead: bool,
        policy: Policy,
    ) -> Outcome {
        result.raw_reply.take_if(|_| !self.keeps_samples);
        let job = job.filter(|_| self.keeps_samples);
        let saved =
            if policy.stores { self.records.save(&result, job, verdicts).await } else { Ok(None) };
        let dead = dead && policy.dead_letters;
        match saved {
            Ok(None) => Outcome::Ended { result: result.into(), dead, is_repeat: false },
            Ok(Some(standing)) => repeat(standing, policy),
            Err(error) => {
                if policy.is_queued() {
                    self.saving.fail(&error, &self.records, (result, job, verdicts));
                }
                Outcome::Snooze { after: step_error::STORE_WAIT, why: error.to_string() }
            }
        }
    }
}

/// A schema or a large template can take seconds, and other tasks must not wait for this thread.
fn run_checks<'a>(
    rubric: &'a Rubric,
    job: &Job,
    state: &JobState,
) -> Result<Evaluation<'a>, String> {
    let has_schema = rubric.evaluators().any(|kind| kind == EvaluatorKind::JsonSchema);
    match has_schema || matches!(state.queue, Queue::Large | Queue::Shadow) {
        true => tokio::task::block_in_place(|| rubric.evaluate(job)),
        false => rubric.evaluate(job),
    }
}

/// A redelivery publishes the stored result unchanged. A file shows it as cached and free.
fn repeat(mut standing: DetailedResult, policy: Policy) -> Outcome {
    if !policy.is_queued() {
        (standing.cached, standing.cost_usd) = (true, Usd::ZERO);
        (standing.attempts, standing.usage) = (0, Usage::default());
    }
    Outcome::Ended { result: standing.into(), dead: false, is_repeat: true }
}
