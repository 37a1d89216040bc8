//! Group commit: requests that arrive while one batch runs all share the next.

use sqlx::{Encode, QueryBuilder, Sqlite, Type};
use tokio::sync::{mpsc, oneshot};

use super::{Result, StoreError};

const MOST_REQUESTS: usize = 512;
const MOST_ROWS: usize = 64;

/// The queue is unbounded because each job in progress, and those are bounded, adds one request
/// and waits for it.
pub(super) struct Batcher<Q, A>(mpsc::UnboundedSender<(Q, oneshot::Sender<Result<A>>)>);

impl<Q, A> Clone for Batcher<Q, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Q: Send + 'static, A: Send + 'static> Batcher<Q, A> {
    /// `run` answers each request of a batch, in order.
    pub(super) fn spawn<F>(run: impl Fn(Vec<Q>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<A>>> + Send,
    {
        let (sender, mut receiver) = mpsc::unbounded_channel::<(Q, oneshot::Sender<_>)>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while receiver.recv_many(&mut batch, MOST_REQUESTS).await > 0 {
                let (requests, askers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                match run(requests).await {
                    Ok(answers) => askers.into_iter().zip(answers).for_each(|(asker, answer)| {
                        let _ = asker.send(Ok(answer));
                    }),
                    Err(error) => askers.into_iter().for_each(|asker| {
                        let _ = asker.send(Err(error.clone()));
                    }),
                }
            }
        });
        Self(sender)
    }

    pub(super) async fn ask(&self, request: Q) -> Result<A> {
        let (asker, answer) = oneshot::channel();
        let _ = self.0.send((request, asker));
        answer.await.map_err(|_| StoreError::new("it is closed"))?
    }

    /// Queues a request without waiting. It runs no later than any that is asked after it.
    pub(super) fn tell(&self, request: Q) {
        let _ = self.0.send((request, oneshot::channel().0));
    }
}

/// Splits rows into runs whose lengths are powers of two. A statement's text depends on its
/// number of rows, and few distinct texts keep them all prepared.
pub(super) fn runs<T>(mut rows: &[T]) -> Vec<&[T]> {
    let mut runs = Vec::new();
    while let Some(power) = rows.len().checked_ilog2() {
        runs.extend(rows.split_off(..MOST_ROWS.min(1 << power)));
    }
    runs
}

/// `start`, and then `(?, ?, ...)` with `values` bound.
pub(super) fn with_list<'a, T: Encode<'a, Sqlite> + Type<Sqlite>>(
    start: &'static str,
    values: impl IntoIterator<Item = T>,
) -> QueryBuilder<Sqlite> {
    let mut query = QueryBuilder::new(start);
    let mut list = query.push(" (").separated(", ");
    for value in values {
        list.push_bind(value);
    }
    query.push(")");
    query
}
