//! Runs a rubric's exact evaluators and renders its templates. That is CPU work which can take
//! seconds, so it is moved off the runtime's threads whenever it might be slow.

use std::{num::NonZero, sync::LazyLock, thread};

use juror_base::model::{JobState, Queue};
use juror_core::{
    CauseKind, Evaluation, Evaluator, Job, Rubric, size,
    tags::{SCOPE_TAG, UNJUDGED_TAG},
};
use tokio::sync::Semaphore;

use super::step_error::StepError;

/// Checking a job can take fifty times its length in memory, so jobs above this size are limited by
/// their bytes as well as by their number.
const LARGE_JOB_BYTES: usize = 128 << 10;
const LARGE_BYTES_AT_ONCE: usize = 8 << 20;
const LARGE_JOBS_AT_ONCE: usize = 8;
/// Even with few cores, a few slow schemas must leave threads for the other jobs.
const FEWEST_SMALL_JOBS_AT_ONCE: usize = 8;
/// The threads that are left for the intake's parsers, for files and for looking up host names.
const OTHER_THREADS: usize = 24;

static SMALL_JOBS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(small_jobs_at_once()));
static LARGE_BYTES: Semaphore = Semaphore::const_new(LARGE_BYTES_AT_ONCE);

/// How many threads the runtime may add to its own. `block_in_place` starts one whenever none is
/// idle, so without a limit a fast run of short checks starts hundreds.
pub fn most_blocking_threads() -> usize {
    small_jobs_at_once() + LARGE_JOBS_AT_ONCE + OTHER_THREADS
}

fn small_jobs_at_once() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).max(FEWEST_SMALL_JOBS_AT_ONCE)
}

/// Evaluates a job that is being scored. Most jobs take microseconds, and are evaluated in place.
/// A JSON schema, a large job or a candidate's untried template can be slow, and gets a thread.
pub(super) async fn evaluate_job<'a>(
    rubric: &'a Rubric,
    job: &Job,
    state: &JobState,
) -> Result<Evaluation<'a>, StepError> {
    let has_schema = rubric.evaluators().any(|kind| kind == Evaluator::JsonSchema);
    let evaluation = match has_schema || state.queue.is_large() || state.queue == Queue::Shadow {
        true => Box::pin(evaluate(rubric, job)).await,
        false => rubric.evaluate(job),
    };
    evaluation.map_err(|why| why_not_evaluated(rubric, job, why))
}

/// A trace may simply lack what a rubric reads, such as tool calls, and is then skipped as not
/// applicable. A job that someone wrote without such a field is a mistake.
fn why_not_evaluated(rubric: &Rubric, job: &Job, error: String) -> StepError {
    let is_whole_trace = job.tags.contains_key(SCOPE_TAG) && !job.tags.contains_key(UNJUDGED_TAG);
    let cause = match is_whole_trace.then(|| rubric.missing_field(job)).flatten() {
        Some(field) => CauseKind::NotApplicable
            .because(format_args!("it has no `{field}`, which `{}` reads", rubric.name())),
        None => CauseKind::InvalidJob.because(error),
    };
    cause.into()
}

/// Evaluates a job off the threads that serve other tasks.
pub(super) async fn evaluate<'a>(rubric: &'a Rubric, job: &Job) -> Result<Evaluation<'a>, String> {
    run(job, || rubric.evaluate(job)).await
}

/// Runs `checks` on a blocking thread, once there is room for a job of this size. Small and large
/// jobs have separate limits, so that a small job never waits for a large one.
pub(super) async fn run<T>(job: &Job, checks: impl FnOnce() -> T) -> T {
    let bytes = size::job_text_bytes(job);
    let _permit = if bytes > LARGE_JOB_BYTES {
        let share = bytes.clamp(LARGE_BYTES_AT_ONCE / LARGE_JOBS_AT_ONCE, LARGE_BYTES_AT_ONCE);
        LARGE_BYTES.acquire_many(share as u32).await
    } else {
        SMALL_JOBS.acquire().await
    };
    tokio::task::block_in_place(checks)
}
