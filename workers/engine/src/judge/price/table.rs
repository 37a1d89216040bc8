//! One table of prices, in the form that the genai-prices project publishes.

use std::sync::OnceLock;

use genai_prices::{Calculator, PriceRequest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The kinds of price that a judge's call can incur. All others are dropped from a download.
/// `deploy/release/prices.py` has the same list.
const PRICE_KEYS: [&str; 6] = [
    "input_mtok",
    "output_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "cache_write_1h_mtok",
    "requests_kcount",
];
/// The highest plausible price, in dollars for a million tokens. The dearest listed model costs
/// 600.
const GREATEST_RATE: f64 = 10_000.0;

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Table {
    providers: Vec<Provider>,
    /// Finds providers and models by the table's matching rules. It holds `None` if those rules
    /// cannot be read.
    #[serde(skip)]
    matcher: OnceLock<Option<Calculator>>,
}

#[derive(Serialize, Deserialize)]
struct Provider {
    id: String,
    name: String,
    api_pattern: String,
    model_match: Option<Value>,
    provider_match: Option<Value>,
    /// The makers whose prices apply to models that this provider resells and does not list.
    fallback_model_providers: Option<Vec<String>>,
    models: Vec<Model>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Model {
    id: String,
    /// The rule for the names that mean this model.
    #[serde(rename = "match")]
    names: Value,
    #[serde(flatten)]
    sheet: Sheet,
}

/// All of one model's prices: by date, by the prompt's length and by service tier.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Sheet {
    prices: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    price_variants: Option<Vec<Value>>,
}

/// What a table has for a model's name.
pub(super) struct Entry {
    pub(super) provider: String,
    pub(super) model_id: String,
    pub(super) sheet: Sheet,
}

impl Table {
    /// Parses a download, and keeps only the prices that a judge can incur. One implausible price
    /// refuses the whole download.
    pub(super) fn from_feed(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct WithUnits {
            providers: Table,
        }
        let read = match bytes.trim_ascii_start().starts_with(b"{") {
            true => serde_json::from_slice::<WithUnits>(bytes).map(|feed| feed.providers),
            false => serde_json::from_slice::<Self>(bytes),
        };
        let mut table = read.map_err(|error| error.to_string())?;
        for model in table.providers.iter_mut().flat_map(|provider| &mut provider.models) {
            model.sheet.trim().map_err(|why| format!("the model `{}` {why}", model.id))?;
        }
        if table.providers.iter().all(|provider| provider.models.is_empty()) {
            return Err("it lists no model".to_owned());
        }
        Calculator::from_json(json!(table).to_string()).map_err(|error| error.to_string())?;
        Ok(table)
    }

    /// The provider whose API is at this address.
    pub(super) fn provider_at(&self, url: &str) -> Option<&str> {
        Some(self.matcher()?.find_provider(None, Some(url)).ok()??.id())
    }

    /// Whether the provider itself lists this model, and does not only resell it.
    pub(super) fn lists(&self, provider: &str, model_id: &str) -> bool {
        self.models_of(provider).any(|model| model.id == model_id)
    }

    /// The entry for the model `name` at `provider`, or at the model's maker if there is no
    /// provider.
    pub(super) fn find(&self, name: &str, provider: Option<&str>) -> Option<Entry> {
        let usage = genai_prices::Usage::default();
        let mut request = PriceRequest::new(name, &usage);
        request.provider_id = provider;
        let found = self.matcher()?.calculate(&request).ok()?;
        let (owner, model_id) = found.model_id.split_once(' ')?;
        let sheet = &self.models_of(owner).find(|model| model.id == model_id)?.sheet;
        // A maker's service tiers are not those of a provider that resells its model.
        let sheet = if owner == found.provider_id { sheet.clone() } else { sheet.without_tiers() };
        Some(Entry { provider: found.provider_id, model_id: model_id.to_owned(), sheet })
    }

    /// Retires this table in favour of `newer`, without forgetting any price. Each entry that
    /// `newer` has changed or lost moves to the first table of `earlier` that has no entry for its
    /// model, or to a new table at the end.
    pub(super) fn retire(self, newer: &Self, earlier: &mut Vec<Self>) {
        for mut provider in self.providers {
            for model in std::mem::take(&mut provider.models) {
                let has_it = |table: &Self| table.models_of(&provider.id).any(|it| *it == model);
                if has_it(newer) || earlier.iter().any(has_it) {
                    continue;
                }
                let free = earlier.iter().position(|table| !table.lists(&provider.id, &model.id));
                let index = free.unwrap_or(earlier.len());
                if free.is_none() {
                    earlier.push(Self::default());
                }
                earlier[index].add(&provider, model);
            }
        }
    }

    /// The makers whose prices stand in for models that `provider` does not list.
    pub(super) fn makers_resold_by(&self, provider: &str) -> &[String] {
        let own = self.providers.iter().find(|it| it.id == provider);
        own.and_then(|it| it.fallback_model_providers.as_deref()).unwrap_or_default()
    }

    fn add(&mut self, provider: &Provider, model: Model) {
        self.matcher = OnceLock::new();
        match self.providers.iter_mut().find(|it| it.id == provider.id) {
            Some(own) => own.models.push(model),
            None => self.providers.push(provider.with_models(vec![model])),
        }
    }

    fn models_of<'a>(&'a self, provider: &'a str) -> impl Iterator<Item = &'a Model> {
        self.providers.iter().filter(move |it| it.id == provider).flat_map(|it| &it.models)
    }

    /// The calculator that matches names and URLs against this table. It is built on first use,
    /// which takes tens of milliseconds.
    pub(super) fn matcher(&self) -> Option<&Calculator> {
        // A match returns only the model's id, so that id is made to name its provider too.
        let without_prices = |provider: &Provider| {
            let models = provider.models.iter().map(|model| Model {
                id: format!("{} {}", provider.id, model.id),
                names: model.names.clone(),
                sheet: Sheet { prices: json!({}), price_variants: None },
            });
            provider.with_models(models.collect())
        };
        let make = || {
            let providers = Vec::from_iter(self.providers.iter().map(without_prices));
            Calculator::from_json(serde_json::to_vec(&providers).ok()?).ok()
        };
        self.matcher.get_or_init(make).as_ref()
    }
}

impl Provider {
    fn with_models(&self, models: Vec<Model>) -> Self {
        Self {
            id: self.id.clone(),
            name: self.name.clone(),
            api_pattern: self.api_pattern.clone(),
            model_match: self.model_match.clone(),
            provider_match: self.provider_match.clone(),
            fallback_model_providers: self.fallback_model_providers.clone(),
            models,
        }
    }
}

impl Sheet {
    /// The name of the one provider and of the one model that [`Self::calculator`] knows.
    pub(super) const NAME: &str = "sheet";

    /// A calculator that knows only these prices, so that no matching rule can pick others.
    pub(super) fn calculator(&self) -> Option<Calculator> {
        let name = Self::NAME;
        let model =
            Model { id: name.to_owned(), names: json!({"equals": name}), sheet: self.clone() };
        let table = json!([{"id": name, "name": name, "api_pattern": name, "models": [model]}]);
        Calculator::from_json(table.to_string()).ok()
    }

    pub(super) fn without_tiers(&self) -> Self {
        Self { prices: self.prices.clone(), price_variants: None }
    }

    /// Drops the prices that no judge's call can incur, and checks that the rest are plausible.
    fn trim(&mut self) -> Result<(), String> {
        let is_for_a_tier = |variant: &Value| {
            variant["when"].as_object().is_some_and(|it| it.keys().eq(["service_tier"]))
        };
        self.price_variants.iter_mut().for_each(|variants| variants.retain(is_for_a_tier));
        self.price_variants.take_if(|variants| variants.is_empty());
        let variants = self.price_variants.iter_mut().flatten();
        variants.filter_map(|variant| variant.get_mut("prices")).try_for_each(trim_rates)?;
        match &mut self.prices {
            Value::Array(dated) => {
                dated.iter_mut().filter_map(|it| it.get_mut("prices")).try_for_each(trim_rates)
            }
            undated => trim_rates(undated),
        }
    }
}

fn trim_rates(rates: &mut Value) -> Result<(), String> {
    let rates = rates.as_object_mut().ok_or("has prices that are no object")?;
    rates.retain(|key, rate| PRICE_KEYS.contains(&key.as_str()) && !rate.is_null());
    rates.values_mut().try_for_each(check_rate)
}

/// Checks a price, or each price in a list of tiers. It also rewrites each number in one form, so
/// that an unchanged price compares as equal in the next download.
fn check_rate(rate: &mut Value) -> Result<(), String> {
    match rate {
        Value::Array(tiers) => tiers.iter_mut().try_for_each(check_rate),
        Value::Object(parts) => {
            let mut prices = parts.iter_mut().filter(|(key, _)| *key != "start");
            prices.try_for_each(|(_, part)| check_rate(part))
        }
        _ => {
            let usd = rate.as_f64().filter(|usd| (0.0..=GREATEST_RATE).contains(usd));
            let usd = usd.ok_or("has a price that cannot be right")?;
            *rate = json!((usd * 1e9).round() / 1e9);
            Ok(())
        }
    }
}
