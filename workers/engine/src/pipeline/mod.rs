//! The path of one job, from its rubric's name to its stored result. Jobs from the queue and jobs
//! from files take the same path, and a [`Policy`] says where they are treated differently.
//!
//! Read this file from [`Pipeline::score`] down. A job goes through these steps:
//!
//! 1. Pick the version of its rubric (`versions`).
//! 2. Redact it (`secrets`), and recognise a sample that the store already has (`identity`).
//! 3. Let the rules decide whether it is in the sample of traffic to score (`sampling`, `always`).
//! 4. Run the rubric's exact evaluators, and render its questions for the judges (`checks`).
//! 5. Return the stored result, if this very job has been scored before.
//! 6. Ask the questions, a round at a time, until the rubric has a verdict (`rounds`).
//! 7. Build the result (`result_builder`), and store it (`storing`).
//!
//! A low score may then give a job to a rubric that follows this one (`following`).
//!
//! Within step 6, one question is looked up in the cache (`prepared_call`, `cache`), and otherwise
//! put to its judge (`attempts`). Every call passes [`Admission`], which holds its worst-case cost
//! against the budgets. When a call gives no verdict, `decide` says whether to retry, wait or fail.
//!
//! Any step can end the path early with a `StepError`. The job then either gets a result without a
//! score, or has to come back later. A judge's failure never becomes a score.

mod always;
mod attempts;
mod cache;
mod checks;
mod cost_savings;
mod decide;
mod destination;
mod following;
mod forgotten;
mod identity;
mod keyed_lock;
mod opinion;
mod prepared_call;
mod replaced;
mod result_builder;
mod rounds;
mod sampling;
mod secrets;
mod step_error;
mod store_health;
mod storing;
#[cfg(test)]
pub(crate) mod tests;
mod versions;

use std::{sync::Arc, time::Duration};

use juror_base::{
    config::Config,
    metrics::Metrics,
    model::{JobState, Origin, Policy},
};
use juror_core::{CauseKind, Job, JobResult, Redactor, RubricKind, Status, tags::NO_REPLY_TAG};
use juror_store::{Records, ResultKey, Spans};
use juror_traffic::Rule;
use tokio::sync::watch;
use tracing::{Instrument, Span};

use self::{
    cache::{InStore, VerdictCache},
    keyed_lock::{KeyGuard, KeyedLock},
    prepared_call::PreparedCall,
    result_builder::ResultBuilder,
    rounds::Rounds,
    step_error::StepError,
    store_health::StoreHealth,
};
pub use self::{checks::most_blocking_threads, opinion::Said, step_error::STORE_WAIT};
use crate::{
    admission::{Admission, Redirect, Wait},
    catalog::{Catalog, Version},
};

/// Everything that is needed to score jobs. Many jobs go through one pipeline at the same time, and
/// its clones share its cache, its locks and its limits.
#[derive(Clone)]
pub struct Pipeline {
    origin: Origin,
    catalog: Arc<Catalog>,
    pub admission: Arc<Admission>,
    pub cache: VerdictCache,
    pub redactor: Redactor,
    rules: Vec<Rule>,
    records: Records,
    spans: Spans,
    /// Whether samples and the judges' raw replies are stored beside the results.
    keeps_samples: bool,
    result_locks: Arc<KeyedLock>,
    store_health: StoreHealth,
    metrics: Metrics,
}

/// How far a job got in one pass through the pipeline.
pub enum Outcome {
    /// The job has its result, which is stored if the job's policy stores results.
    Ended {
        result: Box<JobResult>,
        /// The result as JSON, if it has just been written so for the store.
        json: Option<Arc<str>>,
        /// Whether the job also goes to the dead queue, being unreadable or out of attempts.
        dead: bool,
        /// Whether the result was in the store already, as when the broker delivers a job twice.
        is_repeat: bool,
    },
    /// The job has no result yet, and should come again after a wait.
    Snooze { after: Duration, why: String },
    /// The job waits in the store for a batch of calls, and is queued again when that has ended.
    Parked,
    /// The intake sent the job only in case its rule always judges it. It was not drawn, so it has
    /// no result unless an outside score brings it back.
    Held,
}

impl Pipeline {
    /// Takes a job as far as it can go now, with the rubric that it names.
    ///
    /// `state` carries the job's attempts and spend from one pass to the next. `location`, such as
    /// `jobs.jsonl: line 7: `, goes in front of any message about a mistake in the job itself.
    ///
    /// Run this future to its end. A call that is dropped halfway is billed, and its verdict lost.
    pub async fn score(&self, job: &Job, location: &str, state: &mut JobState) -> Outcome {
        let version = self.pick_version(job, state, self.policy(state)).await;
        let span = job_span(job, version.as_deref().ok());
        self.reach_outcome(job, version, location, state).instrument(span).await
    }

