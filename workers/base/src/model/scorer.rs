//! A scorer is a judge model with its settings. Two models, or one model under two settings, do not
//! score alike, so their scores are never pooled.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Scorer {
    /// As the config names it. Null when no judge was involved.
    pub model: Option<String>,
    /// The models that the judge's replies name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reply_models: Vec<String>,
    /// The judge's settings that can change a verdict, such as `reasoning_effort=high`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge_settings: Option<String>,
}

impl fmt::Display for Scorer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.model.as_deref().unwrap_or_default())?;
        let other_names =
            self.reply_models.iter().filter(|name| Some(*name) != self.model.as_ref());
        let details = Vec::from_iter(other_names.chain(&self.judge_settings).map(String::as_str));
        if details.is_empty() { Ok(()) } else { write!(f, " ({})", details.join(", ")) }
    }
}
