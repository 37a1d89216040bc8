//! `juror.toml`. It is parsed into a `ConfigFile`, and validated whole into a [`Config`] before any
//! of it is used.

mod alarms;
mod budget;
mod destination;
mod judge;
mod location;
mod own_secrets;
mod prices;
mod redaction;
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
};
use juror_traffic::Rule;
use lapin::uri::AMQPUri;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::{
    alarms::AlarmsConfig,
    destination::Destination,
    judge::{
        Api, DEFAULT_BATCH_WAIT, HeaderText, JudgeConfig, KeyCommand, OutputCapField, ServiceTier,
        StructuredOutput,
    },
    location::Location,
    own_secrets::OwnSecrets,
    prices::PricesConfig,
    redaction::KEY_FILE,
    reload::Settings,
    review::{KeepLabels, ReviewConfig, Tokens},
    sink::{Feed, SinkConfig, SinkKind, Topic},
    text::{decoded, read_text, read_text_within},
};
use self::{budget::BudgetConfig, prices::PricesFile, sink::LangfuseConfig};
use crate::model::{Error, Result};

/// The highest `concurrency`. A quorum queue lets one consumer hold no more deliveries than this.
const MAX_CONCURRENCY: u16 = 2000;

const MAX_BODY_MIB: usize = 1024;

const LOCAL_BROKER: &str = "amqp://guest:guest@127.0.0.1:5672/%2f";
/// The default AMQP heartbeat. A broker that has gone silent is given up after about two.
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
    prices: PricesFile,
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
            prices: PricesFile::default(),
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

/// The validated settings, from the file and the environment.
#[derive(Clone)]
pub struct Config {
    pub store: Location,
    /// Whether the user chose `store`, which `work` and `serve` require.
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
    pub prices: PricesConfig,
    /// Every budget, whole or split. [`Config::whole_budgets`] leaves out the split ones.
    pub budgets: Vec<Budget>,
    pub rules: Vec<Rule>,
    pub redactor: Redactor,
    /// The fingerprint of an earlier redaction key that the current key may replace in the store.
    pub replaces_key: Option<String>,
    pub keep_spans: Duration,
    pub store_samples: bool,
    pub retention: Option<Duration>,
    pub variants: Vec<String>,
    pub alarms: AlarmsConfig,
    /// Whether the pages say that their scores are made up.
    pub is_demo: bool,
    /// The config file's path. The file need not exist.
    pub path: PathBuf,
    /// The file as the process first read it, so that a reload can tell which keys have changed.
    written: toml::Table,
}

/// Where `serve` takes OTLP over gRPC.
#[derive(Clone, Copy, PartialEq)]
pub enum GrpcListen {
    /// Port 4317 beside `listen`, if it is free.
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

/// How to reach the broker, and which queues to declare. It holds a password, so it has no `Debug`.
#[derive(Clone)]
pub struct BrokerConfig {
    pub nodes: Vec<AMQPUri>,
    pub namespace: String,
    pub results_queue_limit: u32,
    pub feeds: Vec<Feed>,
    /// The judges' names. Each judge has queues of its own.
    pub judges: Vec<String>,
}

/// How many jobs a worker takes from a queue at once. It is more than its calls to one judge, so
/// that the next ones are ready and cache hits need not wait.
pub fn prefetch(concurrency: u16) -> u16 {
    (concurrency + concurrency.min(500)).clamp(128, MAX_CONCURRENCY)
}

impl Config {
    pub fn api_of(&self, judge: &str) -> Option<Api> {
        self.judges.get(judge).map(|judge| judge.api)
    }

    /// The budgets without `each`. Only these bound the bill, since each new value of a split
    /// budget's tag gets a new cap.
    pub fn whole_budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.iter().filter(|budget| !budget.is_split())
    }

    /// The budget with this name, if there is one and it has `each`.
    pub fn split_budget(&self, name: &str) -> Option<&Budget> {
        self.budgets.iter().find(|budget| budget.is_split() && budget.name == name)
    }

    /// Reads `path`, or else `juror.toml` if the working folder has one.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let named = path.is_some();
        let path = path.unwrap_or(Path::new("juror.toml"));
        let text = if named || path.exists() { read_text(path)? } else { String::new() };
        let environment = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self::parse(&text, path, environment).map_err(Error::invalid)
    }

    /// The demo's config. It ignores the environment, which may name a real store.
    pub fn for_the_demo(text: &str, folder: &Path, port: u16) -> Result<Self> {
        let config =
            Self::parse(text, &folder.join("juror.toml"), |_| None).map_err(Error::invalid)?;
        Ok(Self { is_demo: true, listen: Some(([127, 0, 0, 1], port).into()), ..config })
    }

    /// Fails unless the user chose the store. Long-running processes must share one, or each would
    /// have the whole cap.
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
        let file: ConfigFile =
            text::parse_toml(text).map_err(|why| format!("{}: {why}", path.display()))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let at = |key: &str, message: &str| format!("{}: `{key}`: {message}", path.display());

        // The environment overrides the file for each address.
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

        let price_source = overridden(&environment, "JUROR_PRICES_URL", prices::source)?;
        if !(1..=MAX_BODY_MIB).contains(&file.max_body_mib) {
            return Err(at("max_body_mib", &format!("use 1 to {MAX_BODY_MIB}")));
        }
        let keep_hours =
            file.keep_spans_hours.unwrap_or(if file.store_samples { 24.0 } else { 1.0 });
        if !(0.0..=720.0).contains(&keep_hours) {
            return Err(at("keep_spans_hours", "use 0 to 720"));
        }
        let key = redaction::read_key(folder, &environment)?;
        let redactor = Redactor::new(&file.redact, &key).map_err(|why| at("redact", &why))?;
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
        let mut budgets =
            budget::check(file.budgets, &file.judges).map_err(|why| at("budgets", &why))?;
        let rules = check_rules(file.rules).map_err(|why| at("rules", &why))?;
        if !file.store_samples && rules.iter().any(Rule::holds_jobs_for_the_usual_time) {
            return Err(at(
                "rules",
                "a score in `always` keeps each job in the store for an hour, and `store_samples` is off; \
                 set the rule's `feedback_seconds` to allow that",
            ));
        }
        redaction::check_has_a_key(&redactor, &budgets, &rules)
            .map_err(|why| format!("{}: {why}", path.display()))?;
        // Jobs' tags are redacted before any budget sees them, so overrides must be redacted alike.
        for Budget { each, overrides, .. } in &mut budgets {
            let Some(tag) = each.as_deref() else { continue };
            let redacted = overrides
                .iter()
                .map(|(value, usd)| (redactor.tag_value(tag, value).into_owned(), *usd));
            *overrides = BTreeMap::from_iter(redacted).into();
        }

        if file.retention_days.is_some_and(|days| !(days > 0.0 && days <= 36_500.0)) {
            return Err(at("retention_days", "use a number above 0, up to 36500"));
        }

        Ok(Self {
            rules,
            redactor,
            replaces_key: file.redact.replaces_key,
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
            prices: file.prices.checked(price_source).map_err(|why| at("prices", &why))?,
            budgets,
            alarms: file.alarms.checked().map_err(|why| at("alarms", why))?,
            is_demo: false,
            path: path.to_owned(),
            written: toml::from_str(text).unwrap_or_default(),
        })
    }
}

/// Validates the rules, and names each unnamed one by its position.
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

/// Parses the environment variable `name`, if it is set.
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

/// Parses the broker's URLs, which are separated by spaces. No error quotes them.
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
