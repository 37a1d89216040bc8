//! Says where and how a value breaks its schema, within a bound on the work.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use jsonschema::{Keyword, ValidationError, Validator, error::ValidationErrorKind as Kind};
use serde_json::{Map, Value};

use crate::limits::clip;

/// Past this many violations, a reason counts the rest.
const LISTED: usize = 1000;
/// How many unions may be visited in order to list one value's violations.
const STEPS: u32 = 20_000;

thread_local! {
    static STEPS_LEFT: Cell<u32> = const { Cell::new(0) };
}

/// A keyword that always passes, and counts the unions that are visited.
///
/// Deciding validity is quick. Listing violations tries every branch of every union, which under a
/// recursive schema takes time exponential in the value's depth. The validator has no limit for
/// that and no way to stop, so this unwinds out of it.
pub(super) struct Step;

struct OutOfSteps;

impl Step {
    pub(super) const KEYWORD: &str = "x-juror-step";

    pub(super) fn add_to(keywords: &mut Map<String, Value>) {
        if ["anyOf", "oneOf", "allOf"].iter().any(|union| keywords.contains_key(*union)) {
            keywords.insert(Self::KEYWORD.to_owned(), true.into());
        }
    }
}

impl<'i> Keyword<'i> for Step {
    fn validate(&self, _: &'i Value) -> Result<(), ValidationError<'i>> {
        let left = STEPS_LEFT.get().checked_sub(1);
        STEPS_LEFT.set(left.unwrap_or_else(|| resume_unwind(Box::new(OutOfSteps))));
        Ok(())
    }

    fn is_valid(&self, _: &'i Value) -> bool {
        true
    }
}

/// Empty for a valid value. An `Err` means that its validity is not known.
pub(super) fn list(validator: &Validator, instance: &Value) -> Result<Vec<String>, String> {
    STEPS_LEFT.set(STEPS);
    let errors = match catch_unwind(AssertUnwindSafe(|| validator.iter_errors(instance))) {
        Ok(errors) => errors,
        Err(stopped) if stopped.is::<OutOfSteps>() => {
            let unlisted = "its `anyOf` or `oneOf` alternatives are too many to say where";
            return Ok((!validator.is_valid(instance))
                .then(|| unlisted.to_owned())
                .into_iter()
                .collect());
        }
        Err(panic) => resume_unwind(panic),
    };
    let (mut listed, mut unlisted) = (Vec::new(), 0);
    for error in errors {
        if let Kind::BacktrackLimitExceeded { .. } = error.kind() {
            let place = error.schema_path();
            return Err(format!("the `schema` pattern at {place} takes too long on this output"));
        }
        for cause in causes(&error) {
            if listed.len() < LISTED {
                listed.push(describe_violation(cause));
            } else {
                unlisted += 1;
            }
        }
    }
    listed.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
    Ok(listed)
}

/// If just one branch of a union is for the value's type, as with an optional field, that branch's
/// violations are the real ones.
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

/// A violation with its JSON Pointer. It quotes the offending value only if that is short.
pub(crate) fn describe_violation(error: &ValidationError<'_>) -> String {
    let message = match error.instance().as_ref() {
        Value::Array(_) => error.masked_with("the array").to_string(),
        Value::Object(_) => error.masked_with("the object").to_string(),
        Value::String(text) if text.len() > 80 => error.masked_with("the text").to_string(),
        _ => error.to_string(),
    };
    let path = error.instance_path().as_str();
    format!("{}: {}", clip(if path.is_empty() { "/" } else { path }, 500), clip(&message, 500))
}
