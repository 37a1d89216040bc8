//! A validated rubric, which says how to score a job.
//!
//! `file.rs` has the rubric as it is written, and `check.rs` validates that into a [`Rubric`]. To
//! score a job, [`Rubric::evaluate`] prepares the questions, and [`Rubric::next`] says which to ask
//! until it has a verdict.
//!
//! A "seat" is a position among the judges that answer the same questions. A lone judge has seat 0.
//! In a jury the jurors come first, followed by the "strong" judge that they escalate to.

mod check;
mod editing;
mod evaluation;
mod exact;
mod fields;
mod file;
mod following;
mod jury;
mod reasons;
mod reference;
mod rounds;
#[cfg(test)]
mod tests;
mod tuning;
mod wording;

use std::{collections::HashMap, sync::Arc};

pub use self::{
    evaluation::{Evaluation, Question},
    file::{Example, Role, RubricFile, RubricKind},
    following::Follows,
    jury::Jury,
    reference::RubricRef,
    rounds::{Conclusion, Need, Next, QuestionState},
    tuning::{ClassAgreement, Opinion, Setting, TUNING_RISK, Tuning, TuningSample},
};
use crate::{
    Category, Evaluator, Job, JobIds, Scale, Score, VerdictSchema,
    evaluator::{Checklist, MOST_ITEMS, TextMatch},
    template::Templates,
    verdict::Choices,
};

/// What is wrong with a rubric, and where.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RubricError(String);

/// A validated rubric, with its templates and patterns compiled.
#[derive(Debug)]
pub struct Rubric {
    file: RubricFile,
    digest: String,
    /// Each evaluator with its share of the score.
    evaluators: Vec<(Evaluator, f64)>,
    /// The scale of the judge's verdict. With several evaluators, it differs from [`Self::scale`].
    verdict_scale: Scale,
    /// The templates and verdict schema, if the rubric uses `llm-judge`.
    prompting: Option<Prompting>,
    checklist: Option<Checklist>,
    /// What the judge of a categorical rubric chooses from.
    choices: Option<Choices>,
    /// The conditions of the `regex` evaluator.
    patterns: TextMatch,
    /// The conditions of the `contains` evaluator.
    words: TextMatch,
    jury: Option<Jury>,
    /// For each judge in a jury's seat, the digest that this rubric would have with that judge alone.
    lone_digests: HashMap<String, String>,
}

/// The question that `llm-judge` asks, and the verdict that it expects.
#[derive(Debug)]
struct Prompting {
    templates: Templates,
    /// Without a prompt the templates are empty, and only a service can be the judge.
    has_a_prompt: bool,
    verdict: Arc<VerdictSchema>,
}

impl Rubric {
    /// Reads and validates a rubric file, which includes trying out its templates and examples.
    pub fn from_yaml(source: &str) -> Result<Self, RubricError> {
        check::check(crate::yaml::read(source).map_err(|error| RubricError(error.to_string()))?)
    }

    /// Reads a stored version that [`Rubric::to_json`] wrote, without trying out its examples
    /// again.
    pub fn from_json(json: &str) -> Result<Self, RubricError> {
        check::build(serde_json::from_str(json).map_err(|error| RubricError(error.to_string()))?)
    }

