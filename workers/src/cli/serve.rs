//! `juror serve`.

use std::{path::PathBuf, sync::Arc};

use tokio::sync::watch;

use crate::{
    broker::IntakePublisher,
    catalog,
    cli::{
        exit::{self, Exit},
        reload::Reloader,
    },
    config::Config,
    http::{
        self, Status,
        intake::{Capture, Intake},
    },
    metrics::Metrics,
    model::{Error, Readiness, Result},
    store::Store,
    worker::{Assembler, expire_spans, note_rule_traffic, watch_queues},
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
    if config.redactor.lacks_a_key() {
        tracing::warn!(
            "without JUROR_REDACT_KEY, a hash in a tag or a stored span can be matched to a guess"
        );
    }
    let capture =
        args.capture.map(|folder| Capture::new(folder, args.capture_count)).transpose()?;
    let (store, publisher) = (Store::unprepared(&config.store), IntakePublisher::default());
    let (metrics, stop) = (Metrics::new(&config), exit::stop_on_signal()?);
    let config = Arc::new(config);
    let mut reloader = Reloader::new(config.clone(), &metrics)?;
    let (routing, settings) = (reloader.routing(), reloader.settings());
    let (store_is_up, watched, rules) =
        (watch::Sender::new(false), publisher.clone(), routing.clone());
    let has_store = store_is_up.subscribe();
    let status = Status {
        metrics: metrics.clone(),
        store: store.clone(),
        store_is_up: store_is_up.subscribe(),
        readiness: Box::new(move || match watched.is_open() {
            true if rules.borrow().waits() && !*has_store.borrow() => Readiness::NoStore,
            true => Readiness::Ready,
            false => Readiness::BrokerBlocked,
        }),
    };
    let (own_metrics, needs_store) = (reloader.intake_metrics.clone(), routing.borrow().waits());
    let assembler = Assembler {
        routing: routing.clone(),
        store: store.clone(),
        publisher: publisher.clone(),
        metrics: own_metrics.clone(),
    };
    let spans = (store.spans.clone(), store_is_up.subscribe());
    let intake = Intake::new(&config, routing, publisher.clone(), spans, own_metrics, capture);
    let serving = http::serve(settings.clone(), PORT, status, Some(intake.routes()), stop).await?;
    // Traffic that no rule keeps does not wait for the store.
    let opening = async {
        store.when_possible(|| store.prepare()).await?;
        if needs_store {
            store.when_possible(|| store.check_rights(true, false)).await?;
        }
        store_is_up.send_replace(true);
        let _ = catalog::warn_of_unknown_rubrics(&config, &store).await;
        tokio::spawn(assembler.run());
        tokio::spawn(note_rule_traffic(store.clone(), metrics.clone()));
        tokio::spawn(expire_spans(store.clone(), config.keep_spans, config.retention));
        anyhow::Ok(())
    };
    let reloading = async {
        loop {
            let config = reloader.next().await;
            let mut checked = Ok(());
            if *store_is_up.borrow() {
                let _ = catalog::warn_of_unknown_rubrics(&config, &store).await;
                if config.rules.iter().any(|rule| rule.idle().is_some()) {
                    checked = store.check_rights(true, false).await.map_err(Error::from);
                }
            }
            reloader.ended(checked.map(|()| config).inspect(|config| metrics.configure(config)));
        }
    };
    tokio::select! {
        never = reloading => never,
        () = serving => Ok(Exit::Done),
        Err(error) = opening => Err(error.into()),
        () = watch_queues(settings, metrics.clone()) => Ok(Exit::Done),
        error = publisher.keep_open(config.broker.clone()) => Err(error.into()),
    }
}
