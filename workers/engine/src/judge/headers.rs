//! The HTTP headers of a judge's calls.

use juror_base::config::{Api, HeaderText, JudgeConfig};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::endpoint::Host;

/// The headers that frame a request. The config may not set them, since a wrong value would fail
/// every call.
const RESERVED: [HeaderName; 4] = [
    header::CONTENT_TYPE,
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::ACCEPT_ENCODING,
];

pub(super) struct Headers {
    /// Every header but the key's, which is added to each call because a key can be renewed.
    fixed: HeaderMap,
    /// The name of the header that carries the API key.
    key_name: HeaderName,
    /// The header values that came from the environment, which are removed from replies.
    pub(super) secrets: Vec<String>,
    /// The error to report if a header's environment variable is not set.
    pub(super) missing: Option<String>,
}

impl Headers {
    pub(super) fn new(config: &JudgeConfig, host: Host) -> Result<Self, String> {
        let key_name = match (&config.api_key_header, config.api, host) {
            (Some(name), ..) => name.as_str(),
            (None, Api::Anthropic, _) => "x-api-key",
            (None, _, Host::Azure) => "api-key",
            (None, ..) => "authorization",
        };
        let key_name =
            HeaderName::try_from(key_name).map_err(|_| "`api_key_header` is not a header name")?;
        let mut headers =
            Self { fixed: HeaderMap::new(), key_name, secrets: Vec::new(), missing: None };
        headers.fixed.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if config.api == Api::Anthropic {
            let version = HeaderValue::from_static(super::anthropic::version(config));
            headers.fixed.insert("anthropic-version", version);
        }
        let has_key = config.api_key_env.is_some() || config.api_key_command.is_some();
        for (name, text) in &config.headers {
            let added = headers.add(name, text, has_key);
            added.map_err(|why| format!("`headers.{}` {why}", name.escape_debug()))?;
        }
        Ok(headers)
    }

    /// Adds a header from the config. An error is the end of a sentence about that header.
    fn add(&mut self, name: &str, text: &HeaderText, has_key: bool) -> Result<(), &'static str> {
        let name = HeaderName::try_from(name).map_err(|_| "is not a header name")?;
        if RESERVED.contains(&name) || (has_key && name == self.key_name) {
            return Err("is a header that Juror sets itself");
        }
        let text = match text {
            HeaderText::Text(text) => text.clone(),
            HeaderText::Variable { env } => {
                let text = std::env::var(env).unwrap_or_default().trim().to_owned();
                if text.is_empty() {
                    self.missing =
                        Some(format!("the variable that `headers.{name}` names is not set"));
                }
                self.secrets.push(text.clone());
                text
            }
        };
        self.fixed.insert(name, sensitive(text).ok_or("holds a control character")?);
        Ok(())
    }

    /// All headers for a call that uses `key`.
    pub(super) fn with_key(&self, key: Option<&str>) -> HeaderMap {
        let mut headers = self.fixed.clone();
        let scheme = if self.key_name == header::AUTHORIZATION { "Bearer " } else { "" };
        if let Some(value) = key.and_then(|key| sensitive(format!("{scheme}{key}"))) {
            headers.insert(self.key_name.clone(), value);
        }
        headers
    }
}

/// A header value that debug output hides, or `None` if `text` cannot be a header value.
fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
