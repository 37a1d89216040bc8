//! `juror.toml`, checked whole before any of it is used.

mod alarms;
mod budget;
mod destination;
mod judge;
mod location;
mod reload;
mod review;
#[cfg(test)]
mod schemas;
mod sink;
#[cfg(test)]
mod tests;
mod text;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use juror_core::{
    Budget, RedactSettings, Redactor,
    limits::{NAME_RULE, is_name},
    sampling::Rule,
};
use lapin::uri::AMQPUri;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::{
    alarms::AlarmsConfig,
    destination::Destination,
    judge::{
        Api, HeaderText, JudgeConfig, KeyCommand, OutputCapField, ServiceTier, StructuredOutput,
    },
    location::Location,
    reload::Settings,
    review::{ReviewConfig, Tokens},
    sink::{Feed, SinkConfig, SinkKind, Topic},
    text::{decoded, read_text, read_text_within},
};
use self::{budget::BudgetConfig, sink::LangfuseConfig};
use crate::model::{Error, Result, SplitBudget};

/// A quorum queue lets one consumer hold this many deliveries.
const MAX_CONCURRENCY: u16 = 2000;

const MAX_BODY_MIB: usize = 1024;

const LOCAL_BROKER: &str = "amqp://guest:guest@127.0.0.1:5672/%2f";
/// A broker that has gone silent is given up after about two of these.
const HEARTBEAT_SECONDS: u16 = 10;

/// Juror's settings. Relative paths start from the folder of this file.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Config")]
pub struct ConfigFile {
    /// `sqlite://PATH` or a `postgres://` URL. Defaults to `.juror/juror.db`, except for `work` and `serve`.
    store: Option<String>,
    /// An `amqp://` or `amqps://` URL, or one for each node of a cluster, with spaces between them.
    /// RabbitMQ on this host, as guest, by default.
    broker: Option<String>,
    /// The prefix of every exchange and queue.
    namespace: String,
    /// The folder of rubric files. Defaults to `rubrics`.
    rubrics: Option<PathBuf>,
    /// Where `work` (127.0.0.1:9464 by default) or `serve` (127.0.0.1:4318) listens.
    listen: Option<String>,
    /// Where `serve` takes OTLP over gRPC, or `off`. By default, port 4317 beside `listen` if it is free.
    grpc_listen: Option<String>,
    /// The largest body that `serve` takes, before and after unpacking.
    #[schemars(range(min = 1, max = MAX_BODY_MIB))]
    max_body_mib: usize,
    /// Calls in flight to each judge, in each process.
    #[schemars(range(min = 1, max = MAX_CONCURRENCY))]
    concurrency: u16,
    /// How many results the results queue keeps before it drops the oldest. 0 turns it off.
    results_queue_limit: u32,
    /// Whether the store keeps samples and raw replies. It keeps reasons in any case.
    store_samples: bool,
    /// After this many days, results are deleted with their samples. By default they are kept.
    retention_days: Option<f64>,
    /// How long spans are kept after their trace is judged, for the sake of late ones. 24 by default,
    /// and 1 without `store_samples`.
    keep_spans_hours: Option<f64>,
    /// The values of `variant` that metrics tell apart. All others are `other`.
    variants: Vec<String>,
    judges: BTreeMap<String, JudgeConfig>,
    budgets: Vec<BudgetConfig>,
    rules: Vec<Rule>,
    redact: RedactSettings,
    review: ReviewConfig,
    alarms: AlarmsConfig,
    sinks: Vec<SinkConfig>,
    langfuse: Option<LangfuseConfig>,
}

impl Default for ConfigFile {
    fn default() -> Self {
        Self {
            store: None,
            broker: None,
            namespace: "juror".to_owned(),
            rubrics: None,
            listen: None,
            grpc_listen: None,
            max_body_mib: 64,
            keep_spans_hours: None,
            redact: RedactSettings::default(),
            review: ReviewConfig::default(),
            concurrency: 64,
            results_queue_limit: 100_000,
            judges: BTreeMap::new(),
            budgets: Vec::new(),
            store_samples: true,
            retention_days: None,
            variants: Vec::new(),
            rules: Vec::new(),
            alarms: AlarmsConfig::default(),
            sinks: Vec::new(),
            langfuse: None,
        }
    }
}

