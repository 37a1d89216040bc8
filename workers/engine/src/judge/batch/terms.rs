//! A batch's terms: the settings and prices under which its calls were held. They are stored with
//! the batch, so that it can be priced, collected and deleted even after the config has changed.

use std::sync::Arc;

use jiff::Timestamp;
use juror_base::{
    config::{Api, JudgeConfig},
    model::JudgeTerms,
};
use juror_core::{Amount, Hasher};
use serde_json::{Value, json};
use url::Url;

use crate::judge::{Bill, Judge, endpoint::Host, price::Price};

/// The documented batch discounts of providers other than OpenAI, Azure and Anthropic, by host.
const DISCOUNTS: [(&str, f64); 2] = [("api.deepinfra.com", 0.2), ("api.moonshot.ai", 0.4)];
/// The host of Groq, which gives no discount for cached input in a batch.
const WITHOUT_CACHE_DISCOUNT: &str = "api.groq.com";

/// The prices that a call joined its batch under, before the batch's discount.
pub struct BatchPrice {
    price: Price,
    discounts_cached_input: bool,
}

impl BatchPrice {
    /// What a batched call with this bill cost, before the batch's discount.
    pub fn cost(&self, bill: &Bill, at: Timestamp) -> Amount {
        let mut bill = bill.clone();
        if !self.discounts_cached_input {
            bill.usage.cache_read_tokens = 0;
        }
        Amount { usd: self.price.cost(&bill, at), tokens: bill.usage.total_tokens(), calls: 1 }
    }
}

impl Judge {
    /// The share of the price that a batch takes off: the config's, or else the one that the
    /// provider documents. It is 0 for an unknown server, which may charge in full.
    pub fn batch_discount(&self) -> f64 {
        let url = self.endpoint.url();
        let documented = || match self.endpoint.host() {
            Host::OpenAi | Host::Anthropic => Some(0.5),
            // A gateway may have Azure's routes, and prices of its own.
            Host::Azure => url.host_str()?.ends_with(".azure.com").then_some(0.5),
            Host::OpenRouter | Host::TypeSafe | Host::Other => {
                let listed = DISCOUNTS.iter().find(|(host, _)| url.host_str() == Some(host));
                listed.map(|(_, share)| *share)
            }
        };
        self.config.batch_discount.or_else(documented).unwrap_or(0.0)
    }

    /// The settings that are stored with this judge's batched calls. They hold no secret.
    pub fn batch_terms(&self) -> JudgeTerms {
        let config = &self.config;
        let url = without_secrets(self.endpoint.url());
        let rates = config.usd_per_million.map(|rates| {
            json!({
                "input": rates.input,
                "output": rates.output,
                "cache_read": rates.cache_read,
                "cache_write": rates.cache_write,
            })
        });
        let cache = config.caches_for_an_hour().then(|| json!({"cache_control": {"ttl": "1h"}}));
        JudgeTerms {
            name: self.name.to_string(),
            listed_price: None,
            key_proof: config.api_key_env.as_deref().and_then(|name| key_proof(name, &url)),
            api_key_env: config.api_key_env.clone(),
            api_key_header: config.api_key_header.clone(),
            settings: json!({
                "api": if config.api == Api::Anthropic { "anthropic" } else { "openai" },
                "base_url": url,
                "model": config.model,
                "usd_per_million": rates,
                "priced_as": config.priced_as,
                "parameters": cache.unwrap_or_else(|| json!({})),
                "batch_discount": self.batch_discount(),
            }),
        }
    }

    /// Adds to `terms` the listed price that is in force at `at`, so that a batched call keeps the
    /// price of its hold whatever is downloaded later.
    pub fn with_listed_price(&self, terms: &Arc<JudgeTerms>, at: Timestamp) -> Arc<JudgeTerms> {
        match self.price.listed_at(at) {
            None => terms.clone(),
            listed_price => JudgeTerms { listed_price, ..JudgeTerms::clone(terms) }.into(),
        }
    }

    /// Whether the listed price has changed in this process since a call was held under `terms`.
    pub fn has_a_newer_price(&self, terms: &JudgeTerms, held_at: Timestamp) -> bool {
        self.price.listed_since().is_some_and(|since| held_at < since)
            && terms.listed_price != self.price.listed_at(Timestamp::now())
    }

