//! A worker's part in raising alarms: it tells of itself, and takes the turns that are due.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};

use super::Setups;
use crate::{
    app::alarms::{self, drift, notices},
    metrics::Metrics,
    model::{Readiness, Result, Vitals},
    store::Store,
};

const TURN: Duration = Duration::from_secs(1);
const SWEEPING_TURN: Duration = Duration::from_secs(600);

/// Never returns.
pub async fn watch_for_alarms(setups: Setups, store: Store) {
    let current = || setups.borrow().clone();
    let watching = async {
        let mut log = OnceEach::default();
        loop {
            let wait =
                log.of("the watch for alarms", alarms::watch(&store, &current().config).await);
            if wait != Some(Duration::ZERO) {
                sleep(wait.unwrap_or(TURN)).await;
            }
        }
    };
    let telling = async {
        let mut log = OnceEach::default();
        loop {
            sleep(TURN / 2).await;
            log.of("sending alarms", notices::send(&store, &current().config.broker).await);
        }
    };
    let checking = async {
        let mut log = OnceEach::default();
        loop {
            sleep(TURN).await;
            let setup = current();
            log.of("a check", Box::pin(drift::check(&store, &setup.config, &setup.pipeline)).await);
        }
    };
    let sweeping = async {
        loop {
            sleep(SWEEPING_TURN).await;
            let _ = store.alarms.sweep(current().config.retention).await;
        }
    };
    tokio::join!(Box::pin(watching), Box::pin(telling), checking, sweeping);
}

/// Never returns.
pub async fn report_vitals(
    setups: Setups,
    store: Store,
    metrics: Metrics,
    mut readiness: watch::Receiver<Readiness>,
) {
    let name = format!("{}:{}", whoami::hostname().unwrap_or_default(), std::process::id());
    loop {
        store.members.report(&Vitals {
            name: name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            unready: readiness.borrow_and_update().why_not().map(str::to_owned),
            failing_judges: setups.borrow().pipeline.gate.failing_judges(),
            ..metrics.activity.vitals()
        });
        if let Ok(Err(_)) = tokio::time::timeout(TURN / 4, readiness.changed()).await {
            return;
        }
    }
}

/// Tells the store which rules have had traffic. Never returns.
pub async fn note_rule_traffic(store: Store, metrics: Metrics) {
    loop {
        sleep(2 * TURN).await;
        let rules = metrics.activity.take_rules();
        if !rules.is_empty() && store.alarms.note_matches(&rules).await.is_err() {
            rules.iter().for_each(|rule| metrics.activity.rule_matched(rule));
        }
    }
}

/// Logs a failure that comes at every turn once.
#[derive(Default)]
struct OnceEach(Option<String>);

impl OnceEach {
    fn of<T>(&mut self, what: &str, outcome: Result<T>) -> Option<T> {
        let failure = outcome.as_ref().err().map(ToString::to_string);
        if let Some(why) = failure.as_ref().filter(|_| failure != self.0) {
            tracing::warn!("{what} failed: {why}");
        }
        self.0 = failure;
        outcome.ok()
    }
}
