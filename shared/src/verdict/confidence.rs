//! Computes how sure a model was of its verdict, from the log-probabilities of the tokens that
//! spell the verdict.

use std::ops::Range;

/// Returns the lowest probability among the last `count` values of `field` in a reply. Earlier
/// values are drafts in the model's reasoning. Each token is its text and its log-probability.
pub(super) fn of_values(tokens: &[(&str, f64)], field: &str, count: usize) -> Option<f64> {
    let text: String = tokens.iter().map(|token| token.0).collect();
    let values = values(&text, field);
    let probability = |value: &Range<usize>| {
        let mut start = 0;
        let mut sum = 0.0;
        for (token, log) in tokens {
            let end = start + token.len();
            if start < value.end && value.start < end {
                sum += log.min(0.0);
            }
            start = end;
        }
        f64::exp(sum)
    };
    values.get(values.len().checked_sub(count)?..)?.iter().map(probability).reduce(f64::min)
}

/// Finds the byte range of each value of `field` in JSON text, without the value's quotes. A reason
/// that quotes the field has a backslash before each quote, so it is never mistaken for the field.
pub(super) fn values(json: &str, field: &str) -> Vec<Range<usize>> {
    let key = format!("\"{field}\"");
    let value = |(at, _)| {
        let rest = json[at + key.len()..].trim_start().strip_prefix(':')?.trim_start();
        let (rest, length) = match rest.strip_prefix('"') {
            Some(text) => (text, text.find('"')?),
            None => (
                rest,
                rest.find(|c: char| c.is_whitespace() || c == ',' || c == '}')
                    .unwrap_or(rest.len()),
            ),
        };
        let start = json.len() - rest.len();
        Some(start..start + length)
    };
    json.match_indices(&key).filter_map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Computes the confidence of a reply whose tokens are separated by `|`. A token that starts
    /// with `~` has the probability 0.5, and every other token has 0.9.
    fn confidence(reply: &str, field: &str, count: usize) -> Option<f64> {
        let token = |text| {
            str::strip_prefix(text, '~').map_or((text, 0.9_f64.ln()), |text| (text, 0.5_f64.ln()))
        };
        of_values(&Vec::from_iter(reply.split('|').map(token)), field, count)
            .map(|it| (it * 1e3).round() / 1e3)
    }

    #[test]
    fn only_the_tokens_of_the_final_verdict_count() {
        for (reply, field, count, expected) in [
            (r#"{"|reason|":"|~Fine|","|score|":| |1|}"#, "score", 1, Some(0.9)),
            (r#"{"|score|":|~ 0|,"|reason|":"|1|"}"#, "score", 1, Some(0.5)),
            (r#"{"score":|~1|0|}"#, "score", 1, Some(0.45)),
            (r#"{"score":|1|,"reason":"It says \"score\": |~0|"}"#, "score", 1, Some(0.9)),
            (r#"<think>{"score":|~0|}</think>{"score":|1|}"#, "score", 1, Some(0.9)),
            (r#"{"reason":"","label":|~ "|res|olved|~"}"#, "label", 1, Some(0.81)),
            (r#"{"1":{"score":|~1|},"2":{"score":|0|}}"#, "score", 2, Some(0.5)),
            (r#"{"reason":|"The start alone"#, "score", 1, None),
        ] {
            assert_eq!(confidence(reply, field, count), expected, "{reply}");
        }
    }
}
