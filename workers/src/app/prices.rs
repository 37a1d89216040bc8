//! Keeps the price table current. One process a day fetches it, and all read it from the store.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use juror_base::{
    config::Config,
    model::{Error, Result, background, counted},
};
use juror_core::Hasher;
use juror_engine::judge::{self, Downloads, Judge, KnownPrices};
use juror_store::{Cycle, Store};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use url::Url;

use super::App;

/// The names of the rows of the store's `watches` that hold [`Refreshes`] and [`Downloads`].
const REFRESHES: &str = "price refreshes";
const DOWNLOADS: &str = "price downloads";
/// The store deletes a watch that has long been due, so these two never fall due.
const KEPT_FOR: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const BETWEEN_TRIES: SignedDuration = SignedDuration::from_hours(24);
/// How often a process checks whether a download is due, or another process has made one.
pub const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How long a process's first calls wait for the day's download, so that they use its prices.
const HEAD_START: Duration = Duration::from_secs(2);
const STALE_AFTER_DAYS: u64 = 14;
/// What the log says in front of the cause when a refresh fails.
pub const NOT_REFRESHED: &str = "the price table stays as it is";

/// The fleet's record of its attempts to download the table.
#[derive(Default, Serialize, Deserialize)]
struct Refreshes {
    /// When each source was tried in the last day, by a hash of the source's URL.
    tried_at: BTreeMap<String, Timestamp>,
    succeeded_at: Option<Timestamp>,
    /// Why the last attempt failed, if it did.
    failure: Option<String>,
}

/// How old the price table is.
#[derive(Serialize)]
pub struct TableAge {
    pub age_seconds: u64,
    /// When the table was downloaded. It is `None` while the built-in table is the newest.
    pub refreshed_at: Option<Timestamp>,
    /// Why the last refresh failed, if it did.
    pub refresh_failure: Option<String>,
}

impl TableAge {
    pub async fn read(store: &Store) -> Result<Self> {
        let Cycle { now, state, .. } = store.alarms.begin_cycle::<Refreshes>(REFRESHES).await?;
        let built_in_at = KnownPrices::built_in_at();
        let refreshed_at = state.succeeded_at.filter(|at| *at > built_in_at);
        let age = now.duration_since(refreshed_at.unwrap_or(built_in_at));
        let age_seconds = age.as_secs().try_into().unwrap_or(0);
        Ok(Self { age_seconds, refreshed_at, refresh_failure: state.failure })
    }

    pub fn is_stale(&self) -> bool {
        self.days() >= STALE_AFTER_DAYS
    }

    fn days(&self) -> u64 {
        self.age_seconds / (24 * 3600)
    }

    pub fn describe(&self) -> String {
        let origin = if self.refreshed_at.is_some() { "downloaded" } else { "built-in" };
        let failure = self.refresh_failure.as_ref();
        let failure = failure.map(|why| format!(", and the last refresh failed: {why}"));
        let age = counted(self.days(), "day");
        format!("the {origin} table is {age} old{}", failure.unwrap_or_default())
    }
}

/// Whether any judge is priced by the table.
pub fn uses_the_table(config: &Config) -> bool {
    config.judges.values().any(|judge| judge.has_a_listed_price())
}

impl App {
    /// Builds the config's judges, at the prices that the store has.
    pub(super) async fn judges(&self) -> Result<BTreeMap<String, Judge>> {
        let config = &self.config;
        if uses_the_table(config)
            && let Some(store) = self.existing_store().await?
        {
            logged(load(store, config).await);
        }
        match judge::all(config) {
            // A judge's model may be newer than the table, so try again after a download.
            Err(_) if source(config).is_some() => {
                Box::pin(refresh(self.store().await?, config)).await;
                judge::all(config)
            }
            judges => judges,
        }
    }

    /// Keeps the prices current until the app is closed, for a command that calls judges.
    pub(super) async fn keep_prices_current(&self, store: &Store) {
        if !uses_the_table(&self.config) {
            return;
        }
        refresh_briefly(store, &self.config).await;
        let store = store.clone();
        let config = self.config.clone();
        let closed = self.batch_runners.1.clone();
        let refreshing = Box::pin(async move {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                refresh(&store, &config).await;
            }
        });
        background::spawn("prices", async move {
            closed.run_until_cancelled(refreshing).await;
        });
    }
}

/// Refreshes the table if a worker's judges cannot be built, since one of their models may be newer
/// than the built-in table. If the store is down, building the judges reports the missing price.
pub async fn look_up_new_models(store: &Store, config: &Config) {
    if uses_the_table(config) && judge::all(config).is_err() && store.prepare().await.is_ok() {
        refresh(store, config).await;
    }
}

