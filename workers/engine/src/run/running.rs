//! The loop of a run: it starts work while there is room, and hands the outputs over.

use std::collections::BTreeMap;

use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{BoxStream, FuturesUnordered},
};
use juror_base::model::{Error, Result, counted};
use juror_core::Usd;
use tokio::task::JoinError;
use tokio_util::task::TaskTracker;

use super::{Done, Limits, Order, Run, Work};

/// A stream of work that a [`Run`] has started on. New items start only while the caller waits in
/// [`Self::next`], so a caller that reads slowly slows the run down, and memory stays bounded.
///
/// If this is dropped, the items that are under way still run to their end.
pub struct Running<'a, W: Work> {
    run: &'a Run,
    order: Order,
    limits: Limits,
    /// The work that is still to start. It is `None` once nothing more will be started.
    unstarted: Option<BoxStream<'a, Result<W>>>,
    /// Unlike a `JoinSet`, a tracker does not abort its tasks when it is dropped.
    tasks: TaskTracker,
    under_way: FuturesUnordered<BoxFuture<'static, Finished<W::Output>>>,
    /// The items that have ended and are not yet handed over, by their position in the stream.
    finished: BTreeMap<usize, Finished<W::Output>>,
    started: usize,
    handed_over: usize,
    /// The memory of the items that have started and are not yet handed over.
    bytes_held: usize,
    has_read_all: bool,
    has_stopped: bool,
    summary: Summary,
}

/// How a stream of work went.
#[derive(Default)]
pub struct Summary {
    pub spent: Usd,
    /// Whether the stream was read to its end, and no item stopped the run.
    pub is_complete: bool,
    /// The reason of the first item that stopped the run. A run that was stopped from outside, as
    /// by Ctrl-C, has none.
    pub stopped_by: Option<String>,
    /// The error that ended the stream of work early. The items before it were still done.
    pub read_error: Option<Error>,
}

struct Finished<T> {
    position: usize,
    bytes: usize,
    steps: u64,
    done: Done<T>,
    /// Other items fail once the run has stopped, and their reasons would hide the real one.
    is_first_to_stop: bool,
}

impl Summary {
    /// Why the run is not complete, in words for the user.
    pub fn why_incomplete(&self) -> Option<String> {
        let why = self.stopped_by.clone().or(self.read_error.as_ref().map(Error::to_string));
        (!self.is_complete).then(|| why.unwrap_or_else(|| "it was asked to stop".to_owned()))
    }
}

impl<'a, W: Work> Running<'a, W> {
    pub(super) fn new(
        run: &'a Run,
        work: BoxStream<'a, Result<W>>,
        order: Order,
        limits: Limits,
    ) -> Self {
        Self {
            run,
            order,
            limits,
            unstarted: Some(work),
            tasks: TaskTracker::new(),
            under_way: FuturesUnordered::new(),
            finished: BTreeMap::new(),
            started: 0,
            handed_over: 0,
            bytes_held: 0,
            has_read_all: false,
            has_stopped: false,
            summary: Summary::default(),
        }
    }

    /// Waits for the next output. It returns `None` once every item that was started has ended.
    pub async fn next(&mut self) -> Option<W::Output> {
        Some(self.next_with_position().await?.1)
    }

    /// Ends the progress report. Call it once [`Self::next`] has returned `None`.
    pub fn finish(self) -> Summary {
        self.run.observer.end();
        Summary { is_complete: self.has_read_all && !self.has_stopped, ..self.summary }
    }

    /// Waits for all the outputs, and returns them in the order of the stream.
    pub(super) async fn collect(mut self) -> (Vec<W::Output>, Summary) {
        let mut outputs = BTreeMap::new();
        while let Some((position, output)) = self.next_with_position().await {
            outputs.insert(position, output);
        }
        (outputs.into_values().collect(), self.finish())
    }

    /// Gives up the work that has not started. If there is none, the run can still be complete.
    fn drop_unstarted(&mut self) {
        if let Some(mut unstarted) = self.unstarted.take() {
            self.has_read_all = matches!(unstarted.next().now_or_never(), Some(None));
        }
    }

    async fn next_with_position(&mut self) -> Option<(usize, W::Output)> {
        let run = self.run;
        loop {
            // Hand over what is ready before waiting for anything, since that makes room.
            while let Some(finished) = self.take_finished() {
                self.count(&finished);
                if let Some(output) = finished.done.output {
                    return Some((finished.position, output));
                }
            }
            if self.unstarted.is_none() && self.under_way.is_empty() {
                return None;
            }

            // Wait for more work and for outputs together, so that a source that is slow, such as
            // standard input, delays neither an output nor a stop.
            let has_more = self.unstarted.is_some();
            let may_start = has_more && self.has_room();
            let unstarted = &mut self.unstarted;
            let next_item = async { unstarted.as_mut()?.next().await };
            tokio::select! {
                biased;
                () = run.stop.cancelled(), if has_more => self.drop_unstarted(),
                item = next_item, if may_start => self.accept(item),
                Some(finished) = self.under_way.next() => {
                    self.finished.insert(finished.position, finished);
                }
            }
        }
    }

    /// An item's size is known only once it is read, so the last one may pass the limit on bytes.
    /// That also lets an item run that is larger than the whole limit.
    fn has_room(&self) -> bool {
        self.started - self.handed_over < self.limits.items && self.bytes_held < self.limits.bytes
    }

    /// Takes what the stream of work gave: an item, an error or its end.
    fn accept(&mut self, item: Option<Result<W>>) {
        match item {
            Some(Ok(work)) => return self.spawn(work),
            Some(Err(error)) => self.summary.read_error = Some(error),
            None => self.has_read_all = true,
        }
        self.unstarted = None;
    }

    fn spawn(&mut self, work: W) {
        let position = self.started;
        let bytes = work.bytes();
        let steps = work.steps();
        self.started += 1;
        self.bytes_held += bytes;

        // The task itself stops the run, so that the spending ends even while the caller is busy.
        let pipeline = self.run.pipeline.clone();
        let stop = self.run.stop.clone();
        let end = move |done: Done<W::Output>| {
            let is_first_to_stop = done.stop.is_some() && !stop.is_cancelled();
            if is_first_to_stop {
                stop.cancel();
            }
            Finished { position, bytes, steps, done, is_first_to_stop }
        };
        let end_after_panic = end.clone();
        let task = self.tasks.spawn(async move { end(work.perform(&pipeline).await) });
        let panicked =
            move |error: JoinError| end_after_panic(Done::new(Err(error.to_string()), Usd::ZERO));
        self.under_way.push(task.map(|ended| ended.unwrap_or_else(panicked)).boxed());
    }

    /// Takes a finished item, if the order allows one to be handed over now.
    fn take_finished(&mut self) -> Option<Finished<W::Output>> {
        match self.order {
            Order::AsGiven => self.finished.remove(&self.handed_over),
            Order::AsFinished => self.finished.pop_first().map(|(_, finished)| finished),
        }
    }

    fn count(&mut self, finished: &Finished<W::Output>) {
        self.handed_over += 1;
        self.bytes_held -= finished.bytes;
        self.summary.spent += finished.done.spent;
        self.has_stopped |= finished.done.stop.is_some();
        if finished.is_first_to_stop && self.summary.stopped_by.is_none() {
            self.summary.stopped_by = finished.done.stop.clone();
        }
        let items = self.handed_over as u64;
        let spent = self.summary.spent;
        let so_far = || format!("{}, {spent}", counted(items, W::NOUN));
        self.run.observer.advance(finished.steps, &so_far);
    }
}
