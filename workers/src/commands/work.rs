//! `juror work`.

use std::time::Duration;

use juror_core::Lane;
use tokio::{net::TcpListener, sync::watch};

use crate::{
    catalog::{self, Catalog},
    config::Config,
    exit::{self, Exit, bad_input},
    gate::Gate,
    judge,
    metrics::Metrics,
    pipeline::{Pipeline, Source},
    server::{self, Readiness},
    store::{Location, Store, StoreError},
    worker::Worker,
};

const STORE_RETRY: Duration = Duration::from_secs(2);

pub(super) async fn run(config: Config) -> anyhow::Result<Exit> {
    if !config.store_is_named {
        return Err(bad_input(
            "a worker needs its store named, since workers with a store each would multiply the \
             cap; set `store` in juror.toml, or JUROR_STORE, to `postgres://...` or `sqlite://PATH`",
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

    let store = Store::unprepared(&config.store);
    let (metrics, stop) = (Metrics::new()?, exit::stop_on_signal()?);
    let gate = Gate::new(&config, judges, &store, metrics.clone(), stop.clone());
    let readiness = watch::Sender::new(Readiness::NoStore);
    let routes = server::routes(server::Status {
        metrics: metrics.clone(),
        store: store.clone(),
        budgets: config.budgets.clone(),
        judges: config.judges.keys().cloned().collect(),
        readiness: readiness.subscribe(),
    });
    tracing::info!("serving /metrics, /healthz and /readyz on http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());

    let work = async {
        let joined = stop.run_until_cancelled(join_when_possible(&config, &store, &gate)).await;
        let Some(catalog) = joined.transpose()? else { return Ok(()) };
        let pipeline =
            Pipeline::new(Source::Queue, catalog, gate, store.records.clone(), metrics.clone());
        let worker = Worker::new(pipeline, metrics, readiness, store.members.in_contact());
        worker.run(&config.broker, config.concurrency, &stop).await
    };
    let worked = work.await;
    store.close().await;
    worked.map(|()| Exit::Done)
}

/// PostgreSQL may still be starting. A file that cannot be opened will not mend itself.
async fn join_when_possible(
    config: &Config,
    store: &Store,
    gate: &Gate,
) -> anyhow::Result<Catalog> {
    let remote = matches!(config.store, Location::Postgres(_));
    loop {
        match join(config, store, gate).await {
            Err(error) if remote && error.is::<StoreError>() => {
                tracing::warn!("{error:#}; trying again in {STORE_RETRY:?}");
                tokio::time::sleep(STORE_RETRY).await;
            }
            joined => return joined,
        }
    }
}

async fn join(config: &Config, store: &Store, gate: &Gate) -> anyhow::Result<Catalog> {
    store.prepare().await?;
    let (catalog, live) = Catalog::of_store(&config.rubrics, store.rubrics.clone()).await?;
    catalog::warn_of_idle_budgets(config, store).await?;
    for version in live {
        gate.check(&version.rubric, Lane::Live).map_err(bad_input)?;
    }
    for (own, standing) in config.budgets.iter().zip(store.ledger.standings(&config.budgets).await?)
    {
        if standing.budget.cap != own.cap {
            let by = if standing.overridden { "`juror budget set`" } else { "another worker" };
            let (name, cap) = (&own.name, standing.budget.cap);
            tracing::warn!("{by} holds the budget `{name}` to {cap}, and not to {}", own.cap);
        }
    }
    gate.join_fleet(Lane::Live).await?;
    Ok(catalog)
}
