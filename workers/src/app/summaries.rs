//! Summaries for a server. Adding up a large store is slow, so its tallies are cached and refreshed
//! in the background. Labels are few and change as people review, so they are always read afresh.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use jiff::Timestamp;
use juror_analysis::{Reviews, Selection, Summary, SummaryRequest, Tallies};
use juror_base::model::{Error, Result, memory::Reservation, moment};
use juror_core::{Lane, RubricRef, Slice};
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::{App, analyses};

/// A store with fewer results than this is added up for every request.
const LARGE: i64 = 50_000;
/// The most views that are cached.
const VIEWS: usize = 32;
/// The most bytes that all cached views take together.
const KEPT_BYTES: usize = 64 << 20;
/// A view that takes more bytes than this is not cached.
const LARGEST_KEPT_BYTES: usize = KEPT_BYTES / 2;
/// A request for tallies that are older than this starts a refresh in the background.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// Tallies that are older than this are not shown.
pub const USABLE_FOR: Duration = Duration::from_secs(600);
/// Tallies stay fresh for this many times as long as they took to gather, so that a view that is
/// slow and popular cannot keep the store busy.
const IDLE_FACTOR: u32 = 20;

/// The filters and the grouping of a summary. It is the key of the cache.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct View {
    pub rubric: Option<RubricRef>,
    pub by: Vec<String>,
    pub model: Option<String>,
    pub lane: Option<Lane>,
    /// The start as the user wrote it, so that `7d` stays the same view as time passes.
    pub since: Option<String>,
    pub tags: Vec<(String, String)>,
    pub slices: Vec<Slice>,
    /// The most rows of a breakdown.
    pub limit: Option<usize>,
    /// Whether to compare the period with an equally long one before it.
    pub has_trend: bool,
}

/// A server's cache of summaries.
pub struct Summaries {
    /// The app with the settings that are in force.
    apps: watch::Receiver<Arc<App>>,
    /// The keys have their tags redacted, since a reload may change what a raw tag matches.
    slots: Cache<View, Arc<Slot>>,
    refreshes: TaskTracker,
}

/// The cache's entry for one view.
#[derive(Default)]
struct Slot {
    latest: Mutex<Option<Arc<Gathered>>>,
    /// Held while the view is gathered, so that concurrent requests share one pass over the store.
    gathering: tokio::sync::Mutex<()>,
}

/// The tallies of one pass over the store, and the request that they answer.
struct Gathered {
    tallies: Tallies,
    selection: Selection,
    request: SummaryRequest,
    began: Instant,
    took: Duration,
}

impl Summaries {
    pub fn new(apps: watch::Receiver<Arc<App>>) -> Self {
        let weight = |_: &View, slot: &Arc<Slot>| {
            let bytes = slot.usable().map_or(0, |gathered| gathered.tallies.bytes);
            bytes.clamp(KEPT_BYTES / VIEWS, KEPT_BYTES) as u32
        };
        let slots = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .weigher(weight)
            .max_capacity(KEPT_BYTES as u64)
            .time_to_idle(USABLE_FOR);
        Self { apps, slots: slots.build(), refreshes: TaskTracker::new() }
    }

    fn app(&self) -> Arc<App> {
        self.apps.borrow().clone()
    }

    fn slot(&self, app: &App, view: &View) -> Arc<Slot> {
        self.slots.get_with(view.as_stored(app), Arc::default)
    }

    /// Inserts a filled slot again, because moka weighs an entry only on insertion.
    fn keep(&self, view: View, slot: Arc<Slot>, bytes: usize) {
        match bytes <= LARGEST_KEPT_BYTES {
            true => self.slots.insert(view, slot),
            false => self.slots.invalidate(&view),
        }
        self.slots.run_pending_tasks();
    }

