//! Publishing. Nothing counts as sent until the broker confirms it.

use std::{borrow::Cow, collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use anyhow::bail;
use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use juror_base::{
    config::BrokerConfig,
    model::{JobState, Queue, doubling},
};
use juror_core::{Cause, JobResult, Lane};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, PublisherConfirm, message::Delivery,
    options::BasicPublishOptions,
};
use tokio_util::sync::CancellationToken;

use super::{
    Envelope,
    alarm_probe::AlarmProbe,
    close, connect, counts, envelope,
    mover::Mover,
    topology::{self, Names},
};

/// The most jobs that a [`JobSender`] has sent and the broker has not confirmed.
const UNCONFIRMED_JOBS: usize = 512;
/// How long a worker that is stopping waits for the broker's confirms.
const CONFIRM_WHEN_STOPPING: Duration = Duration::from_secs(10);
/// A confirm that takes longer than this counts as a sign that the broker is blocked.
const OVERDUE_AFTER: Duration = Duration::from_secs(5);
/// The backoff for a message that the broker has refused.
const REFUSAL_BACKOFF: ExponentialBuilder =
    doubling(Duration::from_secs(1), Duration::from_secs(30));

/// The broker's negative confirm, which it sends when a queue is full.
#[derive(Debug, thiserror::Error)]
#[error("the broker refused a message; is a queue full?")]
pub(super) struct Refused;

/// Publishes a worker's results, and moves its jobs to other queues.
pub struct Publisher {
    connection: Connection,
    names: Names,
    results: Channel,
    shadow: Channel,
    mover: Mover,
    stop: CancellationToken,
    /// Cancelled [`CONFIRM_WHEN_STOPPING`] after `stop`, which ends every wait for a confirm.
    given_up: CancellationToken,
    /// Each message whose confirm is overdue holds a clone, so the count of references counts them.
    overdue: Arc<()>,
    _alarm_probe: AlarmProbe,
}

impl Publisher {
    /// Connects, and declares the namespace's exchanges and queues.
    pub async fn open(config: &BrokerConfig, stop: CancellationToken) -> anyhow::Result<Self> {
        let connection = connect(config, "publisher").await?;
        topology::declare_all(&connection, config).await?;
        let results = confirming(&connection).await?;
        let shadow = confirming(&connection).await?;
        let mover = Mover::spawn(confirming(&connection).await?);
        Ok(Self {
            _alarm_probe: AlarmProbe::start(&connection).await?,
            connection,
            names: Names::new(config),
            results,
            shadow,
            mover,
            stop,
            given_up: CancellationToken::new(),
            overdue: Arc::default(),
        })
    }

    /// Publishes a result, and returns once the broker has confirmed it. It is not mandatory, since
    /// a result that reaches no queue is still in the store. Pass its `json` if that is at hand.
    pub async fn result(&self, result: &JobResult, json: Option<&str>) -> anyhow::Result<()> {
        let rubric = result.rubric.name.as_deref().unwrap_or("unknown");
        let key = format!("{rubric}.{}", result.status.as_str());
        let body = match json {
            Some(json) => Cow::from(json.as_bytes()),
            None => serde_json::to_vec(result)?.into(),
        };
        let exchange = if result.lane == Lane::Shadow {
            &self.names.shadow_results
        } else {
            &self.names.results
        };
        self.until_accepted(|| async {
            let exchange = exchange.as_str().into();
            let key = key.as_str().into();
            let properties = envelope::json().with_message_id(result.id.as_str().into());
            let options = BasicPublishOptions::default();
            confirmed(self.results.basic_publish(exchange, key, options, &body, properties).await?)
                .await
        })
        .await
    }

