//! Takes large jobs from their queues within a bound on memory.
//!
//! The broker's prefetch limit applies to each consumer separately, so the memory of deliveries
//! would grow with the number of judges. Each queue of large jobs therefore pushes only one job at
//! a time, and more are fetched while an allowance that all the queues share has room.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use lapin::{Channel, message::Delivery, options::BasicGetOptions};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

/// The most fetched jobs in progress, from all queues together. This times the limit on a job's
/// size bounds their memory.
const FETCHED_IN_ALL: usize = 24;
/// The most fetched jobs in progress from one queue, which leaves some room for the other queues.
const FETCHED_FROM_EACH: usize = 15;
/// How often an empty queue is asked for more, while the job that it pushed is in progress.
const POLL: Duration = Duration::from_millis(200);

/// The channel and the allowance that all queues of large jobs share.
#[derive(Clone)]
pub(super) struct Fetcher {
    /// It is locked because a channel can have only one `basic.get` outstanding.
    channel: Arc<Mutex<Channel>>,
    allowance: Arc<Semaphore>,
}

/// Counts the jobs in progress that one queue has pushed. While there are none the queue must be
/// empty, or it would push one, so it is not polled.
#[derive(Clone, Default)]
pub(super) struct Pushed(watch::Sender<usize>);

/// A guard that counts a large job as in progress until the guard is dropped.
pub(super) struct Counted {
    pushed: Option<Pushed>,
    _allowances: Vec<OwnedSemaphorePermit>,
}

/// The state of the stream of fetched jobs from one queue.
struct Fetching {
    fetcher: Fetcher,
    queue: String,
    pushed: Pushed,
    allowance: Arc<Semaphore>,
    stop: CancellationToken,
}

impl Pushed {
    /// Counts one more pushed job.
    pub(super) fn count(&self) -> Counted {
        self.0.send_modify(|jobs| *jobs += 1);
        Counted { pushed: Some(self.clone()), _allowances: Vec::new() }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        if let Some(pushed) = &self.pushed {
            pushed.0.send_modify(|jobs| *jobs -= 1);
        }
    }
}

impl Fetcher {
    pub(super) fn new(channel: Channel) -> Self {
        Self {
            channel: Mutex::new(channel).into(),
            allowance: Semaphore::new(FETCHED_IN_ALL).into(),
        }
    }

    /// A stream that fetches jobs from `queue` whenever there is room for one, until `stop`.
    pub(super) fn jobs(
        &self,
        queue: String,
        pushed: Pushed,
        stop: CancellationToken,
    ) -> impl Stream<Item = lapin::Result<(Delivery, Counted)>> + use<> {
        let allowance = Semaphore::new(FETCHED_FROM_EACH).into();
        let fetching = Fetching { fetcher: self.clone(), queue, pushed, allowance, stop };
        stream::unfold(fetching, |fetching| async move {
            let job = fetching.next().await.transpose()?;
            Some((job, fetching))
        })
    }
}

impl Fetching {
    /// The next job, or `None` after `stop`. A fetch that has been sent is never cancelled, since
    /// its job would stay unacked with nobody to work on it.
    async fn next(&self) -> lapin::Result<Option<(Delivery, Counted)>> {
        while let Some(counted) = self.stop.run_until_cancelled(self.room()).await.flatten() {
            let channel = self.fetcher.channel.lock().await;
            let found =
                channel.basic_get(self.queue.as_str().into(), BasicGetOptions::default()).await?;
            drop(channel);
            if let Some(found) = found {
                return Ok(Some((found.delivery, counted)));
            }
            drop(counted);
            self.stop.run_until_cancelled(tokio::time::sleep(POLL)).await;
        }
        Ok(None)
    }

    /// Waits until the queue may have jobs, and both allowances have room for one.
    async fn room(&self) -> Option<Counted> {
        self.pushed.0.subscribe().wait_for(|jobs| *jobs > 0).await.ok()?;
        let own = self.allowance.clone().acquire_owned().await.ok()?;
        let shared = self.fetcher.allowance.clone().acquire_owned().await.ok()?;
        Some(Counted { pushed: None, _allowances: vec![own, shared] })
    }
}
