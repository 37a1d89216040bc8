//! The trials that a server runs for its pages. They are kept in its memory alone, for an hour.

use std::{
    collections::HashMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use juror_base::model::{Error, Observer, Result};
use juror_core::Usd;
use juror_store::Author;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Kind, Outcome, Plan};
use crate::app::App;

const KEPT_FOR: Duration = Duration::from_secs(3600);
const MOST_RUNNING: usize = 4;
const MOST_KEPT: usize = 32;

#[derive(Default)]
pub struct ServedTrials {
    by_id: Mutex<HashMap<String, Arc<ServedTrial>>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

pub struct ServedTrial {
    pub plan: Plan,
    /// The form that started the trial, from which the page is filled in again.
    pub form: Vec<u8>,
    /// Cancelling this starts no more calls.
    pub stop: CancellationToken,
    outcome: Mutex<Outcome>,
    ended_at: Mutex<Option<Instant>>,
}

impl ServedTrials {
    /// Starts `plan` in the background, with `max_usd` as a budget of its own, and returns its id.
    pub async fn start(
        &self,
        app: &App,
        plan: Plan,
        max_usd: Usd,
        form: Vec<u8>,
        by: &Author,
    ) -> Result<String> {
        let verb = if plan.kind == Kind::Try { "try" } else { "probe" };
        let entry = format!(
            "rubric {verb} {} --limit {} --max-usd {}",
            plan.wording(),
            plan.sample_count(),
            max_usd
        );
        // A budget of nothing would refuse even a judge that costs nothing.
        let max_usd = max_usd.max(Usd::from_nanos(1));
        let id = format!("{:032x}", fastrand::u128(..));
        let stop = self.stop.child_token();
        let trial =
            ServedTrial { plan, form, stop, outcome: Mutex::default(), ended_at: None.into() };
        let trial = Arc::new(trial);
        self.keep(&id, &trial)?;
        if let Err(error) = app.record(entry, by).await {
            self.by_id.lock().remove(&id);
            return Err(error);
        }

        // The trial joins the fleet as a command does, so it needs a handle on the store of its own.
        let own = App::new(app.config.clone(), Arc::new(Stoppable(trial.stop.clone())));
        self.tasks.spawn(async move {
            let ran = Box::pin(super::run(&own, &trial.plan, Some(max_usd), &trial.outcome)).await;
            Box::pin(own.close()).await;
            let mut outcome = trial.outcome.lock();
            outcome.stopped_by = ran.err().map(|it| it.to_string()).or(outcome.stopped_by.take());
            outcome.has_ended = true;
            *trial.ended_at.lock() = Some(Instant::now());
        });
        Ok(id)
    }

    fn keep(&self, id: &str, trial: &Arc<ServedTrial>) -> Result<()> {
        self.drop_expired();
        let mut by_id = self.by_id.lock();
        if by_id.values().filter(|it| it.ended_at.lock().is_none()).count() >= MOST_RUNNING {
            return Err(Error::conflict(format!(
                "{MOST_RUNNING} trials are running; wait for one to end"
            )));
        }
        let ended = by_id.iter().filter_map(|(id, it)| Some(((*it.ended_at.lock())?, id.clone())));
        if let Some((_, oldest)) = ended.min().filter(|_| by_id.len() >= MOST_KEPT) {
            by_id.remove(&oldest);
        }
        by_id.insert(id.to_owned(), trial.clone());
        Ok(())
    }

    pub fn drop_expired(&self) {
        let is_kept =
            |it: &ServedTrial| it.ended_at.lock().is_none_or(|at| at.elapsed() < KEPT_FOR);
        self.by_id.lock().retain(|_, trial| is_kept(trial));
    }

    pub fn find(&self, id: &str) -> Result<Arc<ServedTrial>> {
        self.by_id.lock().get(id).cloned().ok_or_else(|| {
            Error::not_found(
                "this trial is gone; a trial is kept for an hour, by the server that ran it",
            )
        })
    }

    /// Starts no more calls, and waits for those in flight, which are paid for already.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl ServedTrial {
    /// Returns what has been found so far, on the samples that the store still has.
    pub async fn outcome(&self, app: &App) -> Result<Outcome> {
        let mut outcome = self.outcome.lock().clone();
        outcome.keep_only_what_is_stored(app).await?;
        Ok(outcome)
    }
}

/// The observer of a trial that a page may stop. The page reads the progress from the outcome.
struct Stoppable(CancellationToken);

impl Observer for Stoppable {
    fn note(&self, message: &str) {
        tracing::debug!("{message}");
    }

    fn begin(&self, _: Option<u64>) {}

    fn advance(&self, _: u64, _: &dyn Fn() -> String) {}

    fn end(&self) {}

    fn stop_token(&self) -> io::Result<CancellationToken> {
        Ok(self.0.clone())
    }
}
