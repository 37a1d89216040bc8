//! Scores, and the scales that say which scores a rubric may give.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use strum::IntoStaticStr;

/// A number that a rubric gave. Higher is better.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Score(pub f64);

impl Serialize for Score {
    /// Writes a whole score as `1`, not `1.0`.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 {
            serializer.serialize_i64(self.0 as i64)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Category {
    /// 0 or 1.
    Binary,
    /// Whole numbers within the scale.
    Ordinal,
    /// Any number within the scale.
    Continuous,
}

impl Category {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The scores that a rubric may give: their kind and their range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub category: Category,
    pub min: Score,
    pub max: Score,
}

impl Scale {
    pub const BINARY: Self = Self { category: Category::Binary, ..Self::UNIT };
    /// Any number from 0 to 1.
    pub const UNIT: Self =
        Self { category: Category::Continuous, min: Score(0.0), max: Score(1.0) };

    /// Validates the `category` and `scale` of a rubric file. The range is 0 to 1 by default.
    pub(crate) fn new(category: Category, range: Option<[Score; 2]>) -> Result<Self, String> {
        if category == Category::Ordinal && range.is_none() {
            return Err("an ordinal rubric needs one, such as [1, 5]".to_owned());
        }
        let [min, max] = range.unwrap_or([Score(0.0), Score(1.0)]);
        let scale = Self { category, min, max };
        if !(-1e6 <= min.0 && min < max && max.0 <= 1e6) {
            Err("write [min, max], with min below max and both within a million of 0".to_owned())
        } else if category == Category::Binary && scale != Self::BINARY {
            Err("a binary rubric scores 0 or 1; for more steps use `category: ordinal`".to_owned())
        } else if !scale.allows(min) || !scale.allows(max) {
            Err("an ordinal scale runs between whole numbers".to_owned())
        } else {
            Ok(scale)
        }
    }

    /// Returns the distance from the lowest score to the highest.
    pub fn range(&self) -> f64 {
        self.max.0 - self.min.0
    }

    pub fn allows(&self, score: Score) -> bool {
        (self.min..=self.max).contains(&score)
            && (self.category == Category::Continuous || score.0.fract() == 0.0)
    }

    /// Whether two scores count as the same verdict. On a continuous scale they may differ by a
    /// tenth of the range, and on other scales they must be equal.
    pub fn agree(&self, a: Score, b: Score) -> bool {
        let tolerance =
            if self.category == Category::Continuous { self.range() / 10.0 } else { 0.0 };
        (a.0 - b.0).abs() <= tolerance + 1e-9
    }

    /// Whether a score counts as a failure, which it does at or below the middle of the scale.
    pub fn is_failure(&self, score: Score) -> bool {
        self.normalise(score).0 <= 0.5 + 1e-9
    }

    /// Maps a score onto 0..1.
    pub fn normalise(&self, score: Score) -> Score {
        Score((score.0 - self.min.0) / self.range())
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.category {
            Category::Binary => f.write_str("0 or 1"),
            Category::Ordinal => write!(f, "a whole number from {} to {}", self.min, self.max),
            Category::Continuous => write!(f, "a number from {} to {}", self.min, self.max),
        }
    }
}