    /// The prices in `terms`. A call that an earlier release stored has no terms, and gets this
    /// judge's current prices.
    pub fn batch_price(&self, terms: Option<&JudgeTerms>) -> Result<BatchPrice, String> {
        let config = terms.map_or_else(|| Ok(self.config.clone()), read)?;
        let url = self.endpoint.url();
        let price = match terms.and_then(|terms| terms.listed_price.as_ref()) {
            Some(listed) => Price::kept(listed, &config)?,
            None => Price::find(&config, url)?,
        };
        Ok(BatchPrice {
            price,
            discounts_cached_input: url.host_str() != Some(WITHOUT_CACHE_DISCOUNT),
        })
    }

    /// Whether this judge asks the same model at the same address as `terms` do.
    pub fn asks_the_model_of(&self, terms: &JudgeTerms) -> bool {
        self.is_at_the_address_of(terms) && terms.settings["model"] == *self.config.model
    }

    fn is_at_the_address_of(&self, terms: &JudgeTerms) -> bool {
        terms.settings["base_url"] == *without_secrets(self.endpoint.url()).as_str()
    }

    /// Rebuilds the judge that a batch was sent to, once the config no longer has that judge.
    ///
    /// It borrows the key and the headers of a `current` judge at the same address. Failing that,
    /// it uses its old environment variable, if that still holds the same key.
    pub fn retired(terms: &JudgeTerms, current: &[&Self]) -> Result<Self, String> {
        let mut config = read(terms)?;
        let neighbours = current.iter().filter(|judge| judge.is_at_the_address_of(terms));
        let neighbour = neighbours.max_by_key(|judge| *judge.name == terms.name);
        if let Some(Self { config: own, .. }) = neighbour {
            config.base_url.clone_from(&own.base_url);
            config.api_key_env.clone_from(&own.api_key_env);
            config.api_key_command.clone_from(&own.api_key_command);
            config.api_key_header.clone_from(&own.api_key_header);
            config.headers.clone_from(&own.headers);
        } else if let (Some(variable), Some(url)) = (&terms.api_key_env, &config.base_url) {
            // The variable may hold another provider's key by now, which must not go to this one.
            if terms.key_proof.is_some() && key_proof(variable, url) == terms.key_proof {
                config.api_key_env = Some(variable.clone());
                config.api_key_header.clone_from(&terms.api_key_header);
            }
        }
        // Its batches are polled at least as often as those of any current judge.
        let polls = current.iter().map(|judge| judge.config.batch_poll_seconds);
        config.batch_poll_seconds = polls.fold(config.batch_poll_seconds, f64::min);
        Self::new(&terms.name, &config)
    }
}

/// The config in stored `terms`. Only the settings that [`Judge::batch_terms`] writes are read, so
/// that no row in the store can name a command to run or a variable to send.
fn read(terms: &JudgeTerms) -> Result<JudgeConfig, String> {
    const KEYS: [&str; 7] = [
        "api",
        "base_url",
        "model",
        "usd_per_million",
        "priced_as",
        "parameters",
        "batch_discount",
    ];
    let settings = Value::from_iter(KEYS.map(|key| (key, terms.settings[key].clone())));
    serde_json::from_value(settings).map_err(|error| format!("its terms cannot be read: {error}"))
}

/// `url` without its query, which may hold a key. Azure's `api-version` is kept.
fn without_secrets(url: &Url) -> Url {
    let mut plain = url.clone();
    plain.set_query(None);
    if let Some((name, version)) = url.query_pairs().find(|(name, _)| name == "api-version") {
        plain.query_pairs_mut().append_pair(&name, &version);
    }
    plain
}

/// A hash of the key in `variable` and of its address. It shows later whether the variable still
/// holds the same key, without the key being stored.
fn key_proof(variable: &str, url: &Url) -> Option<String> {
    let key = std::env::var(variable).ok()?;
    Some(Hasher::new("batch key").part(url.as_str()).part(key.trim()).finish().short())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_discounted_only_where_its_provider_documents_it() {
        for (base_url, discount) in [
            ("https://api.openai.com/v1", 0.5),
            ("https://acme.openai.azure.com/openai/v1", 0.5),
            ("https://gateway.example/openai/deployments/a", 0.0),
            ("https://api.deepinfra.com/v1/openai", 0.2),
            ("https://api.moonshot.ai/v1", 0.4),
            ("http://127.0.0.1:8000/v1", 0.0),
        ] {
            let rates = json!({"input": 0.15, "output": 0.6});
            let config = json!({"base_url": base_url, "model": "m", "usd_per_million": rates});
            let judge = Judge::new("default", &serde_json::from_value(config).unwrap()).unwrap();
            assert_eq!(judge.batch_discount(), discount, "{base_url}");
            let retired = Judge::retired(&judge.batch_terms(), &[]).unwrap();
            assert!(retired.batch_terms() == judge.batch_terms(), "{base_url}");
        }
    }
}
