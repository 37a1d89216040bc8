//! The HTTP server of a worker or of the intake: health, metrics, the API and the web pages.

mod access;
mod api;
mod fleet_metrics;
pub mod intake;
mod pages;
mod params;
mod reading;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
    serve::ListenerExt,
};
use futures_util::future::join_all;
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use self::access::{Access, Right};
use crate::{
    app::{App, labels, summaries::Summaries},
    config::{Config, GrpcListen, Settings},
    metrics::Metrics,
    model::{Error, Log, Readiness},
    store::Store,
};

/// Well within Prometheus's default time-out for a scrape.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(5);
const GRPC_PORT: u16 = 4317;
const LONGEST_DRAIN: Duration = Duration::from_secs(15);

pub struct Status {
    pub metrics: Metrics,
    pub store: Store,
    pub store_is_up: watch::Receiver<bool>,
    pub readiness: Box<dyn Fn() -> Readiness + Send + Sync>,
}

struct Server {
    status: Status,
    access: Access,
    /// With the settings in force.
    apps: watch::Sender<Arc<App>>,
    summaries: Summaries,
}

/// Listens, and returns what serves until `stop`. With `intake`, all but health is guarded. A worker
/// shows anyone its metrics, and its overview without samples.
pub async fn serve(
    mut settings: Settings,
    default_port: u16,
    status: Status,
    intake: Option<Router>,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let config = settings.borrow_and_update().clone();
    let address = config.listen.unwrap_or(([127, 0, 0, 1], default_port).into());
    let listener = TcpListener::bind(address).await.map_err(|error| {
        let fix = if config.is_demo { "pass --port" } else { "set `listen` or JUROR_LISTEN" };
        Error::invalid(format!("cannot listen on {address}: {error}; {fix}"))
    })?;
    let access = Access::new(&config.tokens, address.ip().is_loopback());
    let store = status.store.clone();
    let app_for = move |config: &Config| {
        Arc::new(App::new(config.clone(), Arc::new(Log)).with_store(store.clone()))
    };
    let apps = watch::Sender::new(app_for(&config));
    let summaries = Summaries::new(apps.subscribe());
    let server = Arc::new(Server { status, access, summaries, apps: apps.clone() });
    tokio::spawn(async move {
        while settings.changed().await.is_ok() {
            apps.send_replace(app_for(&settings.borrow_and_update()));
        }
    });
    let guard = |to_write| middleware::from_fn_with_state((access, to_write), access::guard);
    let errors_as =
        |form: fn(&str) -> Response| middleware::map_response_with_state(form, reading::errors_as);
    let with_store = || middleware::from_fn_with_state(server.clone(), reading::with_store);
    let (mut overview, mut metrics) = (get(pages::overview).layer(with_store()), get(scrape));
    let takes_grpc = intake.is_some();
    if takes_grpc {
        (overview, metrics) =
            (overview.layer(guard(Right::Label)), metrics.layer(guard(Right::Send)));
    }
    let mut pages =
        pages::routes().layer(with_store()).layer(guard(Right::Label)).route("/", overview);
    if config.is_demo {
        pages = pages.layer(middleware::map_response(pages::mark_as_demo));
    }
    let api = api::routes().layer(with_store()).layer(guard(Right::Label));
    let mut routes = Router::new()
        .merge(pages.layer(errors_as(pages::error)))
        .merge(api.layer(errors_as(api::error)))
        .merge(pages::assets())
        .layer(middleware::map_response(reading::protect))
        .route("/metrics", metrics)
        .with_state(server.clone());
    if let Some(intake) = intake {
        let intake = intake.route_layer(guard(Right::Send));
        routes = routes.merge(intake.layer(middleware::from_fn(intake::errors_as_status)));
    }
    let routes =
        routes.fallback(async || (StatusCode::NOT_FOUND, api::error("there is no such route")));
    tokio::spawn(server.clone().keep_up(takes_grpc));
    let health =
        Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready));
    tracing::info!(
        "serving the pages, the API, /metrics and /readyz on http://{}",
        listener.local_addr()?
    );
    let grpc = if takes_grpc { listen_for_grpc(config.grpc_listen, address).await? } else { None };
    let routes = routes.merge(health.with_state(server));
    let serve = |listener: TcpListener| {
        // A gRPC answer is several small writes.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        axum::serve(listener, routes.clone())
            .with_graceful_shutdown(stop.clone().cancelled_owned())
            .into_future()
    };
    let serving = join_all([listener].into_iter().chain(grpc).map(serve));
    Ok(async move {
        let overdue = async {
            stop.cancelled().await;
            tokio::time::sleep(LONGEST_DRAIN).await;
        };
        tokio::select! { _ = serving => {}, () = overdue => {} }
    })
}

/// A Collector or another intake may have the usual port, which is no reason not to start.
async fn listen_for_grpc(
    choice: GrpcListen,
    beside: SocketAddr,
) -> anyhow::Result<Option<TcpListener>> {
    let address = match choice {
        GrpcListen::Off => return Ok(None),
        GrpcListen::At(address) => address,
        GrpcListen::Usual => SocketAddr::new(beside.ip(), GRPC_PORT),
    };
    let why = match TcpListener::bind(address).await {
        Ok(listener) => {
            tracing::info!("taking OTLP over gRPC on {}", listener.local_addr()?);
            return Ok(Some(listener));
        }
        Err(error) => format!(
            "cannot listen for gRPC on {address}: {error}; set `grpc_listen` or JUROR_GRPC_LISTEN"
        ),
    };
    if choice != GrpcListen::Usual {
        return Err(Error::invalid(why).into());
    }
    tracing::warn!("{why}");
    Ok(None)
}

async fn ready(State(server): State<Arc<Server>>) -> (StatusCode, String) {
    match (server.status.readiness)().why_not() {
        Some(why_not) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why_not}\n")),
        None => (StatusCode::OK, "ready\n".to_owned()),
    }
}

impl Server {
    fn app(&self) -> Arc<App> {
        self.apps.borrow().clone()
    }

    /// Only an intake adds up a large store before anyone asks, since workers may be many.
    async fn keep_up(self: Arc<Self>, is_intake: bool) {
        if self.status.store_is_up.clone().wait_for(|is_up| *is_up).await.is_ok() {
            let views = [pages::usual_view(), api::plain_view()];
            let views = if is_intake { &views[..] } else { &[] };
            let app = self.app();
            tokio::join!(labels::expire(&app), self.summaries.keep_ready(views));
        }
    }

    /// The name that a trusted proxy gives the reviewer.
    fn proxied_user(&self, headers: &HeaderMap) -> Option<String> {
        let name = headers.get(self.app().config.review.user_header.as_ref()?)?;
        Some(String::from_utf8_lossy(name.as_bytes()).into_owned())
    }

    async fn read_store(
        &self,
        reading: impl Future<Output = anyhow::Result<String>>,
    ) -> anyhow::Result<String> {
        anyhow::ensure!(*self.status.store_is_up.borrow(), "the store is out of reach");
        timeout(LEDGER_TIMEOUT, reading).await?
    }
}

/// With the store down there are no series from it, and the process's own matter all the more.
async fn scrape(State(server): State<Arc<Server>>) -> Response {
    let ledger = server
        .read_store(fleet_metrics::render(
            &server.status.store,
            &server.app().config.budgets,
            &server.status.metrics,
        ))
        .await;
    let ledger = ledger.inspect_err(|error| tracing::warn!("budget metrics are missing: {error}"));
    match server.status.metrics.series().render() {
        Ok(own) => {
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], own + &ledger.unwrap_or_default())
                .into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