    /// Sends a job to a wait queue, from which the broker returns it after `wait`. With no wait, a
    /// live job goes straight to the back of its queue.
    pub async fn postpone(
        &self,
        job: &Delivery,
        state: JobState,
        wait: Duration,
    ) -> anyhow::Result<()> {
        let in_shadow = state.queue == Queue::Shadow;
        // A job that has waited before goes back among the returned jobs, so that it does not get
        // in front of new jobs when, for example, its worker stops.
        let has_returned =
            state.queue == Queue::Shared && job.routing_key.as_str() == self.names.returned;
        let home = if has_returned {
            self.names.returned.clone()
        } else {
            self.names.ready_queue(&state.queue)
        };
        let queue = self.names.wait_queue(wait, &state.queue);
        let covered = wait.min(queue.wait);
        let envelope = Envelope { state, still_to_wait: wait - covered };
        if wait.is_zero() && !in_shadow {
            return self.move_job(job, &home, envelope.waiting(&job.properties)).await;
        }
        self.move_job(job, &queue.name, envelope.waiting_for(covered, &job.properties)).await
    }

    /// Sends the job of a rubric that follows another. The caller acks its leader's job afterwards.
    pub async fn following(&self, job: &[u8], state: JobState) -> anyhow::Result<()> {
        let properties =
            Envelope { state, still_to_wait: Duration::ZERO }.waiting(&envelope::json());
        self.until_accepted(|| self.mover.send(&self.names.jobs, job, properties.clone())).await
    }

    /// Sends a job to the dead queue, with its cause.
    pub async fn dead_letter(
        &self,
        job: &Delivery,
        cause: &Cause,
        attempts: u32,
    ) -> anyhow::Result<()> {
        self.move_job(job, &self.names.dead, envelope::dead(&job.properties, cause, attempts)).await
    }

    /// Sends a job that may have crashed a worker to the suspects queue, whose jobs are taken one
    /// at a time.
    pub async fn suspect(&self, job: &Delivery, envelope: &Envelope) -> anyhow::Result<()> {
        self.move_job(job, &self.names.suspects, envelope.waiting(&job.properties)).await
    }

    /// Sends a copy of a job to be scored by a shadow version of its rubric. There is one try, on a
    /// channel of its own, so that shadow work never holds up live jobs.
    pub async fn shadow(&self, job: &Delivery, envelope: &Envelope) -> anyhow::Result<()> {
        let sending = async {
            let properties = envelope.waiting(&job.properties);
            confirmed(to_queue(&self.shadow, &self.names.shadow_jobs, &job.data, properties).await?)
                .await
        };
        tokio::time::timeout(OVERDUE_AFTER, sending).await?
    }

    pub fn is_connected(&self) -> bool {
        self.connection.status().connected()
    }

    /// Whether the broker takes no messages, as when it is short of memory or disk, has lost its
    /// quorum, or has a full queue.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked() || Arc::strong_count(&self.overdue) > 1
    }

    pub async fn close(&self) {
        close(&self.connection).await;
    }

    /// Publishes a copy of `job` to `queue`. The caller acks the original afterwards.
    async fn move_job(
        &self,
        job: &Delivery,
        queue: &str,
        properties: BasicProperties,
    ) -> anyhow::Result<()> {
        self.until_accepted(|| self.mover.send(queue, &job.data, properties.clone())).await
    }

    /// Runs `publish` until the broker accepts the message, and counts the message as overdue if
    /// that is slow.
    async fn until_accepted<F>(&self, publish: impl Fn() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let mut accepted = pin!(self.retry_while_refused(publish));
        if let Ok(done) = tokio::time::timeout(OVERDUE_AFTER, &mut accepted).await {
            return done;
        }
        let _overdue = self.overdue.clone();
        accepted.await
    }

    /// Retries `publish` with a backoff while the broker refuses it, as a full queue does until it
    /// is read. Returning the job to its queue instead would count against its delivery limit, and
    /// against that of every job delivered with it.
    async fn retry_while_refused<F>(&self, publish: impl Fn() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let offer = || async {
            tokio::select! {
                published = publish() => published,
                () = self.out_of_time() => bail!("the broker did not confirm it in time to stop"),
            }
        };
        let stop = self.stop.clone();
        offer
            .retry(REFUSAL_BACKOFF)
            .sleep(move |wait| {
                let sleeping = stop.clone().run_until_cancelled_owned(tokio::time::sleep(wait));
                Box::pin(sleeping.map(drop))
            })
            .when(|error: &anyhow::Error| error.is::<Refused>() && !self.stop.is_cancelled())
            .notify(|error, wait| tracing::warn!("{error} Trying again in {wait:?}"))
            .await
    }

    /// Completes once a stopping worker has waited long enough for confirms. All messages share one
    /// deadline, so that a blocked broker cannot keep the worker from stopping.
    async fn out_of_time(&self) {
        self.stop.cancelled().await;
        self.given_up.run_until_cancelled(tokio::time::sleep(CONFIRM_WHEN_STOPPING)).await;
        self.given_up.cancel();
    }
}

