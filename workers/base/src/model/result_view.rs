//! A result as the statistics read it. Unlike `JobResult`, it requires few fields, since another
//! program may have written the result.

use std::collections::BTreeMap;

use jiff::Timestamp;
use juror_core::{
    CauseKind, Evaluator, Hasher, JobResult, Lane, RubricId, Slice, SliceKind, Status, Vote,
    limits::clip, stats::Draw, tags::SPANS_TAG,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Facts, Scorer, facts::key, models};

/// The reason that `cosine-similarity` gives when the output is empty, and it asks no model.
pub const EMPTY_OUTPUT: &str = "Output is empty";
/// The tags that can name a sample's user. Juror itself sets the first on traces.
const USER_TAGS: [&str; 3] = ["user", "user_id", "user.id"];

/// The fields of a result that the statistics read. `JobResult` documents each of them.
#[derive(Clone, Deserialize)]
pub struct ResultView {
    pub id: Option<String>,
    pub job_id: String,
    pub rubric: RubricId,
    pub lane: Option<Lane>,
    #[serde(default)]
    backfills_live: bool,
    pub variant: Option<String>,
    pub status: Status,
    score: Option<f64>,
    /// The category that the judge chose, for a categorical rubric. People add a field of this name
    /// to results too, so a value that is not a string is ignored.
    #[serde(default, deserialize_with = "text_or_nothing")]
    pub label: Option<String>,
    pub flipped: Option<bool>,
    #[serde(default)]
    pub fallback: bool,
    #[serde(default)]
    votes: Vec<Vote>,
    pub escalated: Option<bool>,
    pub audit_agreed: Option<bool>,
    #[serde(default)]
    audit_refused: bool,
    pub reason: Option<String>,
    pub cause: Option<CauseView>,
    pub model: Option<String>,
    #[serde(default)]
    reply_models: Vec<String>,
    judge_settings: Option<String>,
    /// Whether Juror cut evidence that the rubric reads.
    #[serde(default)]
    pub cut: bool,
    #[serde(default)]
    parts: Value,
    #[serde(default)]
    pub cached: bool,
    #[serde(default)]
    pub cost_usd: f64,
    pub sample: Option<String>,
    sample_rate: Option<f64>,
    pub session: Option<String>,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    timestamp: Option<Timestamp>,
    pub received_at: Option<Timestamp>,
    pub job: Option<Value>,
}

/// A result's cause. Its kind is a string, since another program may use kinds that Juror lacks.
#[derive(Clone, Deserialize)]
pub struct CauseView {
    pub kind: String,
}

fn text_or_nothing<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Value::deserialize(from)?.as_str().map(str::to_owned))
}

