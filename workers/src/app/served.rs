//! The [`App`] of a long-running server, which follows the config and the rubric files.

use std::sync::Arc;

use juror_base::{config::Config, model::Log};
use juror_engine::catalog::ServedFiles;
use juror_store::Store;
use tokio::sync::{OnceCell, watch};

use super::{App, summaries::Summaries, trial::ServedTrials};

/// What a server keeps from one request to the next. `background/pages.rs` keeps it current.
pub struct ServedApp {
    /// The app with the settings that are in force.
    apps: watch::Sender<Arc<App>>,
    store: Store,
    pub rubric_files: Arc<ServedFiles>,
    pub summaries: Summaries,
    pub trials: ServedTrials,
}

impl ServedApp {
    pub fn new(config: &Config, store: Store) -> Self {
        let rubric_files = Arc::new(ServedFiles::load(&config.rubrics));
        let apps = watch::Sender::new(app_for(config, &store, &rubric_files));
        let summaries = Summaries::new(apps.subscribe());
        Self { summaries, trials: ServedTrials::default(), apps, store, rubric_files }
    }

    pub fn current(&self) -> Arc<App> {
        self.apps.borrow().clone()
    }

    /// Makes later requests use `config`. A request in progress keeps the app that it has.
    pub fn reconfigure(&self, config: &Config) {
        self.apps.send_replace(app_for(config, &self.store, &self.rubric_files));
    }

    pub fn reload_rubric_files(&self) {
        self.rubric_files.reload(&self.current().config.rubrics);
    }
}

fn app_for(config: &Config, store: &Store, rubric_files: &Arc<ServedFiles>) -> Arc<App> {
    Arc::new(App {
        store: OnceCell::new_with(Some(store.clone())),
        served_files: Some(rubric_files.clone()),
        ..App::new(config.clone(), Arc::new(Log))
    })
}
