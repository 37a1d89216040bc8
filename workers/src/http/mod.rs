//! The HTTP server of a worker or of the intake: health, metrics, the API and the web pages.

mod access;
mod api;
mod error;
mod fleet_metrics;
pub mod intake;
mod pages;
mod params;
mod reading;
mod turns;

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
use futures_util::future::{BoxFuture, join_all};
use juror_base::{
    config::{GrpcListen, Settings},
    metrics::Metrics,
    model::{Error, Readiness},
};
use juror_store::Store;
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    access::{Access, Guard, Right},
    turns::Turns,
};
use crate::app::{App, served::ServedApp, summaries::View};

/// How long a scrape waits for the store. This is well within Prometheus's default timeout.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
const GRPC_PORT: u16 = 4317;
/// How long a stopping server waits for the requests in progress.
const LONGEST_DRAIN: Duration = Duration::from_secs(15);

/// What the server is told about the process that it belongs to.
pub struct Status {
    pub metrics: Metrics,
    pub store: Store,
    pub store_is_up: watch::Receiver<bool>,
    pub readiness: Box<dyn Fn() -> Readiness + Send + Sync>,
}

/// The state that every handler gets.
struct Server {
    status: Status,
    access: Access,
    served: Arc<ServedApp>,
    turns: Turns,
    /// The tasks that make and send answers, which outlive a client that hangs up.
    answers: TaskTracker,
}

/// A server whose ports are bound. Awaiting it answers requests until the server is stopped.
pub struct Serving {
    /// The app behind the pages and the API, for the background tasks that keep it current.
    pub app: Arc<ServedApp>,
    answering: BoxFuture<'static, ()>,
}

impl IntoFuture for Serving {
    type Output = ();
    type IntoFuture = BoxFuture<'static, ()>;

    fn into_future(self) -> Self::IntoFuture {
        self.answering
    }
}

/// Returns the summaries that the overview and the API give to a request with no filter.
pub fn usual_views() -> [View; 2] {
    [pages::usual_view(), api::plain_view()]
}

/// Binds the server's ports. `intake` has the routes that take traffic, which a worker lacks.
pub async fn serve(
    settings: Settings,
    default_port: u16,
    status: Status,
    intake: Option<Router>,
    stop: CancellationToken,
) -> anyhow::Result<Serving> {
    let config = settings.borrow().clone();
    let address = config.listen.unwrap_or(([127, 0, 0, 1], default_port).into());
    let listener = TcpListener::bind(address).await.map_err(|error| {
        let fix = if config.is_demo { "pass --port" } else { "set `listen` or JUROR_LISTEN" };
        Error::invalid(format!("cannot listen on {address}: {error}; {fix}"))
    })?;
    let access = Access::new(&config.tokens, address.ip().is_loopback());
    let app = Arc::new(ServedApp::new(&config, status.store.for_pages()));
    let server = Server {
        status,
        access,
        served: app.clone(),
        turns: Turns::new(),
        answers: TaskTracker::new(),
    };
    let is_intake = intake.is_some();
    let routes = routes(Arc::new(server), intake);
    tracing::info!(
        "serving the pages, the API, /metrics and /readyz on http://{}",
        listener.local_addr()?
    );
    let grpc = if is_intake { listen_for_grpc(config.grpc_listen, address).await? } else { None };

    let serve = |listener: TcpListener| {
        // A gRPC answer is several small writes, which Nagle's algorithm would delay.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        axum::serve(listener, routes.clone())
            .with_graceful_shutdown(stop.clone().cancelled_owned())
            .into_future()
    };
    let serving = join_all([listener].into_iter().chain(grpc).map(serve));
    let served = app.clone();
    let answering = Box::pin(async move {
        let serving = async {
            serving.await;
            served.trials.stop().await;
        };
        let overdue = async {
            stop.cancelled().await;
            tokio::time::sleep(LONGEST_DRAIN).await;
        };
        tokio::select! { () = serving => {}, () = overdue => {} }
    });
    Ok(Serving { app, answering })
}

/// Puts all routes together, each behind its guard.
fn routes(server: Arc<Server>, intake: Option<Router>) -> Router {
    let access = server.access;
    let guard =
        |to_write| middleware::from_fn_with_state(Guard { access, to_write }, access::guard);
    let errors_as =
        |form: fn(&str) -> Response| middleware::map_response_with_state(form, reading::errors_as);
    let with_store = || middleware::from_fn_with_state(server.clone(), reading::with_store);

    // An intake is meant to be reached from outside, so it guards all but its health. A worker
    // shows its metrics to anyone, and its overview, without samples, to a direct request.
    let mut overview = get(pages::overview).layer(with_store());
    let mut metrics = get(scrape);
    if intake.is_some() {
        overview = overview.layer(guard(Right::Label));
        metrics = metrics.layer(guard(Right::Send));
    } else {
        overview =
            overview.layer(middleware::from_fn_with_state(access, access::guard_unless_direct));
    }
    let mut pages = pages::routes()
        .layer(with_store())
        .layer(guard(Right::Label))
        .merge(pages::changing_routes().layer(with_store()).layer(guard(Right::Change)))
        .route("/", overview);
    if server.app().config.is_demo {
        pages = pages.layer(middleware::map_response(pages::mark_as_demo));
    }
    let api = api::routes(intake.is_some()).layer(with_store()).layer(guard(Right::Label));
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
    let health =
        Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready));
    routes
        .fallback(async || (StatusCode::NOT_FOUND, api::error("there is no such route")))
        .merge(health.with_state(server))
}

/// Binds the port for OTLP over gRPC. Failing to is an error only if the user chose the port, since
/// a Collector or another intake may well have the default one.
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
        self.served.current()
    }

    /// Returns the reviewer's name from the header that the config says a trusted proxy sets.
    fn proxied_user(&self, headers: &HeaderMap) -> Option<String> {
        let name = headers.get(self.app().config.review.user_header.as_ref()?)?;
        Some(String::from_utf8_lossy(name.as_bytes()).into_owned())
    }

    async fn fleet_metrics(&self) -> anyhow::Result<String> {
        let Status { store, metrics, store_is_up, .. } = &self.status;
        anyhow::ensure!(*store_is_up.borrow(), "the store is out of reach");
        let app = self.app();
        timeout(SCRAPE_TIMEOUT, fleet_metrics::render(store, &app.config.budgets, metrics)).await?
    }
}

/// Answers `/metrics`. If the store is down, the process's own series are still given, since they
/// then matter all the more.
async fn scrape(State(server): State<Arc<Server>>) -> Response {
    let fleet = server.fleet_metrics().await;
    let fleet = fleet.inspect_err(|error| tracing::warn!("budget metrics are missing: {error}"));
    match server.status.metrics.series().render() {
        Ok(own) => {
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], own + &fleet.unwrap_or_default())
                .into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