impl ResultView {
    /// Parses one result. The error is worded to follow the name of a file and a line.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let result: Self = serde_json::from_slice(json).map_err(|error| {
            let error = error.to_string().replace(" at line 1 column ", " at column ");
            format!("it is not a result: {}", clip(&error, 200))
        })?;
        if result.status == Status::Scored && result.verdict().is_none() {
            return Err("it is `scored`, and has no `score`".to_owned());
        }
        if result.status == Status::Scored
            && result.sample_rate.is_some_and(|rate| !(1e-12..=1.0).contains(&rate))
        {
            return Err("its `sample_rate` must be above 0 and at most 1".to_owned());
        }
        Ok(result)
    }

    /// The score, if the status is `scored`. Adding zero makes -0 into 0.
    pub fn score(&self) -> Option<f64> {
        self.score.filter(|_| self.status == Status::Scored).map(|score| score + 0.0)
    }

    /// The score, or 0 for a label that has none. Agreement between verdicts goes by their labels,
    /// so it takes such a verdict like any other.
    pub fn verdict(&self) -> Option<f64> {
        self.score().or((self.status == Status::Scored && self.label.is_some()).then_some(0.0))
    }

    /// The [`Self::verdict`], unless the judge saw only part of the evidence.
    pub fn counted_verdict(&self) -> Option<f64> {
        self.verdict().filter(|_| !self.cut)
    }

    /// The slice that a categorical rubric's label puts the sample in.
    pub fn category(&self) -> Option<Slice> {
        let kind = SliceKind::Category(self.rubric.name.clone()?);
        Some(Slice {
            kind,
            value: self.label.clone().filter(|_| self.counted_verdict().is_some())?,
        })
    }

    /// The slices of the result's variant and tags, and of its sample if it has that.
    pub fn slices(&self) -> Vec<Slice> {
        let slice = |kind, value: &String| Slice { kind, value: value.clone() };
        let variant = self.variant.iter().map(|name| slice(SliceKind::Variant, name));
        let tags = self.tags.iter().map(|(name, it)| slice(SliceKind::Tag(name.clone()), it));
        let job = self.job.as_ref().and_then(Value::as_object);
        variant.chain(tags).chain(job.map(Slice::in_sample).unwrap_or_default()).collect()
    }

    /// The score that enters a mean. There is none if the judge saw only part of the evidence.
    fn counted_score(&self) -> Option<f64> {
        self.score().filter(|_| !self.cut)
    }

    /// Whether the application gave the user no reply. Any score then comes from the rubric's
    /// `no_reply`, and not from a judge.
    pub fn is_no_reply(&self) -> bool {
        self.cause_kind() == Some(CauseKind::NoReply)
    }

    /// The kind of the result's cause, if it has one that Juror knows.
    fn cause_kind(&self) -> Option<CauseKind> {
        let name = &self.cause.as_ref()?.kind;
        CauseKind::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    /// Whether the result says something about the application. A shadow result only tests a
    /// rubric, and a job that was sampled out, not applicable or replaced was never meant to be
    /// scored.
    pub fn counts(&self) -> bool {
        self.lane != Some(Lane::Shadow)
            && !self.cause_kind().is_some_and(CauseKind::is_outside_figures)
    }

    /// The lane whose figures the result counts in. A backfill of live traffic counts as live.
    pub fn traffic_lane(&self) -> Option<Lane> {
        if self.backfills_live { Some(Lane::Live) } else { self.lane }
    }

    /// Whether the result's time only says when someone ran a file, and not when the sample was
    /// served.
    pub fn is_undated(&self) -> bool {
        self.traffic_lane() == Some(Lane::Offline) && self.timestamp.is_none()
    }

    /// Who gave the verdict. Scores of different scorers are never pooled.
    pub fn scorer(&self) -> Scorer {
        // Jurors are asked only when they are needed, so a jury's replies name different models
        // from one result to the next. Those names must not split one scorer into several.
        let names_every_judge = self.votes.is_empty();
        Scorer {
            model: self.model.clone(),
            reply_models: if names_every_judge { self.reply_models.clone() } else { Vec::new() },
            judge_settings: self.judge_settings.clone(),
        }
    }

    /// For a verdict that was drawn for an audit, the strong judge's score if it gave one.
    pub fn audit(&self) -> Option<Option<f64>> {
        let of_the_strong = || self.votes.last()?.score.map(|score| score.0 + 0.0);
        (self.audit_agreed.is_some() || self.audit_refused)
            .then(|| self.audit_agreed.and_then(|_| of_the_strong()))
    }

    /// Whether two of the judges that voted gave different verdicts.
    pub fn is_split(&self) -> bool {
        self.votes
            .windows(2)
            .any(|two| (two[0].score, &two[0].label) != (two[1].score, &two[1].label))
    }

    /// Whether the job ended without asking every one of its rubric's `judges`, so that the result
    /// does not name all the models that it counts under. A failure that names no model at all
    /// gives false.
    pub fn lacks_a_model(&self, judges: usize) -> bool {
        match (self.status, &self.model) {
            (Status::Scored, None) => judges > 0,
            (Status::Scored, Some(_)) => self
                .part(Evaluator::CosineSimilarity)
                .is_some_and(|at| self.parts[at]["reason"] == EMPTY_OUTPUT),
            (_, model) => model.as_deref().is_some_and(|model| models::count(model) < judges),
        }
    }

    /// For a result that lacks a model, whether it could have come from the models in `joined`,
    /// which is another result's `model` field.
    pub fn could_be_by(&self, joined: &str) -> bool {
        // A result of Juror 0.1.0 names only its first model. If that is the embedding model, it
        // says nothing about which judge followed.
        let names_only_the_embedder = || {
            let judged = [Evaluator::LlmJudge, Evaluator::RubricChecklist];
            let judged = judged.into_iter().filter_map(|kind| self.part(kind)).min();
            models::count(joined) == 1 && self.part(Evaluator::CosineSimilarity) < judged
        };
        self.model.as_deref().is_none_or(|own| models::includes(joined, own))
            || names_only_the_embedder()
    }

    /// The index of an evaluator among the result's parts.
    fn part(&self, evaluator: Evaluator) -> Option<usize> {
        let parts = self.parts.as_array()?;
        let name = evaluator.to_string();
        parts.iter().position(|part| part["evaluator"] == name)
    }

    /// When the sample was made, or else when Juror received it.
    pub fn time(&self) -> Option<Timestamp> {
        self.timestamp.or(self.received_at)
    }

    /// For a trace or a session, how many spans it had when it was judged. The count only grows, so
    /// a higher revision is a newer result.
    pub fn revision(&self) -> Option<u32> {
        self.tags.get(SPANS_TAG)?.parse().ok()
    }

    /// Whether `other`, a result for the same job id and rubric, has seen more of the same trace or
    /// session. This result may lack the variant, since a late span may be the one that names it.
    ///
    /// The store has the same rule in SQL, as `REPLACED`.
    pub fn is_replaced_by(&self, other: &Self) -> bool {
        self.revision().is_some_and(|own| other.revision() > Some(own))
            && other.counts()
            && (self.variant.is_none() || self.variant == other.variant)
    }

    /// A key that identifies the sample, and is the same in every lane and under every rubric
    /// version.
    pub fn sample_key(&self) -> u64 {
        key(Hasher::new("sample")
            .part(&self.job_id)
            .optional(self.variant.as_ref())
            .optional(self.sample.as_ref()))
    }

    /// How the sample was drawn from the traffic: its sample rate, its session and its user.
    pub fn draw(&self) -> Draw {
        let user = USER_TAGS.iter().find_map(|name| self.tags.get(*name));
        Draw {
            rate: self.sample_rate.unwrap_or(1.0).clamp(1e-12, 1.0),
            cluster: self.session.as_ref().map(|id| key(Hasher::new("session").part(id))),
            user: user.map(|name| key(Hasher::new("user").part(name))),
        }
    }

    pub fn facts(&self) -> Facts {
        Facts {
            group: self.group_key(),
            sample: self.sample_key(),
            content: key(Hasher::new("content").part(self.sample.as_ref().unwrap_or(&self.job_id))),
            score: self.counted_score(),
            draw: self.draw(),
            cost_usd: self.cost_usd,
            time: self.time().map(Timestamp::as_microsecond),
            received_at: self.received_at.map(Timestamp::as_microsecond),
        }
    }

    /// The key of the result's group. The statistics parse only one result of each group, so the
    /// key must cover all that they read from it: the rubric, lane, scorer, variant, status and
    /// category, the marks below, and all that [`Self::counts`], [`Self::lacks_a_model`] and
    /// [`Self::could_be_by`] read.
    ///
    /// The index stores this key, so its parts and their order are a stored format.
    fn group_key(&self) -> u64 {
        let hasher = Hasher::new("group")
            .optional(self.rubric.name.as_ref())
            .optional(self.rubric.version.map(u32::to_be_bytes))
            .optional(self.rubric.digest.as_ref())
            .optional(self.model.as_ref())
            .optional(self.variant.as_ref())
            .part(self.status.as_str())
            .part([u8::from(self.counts())]);
        let hasher =
            self.label.iter().fold(hasher, |hasher, label| hasher.part("label").part(label));
        let hasher = self.flipped.iter().fold(hasher, |hasher, it| hasher.part([u8::from(*it)]));
        let marks = [
            ("split", self.is_split()),
            ("cut", self.cut),
            ("no reply", self.is_no_reply()),
            ("undated", self.is_undated()),
            ("escalated", self.escalated == Some(true)),
            ("audit agreed", self.audit_agreed == Some(true)),
        ];
        let hasher = self
            .audit()
            .into_iter()
            .fold(hasher, |hasher, it| hasher.optional(it.map(f64::to_be_bytes)));
        let marks = marks.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name);
        let others = (self.traffic_lane().map(Lane::as_str).into_iter())
            .chain(self.reply_models.iter().map(String::as_str))
            .chain(self.judge_settings.as_deref());
        let hasher = marks.chain(others).fold(hasher, Hasher::part);
        let with_part = |hasher: Hasher, part: &Value| {
            hasher
                .optional(part["evaluator"].as_str())
                .part([u8::from(part["reason"] == EMPTY_OUTPUT)])
        };
        key(self.parts.as_array().into_iter().flatten().fold(hasher, with_part))
    }
}