    /// Returns the summary, and how long ago its scores were read.
    pub async fn get(&self, view: &View) -> Result<(Summary, Duration)> {
        let app = self.app();
        let (selection, request) = view.now()?;
        if !self.is_large().await? {
            return Ok((analyses::summary(&app, selection, request).await?, Duration::ZERO));
        }
        let slot = self.slot(&app, view);
        let gathered = match slot.usable() {
            Some(gathered) if gathered.is_fresh() || slot.gathering.try_lock().is_err() => gathered,
            Some(gathered) => {
                self.refreshes.spawn(slot.clone().refresh_ahead(app.clone(), view.clone()).boxed());
                gathered
            }
            None => slot.clone().refresh(app.clone(), view.clone()).boxed().await?,
        };
        self.keep(view.as_stored(&app), slot, gathered.tallies.bytes);
        let Gathered { tallies, selection, request, began, .. } = &*gathered;
        let source = analyses::source(&app, selection.clone()).await?;
        let reviews = source.reviews(request.rubric.as_ref()).await?;
        Ok((tallies.summary_with(&source, request.clone(), &reviews).await?, began.elapsed()))
    }

    /// Does what [`Self::get`] does, but never waits for a large store. If the view is not cached,
    /// it starts gathering it in the background and returns `None`.
    pub async fn if_ready(&self, view: &View) -> Result<Option<(Summary, Duration)>> {
        let app = self.app();
        let slot = self.slot(&app, view);
        if slot.usable().is_some() || !self.is_large().await? {
            return self.get(view).await.map(Some);
        }
        if slot.gathering.try_lock().is_ok() {
            self.refreshes.spawn(slot.refresh_ahead(app.clone(), view.clone()).boxed());
        }
        Ok(None)
    }

    /// Gathers `views` ahead of any request, if the store is large.
    pub async fn prepare(&self, views: &[View]) -> Result<()> {
        if self.is_large().await? {
            let app = self.app();
            for view in views {
                self.slot(&app, view).refresh_ahead(app.clone(), view.clone()).boxed().await;
            }
        }
        Ok(())
    }

    async fn is_large(&self) -> Result<bool> {
        let (first, last) = self.app().store().await?.index.extent().await?;
        Ok(last - first >= LARGE)
    }
}

impl Slot {
    fn usable(&self) -> Option<Arc<Gathered>> {
        let latest = self.latest.lock().clone();
        latest.filter(|it| it.began.elapsed() < USABLE_FOR + it.took)
    }

    /// Gathers the view for a later request. It reserves its own memory, as no request covers it.
    async fn refresh_ahead(self: Arc<Self>, app: Arc<App>, view: View) {
        let memory = Reservation::new(FRESH_FOR);
        if let Err(error) = memory.cover(self.refresh(app, view).boxed()).await {
            tracing::debug!("a summary is not ready: {error}");
        }
    }

    async fn refresh(self: Arc<Self>, app: Arc<App>, view: View) -> Result<Arc<Gathered>> {
        let _guard = self.gathering.lock().await;
        if let Some(meanwhile) = self.usable().filter(|it| it.is_fresh()) {
            return Ok(meanwhile);
        }
        let (selection, request) = view.now()?;
        let began = Instant::now();
        let source = analyses::source(&app, selection.clone()).await?;
        let tallies = Tallies::gather(&source, request.clone(), &Reviews::default()).await?;
        let gathered = Gathered { tallies, selection, request, began, took: began.elapsed() };
        Ok(self.latest.lock().insert(gathered.into()).clone())
    }
}

impl Gathered {
    fn is_fresh(&self) -> bool {
        self.began.elapsed()
            < FRESH_FOR.max(self.took * IDLE_FACTOR).min(USABLE_FOR / 4 + self.took)
    }
}

impl View {
    fn as_stored(&self, app: &App) -> Self {
        Self { tags: app.as_stored(&self.tags), ..self.clone() }
    }

    /// Turns the view into a request, with a relative `since` counted back from this moment.
    fn now(&self) -> Result<(Selection, SummaryRequest)> {
        let Self { rubric, by, model, lane, since, tags, slices, limit, has_trend } = self.clone();
        let since = since.as_deref().map(moment).transpose();
        let since = since.map_err(|why| Error::invalid(why).context("`since`"))?;
        // A trend needs the period before too, so it reads twice as far back.
        let twice =
            |since: Timestamp| since.checked_sub(Timestamp::now().duration_since(since)).ok();
        let trend_since = has_trend.then(|| since.unwrap_or(Timestamp::MIN));
        let since = if has_trend { since.and_then(twice) } else { since };
        Ok((
            Selection { results: None, model, lane, since, tags, slices },
            SummaryRequest { rubric, by, limit, at_most: None, trend_since },
        ))
    }
}
