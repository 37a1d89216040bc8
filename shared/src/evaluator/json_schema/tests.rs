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

#[test]
fn a_violation_inside_an_optional_model_has_its_own_path() {
    let address = json!({"type": "object", "properties": {"zip": {"type": "string"}}});
    let schema = json!({"properties": {"address": {"anyOf": [address, {"type": "null"}]}}});
    let reason = |output| check(output, &schema).unwrap().reason;
    assert!(
        reason(r#"{"address": {"zip": 1}}"#)
            .ends_with(r#"schema: /address/zip: 1 is not of type "string""#)
    );
    assert!(reason(r#"{"address": 1}"#).contains("/address: 1 is not valid under any"));
}

#[test]
fn a_deep_fault_under_a_recursive_union_is_scored_without_trying_every_branch() {
    let node = |kind| json!({"type": "object", "properties": {"child": {"$ref": "#"}, "kind": {"const": kind}}});
    let schema = json!({"anyOf": [node(1), node(2), node(3)]});
    let tree = |leaf| format!("{}{leaf}{}", r#"{"kind": 1, "child": "#.repeat(40), "}".repeat(40));
    assert_eq!([score(&tree("{}"), &schema), score(&tree("0"), &schema)], [1.0, 0.0]);
}

#[test]
fn a_request_that_wraps_a_schema_does_not_pass_everything() {
    for wrapper in ["schema", "parameters", "input_schema"] {
        let error =
            check("1", &json!({"name": "ticket", wrapper: {"type": "string"}})).unwrap_err();
        assert!(error.contains(&format!("give what is under `{wrapper}`")), "{error}");
    }
    let large = json!({"description": "x".repeat(crate::limits::SCHEMA_BYTES)});
    assert!(check("1", &large).unwrap_err().contains("limit of 256 KiB"));
}