/// Loads the stored prices, and makes the day's download if that is due. A failed download is no
/// error here: it is logged and stored, and `juror status` reports it.
pub async fn try_refresh(store: &Store, config: &Config) -> Result<()> {
    if let Some(url) = claim_download(store, config).await? {
        finish(store, config, Box::pin(judge::download_prices(&url)).await).await;
    }
    Ok(())
}

/// Calls [`try_refresh`], and only logs a failure.
pub async fn refresh(store: &Store, config: &Config) {
    logged(try_refresh(store, config).await);
}

/// Does what [`refresh`] does, but leaves a slow download to finish in the background.
pub async fn refresh_briefly(store: &Store, config: &Config) {
    let Some(url) = logged(claim_download(store, config).await).flatten() else { return };
    let mut download = Box::pin(async move { judge::download_prices(&url).await });
    if let Ok(downloaded) = tokio::time::timeout(HEAD_START, &mut download).await {
        return finish(store, config, downloaded).await;
    }
    let store = store.clone();
    let config = config.clone();
    background::spawn("downloading prices", async move {
        finish(&store, &config, download.await).await;
    });
}

/// Returns the table's URL, unless downloads are turned off or no judge needs current prices.
fn source(config: &Config) -> Option<&Url> {
    config.prices.source.as_ref().filter(|_| judge::needs_current_prices(config))
}

/// Loads the stored prices. Returns the URL to fetch if the day's download falls to this process.
async fn claim_download(store: &Store, config: &Config) -> Result<Option<Url>> {
    let mut refreshes = Box::pin(load(store, config)).await?;
    let Some(url) = source(config) else { return Ok(None) };
    let name = Hasher::new("price source").part(url.as_str()).finish().short();
    let now = refreshes.now;
    refreshes.state.tried_at.retain(|_, at| now.duration_since(*at).abs() < BETWEEN_TRIES);
    if refreshes.state.tried_at.insert(name, now).is_some() {
        return Ok(None);
    }
    // The attempt is stored first, so that neither a crash nor a failure brings a second that day.
    let is_ours = store.alarms.save(&mut refreshes, KEPT_FOR, &[]).await?;
    Ok(is_ours.then(|| url.clone()))
}

/// Stores a download or the cause of its failure, and then loads the stored prices.
async fn finish(store: &Store, config: &Config, downloaded: Result<Vec<u8>, String>) {
    let outcome = match downloaded {
        Ok(feed) => Box::pin(store_download(store, feed)).await.map_err(|error| error.to_string()),
        Err(why) => Err(why),
    };
    let failure = outcome.err().map(|why| juror_core::limits::clip(&why, 300));
    if let Some(why) = &failure {
        tracing::warn!("the price table is not refreshed, and stays as it is: {why}");
    }
    logged(Box::pin(record_outcome(store, failure)).await);
    logged(Box::pin(load(store, config)).await);
}

/// Checks a downloaded table, and stores it with the earlier downloads.
async fn store_download(store: &Store, feed: Vec<u8>) -> Result<()> {
    let mut watch = store.alarms.begin_cycle::<Downloads>(DOWNLOADS).await?;
    let before = std::mem::take(&mut watch.state);
    let added = spawn_blocking(move || before.with(&feed)).await.map_err(Error::unavailable)?;
    watch.state = added.map_err(Error::invalid)?;
    match store.alarms.save(&mut watch, KEPT_FOR, &[]).await? {
        true => Ok(()),
        false => Err(Error::conflict("another process stored a download meanwhile")),
    }
}

/// Records how a download ended. It tries again if another process saved the record meanwhile.
async fn record_outcome(store: &Store, failure: Option<String>) -> Result<()> {
    loop {
        let mut watch = store.alarms.begin_cycle::<Refreshes>(REFRESHES).await?;
        if failure.is_none() {
            watch.state.succeeded_at = Some(watch.now);
        }
        watch.state.failure.clone_from(&failure);
        if store.alarms.save(&mut watch, KEPT_FOR, &[]).await? {
            return Ok(());
        }
    }
}

/// Makes this process use the stored prices, unless it does already.
async fn load(store: &Store, config: &Config) -> Result<Cycle<Refreshes>> {
    let watch = store.alarms.begin_cycle::<Refreshes>(REFRESHES).await?;
    if let Some(at) = watch.state.succeeded_at
        && KnownPrices::current().refreshed_at != Some(at)
    {
        let downloads = store.alarms.begin_cycle::<Downloads>(DOWNLOADS).await?.state;
        let accepts_lower = config.prices.accepts_lower;
        let taking_up =
            spawn_blocking(move || KnownPrices::put_in_force(downloads, at, accepts_lower));
        taking_up.await.map_err(Error::unavailable)?;
        tracing::info!("using the prices that were downloaded at {at}");
    }
    Ok(watch)
}

/// Logs an error and drops it, since work can go on at the prices that the process has.
fn logged<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| tracing::warn!("{NOT_REFRESHED}: {error}")).ok()
}
