//! Properties of the readers that are written by hand, checked on generated input.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{
    Mapping, RuleScope,
    json::{mend_json, parse},
    python::structured,
    tests::{route, routing},
};

/// The seed is fixed, so that a failure repeats on every machine without a regression file.
fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Text that is rich in what a reader could mistake for syntax.
fn text() -> impl Strategy<Value = String> {
    let traps =
        vec!["'", "\"", "\\", "\n", "NaN", "-Infinity", "None", "\\ud83d", "😀", "\u{a0}", "]"];
    let piece =
        prop_oneof![select(traps).prop_map(String::from), any::<char>().prop_map(String::from)];
    vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

/// A list of nested values. The floats are eighths, which every parser reads exactly.
fn list() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i16>().prop_map(|eighths| Value::from(f64::from(eighths) / 8.0)),
        text().prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((text(), inner), 0..4).prop_map(|pairs| Value::Object(pairs.into_iter().collect())),
        ]
    });
    vec(value, 0..4).prop_map(Value::from)
}

/// Prints lists and objects as Python does, with `separator` between a list's items, and every
/// other value by `scalar`.
fn print(value: &Value, separator: &str, scalar: &dyn Fn(&Value) -> String) -> String {
    let inner = |value: &Value| print(value, separator, scalar);
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inner).collect::<Vec<_>>().join(separator))
        }
        Value::Object(fields) => {
            let pairs = fields
                .iter()
                .map(|(key, value)| format!("{}: {}", inner(&json!(key)), inner(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        _ => scalar(value),
    }
}

/// A scalar as Python's `repr` prints it.
fn repr(value: &Value) -> String {
    let text = match value {
        Value::Null => return "None".to_owned(),
        Value::Bool(true) => return "True".to_owned(),
        Value::Bool(false) => return "False".to_owned(),
        Value::String(text) => text,
        number => return number.to_string(),
    };
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escape = |letter: char| match letter {
        '\n' | '\r' | '\t' | '\\' => letter.escape_default().to_string(),
        _ if letter == quote => format!("\\{quote}"),
        _ if letter.is_ascii_graphic() || letter == ' ' || letter.is_alphanumeric() => {
            letter.to_string()
        }
        '\0'..='\u{ff}' => format!("\\x{:02x}", u32::from(letter)),
        '\u{100}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(letter)),
        _ => format!("\\U{:08x}", u32::from(letter)),
    };
    format!("{quote}{}{quote}", text.chars().map(escape).collect::<String>())
}

/// A scalar as Python's `json.dumps` prints it, with `\u` escapes for all that is not ASCII.
fn dumps(value: &Value) -> String {
    value.to_string().encode_utf16().map(escape_unit).collect()
}

fn escape_unit(unit: u16) -> String {
    let ascii = u8::try_from(unit).ok().filter(u8::is_ascii);
    ascii.map_or_else(|| format!("\\u{unit:04x}"), |byte| char::from(byte).to_string())
}

/// The OpenInference spans of one trace, each in an OTLP export of its own. The first is the root.
/// Times and texts have few values, so that spans often start together or look like duplicates.
fn trace() -> impl Strategy<Value = Vec<Value>> {
    let kind = select(vec!["LLM", "LLM", "TOOL", "RETRIEVER", "CHAIN"]);
    let span = (kind, 0..8_usize, 1..4_u64, 1..4_u64, 0..3_u8, prop::bool::weighted(0.1));
    vec(span, 2..8).prop_map(|spans| {
        let mut exports = Vec::new();
        for (at, (kind, parent, start, duration, wording, has_failed)) in
            spans.into_iter().enumerate()
        {
            let span = json!({
                "traceId": "1",
                "spanId": (at + 1).to_string(),
                "parentSpanId": parent.checked_rem(at).map(|parent| (parent + 1).to_string()),
                "name": format!("{kind} {wording}"),
                "startTimeUnixNano": (1_796_119_200 + start) * 1_000_000_000,
                "endTimeUnixNano": (1_796_119_200 + start + duration) * 1_000_000_000,
                "status": {"code": if has_failed { 2 } else { 1 }},
                "attributes": {
                    "openinference.span.kind": if at == 0 { "CHAIN" } else { kind },
                    "input.value": format!("Question {wording}?"),
                    "output.value": format!("Answer {wording}."),
                    "llm.model_name": format!("model-{wording}"),
                },
            });
            exports.push(json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}));
        }
        exports
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn what_python_prints_is_read_back(list in list()) {
        // NumPy prints an array without commas, and wraps long lines.
        for separator in [", ", " ", "\n "] {
            let printed = print(&list, separator, &repr);
            prop_assert_eq!(&structured(&printed.into()), &list);
        }
    }

    #[test]
    fn valid_json_is_never_mended(list in list()) {
        for json in [list.to_string(), print(&list, ", ", &dumps)] {
            prop_assert!(mend_json(json.as_bytes()).is_none(), "{}", json);
        }
    }

    #[test]
    fn mending_turns_nan_into_null_and_changes_nothing_else(
        list in list(),
        word in select(vec!["NaN", "Infinity", "-Infinity"]),
    ) {
        let scalar = |value: &Value| if value.is_null() { word.to_owned() } else { dumps(value) };
        prop_assert_eq!(parse(&print(&list, ", ", &scalar)), Some(list));
    }

    #[test]
    fn text_that_javascript_cut_anywhere_is_read(text in text(), length in 0..12_usize) {
        let units: Vec<_> = text.encode_utf16().take(length).collect();
        let escaped: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
        let expected = json!([String::from_utf16_lossy(&units)]);
        prop_assert_eq!(parse(&format!("[\"{escaped}\"]")), Some(expected));
    }

    #[test]
    fn the_order_in_which_spans_arrive_does_not_change_a_traces_job(
        (spans, shuffled) in trace().prop_flat_map(|spans| (Just(spans.clone()), Just(spans).prop_shuffle())),
    ) {
        let routing = routing("r", &Mapping::default(), RuleScope::Trace);
        let outcomes = route(&routing, spans);
        prop_assert!(outcomes.len() == 1 && outcomes[0].is_object(), "{:?}", outcomes);
        prop_assert_eq!(route(&routing, shuffled), outcomes);
    }
}
