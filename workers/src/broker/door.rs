//! The intake's way to the jobs queue, which stays open for as long as the broker does.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use lapin::Connection;
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Envelope, close, connect, envelope,
    publisher::{confirmed, confirming, to_queue},
    topology::{self, Names},
};
use crate::{config::BrokerConfig, exit::is_bad_input, pipeline::Progress};

/// Within an OTLP exporter's own time-out of 10 seconds.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(8);
const RECONNECT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Door(watch::Sender<Option<Arc<Open>>>);

struct Open {
    connection: Connection,
    queue: String,
    broken: CancellationToken,
}

impl Door {
    /// Returns only if the broker refuses the first login.
    pub async fn keep_open(&self, mut config: BrokerConfig) -> anyhow::Error {
        let mut has_connected = false;
        loop {
            match Open::new(&config).await.map(Arc::new) {
                Ok(open) => {
                    has_connected = true;
                    self.0.send_replace(Some(open.clone()));
                    tracing::info!("taking traffic");
                    while open.connection.status().connected() && !open.broken.is_cancelled() {
                        open.broken
                            .run_until_cancelled(tokio::time::sleep(RECONNECT_WAIT / 4))
                            .await;
                    }
                    self.0.send_replace(None);
                    tracing::warn!("the broker was lost; connecting again");
                    close(&open.connection).await;
                }
                Err(error) if !has_connected && is_bad_input(&error) => return error,
                Err(error) => tracing::warn!("{error:#}; connecting again"),
            }
            config.nodes.rotate_left(1);
            tokio::time::sleep(RECONNECT_WAIT).await;
        }
    }

    fn open(&self) -> Option<Arc<Open>> {
        self.0.borrow().clone().filter(|open| {
            open.connection.status().connected() && !open.connection.status().blocked()
        })
    }

    pub fn is_open(&self) -> bool {
        self.open().is_some()
    }

    /// Returns once the broker has confirmed them all. After an error it may have some of them.
    pub async fn send(&self, jobs: Vec<(String, Progress)>) -> anyhow::Result<()> {
        let open = self.open().context("the broker is out of reach, or takes no messages")?;
        // In a task, so that a client that hangs up leaves no channel half used.
        let sending = tokio::spawn(async move {
            let sent = timeout(CONFIRM_TIMEOUT, open.send(jobs))
                .await
                .context("the broker does not confirm");
            // Connecting again also declares the queue again.
            sent.and_then(|sent| sent).inspect_err(|_| open.broken.cancel())
        });
        sending.await?
    }
}

impl Open {
    async fn new(config: &BrokerConfig) -> anyhow::Result<Self> {
        let (connection, names) = (connect(config, "intake").await?, Names::new(config));
        timeout(CONFIRM_TIMEOUT * 4, topology::declare_jobs(&connection, &names)).await??;
        Ok(Self { connection, queue: names.jobs, broken: CancellationToken::new() })
    }

    /// On a channel of their own, so that a returned message fails this request and no other.
    async fn send(&self, jobs: Vec<(String, Progress)>) -> anyhow::Result<()> {
        let (channel, mut confirms) = (confirming(&self.connection).await?, Vec::new());
        for (job, progress) in jobs {
            let properties =
                Envelope { progress, still_to_wait: Duration::ZERO }.waiting(&envelope::json());
            confirms.push(to_queue(&channel, &self.queue, job.as_bytes(), properties).await?);
        }
        for sent in confirms {
            confirmed(sent).await?;
        }
        Ok(channel.close(200, "done".into()).await?)
    }
}
