//! A judge's listed price over time, as downloads change it.
//!
//! A call's hold and its settlement are priced as of the same moment. Each quote is kept with the
//! moment at which it took effect, so a download between the two changes neither.

use std::sync::Arc;

use jiff::Timestamp;
use juror_base::config::JudgeConfig;
use parking_lot::Mutex;
use url::Url;

use super::{known::KnownPrices, quote::Quote};

/// The listed price of one judge's model, with every earlier price that this process has used.
pub(super) struct Listing {
    config: JudgeConfig,
    url: Url,
    history: Mutex<History>,
}

struct History {
    /// The `since` of the [`KnownPrices`] that were last checked for a new quote.
    seen: Timestamp,
    /// The quotes, oldest first. There is always at least one.
    quotes: Vec<DatedQuote>,
}

/// A quote, and the moment at which it took effect.
#[derive(Clone)]
pub(super) struct DatedQuote {
    pub(super) since: Timestamp,
    pub(super) quote: Arc<Quote>,
}

impl Listing {
    /// Looks the model of `config` up in the prices in force. It fails if no price is known.
    pub(super) fn find(config: &JudgeConfig, url: &Url) -> Result<Self, String> {
        let known = KnownPrices::current();
        let quote = Quote::find(&known, &config.model, config, url)?.into();
        let quotes = vec![DatedQuote { since: Timestamp::now(), quote }];
        let history = History { seen: known.since, quotes }.into();
        Ok(Self { config: config.clone(), url: url.clone(), history })
    }

    /// The quote for a call that was held at `moment`. It first adds a new quote to the history if
    /// a download has changed the price.
    pub(super) fn at(&self, moment: Timestamp) -> DatedQuote {
        let mut history = self.history.lock();
        let known = KnownPrices::current();
        if std::mem::replace(&mut history.seen, known.since) != known.since
            && let Ok(quote) = Quote::find(&known, &self.config.model, &self.config, &self.url)
            && history.quotes.last().is_some_and(|last| !last.quote.has_the_prices_of(&quote))
        {
            history.quotes.push(DatedQuote { since: known.since, quote: quote.into() });
        }
        let in_force = history.quotes.iter().rfind(|dated| dated.since < moment);
        in_force.unwrap_or(&history.quotes[0]).clone()
    }
}
