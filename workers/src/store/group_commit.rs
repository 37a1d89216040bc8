//! Group commit: requests that arrive while one batch runs all share the next.

use std::{future::ready, iter, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{Result, StoreError};

const MOST_REQUESTS: usize = 1024;
/// A batch puts the next off by a millisecond for each request past its first, up to this. So busy
/// batches grow, and a lone request does not wait.
const LONGEST_SPACING: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(500);

struct Queued<Q, A> {
    request: Q,
    asker: Option<oneshot::Sender<Result<A>>>,
    /// Whether it is tried again after a failure, and so must be harmless to repeat.
    owed: bool,
}

/// The queue is unbounded because each job in progress, and those are bounded, adds one request
/// and waits for it.
pub(super) struct GroupCommit<Q, A>(mpsc::UnboundedSender<Queued<Q, A>>);

impl<Q, A> Clone for GroupCommit<Q, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Q: Clone + Send + 'static, A: Send + 'static> GroupCommit<Q, A> {
    /// `run` answers each request of a batch, in order.
    pub(super) fn spawn<F>(run: impl Fn(Vec<Q>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<A>>> + Send,
    {
        Self::spawn_under(|| ready(Ok(())), move |(), requests| run(requests))
    }

    /// The same where a batch first waits for a `lock`. What is asked meanwhile joins that batch, and
    /// does not wait for the lock again.
    pub(super) fn spawn_under<G: Send, L, F>(
        lock: impl Fn() -> L + Send + 'static,
        run: impl Fn(G, Vec<Q>) -> F + Send + 'static,
    ) -> Self
    where
        L: Future<Output = Result<G>> + Send,
        F: Future<Output = Result<Vec<A>>> + Send,
    {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Queued<Q, A>>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            loop {
                let patience = if batch.is_empty() { Duration::MAX } else { RETRY };
                let more = receiver.recv_many(&mut batch, MOST_REQUESTS);
                if tokio::time::timeout(patience, more).await == Ok(0) {
                    break;
                }
                let (started, guard) = (Instant::now(), lock().await);
                let room =
                    if guard.is_ok() { MOST_REQUESTS.saturating_sub(batch.len()) } else { 0 };
                batch.extend(iter::from_fn(|| receiver.try_recv().ok()).take(room));
                let spacing = Duration::from_millis(batch.len() as u64 - 1).min(LONGEST_SPACING);
                let next_start = (!spacing.is_zero()).then(|| started + spacing);
                let owed = batch.iter().filter(|queued| queued.owed);
                let owed: Vec<_> = owed.map(|queued| queued.request.clone()).collect();
                let (requests, askers): (Vec<_>, Vec<_>) =
                    batch.drain(..).map(|queued| (queued.request, queued.asker)).unzip();
                let answers = match guard {
                    Ok(guard) => run(guard, requests).await,
                    Err(error) => Err(error),
                };
                let answers: Vec<_> = match answers {
                    Ok(answers) => answers.into_iter().map(Ok).collect(),
                    Err(error) => {
                        let again = |request| Queued { request, asker: None, owed: true };
                        batch.extend(owed.into_iter().map(again));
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

    pub(super) async fn ask(&self, request: Q) -> Result<A> {
        self.send(request, false).await
    }

    /// Queues a request without waiting. It is tried until it succeeds, which is no later than any
    /// that is asked after it.
    pub(super) fn tell(&self, request: Q) {
        let _ = self.0.send(Queued { request, asker: None, owed: true });
    }

    /// Like [`GroupCommit::tell`], and gives what comes of the first try.
    pub(super) fn insist(&self, request: Q) -> impl Future<Output = Result<A>> + use<Q, A> {
        self.send(request, true)
    }

    fn send(&self, request: Q, owed: bool) -> impl Future<Output = Result<A>> + use<Q, A> {
        let (asker, answer) = oneshot::channel();
        let _ = self.0.send(Queued { request, asker: Some(asker), owed });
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
        let first = sizes.insist(());
        barrier.wait().await;
        let second = sizes.insist(());
        barrier.wait().await;
        assert_eq!(first.await.unwrap(), 2);
        assert_eq!(second.await.unwrap(), 2);
    }
}
