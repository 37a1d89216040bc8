//! `juror work`: starts a worker, its web server and its background tasks.

use std::{sync::Arc, time::Duration};

use juror_base::{
    config::Config,
    metrics::Metrics,
    model::{Readiness, Result, background::spawn},
};
use juror_engine::catalog::RubricsInUse;
use juror_store::Store;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    exit::{self, Exit},
    reload::Reloader,
};
use crate::{
    app::{prices, served::ServedApp},
    background::{
        Supervisor, WorkerContext, alarms,
        idle_traces::Assembler,
        pages,
        parked_jobs::ParkedJobs,
        retention::{self, Expiring},
        upkeep,
    },
    broker::IntakePublisher,
    http,
    worker::{self, SetupBuilder, Setups, Worker},
};

const PORT: u16 = 9464;
/// How long a stopping worker waits for a step of a batch, or a request to a sink. Another worker
/// takes over whatever is unfinished by then.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn run(config: Config) -> Result<Exit> {
    // Check all that needs no store first, so that a mistake in the config ends the process at
    // once.
    config.require_named_store()?;
    let store = Store::unprepared(&config.store);
    let metrics = Metrics::new(&config);
    let config = Arc::new(config);
    let mut reloader = Reloader::new(config.clone(), &metrics)?;
    let stop = exit::stop_on_signal()?;
    let builder =
        SetupBuilder { store: store.clone(), metrics: metrics.clone(), stop: stop.clone() };
    Box::pin(prices::look_up_new_models(&store, &config)).await;
    let admission = builder.admission(&config, None)?;

    // The web server is never stopped, so that it answers while the worker waits for the store,
    // and while the worker drains.
    let (readiness, watched_readiness) = watch::channel(Readiness::NoStore);
    let status = http::Status {
        metrics: metrics.clone(),
        store: store.clone(),
        store_is_up: store.members.in_contact(),
        readiness: Box::new(move || *watched_readiness.borrow()),
    };
    let settings = reloader.settings();
    let serving =
        http::serve(settings.clone(), PORT, status, None, CancellationToken::new()).await?;
    let app = serving.app.clone();
    spawn("the web server", serving.into_future());
    let mut supervisor = Supervisor::new(&metrics);
    supervisor.start([pages::follow_files(&app, &settings)]);

    let working = async {
        let started = stop.run_until_cancelled(builder.start(config, admission)).await;
        let Some(setup) = started.transpose()? else { return Ok(()) };
        let (new_setups, setups) = watch::channel(Arc::new(setup));
        let watched_readiness = readiness.subscribe();
        let worker =
            Worker::new(setups.clone(), metrics.clone(), readiness, store.members.in_contact());
        start_tasks(&mut supervisor, &builder, &reloader, &app, &setups, watched_readiness);

        let reloading = async {
            loop {
                let config = reloader.next().await;
                let old = setups.borrow().clone();
                let renewed = builder.renew(&old, config.clone()).await.map(|setup| {
                    new_setups.send_replace(setup.into());
                    // From here on, no call starts under the old settings.
                    old.pipeline.admission.close();
                    config
                });
                reloader.finish(renewed);
            }
        };
        tokio::select! { worked = worker.run(&stop) => worked?, never = reloading => never }
        supervisor.wait_for_graceful_services(SHUTDOWN_TIMEOUT).await;
        anyhow::Ok(())
    };
    let worked = Box::pin(working).await;
    // The tasks use the store, so they end before it closes.
    drop(supervisor);
    store.close().await;
    Ok(worked.map(|()| Exit::Done)?)
}

/// Starts the background work of a worker that has reached the store.
fn start_tasks(
    supervisor: &mut Supervisor,
    SetupBuilder { store, metrics, stop }: &SetupBuilder,
    reloader: &Reloader,
    app: &ServedApp,
    setups: &Setups,
    readiness: watch::Receiver<Readiness>,
) {
    let settings = reloader.settings();
    let context = WorkerContext { setups: setups.clone(), store: store.clone() };
    let parked_jobs = ParkedJobs::new(store, metrics, &settings);
    let assembler = Assembler {
        routing: reloader.routing(),
        store: store.clone(),
        rubrics: RubricsInUse::new(app.rubric_files.clone(), store.rubrics.clone()),
        publisher: IntakePublisher::default(),
        metrics: reloader.intake_metrics.clone(),
    };
    supervisor.start([
        upkeep::audit_trail(&context),
        upkeep::pacing(&context),
        upkeep::index(store),
        upkeep::prices(&context),
        upkeep::spend_history(&context),
        upkeep::queue_depths(&settings, metrics),
        alarms::watch(&context),
        alarms::send_notices(&context),
        alarms::check_drift(&context),
        alarms::report_vitals(&context, metrics, readiness),
        alarms::report_rule_traffic(store, metrics),
        parked_jobs.requeue(),
        parked_jobs.count(),
        assembler.close_idle(),
        assembler.count_open(),
        assembler.send_held_jobs(),
    ]);
    supervisor.start(retention::of(Expiring::ALL, store, &settings));

    let broker = settings.borrow().broker.clone();
    supervisor.start_service("the connection for parked jobs", parked_jobs.stay_connected());
    supervisor.start_service("the connection for idle traces", assembler.stay_connected(broker));
    supervisor.start_graceful_service("batches", upkeep::run_batches(setups.clone(), stop.clone()));
    let sinks = worker::run_sinks(settings, store.clone(), metrics.clone(), stop.clone());
    supervisor.start_graceful_service("sinks", sinks);
}
