//! Moves jobs to other queues, many to one wait for confirms.

use anyhow::{Context, bail};
use lapin::{BasicProperties, Channel, Confirmation};
use tokio::sync::{mpsc, oneshot};

use super::publisher::{Refused, to_queue};

const MOST_MOVES: usize = 256;

/// The queue is unbounded because each delivery, and those are bounded, adds one move and waits.
pub(super) struct Mover(mpsc::UnboundedSender<Move>);

struct Move {
    queue: String,
    body: Vec<u8>,
    properties: BasicProperties,
    /// Whether the broker took it, or else why that is not known.
    answer: oneshot::Sender<Result<bool, String>>,
}

impl Mover {
    /// `channel` confirms, and nothing else publishes on it.
    pub(super) fn spawn(channel: Channel) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut moves = Vec::<Move>::new();
            while receiver.recv_many(&mut moves, MOST_MOVES).await > 0 {
                let taken = publish(&channel, &moves).await.map_err(|error| format!("{error:#}"));
                for (index, it) in moves.drain(..).enumerate() {
                    let _ =
                        it.answer.send(taken.as_ref().map(|all| all[index]).map_err(Clone::clone));
                }
            }
        });
        Self(sender)
    }

    pub(super) async fn send(
        &self,
        queue: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> anyhow::Result<()> {
        let (answer, answered) = oneshot::channel();
        let _ =
            self.0.send(Move { queue: queue.to_owned(), body: body.to_vec(), properties, answer });
        match answered.await.context("its channel has closed")? {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refused.into()),
            Err(why) => bail!(why),
        }
    }
}

/// lapin pins a returned message on whichever confirm comes next, so one fails them all.
async fn publish(channel: &Channel, moves: &[Move]) -> anyhow::Result<Vec<bool>> {
    let (mut sent, mut taken, mut gone) = (Vec::new(), Vec::new(), None);
    for Move { queue, body, properties, .. } in moves {
        sent.push(to_queue(channel, queue, body, properties.clone()).await?);
    }
    for confirm in sent {
        let confirmation = confirm.await?;
        taken.push(matches!(confirmation, Confirmation::Ack(_)));
        gone = gone.or(confirmation.take_message());
    }
    gone.map_or(Ok(taken), |it| bail!("the queue {} is gone", it.delivery.routing_key))
}
