//! The settings of a judge that are stored with a batch. The config may change before the batch
//! ends, and the batch must still be fetched and billed as it was sent.

use serde::{Deserialize, Serialize};

/// A judge's address, model and prices at the time when a call joined a batch. This is stored, so
/// it holds no secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JudgeTerms {
    pub name: String,
    /// The address, the model and the prices, under the keys that the config has for them.
    pub settings: serde_json::Value,
    /// The prices that the price table gave when the call was held, unless the config has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_price: Option<serde_json::Value>,
    pub api_key_env: Option<String>,
    pub api_key_header: Option<String>,
    /// A hash of the address and of the key that `api_key_env` held. It shows later whether the
    /// variable still holds that key, so that another provider's key is never sent to this address.
    pub key_proof: Option<String>,
}
