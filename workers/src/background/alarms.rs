//! A process's part in raising alarms. It reports what only it can see, and a worker also makes the
//! fleet's checks whenever they are due. What counts as an alarm is decided in `app/alarms/`.

use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use juror_base::{
    metrics::{Activity, Metrics},
    model::{Readiness, Vitals},
};
use juror_store::Store;
use tokio::sync::watch;

use super::{Next, Stepped, Task, WorkerContext};
use crate::app::alarms::{self, Feed, drift, notices};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const NOTICE_INTERVAL: Duration = Duration::from_millis(500);
const DRIFT_INTERVAL: Duration = Duration::from_secs(1);
const VITALS_INTERVAL: Duration = Duration::from_millis(250);
const RULE_TRAFFIC_INTERVAL: Duration = Duration::from_secs(2);

/// Raises and resolves alarms.
pub fn watch(worker: &WorkerContext) -> Task {
    let watcher = Watcher { worker: worker.clone(), feed: Feed::default() };
    Task::new("alarms", WATCH_INTERVAL, watcher, |watcher| watcher.step().boxed())
}

struct Watcher {
    worker: WorkerContext,
    feed: Feed,
}

impl Watcher {
    async fn step(&mut self) -> Stepped {
        let store = &self.worker.store;
        // An alarm's evidence must not come from results that `forget` is deleting.
        let _holds_off_forget = store.forgettings.none_open().await;
        let config = self.worker.setup().config.clone();
        let wait = Box::pin(alarms::watch(store, &config, &mut self.feed)).await;
        Ok(Next::After(wait.context("the watch for alarms failed")?))
    }
}

/// Publishes the alarms that have been raised or resolved to the queues of the sinks.
pub fn send_notices(worker: &WorkerContext) -> Task {
    async fn step(worker: &WorkerContext) -> Stepped {
        // A notice carries evidence, which `forget` may be deleting.
        let _holds_off_forget = worker.store.forgettings.none_open().await;
        let config = worker.setup().config.clone();
        notices::send(&worker.store, &config.broker).await.context("sending alarms failed")?;
        Ok(Next::AfterInterval)
    }
    Task::new("alarm_notices", NOTICE_INTERVAL, worker.clone(), |worker| step(worker).boxed())
        .waiting_first()
}

/// Scores known samples again when that is due, to learn whether a judge has drifted.
pub fn check_drift(worker: &WorkerContext) -> Task {
    async fn step(worker: &WorkerContext) -> Stepped {
        let setup = worker.setup();
        let checking = Box::pin(drift::check(&worker.store, &setup.config, &setup.pipeline));
        checking.await.context("a check failed")?;
        Ok(Next::AfterInterval)
    }
    Task::new("drift", DRIFT_INTERVAL, worker.clone(), |worker| step(worker).boxed())
        .waiting_first()
}

/// Keeps this worker's vitals current. Its heartbeat writes them to the store.
pub fn report_vitals(
    worker: &WorkerContext,
    metrics: &Metrics,
    readiness: watch::Receiver<Readiness>,
) -> Task {
    let reporter = VitalsReporter {
        name: format!("{}:{}", whoami::hostname().unwrap_or_default(), std::process::id()),
        worker: worker.clone(),
        activity: metrics.activity.clone(),
        readiness: readiness.clone(),
    };
    Task::new("vitals", VITALS_INTERVAL, reporter, |reporter| reporter.step().boxed())
        .woken_by(readiness)
}

struct VitalsReporter {
    name: String,
    worker: WorkerContext,
    activity: Activity,
    readiness: watch::Receiver<Readiness>,
}

impl VitalsReporter {
    async fn step(&self) -> Stepped {
        self.worker.store.members.report(&Vitals {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            unready: self.readiness.borrow().why_not().map(str::to_owned),
            failing_judges: self.worker.setup().pipeline.admission.failing_judges(),
            ..self.activity.vitals()
        });
        Ok(Next::AfterInterval)
    }
}

/// Tells the store which rules have matched traffic, so that a rule that falls silent is noticed.
pub fn report_rule_traffic(store: &Store, metrics: &Metrics) -> Task {
    let reporter = RuleReporter { store: store.clone(), activity: metrics.activity.clone() };
    Task::new("rule_traffic", RULE_TRAFFIC_INTERVAL, reporter, |reporter| reporter.step().boxed())
        .waiting_first()
}

struct RuleReporter {
    store: Store,
    activity: Activity,
}

impl RuleReporter {
    async fn step(&self) -> Stepped {
        let rules = self.activity.take_rules();
        if !rules.is_empty()
            && let Err(error) = self.store.alarms.note_matches(&rules).await
        {
            // Put the rules back, so that the next step reports them.
            rules.iter().for_each(|rule| self.activity.rule_matched(rule));
            return Err(error).context("the rules' traffic is not recorded");
        }
        Ok(Next::AfterInterval)
    }
}
