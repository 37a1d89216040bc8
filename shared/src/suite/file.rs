//! A suite file as people write it. The keys are those of the tool Drift-CI.
//!
//! Doc comments on the types that derive `JsonSchema` are published in `schemas/`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::evaluator::{self, ChecklistEntry};

/// Cases for the regression gate. A bare list of cases is a suite too.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Suite")]
pub struct SuiteFile {
    /// Always 1.
    pub(super) version: Option<u32>,
    pub(super) id: Option<String>,
    pub(super) name: Option<String>,
    #[serde(rename = "description")]
    pub(super) _description: Option<String>,
    /// For the cases that list none.
    #[serde(default)]
    pub(super) evaluators: Vec<EvaluatorEntry>,
    /// 0.1 by default.
    pub(super) default_threshold: Option<f64>,
    /// A case that scores below this fails, whatever its baseline. From 0 to 1.
    pub(super) pass_mark: Option<f64>,
    /// The application under test. Without one, a model from the config is.
    pub(super) target: Option<super::Target>,
    pub(super) cases: Vec<Case>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    pub id: String,
    pub description: Option<String>,
    pub tags: Option<Vec<String>>,
    pub system_prompt: Option<String>,
    /// The user's message. A case has this or `messages`.
    pub input: Option<String>,
    pub messages: Option<Vec<Message>>,
    /// A recorded reply, which is scored without calling the model.
    pub output: Option<String>,
    pub(super) expected: Option<String>,
    /// What `llm-judge` looks for.
    pub(super) criteria: Option<String>,
    /// Source material, for a rubric that reads it.
    pub(super) context: Option<String>,
    /// Source material as a list, which a rubric reads as `context`.
    pub(super) documents: Option<Vec<Value>>,
    /// An agent's recorded steps. An application under test has to give its own.
    pub(super) steps: Option<Vec<Value>>,
    pub(super) schema: Option<Value>,
    /// What `rubric-checklist` asks about.
    pub(super) rubric: Option<Vec<ChecklistEntry>>,
    pub(super) evaluators: Option<Vec<EvaluatorEntry>>,
    /// How far below its baseline it may score, from 0 to 1.
    pub(super) threshold: Option<f64>,
    /// In place of the suite's `pass_mark`.
    pub(super) pass_mark: Option<f64>,
    /// 1024 by default.
    pub max_tokens: Option<u32>,
    /// How many replies are averaged.
    pub runs: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    pub role: Speaker,
    pub content: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    System,
    User,
    Assistant,
    /// What a tool answered. A model under test gets it as a message from the user.
    Tool,
}

/// A built-in evaluator, or a rubric as `NAME` or `NAME@N`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum EvaluatorEntry {
    Plain(String),
    Full(Evaluator),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Evaluator {
    pub(super) name: String,
    pub(super) weight: Option<f64>,
    #[serde(default)]
    pub(super) options: Options,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// A judge from the config, for a built-in evaluator that needs a model.
    pub(super) judge: Option<String>,
}

impl EvaluatorEntry {
    pub(super) fn full(&self) -> Evaluator {
        match self.clone() {
            Self::Plain(name) => Evaluator { name, ..Evaluator::default() },
            Self::Full(evaluator) => evaluator,
        }
    }
}

impl<'de> Deserialize<'de> for EvaluatorEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        evaluator::plain_or_full(deserializer, "`evaluators`", Self::Plain, Self::Full)
    }
}
