//! A label is a person's verdict on a sample. This module also reads labels as people type them.

use jiff::Timestamp;
use juror_core::{Rubric, RubricKind, Score, limits::clip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The words that mean a score of 1.
const PASSING: [&str; 10] =
    ["true", "yes", "y", "pass", "passed", "good", "correct", "accept", "👍", "✅"];
/// The words that mean a score of 0.
const FAILING: [&str; 10] =
    ["false", "no", "n", "fail", "failed", "bad", "incorrect", "reject", "👎", "❌"];
/// What people write in place of a label that they cannot give.
const DECLINING: [&str; 7] = ["n/a", "na", "n.a.", "#n/a", "not applicable", "skip", "skipped"];
/// The ends of the only scale on which a word such as `good` has a score.
const ZERO_TO_ONE: [Score; 2] = [Score(0.0), Score(1.0)];

/// One person's verdict on one sample, under one rubric. It holds for every version of the rubric.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    pub job_id: String,
    pub variant: Option<String>,
    pub rubric: String,
    pub label: LabelValue,
    pub score: Score,
    /// The ends of the rubric's scale at the time.
    pub scale: [Score; 2],
    pub by: String,
    pub note: Option<String>,
    /// Whether the sample was drawn at random. Only such labels correct an estimate.
    pub random: bool,
    /// How much it counts in an estimate. The random queue draws low scores more often, and gives
    /// them less weight. It is 1 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    pub at: Timestamp,
    /// The sample's key, as `ResultView::sample_key` gives it.
    #[serde(skip)]
    pub sample: u64,
}

/// A category's name, or else a score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum LabelValue {
    Score(Score),
    Name(String),
}

/// A label or a verdict, in the terms of one rubric version.
#[derive(Clone, Debug, PartialEq)]
pub struct Grade {
    pub score: f64,
    /// The category's name, for a categorical rubric.
    pub name: Option<String>,
}

impl Label {
    /// Whether `text` is a way to write this label, as `yes` is for a score of 1.
    pub fn is_written_as(&self, text: &str) -> bool {
        let lower_case = text.to_lowercase();
        let of_word = pass_or_fail(&lower_case).filter(|_| self.scale == ZERO_TO_ONE);
        self.label.to_string() == text
            || of_word.or_else(|| number(&lower_case)) == Some(self.score.0)
    }

    /// The label in the terms of the version `rubric`, or `None` if that version has another scale
    /// or lacks the category.
    pub fn grade_under(&self, rubric: &Rubric) -> Option<Grade> {
        let scale = rubric.scale();
        match &self.label {
            LabelValue::Name(name) => Grade::named(name, rubric),
            LabelValue::Score(score) => (self.scale == [scale.min, scale.max])
                .then(|| Grade::of_score(score.0, Some(rubric))),
        }
    }
}

impl Grade {
    /// Reads a label as people type it: a category, a word such as `pass`, or a number. A number is
    /// not checked against the rubric's scale.
    pub fn read(text: &str, rubric: Option<&Rubric>) -> Result<Self, String> {
        if let Some(named) = rubric.and_then(|rubric| Self::named(text, rubric)) {
            return Ok(named);
        }
        let word = text.to_lowercase();
        let takes_words = rubric.is_none_or(scores_from_zero_to_one);
        let score = match (rubric.map(Rubric::kind), &*word) {
            (Some(RubricKind::Pairwise), "output") => Some(1.0),
            (Some(RubricKind::Pairwise), "tie") => Some(0.5),
            (Some(RubricKind::Pairwise), "baseline") => Some(0.0),
            _ => pass_or_fail(&word).filter(|_| takes_words).or_else(|| number(&word)),
        };
        score.map(|score| Self::of_score(score, rubric)).ok_or_else(|| refusal(text, rubric))
    }

    /// Whether the text says that there is no label, as `N/A` does, and names no category.
    pub fn is_declined(text: &str, rubric: Option<&Rubric>) -> bool {
        DECLINING.contains(&&*text.to_lowercase())
            && rubric.and_then(|rubric| Self::named(text, rubric)).is_none()
    }

