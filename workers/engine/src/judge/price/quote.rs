//! One model's listed price at one address, as it was known at one moment.

use genai_prices::{Calculator, PriceCalculation, PriceRequest, UsageKey};
use jiff::Timestamp;
use juror_base::config::JudgeConfig;
use juror_core::{Usage, Usd};
use serde::Deserialize;
use serde_json::{Value, json};
use url::{Host, Url};

use super::{known::KnownPrices, regions, table::Sheet};

/// Makers whose closed models cost the same through any gateway, since nobody else can serve them.
const SOLE_SELLERS: [&str; 3] = ["openai", "anthropic", "google"];
/// A sample usage, for checking that a model has a price and for comparing two prices.
pub(super) const TRIAL: Usage =
    Usage { input_tokens: 1000, output_tokens: 1000, cache_read_tokens: 0, cache_write_tokens: 0 };

/// One model's listed price at one address.
pub(super) struct Quote {
    pub(super) provider: String,
    /// The model's prices in each known table. A call costs the most that any of them says.
    sheets: Vec<Sheet>,
    /// One calculator for each of `sheets`.
    calculators: Vec<Calculator>,
    /// The multiple of the listed price that is charged in the judge's region.
    pub(super) region_factor: f64,
    /// Whether prompts are cached for an hour, which makes writing to the cache dearer.
    caches_for_an_hour: bool,
}

/// The part of a quote that is stored with a batched call.
#[derive(Deserialize)]
struct Kept {
    sheets: Vec<Sheet>,
    region_factor: f64,
}

impl Quote {
    /// Looks up the price of `model` at `url`. A reseller sets its own prices, so the maker's price
    /// stands in for a reseller's only if the config asks for that with `priced_as`.
    pub(super) fn find(
        known: &KnownPrices,
        model: &str,
        config: &JudgeConfig,
        url: &Url,
    ) -> Result<Self, String> {
        // Find the model's entries, under `priced_as` or else under the provider at this address.
        let hosts = known.providers_at(url.as_str());
        let mut entries = match &config.priced_as {
            None if !hosts.is_empty() => {
                hosts.iter().flat_map(|host| known.entries(model, Some(host))).collect()
            }
            named => known.entries(model, named.as_deref()),
        };
        entries.retain(|entry| trial(&entry.sheet, model).is_some());
        let provider = entries.first().map(|entry| entry.provider.clone()).ok_or_else(|| {
            let at = config.priced_as.as_ref().map(|name| format!(" at `{name}`"));
            format!(
                "no price is known for the model `{model}`{}; set `usd_per_million = {{ input = \
                 1.0, output = 5.0 }}` to its prices, or both to 0 for a model that you run yourself",
                at.unwrap_or_default()
            )
        })?;

        // Refuse a price that may not be what this address charges.
        let is_the_sellers = if hosts.is_empty() {
            is_own_network(url)
                && SOLE_SELLERS.contains(&provider.as_str())
                && !["/", "oss", "gemma"].iter().any(|open| model.contains(open))
        } else {
            entries.iter().any(|entry| hosts.iter().any(|host| known.lists(host, &entry.model_id)))
        };
        if !is_the_sellers && config.priced_as.is_none() {
            let maker = known.entries(model, None).into_iter().next();
            let maker = maker.map_or(provider, |entry| entry.provider);
            return Err(format!(
                "no price is known for `{model}` at {}, which may charge more than the model's \
                 maker; set `usd_per_million` to its prices, or `priced_as = \"{maker}\"` if they \
                 are the same",
                url.host_str().unwrap_or_default()
            ));
        }

        // `priced_as` chooses only the listed price. The host still adds its region's surcharge.
        let factors = entries.iter().flat_map(|entry| {
            let sellers = hosts.iter().copied().chain([entry.provider.as_str()]);
            sellers.map(|seller| regions::factor(seller, &entry.model_id, url))
        });
        let region_factor = factors.fold(1.0, f64::max);
        let mut sheets = Vec::new();
        for entry in entries {
            if !sheets.contains(&entry.sheet) {
                sheets.push(entry.sheet);
            }
        }
        Self::new(provider, Kept { sheets, region_factor }, config)
    }

