//! The `[langfuse]` table of the config.

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

/// Puts live scores back on their traces. The keys come from `LANGFUSE_PUBLIC_KEY` and
/// `LANGFUSE_SECRET_KEY`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LangfuseConfig {
    /// Such as `https://cloud.langfuse.com`.
    #[schemars(with = "String")]
    pub base_url: Url,
}
