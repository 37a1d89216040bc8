//! Puts a verdict's form as the typed questions that a decision model answers, and turns its
//! probabilities back into a verdict.

use serde_json::{Map, Value, json};

use super::{Form, VerdictSchema};
use crate::{Category, Scale};

/// How the reason of a decision model's verdict ends.
pub const ONLY_A_PROBABILITY: &str = "A decision model gives a probability, and no explanation.";
/// How far from 1 the probabilities of a question's answers may add up, since servers round them.
const ROUNDING: f64 = 0.05;

/// A question with a fixed set of answers.
#[derive(Clone, Debug)]
pub struct TypedQuestion {
    pub instructions: String,
    pub answers: Answers,
}

#[derive(Clone, Debug)]
pub enum Answers {
    /// In a list of probabilities, no comes first.
    NoOrYes,
    /// Each choice's name, with its description if it has one.
    OneOf(Vec<(String, Option<String>)>),
    /// The scores of a scale, from the lowest.
    Levels(Vec<i64>),
}

impl Answers {
    /// The answers for a score. A checklist's item is met or not, even if it is a lenient one.
    fn of(scale: Scale) -> Self {
        match scale.category {
            Category::Ordinal => Self::Levels((scale.min.0 as i64..=scale.max.0 as i64).collect()),
            Category::Binary | Category::Continuous => Self::NoOrYes,
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::NoOrYes => 2,
            Self::OneOf(choices) => choices.len(),
            Self::Levels(levels) => levels.len(),
        }
    }

    /// Returns the likeliest answer as a verdict with its reason, and that answer's probability.
    fn likeliest(&self, probabilities: &[f64]) -> Result<(Value, f64), String> {
        let are_probabilities = probabilities.len() == self.count()
            && probabilities.iter().all(|it| (0.0..=1.0).contains(it))
            && (probabilities.iter().sum::<f64>() - 1.0).abs() <= ROUNDING;
        if !are_probabilities {
            return Err("its probabilities are not from 0 to 1, or do not add up to 1".to_owned());
        }
        // Of equally likely answers the first wins, so an even chance is no pass.
        let in_reverse = probabilities.iter().copied().enumerate().rev();
        let (at, probability) =
            in_reverse.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are two or more");
        let (field, value) = match self {
            Self::NoOrYes => ("score", json!(at)),
            Self::OneOf(choices) => ("label", json!(choices[at].0)),
            Self::Levels(levels) => ("score", json!(levels[at])),
        };
        let reason = format!(
            "The {field} {value} has a probability of {probability:.3}. {ONLY_A_PROBABILITY}"
        );
        Ok((json!({"reason": reason, field: value}), probability))
    }
}

impl VerdictSchema {
    /// Returns the questions that stand for a chat judge's `system` message. There are none for a
    /// form that needs text or two orders, which a rubric's check keeps from decision models.
    pub fn typed_questions(&self, system: &str) -> Vec<TypedQuestion> {
        let own = system.replacen(&self.instruction(), "", 1);
        let question = |answers: Answers, about: &str| {
            let meaning = match answers {
                Answers::NoOrYes => "Answer yes if the score is 1, and no if it is 0.",
                Answers::OneOf(_) => "Choose the label.",
                Answers::Levels(_) => "Choose the score.",
            };
            let instructions = format!("{}\n\n{about}{meaning}", own.trim());
            TypedQuestion { instructions: instructions.trim_start().to_owned(), answers }
        };
        match &self.form {
            Form::Score(scale) => vec![question(Answers::of(*scale), "")],
            Form::Choice(choices) => {
                let described = |(name, _)| {
                    (String::from(name), choices.description_of(name).map(String::from))
                };
                vec![question(Answers::OneOf(choices.iter().map(described).collect()), "")]
            }
            Form::Items(checklist) => (checklist.texts())
                .map(|text| question(Answers::NoOrYes, &format!("Judge only this one: {text}\n")))
                .collect(),
            Form::Winner | Form::Kinds => Vec::new(),
        }
    }

    /// Writes the verdict that a chat judge would have replied with, from the probabilities of each
    /// question's answers. It comes with the lowest probability of a chosen answer.
    pub fn reply_from_probabilities(
        &self,
        questions: &[TypedQuestion],
        probabilities: &[Vec<f64>],
    ) -> Result<(String, f64), String> {
        let mut verdicts = Vec::new();
        let mut confidence = 1.0_f64;
        for (question, own) in questions.iter().zip(probabilities) {
            let (verdict, probability) = question.answers.likeliest(own)?;
            verdicts.push(verdict);
            confidence = confidence.min(probability);
        }
        let reply = match self.form {
            Form::Items(_) => {
                let numbers = (1_u32..).map(|number| number.to_string());
                json!({"reason": "", "items": Map::from_iter(numbers.zip(verdicts))})
            }
            _ => verdicts.pop().unwrap_or_default(),
        };
        Ok((reply.to_string(), confidence))
    }
}
