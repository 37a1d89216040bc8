//! The forms that a verdict can take beside its reason: a score, a choice, a winner, or a score for
//! each item of a checklist.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Answer, Verdict, confidence};
use crate::{Category, Scale, Score, evaluator::Checklist};

/// An ordinal scale with up to this many steps is sent to the provider as a list of allowed values.
const LISTED_STEPS: f64 = 101.0;
const MOST_CHOICES: usize = 50;
const CHOICE_BYTES: usize = 64;
const DESCRIPTION_BYTES: usize = 1000;
/// The answers to a pairwise question, each with the score that it gives the reply shown as A.
const WINNERS: [(&str, f64); 3] = [("A", 1.0), ("B", 0.0), ("tie", 0.5)];

/// What a judge must reply with, beside its reason.
#[derive(Debug)]
pub(crate) enum Form {
    Score(Scale),
    /// One of a categorical rubric's choices, in the reply's field `label`.
    Choice(Choices),
    /// The better of two replies, or a tie.
    Winner,
    Items(Checklist),
    /// A list of [`DraftedKind`]s, from which `juror discover` makes a categorical rubric.
    Kinds,
}

/// One category in the list that a judge drafts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DraftedKind {
    pub name: String,
    pub description: String,
}

/// The choices of a categorical rubric, in the order in which its file lists them under `labels`.
/// Rubric digests hash their JSON, which is a list of pairs.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Choices(Vec<(String, Meaning)>);

/// What a rubric's file gives for one label.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Meaning {
    Score(Score),
    Description(String),
}

impl Meaning {
    fn read(name: &str, written: &Value) -> Result<Self, String> {
        match (written.as_f64(), written.as_str().map(str::trim)) {
            (Some(score), _) => Ok(Self::Score(Score(score))),
            (_, Some(text)) if text.parse::<f64>().is_ok() => {
                Err(format!("`{name}` needs a number as its score; remove the quotes"))
            }
            (_, Some(text)) if (1..=DESCRIPTION_BYTES).contains(&text.len()) => {
                Ok(Self::Description(text.to_owned()))
            }
            _ => Err(format!(
                "`{name}` needs a number as its score, or a description of up to {DESCRIPTION_BYTES} bytes"
            )),
        }
    }
}

impl Choices {
    pub(crate) fn new(written: &Map<String, Value>) -> Result<Self, String> {
        if !(2..=MOST_CHOICES).contains(&written.len()) {
            return Err(format!("give 2 to {MOST_CHOICES}, such as {{resolved: 1, abandoned: 0}}"));
        }
        let mut choices = Self(Vec::new());
        for (name, meaning) in written {
            if name.trim() != name
                || !(1..=CHOICE_BYTES).contains(&name.len())
                || name.contains(char::is_control)
            {
                return Err(format!(
                    "a label is one line of 1 to {CHOICE_BYTES} bytes, with no space at its ends"
                ));
            }
            if let Some((twin, _)) = choices.find(name) {
                return Err(format!("`{twin}` and `{name}` differ only in case"));
            }
            let meaning = Meaning::read(name, meaning)?;
            if let Some((first, _)) = choices.0.first()
                && choices.has_scores() != matches!(meaning, Meaning::Score(_))
            {
                return Err(format!(
                    "`{first}` and `{name}` differ; give each label a number as its score, or each a description"
                ));
            }
            choices.0.push((name.clone(), meaning));
        }
        Ok(choices)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Score)> {
        self.0.iter().map(|(name, meaning)| match meaning {
            Meaning::Score(score) => (name.as_str(), *score),
            Meaning::Description(_) => (name.as_str(), Score(0.0)),
        })
    }

    pub(crate) fn has_scores(&self) -> bool {
        matches!(self.0.first(), Some((_, Meaning::Score(_))))
    }

    pub(crate) fn description_of(&self, label: &str) -> Option<&str> {
        match &self.0.iter().find(|(name, _)| name == label)?.1 {
            Meaning::Description(text) => Some(text),
            Meaning::Score(_) => None,
        }
    }

    /// Returns the range of the rubric's scale. It is 0 to 1, unless a choice's score lies outside
    /// that range.
    pub(crate) fn range(&self) -> [Score; 2] {
        let scores = || self.iter().map(|(_, score)| score.0);
        let least = scores().fold(f64::MAX, f64::min);
        let most = scores().fold(f64::MIN, f64::max);
        let is_unit = least >= 0.0 && most <= 1.0;
        if is_unit || least == most { [least.min(0.0), most.max(1.0)] } else { [least, most] }
            .map(Score)
    }

    /// Finds a choice by its name, ignoring case.
    fn find(&self, written: &str) -> Option<(&str, Score)> {
        self.iter().find(|(name, _)| name.to_lowercase() == written.to_lowercase())
    }
}

impl Form {
    /// Returns the name of the field that holds the verdict, and how many times a reply has that
    /// field.
    pub(super) fn deciding_field(&self) -> (&'static str, usize) {
        match self {
            Self::Score(_) => ("score", 1),
            Self::Choice(_) => ("label", 1),
            Self::Winner => ("winner", 1),
            Self::Kinds => ("kinds", 1),
            Self::Items(checklist) => ("score", checklist.scales().count()),
        }
    }

    /// Lists the labels with their descriptions for the judge, or nothing if they have none.
    pub(super) fn descriptions(&self) -> String {
        let Self::Choice(choices) = self else { return String::new() };
        let line = |(name, _)| Some(format!("- {name}: {}\n", choices.description_of(name)?));
        let lines: Option<String> = choices.iter().map(line).collect();
        lines.map(|lines| format!("The labels:\n{lines}\n")).unwrap_or_default()
    }

