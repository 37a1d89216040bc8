//! What a judge's tokens cost: the config's rates, or else the listed ones.

mod download;
mod known;
mod listing;
mod quote;
mod regions;
mod table;

use std::sync::Arc;

use jiff::Timestamp;
use juror_base::config::{Api, JudgeConfig, ServiceTier};
use juror_core::{Rates, Usage, Usd};
use serde_json::Value;
use url::Url;

pub use self::{
    download::download,
    known::{Downloads, KnownPrices},
};
use self::{
    listing::Listing,
    quote::{Quote, TRIAL},
};
use super::bill::Bill;

/// The lowest plausible price for a million tokens, $0.001. No listed model costs this little for a
/// million tokens, or this much for one token.
const LEAST_RATE: Usd = Usd::from_nanos(1_000_000);
/// A configured rate this many times below the listed rate is taken to be a price for a thousand
/// tokens.
const GREATEST_DISCOUNT: u64 = 200;
/// The multiple of the standard price that is charged for a service tier with no known price. It is
/// above that of any listed tier.
const UNLISTED_TIER_FACTOR: u64 = 3;

/// What a million input tokens of `jev-latest` cost, $0.042. Its output is free.
const JEV_RATE: Usd = Usd::from_nanos(42_000_000);

/// Prices one judge's calls.
pub(super) struct Price {
    source: Source,
    /// The tier that calls ask for, and that holds are priced at.
    tier: ServiceTier,
    /// The share taken off configured rates for a call in the flex tier. It is 0 unless the config
    /// gives a discount, since the rates may be the flex tier's already.
    flex_discount: f64,
}

/// `usd` less the fraction `share` of it, rounded up.
pub fn discounted(usd: Usd, share: f64) -> Usd {
    let millionths = 1_000_000 - (share * 1e6).round() as u128;
    Usd::from_nanos((u128::from(usd.nanos()) * millionths).div_ceil(1_000_000) as u64)
}

/// Where a judge's rates come from.
enum Source {
    /// The config's `usd_per_million`.
    Configured(Rates),
    /// Rates that Juror knows and the tables lack, with a phrase that says whose they are.
    Known(Rates, &'static str),
    /// The price tables, which downloads can change.
    Listed(Box<Listing>),
    /// The listed price that a batched call was held under.
    Kept(Arc<Quote>),
}

/// What a [`Source`] says at one moment.
enum InForce<'a> {
    Configured(&'a Rates),
    Listed(Arc<Quote>),
}

impl Price {
    /// The price of the judge in `config`. It fails if the price is unknown or could be too low,
    /// since the cap would then not hold.
    pub(super) fn find(config: &JudgeConfig, url: &Url) -> Result<Self, String> {
        if let Some(rates) = config.usd_per_million {
            check_unit(&rates, &config.model)?;
            return Ok(Self::new(Source::Configured(rates), config));
        }
        if !config.has_a_listed_price() {
            return Ok(Self::new(unlisted(config, url)?, config));
        }
        let listing = Listing::find(config, url)?;
        let now = Timestamp::now();
        let quote = listing.at(now).quote;
        let standard = quote.cost(&TRIAL, "default", now);
        // The table gives the standard price for a tier that it does not know.
        if config.service_tier == Some(ServiceTier::Priority)
            && quote.cost(&TRIAL, "priority", now) <= standard
        {
            return Err("no price is known for its `service_tier`; set `usd_per_million`".into());
        }
        if let Some(name) = &config.batch_model
            && let Ok(in_batch) = Quote::find(&KnownPrices::current(), name, config, url)
            && in_batch.cost(&TRIAL, "default", now) > standard
        {
            return Err(format!(
                "`{name}` is listed as a dearer model than `{}`, whose price its batches would be \
                 charged at; `batch_model` must be a deployment of the same model",
                config.model
            ));
        }
        Ok(Self::new(Source::Listed(listing.into()), config))
    }

    /// Rebuilds a price from what [`Self::listed_at`] returned.
    pub(super) fn kept(quote: &Value, config: &JudgeConfig) -> Result<Self, String> {
        Ok(Self::new(Source::Kept(Quote::kept(quote, config)?.into()), config))
    }

    fn new(source: Source, config: &JudgeConfig) -> Self {
        let tier = config.service_tier.unwrap_or_default();
        Self { source, tier, flex_discount: config.batch_discount.unwrap_or(0.0) }
    }

    fn in_force(&self, at: Timestamp) -> InForce<'_> {
        match &self.source {
            Source::Configured(rates) | Source::Known(rates, _) => InForce::Configured(rates),
            Source::Listed(listing) => InForce::Listed(listing.at(at).quote),
            Source::Kept(quote) => InForce::Listed(quote.clone()),
        }
    }

    /// The listed price in force at `at`, as JSON that is stored with a batched call. Returns
    /// `None` for configured rates.
    pub(super) fn listed_at(&self, at: Timestamp) -> Option<Value> {
        let InForce::Listed(quote) = self.in_force(at) else { return None };
        Some(quote.for_a_batch())
    }

