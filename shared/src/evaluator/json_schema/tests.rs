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

fn list_of(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

#[test]
fn a_flood_of_violations_is_scored_from_its_start() {
    let required: Vec<_> = (0..20).map(|number| format!("f{number}")).collect();
    let items = json!({"type": "array", "items": {"required": required}});
    for schema in [json!({"anyOf": [items, {"type": "null"}]}), items] {
        let reason = |count| check(&list_of("{}", count), &schema).unwrap().reason;
        let few = reason(100);
        let flood = reason(100_000);
        let listed = few.strip_suffix("and 1000 more").unwrap();
        assert!(listed.ends_with(r#"/49: "f19" is a required property; "#));
        assert!(flood.strip_prefix(listed).unwrap().starts_with("and at least "));
    }
}

#[test]
fn violations_that_copy_much_are_cut_short_and_none_is_made_up() {
    let long = "x".repeat(100_000);
    let many = list_of("1", 5000);
    let contains = json!({"items": {"const": long}, "contains": {"type": "integer"}});
    for (output, schema) in [
        (format!(r#"{{"{long}": {many}}}"#), json!({"additionalProperties": {"items": false}})),
        (many, contains),
        (format!(r#"["{long}"]"#), json!({"items": {"allOf": vec![json!({"maxLength": 1}); 500]}})),
    ] {
        let verdict = check(&output, &schema).unwrap();
        assert_eq!(verdict.score.0, 0.0);
        assert!(verdict.reason.ends_with("; and more") && !verdict.reason.contains("None of"));
    }
}

#[test]
fn violations_read_the_same_without_a_copy_of_their_value() {
    for (output, schema, reason) in [
        ("[1, 2, 3]", json!({"items": [{}], "additionalItems": false}), "(2 items)"),
        ("[1, 2, 3]", json!({"prefixItems": [{}], "unevaluatedItems": false}), "(2 items)"),
        (r#"{"ab": 1}"#, json!({"propertyNames": {"maxLength": 1}}), r#""ab" is longer than"#),
        (r#"["ab"]"#, json!({"items": {"pattern": "^b"}}), r#"/0: "ab" does not match "^b""#),
        (
            r#"["ab"]"#,
            json!({"items": {"pattern": r"(.)\1"}}),
            r#"/0: "ab" does not match "(.)\1""#,
        ),
        ("[[1], [1.0]]", json!({"uniqueItems": true}), "the array has non-unique elements"),
    ] {
        let said = check(output, &schema).unwrap().reason;
        assert!(said.contains(reason), "{said}");
    }
}

#[test]
fn patterns_that_backtrack_share_one_limit_and_give_no_score() {
    // No one match reaches the engine's own limit.
    let pattern = r"^(a|aa)+\1$";
    let texts: Vec<_> = (0..2000).map(|number| format!("{}-{number}", "a".repeat(22))).collect();
    let keys: Value = texts.iter().map(|text| (text.clone(), json!(1))).collect();
    for (output, schema) in [
        (json!(texts), json!({"items": {"pattern": pattern}})),
        (
            json!(texts),
            json!({"items": {"not": {"$ref": "#/default"}}, "default": {"pattern": pattern}}),
        ),
        (keys.clone(), json!({"propertyNames": {"pattern": pattern}})),
        (keys.clone(), json!({"patternProperties": {pattern: false}})),
        (json!({}), json!({"patternProperties": {pattern: {}}, "properties": keys})),
    ] {
        let error = json_schema(&output, Some(&schema)).unwrap_err();
        assert!(error.contains("takes too long"), "{error}");
    }
}

#[test]
fn ordinary_backtracking_is_scored() {
    let text = json!("word ".repeat(4000) + "end").to_string();
    for (pattern, expected) in [(r"\bend\b", 1.0), (r"^(?:(?!end).)*$", 0.0), (r"(\w)\1", 0.0)] {
        assert_eq!(score(&text, &json!({"pattern": pattern})), expected, "{pattern}");
    }
    let keyed = json!({"patternProperties": {"^(?!x-)": {"type": "string"}}});
    assert_eq!([score(r#"{"x-a": 1}"#, &keyed), score(r#"{"a": 1}"#, &keyed)], [1.0, 0.0]);
}

#[test]
fn work_that_is_a_product_of_schema_and_output_is_bounded() {
    let schema = json!({"allOf": vec![json!({"pattern": "^x"}); 5000]});
    let error = check(&json!("x".repeat(1 << 20)).to_string(), &schema).unwrap_err();
    assert!(error.contains("limit of 100000000 steps"), "{error}");
    let large = |number| json!({"pattern": format!("{number}{}", "(?=a)".repeat(300))});
    let error = check("1", &json!({"anyOf": (0..100).map(large).collect::<Value>()})).unwrap_err();
    assert!(error.contains("limit of 128 MiB"), "{error}");
    let dense = list_of("[0]", JOB_VALUES / 6 + 1);
    assert!(check(&dense, &json!(true)).unwrap_err().contains("over 2500000 values"));
    assert_eq!(score(&dense[1..], &json!(true)), 0.0);
}

#[test]
fn items_that_differ_only_in_shape_or_far_digits_are_told_apart_at_once() {
    let shape = |number: u32| {
        let bit = |bit: u32| if number >> bit & 1 == 1 { json!([[]]) } else { json!([]) };
        (0..15).map(bit).collect::<Value>()
    };
    let schema = json!({"uniqueItems": true});
    let unique = |items: Value| json_schema(&items, Some(&schema)).unwrap().score.0;
    assert_eq!(unique((0..30_000).map(shape).collect()), 1.0);
    assert_eq!(unique((0..30_000).map(|number| u64::MAX - number).collect()), 1.0);
    assert_eq!(unique(json!([{"a": 0, "b": 2}, 1, {"b": 2.0, "a": -0.0}])), 0.0);
    assert_eq!(unique(json!([0, false, null, "", [], {}, 0.5, "0"])), 1.0);
}
