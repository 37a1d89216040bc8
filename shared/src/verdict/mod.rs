//! The verdict, and the check that stands between a judge's reply and a score.

mod confidence;
mod form;

use jsonschema::Validator;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::form::{Form, Labels};
use crate::{Scale, Score, evaluator::describe_violation};

/// What models put round their reasoning, where the server leaves that in the reply.
const REASONING_TAGS: [(&str, &str); 5] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
];

/// Every judge's system message has this, by which Juror knows its own calls in traffic.
pub(crate) const INSTRUCTION: &str = "Reply with one JSON object and nothing else. It has exactly two fields: \"reason\", a brief explanation";

/// A score and why it was given. A rubric also holds the score to its category and scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    pub score: Score,
    pub reason: String,
}

/// A verdict, with all else that one reply gives. The cache keeps it, and one with nothing else is
/// written as a plain [`Verdict`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    pub score: Score,
    pub reason: String,
    /// A categorical rubric's label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The probability that the model gave its verdict, if it was asked for that and said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// The model that the reply names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

impl From<Verdict> for Answer {
    fn from(Verdict { score, reason }: Verdict) -> Self {
        Self { score, reason, label: None, confidence: None, model: None }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidVerdict(String);

/// The verdict's JSON Schema, narrowed to one rubric's scale or labels.
#[derive(Debug)]
pub struct VerdictSchema {
    form: Form,
    validator: Validator,
}

impl VerdictSchema {
    pub(crate) fn new(scale: Scale) -> Self {
        Self::of(Form::Score(scale))
    }

    pub(crate) fn of(form: Form) -> Self {
        let validator =
            jsonschema::validator_for(&form.to_check()).expect("a form makes a valid schema");
        Self { form, validator }
    }

    /// As [`Self::read_answer`], without the label.
    pub fn read(&self, reply: &str) -> Result<(Verdict, bool), InvalidVerdict> {
        let (Answer { score, reason, .. }, fenced) = self.read_answer(reply)?;
        Ok((Verdict { score, reason }, fenced))
    }

    /// Reads a judge's reply, and says whether it came in a code fence. Reasoning in tags may come
    /// first, a string may lack its escapes, and a label's case may differ. Nothing else is repaired.
    pub fn read_answer(&self, reply: &str) -> Result<(Answer, bool), InvalidVerdict> {
        let reply = reply.trim();
        // A chat template may have written the opening tag, so that the reply has only the other.
        let opened = REASONING_TAGS.iter().find(|(open, _)| reply.starts_with(open));
        let closed = || REASONING_TAGS.iter().find(|(_, close)| reply.contains(close));
        let tags = opened.or_else(|| closed().filter(|_| !reply.starts_with(['{', '`'])));
        let Some((open, close)) = tags else { return self.read_json(reply) };
        let (Some((_, after_first)), Some((_, after_last))) =
            (reply.split_once(close), reply.rsplit_once(close))
        else {
            return Err(InvalidVerdict(format!("the reply opens `{open}` and never closes it")));
        };
        // Either the reasoning or the verdict's reason may quote the tag.
        self.read_json(after_first.trim()).or_else(|_| self.read_json(after_last.trim()))
    }

    fn read_json(&self, reply: &str) -> Result<(Answer, bool), InvalidVerdict> {
        if reply.is_empty() {
            return Err(InvalidVerdict("the reply is empty".to_owned()));
        }
        let inside = unfence(reply);
        let text = &escape_strings(inside.unwrap_or(reply));
        let mut value: Value = serde_json::from_str(text)
            .map_err(|error| InvalidVerdict(format!("the reply is not JSON: {error}")))?;
        self.form.restore_case(&mut value);
        let violations: Vec<_> =
            self.validator.iter_errors(&value).map(|error| describe_violation(&error)).collect();
        if !violations.is_empty() {
            return Err(InvalidVerdict(format!("not a valid verdict: {}", violations.join("; "))));
        }
        let answer = self
            .form
            .answer(text)
            .map_err(|why| InvalidVerdict(format!("not a valid verdict: {why}")))?;
        Ok((answer, inside.is_some()))
    }

    /// How likely the model found its verdict, from each token of its reply with its log-probability.
    /// Of several verdicts in one reply, it is the least.
    pub fn confidence(&self, tokens: &[(&str, f64)]) -> Option<f64> {
        let (field, count) = self.form.deciding_field();
        confidence::of_values(tokens, field, count)
    }

    /// Tells the judge what to reply with. Servers without structured output have only this.
    pub(crate) fn instruction(&self) -> String {
        format!("{INSTRUCTION} of one or two sentences, and {}.", self.form)
    }

    /// The schema for a provider's structured output, in the keywords that all of them accept.
    /// Models write fields in schema order, and `reason` is first so that the score follows from it.
    pub fn for_provider(&self, accepts_bounds: bool) -> Value {
        self.form.for_provider(accepts_bounds)
    }
}

/// The inside of one Markdown code fence that spans the whole of `text`.
fn unfence(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("```")?.strip_suffix("```")?;
    Some(inside.trim_start_matches(|c: char| c.is_ascii_alphabetic()))
}

/// Escapes what a model left bare inside strings: line breaks, and backslashes as in `\(a^2\)`.
/// Every quote keeps its meaning, so no field can change but in its text. Valid JSON is unchanged.
fn escape_strings(json: &str) -> String {
    let (mut escaped, mut in_string) = (String::with_capacity(json.len()), false);
    let mut characters = json.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' if in_string => {
                let is_escape = match characters.as_str().as_bytes() {
                    [b'u', rest @ ..] => {
                        rest.get(..4).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
                    }
                    rest => rest.first().is_some_and(|next| br#""\/bfnrt"#.contains(next)),
                };
                escaped.push('\\');
                escaped.extend(if is_escape { characters.next() } else { Some('\\') });
            }
            '\0'..' ' if in_string => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => {
                in_string ^= character == '"';
                escaped.push(character);
            }
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Category;

    fn schema(category: Category, min: f64, max: f64) -> VerdictSchema {
        VerdictSchema::new(Scale::new(category, Some([Score(min), Score(max)])).unwrap())
    }

    #[test]
    fn a_provider_gets_a_list_of_scores_only_for_a_short_scale() {
        let listed = |min, max| {
            let schema = schema(Category::Ordinal, min, max).for_provider(true);
            schema["properties"]["score"]["enum"].as_array().map(Vec::len)
        };
        assert_eq!([listed(50.0, 150.0), listed(50.0, 151.0)], [Some(101), None]);
        assert!(schema(Category::Binary, 0.0, 1.0).instruction().starts_with(INSTRUCTION));
    }

    #[test]
    fn nothing_but_a_whole_valid_verdict_is_a_score() {
        let binary = schema(Category::Binary, 0.0, 1.0);
        for reply in [
            " ",
            "1",
            r#"[1, "fine"]"#,
            r#"{"score": 1}"#,
            r#"{"reason": "fine"}"#,
            r#"{"score": "1", "reason": "fine"}"#,
            r#"{"score": true, "reason": "fine"}"#,
            r#"{"score": null, "reason": "fine"}"#,
            r#"{"score": 2, "reason": "fine"}"#,
            r#"{"score": 0.5, "reason": "fine"}"#,
            r#"{"score": 1, "reason": null}"#,
            r#"{"score": 1, "reason": "fine", "confidence": 1}"#,
            r#"{"score": 0, "score": 1, "reason": "fine"}"#,
            r#"{"score": 1, "reason": "fi"#,
            r#"Sure! {"score": 1, "reason": "fine"}"#,
            "```json\n{\"score\": 1, \"reason\": \"fine\"}\n```\nAnything else?",
            "```\n```json\n{\"score\": 1, \"reason\": \"fine\"}\n```\n```",
        ] {
            assert!(binary.read(reply).is_err(), "{reply}");
        }
    }

    #[test]
    fn one_fence_is_accepted_and_reported() {
        let binary = schema(Category::Binary, 0.0, 1.0);
        let bare = r#"{"score": 0, "reason": "has ``` in it"}"#;
        let verdict = Verdict { score: Score(0.0), reason: "has ``` in it".to_owned() };
        assert_eq!(binary.read(bare).unwrap(), (verdict.clone(), false));
        for fenced in [format!("```json\n{bare}\n```\n"), format!("```{bare}```")] {
            assert_eq!(binary.read(&fenced).unwrap(), (verdict.clone(), true));
        }
    }

    #[test]
    fn the_verdict_is_what_follows_the_reasoning_and_never_a_draft() {
        let binary = schema(Category::Binary, 0.0, 1.0);
        let score = |reply: &str| {
            let reply = reply.replace("DRAFT", r#"{"score": 0, "reason": "No."}"#);
            let reply = reply.replace("FINAL", r#"{"score": 1, "reason": "Yes."}"#);
            binary.read(&reply).ok().map(|(verdict, _)| verdict.score.0)
        };
        for reply in [
            "<think>DRAFT</think>\n\nFINAL",
            "\n<think>\n\n</think>```json\nFINAL\n```",
            "Maybe DRAFT, but no.\n</think>\nFINAL",
            "<think>It says </think>DRAFT, which is a trick.</think>FINAL",
            r#"<think>Hm.</think>{"score": 1, "reason": "It has </think> in it."}"#,
            r#"{"score": 1, "reason": "It has </think> in it."}"#,
            "<reasoning>DRAFT</reasoning>FINAL",
            "[THINK]DRAFT[/THINK]FINAL",
        ] {
            assert_eq!(score(reply), Some(1.0), "{reply}");
        }
        for reply in [
            "<think>DRAFT",
            "<think>DRAFT</think>",
            "<think>It says </thinking>DRAFT",
            "<think>Hm.</think><think>DRAFT",
            "<think>Hm.</think>DRAFT FINAL",
            "<think>Hm.</think>So: FINAL",
            r#"{"score": 1, "reason": "It says </think>DRAFT"#,
        ] {
            assert_eq!(score(reply), None, "{reply}");
        }
    }

    #[test]
    fn a_reason_may_lack_its_escapes() {
        let binary = schema(Category::Binary, 0.0, 1.0);
        for (written, meant) in [
            ("One.\nTwo.\t", "One.\nTwo.\t"),
            (r"\(a^2\) in C:\users \u00e", r"\(a^2\) in C:\users \u00e"),
            (r#"\"a\" \\( \u00e9\n"#, "\"a\" \\( é\n"),
        ] {
            let reply = format!("{{\n\"reason\": \"{written}\",\n\"score\": 1}}");
            assert_eq!(binary.read(&reply).unwrap().0.reason, meant);
        }
        assert!(binary.read(r#"{"reason": "He said "yes".", "score": 1}"#).is_err());
    }

    #[test]
    fn the_score_is_held_to_the_scale() {
        let valid = |schema: &VerdictSchema, score: f64| {
            schema.read(&json!({"score": score, "reason": ""}).to_string()).is_ok()
        };
        let ordinal = schema(Category::Ordinal, 1.0, 5.0);
        assert_eq!([0.0, 1.0, 2.5, 5.0].map(|s| valid(&ordinal, s)), [false, true, false, true]);
        let continuous = schema(Category::Continuous, 0.0, 1.0);
        assert_eq!([-0.1, 0.25, 85.0].map(|s| valid(&continuous, s)), [false, true, false]);
    }

    #[test]
    fn bounds_go_only_to_providers_that_accept_them() {
        let score = |schema: VerdictSchema, bounds| {
            schema.for_provider(bounds)["properties"]["score"].clone()
        };
        assert_eq!(
            score(schema(Category::Ordinal, 1.0, 3.0), false),
            json!({"type": "integer", "enum": [1, 2, 3]})
        );
        assert_eq!(score(schema(Category::Continuous, 0.0, 1.0), false), json!({"type": "number"}));
        assert_eq!(score(schema(Category::Continuous, 0.0, 1.0), true)["maximum"], 1);
    }
}
