//! A checked rubric.

mod check;
mod evaluation;
mod file;
mod reference;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::{
    evaluation::{Evaluation, Question},
    file::{Example, Role, RubricFile},
    reference::RubricRef,
};
use crate::{
    EvaluatorKind, Job, JobIds, Scale, VerdictSchema, evaluator::Checklist, template::Templates,
};

/// What is wrong with a rubric, and where.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RubricError(String);

#[derive(Debug)]
pub struct Rubric {
    file: RubricFile,
    digest: String,
    /// Each evaluator with its share of the score.
    evaluators: Vec<(EvaluatorKind, f64)>,
    /// The scale of the judge's verdict.
    verdict_scale: Scale,
    question: Option<Prompting>,
    checklist: Option<Checklist>,
}

/// What `llm-judge` asks.
#[derive(Debug)]
struct Prompting {
    templates: Templates,
    verdict: Arc<VerdictSchema>,
}

impl Rubric {
    pub fn from_yaml(source: &str) -> Result<Self, RubricError> {
        check::check(
            crate::yaml::read(source).map_err(|error| RubricError(crate::yaml::explain(&error)))?,
        )
    }

    /// Reads what [`Rubric::to_json`] wrote.
    pub fn from_json(json: &str) -> Result<Self, RubricError> {
        check::build(serde_json::from_str(json).map_err(|error| RubricError(error.to_string()))?)
    }

    /// The form that the store keeps, which does not depend on how YAML is read.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.file).expect("a rubric serialises")
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// `sha256:` and a hash of all that can change a score.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn description(&self) -> Option<&str> {
        self.file.description.as_deref()
    }

    pub fn role(&self) -> Role {
        self.file.role
    }

    /// The scale of this rubric's results.
    pub fn scale(&self) -> Scale {
        if self.evaluators.len() > 1 { Scale::UNIT } else { self.verdict_scale }
    }

    pub fn evaluators(&self) -> impl Iterator<Item = EvaluatorKind> {
        self.evaluators.iter().map(|(kind, _)| *kind)
    }

    /// The names of the judges that it needs. One may come twice.
    pub fn judges(&self) -> impl Iterator<Item = &str> {
        self.evaluators().filter_map(|kind| self.judge_for(kind))
    }

    fn judge_for(&self, kind: EvaluatorKind) -> Option<&str> {
        match kind {
            EvaluatorKind::LlmJudge | EvaluatorKind::RubricChecklist => {
                Some(self.file.judge.as_deref().unwrap_or("default"))
            }
            EvaluatorKind::CosineSimilarity => {
                Some(self.file.embedder.as_deref().unwrap_or("embeddings"))
            }
            EvaluatorKind::JsonSchema | EvaluatorKind::ExactMatch => None,
        }
    }

    pub fn max_output_tokens(&self) -> u32 {
        self.file.max_output_tokens.map_or(256, Into::into)
    }

    /// Each example, with its fields read as a job.
    pub fn examples(&self) -> impl Iterator<Item = (&Example, Result<Job, String>)> {
        self.file.examples.iter().map(|example| {
            let job = Job::from_fields(example.job.clone(), &mut JobIds::default());
            (example, job.map_err(|invalid| invalid.message))
        })
    }
}
