//! Redacts a job, after which it may be judged, parked and stored.
//!
//! An exact evaluator may have to see what was redacted, for example to find a leaked key. So those
//! checks run here, while the secrets are still in memory, and their verdicts go into the job.

use juror_base::model::Policy;
use juror_core::{Job, JobResult, Rubric, RubricRef};

use super::{Pipeline, checks};
use crate::catalog::Version;

impl Pipeline {
    /// Returns the job redacted, and with the verdicts of the exact checks on its secrets. Returns
    /// `None` if the job can go on as it is, which nearly every job can.
    pub(super) async fn redact_and_check(
        &self,
        job: &Job,
        version: Option<&Version>,
        policy: Policy,
    ) -> Option<Box<Job>> {
        // A worker redacts a job as it decodes it. This is for a suite's cases and stored samples.
        let redacted = (!policy.is_queued())
            .then(|| self.redactor.job_if_changed(job).map(Box::new))
            .flatten();
        let job = redacted.as_deref().unwrap_or(job);
        match version.filter(|_| job.knows_of_secrets()) {
            Some(version) => {
                let checked = Box::pin(with_checks(&version.rubric, job)).await;
                checked.or(redacted)
            }
            None => redacted,
        }
    }

    /// Encodes a job for the dead queue, which must not hold its secrets. The verdicts of the exact
    /// checks go with it, so that a replay gives the same score.
    pub async fn as_dead_letter(&self, job: &Job, result: &JobResult) -> String {
        if let (Some(name), version @ Some(_)) = (result.rubric.name.clone(), result.rubric.version)
            && let Ok(version) = self.catalog.resolve(&RubricRef { name, version }).await
            && let Some(checked) = with_checks(&version.rubric, job).await
        {
            return checked.encode();
        }
        job.encode()
    }
}

async fn with_checks(rubric: &Rubric, job: &Job) -> Option<Box<Job>> {
    checks::run(job, || rubric.with_checks(job).map(Box::new)).await
}