/// Gives the same view as writing the result as JSON and parsing that, but faster.
impl From<&JobResult> for ResultView {
    fn from(result: &JobResult) -> Self {
        Self {
            id: Some(result.id.clone()),
            job_id: result.job_id.clone(),
            rubric: result.rubric.clone(),
            lane: Some(result.lane),
            backfills_live: result.backfills_live,
            variant: result.variant.clone(),
            status: result.status,
            score: result.score.map(|score| score.0),
            label: result.label.clone(),
            flipped: result.flipped,
            fallback: result.fallback,
            votes: result.votes.clone(),
            escalated: result.escalated,
            audit_agreed: result.audit_agreed,
            audit_refused: result.audit_refused,
            reason: result.reason.clone(),
            cause: result
                .cause
                .as_ref()
                .map(|cause| CauseView { kind: cause.kind.as_str().to_owned() }),
            model: result.model.clone(),
            reply_models: result.reply_models.clone(),
            judge_settings: result.judge_settings.clone(),
            cut: result.cut,
            parts: serde_json::json!(result.parts),
            cached: result.cached,
            cost_usd: result.cost_usd.into(),
            sample: result.sample.clone(),
            sample_rate: Some(result.sample_rate),
            session: result.session.clone(),
            tags: result.tags.clone(),
            timestamp: result.timestamp,
            received_at: Some(result.received_at),
            job: None,
        }
    }
}
