//! Publishes jobs for the intake, and for the tasks that assemble traces or return parked jobs.
//! Each call of `send` is one request. All requests share a connection, which is opened again
//! whenever the broker is lost.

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
use futures_util::{FutureExt, Stream, StreamExt};
use juror_base::{
    config::BrokerConfig,
    model::{JobState, doubling, is_invalid},
};
use lapin::{Channel, Connection};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Envelope,
    alarm_probe::AlarmProbe,
    close, connect, envelope,
    publisher::{Refused, confirmed, confirming, to_queue},
    topology::{self, Names},
};

/// How long the broker may go without confirming anything. It is below an OTLP exporter's own
/// timeout of 10 seconds, so that the exporter gets an answer.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(8);
/// How many times one message may wait for [`CONFIRM_TIMEOUT`] while the broker confirms others.
const MOST_TIMEOUTS: u32 = 8;
/// The most jobs and bytes that one request may have unconfirmed. This bounds how long another
/// request's job waits behind them.
const UNCONFIRMED_JOBS: usize = 256;
const UNCONFIRMED_BYTES: usize = 1 << 20;
const RECONNECTING: ExponentialBuilder =
    doubling(Duration::from_millis(250), Duration::from_secs(1));
/// How often the connection is checked for having been lost.
const CONNECTION_CHECK: Duration = Duration::from_millis(250);

/// A handle to the connection, which is `None` while the broker is out of reach.
#[derive(Clone, Default)]
pub struct IntakePublisher(watch::Sender<Option<Arc<OpenConnection>>>);

/// One open connection to the broker.
struct OpenConnection {
    connection: Connection,
    queue: String,
    /// Cancelled when a request fails in a way that calls for a new connection.
    broken: CancellationToken,
    /// Counts the broker's answers to all requests, which shows whether it is making progress.
    answers: AtomicU64,
    _alarm_probe: AlarmProbe,
}

impl IntakePublisher {
    /// Keeps a connection open, with a backoff between attempts. It returns only if the broker
    /// refuses the very first login, which no retry can fix.
    pub async fn keep_open(&self, mut config: BrokerConfig) -> anyhow::Error {
        let mut has_connected = false;
        let mut waits = RECONNECTING.build();
        loop {
            match OpenConnection::new(&config).await.map(Arc::new) {
                Ok(open) => {
                    has_connected = true;
                    waits = RECONNECTING.build();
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
            // The next attempt starts with another node of the cluster.
            config.nodes.rotate_left(1);
            tokio::time::sleep(waits.next().unwrap_or_default()).await;
        }
    }

    /// The connection, unless it is lost or the broker has blocked it.
    fn open(&self) -> Option<Arc<OpenConnection>> {
        self.0.borrow().clone().filter(|open| {
            open.connection.status().connected() && !open.connection.status().blocked()
        })
    }

    pub fn is_open(&self) -> bool {
        self.open().is_some()
    }

    /// Publishes `jobs`, and returns once the broker has confirmed them all. After an error the
    /// broker may have some of them. Do not cancel the future, which would leave its channel open.
    pub async fn send(
        &self,
        jobs: impl Stream<Item = (Box<str>, JobState)> + Unpin,
    ) -> anyhow::Result<()> {
        let open = self.open().context("the broker is out of reach, or takes no messages")?;
        let sent = open.send(jobs).await;
        // A new connection declares the queue again, which fixes a deleted queue. It would not help
        // with a refusal, which comes from a full queue.
        if sent.as_ref().is_err_and(|error| !error.is::<Refused>()) {
            open.broken.cancel();
        }
        sent
    }
}

impl OpenConnection {
    async fn new(config: &BrokerConfig) -> anyhow::Result<Self> {
        let connection = connect(config, "intake").await?;
        let names = Names::new(config);
        timeout(CONFIRM_TIMEOUT * 4, topology::declare_jobs(&connection, &names)).await??;
        Ok(Self {
            _alarm_probe: timeout(CONFIRM_TIMEOUT, AlarmProbe::start(&connection)).await??,
            connection,
            queue: names.jobs,
            broken: CancellationToken::new(),
            answers: AtomicU64::new(0),
        })
    }

    /// Publishes one request's jobs on a channel of their own, so that a returned message fails
    /// this request and no other.
    async fn send(
        &self,
        jobs: impl Stream<Item = (Box<str>, JobState)> + Unpin,
    ) -> anyhow::Result<()> {
        let channel = self.answer(confirming(&self.connection)).await?;
        let sent = self.publish(&channel, jobs).await;
        if sent.as_ref().err().is_none_or(|error| error.is::<Refused>()) {
            self.answer(channel.close(200, "done".into())).await?;
        }
        sent
    }

    async fn publish(
        &self,
        channel: &Channel,
        mut jobs: impl Stream<Item = (Box<str>, JobState)> + Unpin,
    ) -> anyhow::Result<()> {
        let mut unconfirmed = VecDeque::new();
        let mut bytes = 0;
        while let Some((job, state)) = jobs.next().await {
            let properties =
                Envelope { state, still_to_wait: Duration::ZERO }.waiting(&envelope::json());
            let sending = to_queue(channel, &self.queue, job.as_bytes(), properties);
            unconfirmed.push_back((self.in_time(sending).await?, job.len()));
            bytes += job.len();
            while (unconfirmed.len() >= UNCONFIRMED_JOBS || bytes >= UNCONFIRMED_BYTES)
                && let Some((sent, length)) = unconfirmed.pop_front()
            {
                self.answer(confirmed(sent)).await?;
                bytes -= length;
            }
        }
        for (sent, _) in unconfirmed {
            self.answer(confirmed(sent)).await?;
        }
        Ok(())
    }

    /// Waits for an answer from the broker, and counts it as progress for all requests.
    async fn answer<T, E: Into<anyhow::Error>>(
        &self,
        answer: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        self.in_time(answer.inspect(|_| {
            self.answers.fetch_add(1, Ordering::Relaxed);
        }))
        .await
    }

    /// Waits for `step`, and gives up once the broker has answered no request for a whole timeout.
    /// A broker that is only busy gets longer.
    async fn in_time<T, E: Into<anyhow::Error>>(
        &self,
        step: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let mut step = pin!(step);
        for _ in 0..MOST_TIMEOUTS {
            let answers = self.answers.load(Ordering::Relaxed);
            match timeout(CONFIRM_TIMEOUT, &mut step).await {
                Ok(done) => return done.map_err(Into::into),
                Err(_) if self.answers.load(Ordering::Relaxed) == answers => break,
                Err(_) => {}
            }
        }
        bail!("the broker does not confirm")
    }
}
