//! Ends the process when a task that runs beside the jobs, such as the heartbeat, panics.
//!
//! A process that had lost such a task would look healthy while it broke a guarantee. Ending it is
//! safe, because its jobs are still in the broker, and whatever runs Juror starts it again. The
//! periodic tasks of a server are in `workers/src/background/`, which builds on this module.

use std::{panic::AssertUnwindSafe, sync::LazyLock};

use futures_util::FutureExt;
use tokio::sync::watch;

use super::Error;

/// The name of the first task that has panicked.
static FIRST_DEATH: LazyLock<watch::Sender<Option<&'static str>>> = LazyLock::new(Default::default);

/// Runs `task` in the background until it ends or the process does. A panic ends the process.
#[allow(clippy::disallowed_methods, reason = "the task is supervised")]
pub fn spawn(name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(supervised(name, task));
}

/// Wraps `task` so that a panic in it ends the process. This is for a caller that spawns the task
/// itself, in order to wait for it or to abort it.
pub fn supervised(
    name: &'static str,
    task: impl Future<Output = ()> + Send + 'static,
) -> impl Future<Output = ()> + Send + 'static {
    AssertUnwindSafe(task.boxed()).catch_unwind().map(move |ended| {
        if ended.is_err() {
            FIRST_DEATH.send_modify(|first| *first = first.or(Some(name)));
        }
    })
}

/// Waits until a supervised task panics, and returns the error that the process should end with.
pub async fn first_death() -> Error {
    let mut deaths = FIRST_DEATH.subscribe();
    let name = deaths.wait_for(Option::is_some).await.ok().and_then(|name| *name);
    Error::unavailable(format!(
        "the background task \"{}\" has crashed, so this process stops; start it again, and report \
         the panic above as a bug",
        name.unwrap_or_default()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_named_and_one_that_ends_is_not() {
        supervised("ends", async {}).await;
        assert!(first_death().now_or_never().is_none());
        spawn("retention", async { panic!("on purpose") });
        assert!(first_death().await.to_string().contains("\"retention\" has crashed"));
    }
}
