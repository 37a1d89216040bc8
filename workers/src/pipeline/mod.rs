//! The path of a job, for the queue and for files alike.

mod attempts;
mod draft;
mod progress;
mod setback;
mod turns;
mod versions;

use std::{sync::Arc, time::Duration};

use juror_core::{Cause, CauseKind, InvalidJob, Job, JobResult, Lane, Usage, Usd};
use tokio_util::sync::CancellationToken;

pub use self::progress::Progress;
use self::{
    attempts::Asking,
    draft::Draft,
    setback::{Failure, Setback},
    turns::Turns,
};
use crate::{cache::VerdictCache, catalog::Catalog, gate::Gate, metrics::Metrics, store::Records};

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
    File {
        afresh: Option<u64>,
        /// Whether the store keeps the results.
        recorded: bool,
        stop: CancellationToken,
    },
}

impl Source {
    fn lane(&self, progress: &Progress) -> Lane {
        match self {
            Self::Queue if progress.in_shadow => Lane::Shadow,
            Self::Queue => Lane::Live,
            Self::File { .. } => Lane::Offline,
        }
    }

    fn afresh(&self) -> Option<u64> {
        if let Self::File { afresh, .. } = self { *afresh } else { None }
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
        let mut draft = Draft::new(job, place, &self.source, progress);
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
        let result =
            Draft::new(job, "", &self.source, progress).failed(Failure::new(cause, true), progress);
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
        let route = self.gate.route(rubric, version.number, self.source.lane(progress));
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
                let ask = asking.ask(self, job, progress);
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

    async fn save(&self, result: JobResult, job: Option<&Job>, dead: bool) -> Outcome {
        let saved = match self.source {
            Source::File { recorded: false, .. } => Ok(None),
            _ => self.records.save(&result, job).await,
        };
        match saved {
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
