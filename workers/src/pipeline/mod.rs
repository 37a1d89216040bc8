//! The path of a job, for the queue and for files alike.

mod attempts;
mod draft;
mod setback;
mod turns;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use juror_core::{Cause, CauseKind, InvalidJob, Job, JobResult, Lane, Usage, Usd};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::{
    attempts::Asking,
    draft::Draft,
    setback::{Failure, Setback},
    turns::Turns,
};
use crate::{
    cache::VerdictCache,
    catalog::{Catalog, Version},
    gate::Gate,
    metrics::Metrics,
    store::Records,
};

pub struct Pipeline {
    catalog: Catalog,
    gate: Gate,
    cache: VerdictCache,
    records: Records,
    metrics: Metrics,
    source: Source,
    turns: Turns,
}

/// Where jobs come from.
#[derive(Clone)]
pub enum Source {
    /// A job that must wait goes back to the broker.
    Queue,
    /// A job waits in this process, until `stop`. With `afresh`, no earlier verdict is used, and
    /// its value sets this run's result ids apart.
    File { afresh: Option<u64>, stop: CancellationToken },
}

impl Source {
    fn lane(&self) -> Lane {
        match self {
            Self::Queue => Lane::Live,
            Self::File { .. } => Lane::Offline,
        }
    }

    fn afresh(&self) -> Option<u64> {
        if let Self::File { afresh, .. } = self { *afresh } else { None }
    }
}

/// What a job has been through. It travels with the job when that waits in the broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub received_at: Timestamp,
    /// A retry keeps the version that its first attempt used.
    version: Option<u32>,
    pub attempts: u32,
    pub cost_usd: Usd,
    usage: Usage,
    /// When the judge last forbade this job's call.
    forbidden_at: Option<Timestamp>,
    /// Deliveries without an ack. The broker's own count restarts in each queue.
    #[serde(default)]
    pub unacked: i64,
    /// Once the broker has taken the job back, it starts no call here.
    #[serde(skip)]
    pub abandoned: CancellationToken,
}

impl Progress {
    pub fn start() -> Self {
        let (cost_usd, usage) = (Usd::ZERO, Usage::default());
        Self {
            received_at: Timestamp::now(),
            version: None,
            attempts: 0,
            cost_usd,
            usage,
            forbidden_at: None,
            unacked: 0,
            abandoned: CancellationToken::new(),
        }
    }
}

pub enum Outcome {
    /// The result is stored. A `dead` job is unreadable or has used its attempts.
    Ended { result: Box<JobResult>, dead: bool },
    /// The job has no result yet, and should come again.
    Later { after: Duration, why: String },
}

impl Pipeline {
    pub fn new(
        source: Source,
        catalog: Catalog,
        gate: Gate,
        records: Records,
        metrics: Metrics,
    ) -> Self {
        let cache = VerdictCache::new(records.clone());
        Self { catalog, gate, cache, records, metrics, source, turns: Turns::default() }
    }

    /// Takes one job as far as it can go now. `place` prefixes a complaint about the job itself.
    pub async fn score(&self, job: &Job, place: &str, progress: &mut Progress) -> Outcome {
        let mut draft = Draft::new(job, place, &self.source);
        match self.evaluate(job, &mut draft, progress).await {
            Ok(outcome) => outcome,
            Err(Setback::Later { after, why }) => Outcome::Later { after, why },
            Err(Setback::Final(failure) | Setback::UsedUp(failure)) => {
                let dead = failure.dead;
                self.save(draft.failed(failure, progress), Some(job), dead).await
            }
        }
    }

    /// Ends a job as dead without touching its sample.
    pub async fn give_up(&self, job: &Job, cause: Cause, progress: &Progress) -> Outcome {
        let result = Draft::new(job, "", &self.source).failed(Failure::new(cause, true), progress);
        self.save(result, None, true).await
    }

    /// Records that some bytes are not a job.
    pub async fn reject(&self, invalid: &InvalidJob, place: &str, stand_in_id: &str) -> Outcome {
        self.save(Draft::unreadable(invalid, place, stand_in_id, &self.source), None, true).await
    }

    async fn evaluate(
        &self,
        job: &Job,
        draft: &mut Draft<'_>,
        progress: &mut Progress,
    ) -> Result<Outcome, Setback> {
        // Pick the version, run what costs nothing, and render.
        let version = self.pick_version(job, progress).await?;
        let rubric = &version.rubric;
        draft.uses(&version);
        let evaluation = rubric.evaluate(job).map_err(Setback::of(CauseKind::InvalidJob))?;
        let route = self.gate.route(rubric, version.number, self.source.lane());
        let route = route.map_err(Setback::of(CauseKind::NotConfigured))?;
        let asking = route.zip(evaluation.prompt.as_ref());
        let asking = asking.map(|(route, prompt)| Asking::new(rubric, route, prompt));
        draft.asks(asking.as_ref());

        // The first scored result with this id stands.
        let id = draft.id();
        let _turn = self.turns.take(&id).await;
        let (judged, cached) = match &asking {
            None => (None, false),
            Some(asking) => {
                if let Some(standing) = self.records.scored(&id).await? {
                    return Ok(self.repeat(standing));
                }
                // Memory, the store, and only then the gate and the judge.
                let ask = asking.ask(&self.gate, &self.source, progress);
                let (verdict, asked) = match self.source.afresh() {
                    Some(_) => (ask.await.map(Arc::new), true),
                    None => self.cache.get_or_ask(asking.content_hash, ask).await,
                };
                let verdict = if asked { verdict } else { verdict.map_err(Setback::second_hand) };
                (Some(verdict?), !asked)
            }
        };

        let (verdict, parts) = rubric
            .conclude(&evaluation, judged.as_deref())
            .expect("a rubric with a prompt has been judged");
        Ok(self.save(draft.scored(verdict, parts, cached, progress), Some(job), false).await)
    }

    async fn pick_version(
        &self,
        job: &Job,
        progress: &mut Progress,
    ) -> Result<Arc<Version>, Setback> {
        // A job that names no rubric can never be scored as it is.
        let mut reference = crate::catalog::reference(job)
            .map_err(|cause| Setback::Final(Failure::new(cause, job.rubric.is_none())))?;
        reference.version = progress.version.or(reference.version);
        let version = self.catalog.resolve(&reference).await??;
        progress.version = Some(version.number);
        Ok(version)
    }

    async fn save(&self, result: JobResult, job: Option<&Job>, dead: bool) -> Outcome {
        match self.records.save(&result, job).await {
            Ok(None) => {
                self.metrics.result(&result, result.cached);
                Outcome::Ended { result: result.into(), dead }
            }
            Ok(Some(standing)) => self.repeat(standing),
            Err(error) => Outcome::Later { after: setback::STORE_WAIT, why: error.to_string() },
        }
    }

    /// A redelivery publishes the stored result unchanged. A file shows it as cached and free.
    fn repeat(&self, mut standing: JobResult) -> Outcome {
        if let Source::File { .. } = self.source {
            (standing.cached, standing.cost_usd) = (true, Usd::ZERO);
            (standing.attempts, standing.usage) = (0, Usage::default());
        }
        self.metrics.result(&standing, true);
        Outcome::Ended { result: standing.into(), dead: false }
    }
}
