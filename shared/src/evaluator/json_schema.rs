//! The `json-schema` evaluator: is the raw output JSON, and does it match the schema?

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use jsonschema::{Draft, ValidationError, Validator, error::ValidationErrorKind};
use moka::sync::Cache;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::pass_or_fail;
use crate::{Digest, Hasher, Verdict, limits::clip};

/// Past this many violations, a reason counts the rest.
const LISTED_VIOLATIONS: usize = 1000;

/// Traffic repeats a few schemas, and compiling one costs far more than using it. The weight is
/// the size of the schema's text.
static COMPILED: LazyLock<Cache<Digest, (Arc<Validator>, u32)>> = LazyLock::new(|| {
    Cache::builder().max_capacity(1 << 20).weigher(|_, (_, bytes): &(_, u32)| *bytes).build()
});

/// Scores `output`. An `Err` means that it could not be checked, which is never a score.
pub(crate) fn json_schema(output: &Value, schema: Option<&Value>) -> Result<Verdict, String> {
    let schema = schema.ok_or("`json-schema` needs a `schema`, in the job or in the rubric")?;
    let validator = validator(schema)?;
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

    let (mut listed, mut unlisted) = (Vec::new(), 0);
    for error in validator.iter_errors(&instance) {
        if let ValidationErrorKind::BacktrackLimitExceeded { .. } = error.kind() {
            let place = error.schema_path();
            return Err(format!("the `schema` pattern at {place} takes too long on this output"));
        }
        if listed.len() < LISTED_VIOLATIONS {
            listed.push(describe_violation(&error));
        } else {
            unlisted += 1;
        }
    }
    if listed.is_empty() {
        return Ok(pass_or_fail(true, "Output matches the schema"));
    }
    listed.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
    Ok(pass_or_fail(false, format!("Output does not match the schema: {}", listed.join("; "))))
}