    /// Returns the schema against which replies are validated.
    pub(super) fn to_check(&self) -> Value {
        self.schema(
            &|scale| json!({"type": score_type(scale), "minimum": scale.min, "maximum": scale.max}),
        )
    }

    pub(super) fn for_provider(&self, accepts_bounds: bool) -> Value {
        self.schema(&|scale| {
            let Scale { category, min, max } = *scale;
            let mut score = json!({"type": score_type(scale)});
            if category != Category::Continuous && max.0 - min.0 < LISTED_STEPS {
                score["enum"] = (min.0 as i64..=max.0 as i64).collect();
            } else if accepts_bounds {
                score["minimum"] = json!(min);
                score["maximum"] = json!(max);
            }
            score
        })
    }

    /// Builds the reply's schema. `score` gives the schema of a score on a scale.
    fn schema(&self, score: &dyn Fn(&Scale) -> Value) -> Value {
        let with_reason = |field: &str, value| {
            object([("reason".to_owned(), json!({"type": "string"})), (field.to_owned(), value)])
        };
        let one_of = |names: Vec<&str>| json!({"type": "string", "enum": names});
        match self {
            Self::Score(scale) => with_reason("score", score(scale)),
            Self::Choice(choices) => {
                with_reason("label", one_of(choices.iter().map(|it| it.0).collect()))
            }
            Self::Winner => with_reason("winner", one_of(WINNERS.map(|it| it.0).into())),
            Self::Kinds => {
                let text = |name: &str| (name.to_owned(), json!({"type": "string"}));
                let kind = object([text("name"), text("description")]);
                with_reason("kinds", json!({"type": "array", "items": kind}))
            }
            Self::Items(checklist) => {
                let items = (1_u32..).zip(checklist.scales());
                with_reason(
                    "items",
                    object(items.map(|(number, scale)| {
                        (number.to_string(), with_reason("score", score(&scale)))
                    })),
                )
            }
        }
    }

    /// Corrects the case of the reply's choice, since some providers' structured output does not
    /// preserve it.
    pub(super) fn restore_case(&self, reply: &mut Value) {
        let Some(value) = reply.get_mut(self.deciding_field().0) else { return };
        if let Some((name, _)) = value.as_str().and_then(|written| self.choice(written)) {
            *value = name.into();
        }
    }

    fn choice(&self, written: &str) -> Option<(&str, Score)> {
        match self {
            Self::Choice(choices) => choices.find(written),
            Self::Winner => WINNERS
                .iter()
                .find(|it| it.0.eq_ignore_ascii_case(written))
                .map(|it| (it.0, Score(it.1))),
            Self::Score(_) | Self::Items(_) | Self::Kinds => None,
        }
    }

    /// Reads the answer from a reply that matches the schema. It parses the text again, because
    /// parsing into a `Value` would hide a repeated key.
    pub(super) fn answer(&self, text: &str) -> Result<Answer, String> {
        #[derive(Deserialize)]
        struct Choice {
            reason: String,
            #[serde(alias = "winner")]
            label: String,
        }
        #[derive(Deserialize)]
        struct Items {
            items: BTreeMap<u32, Verdict>,
        }
        let unreadable = |error: serde_json::Error| error.to_string();
        match self {
            Self::Score(_) => Ok(serde_json::from_str::<Verdict>(text).map_err(unreadable)?.into()),
            Self::Choice(_) | Self::Winner => {
                let Choice { reason, label } = serde_json::from_str(text).map_err(unreadable)?;
                let (label, score) = self.choice(&label).ok_or("its choice is not listed")?;
                let label = matches!(self, Self::Choice(_)).then(|| label.to_owned());
                Ok(Answer { score, reason, label, confidence: None, model: None })
            }
            Self::Kinds => {
                let reply: Value = serde_json::from_str(text).map_err(unreadable)?;
                Ok(Verdict { score: Score(1.0), reason: reply["kinds"].to_string() }.into())
            }
            Self::Items(checklist) => {
                let Items { items } = serde_json::from_str(text).map_err(unreadable)?;
                if confidence::values(text, "score").len() != items.len() {
                    return Err("it has an item twice".to_owned());
                }
                Ok(checklist.conclude(items.values().map(|it| (it.score, &*it.reason))).into())
            }
        }
    }
}

/// Writes the end of the judge's instruction, which describes the field beside `reason`.
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Score(scale) => write!(f, "\"score\", {scale}"),
            Self::Choice(choices) => {
                let names: Vec<_> = choices.iter().map(|(name, _)| json!(name).to_string()).collect();
                write!(f, "\"label\", one of {}", names.join(", "))
            }
            Self::Winner => f.write_str("\"winner\", which is \"A\" if the first is better, \"B\" if the second is, or \"tie\""),
            Self::Kinds => f.write_str(
                "\"kinds\", a list of objects that each have a \"name\" and a \"description\"",
            ),
            Self::Items(_) => f.write_str(
                "\"items\", an object that has each requirement's number as a key, with its own \"reason\" and \"score\"",
            ),
        }
    }
}

/// Builds the schema of an object that has exactly these properties.
fn object(properties: impl IntoIterator<Item = (String, Value)>) -> Value {
    let properties = Map::from_iter(properties);
    let required: Vec<_> = properties.keys().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn score_type(scale: &Scale) -> &'static str {
    if scale.category == Category::Continuous { "number" } else { "integer" }
}
