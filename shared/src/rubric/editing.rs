//! Changes a few keys of a rubric, and leaves the rest of its text as its author wrote it.

use serde_json::{Map, Value, json};

use super::{Rubric, RubricError, Setting};

impl Rubric {
    /// Applies a tuned jury to this rubric, whose file has the text `source`. Returns the new
    /// rubric and its text. The `audit` key, and the certified `agreement`, are kept only if the setting escalates.
    pub fn with_setting(
        &self,
        source: &str,
        setting: &Setting,
        agreement: f64,
    ) -> Result<(Self, String), RubricError> {
        let is_alone = setting.jury.len() == 1 && setting.escalate_to.is_none();
        self.with_keys(
            source,
            &[
                ("judge", json!(setting.jury.first().filter(|_| is_alone))),
                ("jury", json!(Some(&setting.jury).filter(|_| !is_alone))),
                ("escalate_to", json!(setting.escalate_to)),
                ("min_confidence", json!(setting.min_confidence)),
                ("certified_agreement", json!(setting.escalate_to.as_ref().map(|_| agreement))),
                ("audit", json!(self.file.audit.filter(|_| setting.escalate_to.is_some()))),
            ],
        )
    }

    /// Replaces the system template of this rubric, whose file has the text `source`. Returns the
    /// new rubric and its text.
    pub fn with_system(&self, source: &str, system: &str) -> Result<(Self, String), RubricError> {
        self.with_keys(source, &[("system", json!(format!("{}\n", system.trim_end())))])
    }

    /// Returns the `system` and `prompt` templates, in that order. A missing template is empty.
    pub fn templates(&self) -> [&str; 2] {
        [&self.file.system, &self.file.prompt].map(|text| text.as_deref().unwrap_or_default())
    }

    /// Sets top-level keys, where a null value removes its key. Returns the new rubric and its
    /// text.
    fn with_keys(
        &self,
        source: &str,
        keys: &[(&str, Value)],
    ) -> Result<(Self, String), RubricError> {
        let mut fields: Map<_, _> = serde_json::from_str(&self.to_json()).expect("it is an object");
        fields.extend(keys.iter().map(|(key, value)| ((*key).to_owned(), value.clone())));
        fields.retain(|_, value| !value.is_null());
        let wanted = Self::from_json(&json!(fields).to_string())?;

        // Edit the text by lines, to keep comments and layout: drop the old keys with their
        // indented values, and append the new keys.
        let mut text = String::new();
        let mut is_replaced = false;
        for line in source.lines() {
            if !line.starts_with([' ', '-']) && !line.is_empty() {
                let key = line.split_once(':').map(|(key, _)| key.trim());
                is_replaced = keys.iter().any(|(replaced, _)| key == Some(replaced));
            }
            text.extend([line, "\n"].into_iter().filter(|_| !is_replaced));
        }
        let set = keys.iter().filter(|(_, value)| !value.is_null());
        text.extend(set.map(
            |(key, value)| match value.as_str().filter(|text| text.ends_with('\n')) {
                Some(block) => {
                    format!("{key}: |\n{}", String::from_iter(block.lines().map(indented)))
                }
                None => format!("{key}: {value}\n"),
            },
        ));
        // Some layouts, such as JSON, cannot be edited by lines. Those are written out afresh.
        if !Self::from_yaml(&text).is_ok_and(|edited| edited.to_json() == wanted.to_json()) {
            fields.shift_remove("declines_audits");
            text = serde_saphyr::to_string(&fields).map_err(|it| RubricError(it.to_string()))?;
        }
        Ok((wanted, text))
    }
}

fn indented(line: &str) -> String {
    format!("{}{line}\n", if line.is_empty() { "" } else { "  " })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_keys_take_the_place_of_the_old_however_those_are_written() {
        let keys = [("jury", json!(["mini"])), ("escalate_to", Value::Null)];
        let commented = "# Ours\nname: a\njury:\n- one\n- two\n\n# Why\ncategory: binary\nescalate_to: big\nprompt: |\n  jury: {{ output }}\n";
        let (_, text) = Rubric::from_yaml(commented).unwrap().with_keys(commented, &keys).unwrap();
        assert_eq!(
            text,
            "# Ours\nname: a\n# Why\ncategory: binary\nprompt: |\n  jury: {{ output }}\njury: [\"mini\"]\n"
        );
        for source in [
            r#"{"name": "a", "jury": ["one"], "category": "binary", "prompt": "{{ output }}"}"#,
            "name: a\ncategory: binary\nprompt: |\n  {{ output }}",
        ] {
            let (wanted, text) =
                Rubric::from_yaml(source).unwrap().with_keys(source, &keys).unwrap();
            assert_eq!(Rubric::from_yaml(&text).unwrap().digest(), wanted.digest());
            assert_eq!(wanted.jury().unwrap().jurors, ["mini"]);
        }
    }
}
