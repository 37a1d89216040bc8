//! Runs background tasks: it sleeps between their steps, logs their failures, and exports when each
//! last succeeded. A task that panics ends the process.

use std::time::Duration;

use futures_util::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use juror_base::{metrics::Metrics, model::background::supervised};
use prometheus::{Gauge, GaugeVec};
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tokio_util::task::TaskTracker;

/// When a task wants its next step to run.
pub(super) enum Next {
    AfterInterval,
    /// The next step runs after this wait, in place of the task's interval.
    After(Duration),
}

/// The outcome of one step. An error's context should say what was left undone, as it is logged.
pub(super) type Stepped = anyhow::Result<Next>;

type StepFunction<State> = for<'a> fn(&'a mut State) -> BoxFuture<'a, Stepped>;

/// A piece of work that is repeated for as long as the process runs. A step that fails is not
/// retried, so each step must make up for any that failed before it.
pub struct Task {
    /// The value of the metric's `task` label.
    name: &'static str,
    /// The wait from the end of one step to the start of the next.
    interval: Duration,
    wait_before_first_step: Option<Duration>,
    wait_after_failure: Duration,
    /// Each item ends a wait early. The stream never ends.
    wake_ups: BoxStream<'static, ()>,
    work: Box<dyn Step>,
}

/// Hides the type of a task's state, so that different tasks fit in one list.
trait Step: Send {
    fn step(&mut self) -> BoxFuture<'_, Stepped>;
}

struct Work<State> {
    state: State,
    step: StepFunction<State>,
}

impl<State: Send> Step for Work<State> {
    fn step(&mut self) -> BoxFuture<'_, Stepped> {
        (self.step)(&mut self.state)
    }
}

impl Task {
    /// Makes a task that calls `step` on `state` at once, and again after each `interval`.
    pub(super) fn new<State: Send + 'static>(
        name: &'static str,
        interval: Duration,
        state: State,
        step: StepFunction<State>,
    ) -> Self {
        Self {
            name,
            interval,
            wait_before_first_step: None,
            wait_after_failure: interval,
            wake_ups: stream::pending().boxed(),
            work: Box::new(Work { state, step }),
        }
    }

    /// Makes the task wait for one interval before its first step.
    pub(super) fn waiting_first(self) -> Self {
        Self { wait_before_first_step: Some(self.interval), ..self }
    }

    /// Makes the task wait for `backoff` after a step that failed, in place of its interval.
    pub(super) fn backing_off(self, backoff: Duration) -> Self {
        Self { wait_after_failure: backoff, ..self }
    }

    /// Makes the task take its next step as soon as the watched value changes.
    pub(super) fn woken_by<T: Send + Sync + 'static>(self, value: watch::Receiver<T>) -> Self {
        let changes = stream::unfold(value, |mut value| async move {
            value.changed().await.ok().map(|()| ((), value))
        });
        Self { wake_ups: changes.chain(stream::pending()).boxed(), ..self }
    }

    async fn repeat(mut self, last_success: Gauge) {
        let mut wait = self.wait_before_first_step;
        let mut last_failure = None;
        loop {
            if let Some(wait) = wait {
                let _ = timeout(wait, self.wake_ups.next()).await;
            }
            wait = Some(match self.work.step().await {
                Ok(next) => {
                    last_failure = None;
                    last_success.set(Timestamp::now().as_duration().as_secs_f64());
                    match next {
                        Next::AfterInterval => self.interval,
                        Next::After(wait) => wait,
                    }
                }
                Err(error) => {
                    // An outage fails every step in the same way, and would flood the log.
                    let failure = format!("{error:#}");
                    if last_failure.as_ref() != Some(&failure) {
                        tracing::warn!(task = self.name, "{failure}");
                    }
                    last_failure = Some(failure);
                    self.wait_after_failure
                }
            });
        }
    }
}

/// Owns a process's background work. Dropping the supervisor aborts its tasks and services.
pub struct Supervisor {
    running: JoinSet<()>,
    /// The services that watch a stop token, and are never aborted.
    graceful: TaskTracker,
    last_success: GaugeVec,
}

impl Supervisor {
    pub fn new(metrics: &Metrics) -> Self {
        let last_success = metrics.series().gauge(
            "juror_background_last_success_timestamp_seconds",
            "When a background task last finished a step without an error, or 0 if it never has.",
            &["task"],
        );
        Self { running: JoinSet::new(), graceful: TaskTracker::new(), last_success }
    }

    pub fn start(&mut self, tasks: impl IntoIterator<Item = Task>) {
        for task in tasks {
            let last_success = self.last_success.with_label_values(&[task.name]);
            self.start_service(task.name, task.repeat(last_success));
        }
    }

    /// Runs work that follows events and so has no interval, such as keeping a connection open.
    pub fn start_service(
        &mut self,
        name: &'static str,
        service: impl Future<Output = ()> + Send + 'static,
    ) {
        self.running.spawn(supervised(name, service));
    }

    /// Runs a service that ends by itself when the process stops, once it has finished its step.
    pub fn start_graceful_service(
        &self,
        name: &'static str,
        service: impl Future<Output = ()> + Send + 'static,
    ) {
        self.graceful.spawn(supervised(name, service));
    }

    /// Waits up to `longest` for the graceful services to end. All other work goes on meanwhile.
    pub async fn wait_for_graceful_services(&self, longest: Duration) {
        self.graceful.close();
        let _ = timeout(longest, self.graceful.wait()).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::mpsc;

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);

    /// Reports each of its steps, and fails the first.
    struct Counter {
        steps: u32,
        reports: mpsc::UnboundedSender<u32>,
    }

    async fn count(counter: &mut Counter) -> Stepped {
        counter.steps += 1;
        counter.reports.send(counter.steps)?;
        anyhow::ensure!(counter.steps > 1, "on purpose");
        Ok(if counter.steps == 3 { Next::After(Duration::ZERO) } else { Next::AfterInterval })
    }

    #[tokio::test]
    async fn a_task_outlives_a_failure_wakes_on_a_change_and_exports_only_its_successes() {
        let (reports, mut reported) = mpsc::unbounded_channel();
        let (change, value) = watch::channel(());
        let counter = Counter { steps: 0, reports };
        let task = Task::new("counting", NEVER, counter, |counter| count(counter).boxed());
        let last_success = Gauge::new("last_success", "A test's.").unwrap();
        let mut running = JoinSet::new();
        running.spawn(task.woken_by(value).repeat(last_success.clone()));

        assert_eq!(reported.recv().await, Some(1));
        assert_eq!(last_success.get(), 0.0);
        change.send_replace(());
        assert_eq!(reported.recv().await, Some(2));
        assert!(last_success.get() > 0.0);
        change.send_replace(());
        assert_eq!([reported.recv().await, reported.recv().await], [Some(3), Some(4)]);

        // A value that nobody can change any more must not wake the task again and again.
        drop(change);
        assert!(timeout(Duration::from_millis(50), reported.recv()).await.is_err());
    }
}
