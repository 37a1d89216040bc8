//! A jury: several judges that answer the same question, and the rules that turn their votes into
//! one verdict.

use serde::Serialize;

use super::{Conclusion, Rubric, RubricError, RubricFile, check::at};
use crate::{
    Category, Scale, Score,
    evaluator::rounded,
    limits::{NAME_RULE, is_name},
};

const MOST_JURORS: usize = 9;
const USUAL_AUDIT_SHARE: f64 = 0.02;
const USUAL_AGREEMENT: f64 = 0.9;

/// A rubric's jury. Rubric digests hash its JSON, so the field names are fixed.
#[derive(Clone, Debug, Serialize)]
pub struct Jury {
    pub jurors: Vec<String>,
    /// The strong judge, which decides when the jurors are split, unsure or incomplete.
    pub escalate_to: Option<String>,
    /// The jury escalates if any juror's confidence is below this.
    pub min_confidence: Option<f64>,
    /// The file's `audit`, or 0 if it has none. [`Rubric::audit_share`] gives the share in force.
    pub(super) audit: f64,
}

impl Rubric {
    /// Whether a strong judge decides what the jury cannot.
    pub fn escalates(&self) -> bool {
        self.file.escalate_to.is_some()
    }

    /// The share of the jury's own verdicts that the strong judge also sees, as a check.
    pub fn audit_share(&self) -> f64 {
        if self.escalates() { self.audit_share_if_it_escalated() } else { 0.0 }
    }

    pub(super) fn audit_share_if_it_escalated(&self) -> f64 {
        self.file.audit.unwrap_or(USUAL_AUDIT_SHARE)
    }

    /// The share of its verdicts on which the rubric is expected to agree with its strong judge.
    pub fn certified_agreement(&self) -> f64 {
        self.file.certified_agreement.unwrap_or(USUAL_AGREEMENT)
    }
}

impl Jury {
    /// Reads and validates the jury of a rubric file. Returns `None` if the file has no jury.
    pub(super) fn of(file: &RubricFile) -> Result<Option<Self>, RubricError> {
        let Some(jurors) = file.jury.clone() else {
            let keys = [
                ("escalate_to", file.escalate_to.is_some()),
                ("min_confidence", file.min_confidence.is_some()),
                ("audit", file.audit.is_some()),
            ];
            return match keys.into_iter().find(|(_, is_set)| *is_set) {
                Some((key, _)) => Err(at(key)("it needs a `jury`, which may have one name")),
                None => Ok(None),
            };
        };
        if file.judge.is_some() {
            return Err(at("judge")("the `jury` takes its place; remove it"));
        }
        let jury = Self {
            jurors,
            escalate_to: file.escalate_to.clone(),
            min_confidence: file.min_confidence,
            audit: file.audit.unwrap_or(0.0),
        };
        jury.validate()?;
        Ok(Some(jury))
    }

    fn validate(&self) -> Result<(), RubricError> {
        if !(1..=MOST_JURORS).contains(&self.jurors.len()) {
            return Err(at("jury")(format!("list 1 to {MOST_JURORS} judges")));
        }
        if !self.jurors.iter().all(|name| is_name(name)) {
            return Err(at("jury")(NAME_RULE));
        }
        if !self.escalate_to.as_deref().is_none_or(is_name) {
            return Err(at("escalate_to")(NAME_RULE));
        }
        let mut seated = std::collections::HashSet::new();
        if let Some(name) = self.seats().find(|name| !seated.insert(*name)) {
            let why = format!("`{name}` has two seats, and would give both one verdict");
            return Err(at("jury")(why));
        }
        for (key, share) in [("min_confidence", self.min_confidence), ("audit", Some(self.audit))] {
            if share.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
                return Err(at(key)("use 0 to 1"));
            }
        }
        Ok(())
    }

    /// Returns the judge in each seat: the jurors, and then the strong judge.
    pub(super) fn seats(&self) -> impl Iterator<Item = &str> {
        self.jurors.iter().chain(&self.escalate_to).map(String::as_str)
    }

    /// Whether this judge's calls should ask for log-probabilities.
    pub fn wants_confidence_of(&self, judge: &str) -> bool {
        self.min_confidence.is_some() && self.jurors.iter().any(|juror| juror == judge)
    }

    /// Whether the jury can decide without the strong judge. That needs every juror to have voted,
    /// all votes to agree, no vote to have changed with the order of a pair, and the lowest
    /// confidence to reach `min_confidence`. If no juror reports a confidence, a `min_confidence`
    /// above 0 is not reached.
    pub(super) fn is_settled(&self, votes: &[&Conclusion], scale: Scale) -> bool {
        let confidence = votes.iter().filter_map(|vote| vote.answer.confidence).reduce(f64::min);
        votes.len() == self.jurors.len()
            && votes.iter().all(|vote| {
                vote.flipped != Some(true)
                    && votes.iter().all(|other| vote.agrees_with(other, scale))
            })
            && self.min_confidence.is_none_or(|least| least == 0.0 || confidence >= Some(least))
    }

    /// Returns the jury's verdict, or `None` if there is no majority. On a binary or categorical
    /// rubric, more than half of the jurors must agree. On other scales, more than half must have
    /// voted, and the verdict is their median.
    pub(super) fn decide(&self, votes: &[&Conclusion], scale: Scale) -> Option<Conclusion> {
        let is_majority = |count: usize| count * 2 > self.jurors.len();
        if scale.category == Category::Binary || votes.first()?.answer.label.is_some() {
            let backers = |vote: &Conclusion| {
                votes.iter().filter(|other| vote.agrees_with(other, scale)).count()
            };
            return votes
                .iter()
                .find(|vote| is_majority(backers(vote)))
                .map(|vote| (*vote).clone());
        }
        let mut sorted = votes.to_vec();
        sorted.sort_by(|a, b| a.answer.score.0.total_cmp(&b.answer.score.0));
        let mut low = sorted[(sorted.len() - 1) / 2].clone();
        let high = sorted[sorted.len() / 2];
        let median = rounded(low.answer.score.0.midpoint(high.answer.score.0));
        low.answer.score =
            if scale.category == Category::Ordinal { Score(median.0.floor()) } else { median };
        is_majority(votes.len()).then_some(low)
    }
}
