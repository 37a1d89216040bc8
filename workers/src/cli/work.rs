//! `juror work`.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    exit::{self, Exit},
    reload::Reloader,
};
use crate::{
    broker::IntakePublisher,
    config::Config,
    http,
    metrics::Metrics,
    model::{Readiness, Result},
    store::Store,
    worker::{self, Assembler, ParkedJobs, Parts, Setup, Worker},
};

const PORT: u16 = 9464;
/// How long a worker that stops goes on with a step of a batch, or a request to a sink. Another can take it up.
const LAST_STEP: Duration = Duration::from_secs(10);

pub(super) async fn run(config: Config) -> Result<Exit> {
    config.require_named_store()?;
    let (store, metrics) = (Store::unprepared(&config.store), Metrics::new(&config));
    let config = Arc::new(config);
    let reloader = Reloader::new(config.clone(), &metrics)?;
    let parts =
        Parts { store: store.clone(), metrics: metrics.clone(), stop: exit::stop_on_signal()? };
    let gate = parts.gate(&config, None)?;

    let (readiness, state) = watch::channel(Readiness::NoStore);
    let status = http::Status {
        metrics,
        store: store.clone(),
        store_is_up: store.members.in_contact(),
        readiness: Box::new(move || *state.borrow()),
    };
    // It answers while the worker drains, too.
    let serving = http::serve(reloader.settings(), PORT, status, None, CancellationToken::new());
    tokio::spawn(serving.await?);

    let working = async {
        let started = parts.stop.run_until_cancelled(parts.start(config, gate)).await;
        let Some(setup) = started.transpose()? else { return Ok(()) };
        work(&parts, setup, reloader, readiness).await
    };
    let worked = Box::pin(working).await;
    store.close().await;
    Ok(worked.map(|()| Exit::Done)?)
}

async fn work(
    parts @ Parts { store, metrics, stop }: &Parts,
    setup: Setup,
    mut reloader: Reloader,
    readiness: watch::Sender<Readiness>,
) -> anyhow::Result<()> {
    let (config, settings) = (setup.config.clone(), reloader.settings());
    let (renew, setups) = watch::channel(Arc::new(setup));
    let state = readiness.subscribe();
    let worker =
        Worker::new(setups.clone(), metrics.clone(), readiness, store.members.in_contact());

    let mut beside = JoinSet::new();
    beside.spawn(worker::upkeep(setups.clone(), store.clone()));
    beside.spawn(worker::report_vitals(setups.clone(), store.clone(), metrics.clone(), state));
    beside.spawn(worker::watch_for_alarms(setups.clone(), store.clone()));
    beside.spawn(worker::note_rule_traffic(store.clone(), metrics.clone()));
    beside.spawn(worker::watch_queues(settings.clone(), metrics.clone()));
    beside.spawn(worker::expire_spans(store.clone(), config.keep_spans, config.retention));
    let parked =
        ParkedJobs { store: store.clone(), metrics: metrics.clone(), settings: settings.clone() };
    beside.spawn(parked.run());
    let (publisher, mut routing) = (IntakePublisher::default(), reloader.routing());
    let assembler = Assembler {
        routing: routing.clone(),
        store: store.clone(),
        publisher: publisher.clone(),
        metrics: reloader.intake_metrics.clone(),
    };
    beside.spawn(async move {
        routing.wait_for(|routing| routing.waits()).map(drop).await;
        // The worker's own connection reports a login that is refused.
        tokio::join!(assembler.run(), publisher.keep_open(config.broker.clone()).map(drop));
    });
    let batches = tokio::spawn(worker::run_batches(setups.clone(), stop.clone()));
    let sinks =
        tokio::spawn(worker::run_sinks(settings, store.clone(), metrics.clone(), stop.clone()));

    let reloading = async {
        loop {
            let (config, before) = (reloader.next().await, setups.borrow().clone());
            let renewed = parts.renew(&before, config.clone()).await.map(|setup| {
                renew.send_replace(setup.into());
                before.pipeline.gate.close();
                config
            });
            reloader.ended(renewed);
        }
    };
    tokio::select! { worked = worker.run(stop) => worked?, never = reloading => never }
    let _ = tokio::time::timeout(LAST_STEP, async { tokio::join!(batches, sinks) }).await;
    Ok(())
}
