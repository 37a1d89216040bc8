//! What a run can be given to do.

use std::sync::Arc;

use juror_base::model::JobState;
use juror_core::{Cause, CauseKind, Job, JobResult, Usd, size};

use crate::{catalog::Version, pipeline::Pipeline};

/// One item of a run, such as a line of a file or a case of a suite. It gets a task of its own.
pub trait Work: Send + 'static {
    type Output: Send + 'static;

    /// What the progress bar calls one item.
    const NOUN: &'static str = "job";

    /// How many items may be under way for each call that the run's `concurrency` allows. More than
    /// one keeps the judges busy when items also wait for something else.
    const ITEMS_PER_CALL: usize = 1;

    /// The memory that the item takes, which counts against the run's limit until its output is
    /// read. Work that is all in memory before the run starts has no need to say.
    fn bytes(&self) -> usize {
        0
    }

    /// How far the item moves the progress bar.
    fn steps(&self) -> u64 {
        1
    }

    fn perform(self, pipeline: &Pipeline) -> impl Future<Output = Done<Self::Output>> + Send;
}

/// What came of one item of work.
pub struct Done<T> {
    /// This is `None` only for an item that stops the run.
    pub output: Option<T>,
    /// What the item's calls cost, whether or not they gave an output.
    pub spent: Usd,
    /// Why the whole run has to stop, if it has to.
    pub stop: Option<String>,
}

impl<T> Done<T> {
    /// An item that gave an output, or else the reason to stop the run.
    pub fn new(output: Result<T, String>, spent: Usd) -> Self {
        match output {
            Ok(output) => Self { output: Some(output), spent, stop: None },
            Err(why) => Self { output: None, spent, stop: Some(why) },
        }
    }
}

/// The usual work: one job to score.
pub struct Scoring {
    pub job: Job,
    /// The version to score with, in place of the one that the job names.
    pub version: Option<Arc<Version>>,
    pub state: JobState,
    /// Whether a budget that has no room for this job stops the run.
    pub stops_at_budget: bool,
    /// Whether a low score is then given to the rubrics that follow this one.
    pub is_followed: bool,
}

impl Scoring {
    /// Scores `job` for the first time, with the rubric that it names, and stops at a spent budget.
    pub fn of(job: Job) -> Self {
        Self {
            job,
            version: None,
            state: JobState::start(),
            stops_at_budget: true,
            is_followed: false,
        }
    }

    /// Scores each of `jobs` with `version`, and a new `state`.
    pub fn each(jobs: Vec<Job>, version: &Arc<Version>, state: impl Fn() -> JobState) -> Vec<Self> {
        let scoring =
            |job| Self { version: Some(version.clone()), state: state(), ..Self::of(job) };
        jobs.into_iter().map(scoring).collect()
    }

    /// The cause of `result`, if the job was skipped because a budget had no room for it.
    pub fn budget_refusal(result: &JobResult) -> Option<&Cause> {
        result.cause.as_ref().filter(|cause| cause.kind == CauseKind::BudgetExhausted)
    }
}

impl Work for Scoring {
    type Output = JobResult;

    fn bytes(&self) -> usize {
        size::of_job(&self.job)
    }

    async fn perform(mut self, pipeline: &Pipeline) -> Done<JobResult> {
        let outcome = match self.version {
            Some(version) => {
                Box::pin(pipeline.score_with(&self.job, version, &mut self.state)).await
            }
            None => Box::pin(pipeline.score(&self.job, "", &mut self.state)).await,
        };
        // With no queue to bring it back, a job is left unfinished only by what would hold up
        // every other job too, such as a halted judge. So that stops the run.
        let mut done = Done::new(outcome.into_result(), self.state.cost_usd);
        if let Some(result) = done.output.as_ref().filter(|_| self.is_followed) {
            done.stop = Box::pin(pipeline.follow(&self.job, result, &mut done.spent)).await.err();
        }
        if self.stops_at_budget
            && let Some(refusal) = done.output.as_ref().and_then(Self::budget_refusal)
        {
            done.stop = Some(refusal.message.clone());
        }
        done
    }
}
