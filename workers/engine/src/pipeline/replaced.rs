//! Skips the job of a trace or a session that has had more spans since, so that no judge is paid
//! for a score that is about to be replaced.
//!
//! A job's revision is its number of spans. The transaction that stores a span also schedules its
//! trace to be assembled again, so a job whose revision is below the store's count of spans is sure
//! to be followed by a newer job.

use std::time::Duration;

use juror_base::model::JobState;
use juror_core::{
    Job,
    limits::MOST_IDLE_PERIODS,
    tags::{OPEN_TAG, SCOPE_TAG, SPANS_TAG},
};
use juror_store::StoreError;
use juror_traffic::{Rule, RuleScope};

use super::Pipeline;

impl Pipeline {
    /// Whether a newer revision will replace this job. Only a job from the queue can be replaced.
    pub(super) async fn is_replaced(
        &self,
        job: &Job,
        state: &JobState,
    ) -> Result<bool, StoreError> {
        if !self.policy(state).is_queued() {
            return Ok(false);
        }
        let revision = job.tags.get(SPANS_TAG).and_then(|spans| spans.parse::<u64>().ok());
        let (Some(revision), Some(rule)) = (revision, self.rule_for_newer_revisions(job)) else {
            return Ok(false);
        };
        let newest = match rule.scope {
            RuleScope::Session => {
                // A session that never goes idle always has new spans. They replace this job
                // only once they are old enough to have given a job themselves.
                let age = match job.tags.contains_key(OPEN_TAG) {
                    true => rule.idle().unwrap_or_default() * MOST_IDLE_PERIODS,
                    false => Duration::ZERO,
                };
                Some(Box::pin(self.spans.revision_of_session(&job.id, age)).await?)
            }
            _ => Box::pin(self.spans.revision_of_trace(&job.id)).await?,
        };
        if newest.is_none_or(|newest| newest <= revision) {
            return Ok(false);
        }
        // A call that has gone in a batch is paid for, so its job takes the reply.
        let batches = &self.admission.store().batches;
        Ok(state.batched_at.is_none() || !Box::pin(batches.has_sent_a_call(&job.into())).await?)
    }

    /// The rule that would make a newer job with this job's scope and rubric. Without one, no newer
    /// job will come, as when a file of traces was submitted with a rubric that no rule lists.
    fn rule_for_newer_revisions(&self, job: &Job) -> Option<&Rule> {
        let scope = job.tags.get(SCOPE_TAG)?;
        self.rules.iter().find(|rule| rule.scope.as_str() == scope && rule.lists_rubric_of(job))
    }
}