    /// Works like [`Self::score`], but with a given version, which need not be in the store.
    pub async fn score_with(
        &self,
        job: &Job,
        version: Arc<Version>,
        state: &mut JobState,
    ) -> Outcome {
        let span = job_span(job, Some(&version));
        self.reach_outcome(job, Ok(version), "", state).instrument(span).await
    }

    /// Prepares the job, evaluates it, and turns whatever stopped it short into an outcome.
    async fn reach_outcome(
        &self,
        original: &Job,
        version: Result<Arc<Version>, StepError>,
        location: &str,
        state: &mut JobState,
    ) -> Outcome {
        // Redact even a job whose rubric is unknown, because its failure is stored with its sample.
        let policy = self.policy(state);
        let redacted = self.redact_and_check(original, version.as_deref().ok(), policy).await;
        let job = redacted.as_deref().unwrap_or(original);

        let mut builder = ResultBuilder::new(job, location, policy);
        let evaluated = match self.stored_name(original, job, policy).await {
            Ok(name) => {
                builder.known_as = name;
                match version {
                    Ok(version) => self.evaluate(job, &version, &mut builder, state, policy).await,
                    Err(error) => Err(error),
                }
            }
            Err(error) => Err(error),
        };

        let verdict_keys = &builder.content_hashes;
        let mut outcome = match evaluated.map_err(|it| self.skip_if_forgotten(it, job, state)) {
            Ok(outcome) => outcome,
            Err(StepError::Held) => Outcome::Held,
            Err(StepError::Final(failure) | StepError::RetriesExhausted(failure)) => {
                // A failure keeps its sample for `juror retry`. A job that was passed over does
                // not.
                let sample = Some(job).filter(|_| !failure.cause.kind.is_outside_figures());
                let dead = failure.dead;
                self.save(builder.failed(failure, state), sample, verdict_keys, dead, policy).await
            }
            Err(StepError::Snooze { after, why }) => Outcome::Snooze { after, why },
            Err(StepError::Redirected(Redirect::Batch(call_key))) => {
                Box::pin(self.park(job, state, call_key, verdict_keys)).await
            }
            Err(error @ StepError::Redirected(_)) => {
                Outcome::Snooze { after: Duration::ZERO, why: error.into_message() }
            }
        };
        if let Outcome::Ended { result, is_repeat: true, .. } = &mut outcome
            && state.inclusion.is_some()
            && let Err(error) = Box::pin(self.reweigh(result, state, policy)).await
        {
            outcome = Outcome::Snooze { after: STORE_WAIT, why: error.into_message() };
        }
        if let Outcome::Ended { result, is_repeat: true, .. } = &mut outcome
            && !policy.is_queued()
        {
            storing::show_as_free(result);
        }
        if matches!(outcome, Outcome::Snooze { .. }) {
            state.note_verdicts(verdict_keys);
        }

        // Whoever sees the outcome should also find its cost in the ledger.
        state.settled().await;
        outcome
    }

    /// Scores a redacted job with `version`, and stores the result.
    async fn evaluate(
        &self,
        job: &Job,
        version: &Version,
        builder: &mut ResultBuilder<'_>,
        state: &mut JobState,
        policy: Policy,
    ) -> Result<Outcome, StepError> {
        let rubric = &version.rubric;
        let judges = || rubric.judges().filter_map(|name| self.admission.judge(name));
        builder.set_version(version);
        following::check_was_sent_by_its_leader(rubric, job, policy)?;
        self.sample(job, version, state, policy).await?;
        let policy = self.policy(state);

        // If the user got no reply, there is nothing to judge. The result still names the judges
        // that would have been asked, so that statistics count it among their scores.
        if let Some(why) = job.tags.get(NO_REPLY_TAG) {
            builder.set_judges(judges());
            let result = builder.no_reply(why, rubric.no_reply(), state);
            return Ok(self.save_and_count(result, job, version, &[], policy).await);
        }

        // Do all that costs nothing: run the exact evaluators, and render the questions.
        let mut evaluation = checks::evaluate_job(rubric, job, state).await?;
        if !policy.stores {
            evaluation = evaluation.without_an_audit();
        }
        let mut rounds = Rounds::new(self, job, version, &evaluation, policy)?;
        let calls = &rounds.calls;
        builder.set_calls(rounds.scoring_calls());
        let is_a_tie = rubric.kind() == RubricKind::Pairwise && calls.is_empty();
        if is_a_tie || evaluation.empty_reply.is_some() {
            // Two equal outputs and an empty one need no call, and count among the judges' scores.
            builder.set_judges(judges());
        }

        // The first score with this result id stands, so a job that comes twice is paid for once.
        let id = builder.fix_id();
        let _lock = self.lock_result(&id, calls.first(), state).await?;
        let earlier = match calls.first() {
            Some(first) => {
                self.look_up_earlier(ResultKey { job_id: &job.id, id: &id }, first).await?
            }
            None => None,
        };
        let first_chance = earlier.as_ref().map(JobState::chance_of);
        if let Some(standing) = earlier.filter(|earlier| earlier.status == Status::Scored) {
            self.count_repeat_savings(&standing, &calls[0], policy);
            return Ok(storing::repeat(standing));
        }

        // These are the last reasons not to pay: a newer revision of the trace is on its way, or a
        // paced budget leaves the job out or delays it.
        if !calls.is_empty() && self.is_replaced(job, state).await? {
            return Err(CauseKind::Replaced.because("a job with more of its spans follows").into());
        }
        let estimate = self.pace(job, calls, first_chance, state, policy)?;

        // Ask the judges. Even if that fails, note the verdicts so far, for `forget` to find.
        let paid_before = state.cost_usd;
        let conclusion = rounds.run(state).await;
        builder.content_hashes = rounds.content_hashes();
        let conclusion = conclusion?;

        estimate.ended(state.spent());
        self.count_cache_savings(&rounds, paid_before);
        if let Some(jury) = rubric.jury() {
            self.count_escalation_savings(jury, &rounds, &conclusion, state);
        }
        let result = builder.scored(conclusion, rubric, &rounds, state);
        Ok(self.save_and_count(result, job, version, &builder.content_hashes, policy).await)
    }

