//! The `json-schema` evaluator: is the raw output JSON, and does it match the schema?

mod compile;
mod metered;
mod patterns;
#[cfg(test)]
mod tests;
mod violations;
mod work;

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

pub(crate) use self::violations::describe_violation;
use super::pass_or_fail;
use crate::{Verdict, job::as_text, limits::JOB_VALUES, redact, size};

const NOT_JSON: &str = "Output is not valid JSON";
const MISMATCH: &str = "Output does not match the schema: ";
/// The schema keywords whose result depends on the content of a string, which redaction may have
/// changed.
const STRING_KEYWORDS: [&str; 9] = [
    "const",
    "enum",
    "format",
    "maxLength",
    "minLength",
    "pattern",
    "patternProperties",
    "propertyNames",
    "uniqueItems",
];

/// Scores `output` 1 if it is JSON that matches the schema, and 0 otherwise. An `Err` means that
/// the output could not be checked, which must never become a score.
pub(crate) fn json_schema(output: &Value, schema: Option<&Value>) -> Result<Verdict, String> {
    let schema = schema.ok_or("`json-schema` needs a `schema`, in the job or in the rubric")?;
    let schema = compile::compiled(schema)?;
    let instance = match output {
        Value::String(text) if size::has_more_values(text.as_bytes(), JOB_VALUES) => {
            return match serde_json::from_str::<IgnoredAny>(text) {
                Ok(_) => Err(format!(
                    "`output` is JSON, but past what can be checked: it has over {JOB_VALUES} values"
                )),
                Err(_) => Ok(pass_or_fail(false, NOT_JSON)),
            };
        }
        Value::String(text) => match serde_json::from_str(text) {
            Ok(parsed) => Cow::Owned(parsed),
            // Parsing into `IgnoredAny` checks the grammar but has no limit on depth or on the size
            // of numbers. If that succeeds, the output is JSON and the limit is ours.
            Err(error) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                return Err(format!("`output` is JSON, but past what can be checked: {error}"));
            }
            Err(_) => return Ok(pass_or_fail(false, NOT_JSON)),
        },
        parsed => Cow::Borrowed(parsed),
    };
    let violations = violations::list(&schema, &instance)?;
    Ok(if violations.is_empty() {
        pass_or_fail(true, "Output matches the schema")
    } else {
        pass_or_fail(false, format!("{MISMATCH}{}", violations.join("; ")))
    })
}

/// Returns an error if a redacted output fails only because of its placeholders. Such a failure
/// says nothing about the values that the placeholders replaced.
pub(crate) fn check_not_caused_by_redaction(
    verdict: &Verdict,
    output: &Value,
) -> Result<(), String> {
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let is_caused_by_redaction = match (verdict.reason.strip_prefix(MISMATCH), output.as_str()) {
        // Redaction inside JSON text leaves a string a string, so a violation of type there is the
        // output's own fault.
        (Some(violations), text) => violations.split("; ").all(|violation| {
            redact::has_placeholder(violation)
                && !(text.is_some() && violation.contains("is not of type"))
        }),
        (None, Some(text)) if verdict.reason == NOT_JSON => {
            text.contains('{') && is_json(&redact::with_numbers(text))
        }
        _ => false,
    };
    match is_caused_by_redaction {
        true => {
            Err("`output` cannot be checked: redaction replaced a value that the schema constrains"
                .to_owned())
        }
        false => Ok(()),
    }
}

/// Whether the verdict on a redacted output would be the same whatever its secrets were.
pub(crate) fn is_schema_verdict_certain(
    verdict: &Verdict,
    output: &Value,
    schema: Option<&Value>,
) -> bool {
    let text = as_text(output);
    let schema = schema.map(as_text).unwrap_or_default();
    if !redact::has_a_secret(&text) {
        return !redact::has_a_secret(&schema);
    }
    if verdict.reason == NOT_JSON {
        return serde_json::from_str::<IgnoredAny>(&redact::with_numbers(&text)).is_err();
    }
    let may_have_been_a_number = !output.is_string() && redact::has_a_card(&text);
    !may_have_been_a_number
        && !STRING_KEYWORDS.iter().any(|it| schema.contains(&format!("\"{it}\"")))
}

/// Checks that a schema is usable, so that a bad schema is reported when its file is read.
pub fn check_schema(schema: &Value) -> Result<(), String> {
    compile::compiled(schema).map(drop)
}
