//! What a judge replies with beside its reason: a score, a label, a winner, or a checklist's items.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Answer, Verdict, confidence};
use crate::{Category, Scale, Score, evaluator::Checklist};

/// Ordinal scales up to this many steps are sent to the judge as a list of values.
const LISTED_STEPS: f64 = 101.0;
const MOST_LABELS: usize = 50;
const LABEL_BYTES: usize = 64;
/// Each with the score of the reply that is shown first.
const WINNERS: [(&str, f64); 3] = [("A", 1.0), ("B", 0.0), ("tie", 0.5)];

#[derive(Debug)]
pub(crate) enum Form {
    Score(Scale),
    Label(Labels),
    Winner,
    Items(Checklist),
}

/// A categorical rubric's labels in the file's order, each with its score.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Labels(Vec<(String, Score)>);

impl Labels {
    pub(crate) fn new(written: &Map<String, Value>) -> Result<Self, String> {
        if !(2..=MOST_LABELS).contains(&written.len()) {
            return Err(format!("give 2 to {MOST_LABELS}, such as {{resolved: 1, abandoned: 0}}"));
        }
        let mut labels = Self(Vec::new());
        for (name, score) in written {
            if name.trim() != name
                || !(1..=LABEL_BYTES).contains(&name.len())
                || name.contains(char::is_control)
            {
                return Err(format!(
                    "a label is one line of 1 to {LABEL_BYTES} bytes, with no space at its ends"
                ));
            }
            if let Some((twin, _)) = labels.find(name) {
                return Err(format!("`{twin}` and `{name}` differ only in case"));
            }
            let score =
                score.as_f64().ok_or_else(|| format!("`{name}` needs a number as its score"))?;
            labels.0.push((name.clone(), Score(score)));
        }
        Ok(labels)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Score)> {
        self.0.iter().map(|(name, score)| (name.as_str(), *score))
    }

    /// From 0 to 1, unless a label's score is outside that.
    pub(crate) fn range(&self) -> [Score; 2] {
        let scores = || self.iter().map(|(_, score)| score.0);
        let (least, most) = (scores().fold(f64::MAX, f64::min), scores().fold(f64::MIN, f64::max));
        let is_unit = least >= 0.0 && most <= 1.0;
        if is_unit || least == most { [least.min(0.0), most.max(1.0)] } else { [least, most] }
            .map(Score)
    }

    fn find(&self, written: &str) -> Option<(&str, Score)> {
        self.iter().find(|(name, _)| name.to_lowercase() == written.to_lowercase())
    }
}

impl Form {
    /// The field that holds a verdict, and how often a reply has it.
    pub(super) fn deciding_field(&self) -> (&'static str, usize) {
        match self {
            Self::Score(_) => ("score", 1),
            Self::Label(_) => ("label", 1),
            Self::Winner => ("winner", 1),
            Self::Items(checklist) => ("score", checklist.scales().count()),
        }
    }

    /// The schema that replies are held to.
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

    fn schema(&self, score: &dyn Fn(&Scale) -> Value) -> Value {
        let with_reason = |field: &str, value| {
            object([("reason".to_owned(), json!({"type": "string"})), (field.to_owned(), value)])
        };
        let one_of = |names: Vec<&str>| json!({"type": "string", "enum": names});
        match self {
            Self::Score(scale) => with_reason("score", score(scale)),
            Self::Label(labels) => {
                with_reason("label", one_of(labels.iter().map(|it| it.0).collect()))
            }
            Self::Winner => with_reason("winner", one_of(WINNERS.map(|it| it.0).into())),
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

    /// Some providers' structured output lets the case of a listed value drift.
    pub(super) fn restore_case(&self, reply: &mut Value) {
        let Some(value) = reply.get_mut(self.deciding_field().0) else { return };
        if let Some((name, _)) = value.as_str().and_then(|written| self.choice(written)) {
            *value = name.into();
        }
    }

    fn choice(&self, written: &str) -> Option<(&str, Score)> {
        match self {
            Self::Label(labels) => labels.find(written),
            Self::Winner => WINNERS
                .iter()
                .find(|it| it.0.eq_ignore_ascii_case(written))
                .map(|it| (it.0, Score(it.1))),
            Self::Score(_) | Self::Items(_) => None,
        }
    }

    /// Reads a reply that fits the schema. It reads the text, since a `Value` hides a repeated key.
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
            Self::Label(_) | Self::Winner => {
                let Choice { reason, label } = serde_json::from_str(text).map_err(unreadable)?;
                let (label, score) = self.choice(&label).ok_or("its choice is not listed")?;
                let label = matches!(self, Self::Label(_)).then(|| label.to_owned());
                Ok(Answer { score, reason, label, confidence: None, model: None })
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

/// The end of the judge's instruction.
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Score(scale) => write!(f, "\"score\", {scale}"),
            Self::Label(labels) => {
                let names: Vec<_> = labels.iter().map(|(name, _)| json!(name).to_string()).collect();
                write!(f, "\"label\", one of {}", names.join(", "))
            }
            Self::Winner => f.write_str("\"winner\", which is \"A\" if the first is better, \"B\" if the second is, or \"tie\""),
            Self::Items(_) => f.write_str(
                "\"items\", an object that has each requirement's number as a key, with its own \"reason\" and \"score\"",
            ),
        }
    }
}

fn object(properties: impl IntoIterator<Item = (String, Value)>) -> Value {
    let properties = Map::from_iter(properties);
    let required: Vec<_> = properties.keys().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn score_type(scale: &Scale) -> &'static str {
    if scale.category == Category::Continuous { "number" } else { "integer" }
}