    /// Reads the stored result with this key. The same statement looks for the verdict of the job's
    /// first call, which would be the next thing that the job asks of the store.
    async fn look_up_earlier(
        &self,
        key: ResultKey<'_>,
        first_call: &PreparedCall<'_>,
    ) -> Result<Option<JobResult>, StepError> {
        let earlier = self.records.earlier(key, first_call.content_hash).await?;
        *first_call.in_store.lock() = InStore::LookedUp(earlier.verdict.map(Box::new));
        Ok(earlier.result)
    }

    /// Waits until no other job in this process works on the result `id`. A job from the queue that
    /// would wait too long goes back to the broker instead.
    async fn lock_result<'a>(
        &'a self,
        id: &'a str,
        first_call: Option<&PreparedCall<'_>>,
        state: &mut JobState,
    ) -> Result<KeyGuard<'a>, StepError> {
        let wait = first_call.map(|call| (Wait::of(state, &call.route), &call.route));
        let give_up = async {
            match wait {
                Some((wait, route)) => Box::pin(wait.behind_equal_job(route)).await,
                None => std::future::pending().await,
            }
        };
        let lock = self.result_locks.take(id, give_up).await;
        lock.map_err(|denied| StepError::handed_back(denied, state))
    }

    pub fn new(
        config: &Config,
        origin: Origin,
        catalog: Catalog,
        admission: Admission,
        records: Records,
        metrics: Metrics,
    ) -> Self {
        Self {
            origin,
            catalog: catalog.into(),
            spans: admission.store().spans.clone(),
            admission: admission.into(),
            cache: VerdictCache::new(records.clone()),
            redactor: config.redactor.clone(),
            rules: config.rules.clone(),
            records,
            keeps_samples: config.store_samples,
            result_locks: Arc::default(),
            store_health: StoreHealth::new(),
            metrics,
        }
    }

    /// Makes the pipeline for a reloaded config. It shares the cache and the locks with this one,
    /// so that a job that is still under way here and an equal new job pay for one call.
    pub fn renewed(&self, config: &Config, catalog: Catalog, admission: Admission) -> Self {
        let records = self.records.clone();
        Self {
            cache: self.cache.clone(),
            result_locks: self.result_locks.clone(),
            store_health: self.store_health.clone(),
            ..Self::new(config, self.origin, catalog, admission, records, self.metrics.clone())
        }
    }

    /// How this pipeline treats the job that has `state`.
    pub fn policy(&self, state: &JobState) -> Policy {
        Policy::of(self.origin, state)
    }

    /// Watches whether the store takes results. While it does not, no judge is called.
    pub fn saves_results(&self) -> watch::Receiver<bool> {
        self.store_health.watch()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }
}

impl Outcome {
    /// Returns the job's result, or else why it has none yet.
    pub fn into_result(self) -> Result<JobResult, String> {
        match self {
            Self::Ended { result, .. } => Ok(*result),
            Self::Snooze { why, .. } => Err(why),
            Self::Parked => Err("it waits for a batch".to_owned()),
            Self::Held => Err("it was not drawn".to_owned()),
        }
    }
}

/// The tracing span that names a job in whatever is logged while it is scored. Its level is the
/// highest, so that no `JUROR_LOG` lets a warning through without it.
///
/// Logs must hold no sample text. So the rubric's name comes from the version that was found, and
/// not from the job, whose `rubric` field could hold anything.
fn job_span(job: &Job, version: Option<&Version>) -> Span {
    let rubric = version.map(|version| version.rubric.name());
    tracing::error_span!("job", job_id = job.id.as_str(), rubric)
}
