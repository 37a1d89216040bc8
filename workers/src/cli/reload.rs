//! Notices a SIGHUP or a change to the config's file, and keeps the settings that are in force.

use std::{io, sync::Arc, time::Duration};

use juror_base::{
    config::{Config, Settings, read_text},
    metrics::{Activity, IntakeMetrics, Metrics},
    model::{Error, ErrorKind, Result},
};
use juror_traffic::Routing;
use prometheus::{CounterVec, Gauge};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::timeout,
};

/// How often the file is read. Unlike a file watcher, polling sees Kubernetes swap a link.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Offers each changed config to its process, and announces the ones that the process accepts.
pub(super) struct Reloader {
    hangups: Signal,
    /// The file's text at the last attempt to load it, or `None` if it could not be read.
    tried_text: Option<String>,
    /// Whether the last attempt failed for a cause that may pass, such as an outage of the store.
    must_retry: bool,
    /// Whether a person has asked for `tried_text` with SIGHUP. Only then may a reload drop a cap
    /// or a redaction, since a file that is cut off can be valid and lack one.
    is_confirmed: bool,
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
        let series = metrics.series();
        let intake_metrics = IntakeMetrics::new(metrics);
        intake_metrics.start(&config.rules);
        let is_refused = series.gauge(
            "juror_config_refused",
            "1 while the config's file is one that was refused.",
            &[],
        );
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            tried_text: read_text(&config.path).ok(),
            must_retry: false,
            is_confirmed: false,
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

    /// Waits for a changed config that is valid. The caller must try to apply it, and pass the
    /// outcome to [`Self::finish`].
    pub(super) async fn next(&mut self) -> Arc<Config> {
        loop {
            let current = self.settings.borrow().clone();
            self.wait_for_a_change(&current).await;
            match Config::load(Some(&current.path)) {
                Ok(new) if new.is_blank() && !current.is_blank() => {
                    self.finish(Err(Error::invalid(format!(
                        "{} is empty",
                        current.path.display()
                    ))));
                }
                Ok(new) => {
                    if !self.is_confirmed
                        && let Some(missing) = current.safeguard_missing_from(&new)
                    {
                        let why = format!("{missing}; if that is meant, send SIGHUP or restart");
                        self.finish(Err(Error::invalid(why)));
                        continue;
                    }
                    let (config, needing_restart) = current.reloaded(new);
                    if !needing_restart.is_empty() && !self.must_retry {
                        tracing::warn!(
                            "a change to `{}` takes a restart",
                            needing_restart.join("`, `")
                        );
                    }
                    return config.into();
                }
                Err(error) => self.finish(Err(error)),
            }
        }
    }

    /// Puts an accepted config in force, or records why it was refused. After an outage the same
    /// file is offered again.
    pub(super) fn finish(&mut self, outcome: Result<Arc<Config>>) {
        let was_a_retry = std::mem::take(&mut self.must_retry);
        let refusal = match outcome {
            Ok(config) => {
                self.intake_metrics.start(&config.rules);
                self.routing.send_replace(routing_of(&config));
                self.settings.send_replace(config);
                tracing::info!("the config is reloaded");
                None
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                self.must_retry = true;
                if !was_a_retry {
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

    /// Waits for a SIGHUP, a change or a retry. A change counts only once two readings in a row
    /// agree, so that a file that is still being written is left alone.
    async fn wait_for_a_change(&mut self, config: &Config) {
        let mut before = self.tried_text.clone();
        loop {
            let is_asked = timeout(POLL_INTERVAL, self.hangups.recv()).await.is_ok();
            let text = read_text(&config.path).ok();
            if is_asked || (text == before && (self.must_retry || text != self.tried_text)) {
                self.is_confirmed = is_asked || (self.is_confirmed && text == self.tried_text);
                self.tried_text = text;
                return;
            }
            before = text;
        }
    }
}