    /// The category with this name. An exact match comes before one that ignores case.
    fn named(text: &str, rubric: &Rubric) -> Option<Self> {
        let exact = rubric.labels().find(|(name, _)| *name == text);
        let (name, score) = exact.or_else(|| {
            rubric.labels().find(|(name, _)| name.to_lowercase() == text.to_lowercase())
        })?;
        Some(Self { score: score.0, name: Some(name.to_owned()) })
    }

    /// The grade for a score. It names a category if exactly one has that score.
    fn of_score(score: f64, rubric: Option<&Rubric>) -> Self {
        let mut with_score =
            rubric.into_iter().flat_map(Rubric::labels).filter(|(_, own)| own.0 == score);
        let name = with_score.next().filter(|_| with_score.next().is_none());
        Self { score, name: name.map(|(name, _)| name.to_owned()) }
    }

    /// Whether a judge's verdict agrees with this grade: by category if both name one, and
    /// otherwise by score.
    pub fn agrees_with(&self, score: f64, category: Option<&str>, rubric: &Rubric) -> bool {
        match self.name.as_deref().zip(category) {
            Some((own, other)) => own == other,
            None => rubric.scale().agree(Score(self.score), Score(score)),
        }
    }

    pub fn value(&self) -> LabelValue {
        self.name.clone().map_or(LabelValue::Score(Score(self.score)), LabelValue::Name)
    }
}

impl std::fmt::Display for LabelValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Score(score) => score.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

fn scores_from_zero_to_one(rubric: &Rubric) -> bool {
    let scale = rubric.scale();
    [scale.min, scale.max] == ZERO_TO_ONE
}

fn pass_or_fail(word: &str) -> Option<f64> {
    PASSING.contains(&word).then_some(1.0).or(FAILING.contains(&word).then_some(0.0))
}

/// Reads a number with a decimal point or a decimal comma.
fn number(label: &str) -> Option<f64> {
    // Three digits after a comma could be thousands, so `1,000` is refused as ambiguous.
    let has_decimal_comma =
        label.split_once(',').is_some_and(|(whole, part)| whole == "0" || part.len() != 3);
    let number = if has_decimal_comma { label.replace(',', ".").parse() } else { label.parse() };
    // The bound also rejects NaN, and adding zero makes -0 into 0.
    number.ok().filter(|number: &f64| number.abs() <= 1e9).map(|number| number + 0.0)
}

/// The error message for a text that is not a label, which says what the rubric accepts.
fn refusal(text: &str, rubric: Option<&Rubric>) -> String {
    let wanted = match rubric {
        Some(rubric) if rubric.kind() == RubricKind::Categorical => {
            format!("one of {}", Vec::from_iter(rubric.labels().map(|it| it.0)).join(", "))
        }
        Some(rubric) if rubric.kind() == RubricKind::Pairwise => {
            "output, baseline, tie or a number".to_owned()
        }
        Some(rubric) if !scores_from_zero_to_one(rubric) => format!(
            "{}, which `{}` takes; words such as good and pass are for rubrics that score from 0 to 1",
            rubric.scale(),
            rubric.name()
        ),
        _ => "a number, true or false, yes or no, pass or fail, or good or bad".to_owned(),
    };
    format!("the label `{}` is not {wanted}", clip(text, 40))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_read_as_people_type_them_unless_they_are_ambiguous() {
        let read = ["TRUE", "No", "4", "0,75", "3,5", "1,000", "NaN", "fine"]
            .map(|label| Grade::read(label, None).ok().map(|grade| grade.score));
        assert_eq!(
            read,
            [Some(1.0), Some(0.0), Some(4.0), Some(0.75), Some(3.5), None, None, None]
        );
    }

    #[test]
    fn a_category_is_read_by_its_name_before_any_other_meaning() {
        let source = "name: a\ncategory: categorical\nlabels: {good: 0.5, great: 1, lost: 0, gone: 0}\nprompt: '{{ output }}'";
        let rubric = Rubric::from_yaml(source).unwrap();
        let read = ["Good", "1", "0"].map(|text| Grade::read(text, Some(&rubric)).unwrap());
        let read = read.each_ref().map(|grade| (grade.score, grade.name.as_deref()));
        assert_eq!(read, [(0.5, Some("good")), (1.0, Some("great")), (0.0, None)]);
        assert!(Grade::read("fine", Some(&rubric)).unwrap_err().contains("good, great, lost"));
    }
}
