//! Recognises a sample that the store already has, although redaction has changed its text since.
//!
//! A sample is named by a digest of its text as it was first stored. The digest is taken after
//! redaction, since a digest of the original would let anyone who reads the store test a guess at
//! what was replaced. So a change to `[redact]` would give a known sample a new name, and
//! statistics would count it twice.

use juror_base::model::{Policy, ResultView};
use juror_core::{Job, JobIds};

use super::{Pipeline, step_error::StepError};

impl Pipeline {
    /// Finds the name under which the store has this sample, if redaction has changed its text.
    /// `original` is the job as it came, and `redacted` is the job as the judge will see it.
    pub(super) async fn stored_name(
        &self,
        original: &Job,
        redacted: &Job,
        policy: Policy,
    ) -> Result<Option<String>, StepError> {
        if !policy.stores || !redacted.has_placeholders() {
            return Ok(None);
        }
        // An earlier result is of this sample if it was stored without redaction, or if today's
        // redaction turns its stored text into this job's.
        let as_it_came = original.with_secrets().unwrap_or(original).sample_digest().short();
        let as_judged = redacted.sample_digest();
        let is_this_text = |stored: &String| {
            let stored = Job::decode(stored.as_bytes(), &mut JobIds::default());
            stored.is_ok_and(|job| self.redactor.job(job).sample_digest() == as_judged)
        };
        let earlier = Box::pin(self.records.earlier_samples(&redacted.id)).await?;
        Ok(earlier.into_iter().find_map(|(result, job)| {
            let name = ResultView::parse(result.as_bytes()).ok()?.sample?;
            (name == as_it_came || job.as_ref().is_some_and(is_this_text)).then_some(name)
        }))
    }
}
