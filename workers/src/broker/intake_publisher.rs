//! The intake's way to the jobs queue, which stays open for as long as the broker does.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{Stream, StreamExt};
use lapin::{Channel, Connection};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Envelope, close, connect, envelope,
    publisher::{Refused, confirmed, confirming, to_queue},
    topology::{self, Names},
};
use crate::{
    config::BrokerConfig,
    model::{JobState, doubling, is_invalid},
};

/// How long the broker may confirm nothing. It is within an OTLP exporter's own time-out of 10 seconds.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(8);
/// How many of those one message may wait, while the broker confirms others.
const PATIENCE: u32 = 8;
/// What one request may have unconfirmed, and so what another's job waits behind.
const UNCONFIRMED_JOBS: usize = 256;
const UNCONFIRMED_BYTES: usize = 1 << 20;
const RECONNECTING: ExponentialBuilder =
    doubling(Duration::from_millis(250), Duration::from_secs(1));
const CONNECTION_CHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub struct IntakePublisher(watch::Sender<Option<Arc<Open>>>);

struct Open {
    connection: Connection,
    queue: String,
    broken: CancellationToken,
    /// For all requests.
    answers: AtomicU64,
}

impl IntakePublisher {
    /// Returns only if the broker refuses the first login.
    pub async fn keep_open(&self, mut config: BrokerConfig) -> anyhow::Error {
        let (mut has_connected, mut waits) = (false, RECONNECTING.build());
        loop {
            match Open::new(&config).await.map(Arc::new) {
                Ok(open) => {
                    (has_connected, waits) = (true, RECONNECTING.build());
                    self.0.send_replace(Some(open.clone()));
                    tracing::info!("taking traffic");
                    while open.connection.status().connected() && !open.broken.is_cancelled() {
                        open.broken.run_until_cancelled(tokio::time::sleep(CONNECTION_CHECK)).await;
                    }
                    self.0.send_replace(None);
                    tracing::warn!("the broker was lost; connecting again");
                    close(&open.connection).await;
                }
                Err(error) if !has_connected && is_invalid(&error) => return error,
                Err(error) => tracing::warn!("{error:#}; connecting again"),
            }
            config.nodes.rotate_left(1);
            tokio::time::sleep(waits.next().unwrap_or_default()).await;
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

    /// Returns once the broker has confirmed them all, however long that takes while it makes
    /// progress. After an error it may have some of them. The future must be run to its end.
    pub async fn send(
        &self,
        jobs: impl Stream<Item = (Box<str>, JobState)> + Unpin,
    ) -> anyhow::Result<()> {
        let open = self.open().context("the broker is out of reach, or takes no messages")?;
        let sent = open.send(jobs).await;
        // Connecting again also declares the queue again. It would not empty a full one.
        if sent.as_ref().is_err_and(|error| !error.is::<Refused>()) {
            open.broken.cancel();
        }
        sent
    }
}

impl Open {
    async fn new(config: &BrokerConfig) -> anyhow::Result<Self> {
        let (connection, names) = (connect(config, "intake").await?, Names::new(config));
        timeout(CONFIRM_TIMEOUT * 4, topology::declare_jobs(&connection, &names)).await??;
        Ok(Self {
            connection,
            queue: names.jobs,
            broken: CancellationToken::new(),
            answers: AtomicU64::new(0),
        })
    }

    /// On a channel of their own, so that a returned message fails this request and no other.
    async fn send(
        &self,
        jobs: impl Stream<Item = (Box<str>, JobState)> + Unpin,
    ) -> anyhow::Result<()> {
        let channel = self.answer(confirming(&self.connection)).await??;
        let sent = self.publish(&channel, jobs).await;
        if sent.as_ref().err().is_none_or(|error| error.is::<Refused>()) {
            self.answer(channel.close(200, "done".into())).await??;
        }
        sent
    }

    async fn publish(
        &self,
        channel: &Channel,
        mut jobs: impl Stream<Item = (Box<str>, JobState)> + Unpin,
    ) -> anyhow::Result<()> {
        let (mut unconfirmed, mut bytes) = (VecDeque::new(), 0);
        while let Some((job, state)) = jobs.next().await {
            let properties =
                Envelope { state, still_to_wait: Duration::ZERO }.waiting(&envelope::json());
            let sending = to_queue(channel, &self.queue, job.as_bytes(), properties);
            unconfirmed.push_back((self.in_time(sending).await??, job.len()));
            bytes += job.len();
            while (unconfirmed.len() >= UNCONFIRMED_JOBS || bytes >= UNCONFIRMED_BYTES)
                && let Some((sent, length)) = unconfirmed.pop_front()
            {
                self.answer(confirmed(sent)).await??;
                bytes -= length;
            }
        }
        for (sent, _) in unconfirmed {
            self.answer(confirmed(sent)).await??;
        }
        Ok(())
    }

    /// Waits for the broker's answer, which shows every request that it makes progress.
    async fn answer<T>(&self, answer: impl Future<Output = T>) -> anyhow::Result<T> {
        let answer = self.in_time(answer).await?;
        self.answers.fetch_add(1, Ordering::Relaxed);
        Ok(answer)
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> anyhow::Result<T> {
        let mut step = pin!(step);
        for _ in 0..PATIENCE {
            let answers = self.answers.load(Ordering::Relaxed);
            match timeout(CONFIRM_TIMEOUT, &mut step).await {
                Ok(done) => return Ok(done),
                Err(_) if self.answers.load(Ordering::Relaxed) == answers => break,
                Err(_) => {}
            }
        }
        bail!("the broker does not confirm")
    }
}
