//! A rubric that follows another runs on that rubric's low scores alone. The first is called the
//! follower, and the second its leader.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Rubric;
use crate::{Job, JobResult, Lane, Scale, Score, job::FOLLOWED_FIELD, limits::clip};

/// A follower's templates get at most this much of the leader's reason.
const REASON_BYTES: usize = 4000;

/// The low scores that a rubric runs on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Follows {
    /// The name of the rubric that gives the scores.
    pub rubric: String,
    /// The highest score that counts as low. The middle of that rubric's scale by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_score: Option<Score>,
}

impl Follows {
    /// The highest score on the leader's `scale` that counts as a failure.
    pub fn highest_failure(&self, scale: Scale) -> f64 {
        self.max_score.map_or(scale.min.0.midpoint(scale.max.0), |most| most.0)
    }

    /// Whether the follower runs on this result of a rubric with `scale`. A run with no reply has
    /// nothing to read, and a shadow score and a score on cut evidence enter no figure.
    pub fn takes(&self, result: &JobResult, scale: Scale) -> bool {
        result.rubric.name.as_ref() == Some(&self.rubric)
            && result.score.is_some_and(|score| score.0 <= self.highest_failure(scale))
            && result.cause.is_none()
            && result.lane != Lane::Shadow
            && !result.cut
    }

    /// Says why `leader`, which is the rubric of that name if there is one, cannot be followed.
    pub fn check(&self, leader: Option<&Rubric>) -> Result<(), String> {
        let name = &self.rubric;
        let why = match leader {
            None => format!("there is no rubric `{name}`; `juror rubric list` shows them all"),
            Some(leader) if leader.follows().is_some() => {
                format!("`{name}` follows a rubric itself; follow that one")
            }
            Some(leader) if !leader.has_scores() => {
                format!("`{name}` gives labels with no scores, so none of them is low")
            }
            Some(leader) => {
                let Scale { min, max, .. } = leader.scale();
                if (min.0..max.0).contains(&self.highest_failure(leader.scale())) {
                    return Ok(());
                }
                format!(
                    "`{name}` scores {min} to {max}, so use a `max_score` from {min} to under {max}"
                )
            }
        };
        Err(format!("`follows`: {why}"))
    }
}

impl Job {
    /// Makes the job with which `follower` reads this sample, after its leader's verdict. It is
    /// still the same sample, so its result can be joined to the leader's.
    pub fn following(&self, follower: &str, score: Option<Score>, reason: &str) -> Self {
        let mut job = self.clone();
        job.set_rubric(follower);
        job.set_field(
            FOLLOWED_FIELD,
            json!({"score": score, "reason": clip(reason, REASON_BYTES)}),
        );
        job
    }

    /// Makes the largest job that [`Self::following`] can give, for a worst-case cost.
    pub fn following_at_most(&self, follower: &str) -> Self {
        self.following(follower, Some(Score(0.123_456)), &"x".repeat(REASON_BYTES + 1))
    }

    /// Whether the job was made from a leader's low score.
    pub fn is_following(&self) -> bool {
        self.has_field(FOLLOWED_FIELD)
    }
}
