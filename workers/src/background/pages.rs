//! Tasks that do the slow work of the web pages and the API ahead, so that no request has to.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::FutureExt;
use juror_base::config::Settings;

use super::{Next, Stepped, Task};
use crate::{
    app::{served::ServedApp, summaries},
    http,
};

/// The rubrics folder is polled, as the config's file is, which also sees Kubernetes swap a link.
const FOLDER_INTERVAL: Duration = Duration::from_millis(500);

/// Brings the server's settings up to date after a reload, and its rubric files after an edit.
/// It also drops old trials, which hold samples' text.
pub fn follow_files(app: &Arc<ServedApp>, settings: &Settings) -> Task {
    let follower = FileFollower { app: app.clone(), settings: settings.clone() };
    Task::new("rubric_files", FOLDER_INTERVAL, follower, |follower| follower.step().boxed())
        .waiting_first()
        .woken_by(settings.clone())
}

struct FileFollower {
    app: Arc<ServedApp>,
    settings: Settings,
}

impl FileFollower {
    async fn step(&mut self) -> Stepped {
        if self.settings.has_changed().unwrap_or(false) {
            self.app.reconfigure(&self.settings.borrow_and_update());
        }
        self.app.reload_rubric_files();
        self.app.trials.drop_expired();
        Ok(Next::AfterInterval)
    }
}

/// Adds up the usual summaries of a large store before anyone asks for them. Only an intake runs
/// this task, since a fleet may have many workers.
pub fn prepare_summaries(app: &Arc<ServedApp>) -> Task {
    async fn step(app: &ServedApp) -> Stepped {
        let views = http::usual_views();
        app.summaries.prepare(&views).await.context("the summaries are not prepared")?;
        Ok(Next::AfterInterval)
    }
    Task::new("summaries", summaries::USABLE_FOR / 2, app.clone(), |app| step(app).boxed())
}
