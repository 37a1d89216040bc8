//! What a judge's tokens cost: the config's rates, or else the `genai-prices` table.

use genai_prices::{Calculator, PriceRequest, UsageKey};
use jiff::Timestamp;
use juror_core::{Rates, Usage, Usd};
use url::Url;

use crate::config::JudgeConfig;

pub(super) enum Price {
    Configured(Rates),
    /// Looked up for each call, since listed prices change with prompt length and with the date.
    Listed {
        provider: String,
        model: String,
    },
}

impl Price {
    pub(super) fn find(config: &JudgeConfig, url: &Url) -> Result<Self, String> {
        if let Some(rates) = config.usd_per_million {
            return Ok(Self::Configured(rates));
        }
        let table = Calculator::bundled();
        let usage =
            listed_usage(&Usage { input_tokens: 1000, output_tokens: 1000, ..Usage::default() });
        let mut request = PriceRequest::new(&config.model, &usage);
        // Behind a gateway that the table does not know, the model's name picks the provider.
        if let Ok(Some(provider)) = table.find_provider(None, Some(url.as_str())) {
            request = request.with_provider_id(provider.id());
        }
        match table.calculate(&request) {
            // A listing at 0 may only mean that nobody knew the price.
            Ok(price)
                if price.input_price > 0.0
                    && (price.output_price > 0.0 || config.model.contains("embed")) =>
            {
                Ok(Self::Listed { provider: price.provider_id, model: config.model.clone() })
            }
            _ => Err(format!(
                "no price is known for the model `{}`; set `usd_per_million = {{ input = 1.0, \
                 output = 5.0 }}` to its prices, or both to 0 for a model that you run yourself",
                config.model
            )),
        }
    }

    pub(super) fn cost(&self, usage: &Usage, at: Timestamp) -> Usd {
        let (provider, model) = match self {
            Self::Configured(rates) => return rates.cost(usage),
            Self::Listed { provider, model } => (provider, model),
        };
        let usage = listed_usage(usage);
        let request =
            PriceRequest::new(model, &usage).with_provider_id(provider).with_timestamp(at);
        // The table computes in floating point, so noise must not round a price up. What it cannot
        // price fits no budget.
        let nanos = Calculator::bundled()
            .calculate(&request)
            .map_or(u64::MAX, |price| (price.total_price * 1e9 - 1e-4).ceil() as u64);
        Usd::from_nanos(nanos)
    }
}

fn listed_usage(usage: &Usage) -> genai_prices::Usage {
    genai_prices::Usage::from([
        (UsageKey::INPUT_TOKENS, usage.input_tokens as f64),
        (UsageKey::OUTPUT_TOKENS, usage.output_tokens as f64),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read_tokens as f64),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens as f64),
    ])
}
