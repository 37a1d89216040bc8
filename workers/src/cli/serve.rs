//! `juror serve`.

use tokio::sync::watch;

use crate::{
    broker::IntakePublisher,
    catalog,
    cli::exit::{self, Exit},
    config::Config,
    http::{self, Status, intake},
    metrics::{IntakeMetrics, Metrics},
    model::{Error, Readiness, Result},
    store::Store,
    worker::watch_queues,
};

const PORT: u16 = 4318;

pub(super) async fn run(config: Config) -> Result<Exit> {
    config.require_named_store()?;
    if config.listen.is_some_and(|address| !address.ip().is_loopback()) && config.token.is_none() {
        return Err(Error::invalid(
            "off loopback, anyone could spend the budget; set JUROR_TOKEN to a long secret",
        ));
    }
    if config.rules.is_empty() {
        tracing::warn!("there are no `[[rules]]`, so only jobs that name their rubric are taken");
    }
    let (store, publisher) = (Store::unprepared(&config.store), IntakePublisher::default());
    let (metrics, stop) = (Metrics::new(&config), exit::stop_on_signal()?);
    let (store_is_up, watched) = (watch::Sender::new(false), publisher.clone());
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
        publisher.clone(),
        IntakeMetrics::new(metrics.series(), &config.rules),
    );
    let serving = http::serve(&config, PORT, status, Some(intake), stop).await?;
    // Only the metrics and the status page read the store, so traffic does not wait for it.
    let opening = async {
        store.when_possible(|| store.prepare()).await?;
        store_is_up.send_replace(true);
        let _ = catalog::warn_of_unknown_rubrics(&config, &store).await;
        anyhow::Ok(())
    };
    tokio::select! {
        () = serving => Ok(Exit::Done),
        Err(error) = opening => Err(error.into()),
        () = watch_queues(config.broker.clone(), metrics) => Ok(Exit::Done),
        error = publisher.keep_open(config.broker.clone()) => Err(error.into()),
    }
}
