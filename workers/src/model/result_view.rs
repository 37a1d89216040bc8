//! A result as the statistics read it. Another program may have written it, so little is required.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use jiff::Timestamp;
use juror_core::{EvaluatorKind, Lane, RubricId, Scale, Score, Status, limits::clip, stats::Draw};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalog::models;

const SHOWN_BYTES: usize = 1000;
/// The reason that `cosine-similarity` gives where it asks no model.
const EMPTY_OUTPUT: &str = "Output is empty";

#[derive(Clone, Deserialize)]
pub struct ResultView {
    pub id: Option<String>,
    pub job_id: String,
    pub rubric: RubricId,
    pub lane: Option<Lane>,
    pub variant: Option<String>,
    pub status: Status,
    score: Option<f64>,
    pub reason: Option<String>,
    pub cause: Option<SeenCause>,
    pub model: Option<String>,
    #[serde(default)]
    parts: Value,
    #[serde(default)]
    pub cached: bool,
    #[serde(default)]
    pub cost_usd: f64,
    sample: Option<String>,
    sample_rate: Option<f64>,
    #[serde(default)]
    sampled_by_session: bool,
    session: Option<String>,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    timestamp: Option<Timestamp>,
    pub received_at: Option<Timestamp>,
    pub(super) job: Option<Value>,
}

#[derive(Clone, Deserialize)]
pub struct SeenCause {
    pub kind: String,
}

impl ResultView {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let result: Self = serde_json::from_slice(json).map_err(|error| {
            let error = error.to_string().replace(" at line 1 column ", " at column ");
            format!("it is not a result: {}", clip(&error, 200))
        })?;
        if result.status == Status::Scored && result.score.is_none() {
            return Err("it is `scored`, and has no `score`".to_owned());
        }
        if result.status == Status::Scored
            && result.sample_rate.is_some_and(|rate| !(1e-12..=1.0).contains(&rate))
        {
            return Err("its `sample_rate` must be above 0 and at most 1".to_owned());
        }
        Ok(result)
    }

    /// Only a scored result has one, whatever else it says.
    pub fn score(&self) -> Option<f64> {
        self.score.filter(|_| self.status == Status::Scored).map(|score| score + 0.0)
    }

    pub fn score_on(&self, scale: Scale) -> Result<Option<f64>, String> {
        match self.score() {
            Some(score) if !scale.allows(Score(score)) => {
                Err(format!("its score is {score}, and {} gives {scale}", self.rubric))
            }
            score => Ok(score),
        }
    }

    /// Whether it says something about the application. Shadow results are about the rubric.
    pub fn counts(&self) -> bool {
        self.lane != Some(Lane::Shadow)
            && self.cause.as_ref().is_none_or(|cause| cause.kind != "sampled_out")
    }

    /// Whether it ended without a question to one of its rubric's `judges`, and so does not name
    /// all the models that its sample was put to. A failure that names none is not counted so.
    pub fn lacks_a_model(&self, judges: usize) -> bool {
        match (self.status, &self.model) {
            (Status::Scored, None) => judges > 0,
            (Status::Scored, Some(_)) => self
                .part(EvaluatorKind::CosineSimilarity)
                .is_some_and(|at| self.parts[at]["reason"] == EMPTY_OUTPUT),
            (_, model) => model.as_deref().is_some_and(|model| models::count(model) < judges),
        }
    }

    /// For a result that lacks a model: whether it would be the same from these.
    pub fn could_be_by(&self, joined: &str) -> bool {
        // A result of 0.1.0 names only the first model, and an embedder says nothing of the judge.
        let names_only_the_embedder = || {
            let judged = [EvaluatorKind::LlmJudge, EvaluatorKind::RubricChecklist];
            let judged = judged.into_iter().filter_map(|kind| self.part(kind)).min();
            models::count(joined) == 1 && self.part(EvaluatorKind::CosineSimilarity) < judged
        };
        self.model.as_deref().is_none_or(|own| models::includes(joined, own))
            || names_only_the_embedder()
    }

    /// Where an evaluator is among the parts.
    fn part(&self, evaluator: EvaluatorKind) -> Option<usize> {
        let parts = self.parts.as_array()?;
        let name = evaluator.to_string();
        parts.iter().position(|part| part["evaluator"] == name)
    }

    /// When the sample was made, or else when Juror got it.
    pub fn time(&self) -> Option<Timestamp> {
        self.timestamp.or(self.received_at)
    }

    /// The same for one sample in every lane and version.
    pub fn sample_key(&self) -> u64 {
        hash((&self.job_id, &self.variant, &self.sample))
    }

    pub(super) fn wording_key(&self) -> u64 {
        hash((&self.rubric.name, self.rubric.version, &self.rubric.digest))
    }

    /// The same for one sample under one wording and one model.
    pub fn measure_key(&self) -> u64 {
        hash((self.sample_key(), self.wording_key(), &self.model))
    }

    pub fn draw(&self) -> Draw {
        let cluster = self.session.as_ref().filter(|_| self.sampled_by_session).map(hash);
        Draw { rate: self.sample_rate.unwrap_or(1.0), cluster }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A scored sample, to show to a reader.
#[derive(Serialize)]
pub struct Sample {
    pub job_id: String,
    pub score: Score,
    pub reason: String,
    /// The start of each.
    pub input: Option<String>,
    pub output: Option<String>,
}

impl Sample {
    pub(super) fn of(result: ResultView) -> Self {
        let field = |name| excerpt(result.job.as_ref()?, name);
        Self {
            input: field("input"),
            output: field("output"),
            score: Score(result.score.unwrap_or_default()),
            reason: result.reason.unwrap_or_default(),
            job_id: result.job_id,
        }
    }
}

/// The start of one of a job's fields.
pub fn excerpt(job: &Value, field: &str) -> Option<String> {
    let value = job.get(field)?;
    Some(clip(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), SHOWN_BYTES))
}
