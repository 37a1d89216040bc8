//! A checked rubric, and how it scores a job.

mod check;
mod file;
mod reference;
#[cfg(test)]
mod tests;

pub use self::{
    file::{Example, Role, RubricFile},
    reference::RubricRef,
};
use crate::{
    EvaluatorKind, Job, JobIds, Part, Prompt, Scale, Verdict, VerdictSchema, evaluator,
    template::Templates,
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
    question: Option<Question>,
}

/// The part of a rubric that a model answers.
#[derive(Debug)]
struct Question {
    templates: Templates,
    verdict: VerdictSchema,
}

/// A job that has been through all of its rubric that costs nothing.
#[derive(Debug)]
pub struct Evaluation {
    /// What to ask the judge, if the rubric needs one.
    pub prompt: Option<Prompt>,
    /// In the rubric's order, with a gap for the judge.
    verdicts: Vec<Option<Verdict>>,
}

impl Rubric {
    pub fn from_yaml(source: &str) -> Result<Self, RubricError> {
        // YAML 1.1 would read `enum: [yes, no]` in a schema as two booleans.
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        let file = serde_saphyr::from_str_with_options(source, options);
        let explain = |error: serde_saphyr::Error| {
            let hint = "expected text (quote a value that starts with `{{`)";
            RubricError(error.to_string().replace("expected string scalar", hint))
        };
        check::check(file.map_err(explain)?)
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

    /// The judge's name and the verdict that it must give, if the rubric needs a model.
    pub fn judge(&self) -> Option<(&str, &VerdictSchema)> {
        let name = self.file.judge.as_deref().unwrap_or("default");
        self.question.as_ref().map(|question| (name, &question.verdict))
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

    /// Runs the exact evaluators and renders the prompt, so that whatever the job lacks is found
    /// before any spend.
    pub fn evaluate(&self, job: &Job) -> Result<Evaluation, String> {
        let default_schema = self.file.schema.as_ref();
        let verdicts = self.evaluators().map(|kind| match kind {
            EvaluatorKind::LlmJudge => Ok(None),
            EvaluatorKind::ExactMatch => evaluator::exact_match(job).map(Some),
            EvaluatorKind::JsonSchema => {
                evaluator::json_schema(job.output(), job.field("schema").or(default_schema))
                    .map(Some)
            }
        });
        let verdicts = verdicts.collect::<Result<_, _>>()?;
        let prompt = self.question.as_ref().map(|question| {
            let Prompt { system, user } = question.templates.render(job, default_schema)?;
            let system = format!("{system}\n\n{}", question.verdict.instruction());
            Ok::<_, String>(Prompt { system: system.trim_start().to_owned(), user })
        });
        Ok(Evaluation { prompt: prompt.transpose()?, verdicts })
    }

    /// The job's score, and its parts if there are several. `None` if the rubric needs the judge's
    /// verdict and none is given.
    pub fn conclude(
        &self,
        evaluation: &Evaluation,
        judged: Option<&Verdict>,
    ) -> Option<(Verdict, Vec<Part>)> {
        if let [only] = &evaluation.verdicts[..] {
            return Some((only.as_ref().or(judged)?.clone(), Vec::new()));
        }
        let parts = self.evaluators.iter().zip(&evaluation.verdicts).map(|(share, exact)| {
            let (score, reason) = match exact {
                Some(exact) => (exact.score, &exact.reason),
                None => (self.verdict_scale.normalise(judged?.score), &judged?.reason),
            };
            Some(Part { evaluator: share.0, weight: share.1, score, reason: reason.clone() })
        });
        let parts: Vec<_> = parts.collect::<Option<_>>()?;
        Some((evaluator::weighted_mean(&parts), parts))
    }
}