#[derive(Clone)]
pub struct Config {
    pub store: Location,
    /// Whether the user chose `store`, as a worker demands.
    pub store_is_named: bool,
    pub broker: BrokerConfig,
    pub broker_is_named: bool,
    pub rubrics: PathBuf,
    pub listen: Option<SocketAddr>,
    pub grpc_listen: GrpcListen,
    pub body_bytes: usize,
    pub tokens: Tokens,
    pub review: ReviewConfig,
    pub concurrency: u16,
    pub judges: BTreeMap<String, JudgeConfig>,
    pub budgets: Vec<Budget>,
    /// Those with `each`.
    pub split_budgets: Vec<SplitBudget>,
    pub rules: Vec<Rule>,
    pub redactor: Redactor,
    pub keep_spans: Duration,
    pub store_samples: bool,
    pub retention: Option<Duration>,
    pub variants: Vec<String>,
    pub alarms: AlarmsConfig,
    /// Whether the pages say that their scores are made up.
    pub is_demo: bool,
    /// The file, which need not exist.
    pub path: PathBuf,
    /// As the process first read it.
    written: toml::Table,
}

#[derive(Clone, Copy, PartialEq)]
pub enum GrpcListen {
    Usual,
    At(SocketAddr),
    Off,
}

impl GrpcListen {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "off" { Ok(Self::Off) } else { address(text).map(Self::At) }
    }

    pub fn address(self) -> Option<SocketAddr> {
        if let Self::At(address) = self { Some(address) } else { None }
    }
}

/// It holds a password, so it has no `Debug`.
#[derive(Clone)]
pub struct BrokerConfig {
    pub nodes: Vec<AMQPUri>,
    pub namespace: String,
    pub results_queue_limit: u32,
    pub feeds: Vec<Feed>,
    /// Each has a queue of its own.
    pub judges: Vec<String>,
}

/// How many jobs a worker takes from a queue at once. It is more than its calls to one judge, so
/// that the next ones are ready and cache hits need not wait.
pub fn prefetch(concurrency: u16) -> u16 {
    (concurrency + concurrency.min(500)).clamp(128, MAX_CONCURRENCY)
}

impl Config {
    /// With one for each split budget, which stands for all its values.
    pub fn all_budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.iter().chain(self.split_budgets.iter().map(|split| &split.budget))
    }

    /// Reads `path`, or else `juror.toml` if the working folder has one.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let named = path.is_some();
        let path = path.unwrap_or(Path::new("juror.toml"));
        let text = if named || path.exists() { read_text(path)? } else { String::new() };
        let environment = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self::parse(&text, path, environment).map_err(Error::invalid)
    }

    /// It ignores the environment, which may name a real store.
    pub fn for_the_demo(text: &str, folder: &Path, port: u16) -> Result<Self> {
        let config =
            Self::parse(text, &folder.join("juror.toml"), |_| None).map_err(Error::invalid)?;
        Ok(Self { is_demo: true, listen: Some(([127, 0, 0, 1], port).into()), ..config })
    }

    /// For the commands that run beside each other for good.
    pub fn require_named_store(&self) -> Result<()> {
        if self.store_is_named {
            return Ok(());
        }
        Err(Error::invalid(
            "this needs its store named, since processes with a store each would multiply the \
             cap; set `store` in juror.toml, or JUROR_STORE, to `postgres://...` or `sqlite://PATH`",
        ))
    }

    fn parse(
        text: &str,
        path: &Path,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        // The parser's own rendering quotes the line, which may hold a password.
        let file: ConfigFile = toml::from_str(text).map_err(|error| {
            let line = text::line_of(text.as_bytes(), error.span().map_or(0, |span| span.start));
            format!("{}: line {line}: {}", path.display(), error.message().trim())
        })?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let at = |key: &str, message: &str| format!("{}: `{key}`: {message}", path.display());

        let store =
            overridden(&environment, "JUROR_STORE", |url| Location::parse(url, Path::new("")))?
                .map(Ok)
                .or_else(|| Some(Location::parse(file.store.as_deref()?, folder)));
        let store = store.transpose().map_err(|why| at("store", &why))?;
        let nodes = overridden(&environment, "JUROR_BROKER", broker_nodes)?.map_or_else(
            || {
                broker_nodes(file.broker.as_deref().unwrap_or(LOCAL_BROKER))
                    .map_err(|why| at("broker", &why))
            },
            Ok,
        )?;
        let listen = overridden(&environment, "JUROR_LISTEN", address)?
            .map(Ok)
            .or(file.listen.as_deref().map(address))
            .transpose()
            .map_err(|why| at("listen", &why))?;

        let grpc_listen = overridden(&environment, "JUROR_GRPC_LISTEN", GrpcListen::parse)?
            .map(Ok)
            .or(file.grpc_listen.as_deref().map(GrpcListen::parse))
            .unwrap_or(Ok(GrpcListen::Usual))
            .map_err(|why| at("grpc_listen", &why))?;

        if !(1..=MAX_BODY_MIB).contains(&file.max_body_mib) {
            return Err(at("max_body_mib", &format!("use 1 to {MAX_BODY_MIB}")));
        }
        let keep_hours =
            file.keep_spans_hours.unwrap_or(if file.store_samples { 24.0 } else { 1.0 });
        if !(0.0..=720.0).contains(&keep_hours) {
            return Err(at("keep_spans_hours", "use 0 to 720"));
        }
        let key = environment("JUROR_REDACT_KEY").unwrap_or_default();
        let redactor = Redactor::new(&file.redact, key.trim()).map_err(|why| at("redact", &why))?;
        if file.namespace.len() > 128 || !file.namespace.split('.').all(is_name) {
            return Err(at("namespace", "use up to 128 letters, digits, `_`, `-` or `.`"));
        }
        if !(1..=MAX_CONCURRENCY).contains(&file.concurrency) {
            return Err(at("concurrency", &format!("use 1 to {MAX_CONCURRENCY}")));
        }
        for (name, judge) in &file.judges {
            let checked = if is_name(name) { judge.check() } else { Err(NAME_RULE.to_owned()) };
            checked.map_err(|message| at(&format!("judges.{name}"), &message))?;
            if judge
                .fallback
                .as_ref()
                .is_some_and(|other| other == name || !file.judges.contains_key(other))
            {
                return Err(at(
                    &format!("judges.{name}"),
                    "`fallback` must name another judge of this config",
                ));
            }
        }
        let (budgets, mut split_budgets) =
            budget::check(file.budgets, &file.judges).map_err(|why| at("budgets", &why))?;
        // Jobs' tags are redacted before any budget sees them.
        for SplitBudget { overrides, .. } in &mut split_budgets {
            *overrides =
                overrides.iter().map(|(value, usd)| (redactor.label(value).into(), *usd)).collect();
        }

        let rules = check_rules(file.rules).map_err(|why| at("rules", &why))?;
        if file.retention_days.is_some_and(|days| !(days > 0.0 && days <= 36_500.0)) {
            return Err(at("retention_days", "use a number above 0, up to 36500"));
        }

        Ok(Self {
            rules,
            redactor,
            grpc_listen,
            body_bytes: file.max_body_mib << 20,
            keep_spans: Duration::from_secs_f64(keep_hours * 3600.0),
            tokens: Tokens::read(&environment),
            review: file.review.checked().map_err(|why| at("review", &why))?,
            store_samples: file.store_samples,
            retention: file.retention_days.map(|days| Duration::from_secs_f64(days * 86_400.0)),
            variants: file.variants,
            broker_is_named: file.broker.is_some() || environment("JUROR_BROKER").is_some(),
            store_is_named: store.is_some(),
            store: store.unwrap_or_else(|| Location::Sqlite(folder.join(".juror/juror.db"))),
            broker: BrokerConfig {
                nodes,
                namespace: file.namespace,
                results_queue_limit: file.results_queue_limit,
                feeds: sink::check(file.sinks, file.langfuse).map_err(|why| at("sinks", &why))?,
                judges: file.judges.keys().cloned().collect(),
            },
            rubrics: folder.join(file.rubrics.unwrap_or_else(|| "rubrics".into())),
            listen,
            concurrency: file.concurrency,
            judges: file.judges,
            budgets,
            split_budgets,
            alarms: file.alarms.checked().map_err(|why| at("alarms", why))?,
            is_demo: false,
            path: path.to_owned(),
            written: toml::from_str(text).unwrap_or_default(),
        })
    }
}