pub(crate) fn check_schema(schema: &Value) -> Result<(), String> {
    validator(schema).map(drop)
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

fn validator(schema: &Value) -> Result<Arc<Validator>, String> {
    let compiled = COMPILED.try_get_with(Hasher::new("schema").json(schema).finish(), || {
        let bytes = u32::try_from(schema.to_string().len()).unwrap_or(u32::MAX);
        compile(schema).map(|validator| (Arc::new(validator), bytes.max(256)))
    });
    compiled.map(|(validator, _)| validator).map_err(|why| format!("`schema` is not usable: {why}"))
}

fn compile(schema: &Value) -> Result<Validator, String> {
    let mut schema = match schema {
        Value::String(text) => serde_json::from_str(text)
            .map_err(|error| format!("it is text, and not JSON: {error}"))?,
        schema => schema.clone(),
    };
    let declared = schema.get("$schema").and_then(Value::as_str).map(str::to_owned);
    if declared.as_ref().is_none_or(|draft| draft.contains("draft-07")) {
        allow_nullable(&mut schema);
    }
    let options = || jsonschema::options().offline();
    let built = if declared.is_some() {
        options().build(&schema)
    } else {
        // Pydantic emits 2020-12. What older drafts spell differently, such as tuples under
        // `items`, is invalid there, so the newest draft that accepts the schema is the right one.
        let as_draft =
            |draft| options().with_draft(draft).should_validate_formats(false).build(&schema);
        as_draft(Draft::Draft202012).or_else(|newest| {
            as_draft(Draft::Draft7).or_else(|_| as_draft(Draft::Draft4)).map_err(|_| newest)
        })
    };
    built.map_err(|error| describe_violation(&error))
}

/// Rewrites `nullable: true`, which Ajv takes from OpenAPI, as the standard `null` type.
fn allow_nullable(schema: &mut Value) {
    if let Value::Array(schemas) = schema {
        return schemas.iter_mut().for_each(allow_nullable);
    }
    let Value::Object(keywords) = schema else { return };
    let nullable = keywords.get("nullable") == Some(&Value::Bool(true));
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("type", Value::Array(names)) if nullable && !names.contains(&"null".into()) => {
                names.push("null".into());
            }
            ("type", name @ Value::String(_)) if nullable && name != "null" => {
                *name = Value::Array(vec![name.take(), "null".into()]);
            }
            ("const" | "enum" | "default" | "examples", _) => {}
            (
                "properties" | "patternProperties" | "definitions" | "$defs",
                Value::Object(named),
            ) => {
                named.values_mut().for_each(allow_nullable);
            }
            (_, value) => allow_nullable(value),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(output: &str, schema: &Value) -> Result<Verdict, String> {
        json_schema(&output.into(), Some(schema))
    }

    fn score(output: &str, schema: &Value) -> f64 {
        check(output, schema).unwrap().score.0
    }

    #[test]
    fn nothing_is_repaired() {
        for output in ["", "```json\n{}\n```", "Sure: {}", "{} ok", "{'a': 1}", "[1,]", "NaN"] {
            let verdict = check(output, &json!(true)).unwrap();
            assert_eq!((verdict.score.0, &*verdict.reason), (0.0, "Output is not valid JSON"));
        }
        assert_eq!(score(" {}\n", &json!(true)), 1.0);
    }

    #[test]
    fn every_violation_is_listed_with_its_path() {
        let schema = json!({
            "properties": {"a": {"items": {"type": "integer"}}},
            "required": ["b"],
            "additionalProperties": false,
        });
        let reason = check(r#"{"a": ["1", 2, null], "c": 0}"#, &schema).unwrap().reason;
        for part in [r#"/a/0: "1" is not"#, "/a/2: null is not", r#""b" is a required"#, "'c'"] {
            assert!(reason.contains(part), "{reason} should hold {part}");
        }
    }

    #[test]
    fn undeclared_schemas_from_pydantic_and_for_ajv_both_work() {
        let pydantic = json!({
            "$defs": {"Pair": {"type": "array", "prefixItems": [{"type": "integer"}]}},
            "properties": {"pair": {"$ref": "#/$defs/Pair", "maxItems": 1}},
        });
        let outputs = [r#"{"pair": [1]}"#, r#"{"pair": ["1"]}"#, r#"{"pair": [1, 2]}"#];
        assert_eq!(outputs.map(|output| score(output, &pydantic)), [1.0, 0.0, 0.0]);
        let ajv = json!({
            "definitions": {"Pair": {"items": [{"type": "integer"}], "additionalItems": false}},
            "properties": {"pair": {"$ref": "#/definitions/Pair"}},
        });
        assert_eq!(outputs.map(|output| score(output, &ajv)), [1.0, 0.0, 0.0]);
        assert_eq!(score(r#"{"a": 1}"#, &json!({"dependencies": {"a": ["b"]}})), 0.0);
        let nullable = json!({"properties": {"default": {"type": "string", "nullable": true}}});
        assert_eq!(score(r#"{"default": null}"#, &nullable), 1.0);
        assert_eq!(score(r#"{"default": 1}"#, &nullable), 0.0);
    }

    #[test]
    fn each_declared_draft_is_honoured() {
        let draft4 = json!({
            "$schema": "http://json-schema.org/draft-04/schema#",
            "minimum": 1,
            "exclusiveMinimum": true,
        });
        assert_eq!([score("1", &draft4), score("2", &draft4)], [0.0, 1.0]);
        for draft in [
            "http://json-schema.org/draft-06/schema#",
            "http://json-schema.org/draft-07/schema#",
            "https://json-schema.org/draft/2019-09/schema",
            "https://json-schema.org/draft/2020-12/schema",
        ] {
            let schema = json!({"$schema": draft, "exclusiveMinimum": 1});
            assert_eq!([score("1", &schema), score("2", &schema)], [0.0, 1.0], "{draft}");
        }
    }

    #[test]
    fn what_cannot_be_checked_is_an_error_and_never_a_score() {
        assert!(json_schema(&"{}".into(), None).is_err());
        let on_disk = format!("file://{}/../schemas/job.json", env!("CARGO_MANIFEST_DIR"));
        for schema in [
            json!({"type": "text"}),
            json!({"$ref": "#/$defs/absent"}),
            json!({"$ref": on_disk}),
            json!("not a schema"),
            json!(7),
        ] {
            assert!(check("not even JSON", &schema).is_err(), "{schema}");
        }
        let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
        assert!(check(&deep, &json!(true)).is_err());
        assert!(check("1e999", &json!(true)).is_err());
    }

    #[test]
    fn a_schema_held_as_text_and_an_output_held_as_json_are_read() {
        assert_eq!(score("1", &json!(r#"{"type": "string"}"#)), 0.0);
        let verdict = json_schema(&json!({"a": 1}), Some(&json!({"required": ["a"]})));
        assert_eq!(verdict.unwrap().score.0, 1.0);
    }
}
