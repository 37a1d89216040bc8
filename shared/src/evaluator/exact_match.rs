//! The `exact-match` evaluator.

use super::pass_or_fail;
use crate::{
    Job, Verdict,
    job::as_text,
    redact::{SECRET_PLACEHOLDER, has_a_card, has_a_secret},
};

/// Compares the whole output with `expected`, both trimmed and lowercased.
pub(crate) fn exact_match(job: &Job) -> Result<Verdict, String> {
    let expected = job.field("expected").ok_or("`exact-match` needs the job's `expected`")?;
    let plain = |value| as_text(value).trim().to_lowercase();
    Ok(if plain(job.output()) == plain(expected) {
        pass_or_fail(true, "Output matches the expected value")
    } else {
        pass_or_fail(false, "Output differs from the expected value")
    })
}

/// Whether the verdict on a redacted job would be the same whatever its secrets were.
pub(crate) fn is_match_certain(job: &Job) -> bool {
    let output = as_text(job.output());
    let expected = job.field("expected").map(as_text).unwrap_or_default();
    if !has_a_secret(&output) && !has_a_secret(&expected) {
        return true;
    }
    // Equal placeholders stand for equal secrets, but one card number can be written in several
    // ways.
    if output.trim().to_lowercase() == expected.trim().to_lowercase() {
        return !has_a_card(&output);
    }
    // Texts that differ before their first secret differ whatever follows.
    let [first, second] = [output, expected].map(|text| {
        SECRET_PLACEHOLDER.split(text.trim()).next().unwrap_or_default().to_lowercase()
    });
    !first.starts_with(&second) && !second.starts_with(&first)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::tests::job;

    #[test]
    fn whole_texts_are_compared_trimmed_and_lowercased() {
        for (output, expected, score) in [
            (json!("  Billing\n"), json!("billing"), 1.0),
            (json!("ÉTÉ"), json!("été"), 1.0),
            (json!("42"), json!(42), 1.0),
            (json!(""), json!(""), 1.0),
            (json!("billing."), json!("billing"), 0.0),
            (json!(r#"{"a":1,"b":2}"#), json!(r#"{"b":2,"a":1}"#), 0.0),
        ] {
            let verdict = exact_match(&job(json!({"output": output, "expected": expected})));
            assert_eq!(verdict.unwrap().score.0, score, "{output} against {expected}");
        }
    }

    #[test]
    fn no_expected_value_is_an_error() {
        assert!(exact_match(&job(json!({"output": ""}))).is_err());
    }
}
