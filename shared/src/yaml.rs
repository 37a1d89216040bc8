//! YAML, as rubrics and suites are written.

use serde::de::DeserializeOwned;
use serde_saphyr::Error;

pub(crate) fn read<T: DeserializeOwned>(source: &str) -> Result<T, Error> {
    // YAML 1.1 would read `enum: [yes, no]` in a schema as two booleans.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(source, options)
}

pub(crate) fn explain(error: &Error) -> String {
    error
        .to_string()
        .replace("expected string scalar", "expected text (quote a value that starts with `{{`)")
        .replace("invalid floating point", "expected a number, without quotes,")
        .replace("expected sequence start", "expected a list, such as `[a, b]`,")
        .replace("expected mapping start", "expected keys, such as `{key: value}`,")
}
