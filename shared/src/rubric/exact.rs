//! Runs the exact evaluators, which need no model, on a job whose secrets may be redacted. Each
//! check gives the verdict that it would give on the original text, or an error.
//!
//! While the job still holds its secrets in memory, a check runs on them. The verdict is then
//! recorded in the job, for when the job comes back from a batch, the dead queue or the store. With
//! neither the secrets nor a recorded verdict, a check gives a verdict only if no possible secret
//! could change it. A key or a card number has left its public form, so only secrets of that form
//! are possible.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Rubric;
use crate::{
    Evaluator, Hasher, Job, REDACTED_TAG, Verdict, evaluator,
    job::as_text,
    redact::{Redaction, has_a_secret},
};

const EXACT: [Evaluator; 4] =
    [Evaluator::ExactMatch, Evaluator::Regex, Evaluator::Contains, Evaluator::JsonSchema];

impl Rubric {
    /// Returns the job with this rubric's exact verdicts recorded and its secrets dropped, ready to
    /// be scored and stored. Returns `None` if the job has had no secrets.
    pub fn with_checks(&self, job: &Job) -> Option<Job> {
        if !job.knows_of_secrets() {
            return None;
        }
        let mut checks = Map::new();
        let mut has_all = true;
        for evaluator in self.evaluators().filter(|it| EXACT.contains(it)) {
            match self.exact_verdict(evaluator, job) {
                Ok(verdict) => drop(checks.insert(self.check_key(evaluator, job), json!(verdict))),
                Err(_) => has_all = false,
            }
        }
        let mut checked = job.clone();
        checked.set_checks(checks);
        // If a check gave an error, the secrets stay in memory, so that scoring reports the same
        // error.
        if has_all {
            checked.redaction = Redaction::Done;
        }
        Some(checked)
    }

    /// Runs one exact evaluator on the best evidence that the job has: its secrets, a recorded
    /// verdict, or its placeholders.
    pub(super) fn exact_verdict(&self, evaluator: Evaluator, job: &Job) -> Result<Verdict, String> {
        if let Some(with_secrets) = job.with_secrets() {
            return self.verdict_on_secrets(evaluator, with_secrets, job);
        }
        if !job.tags.contains_key(REDACTED_TAG) {
            return self.verdict_on_text(evaluator, job);
        }
        let noted = job.checks().and_then(|all| all.get(self.check_key(evaluator, job)));
        match noted.and_then(|verdict| Verdict::deserialize(verdict).ok()) {
            Some(verdict) => Ok(verdict),
            None => self.verdict_on_placeholders(evaluator, job),
        }
    }

    /// Runs a check on the original text. A reason or an error can quote the sample, so its wording
    /// is kept only if it cannot contain a secret.
    fn verdict_on_secrets(
        &self,
        evaluator: Evaluator,
        with_secrets: &Job,
        redacted: &Job,
    ) -> Result<Verdict, String> {
        let shown = self.verdict_on_text(evaluator, redacted);
        let mut verdict =
            self.exact_verdict(evaluator, with_secrets).map_err(|why| match &shown {
                Err(safe) => safe.clone(),
                // Some secrets were redacted before the job reached this process. The error about
                // those quotes nothing.
                Ok(_)
                    if with_secrets.tags.contains_key(REDACTED_TAG)
                        && why.contains("redaction") =>
                {
                    why
                }
                Ok(_) => {
                    format!("`{evaluator}` cannot check this job, and the cause may quote a secret")
                }
            })?;
        let without_details = match evaluator {
            Evaluator::JsonSchema => "Output does not match the schema, where a secret is redacted",
            Evaluator::Contains if self.words.is_empty() => {
                "Output lacks some of `expected`, where a secret is redacted"
            }
            _ => return Ok(verdict),
        };
        if verdict.score.0 == 0.0 && shown.as_ref() != Ok(&verdict) {
            verdict.reason = without_details.to_owned();
        }
        Ok(verdict)
    }

    /// Runs a check on redacted text, and gives an error if the verdict depends on what the secrets
    /// were.
    fn verdict_on_placeholders(&self, evaluator: Evaluator, job: &Job) -> Result<Verdict, String> {
        let verdict = self.verdict_on_text(evaluator, job)?;
        let certain = match evaluator {
            Evaluator::ExactMatch => evaluator::is_match_certain(job).then_some(verdict),
            Evaluator::Regex => self.patterns.check_around_secrets(job, verdict),
            Evaluator::Contains => self.words.check_around_secrets(job, verdict),
            _ => {
                evaluator::check_not_caused_by_redaction(&verdict, job.output())?;
                let schema = self.schema_for(job);
                evaluator::is_schema_verdict_certain(&verdict, job.output(), schema)
                    .then_some(verdict)
            }
        };
        certain.ok_or_else(|| depends_on_a_secret(evaluator))
    }

    /// Runs a check on the job's text as it stands, with no regard for placeholders.
    fn verdict_on_text(&self, evaluator: Evaluator, job: &Job) -> Result<Verdict, String> {
        match evaluator {
            Evaluator::ExactMatch => evaluator::exact_match(job),
            Evaluator::Regex => self.patterns.check(job),
            Evaluator::Contains => self.words.check(job),
            _ => evaluator::json_schema(job.output(), self.schema_for(job)),
        }
    }

    fn schema_for<'a>(&'a self, job: &'a Job) -> Option<&'a Value> {
        job.field("schema").or(self.file.schema.as_ref())
    }

    /// Returns the key under which a check's verdict is recorded. It covers only the check's
    /// settings and the sample, so a new version that only rewords its prompt still finds the
    /// verdict.
    fn check_key(&self, evaluator: Evaluator, job: &Job) -> String {
        let file = &self.file;
        let settings = match evaluator {
            Evaluator::Regex => json!([file.regex, file.not_regex]),
            Evaluator::Contains => json!([file.contains, file.not_contains]),
            Evaluator::JsonSchema => json!(file.schema),
            _ => Value::Null,
        };
        let hasher = Hasher::new("check").part(evaluator.to_string()).json(&settings);
        hasher.part(job.sample_digest().as_bytes()).finish().short()
    }
}

/// Refuses to compare embeddings of texts that have lost a secret. An embedding model never sees
/// secrets, and two placeholders are far more alike than two secrets are.
pub(super) fn check_can_be_embedded(job: &Job) -> Result<(), String> {
    let output = as_text(job.output());
    let expected = job.field("expected").map(as_text).unwrap_or_default();
    let has_lost_a_secret = has_a_secret(&output) || has_a_secret(&expected);
    match job.tags.contains_key(REDACTED_TAG) && has_lost_a_secret && output != expected {
        true => Err(depends_on_a_secret(Evaluator::CosineSimilarity)),
        false => Ok(()),
    }
}

fn depends_on_a_secret(evaluator: Evaluator) -> String {
    format!(
        "`{evaluator}` cannot be checked: redaction replaced a secret that its score may depend on"
    )
}
