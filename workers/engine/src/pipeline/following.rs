//! Makes the jobs of the rubrics that follow another rubric's low scores.
//!
//! A follower's job is an ordinary job on the same sample. It is made again whenever its leader's
//! job is repeated, and then finds its stored result, so it is neither lost nor paid for twice.

use juror_base::model::{JobState, Policy};
use juror_core::{CauseKind, Job, JobResult, Rubric, RubricRef, Usd};

use super::{Pipeline, step_error::StepError};
use crate::catalog::LookupError;

impl Pipeline {
    /// Returns a job, with its state, for each rubric that follows this result of `job`.
    pub async fn following_jobs(
        &self,
        job: &Job,
        result: &JobResult,
    ) -> Result<Vec<(Job, JobState)>, LookupError> {
        let Some(name) = result.rubric.name.as_ref().filter(|_| result.score.is_some()) else {
            return Ok(Vec::new());
        };
        let followers = self.catalog.followers().await?;
        if followers.is_empty() || job.is_following() {
            return Ok(Vec::new());
        }
        let leader = RubricRef { name: name.clone(), version: result.rubric.version };
        let scale = self.catalog.resolve(&leader).await?.rubric.scale();
        let takes_it = |rubric: &Rubric| rubric.follows().is_some_and(|it| it.takes(result, scale));

        // The job keeps its leader's weight. A paced budget may delay it, but draws no second time.
        let state =
            JobState { paced: true, replaces_in: Some(result.lane), ..JobState::again(result) };
        let reason = result.reason.as_deref().unwrap_or_default();
        let followers = followers.iter().filter(|rubric| takes_it(rubric));
        Ok(followers
            .map(|it| (job.following(it.name(), result.score, reason), state.clone()))
            .collect())
    }

    /// Scores the [`Self::following_jobs`] in this process, and adds what they cost to `spent`. An
    /// error says why one of them has to wait.
    pub async fn follow(
        &self,
        job: &Job,
        result: &JobResult,
        spent: &mut Usd,
    ) -> Result<(), String> {
        let jobs = self.following_jobs(job, result).await.map_err(|error| error.to_string())?;
        for (job, mut state) in jobs {
            let outcome = Box::pin(self.score(&job, "", &mut state)).await;
            *spent += state.cost_usd;
            if let Some(cause) = outcome.into_result()?.cause.filter(|it| it.kind.is_failure()) {
                // Only the first is reported, since a spent budget fails them all.
                static REPORTED: std::sync::Once = std::sync::Once::new();
                let follower = job.rubric.as_deref().unwrap_or_default();
                REPORTED.call_once(|| {
                    tracing::warn!("`{follower}` follows this rubric, and has left some failures unsorted as {}; `juror retry` sorts them", cause.kind.as_str())
                });
            }
        }
        Ok(())
    }
}

/// Passes over traffic that a rule or a sender gave straight to a follower, since its shares are of
/// its leader's failures. A file's jobs may bring their own `reason`, to try a follower out.
pub(super) fn check_was_sent_by_its_leader(
    rubric: &Rubric,
    job: &Job,
    policy: Policy,
) -> Result<(), StepError> {
    match rubric.follows().filter(|_| policy.is_queued() && !job.is_following()) {
        Some(follows) => {
            let why =
                format!("`{}` runs only on low scores of `{}`", rubric.name(), follows.rubric);
            Err(CauseKind::NotApplicable.because(why).into())
        }
        None => Ok(()),
    }
}