    /// When the current listed price took effect in this process, or `None` if the price does not
    /// follow the tables.
    pub(super) fn listed_since(&self) -> Option<Timestamp> {
        let Source::Listed(listing) = &self.source else { return None };
        Some(listing.at(Timestamp::now()).since)
    }

    /// A phrase for people that says where the price comes from.
    pub(super) fn origin(&self) -> String {
        if let Source::Known(_, origin) = self.source {
            return origin.to_owned();
        }
        let InForce::Listed(quote) = self.in_force(Timestamp::now()) else {
            return "from the config".to_owned();
        };
        let region = (quote.region_factor > 1.0)
            .then(|| format!(", times {} for the region that it may run in", quote.region_factor));
        format!("at {}'s price in the table{}", quote.provider, region.unwrap_or_default())
    }

    /// What `usage` costs in the dearest service tier that this judge's calls ask for.
    pub(super) fn expected(&self, usage: &Usage, at: Timestamp) -> Usd {
        match self.in_force(at) {
            InForce::Configured(rates) => rates.cost(usage),
            InForce::Listed(quote) if self.tier == ServiceTier::Priority => {
                quote.cost(usage, self.tier.as_str(), at)
            }
            InForce::Listed(quote) => quote.cost(usage, "default", at),
        }
    }

    /// The service tier of `bill`, if it may be dearer than the tier that holds are priced at.
    pub(super) fn unasked_tier<'a>(&self, bill: &'a Bill) -> Option<&'a str> {
        let asked = |tier: &str| self.tier == ServiceTier::Priority && tier == "priority";
        bill.tier.as_deref().filter(|tier| *tier != "flex" && !asked(tier))
    }

    /// What a call cost: the price of its tokens, or the cost that its reply states if that is
    /// more.
    pub(super) fn cost(&self, bill: &Bill, at: Timestamp) -> Usd {
        let expected = self.expected(&bill.usage, at);
        let counted = match self.in_force(at) {
            InForce::Configured(_) if bill.tier.as_deref() == Some("flex") => {
                discounted(expected, self.flex_discount)
            }
            InForce::Configured(_) => expected,
            InForce::Listed(quote) => {
                let listed = quote.cost(&bill.usage, bill.tier.as_deref().unwrap_or("default"), at);
                let surcharge = if bill.regional { listed.nanos().div_ceil(10) } else { 0 };
                Usd::from_nanos(listed.nanos().saturating_add(surcharge))
            }
        };
        // The table gives the standard price for a tier that it does not know, so a tier that was
        // not asked for and seems no dearer is assumed to cost several times as much.
        let counted = match self.unasked_tier(bill) {
            Some(_) if counted <= expected || bill.regional => {
                Usd::from_nanos(counted.nanos().saturating_mul(UNLISTED_TIER_FACTOR))
            }
            _ => counted,
        };
        counted.max(bill.stated)
    }
}

/// The price of a service, which counts no tokens, or of a `systemone` model.
fn unlisted(config: &JudgeConfig, url: &Url) -> Result<Source, String> {
    let of_input = |input| Rates { input, output: Usd::ZERO, cache_read: None, cache_write: None };
    let is_typesafes = url.host_str() == Some("api.typesafe.ai") || quote::is_own_network(url);
    match config.api {
        Api::Http if config.is_free() => Ok(Source::Known(of_input(Usd::ZERO), "free")),
        Api::Http => Ok(Source::Known(of_input(Usd::ZERO), "at its `usd_per_call`")),
        _ if config.model == "jev-latest" && is_typesafes => {
            Ok(Source::Known(of_input(JEV_RATE), "at TypeSafe's price of December 2026"))
        }
        _ => Err(format!(
            "no price is known for the model `{}` at this address; set `usd_per_million = {{ input \
             = 0.05, output = 0 }}` to its prices, or both to 0 for a model that you run yourself",
            config.model
        )),
    }
}

/// Refuses configured rates that look like prices for one token or for a thousand. Such a mistake
/// would let the real bill pass every cap by the same factor.
fn check_unit(rates: &Rates, model: &str) -> Result<(), String> {
    // Only the built-in table is used, so that no download can make a working config invalid.
    let listed = known::built_in(model).and_then(|entry| quote::trial(&entry.sheet, model));
    let least = |trial_usd: Option<f64>| {
        let listed_nanos = trial_usd.map_or(0, |usd| (usd * 1e12) as u64);
        LEAST_RATE.max(Usd::from_nanos(listed_nanos / GREATEST_DISCOUNT))
    };
    let least_input = least(listed.as_ref().map(|price| price.input_price));
    let lines = [
        ("input", Some(rates.input), least_input),
        ("output", Some(rates.output), least(listed.map(|price| price.output_price))),
        ("cache_write", rates.cache_write, least_input),
        ("cache_read", rates.cache_read, Usd::from_nanos(rates.input.nanos() / 500)),
    ];
    for (name, rate, least) in lines {
        if let Some(rate) = rate.filter(|rate| *rate > Usd::ZERO && *rate < least) {
            return Err(format!(
                "`usd_per_million.{name}` is {rate}, which looks like a price per token or per \
                 thousand; give the price of a million tokens, or 0 for a model that you run yourself"
            ));
        }
    }
    Ok(())
}
