//! Summaries for a server. Those of a large store are gathered ahead and shared, so that nobody
//! waits for a million results. Labels are always read afresh.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use jiff::Timestamp;
use juror_core::RubricRef;
use moka::sync::Cache;
use tokio::sync::watch;

use super::{App, analyses};
use crate::{
    analysis::{Selection, Summary, SummaryRequest, Tallies},
    model::{Error, Result, moment},
};

/// A store with fewer results is read for every request.
const LARGE: i64 = 50_000;
const VIEWS: u64 = 32;
/// What is older than the first is gathered again in the background, and is not shown after the second.
const FRESH_FOR: Duration = Duration::from_secs(10);
const USABLE_FOR: Duration = Duration::from_secs(600);
/// However often a view is asked for, gathering it takes no more than one part in this many of the time.
const IDLE_PARTS: u32 = 20;

/// What is asked for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct View {
    pub rubric: Option<RubricRef>,
    pub by: Vec<String>,
    pub model: Option<String>,
    /// As it was written, so that `7d` stays the same view.
    pub since: Option<String>,
    pub tags: Vec<(String, String)>,
    /// With a trend, against as long a time before `since`.
    pub has_trend: bool,
}

pub struct Summaries {
    /// With the settings in force.
    apps: watch::Receiver<Arc<App>>,
    /// By views with their tags as the store has them, which a reload may change.
    slots: Cache<View, Arc<Slot>>,
}

#[derive(Default)]
struct Slot {
    latest: Mutex<Option<Arc<Gathered>>>,
    gathering: tokio::sync::Mutex<()>,
}

struct Gathered {
    tallies: Tallies,
    selection: Selection,
    request: SummaryRequest,
    began: Instant,
    took: Duration,
}

impl Summaries {
    pub fn new(apps: watch::Receiver<Arc<App>>) -> Self {
        Self { apps, slots: Cache::builder().max_capacity(VIEWS).time_to_idle(USABLE_FOR).build() }
    }

    fn app(&self) -> Arc<App> {
        self.apps.borrow().clone()
    }

    fn slot(&self, app: &App, view: &View) -> Arc<Slot> {
        self.slots.get_with(View { tags: app.as_stored(&view.tags), ..view.clone() }, Arc::default)
    }

    /// With how long ago the scores were read.
    pub async fn get(&self, view: &View) -> Result<(Summary, Duration)> {
        let (app, (selection, request)) = (self.app(), view.now()?);
        if !self.is_large().await? {
            return Ok((analyses::summary(&app, selection, request).await?, Duration::ZERO));
        }
        let slot = self.slot(&app, view);
        let gathered = match slot.usable() {
            Some(gathered) if gathered.is_fresh() || slot.gathering.try_lock().is_err() => gathered,
            Some(gathered) => {
                tokio::spawn(slot.refresh(app.clone(), view.clone()).boxed());
                gathered
            }
            // In a task, so that the work is not lost if the client leaves.
            None => tokio::spawn(slot.refresh(app.clone(), view.clone()).boxed())
                .await
                .map_err(Error::unavailable)??,
        };
        let Gathered { tallies, selection, request, began, .. } = &*gathered;
        let source = analyses::source(&app, selection.clone()).await?;
        let labels = source.labels(request.rubric.as_ref()).await?;
        Ok((tallies.summary_with(&source, request.clone(), &labels).await?, began.elapsed()))
    }

    /// `None` in place of a wait for a large store, which is then read in the background.
    pub async fn if_ready(&self, view: &View) -> Result<Option<(Summary, Duration)>> {
        let app = self.app();
        let slot = self.slot(&app, view);
        if slot.usable().is_some() || !self.is_large().await? {
            return self.get(view).await.map(Some);
        }
        if slot.gathering.try_lock().is_ok() {
            tokio::spawn(slot.refresh(app.clone(), view.clone()).boxed());
        }
        Ok(None)
    }

    /// Never returns, if there are any.
    pub async fn keep_ready(&self, views: &[View]) {
        if views.is_empty() {
            return;
        }
        loop {
            let (app, is_large) = (self.app(), self.is_large().await.unwrap_or(false));
            for view in views.iter().filter(|_| is_large) {
                let slot = self.slot(&app, view);
                if let Err(error) = slot.refresh(app.clone(), view.clone()).boxed().await {
                    tracing::debug!("a summary is not ready: {error}");
                }
            }
            tokio::time::sleep(USABLE_FOR / 2).await;
        }
    }

    async fn is_large(&self) -> Result<bool> {
        let (first, last) = self.app().store().await?.index.extent().await?;
        Ok(last - first >= LARGE)
    }
}

impl Slot {
    fn usable(&self) -> Option<Arc<Gathered>> {
        let latest = self.latest.lock().expect("no holder panics").clone();
        latest.filter(|it| it.began.elapsed() < USABLE_FOR + it.took)
    }

    async fn refresh(self: Arc<Self>, app: Arc<App>, view: View) -> Result<Arc<Gathered>> {
        let _turn = self.gathering.lock().await;
        if let Some(meanwhile) = self.usable().filter(|it| it.is_fresh()) {
            return Ok(meanwhile);
        }
        let ((selection, request), began) = (view.now()?, Instant::now());
        let source = analyses::source(&app, selection.clone()).await?;
        let tallies = Tallies::gather(&source, request.clone(), &[]).await?;
        let gathered = Gathered { tallies, selection, request, began, took: began.elapsed() };
        Ok(self.latest.lock().expect("no holder panics").insert(gathered.into()).clone())
    }
}

impl Gathered {
    fn is_fresh(&self) -> bool {
        self.began.elapsed() < FRESH_FOR.max(self.took * IDLE_PARTS).min(USABLE_FOR / 4 + self.took)
    }
}

impl View {
    fn now(&self) -> Result<(Selection, SummaryRequest)> {
        let Self { rubric, by, model, since, tags, has_trend } = self.clone();
        let since = since.as_deref().map(moment).transpose();
        let since = since.map_err(|why| Error::invalid(why).context("`since`"))?;
        let twice =
            |since: Timestamp| since.checked_sub(Timestamp::now().duration_since(since)).ok();
        let trend_since = has_trend.then(|| since.unwrap_or(Timestamp::MIN));
        let since = if has_trend { since.and_then(twice) } else { since };
        Ok((
            Selection { results: None, model, since, tags },
            SummaryRequest { rubric, by, trend_since },
        ))
    }
}
