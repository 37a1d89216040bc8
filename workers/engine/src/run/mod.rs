//! Sends a stream of work through a pipeline. Everything that asks judges without the queue uses
//! this: `score`, `backfill`, `retry`, suites, a rubric's tests, tuning and the check for drift.
//!
//! The caller chooses the [`Work`] and reads its outputs. The [`Run`] limits how much is under way,
//! orders the outputs, reports progress, adds up the spend, and stops early when it has to.
//!
//! Stopping only keeps further work and calls from starting. Work that has started is never
//! cancelled, because a call that is dropped halfway is billed and gives no verdict.

mod running;
#[cfg(test)]
mod tests;
mod work;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{StreamExt, stream, stream::BoxStream};
use juror_base::model::{Error, JobState, Observer, Policy, Result};
use juror_core::{Job, Rubric, Usd};
use tokio_util::sync::CancellationToken;

pub use self::{
    running::{Running, Summary},
    work::{Done, Scoring, Work},
};
use crate::{
    judge::{self, Judge},
    pipeline::Pipeline,
};

/// How far work may get ahead of one slow item, when outputs have to come in order.
const LOOKAHEAD: usize = 1024;
/// How many items may be under way when calls go in batches, which each item waits for in memory.
const ITEMS_IN_BATCHES: usize = 20_000;
/// How much memory the samples under way may take. Their prompts and requests take a few times
/// more.
const BYTES_AT_ONCE: usize = 32 << 20;
const BYTES_IN_BATCHES: usize = 128 << 20;

/// A pipeline, with the limits under which streams of work are sent through it.
pub struct Run {
    pipeline: Arc<Pipeline>,
    concurrency: usize,
    observer: Arc<dyn Observer>,
    stop: CancellationToken,
}

/// The order in which a run gives its outputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// The order of the stream of work.
    AsGiven,
    AsFinished,
}

/// How much work may have been started, and not yet handed to the caller.
#[derive(Clone, Copy)]
struct Limits {
    items: usize,
    bytes: usize,
}

impl Run {
    /// Making a run changes nothing in the store or the process, so a worker can make one on the
    /// pipeline that serves its queue.
    ///
    /// The run starts no work once `stop` is cancelled, and cancels `stop` itself when an item
    /// cannot go on. If the pipeline's admission has the same token, the items that are under way
    /// then start no more calls either.
    pub fn new(
        pipeline: Pipeline,
        concurrency: usize,
        observer: Arc<dyn Observer>,
        stop: CancellationToken,
    ) -> Self {
        Self { pipeline: Arc::new(pipeline), concurrency, observer, stop }
    }

    /// The most that scoring `job` can cost, with one attempt at each question and nothing cached.
    /// It needs no run, so that a command can show the cost before it starts one.
    pub fn estimate(judges: &BTreeMap<String, Judge>, rubric: &Rubric, job: &Job) -> Result<Usd> {
        match rubric.evaluate(job) {
            Ok(evaluation) => {
                judge::worst_case(judges, rubric, &evaluation).map_err(Error::invalid)
            }
            // The job will end as an error before any call.
            Err(_) => Ok(Usd::ZERO),
        }
    }

    /// The most that the `followers` of `rubric` can cost, if it gives `job` a low score.
    pub fn estimate_following(
        judges: &BTreeMap<String, Judge>,
        followers: &[Arc<Rubric>],
        rubric: &Rubric,
        job: &Job,
    ) -> Usd {
        let mut most = Usd::ZERO;
        for follower in followers {
            if follower.follows().is_some_and(|follows| follows.rubric == rubric.name()) {
                // A follower whose judge the config lacks ends as an error before any call.
                let job = job.following_at_most(follower.name());
                most += Self::estimate(judges, follower, &job).unwrap_or_default();
            }
        }
        most
    }

    /// Starts on `work`. The stream is read only as there is room, so it may be of any length.
    /// `total_steps` is the sum of its [`Work::steps`], if that is known.
    pub fn start<'a, W: Work>(
        &'a self,
        work: BoxStream<'a, Result<W>>,
        order: Order,
        total_steps: Option<u64>,
    ) -> Running<'a, W> {
        self.observer.begin(total_steps);
        Running::new(self, work, order, self.limits::<W>(order))
    }

    /// Does all of `work`, and returns the outputs in the same order. Unless the summary says that
    /// the run is complete, some may be missing.
    pub async fn collect<W: Work>(&self, work: Vec<W>) -> (Vec<W::Output>, Summary) {
        let total_steps = work.iter().map(W::steps).sum();
        let work = stream::iter(work.into_iter().map(Ok)).boxed();
        self.start(work, Order::AsFinished, Some(total_steps)).collect().await
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    /// How the run's jobs are treated, which follows from the origin of its pipeline.
    pub fn policy(&self) -> Policy {
        self.pipeline.policy(&JobState::start())
    }

    /// Cancelling this token stops the run.
    pub fn stop_token(&self) -> &CancellationToken {
        &self.stop
    }

    /// Whether calls go in batches that the run's jobs wait for in this process.
    pub fn waits_for_batches(&self) -> bool {
        let policy = self.policy();
        policy.batches && !policy.is_queued() && self.pipeline.admission.has_batches()
    }

    fn limits<W: Work>(&self, order: Order) -> Limits {
        let items = self.concurrency * W::ITEMS_PER_CALL;
        let items = match order {
            Order::AsGiven => LOOKAHEAD.max(items * 2),
            Order::AsFinished => items,
        };
        if self.waits_for_batches() {
            Limits { items: items.max(ITEMS_IN_BATCHES), bytes: BYTES_IN_BATCHES }
        } else {
            Limits { items, bytes: BYTES_AT_ONCE }
        }
    }
}