fn check_rules(mut rules: Vec<Rule>) -> Result<Vec<Rule>, String> {
    for (number, rule) in (1..).zip(&mut rules) {
        if rule.name.is_empty() {
            rule.name = format!("rule-{number}");
        }
        let checked = if is_name(&rule.name) { rule.check() } else { Err(NAME_RULE.to_owned()) };
        checked.map_err(|why| format!("`{}`: {why}", rule.name))?;
    }
    Ok(rules)
}

fn overridden<T>(
    environment: impl Fn(&str) -> Option<String>,
    name: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    environment(name)
        .map(|value| parse(value.trim()))
        .transpose()
        .map_err(|why| format!("{name}: {why}"))
}

fn broker_nodes(urls: &str) -> Result<Vec<AMQPUri>, String> {
    let node = |url: &str| {
        // A bare `/`, `?` or `#` in a password would pass its two halves off as other parts.
        let parts = url::Url::parse(url).ok()?;
        let mut uri: AMQPUri = url.parse().ok()?;
        if uri.vhost.is_empty() {
            uri.vhost = "/".to_owned();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        (!parts[url::Position::BeforePath..].contains('@')).then_some(uri)
    };
    let nodes: Option<Vec<_>> = urls.split_whitespace().map(node).collect();
    nodes.filter(|nodes| !nodes.is_empty()).ok_or_else(|| {
        "write `amqp://USER:PASSWORD@HOST:PORT/VHOST`, with special characters percent-encoded"
            .to_owned()
    })
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let parsed = text.replace("localhost", "127.0.0.1").parse();
    parsed.map_err(|_| format!("`{text}` is not an address and port, such as 127.0.0.1:9464"))
}
