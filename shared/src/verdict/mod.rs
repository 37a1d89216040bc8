//! Verdicts, and the validation that a judge's reply must pass before it becomes a score.

mod confidence;
mod form;
mod typed;

use jsonschema::Validator;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::form::{Choices, Form};
pub use self::{
    form::DraftedKind,
    typed::{Answers, ONLY_A_PROBABILITY, TypedQuestion},
};
use crate::{Scale, Score, evaluator::describe_violation};

/// The tags that models put around their reasoning, which some servers leave in the reply.
const REASONING_TAGS: [(&str, &str); 5] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
];

/// The start of the instruction in every judge's system message. Juror also uses it to recognise
/// its own calls in traffic.
pub const INSTRUCTION: &str = "Reply with one JSON object and nothing else. It has exactly two fields: \"reason\", a brief explanation";

/// A score and why it was given. A rubric also holds the score to its category and scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    pub score: Score,
    pub reason: String,
}

/// A verdict, with everything else that one reply gives. The cache stores it as JSON, and an answer
/// with no extra fields has the same JSON as a [`Verdict`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub score: Score,
    pub reason: String,
    /// What the judge of a categorical rubric chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The probability that the model gave its verdict, if log-probabilities were requested and
    /// returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// The model that the provider's reply names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

impl From<Verdict> for Answer {
    fn from(Verdict { score, reason }: Verdict) -> Self {
        Self { score, reason, label: None, confidence: None, model: None }
    }
}

/// Why a judge's reply is not a verdict.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidVerdict(String);

/// The JSON Schema that a judge's reply must match, for one rubric's scale or choices.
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

    /// Reads a judge's reply. Returns the answer, and whether it came inside a Markdown code fence.
    ///
    /// Besides the fence, three slips are forgiven: reasoning in tags before the JSON, missing
    /// escapes in a string, and the wrong case in a choice. Nothing else is repaired, since a guess
    /// could become a wrong score.
    pub fn read_answer(&self, reply: &str) -> Result<(Answer, bool), InvalidVerdict> {
        let reply = reply.trim();
        // The server's chat template may have written the opening tag, so that the reply has only
        // the closing tag.
        let opened = REASONING_TAGS.iter().find(|(open, _)| reply.starts_with(open));
        let closed = || REASONING_TAGS.iter().find(|(_, close)| reply.contains(close));
        let tags = opened.or_else(|| closed().filter(|_| !reply.starts_with(['{', '`'])));
        let Some((open, close)) = tags else { return self.read_json(reply) };
        let (Some((_, after_first)), Some((_, after_last))) =
            (reply.split_once(close), reply.rsplit_once(close))
        else {
            return Err(InvalidVerdict(format!("the reply opens `{open}` and never closes it")));
        };
        // Either the reasoning or the verdict's reason may quote the closing tag, so try after its
        // first occurrence and then after its last.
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

    /// Returns the probability that the model gave its verdict, from each token of the reply and
    /// its log-probability. If the reply has several verdicts, as for a checklist, the lowest
    /// probability is returned.
    pub fn confidence(&self, tokens: &[(&str, f64)]) -> Option<f64> {
        let (field, count) = self.form.deciding_field();
        confidence::of_values(tokens, field, count)
    }

    /// Returns the instruction that tells the judge how to reply. On a server without structured
    /// output, nothing else tells it.
    pub(crate) fn instruction(&self) -> String {
        let descriptions = self.form.descriptions();
        format!("{descriptions}{INSTRUCTION} of one or two sentences, and {}.", self.form)
    }

    /// Returns the schema for a provider's structured output. It uses only keywords that all
    /// providers accept, and `minimum` and `maximum` if `accepts_bounds` is set. Models write
    /// fields in the schema's order, so `reason` comes first and the score follows from it.
    pub fn for_provider(&self, accepts_bounds: bool) -> Value {
        self.form.for_provider(accepts_bounds)
    }
}

/// Returns the contents of a Markdown code fence, if one fence spans the whole of `text`.
fn unfence(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("```")?.strip_suffix("```")?;
    Some(inside.trim_start_matches(|c: char| c.is_ascii_alphabetic()))
}

/// Escapes what a model left bare inside JSON strings: control characters such as line breaks, and
/// backslashes as in `\(a^2\)`. Quotes keep their meaning, so the JSON's structure cannot change.
/// Valid JSON is unchanged.
fn escape_strings(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    let mut in_string = false;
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
            assert!(binary.read_answer(reply).is_err(), "{reply}");
        }
    }

    #[test]
    fn one_fence_is_accepted_and_reported() {
        let binary = schema(Category::Binary, 0.0, 1.0);
        let bare = r#"{"score": 0, "reason": "has ``` in it"}"#;
        let verdict =
            Answer::from(Verdict { score: Score(0.0), reason: "has ``` in it".to_owned() });
        assert_eq!(binary.read_answer(bare).unwrap(), (verdict.clone(), false));
        for fenced in [format!("```json\n{bare}\n```\n"), format!("```{bare}```")] {
            assert_eq!(binary.read_answer(&fenced).unwrap(), (verdict.clone(), true));
        }
    }

    #[test]
    fn the_verdict_is_what_follows_the_reasoning_and_never_a_draft() {
        let binary = schema(Category::Binary, 0.0, 1.0);
        let score = |reply: &str| {
            let reply = reply.replace("DRAFT", r#"{"score": 0, "reason": "No."}"#);
            let reply = reply.replace("FINAL", r#"{"score": 1, "reason": "Yes."}"#);
            binary.read_answer(&reply).ok().map(|(verdict, _)| verdict.score.0)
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
            assert_eq!(binary.read_answer(&reply).unwrap().0.reason, meant);
        }
        assert!(binary.read_answer(r#"{"reason": "He said "yes".", "score": 1}"#).is_err());
    }

    #[test]
    fn the_score_is_held_to_the_scale() {
        let valid = |schema: &VerdictSchema, score: f64| {
            schema.read_answer(&json!({"score": score, "reason": ""}).to_string()).is_ok()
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
