//! `juror demo`: the real pipeline and pages, on sample traffic and a scripted judge.

mod filling;
mod judge;
mod spans;
mod traffic;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use jiff::Timestamp;
use juror_base::{
    config::Config,
    metrics::Metrics,
    model::{Readiness, Result},
};
use juror_store::Store;
use tokio::sync::watch;

use super::{
    exit::{self, Exit},
    init::write_new,
    terminal::{self, Terminal},
};
use crate::{app::App, http};

const FILES: [&str; 2] = ["traces.json", "labels.csv"];
/// How many of the traces `--save` writes. Those are from before anything goes wrong.
const SAVED_TRACES: usize = 400;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to serve the pages, on loopback; 0 takes any free port
    #[arg(long, default_value_t = 4380)]
    port: u16,
    /// Only write 400 sample traces and their labels to this folder
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

pub(super) async fn run(Args { port, save }: Args) -> Result<Exit> {
    if let Some(folder) = save {
        for (path, is_new) in write_samples(&folder)? {
            terminal::note(format_args!(
                "{} {}",
                if is_new { "wrote" } else { "kept" },
                path.display()
            ));
        }
        return Ok(Exit::Done);
    }

    // Score the sample traffic into a temporary store.
    let folder = tempfile::tempdir()?;
    let stop = exit::stop_on_signal()?;
    let judge = judge::start().await?;
    let settings = include_str!("juror.toml").replace("JUDGE", &judge.url);
    let config = Config::for_the_demo(&settings, folder.path(), port)?;
    terminal::note(
        "Scoring sample traffic with a scripted judge. No model is called, and nothing is spent.",
    );
    let app = App::new(config.clone(), Arc::new(Terminal::default()));
    let store = Store::open(&config.store).await?;
    let filled =
        stop.run_until_cancelled(Box::pin(filling::fill(&app, &store, folder.path()))).await;
    app.close().await;
    if stop.is_cancelled() || filled.transpose()?.is_none() {
        return Ok(Exit::Done);
    }

    // Serve the pages on that store until Ctrl-C.
    let (_is_up, store_is_up) = watch::channel(true);
    let status = http::Status {
        metrics: Metrics::new(&config),
        store,
        store_is_up,
        readiness: Box::new(|| Readiness::Ready),
    };
    let (_settings, settings) = watch::channel(Arc::new(config));
    let serving = http::serve(settings, port, status, None, stop).await?;
    terminal::note("Open that address in a browser. Ctrl-C ends the demo, and deletes its store.");
    serving.await;
    Ok(Exit::Done)
}

/// Writes the traces and their labels, but overwrites no file. Returns each file's path, and whether
/// it was written.
fn write_samples(folder: &Path) -> anyhow::Result<Vec<(PathBuf, bool)>> {
    let traces = &traffic::traces(Timestamp::now())[..SAVED_TRACES];
    let write = |(name, text): (&str, String)| {
        let path = folder.join(name);
        let is_new =
            write_new(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok((path, is_new))
    };
    FILES.into_iter().zip([spans::export(traces), traffic::labels(traces)]).map(write).collect()
}
