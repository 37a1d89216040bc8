//! The `json-schema` evaluator: is the raw output JSON, and does it match the schema?

mod compile;
#[cfg(test)]
mod tests;
mod violations;

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

pub(crate) use self::violations::describe_violation;
use super::pass_or_fail;
use crate::Verdict;

/// Scores `output`. An `Err` means that it could not be checked, which is never a score.
pub(crate) fn json_schema(output: &Value, schema: Option<&Value>) -> Result<Verdict, String> {
    let schema = schema.ok_or("`json-schema` needs a `schema`, in the job or in the rubric")?;
    let validator = compile::validator(schema)?;
    let instance = match output {
        Value::String(text) => match serde_json::from_str(text) {
            Ok(parsed) => Cow::Owned(parsed),
            // Skipping over a value checks its grammar and has no limits.
            Err(error) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                return Err(format!("`output` is JSON, but past what can be checked: {error}"));
            }
            Err(_) => return Ok(pass_or_fail(false, "Output is not valid JSON")),
        },
        parsed => Cow::Borrowed(parsed),
    };
    let violations = violations::list(&validator, &instance)?;
    Ok(if violations.is_empty() {
        pass_or_fail(true, "Output matches the schema")
    } else {
        pass_or_fail(false, format!("Output does not match the schema: {}", violations.join("; ")))
    })
}

pub(crate) fn check_schema(schema: &Value) -> Result<(), String> {
    compile::validator(schema).map(drop)
}