    /// Rebuilds a quote from what [`Self::for_a_batch`] returned.
    pub(super) fn kept(quote: &Value, config: &JudgeConfig) -> Result<Self, String> {
        let kept = Kept::deserialize(quote).map_err(|error| error.to_string())?;
        Self::new(String::new(), kept, config)
    }

    fn new(provider: String, kept: Kept, config: &JudgeConfig) -> Result<Self, String> {
        let Kept { sheets, region_factor } = kept;
        let calculators: Option<Vec<_>> = sheets.iter().map(Sheet::calculator).collect();
        let calculators = calculators.ok_or("its listed prices cannot be read")?;
        let caches_for_an_hour = config.caches_for_an_hour();
        Ok(Self { provider, sheets, calculators, region_factor, caches_for_an_hour })
    }

    /// This quote as JSON that is stored with a batched call, so that any process can charge the
    /// call at this price.
    pub(super) fn for_a_batch(&self) -> Value {
        let sheets = Vec::from_iter(self.sheets.iter().map(Sheet::without_tiers));
        json!({"sheets": sheets, "region_factor": self.region_factor})
    }

    pub(super) fn has_the_prices_of(&self, other: &Self) -> bool {
        self.region_factor == other.region_factor
            && self.sheets.len() == other.sheets.len()
            && self.sheets.iter().all(|sheet| other.sheets.contains(sheet))
    }

    /// What `usage` costs in the service tier `tier`, on the date of `at`.
    pub(super) fn cost(&self, usage: &Usage, tier: &str, at: Timestamp) -> Usd {
        let usage = listed_usage(usage, self.caches_for_an_hour);
        let mut request = request(&usage).with_timestamp(at);
        if tier != "default" {
            request = request.with_price_context("service_tier", tier);
        }
        // The library computes in floating point, and the small subtraction keeps its noise from
        // rounding a price up. A usage that it cannot price costs the maximum, and fits no budget.
        let nanos = |calculator: &Calculator| {
            let usd = calculator.calculate(&request).map(|it| it.total_price * self.region_factor);
            usd.map_or(u64::MAX, |usd| (usd * 1e9 - 1e-4).ceil() as u64)
        };
        Usd::from_nanos(self.calculators.iter().map(nanos).max().unwrap_or(u64::MAX))
    }
}

/// What [`TRIAL`] costs by `sheet`. Returns `None` for a price of 0, which may only mean that
/// nobody knew the price. An embedding model needs no price for output.
pub(super) fn trial(sheet: &Sheet, model: &str) -> Option<PriceCalculation> {
    let price = sheet.calculator()?.calculate(&request(&listed_usage(&TRIAL, false))).ok()?;
    let is_priced = price.output_price > 0.0 || model.contains("embed");
    (price.input_price > 0.0 && is_priced).then_some(price)
}

fn request(usage: &genai_prices::Usage) -> PriceRequest<'_> {
    PriceRequest::new(Sheet::NAME, usage).with_provider_id(Sheet::NAME)
}

/// `usage` in the form that the genai-prices library takes.
fn listed_usage(usage: &Usage, caches_for_an_hour: bool) -> genai_prices::Usage {
    let for_an_hour = if caches_for_an_hour { usage.cache_write_tokens } else { 0 };
    genai_prices::Usage::from([
        (UsageKey::INPUT_TOKENS, usage.input_tokens as f64),
        (UsageKey::OUTPUT_TOKENS, usage.output_tokens as f64),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read_tokens as f64),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens as f64),
        (UsageKey::CACHE_WRITE_1H_TOKENS, for_an_hour as f64),
    ])
}

/// Whether `url` is on a private network. A gateway there is the team's own, so the team pays the
/// maker's price.
pub(super) fn is_own_network(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_private(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
        Some(Host::Domain(name)) => name
            .rsplit_once('.')
            .is_none_or(|(_, last)| ["internal", "local", "localhost", "svc"].contains(&last)),
        None => false,
    }
}
