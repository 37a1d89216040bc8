//! The order, limits and stopping of a run, on work that calls no judge.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use juror_base::model::{Log, Origin};
use tokio::sync::oneshot;

use super::*;
use crate::pipeline::tests::Rig;

/// Costs one nano-dollar, and gives `output` once `after` has been dropped or sent to.
struct Scripted {
    output: Result<usize, String>,
    bytes: usize,
    after: Option<oneshot::Receiver<()>>,
    /// This is dropped when the item ends, to let another one go on.
    _then: Option<oneshot::Sender<()>>,
}

impl Work for Scripted {
    type Output = usize;

    fn bytes(&self) -> usize {
        self.bytes
    }

    async fn perform(self, _: &Pipeline) -> Done<usize> {
        if let Some(after) = self.after {
            let _ = after.await;
        }
        Done::new(self.output, Usd::from_nanos(1))
    }
}

fn item(number: usize) -> Scripted {
    Scripted { output: Ok(number), bytes: 0, after: None, _then: None }
}

async fn run_of(concurrency: usize) -> (Run, Rig) {
    let rig = Rig::new(Origin::Test { afresh: None }, "", |call| call.verdict(1)).await;
    (Run::new(rig.pipeline.clone(), concurrency, Arc::new(Log), CancellationToken::new()), rig)
}

async fn outputs(running: &mut Running<'_, Scripted>) -> Vec<usize> {
    let mut outputs = Vec::new();
    while let Some(output) = running.next().await {
        outputs.push(output);
    }
    outputs
}

#[tokio::test]
async fn outputs_come_in_the_order_that_was_asked_for() {
    let (run, _rig) = run_of(2).await;
    let slow_then_fast = || {
        let (then, after) = oneshot::channel();
        vec![Scripted { after: Some(after), ..item(0) }, Scripted { _then: Some(then), ..item(1) }]
    };
    for (order, expected) in [(Order::AsGiven, [0, 1]), (Order::AsFinished, [1, 0])] {
        let mut running = run.start(stream::iter(slow_then_fast()).map(Ok).boxed(), order, None);
        assert_eq!(outputs(&mut running).await, expected);
        assert!(running.finish().is_complete);
    }
    assert_eq!(run.collect(slow_then_fast()).await.0, [0, 1]);
}

#[tokio::test]
async fn an_endless_stream_is_read_only_as_far_as_the_limits() {
    let (run, _rig) = run_of(3).await;
    for (order, bytes, most) in [
        (Order::AsFinished, 0, 3),
        (Order::AsGiven, 0, LOOKAHEAD),
        (Order::AsGiven, BYTES_AT_ONCE / 2, 2),
        (Order::AsGiven, BYTES_AT_ONCE * 2, 1),
    ] {
        let read = AtomicUsize::new(0);
        let work =
            stream::repeat_with(|| Ok(Scripted { bytes, ..item(read.fetch_add(1, SeqCst)) }));
        assert_eq!(run.start(work.boxed(), order, None).next().await, Some(0));
        assert_eq!(read.load(SeqCst), most);
    }
}

#[tokio::test]
async fn a_stop_starts_nothing_more_and_lets_the_work_under_way_end() {
    let (run, _rig) = run_of(2).await;
    let (then, after) = oneshot::channel();
    let slow = Scripted { after: Some(after), ..item(0) };
    let failing = Scripted { output: Err("halted".to_owned()), _then: Some(then), ..item(1) };
    let (outputs, summary) = run.collect(vec![slow, failing, item(2)]).await;
    assert_eq!((outputs, summary.spent.nanos()), (vec![0], 2));
    assert_eq!(summary.why_incomplete().as_deref(), Some("halted"));
}

#[tokio::test]
async fn a_source_that_waits_holds_up_neither_an_output_nor_a_stop() {
    let (run, _rig) = run_of(2).await;
    let work = stream::iter([Ok(item(0))]).chain(stream::pending());
    let mut running = run.start(work.boxed(), Order::AsGiven, None);
    assert_eq!(running.next().await, Some(0));
    run.stop_token().cancel();
    assert_eq!(running.next().await, None);
    assert_eq!(running.finish().why_incomplete().as_deref(), Some("it was asked to stop"));
}

#[tokio::test]
async fn the_work_before_an_error_in_the_source_is_still_done() {
    let (run, _rig) = run_of(4).await;
    let work = stream::iter([Ok(item(0)), Err(Error::invalid("cut short")), Ok(item(2))]);
    let mut running = run.start(work.boxed(), Order::AsGiven, None);
    assert_eq!(outputs(&mut running).await, [0]);
    assert_eq!(running.finish().why_incomplete().as_deref(), Some("cut short"));
}

#[tokio::test]
async fn a_stop_after_the_last_item_has_started_leaves_the_run_complete() {
    let (run, _rig) = run_of(1).await;
    let (finish, after) = oneshot::channel();
    let work = stream::iter([Ok(Scripted { after: Some(after), ..item(0) })]).boxed();
    let mut running = run.start(work, Order::AsFinished, None);
    // The item fills the run, so the end of the stream has not been read when the stop comes.
    assert!(futures_util::FutureExt::now_or_never(running.next()).is_none());
    run.stop_token().cancel();
    drop::<oneshot::Sender<()>>(finish);
    assert_eq!(outputs(&mut running).await, [0]);
    assert!(running.finish().is_complete);
}
