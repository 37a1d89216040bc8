//! A rubric as people write it, before it is checked.

use std::{fmt, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::{
    Category, EvaluatorKind, Score,
    evaluator::{self, ChecklistEntry},
};

/// How to score a sample.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rubric")]
pub struct RubricFile {
    pub(super) name: String,
    pub(super) description: Option<String>,
    /// The kind of score that the judge gives. Required when `llm-judge` is the only evaluator.
    pub(super) category: Option<Category>,
    /// `[min, max]`. Required for `ordinal`; `[0, 1]` by default for `continuous`.
    pub(super) scale: Option<[Score; 2]>,
    #[serde(default)]
    pub(super) role: Role,
    #[serde(default = "judge_only")]
    pub(super) evaluators: Vec<EvaluatorEntry>,
    /// A judge from the config. `default` by default.
    pub(super) judge: Option<String>,
    /// The judge that embeds for `cosine-similarity`. `embeddings` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) embedder: Option<String>,
    /// What `rubric-checklist` asks about. Without one, each job brings its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) checklist: Option<Vec<ChecklistEntry>>,
    /// 256 by default. Reasoning tokens count against it.
    pub(super) max_output_tokens: Option<NonZeroU32>,
    /// A Jinja template over the job's fields, for the system message.
    pub(super) system: Option<String>,
    /// A Jinja template over the job's fields, for the user message.
    pub(super) prompt: Option<String>,
    /// The JSON Schema for jobs that bring none.
    pub(super) schema: Option<Value>,
    #[serde(default)]
    pub(super) examples: Vec<Example>,
}

/// What a rubric's score means for a decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Must not get worse.
    Guardrail,
    /// Should get better.
    Goal,
    /// Is only watched.
    #[default]
    Info,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A sample, with the score that the rubric should give it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Example {
    /// What the example shows.
    pub name: Option<String>,
    /// The fields of a job.
    pub job: Map<String, Value>,
    pub score: Score,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum EvaluatorEntry {
    Plain(EvaluatorKind),
    Weighted(Weighted),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Weighted {
    pub(super) name: EvaluatorKind,
    pub(super) weight: Option<f64>,
}

impl EvaluatorEntry {
    pub(super) fn weighted(&self) -> Weighted {
        match *self {
            Self::Plain(name) => Weighted { name, weight: None },
            Self::Weighted(weighted) => weighted,
        }
    }
}

impl<'de> Deserialize<'de> for EvaluatorEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        evaluator::plain_or_full(deserializer, "`evaluators`", Self::Plain, Self::Weighted)
    }
}

fn judge_only() -> Vec<EvaluatorEntry> {
    vec![EvaluatorEntry::Plain(EvaluatorKind::LlmJudge)]
}
