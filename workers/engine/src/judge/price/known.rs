//! All the prices that this process knows: the built-in table, and the downloaded tables.
//!
//! A model costs the most that any of these tables says. So a download can raise a price or add a
//! model, but a wrong download cannot loosen a cap by lowering a price, unless the config accepts
//! lower prices.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::table::{Entry, Table};

/// The limit on all stored downloads together. A year of price changes is a small part of it.
const MOST_KEPT_BYTES: usize = 16 << 20;

static BUILT_IN: LazyLock<Table> = LazyLock::new(|| {
    serde_json::from_str(include_str!("data/table.json")).expect("the built-in table reads")
});

/// The prices in force. They are global because a process has one store, and so one set of
/// downloads for all its judges.
static IN_FORCE: LazyLock<RwLock<Arc<KnownPrices>>> = LazyLock::new(RwLock::default);

/// The downloaded prices, as the store keeps them.
#[derive(Default, Serialize, Deserialize)]
pub struct Downloads {
    latest: Table,
    /// The entries of earlier downloads that a later one has changed or lost.
    earlier: Vec<Table>,
}

/// The downloads that a process has put in force. Every lookup also covers the built-in table.
#[derive(Default)]
pub struct KnownPrices {
    downloads: Downloads,
    /// Whether the latest download alone prices the models that it lists, even if an older table
    /// has a higher price.
    accepts_lower: bool,
    /// When the latest download was made.
    pub refreshed_at: Option<Timestamp>,
    /// When this process put these prices in force.
    pub(super) since: Timestamp,
}

impl Downloads {
    /// Adds the download `feed` as the latest. This is slow, so call it on a blocking thread.
    pub fn with(mut self, feed: &[u8]) -> Result<Self, String> {
        let newer = Table::from_feed(feed).map_err(|why| format!("it is no price table: {why}"))?;
        self.latest.retire(&newer, &mut self.earlier);
        let all = Self { latest: newer, earlier: self.earlier };
        match serde_json::to_vec(&all).is_ok_and(|kept| kept.len() <= MOST_KEPT_BYTES) {
            true => Ok(all),
            false => Err(format!("the stored prices would pass {} MiB", MOST_KEPT_BYTES >> 20)),
        }
    }
}

impl KnownPrices {
    pub fn current() -> Arc<Self> {
        IN_FORCE.read().clone()
    }

    /// Puts `downloads` in force for the calls that are held from now on. This is slow, so call it
    /// on a blocking thread.
    pub fn put_in_force(downloads: Downloads, refreshed_at: Timestamp, accepts_lower: bool) {
        // The matchers are built now, so that no call has to wait for them.
        for table in [&downloads.latest].into_iter().chain(&downloads.earlier) {
            table.matcher();
        }
        let mut in_force = IN_FORCE.write();
        // The clock is read under the lock, so that any call priced after `since` sees these
        // prices.
        let since = Timestamp::now();
        let refreshed_at = Some(refreshed_at);
        *in_force = Self { downloads, accepts_lower, refreshed_at, since }.into();
    }

    /// The day on which the built-in table was copied from its source.
    pub fn built_in_at() -> Timestamp {
        let origin: Value =
            serde_json::from_str(include_str!("data/origin.json")).expect("it reads");
        origin["copied_at"].as_str().and_then(|at| at.parse().ok()).expect("it has its time")
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        [&self.downloads.latest, &*BUILT_IN].into_iter().chain(&self.downloads.earlier)
    }

    /// The providers whose API is at `url`, according to any of the tables.
    pub(super) fn providers_at(&self, url: &str) -> Vec<&str> {
        let mut providers = Vec::from_iter(self.tables().filter_map(|it| it.provider_at(url)));
        providers.dedup();
        providers
    }

    /// Whether the provider itself lists this model, and does not only resell it.
    pub(super) fn lists(&self, provider: &str, model_id: &str) -> bool {
        self.tables().any(|table| table.lists(provider, model_id))
    }

    /// The entries for the model `name` in all tables. The dearest of them gives its price. Without
    /// a `provider`, the entries are those of the model's maker.
    pub(super) fn entries(&self, name: &str, provider: Option<&str>) -> Vec<Entry> {
        let Downloads { latest, earlier } = &self.downloads;
        let mut entries = Vec::from_iter(latest.find(name, provider));
        if self.accepts_lower && !entries.is_empty() {
            return entries;
        }
        entries.extend(BUILT_IN.find(name, provider));
        // An earlier table holds only the entries that have changed, so it may lack the provider
        // that the name would match. It is asked for the provider that the full tables found, and
        // then for the makers whose models that provider resells.
        let seller = entries.first().map(|entry| entry.provider.clone());
        let seller = seller.as_deref().or(provider);
        let resold = seller.filter(|seller| {
            entries.first().is_some_and(|entry| !self.lists(seller, &entry.model_id))
        });
        let makers = resold.map(|seller| latest.makers_resold_by(seller)).unwrap_or_default();
        for table in earlier {
            let of_a_maker = || makers.iter().find_map(|maker| table.find(name, Some(maker)));
            entries.extend(table.find(name, seller).or_else(of_a_maker));
        }
        entries
    }
}

/// The built-in table's entry for the model `name` at its maker.
pub(super) fn built_in(name: &str) -> Option<Entry> {
    BUILT_IN.find(name, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_table_passes_the_checks_of_a_download() {
        assert!(Downloads::default().with(include_bytes!("data/table.json")).is_ok());
        assert!(KnownPrices::built_in_at() > Timestamp::UNIX_EPOCH);
    }
}