/// Publishes new jobs for a command such as `juror submit`, with many unconfirmed at once.
pub struct JobSender {
    connection: Connection,
    channel: Channel,
    queue: String,
    unconfirmed: VecDeque<PublisherConfirm>,
    /// How many jobs the broker has confirmed so far.
    pub confirmed: u64,
}

impl JobSender {
    pub async fn open(config: &BrokerConfig) -> anyhow::Result<Self> {
        let connection = connect(config, "submit").await?;
        let names = Names::new(config);
        topology::declare_jobs(&connection, &names).await?;
        let channel = confirming(&connection).await?;
        Ok(Self {
            connection,
            channel,
            queue: names.jobs,
            unconfirmed: VecDeque::new(),
            confirmed: 0,
        })
    }

    /// Whether any worker is reading the jobs queue.
    pub async fn has_workers(&self) -> anyhow::Result<bool> {
        Ok(counts::count(&self.channel, &self.queue).await?.consumers > 0)
    }

    /// Publishes a job. It is safe with the broker only once [`Self::finish`] has returned.
    pub async fn send(&mut self, job: &[u8]) -> anyhow::Result<()> {
        self.unconfirmed
            .push_back(to_queue(&self.channel, &self.queue, job, envelope::submitted()).await?);
        self.confirm_down_to(UNCONFIRMED_JOBS).await
    }

    /// Waits for the remaining confirms, and disconnects.
    pub async fn finish(&mut self) -> anyhow::Result<()> {
        self.confirm_down_to(0).await?;
        close(&self.connection).await;
        Ok(())
    }

    /// Waits for the oldest confirms, until at most `unconfirmed` jobs lack one.
    async fn confirm_down_to(&mut self, unconfirmed: usize) -> anyhow::Result<()> {
        while self.unconfirmed.len() > unconfirmed
            && let Some(sent) = self.unconfirmed.pop_front()
        {
            confirmed(sent).await?;
            self.confirmed += 1;
        }
        Ok(())
    }
}

/// Opens a channel on which the broker confirms each message.
pub(super) async fn confirming(connection: &Connection) -> lapin::Result<Channel> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    Ok(channel)
}

/// Publishes a message straight to `queue`. It is mandatory, because the broker confirms even a
/// message that reached no queue.
pub(super) async fn to_queue(
    channel: &Channel,
    queue: &str,
    body: &[u8],
    properties: BasicProperties,
) -> lapin::Result<PublisherConfirm> {
    let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
    channel.basic_publish("".into(), queue.into(), mandatory, body, properties).await
}

/// Waits for a message's confirm. It fails if the broker refused or returned the message.
pub(super) async fn confirmed(sent: PublisherConfirm) -> anyhow::Result<()> {
    match sent.await? {
        Confirmation::Ack(None) => Ok(()),
        Confirmation::Ack(Some(returned)) => {
            bail!("the queue {} is gone", returned.delivery.routing_key)
        }
        _ => Err(Refused.into()),
    }
}
