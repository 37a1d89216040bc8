//! A rubric file as people write it, before `check.rs` validates it.
//!
//! Doc comments on the types that derive `JsonSchema` are published in `schemas/`.

use std::{fmt, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::Follows;
use crate::{
    Evaluator, Score,
    evaluator::{self, ChecklistEntry, Texts},
};

/// How to score a sample.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rubric")]
pub struct RubricFile {
    pub(super) name: String,
    pub(super) description: Option<String>,
    /// The kind of score that the judge gives. Required when `llm-judge` is the only evaluator.
    pub(super) category: Option<RubricKind>,
    /// `[min, max]`. Required for `ordinal`; `[0, 1]` by default for `continuous`.
    pub(super) scale: Option<[Score; 2]>,
    /// Run only on the low scores of another rubric. Templates then get its `reason` and `score`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) follows: Option<Follows>,
    /// For `categorical`: each label, with its score, or else each with a description and no score.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<std::collections::BTreeMap<String, ScoreOrDescription>>")]
    pub(super) labels: Option<Map<String, Value>>,
    #[serde(default)]
    pub(super) role: Role,
    /// The score of a run that gave the user no reply. Without it, such a run is unscored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) no_reply: Option<Score>,
    /// The score of a reply that is empty or only white space, which is given with no call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) empty_reply: Option<Score>,
    #[serde(default = "judge_only")]
    pub(super) evaluators: Vec<EvaluatorEntry>,
    /// A judge from the config. `default` by default.
    pub(super) judge: Option<String>,
    /// Judges from the config that are asked at once, in place of `judge`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) jury: Option<Vec<String>>,
    /// The judge that decides when the jury is split, unsure or incomplete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) escalate_to: Option<String>,
    /// A jury that is less sure than this is escalated. From 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) min_confidence: Option<f64>,
    /// The share of the jury's own verdicts that `escalate_to` also sees. 0.02 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) audit: Option<f64>,
    /// Set for a file that has `audit: 0`, which must not be the same version as the file without
    /// it. Versions that 0.2.0 stored lack this, and so keep their digests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub(super) declines_audits: bool,
    /// How often the rubric's verdict agrees with `escalate_to`, as `juror rubric tune` certified.
    /// An alarm is raised if audits show less. 0.9 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) certified_agreement: Option<f64>,
    /// A chat judge from the config that writes the reason of each low score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reasons_from: Option<String>,
    /// The judge that embeds for `cosine-similarity`. `embeddings` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) embedder: Option<String>,
    /// What `rubric-checklist` asks about. Without one, each job brings its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) checklist: Option<Vec<ChecklistEntry>>,
    /// Whether `rubric-checklist` asks about all of its items in one call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) checklist_in_one_call: bool,
    /// For `regex`: patterns that the output must all have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) regex: Option<Texts>,
    /// For `regex`: patterns that the output must not have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) not_regex: Option<Texts>,
    /// For `contains`: texts that the output must all have. The job's `expected` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) contains: Option<Texts>,
    /// For `contains`: texts that the output must not have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) not_contains: Option<Texts>,
    /// 256 by default. Reasoning tokens count against it.
    pub(super) max_output_tokens: Option<NonZeroU32>,
    /// A Jinja template over the job's fields, for the system message.
    pub(super) system: Option<String>,
    /// A Jinja template over the job's fields, for the user message. An `http` judge needs none.
    pub(super) prompt: Option<String>,
    /// The JSON Schema for jobs that bring none.
    pub(super) schema: Option<Value>,
    #[serde(default)]
    pub(super) examples: Vec<Example>,
    /// See [`Rubric::drafting_kinds`](crate::Rubric::drafting_kinds).
    #[serde(skip)]
    pub(super) drafts_kinds: bool,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes a value of `labels` in the schema")]
enum ScoreOrDescription {
    Score(f64),
    Description(String),
}

/// What the judge replies with. The first three are the [`Category`](crate::Category) of the scale too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RubricKind {
    /// 0 or 1.
    Binary,
    /// Whole numbers within the scale.
    Ordinal,
    /// Any number within the scale.
    Continuous,
    /// One of `labels`.
    Categorical,
    /// Which of the job's `output` and `baseline` is better, asked in both orders.
    Pairwise,
}

impl fmt::Display for RubricKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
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

/// A sample, with the score or the label that the rubric should give it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Example {
    /// What the example shows.
    pub name: Option<String>,
    /// The fields of a job.
    pub job: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<Score>,
    /// For a categorical rubric, in place of `score`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum EvaluatorEntry {
    Plain(Evaluator),
    Weighted(Weighted),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Weighted {
    pub(super) name: Evaluator,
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
    vec![EvaluatorEntry::Plain(Evaluator::LlmJudge)]
}
