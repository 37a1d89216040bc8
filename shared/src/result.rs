//! The result of a job: its score, or why it has none.
//!
//! Doc comments on the types that derive `JsonSchema` are published in `schemas/`.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::{Conclusion, Evaluator, Score, Usage, Usd};

/// How one job ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobResult {
    /// Stable for one job id, sample, variant, lane, rubric version and judge model.
    pub id: String,
    pub job_id: String,
    /// A digest of what was judged. With `job_id` and `variant`, it finds a sample in other lanes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<String>,
    pub rubric: RubricId,
    pub lane: Lane,
    pub variant: Option<String>,
    pub status: Status,
    /// Null unless the status is `scored`, and for a label that has a description and no score.
    pub score: Option<Score>,
    pub reason: Option<String>,
    /// Null when the status is `scored`, unless the score is the rubric's `no_reply`.
    pub cause: Option<Cause>,
    /// What the judge last sent, when that was not a verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw_reply: Option<String>,
    /// Whether the score was already known, or came from another job's call.
    pub cached: bool,
    /// What this job's attempts were charged.
    pub cost_usd: Usd,
    /// The probability with which this job was chosen for scoring.
    pub sample_rate: f64,
    /// Whether that choice was made for its whole session.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sampled_by_session: bool,
    /// Null when no judge was involved.
    pub model: Option<String>,
    pub usage: Usage,
    pub attempts: u32,
    pub session: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// The job's own `timestamp`.
    pub timestamp: Option<Timestamp>,
    pub received_at: Timestamp,
    pub finished_at: Timestamp,
    /// Each evaluator's share, when the rubric has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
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
    /// Whether the verdict was drawn for an audit, and the strong judge refused it or gave no valid
    /// verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub audit_refused: bool,
    /// Whether a fallback stood in for one of the rubric's judges. `model` then names the fallback's,
    /// followed by ` (fallback)` if that is the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fallback: bool,
    /// The models that the judges' replies name, which may be more exact than `model`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reply_models: Vec<String>,
    /// The judges' settings that can change a verdict, such as `reasoning_effort=high`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge_settings: Option<String>,
    /// Whether Juror cut evidence that the rubric reads. Such a score enters no mean.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// Whether it is a backfill of a live sample, which figures count with live traffic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backfills_live: bool,
}

impl JobResult {
    /// Whether this result describes live traffic. A backfill of a live sample does too.
    pub fn is_live_traffic(&self) -> bool {
        self.lane == Lane::Live || self.backfills_live
    }

    /// Returns this result with the score, reason and votes of `conclusion` filled in.
    pub fn concluded(self, conclusion: Conclusion, has_scores: bool) -> Self {
        let Conclusion {
            answer,
            parts,
            flipped,
            mut votes,
            failed_jurors,
            escalated,
            audit_agreed,
        } = conclusion;
        votes.iter_mut().for_each(|vote| vote.score = vote.score.filter(|_| has_scores));
        Self {
            score: has_scores.then_some(answer.score),
            reason: Some(answer.reason),
            label: answer.label,
            parts,
            flipped,
            votes,
            failed_jurors,
            escalated,
            audit_agreed,
            ..self
        }
    }
}

/// The wording behind a score. Fields are null as far as the job named no rubric that exists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RubricId {
    pub name: Option<String>,
    pub version: Option<u32>,
    pub digest: Option<String>,
}

impl fmt::Display for RubricId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or("-"))?;
        self.version.map_or(Ok(()), |version| write!(f, "@{version}"))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Lane {
    /// Traffic from the queue.
    Live,
    /// A candidate version's second opinion on live traffic.
    Shadow,
    /// Files and backfills.
    Offline,
}

impl Lane {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Scored,
    Error,
    Skipped,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Why a job has no score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Cause {
    pub kind: CauseKind,
    pub message: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CauseKind {
    /// The job cannot be read, or lacks what its rubric needs.
    InvalidJob,
    UnknownRubric,
    /// The rubric needs a judge, a key or a budget that the config does not give.
    NotConfigured,
    /// The judge answered, but not with a verdict.
    InvalidVerdict,
    /// The judge turned this request down, as too long for instance.
    JudgeRejected,
    JudgeUnavailable,
    BudgetExhausted,
    /// Sampling did not choose it.
    SampledOut,
    /// Workers kept ending while they had this job.
    WorkerCrashed,
    /// The application gave the user no reply, so no judge was asked.
    NoReply,
    /// The trace lacks what the rubric reads, such as a search. It enters no figure.
    NotApplicable,
    /// More of the trace or the session has come, and a newer job takes this one's place.
    Replaced,
}

impl CauseKind {
    pub const ALL: [Self; 12] = *Self::VARIANTS.as_array().expect("it has every variant");

    /// Makes a [`Cause`] of this kind.
    pub fn because(self, message: impl fmt::Display) -> Cause {
        Cause { kind: self, message: message.to_string() }
    }

    /// Returns the status of a result that has no score for this cause.
    pub fn status(self) -> Status {
        match self {
            Self::BudgetExhausted
            | Self::SampledOut
            | Self::NoReply
            | Self::NotApplicable
            | Self::Replaced => Status::Skipped,
            _ => Status::Error,
        }
    }

    /// Whether a job with this cause is left out of its rubric's figures altogether. Jobs with any
    /// other cause count there as unscored traffic.
    pub fn is_outside_figures(self) -> bool {
        matches!(self, Self::SampledOut | Self::NotApplicable | Self::Replaced)
    }

    /// Whether Juror or a judge failed to score the job, so that a retry could still score it.
    pub fn is_failure(self) -> bool {
        !self.is_outside_figures() && self != Self::NoReply
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// One evaluator's share of a score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub evaluator: Evaluator,
    /// The weights of a result's parts add up to 1.
    pub weight: f64,
    /// From 0 to 1.
    pub score: Score,
    pub reason: String,
}

impl Vote {
    /// The vote's label, or else its score, as text.
    pub fn verdict(&self) -> String {
        self.label.clone().or(self.score.map(|score| score.to_string())).unwrap_or_default()
    }
}

/// The verdict that one judge would give a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Vote {
    pub judge: String,
    pub model: String,
    /// Null for a label that has no score.
    pub score: Option<Score>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The probability that the model gave its verdict. Null unless the rubric has
    /// `min_confidence`, and the server gives log-probabilities.
    pub confidence: Option<f64>,
}
