//! Publishes jobs to other queues in batches, so that many jobs share one wait for confirms.

use anyhow::{Context, bail};
use lapin::{BasicProperties, Channel, Confirmation};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::publisher::{Refused, to_queue};

/// The most jobs in one batch.
const MOST_MOVES: usize = 256;
/// The most bytes being moved at once, for light jobs and for heavy jobs each. A job is copied as
/// it is sent, and results on the same connection wait behind it.
const BYTES_ON_THE_WAY: usize = 12 << 20;
/// A job up to this size has a separate allowance, so it does not wait behind larger jobs.
const LIGHT_JOB: usize = 1 << 20;

pub(super) struct Mover {
    /// This queue can be unbounded, since each delivery adds one move and waits for it, and the
    /// prefetch limit bounds the deliveries.
    moves: mpsc::UnboundedSender<Move>,
    light_bytes: Semaphore,
    heavy_bytes: Semaphore,
}

struct Move {
    queue: String,
    body: Vec<u8>,
    properties: BasicProperties,
    /// Gets whether the broker accepted the job, or an error if that is not known.
    answer: oneshot::Sender<Result<bool, String>>,
}

impl Mover {
    /// Starts the task that publishes. `channel` must be in confirm mode, and used by nothing else.
    pub(super) fn spawn(channel: Channel) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        juror_base::model::background::spawn("moving jobs between queues", async move {
            let mut moves = Vec::<Move>::new();
            while receiver.recv_many(&mut moves, MOST_MOVES).await > 0 {
                let accepted =
                    publish(&channel, &moves).await.map_err(|error| format!("{error:#}"));
                for (index, moved) in moves.drain(..).enumerate() {
                    let answer = accepted.as_ref().map(|all| all[index]).map_err(Clone::clone);
                    // The job that asked may have stopped waiting.
                    let _ = moved.answer.send(answer);
                }
            }
        });
        Self {
            moves: sender,
            light_bytes: Semaphore::new(BYTES_ON_THE_WAY),
            heavy_bytes: Semaphore::new(BYTES_ON_THE_WAY),
        }
    }

    /// Publishes a job to `queue`, and returns once the broker has confirmed it.
    pub(super) async fn send(
        &self,
        queue: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> anyhow::Result<()> {
        let room = if body.len() <= LIGHT_JOB { &self.light_bytes } else { &self.heavy_bytes };
        let _room = room.acquire_many(body.len().min(BYTES_ON_THE_WAY) as u32).await?;
        let (answer, answered) = oneshot::channel();
        // If the task has ended, this drops `answer`, which the wait below reports.
        let _ = self.moves.send(Move {
            queue: queue.to_owned(),
            body: body.to_vec(),
            properties,
            answer,
        });
        match answered.await.context("its channel has closed")? {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refused.into()),
            Err(why) => bail!(why),
        }
    }
}

/// Publishes a batch, and says for each job whether the broker accepted it. lapin attaches a
/// returned message to whichever confirm comes next, so one returned message fails the batch.
async fn publish(channel: &Channel, moves: &[Move]) -> anyhow::Result<Vec<bool>> {
    let mut sent = Vec::new();
    let mut accepted = Vec::new();
    let mut gone = None;
    for Move { queue, body, properties, .. } in moves {
        sent.push(to_queue(channel, queue, body, properties.clone()).await?);
    }
    for confirm in sent {
        let confirmation = confirm.await?;
        accepted.push(matches!(confirmation, Confirmation::Ack(_)));
        gone = gone.or(confirmation.take_message());
    }
    gone.map_or(Ok(accepted), |it| bail!("the queue {} is gone", it.delivery.routing_key))
}
