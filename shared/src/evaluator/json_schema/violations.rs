//! Says where and how a value breaks its schema, within a bound on the work.

use jsonschema::{Keyword, ValidationError, error::ValidationErrorKind as Kind};
use serde_json::{Map, Value};

use super::{
    compile::Compiled,
    metered::{Instance, Metered},
    work::{self, Stopped},
};
use crate::limits::clip;

/// A reason lists at most this many violations, and gives a count of the rest.
const LISTED: usize = 1000;
/// The longest string that a violation quotes.
const QUOTED_BYTES: usize = 80;
/// What a violation calls a string that is too long to quote.
const LONG_TEXT: &str = "the text";

/// A custom keyword that always passes, and counts how many unions the validator visits.
///
/// Deciding whether a value is valid is quick. Listing its violations tries every branch of every
/// union, which under a recursive schema takes time exponential in the value's depth.
pub(super) struct Step;

impl Step {
    pub(super) const KEYWORD: &str = "x-juror-step";

    /// Adds the keyword to a schema that has a union.
    pub(super) fn add_to(keywords: &mut Map<String, Value>) {
        if ["anyOf", "oneOf", "allOf"].iter().any(|union| keywords.contains_key(*union)) {
            keywords.insert(Self::KEYWORD.to_owned(), true.into());
        }
    }
}

impl<'i> Keyword<'i, Metered> for Step {
    fn validate(&self, _: Instance<'i>) -> Result<(), ValidationError<'i>> {
        work::visit_union();
        Ok(())
    }

    fn is_valid(&self, _: Instance<'i>) -> bool {
        work::spend(1);
        true
    }
}

/// Lists a value's violations, of which a valid value has none. An `Err` means that the check hit a
/// limit before it could tell whether the value is valid.
pub(super) fn list(schema: &Compiled, value: &Value) -> Result<Vec<String>, String> {
    let validator = &schema.validator;
    let instance = Instance::root(value);
    work::begin(schema.costs.clone());
    let listed =
        work::run(|| (describe_all(validator.iter_errors(instance)), work::is_cut_short()));
    let unlisted = match listed {
        Ok((listed, false)) => return listed,
        Ok((Ok(listed), true)) if !listed.is_empty() => return Ok(listed),
        Ok(_) | Err(Stopped::Violations) => "its violations are too many to say where",
        Err(Stopped::Unions) => "its `anyOf` or `oneOf` alternatives are too many to say where",
        Err(Stopped::Unchecked(why)) => return Err(why),
    };
    // Listing was too much work. Fall back on the quicker question of whether the value is valid.
    match work::run(|| validator.is_valid(instance)) {
        Ok(true) => Ok(Vec::new()),
        Err(Stopped::Unchecked(why)) => Err(why),
        _ => Ok(vec![unlisted.to_owned()]),
    }
}

/// Describes the first `LISTED` violations, and says how many more there are.
fn describe_all<'a>(
    errors: impl Iterator<Item = ValidationError<'a>>,
) -> Result<Vec<String>, String> {
    let mut listed = Vec::new();
    let mut unlisted = 0;
    let is_cut_short = work::is_cut_short();
    for error in errors {
        if let Kind::BacktrackLimitExceeded { .. } = error.kind() {
            let location = error.schema_path();
            return Err(format!(
                "the `schema` pattern at {location} takes too long on this output"
            ));
        }
        for cause in causes(&error) {
            if is_cut_short && work::is_past_the_cut(cause.instance()) {
                continue;
            }
            if listed.len() < LISTED {
                listed.push(describe_violation(cause));
            } else {
                unlisted += 1;
            }
        }
    }
    listed.extend(match (unlisted, is_cut_short) {
        (0, true) if !listed.is_empty() => Some("and more".to_owned()),
        (0, _) => None,
        (_, true) => Some(format!("and at least {unlisted} more")),
        (_, false) => Some(format!("and {unlisted} more")),
    });
    Ok(listed)
}

/// Returns the violations that best explain `error`. If only one branch of a union accepts the
/// value's type, as with an optional field, then that branch's violations are the real cause.
fn causes<'a>(error: &'a ValidationError<'a>) -> Vec<&'a ValidationError<'a>> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return vec![error];
    };
    let wrong_type = |inner: &ValidationError<'_>| {
        matches!(inner.kind(), Kind::Type { .. }) && inner.instance_path() == error.instance_path()
    };
    let mut fitting = context.iter().filter(|branch| !branch.iter().any(wrong_type));
    match (fitting.next(), fitting.next()) {
        (Some(only), None) if !only.is_empty() => only.iter().flat_map(causes).collect(),
        _ => vec![error],
    }
}

/// Describes a violation, starting with its JSON Pointer. The offending value is quoted only if it
/// is short.
pub(crate) fn describe_violation(error: &ValidationError<'_>) -> String {
    let message = match error.instance().as_ref() {
        Value::Array(_) => error.masked_with("the array").to_string(),
        Value::Object(_) => error.masked_with("the object").to_string(),
        Value::String(text) if text.len() > QUOTED_BYTES => {
            error.masked_with(LONG_TEXT).to_string()
        }
        _ => error.to_string(),
    };
    let path = error.instance_path().as_str();
    format!("{}: {}", clip(if path.is_empty() { "/" } else { path }, 500), clip(&message, 500))
}

/// Quotes text for a violation's message, in the same way as [`describe_violation`].
pub(super) fn quote(text: &str) -> String {
    if text.len() > QUOTED_BYTES { LONG_TEXT.to_owned() } else { Value::from(text).to_string() }
}
