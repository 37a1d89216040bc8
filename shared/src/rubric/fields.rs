//! Works out which of a job's fields a rubric reads, and whether they are missing or were cut.

use serde_json::Value;

use super::{Rubric, RubricKind};
use crate::{
    Evaluator, Job,
    job::as_text,
    tags::{CUT_MARKER, CUT_TAG},
};

impl Rubric {
    /// Returns the name of a field that the rubric needs and the job lacks, if there is one.
    pub fn missing_field(&self, job: &Job) -> Option<String> {
        self.evaluators().find_map(|evaluator| {
            let needed = match evaluator {
                Evaluator::ExactMatch | Evaluator::CosineSimilarity => "expected",
                Evaluator::LlmJudge if self.kind() == RubricKind::Pairwise => "baseline",
                Evaluator::LlmJudge => {
                    let templates = &self.prompting.as_ref()?.templates;
                    return templates.missing_field(job, self.file.schema.as_ref());
                }
                _ => return None,
            };
            (!job.has_field(needed)).then(|| needed.to_owned())
        })
    }

    /// Whether Juror cut something from a field of the job that the rubric reads.
    pub fn reads_cut_evidence(&self, job: &Job) -> bool {
        let is_read_cut = |(name, value): (&str, &Value)| {
            as_text(value).contains(CUT_MARKER)
                && self.reads(name)
                && (name != "steps" || has_cut_evidence(value) || self.shows_a_marker(job))
        };
        job.tags.contains_key(CUT_TAG) && job.fields().any(is_read_cut)
    }

    /// Whether the marker of a cut appears in the rendered prompt. If there is no prompt to look
    /// at, it is assumed to appear.
    fn shows_a_marker(&self, job: &Job) -> bool {
        let prompting = self.prompting.as_ref().filter(|prompting| prompting.has_a_prompt);
        let templates = prompting.map(|prompting| &prompting.templates);
        let prompt = templates.and_then(|it| it.render(job, self.file.schema.as_ref()).ok());
        prompt.is_none_or(|it| it.system.contains(CUT_MARKER) || it.user.contains(CUT_MARKER))
    }

    /// Whether a judge or an exact check is shown the job's `field`.
    pub(crate) fn reads(&self, field: &str) -> bool {
        self.evaluators().any(|evaluator| match (evaluator, &self.prompting) {
            (Evaluator::LlmJudge, Some(prompting)) => {
                !prompting.has_a_prompt
                    || prompting.templates.reads(field)
                    || (self.kind() == RubricKind::Pairwise
                        && ["output", "baseline"].contains(&field))
            }
            (Evaluator::RubricChecklist, _) => ["input", "output"].contains(&field),
            _ => field == "output",
        })
    }
}

/// Whether a cut in `steps` affects more than the texts of steps of the kind `other`, which most
/// rubrics leave out of their prompts. A step that stands for omitted spans has the marker as its
/// name.
fn has_cut_evidence(steps: &Value) -> bool {
    let is_cut = |step: &Value| {
        let evidence = if step["kind"] == "other" { &step["name"] } else { step };
        as_text(evidence).contains(CUT_MARKER)
    };
    steps.as_array().is_none_or(|steps| steps.iter().any(is_cut))
}
