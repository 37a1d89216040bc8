//! `juror serve`.

use tokio::sync::watch;

use crate::{
    broker::Door,
    catalog,
    config::Config,
    exit::{self, Exit, bad_input},
    intake,
    metrics::{IntakeMetrics, Metrics},
    server::{self, Readiness, Status},
    store::Store,
    worker::watch_queues,
};

const PORT: u16 = 4318;

pub(super) async fn run(config: Config) -> anyhow::Result<Exit> {
    config.require_named_store()?;
    if config.listen.is_some_and(|address| !address.ip().is_loopback()) && config.token.is_none() {
        return Err(bad_input(
            "off loopback, anyone could spend the budget; set JUROR_TOKEN to a long secret",
        ));
    }
    if config.rules.is_empty() {
        tracing::warn!("there are no `[[rules]]`, so only jobs that name their rubric are taken");
    }
    let (store, door) = (Store::unprepared(&config.store), Door::default());
    let (metrics, stop) = (Metrics::new(&config), exit::stop_on_signal()?);
    let (store_is_up, watched) = (watch::Sender::new(false), door.clone());
    let status = Status {
        metrics: metrics.clone(),
        store: store.clone(),
        store_is_up: store_is_up.subscribe(),
        readiness: Box::new(move || {
            if watched.is_open() { Readiness::Ready } else { Readiness::BrokerBlocked }
        }),
    };
    let intake = intake::routes(
        config.rules.clone(),
        door.clone(),
        IntakeMetrics::new(metrics.series(), &config.rules),
    );
    let serving = server::serve(&config, PORT, status, Some(intake), stop).await?;
    // Only the metrics and the status page read the store, so traffic does not wait for it.
    let opening = async {
        store.when_possible(|| store.prepare()).await?;
        store_is_up.send_replace(true);
        let _ = catalog::warn_of_unknown_rubrics(&config, &store).await;
        anyhow::Ok(())
    };
    tokio::select! {
        () = serving => Ok(Exit::Done),
        Err(error) = opening => Err(error),
        () = watch_queues(config.broker.clone(), metrics) => Ok(Exit::Done),
        error = door.keep_open(config.broker.clone()) => Err(error),
    }
}
