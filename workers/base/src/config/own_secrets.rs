//! Which environment variables hold Juror's own keys, so that a suite cannot pass them on.

use std::{collections::BTreeSet, env, ffi::OsStr, path::Path};

use super::{Api, Config, HeaderText, JudgeConfig, Location, SinkKind, redaction};

/// The variables that count as secret whatever the config says.
const ALWAYS: [&str; 8] = [
    "JUROR_TOKEN",
    "JUROR_INTAKE_TOKEN",
    "JUROR_READ_TOKEN",
    "JUROR_REVIEW_TOKEN",
    "JUROR_REDACT_KEY",
    "JUROR_STORE",
    "JUROR_BROKER",
    "JUROR_PRICES_URL",
];
/// Shorter values are not searched for, since another variable could contain one by chance.
const SHORTEST_SECRET: usize = 8;

/// The names and the values of Juror's secrets. It has no `Debug`, so that none is logged.
pub struct OwnSecrets {
    variables: BTreeSet<String>,
    values: Vec<String>,
}

impl OwnSecrets {
    pub fn of(config: &Config) -> Self {
        let mut variables = BTreeSet::from(ALWAYS);
        let mut headers = Vec::new();
        for judge in config.judges.values() {
            variables.extend(key_variable(judge));
            headers.extend(judge.headers.values());
        }
        for sink in config.broker.feeds.iter().map(|feed| &feed.sink) {
            variables.extend(sink.url_env.iter().chain(&sink.secret_env).map(String::as_str));
            if sink.kind == SinkKind::Langfuse {
                variables.extend(["LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"]);
            }
            headers.extend(sink.headers.values());
        }
        variables.extend(headers.into_iter().filter_map(|header| match header {
            HeaderText::Variable { env } => Some(env.as_str()),
            HeaderText::Text(_) => None,
        }));
        if !matches!(config.store, Location::Sqlite(_)) {
            variables.insert("PGPASSWORD");
        }

        // Another variable may hold the same value, as `DATABASE_URL` may the store's address.
        let mut values = Vec::from_iter(variables.iter().filter_map(|name| env::var(name).ok()));
        let written = ["store", "broker"].into_iter().filter_map(|key| config.written.get(key));
        values.extend(written.filter_map(|value| value.as_str()).map(str::to_owned));
        let folder = config.path.parent().unwrap_or(Path::new(""));
        values.extend(redaction::read_key(folder, |_| None).ok());
        values.retain(|value| value.trim().len() >= SHORTEST_SECRET);
        Self { variables: variables.into_iter().map(str::to_owned).collect(), values }
    }

    /// Whether an environment variable is one of Juror's secrets, or contains one.
    pub fn are_in(&self, variable: &OsStr) -> bool {
        let value = env::var_os(variable).unwrap_or_default();
        let value = value.to_string_lossy();
        self.variables.contains(&*variable.to_string_lossy())
            || self.values.iter().any(|own| value.contains(own.trim()))
    }
}

/// The variable that a judge's key comes from. A provider's usual variable is read only for that
/// provider's own host.
fn key_variable(judge: &JudgeConfig) -> Option<&str> {
    let usual = match judge.base_url.as_ref().map(|url| url.host_str().unwrap_or_default()) {
        None => match judge.api {
            Api::OpenAi | Api::Decisions => Some("OPENAI_API_KEY"),
            Api::SystemOne => Some("TYPESAFE_API_KEY"),
            Api::Http => None,
            Api::Anthropic => Some("ANTHROPIC_API_KEY"),
        },
        Some(host) if host.ends_with("anthropic.com") => Some("ANTHROPIC_API_KEY"),
        Some("api.typesafe.ai") => Some("TYPESAFE_API_KEY"),
        Some(host) => host.ends_with("openai.com").then_some("OPENAI_API_KEY"),
    };
    judge.api_key_env.as_deref().or(usual)
}
