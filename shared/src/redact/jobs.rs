//! Redacts a job.
//!
//! An exact check, such as `regex`, must give the verdict that it would give on the original text.
//! So a redacted job keeps its secrets in memory, where only those checks and the queue message for
//! a worker can reach them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    REDACTED_TAG, Redactor,
    finding::{Found, Survey},
    outline::MOST_FORMS,
    placeholders::Numbers,
};
use crate::{Digest, Hasher, Job, JobIds, job::as_text, limits::ID_BYTES};

/// The field in which a job keeps the verdicts that exact checks gave before its secrets were
/// dropped.
pub(crate) const CHECKS_FIELD: &str = "juror.checks";
/// The field that maps each secret's placeholder in `output` to a list of forms, one for each
/// occurrence of the placeholder.
pub(crate) const FORMS_FIELD: &str = "juror.forms";
/// The fields that are never redacted, because callers match results by them or because Juror wrote
/// them.
const KEPT: [&str; 6] = ["id", "rubric", "variant", "timestamp", CHECKS_FIELD, FORMS_FIELD];

/// How far a job has been redacted in this process.
#[derive(Clone, Debug, Default)]
pub(crate) enum Redaction {
    #[default]
    NotYet,
    /// The job is redacted, and no secrets are held in memory.
    Done,
    /// The job is redacted, and its secrets are held in memory for exact checks.
    HoldsSecrets {
        /// The job with its sample's secrets in place, and everything else redacted.
        with_secrets: Box<Job>,
        /// Whether the secrets may go into a queue message. They may not if the config names their
        /// kind.
        may_be_queued: bool,
    },
}

fn is_sample(field: &str) -> bool {
    !KEPT.contains(&field) && field != "tags" && field != "session"
}

/// A placeholder that has just replaced a secret in a job's `output`.
struct Replaced {
    placeholder: String,
    form: Option<String>,
}

/// Records the forms of the output's secrets in [`FORMS_FIELD`]. `in_output` is in the text's order.
fn note_forms(fields: &mut Map<String, Value>, in_output: Vec<Replaced>) {
    let mut forms = BTreeMap::<_, Vec<_>>::new();
    for Replaced { placeholder, form } in in_output {
        forms.entry(placeholder).or_default().push(form);
    }
    for (placeholder, forms) in forms {
        if forms.iter().any(Option::is_some)
            && let Value::Object(all) = fields.entry(FORMS_FIELD).or_insert(Map::new().into())
        {
            all.insert(placeholder, forms.into());
        }
    }
}

impl Redactor {
    /// Redacts a job. Redacting the result again changes nothing.
    pub fn job(&self, mut job: Job) -> Job {
        self.redacted(&job).unwrap_or_else(|| {
            if let Redaction::NotYet = job.redaction {
                job.redaction = Redaction::Done;
            }
            job
        })
    }

    /// Returns the redacted job, or `None` if `job` has nothing to replace or is already redacted.
    pub fn job_if_changed(&self, job: &Job) -> Option<Job> {
        matches!(job.redaction, Redaction::NotYet).then(|| self.redacted(job)).flatten()
    }

    /// Returns the digest from which to derive the id of a job that has sensitive values, or `None`
    /// if it has no such values. A plain hash of the fields would let anyone test a guess at a
    /// value, so this hash is keyed, or else covers the redacted fields.
    pub(crate) fn digest_for_an_id(&self, fields: &Map<String, Value>) -> Option<Digest> {
        let survey = self.survey_job(fields)?;
        let hasher = Hasher::new("job");
        let hasher = match self.has_a_key() {
            true => hasher.part(&*self.key).fields(fields),
            false => hasher.fields(&self.with_known_secrets(&survey).redacted_fields(fields)),
        };
        Some(hasher.finish())
    }

