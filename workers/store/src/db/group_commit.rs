//! Group commit: the requests that arrive while one batch runs all share the next transaction.
//! Every commit can then sync to disk without limiting the rate of jobs.

use std::{future::ready, iter, time::Duration};

use juror_base::model::background;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{Result, StoreError};

/// A busy worker's jobs arrive in waves, and a batch that takes a whole wave leaves none waiting.
const MOST_REQUESTS: usize = 4096;
/// After a batch, the next waits a millisecond for each request past the first, up to this limit.
/// Batches therefore grow under load, and a lone request does not wait.
const LONGEST_SPACING: Duration = Duration::from_millis(3);
const RETRY_DELAY: Duration = Duration::from_millis(500);

struct Queued<Q, A> {
    request: Q,
    asker: Option<oneshot::Sender<Result<A>>>,
    /// Whether the request is retried after a failure. Such a request must be harmless to repeat.
    must_succeed: bool,
}

/// A queue of requests `Q`, which a background task answers in batches, each with an `A`.
///
/// The queue needs no bound, because each job in progress adds one request and waits for it, and
/// the number of such jobs is bounded.
pub(crate) struct GroupCommit<Q, A>(mpsc::UnboundedSender<Queued<Q, A>>);

impl<Q, A> Clone for GroupCommit<Q, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Q: Clone + Send + 'static, A: Send + 'static> GroupCommit<Q, A> {
    /// Starts the task. `run` must return one answer for each request of a batch, in order.
    pub(crate) fn spawn<F>(run: impl Fn(Vec<Q>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<A>>> + Send,
    {
        Self::spawn_under(|| ready(Ok(())), move |(), requests| run(requests))
    }

    /// Starts a task whose batches first wait for `lock`. Requests that arrive during that wait
    /// join the batch, and so do not wait for the lock a second time.
    pub(crate) fn spawn_under<G: Send, L, F>(
        lock: impl Fn() -> L + Send + 'static,
        run: impl Fn(G, Vec<Q>) -> F + Send + 'static,
    ) -> Self
    where
        L: Future<Output = Result<G>> + Send,
        F: Future<Output = Result<Vec<A>>> + Send,
    {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Queued<Q, A>>();
        background::spawn("sharing the store's transactions", async move {
            let mut batch = Vec::new();
            loop {
                // Wait for a request. If some are left from a failed batch, wait only until their
                // retry.
                let wait = if batch.is_empty() { Duration::MAX } else { RETRY_DELAY };
                let more = receiver.recv_many(&mut batch, MOST_REQUESTS);
                if tokio::time::timeout(wait, more).await == Ok(0) {
                    break;
                }

                // Take the lock, and add the requests that arrived meanwhile.
                let started = Instant::now();
                let guard = lock().await;
                let room =
                    if guard.is_ok() { MOST_REQUESTS.saturating_sub(batch.len()) } else { 0 };
                batch.extend(iter::from_fn(|| receiver.try_recv().ok()).take(room));
                let spacing = Duration::from_millis(batch.len() as u64 - 1).min(LONGEST_SPACING);
                let next_start = (!spacing.is_zero()).then(|| started + spacing);

                // Run the batch, and keep the requests that must be retried if it fails.
                let to_retry = batch.iter().filter(|queued| queued.must_succeed);
                let to_retry: Vec<_> = to_retry.map(|queued| queued.request.clone()).collect();
                let (requests, askers): (Vec<_>, Vec<_>) =
                    batch.drain(..).map(|queued| (queued.request, queued.asker)).unzip();
                let answers = match guard {
                    Ok(guard) => run(guard, requests).await,
                    Err(error) => Err(error),
                };
                let answers: Vec<_> = match answers {
                    Ok(answers) => answers.into_iter().map(Ok).collect(),
                    Err(error) => {
                        tracing::debug!("a batch of {} requests failed: {error}", askers.len());
                        let again = |request| Queued { request, asker: None, must_succeed: true };
                        batch.extend(to_retry.into_iter().map(again));
                        askers.iter().map(|_| Err(error.clone())).collect()
                    }
                };
                for (asker, answer) in askers.into_iter().zip(answers) {
                    let _ = asker.map(|asker| asker.send(answer));
                }
                if let Some(next_start) = next_start {
                    tokio::time::sleep_until(next_start).await;
                }
            }
        });
        Self(sender)
    }

    /// Queues a request, and waits for its answer. A request that fails is not retried.
    pub(crate) async fn ask(&self, request: Q) -> Result<A> {
        self.send(request, false).await
    }

    /// Queues a request without waiting. It is retried until it succeeds, and it is committed no
    /// later than any request that is queued after it.
    pub(crate) fn enqueue(&self, request: Q) {
        let _ = self.0.send(Queued { request, asker: None, must_succeed: true });
    }

    /// Queues a request as [`GroupCommit::enqueue`] does, and returns the outcome of its first try.
    /// The request is queued even if the future is never polled.
    pub(crate) fn enqueue_and_wait(
        &self,
        request: Q,
    ) -> impl Future<Output = Result<A>> + use<Q, A> {
        self.send(request, true)
    }

    fn send(&self, request: Q, must_succeed: bool) -> impl Future<Output = Result<A>> + use<Q, A> {
        let (asker, answer) = oneshot::channel();
        let _ = self.0.send(Queued { request, asker: Some(asker), must_succeed });
        async { answer.await.map_err(|_| StoreError::new("it is closed"))? }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn a_request_joins_the_batch_that_waits_for_the_lock() {
        let barrier = Arc::new(Barrier::new(2));
        let own = barrier.clone();
        let lock = move || {
            let barrier = own.clone();
            async move {
                barrier.wait().await;
                barrier.wait().await;
                Ok(())
            }
        };
        let sizes = GroupCommit::spawn_under(lock, |(), all: Vec<()>| {
            ready(Ok(vec![all.len(); all.len()]))
        });
        let first = sizes.enqueue_and_wait(());
        barrier.wait().await;
        let second = sizes.enqueue_and_wait(());
        barrier.wait().await;
        assert_eq!(first.await.unwrap(), 2);
        assert_eq!(second.await.unwrap(), 2);
    }
}
