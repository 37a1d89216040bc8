//! `juror serve`: starts the intake, the web server and their background tasks.

use std::{path::PathBuf, sync::Arc};

use juror_base::{
    config::Config,
    metrics::Metrics,
    model::{Error, Readiness, Result},
};
use juror_engine::catalog::{self, RubricsInUse};
use juror_store::Store;
use tokio::sync::watch;

use crate::{
    background::{
        Supervisor, alarms,
        idle_traces::Assembler,
        pages,
        retention::{self, Expiring},
        upkeep,
    },
    broker::{self, IntakePublisher},
    cli::{
        exit::{self, Exit},
        reload::Reloader,
    },
    http::{
        self, Status,
        intake::{Capture, Intake},
    },
};

const PORT: u16 = 4318;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Save the first bodies that come in this folder, unredacted, for `juror rules test`
    #[arg(long, value_name = "FOLDER")]
    capture: Option<PathBuf>,
    /// How many bodies to save
    #[arg(long, value_name = "N", default_value_t = 10, requires = "capture")]
    capture_count: u32,
}

pub(super) async fn run(args: Args, config: Config) -> Result<Exit> {
    config.require_named_store()?;
    let addresses = [config.listen, config.grpc_listen.address()];
    if addresses.into_iter().flatten().any(|address| !address.ip().is_loopback())
        && config.tokens.is_empty()
    {
        return Err(Error::invalid(
            "off loopback, anyone could spend the budget; set JUROR_TOKEN to a long secret",
        ));
    }
    if config.rules.is_empty() {
        tracing::warn!("there are no `[[rules]]`, so only jobs that name their rubric are taken");
    }
    let capture =
        args.capture.map(|folder| Capture::new(folder, args.capture_count)).transpose()?;
    let store = Store::unprepared(&config.store);
    let publisher = IntakePublisher::default();
    let metrics = Metrics::new(&config);
    let stop = exit::stop_on_signal()?;
    let config = Arc::new(config);
    let mut reloader = Reloader::new(config.clone(), &metrics)?;
    let routing = reloader.routing();
    let settings = reloader.settings();
    let intake_metrics = reloader.intake_metrics.clone();

    // Listen before the store is open, since only the rules that keep spans need it.
    let (announce_store, store_is_up) = watch::channel(false);
    let readiness = {
        let publisher = publisher.clone();
        let routing = routing.clone();
        let store_is_up = store_is_up.clone();
        move || match publisher.is_open() {
            true if routing.borrow().waits() && !*store_is_up.borrow() => Readiness::NoStore,
            true => Readiness::Ready,
            false => Readiness::BrokerBlocked,
        }
    };
    let status = Status {
        metrics: metrics.clone(),
        store: store.clone(),
        store_is_up: store_is_up.clone(),
        readiness: Box::new(readiness),
    };
    let keeps_spans = routing.borrow().waits();
    let intake = Intake::new(
        &config,
        routing.clone(),
        publisher.clone(),
        (&store, store_is_up.clone()),
        intake_metrics.clone(),
        capture,
    );
    let serving = http::serve(settings.clone(), PORT, status, Some(intake.routes()), stop).await?;
    let app = serving.app.clone();
    let mut supervisor = Supervisor::new(&metrics);
    supervisor
        .start([pages::follow_files(&app, &settings), upkeep::queue_depths(&settings, &metrics)]);

    let opening = async {
        open_store(&store, &config, keeps_spans).await?;
        announce_store.send_replace(true);
        warn_of_unknown_rubrics(&config, &store).await;
        let assembler = Assembler {
            routing,
            store: store.clone(),
            rubrics: RubricsInUse::new(app.rubric_files.clone(), store.rubrics.clone()),
            publisher: publisher.clone(),
            metrics: intake_metrics,
        };
        supervisor.start([
            assembler.close_idle(),
            assembler.count_open(),
            alarms::report_rule_traffic(&store, &metrics),
            pages::prepare_summaries(&app),
        ]);
        // An intake expires what it writes itself, and leaves the rest to the workers.
        supervisor.start(retention::of(
            &[Expiring::Spans, Expiring::OutsideScores, Expiring::Labels],
            &store,
            &settings,
        ));
        anyhow::Ok(())
    };
    let reloading = async {
        loop {
            let config = reloader.next().await;
            let has_store = *store_is_up.borrow();
            let checked =
                if has_store { check_against_store(&config, &store).await } else { Ok(()) };
            reloader.finish(checked.map(|()| config).inspect(|config| metrics.configure(config)));
        }
    };
    tokio::select! {
        never = reloading => never,
        () = serving.into_future() => Ok(Exit::Done),
        Err(error) = opening => Err(error.into()),
        error = publisher.keep_open(config.broker.clone()) => Err(error.into()),
    }
}

/// Waits until the store can be reached, and prepares it for this intake.
async fn open_store(store: &Store, config: &Config, keeps_spans: bool) -> anyhow::Result<()> {
    store.retry_until_reachable(|| store.prepare()).await?;
    if keeps_spans {
        store.retry_until_reachable(|| store.check_rights(true, false)).await?;
    }
    store.retry_until_reachable(|| store.adopt_redaction_key(config)).await?;
    if let Err(error) = store.erasure.note_queues(&broker::declared_queues(&config.broker)).await {
        tracing::warn!("`juror forget` may not know of this intake's queues: {error}");
    }
    Ok(())
}

/// Checks that the store can serve a reloaded config. An error refuses or delays the reload.
async fn check_against_store(config: &Config, store: &Store) -> Result<()> {
    warn_of_unknown_rubrics(config, store).await;
    if config.rules.iter().any(|rule| rule.idle().is_some()) {
        store.check_rights(true, false).await?;
    }
    Ok(store.adopt_redaction_key(config).await?)
}

/// An intake scores nothing, so it goes on even if it cannot look the rubrics up.
async fn warn_of_unknown_rubrics(config: &Config, store: &Store) {
    if let Err(error) = catalog::warn_of_unknown_rubrics(config, store).await {
        tracing::warn!("the rubrics that the config names cannot be looked up: {error:#}");
    }
}