    fn redacted(&self, job: &Job) -> Option<Job> {
        let survey = self.survey_job(job.all_fields())?;
        let redactor = self.with_known_secrets(&survey);
        let job_by = |redactor: &Self| {
            Job::from_fields(redactor.redacted_fields(job.all_fields()), &mut JobIds::default())
                .unwrap_or_else(|invalid| unreachable!("`{}` was a job: {invalid}", job.id))
        };
        let mut redacted = job_by(&redactor);
        redacted.redaction = match survey.has_a_secret {
            true => Redaction::HoldsSecrets {
                with_secrets: Box::new(job_by(&redactor.leaving_secrets())),
                may_be_queued: !survey.has_a_chosen_secret,
            },
            false => Redaction::Done,
        };
        Some(redacted)
    }

    /// Surveys a job's fields. Returns `None` if there is nothing to replace.
    fn survey_job(&self, fields: &Map<String, Value>) -> Option<Survey> {
        if self.patterns.is_empty() {
            return None;
        }
        let mut survey = Survey::default();
        for (name, value) in fields.iter().filter(|(name, _)| !KEPT.contains(&name.as_str())) {
            match value {
                Value::Object(tags) if name == "tags" => self.survey_tags(tags, &mut survey),
                value => self.survey_value(name, value, &mut survey),
            }
        }
        survey.has_found_any.then_some(survey)
    }

    fn redacted_fields(&self, original: &Map<String, Value>) -> Map<String, Value> {
        let mut fields = original.clone();
        let has_lost_a_secret = self.redact_sample(&mut fields);

        // No exact check reads the tags or the session, so they never keep a secret.
        let in_full = Self { leaves_secrets: false, ..self.clone() };
        if let Some(Value::Object(tags)) = fields.get_mut("tags") {
            in_full.redact_tags(tags, |found| self.in_tag(found));
        }
        if let Some(session) = fields.get_mut("session").filter(|it| !it.is_null()) {
            in_full.redact_session(session);
        }

        if (has_lost_a_secret || fields.get("output") != original.get("output"))
            && let tags @ (Value::Object(_) | Value::Null) =
                fields.entry("tags").or_insert(Value::Null)
        {
            tags[REDACTED_TAG] = "true".into();
        }
        fields
    }

    /// Replaces the values in the sample's fields with numbered placeholders. Returns whether any
    /// of them was a secret.
    fn redact_sample(&self, fields: &mut Map<String, Value>) -> bool {
        let mut numbers = Numbers::default();
        for (_, value) in fields.iter().filter(|(name, _)| is_sample(name)) {
            numbers.reserve_numbers_in(&as_text(value));
        }
        let mut has_lost_a_secret = false;
        let mut in_output = Vec::new();
        for (name, value) in fields.iter_mut().filter(|(name, _)| is_sample(name)) {
            let mut numbered = |found: &Found<'_>| {
                // What looks like personal data in a schema is one of the application's rules, and
                // replacing it would change what the schema accepts.
                if name == "schema" && !found.pattern.is_for_secrets() {
                    return None;
                }
                has_lost_a_secret |= found.pattern.is_for_secrets();
                let placeholder = numbers.placeholder(&found.pattern.name, self.mark(found));
                let is_in_output = name == "output" && found.pattern.is_for_secrets();
                if is_in_output && in_output.len() < MOST_FORMS {
                    in_output
                        .push(Replaced { placeholder: placeholder.clone(), form: found.form() });
                }
                Some(placeholder)
            };
            self.redact_value(name, value, &mut numbered);
        }
        note_forms(fields, in_output);
        has_lost_a_secret
    }

    fn redact_session(&self, session: &mut Value) {
        let text = as_text(session).into_owned();
        match self.session(&text) {
            None => *session = Value::Null,
            Some(redacted) if redacted == text => {}
            // Placeholders can be longer than the values that they replace, so a session that has
            // outgrown the limit is hashed.
            Some(redacted) if redacted.len() > ID_BYTES => {
                let json = Value::from(redacted).to_string();
                *session = Hasher::new("session").part(json).finish().short().into();
            }
            Some(redacted) => *session = redacted.into(),
        }
    }
}
