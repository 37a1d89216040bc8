//! The `[prices]` table of the config.

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

/// How the table of listed prices is kept current.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Prices")]
pub(super) struct PricesFile {
    /// Where the table is fetched from, at most once a day, or `off`. By default, the genai-prices
    /// project's file on GitHub. JUROR_PRICES_URL overrides it.
    url: Option<String>,
    /// Whether the latest download may lower a price. Otherwise the highest that was ever listed counts.
    accept_lower: bool,
}

/// The validated `[prices]`. The URL may hold a mirror's password, so this has no `Debug`.
#[derive(Clone)]
pub struct PricesConfig {
    /// Where the table is fetched from, or `None` if refreshing is off.
    pub source: Option<Url>,
    pub accepts_lower: bool,
}

impl PricesFile {
    /// `overridden` is the source that the environment names, if it names one.
    pub(super) fn checked(self, overridden: Option<Option<Url>>) -> Result<PricesConfig, String> {
        let written = self.url.as_deref().unwrap_or(genai_prices::REMOTE_DATA_URL);
        let written = source(written).map_err(|why| format!("`url`: {why}"))?;
        Ok(PricesConfig { source: overridden.unwrap_or(written), accepts_lower: self.accept_lower })
    }
}

/// Parses the table's address, which is `None` for `off`.
pub(super) fn source(text: &str) -> Result<Option<Url>, String> {
    if text == "off" {
        return Ok(None);
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(Some).ok_or_else(|| "write an http:// or https:// address, or `off`".to_owned())
}
