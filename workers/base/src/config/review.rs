//! The `[review]` table of the config, and the tokens.

use std::borrow::Cow;

use reqwest::header::HeaderName;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

/// The web pages, and people's labels.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReviewConfig {
    /// The header in which a proxy that you trust names the reviewer, such as `X-Forwarded-User`.
    pub user_header: Option<String>,
    /// Where a trace can be seen, with `{trace_id}` in place of its id.
    pub trace_url: Option<String>,
    /// What is kept of a label past `retention_days`: with `"grades"` the label without any text,
    /// with `true` its sample and its note too, and with `false` nothing. Unset, it is `"grades"`,
    /// except that samples which were labelled with Juror 0.2.0 keep their text.
    pub keep_labels: Option<KeepLabels>,
}

/// What is kept of a label once its sample is past `retention_days`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum KeepLabels {
    WithText,
    Grades,
    Nothing,
}

/// The tokens that grant access over HTTP. They come only from the environment.
#[derive(Clone)]
pub struct Tokens {
    pub all: Option<String>,
    pub intake: Option<String>,
    pub read: Option<String>,
    pub review: Option<String>,
}

impl TryFrom<Value> for KeepLabels {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        match written {
            Value::Bool(true) => Ok(Self::WithText),
            Value::Bool(false) => Ok(Self::Nothing),
            Value::String(word) if word == "grades" => Ok(Self::Grades),
            _ => Err("use \"grades\", true or false"),
        }
    }
}

impl JsonSchema for KeepLabels {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "KeepLabels".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "boolean"], "enum": ["grades", true, false]})
    }
}

impl ReviewConfig {
    pub(super) fn checked(self) -> Result<Self, String> {
        if self.user_header.as_ref().is_some_and(|name| name.parse::<HeaderName>().is_err()) {
            return Err("`user_header` must name a header, such as X-Forwarded-User".to_owned());
        }
        let is_a_link = |text: &String| {
            text.contains("{trace_id}")
                && Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
        };
        if !self.trace_url.as_ref().is_none_or(is_a_link) {
            return Err("write `trace_url` like https://example.com/trace/{trace_id}".to_owned());
        }
        Ok(self)
    }
}

impl Tokens {
    pub(super) fn read(environment: impl Fn(&str) -> Option<String>) -> Self {
        let [all, intake, read, review] =
            ["JUROR_TOKEN", "JUROR_INTAKE_TOKEN", "JUROR_READ_TOKEN", "JUROR_REVIEW_TOKEN"]
                .map(|name| Some(environment(name)?.trim().to_owned()).filter(|it| !it.is_empty()));
        Self { all, intake, read, review }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_none() && self.intake.is_none() && self.read.is_none() && self.review.is_none()
    }
}
