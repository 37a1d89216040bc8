//! `juror work`.

use std::sync::{Arc, atomic::AtomicBool};

use juror_core::Lane;
use tokio::net::TcpListener;

use crate::{
    catalog::{self, Catalog},
    config::Config,
    exit::{self, Exit, bad_input},
    gate::Gate,
    judge,
    metrics::Metrics,
    pipeline::{Pipeline, Source},
    server,
    store::Store,
    worker::Worker,
};

pub(super) async fn run(config: Config) -> anyhow::Result<Exit> {
    if !config.store_is_named {
        return Err(bad_input(
            "a worker needs its store named, since workers with a store each would multiply the \
             cap; set `store = \"sqlite://PATH\"` in juror.toml, or JUROR_STORE",
        ));
    }
    let judges = judge::all(&config)?;
    let listener = TcpListener::bind(config.listen).await.map_err(|error| {
        bad_input(format!(
            "cannot listen on {}: {error}; set `listen` or JUROR_LISTEN",
            config.listen
        ))
    })?;
    judges.values().try_for_each(judge::Judge::ready).map_err(bad_input)?;

    let store = Store::open(&config.store).await?;
    let (metrics, stop) = (Metrics::new()?, exit::stop_on_signal()?);
    let gate = Gate::new(&config, judges, store.ledger.clone(), metrics.clone(), stop.clone());
    let (catalog, live) = Catalog::of_store(&config.rubrics, store.rubrics.clone()).await?;
    catalog::warn_of_idle_budgets(&config, &store).await?;
    for version in live {
        gate.check(&version.rubric, Lane::Live).map_err(bad_input)?;
    }

    let consuming = Arc::new(AtomicBool::new(false));
    let routes = server::routes(server::Status {
        metrics: metrics.clone(),
        ledger: store.ledger.clone(),
        budgets: config.budgets,
        judges: config.judges.into_keys().collect(),
        consuming: consuming.clone(),
    });
    tracing::info!("serving /metrics, /healthz and /readyz on http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());

    let pipeline =
        Pipeline::new(Source::Queue, catalog, gate, store.records.clone(), metrics.clone());
    let worked = Worker::new(pipeline, metrics, consuming)
        .run(&config.broker, config.concurrency, &stop)
        .await;
    store.close().await;
    worked.map(|()| Exit::Done)
}
