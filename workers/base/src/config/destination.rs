//! A sink's address and secrets, some of which come from the environment.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::{HeaderText, SinkConfig, SinkKind};
use crate::model::{Error, Result};

/// Where a sink's requests go, and how they are authorised. It holds secrets, so it has no `Debug`.
pub struct Destination {
    pub url: Url,
    pub headers: HeaderMap,
    /// The key that signs a webhook's requests.
    pub signing_key: Option<Vec<u8>>,
}

impl SinkConfig {
    /// Reads the sink's address and secrets. No error quotes a value, since any may be a secret.
    pub fn destination(&self) -> Result<Destination> {
        self.read().map_err(|why| Error::invalid(format!("the sink `{}` {why}", self.name)))
    }

    fn read(&self) -> Result<Destination, String> {
        let url = match (&self.url, &self.url_env) {
            (_, Some(name)) => Url::parse(&variable(name)?)
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or_else(|| format!("needs {name} to be a URL with http:// or https://"))?,
            (url, None) => url.clone().ok_or("has no `url`")?,
        };
        let mut destination = Destination { url, headers: HeaderMap::new(), signing_key: None };
        match (self.kind, &self.secret_env) {
            (SinkKind::Langfuse, _) => {
                let [public, secret] = ["LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"].map(variable);
                let login = BASE64_STANDARD.encode(format!("{}:{}", public?, secret?));
                destination.add(AUTHORIZATION, format!("Basic {login}"))?;
            }
            (SinkKind::Webhook, Some(name)) => {
                let secret = variable(name)?;
                let encoded = secret.trim_start_matches("whsec_").trim_end_matches('=');
                let key = BASE64_STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty());
                destination.signing_key = Some(key.ok_or_else(|| {
                    format!("needs {name} in base64, as `echo whsec_$(openssl rand -base64 32)` makes it")
                })?);
            }
            (_, Some(name)) => {
                destination.add(AUTHORIZATION, format!("Bearer {}", variable(name)?))?
            }
            (_, None) => {}
        }
        for (name, text) in &self.headers {
            let text = match text {
                HeaderText::Text(text) => text.clone(),
                HeaderText::Variable { env } => variable(env)?,
            };
            let name =
                name.parse().map_err(|_| format!("has `{name}`, which is no header's name"))?;
            destination.add(name, text)?;
        }
        Ok(destination)
    }
}

impl Destination {
    fn add(&mut self, name: HeaderName, text: String) -> Result<(), String> {
        let mut value = HeaderValue::try_from(text)
            .map_err(|_| format!("has a control character in its header `{name}`"))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }
}

/// The trimmed value of an environment variable, which must not be empty.
fn variable(name: &str) -> Result<String, String> {
    let value = std::env::var(name).unwrap_or_default();
    Some(value.trim().to_owned())
        .filter(|it| !it.is_empty())
        .ok_or(format!("needs {name} to be set"))
}