    /// Returns the JSON that the store keeps, so that a stored version does not depend on how YAML
    /// is parsed.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.file).expect("a rubric serialises")
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// Returns `sha256:` followed by a hash of everything in the rubric that can change a score.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn description(&self) -> Option<&str> {
        self.file.description.as_deref()
    }

    pub fn role(&self) -> Role {
        self.file.role
    }

    pub fn follows(&self) -> Option<&Follows> {
        self.file.follows.as_ref()
    }

    /// Whether the rubric's verdicts have scores. Those of a categorical rubric whose labels have
    /// descriptions only sort samples.
    pub fn has_scores(&self) -> bool {
        self.choices.as_ref().is_none_or(Choices::has_scores)
    }

    /// Returns the description of one of the rubric's labels, if its labels have those.
    pub fn description_of(&self, label: &str) -> Option<&str> {
        self.choices.as_ref()?.description_of(label)
    }

    /// Makes a rubric whose judge drafts a list of kinds in place of a score. The verdict's reason
    /// is that list, as JSON that reads as [`DraftedKind`](crate::DraftedKind)s.
    pub fn drafting_kinds(json: &str) -> Result<Self, RubricError> {
        let file = serde_json::from_str(json).map_err(|error| RubricError(error.to_string()))?;
        check::build(RubricFile { drafts_kinds: true, ..file })
    }

    /// Returns the score for a run in which the user got no reply, or `None` if such runs stay
    /// unscored.
    pub fn no_reply(&self) -> Option<Score> {
        self.file.no_reply
    }

    /// Returns the score that an empty reply gets with no call, or `None` if the judge decides.
    pub fn empty_reply(&self) -> Option<Score> {
        self.file.empty_reply
    }

    /// Returns the scale of this rubric's results. Several evaluators always combine to a score
    /// from 0 to 1.
    pub fn scale(&self) -> Scale {
        if self.evaluators.len() > 1 { Scale::UNIT } else { self.verdict_scale }
    }

    pub fn kind(&self) -> RubricKind {
        match (self.file.category, self.scale().category) {
            (Some(kind @ (RubricKind::Categorical | RubricKind::Pairwise)), _) => kind,
            (_, Category::Binary) => RubricKind::Binary,
            (_, Category::Ordinal) => RubricKind::Ordinal,
            (_, Category::Continuous) => RubricKind::Continuous,
        }
    }

    /// Returns the choices of a categorical rubric, which its file lists under `labels`, in the
    /// file's order and with their scores. Labels that have descriptions all come with 0.
    pub fn labels(&self) -> impl Iterator<Item = (&str, Score)> {
        self.choices.iter().flat_map(Choices::iter)
    }

    pub fn evaluators(&self) -> impl Iterator<Item = Evaluator> {
        self.evaluators.iter().map(|(evaluator, _)| *evaluator)
    }

    pub fn has(&self, evaluator: Evaluator) -> bool {
        self.evaluators().any(|own| own == evaluator)
    }

    /// Returns the scale of the judge's verdict, which is [`Self::scale`] if that is the only one.
    pub fn verdict_scale(&self) -> Scale {
        self.verdict_scale
    }

    /// Whether `llm-judge` has no prompt, so that its judge must be the user's own service.
    pub fn needs_a_service(&self) -> bool {
        self.prompting.as_ref().is_some_and(|prompting| !prompting.has_a_prompt)
    }

    /// Whether [`Self::drafting_kinds`] made the rubric.
    pub fn drafts_kinds(&self) -> bool {
        self.file.drafts_kinds
    }

    /// Returns the judge that embeds texts, if the rubric uses one.
    pub fn embedder(&self) -> Option<&str> {
        let name = self.file.embedder.as_deref().unwrap_or("embeddings");
        self.has(Evaluator::CosineSimilarity).then_some(name)
    }

    /// Returns the [`Self::judges`], and then the one that writes reasons.
    pub fn every_judge(&self) -> impl Iterator<Item = &str> {
        self.judges().chain(self.reasons_from())
    }

    /// Returns the names of the judges on which a score may rest. A name may be repeated.
    pub fn judges(&self) -> impl Iterator<Item = &str> {
        self.evaluators().flat_map(|evaluator| self.judges_for(evaluator))
    }

    /// Returns the judge in each of an evaluator's seats. An evaluator that needs no model has no
    /// seats.
    fn judges_for(&self, evaluator: Evaluator) -> Vec<&str> {
        match (evaluator, &self.jury) {
            (Evaluator::LlmJudge | Evaluator::RubricChecklist, Some(jury)) => {
                jury.seats().collect()
            }
            (Evaluator::LlmJudge | Evaluator::RubricChecklist, None) => {
                vec![self.file.judge.as_deref().unwrap_or("default")]
            }
            (Evaluator::CosineSimilarity, _) => Vec::from_iter(self.embedder()),
            _ => Vec::new(),
        }
    }

    /// Returns the judge whose verdict is final: the strong judge of a jury, or the only judge.
    /// Returns `None` if the rubric asks for no verdict, or if several jurors decide by vote.
    pub fn final_judge(&self) -> Option<&str> {
        let asks = |it: &Evaluator| matches!(it, Evaluator::LlmJudge | Evaluator::RubricChecklist);
        let mut seats = self.judges_for(self.evaluators().find(asks)?);
        let is_escalated = self.jury.as_ref().is_some_and(|jury| jury.escalate_to.is_some());
        seats.pop().filter(|_| is_escalated || seats.is_empty())
    }

    pub fn jury(&self) -> Option<&Jury> {
        self.jury.as_ref()
    }

    /// Returns the digest under which a judge's verdicts are cached. A juror shares its verdicts
    /// with the version in which it judges alone, so a new jury does not pay for known verdicts.
    pub fn digest_for(&self, judge: &str) -> &str {
        self.lone_digests.get(judge).unwrap_or(&self.digest)
    }

    /// Returns this rubric with `judge` as its only juror, so that tuning can find out what that
    /// judge says. The result is not meant to be published as a version.
    pub fn with_one_juror(&self, judge: &str, wants_confidence: bool) -> Result<Self, RubricError> {
        check::build(RubricFile {
            judge: None,
            jury: Some(vec![judge.to_owned()]),
            escalate_to: None,
            min_confidence: wants_confidence.then_some(0.0),
            audit: None,
            reasons_from: None,
            ..self.file.clone()
        })
    }

    /// Returns the limit on a judge's reply. The default leaves room for each item of a checklist
    /// that is asked in one call.
    pub fn max_output_tokens(&self) -> u32 {
        let items = self.checklist.as_ref().map_or(MOST_ITEMS, |it| it.scales().count());
        let explains_a_checklist = self.file.reasons_from.is_some() && self.prompting.is_none();
        let for_items = if self.file.checklist_in_one_call || explains_a_checklist {
            128 * items as u32
        } else {
            0
        };
        self.file.max_output_tokens.map_or(256 + for_items, Into::into)
    }

    /// Returns each example with the job that its fields make, or the reason why they make none.
    pub fn examples(&self) -> impl Iterator<Item = (&Example, Result<Job, String>)> {
        self.file.examples.iter().map(|example| {
            let job = Job::from_fields(example.job.clone(), &mut JobIds::default());
            (example, job.map_err(|invalid| invalid.message))
        })
    }
}
