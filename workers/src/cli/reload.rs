//! Notices a SIGHUP or a change to the config's file, and keeps the settings that are in force.

use std::{io, sync::Arc, time::Duration};

use juror_core::traffic::Routing;
use prometheus::{CounterVec, Gauge};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::timeout,
};

use crate::{
    config::{Config, Settings, read_text},
    metrics::{Activity, IntakeMetrics, Metrics},
    model::{Error, ErrorKind, Result},
};

/// The file is read this often, which also sees through a link that is swapped, as in Kubernetes.
const POLL: Duration = Duration::from_millis(500);

pub(super) struct Reloader {
    hangups: Signal,
    /// `None` if the file cannot be read.
    tried: Option<String>,
    /// Whether the last try failed for a cause that may pass.
    is_owed: bool,
    settings: watch::Sender<Arc<Config>>,
    routing: watch::Sender<Arc<Routing>>,
    pub(super) intake_metrics: IntakeMetrics,
    reloads: CounterVec,
    is_refused: Gauge,
    activity: Activity,
}

fn routing_of(config: &Config) -> Arc<Routing> {
    Routing::new(config.rules.clone(), config.redactor.clone()).into()
}

impl Reloader {
    pub(super) fn new(config: Arc<Config>, metrics: &Metrics) -> io::Result<Self> {
        let (series, intake_metrics) = (metrics.series(), IntakeMetrics::new(metrics));
        intake_metrics.start(&config.rules);
        let is_refused = series.gauge(
            "juror_config_refused",
            "1 while the config's file is one that was refused.",
            &[],
        );
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            tried: read_text(&config.path).ok(),
            is_owed: false,
            routing: watch::Sender::new(routing_of(&config)),
            settings: watch::Sender::new(config),
            intake_metrics,
            reloads: series.counter_by(
                "juror_config_reloads_total",
                "Changes of the config.",
                "outcome",
                ["applied", "refused"],
            ),
            is_refused: is_refused.with_label_values::<&str>(&[]),
            activity: metrics.activity.clone(),
        })
    }

    pub(super) fn settings(&self) -> Settings {
        self.settings.subscribe()
    }

    pub(super) fn routing(&self) -> watch::Receiver<Arc<Routing>> {
        self.routing.subscribe()
    }

    /// The next config that reads. The caller tries it, and says how that [`Self::ended`].
    pub(super) async fn next(&mut self) -> Arc<Config> {
        loop {
            let current = self.settings.borrow().clone();
            self.wait_for_a_change(&current).await;
            match Config::load(Some(&current.path)) {
                Ok(new) if new.is_blank() && !current.is_blank() => {
                    self.ended(Err(Error::invalid(format!("{} is empty", current.path.display()))));
                }
                Ok(new) => {
                    let (config, fixed) = current.reloaded(new);
                    if !fixed.is_empty() && !self.is_owed {
                        tracing::warn!("a change to `{}` takes a restart", fixed.join("`, `"));
                    }
                    return config.into();
                }
                Err(error) => self.ended(Err(error)),
            }
        }
    }

    pub(super) fn ended(&mut self, outcome: Result<Arc<Config>>) {
        let was_owed = std::mem::take(&mut self.is_owed);
        let refusal = match outcome {
            Ok(config) => {
                self.intake_metrics.start(&config.rules);
                self.routing.send_replace(routing_of(&config));
                self.settings.send_replace(config);
                tracing::info!("the config is reloaded");
                None
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                self.is_owed = true;
                if !was_owed {
                    tracing::warn!("the config is reloaded as soon as it can be: {error}");
                }
                return;
            }
            Err(error) => {
                tracing::error!(
                    "the changed config is refused, and the old settings stay: {error}"
                );
                Some(error.to_string())
            }
        };
        self.is_refused.set(refusal.is_some().into());
        let outcome = if refusal.is_some() { "refused" } else { "applied" };
        self.activity.set_refused_config(refusal);
        self.reloads.with_label_values(&[outcome]).inc();
    }

    /// A change counts once two readings agree, so that a file that is being written is left alone.
    async fn wait_for_a_change(&mut self, config: &Config) {
        let mut before = self.tried.clone();
        loop {
            let is_asked = timeout(POLL, self.hangups.recv()).await.is_ok();
            let text = read_text(&config.path).ok();
            if is_asked || (text == before && (self.is_owed || text != self.tried)) {
                self.tried = text;
                return;
            }
            before = text;
        }
    }
}
