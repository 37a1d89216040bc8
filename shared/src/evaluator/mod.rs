//! The evaluators that a rubric can list, and how their scores combine.

mod checklist;
mod exact_match;
mod json_schema;
mod similarity;
mod text_match;

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value, json};

pub use self::{checklist::ChecklistEntry, json_schema::check_schema, similarity::cosine};
pub(crate) use self::{
    checklist::{Checklist, MOST_ITEMS},
    exact_match::{exact_match, is_match_certain},
    json_schema::{
        check_not_caused_by_redaction, describe_violation, is_schema_verdict_certain, json_schema,
    },
    similarity::{Similarity, similarity},
    text_match::{TextMatch, Texts},
};
use crate::{Job, Part, Prompt, Score, Verdict, VerdictSchema};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Evaluator {
    /// Asks the judge.
    LlmJudge,
    /// Checks the raw output against the job's `schema`.
    JsonSchema,
    /// Compares the output with `expected`, both trimmed and lowercased.
    ExactMatch,
    /// Asks the judge about each item of a `checklist`.
    RubricChecklist,
    /// Compares the embeddings of the output and of `expected`.
    CosineSimilarity,
    /// Searches the output for `regex` and `not_regex`.
    Regex,
    /// Looks in the output for `contains` and `not_contains`, in any case.
    Contains,
}

/// A question that an evaluator needs a model to answer.
#[derive(Clone, Debug)]
pub enum Ask {
    /// Asks a judge for a verdict that fits the schema.
    Verdict(Prompt, Arc<VerdictSchema>),
    /// Asks the user's own service for a verdict that fits the schema.
    Service(PostedJob, Arc<VerdictSchema>),
    /// Asks an embedding model how similar two texts are.
    Similarity([String; 2]),
}

/// A job as the user's own service gets it.
#[derive(Clone, Debug)]
pub struct PostedJob {
    pub json: String,
    /// The part of the job on which a verdict may depend, by which it is cached: the sample, the
    /// variant and the sender's own tags.
    pub content: String,
}

impl PostedJob {
    pub fn of(job: &Job) -> Self {
        let is_the_senders = |name: &str| !name.starts_with("juror.");
        let fields = job.fields().filter(|(name, _)| is_the_senders(name));
        let mut fields =
            Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value.clone())));
        let json = serde_json::to_string(&fields).expect("JSON values serialise");
        fields.retain(|name, _| name == "variant" || !Job::is_metadata(name));
        let tags = job.tags.iter().filter(|(name, _)| is_the_senders(name) && *name != "trace_id");
        Self { json, content: json!([fields, Vec::from_iter(tags)]).to_string() }
    }
}

impl Ask {
    /// The schema of the verdict that is asked for, or `None` for embeddings.
    pub fn verdict(&self) -> Option<&Arc<VerdictSchema>> {
        match self {
            Self::Verdict(_, schema) | Self::Service(_, schema) => Some(schema),
            Self::Similarity(_) => None,
        }
    }
}

/// Deserialises a list entry that is either a bare value or a map. A derived untagged enum would
/// only report that no variant matched, whereas this names the real mistake. `location` says where
/// the entry is, for the error message.
pub(crate) fn plain_or_full<
    'de,
    D: Deserializer<'de>,
    P: de::DeserializeOwned,
    F: de::DeserializeOwned,
    T,
>(
    deserializer: D,
    location: &str,
    plain: fn(P) -> T,
    full: fn(F) -> T,
) -> Result<T, D::Error> {
    match Value::deserialize(deserializer)? {
        entry @ Value::Object(_) => serde_json::from_value(entry).map(full),
        bare => serde_json::from_value(bare).map(plain),
    }
    .map_err(|error| de::Error::custom(format!("in {location}: {error}")))
}

impl fmt::Display for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Turns the weights that a rubric gives into shares that add up to 1. Evaluators without a weight
/// split what the others leave of 1; when all have one, they count in proportion.
pub(crate) fn shares(weights: &[Option<f64>]) -> Result<Vec<f64>, String> {
    if weights.iter().flatten().any(|weight| !(0.0..=1e6).contains(weight)) {
        return Err("a weight must be a number from 0 to a million".to_owned());
    }
    let given: f64 = weights.iter().flatten().sum();
    let without = weights.iter().filter(|weight| weight.is_none()).count();
    if without == 0 {
        if given == 0.0 {
            return Err("at least one weight must be above 0".to_owned());
        }
        return Ok(weights.iter().flatten().map(|weight| weight / given).collect());
    }
    if given >= 1.0 {
        return Err(format!(
            "the weights add up to {given}, which leaves nothing for those without one; \
             give each a weight, or keep the sum below 1"
        ));
    }
    Ok(weights.iter().map(|weight| weight.unwrap_or((1.0 - given) / without as f64)).collect())
}

/// Combines the parts of a rubric with several evaluators into one verdict.
pub(crate) fn weighted_mean(parts: &[Part]) -> Verdict {
    let mean: f64 = parts.iter().map(|part| part.weight * part.score.0).sum();
    let reasons: Vec<_> =
        parts.iter().map(|part| format!("{}: {}", part.evaluator, part.reason)).collect();
    Verdict { score: rounded(mean), reason: reasons.join("\n") }
}

/// Rounds away floating-point error, so that parts which all score 1 add up to exactly 1.
pub(crate) fn rounded(score: f64) -> Score {
    Score((score * 1e12).round() / 1e12)
}

fn pass_or_fail(passed: bool, reason: impl Into<String>) -> Verdict {
    Verdict { score: Score(f64::from(passed)), reason: reason.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_become_shares() {
        assert_eq!(shares(&[None, None]).unwrap(), [0.5, 0.5]);
        assert_eq!(shares(&[Some(0.5), None, None]).unwrap(), [0.5, 0.25, 0.25]);
        assert_eq!(shares(&[Some(3.0), Some(1.0)]).unwrap(), [0.75, 0.25]);
        for bad in [[Some(1.0), None], [Some(-1.0), Some(2.0)], [Some(0.0), Some(0.0)]] {
            assert!(shares(&bad).is_err(), "{bad:?}");
        }
    }
}
