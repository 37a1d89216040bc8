//! A result with all that a rubric can add to it. [`JobResult`] cannot grow, so this holds one.

use std::ops::{Deref, DerefMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conclusion, Evaluator, JobResult, Score};

/// How one job ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "JobResult")]
#[non_exhaustive]
pub struct DetailedResult {
    /// Its own `parts` stay empty.
    #[serde(flatten)]
    pub plain: JobResult,
    /// Each evaluator's share, when the rubric has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<EvaluatorPart>,
    /// What a categorical rubric's judge chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// For a pairwise rubric, whether the verdict changed with the order of the two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flipped: Option<bool>,
    /// What each juror said, and then the strong judge if it was asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub votes: Vec<Vote>,
    /// The jurors that gave no verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_jurors: Vec<String>,
    /// For a rubric with a jury, whether the strong judge decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalated: Option<bool>,
    /// For a jury's verdict that the strong judge also saw, whether that agreed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit_agreed: Option<bool>,
    /// Whether a fallback stood in for one of the rubric's judges. `model` then names the fallback's,
    /// followed by ` (fallback)` if that is the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fallback: bool,
    /// The models that the judges' replies name, which may be more exact than `model`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reply_models: Vec<String>,
}

/// One evaluator's share of a score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Part")]
#[non_exhaustive]
pub struct EvaluatorPart {
    pub evaluator: Evaluator,
    /// The weights of a result's parts add up to 1.
    pub weight: f64,
    /// From 0 to 1.
    pub score: Score,
    pub reason: String,
}

/// The score that one judge would give a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Vote {
    pub judge: String,
    pub model: String,
    pub score: Score,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The probability that the model gave its verdict. Null unless the rubric has
    /// `min_confidence`, and the server gives log-probabilities.
    pub confidence: Option<f64>,
}

impl DetailedResult {
    /// Takes its score and all that goes with that from `conclusion`.
    pub fn concluded(self, conclusion: Conclusion) -> Self {
        let Conclusion { answer, parts, flipped, votes, failed_jurors, escalated, audit_agreed } =
            conclusion;
        let plain =
            JobResult { score: Some(answer.score), reason: Some(answer.reason), ..self.plain };
        Self {
            plain,
            parts,
            label: answer.label,
            flipped,
            votes,
            failed_jurors,
            escalated,
            audit_agreed,
            fallback: self.fallback,
            reply_models: self.reply_models,
        }
    }
}

impl From<JobResult> for DetailedResult {
    fn from(mut plain: JobResult) -> Self {
        let parts = std::mem::take(&mut plain.parts).into_iter();
        let parts = parts.map(|it| EvaluatorPart {
            evaluator: it.evaluator.into(),
            weight: it.weight,
            score: it.score,
            reason: it.reason,
        });
        let (votes, failed_jurors) = Default::default();
        Self {
            plain,
            parts: parts.collect(),
            label: None,
            flipped: None,
            votes,
            failed_jurors,
            escalated: None,
            audit_agreed: None,
            fallback: false,
            reply_models: Vec::new(),
        }
    }
}

impl Deref for DetailedResult {
    type Target = JobResult;

    fn deref(&self) -> &JobResult {
        &self.plain
    }
}

impl DerefMut for DetailedResult {
    fn deref_mut(&mut self) -> &mut JobResult {
        &mut self.plain
    }
}
