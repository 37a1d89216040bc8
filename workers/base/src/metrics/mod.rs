//! Prometheus metrics. Labels come from the config and the store, never from a job's free text.

mod activity;
mod batches;
mod intake;
mod jobs;
mod judges;
mod means;
mod sinks;
mod store;
mod verdicts;

use std::{collections::BTreeMap, sync::Arc};

use juror_core::{Amount, Lane, Rubric};
use parking_lot::RwLock;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts, Registry, TextEncoder, core::Collector,
};

pub use self::{
    activity::{Activity, QueueDepths},
    intake::{IntakeMetrics, TrafficTally},
    jobs::Unanswered,
    judges::CallOutcome,
    sinks::SinkOutcome,
    store::{STORE_COMMITS, STORE_STATEMENTS},
};
use crate::{config::Config, model::models};

/// One process's metrics. Clones share the same series.
#[derive(Clone)]
pub struct Metrics {
    series: Series,
    pub jobs: Arc<jobs::Jobs>,
    pub judges: Arc<judges::Judges>,
    pub batches: Arc<batches::Batches>,
    pub verdicts: Arc<verdicts::Verdicts>,
    pub sinks: Arc<sinks::Sinks>,
    pub activity: Activity,
    /// Each judge's model, by the judge's name.
    models: Arc<RwLock<BTreeMap<String, String>>>,
}

/// A registry of series. Their names are literals, each used once, so registering cannot fail.
#[derive(Clone, Default)]
pub struct Series(Registry);

impl Metrics {
    pub fn new(config: &Config) -> Self {
        let series = Series::default();
        let build = series.gauge("juror_build_info", "Always 1.", &["version"]);
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
        for counter in [STORE_STATEMENTS.clone(), STORE_COMMITS.clone()] {
            series.register(Ok(counter));
        }
        let metrics = Self {
            jobs: jobs::Jobs::new(&series, config.variants.clone()).into(),
            judges: judges::Judges::new(&series).into(),
            batches: batches::Batches::new(&series).into(),
            verdicts: verdicts::Verdicts::new(&series).into(),
            sinks: sinks::Sinks::new(&series).into(),
            activity: Activity::default(),
            models: Arc::default(),
            series,
        };
        metrics.configure(config);
        metrics
    }

    /// Starts the series of this config's judges and budgets, and ends the gauges of judges that it lacks.
    pub fn configure(&self, config: &Config) {
        config.budgets.iter().for_each(|budget| self.judges.start_budget(&budget.name));
        let batching = config.judges.iter().filter(|(_, judge)| judge.batch);
        batching.for_each(|(name, _)| self.batches.start(name));
        let mut models = self.models.write();
        let gone = models.keys().filter(|name| !config.judges.contains_key(*name));
        gone.for_each(|name| self.judges.end(name));
        *models = config.judges.iter().map(|(name, it)| (name.clone(), it.model.clone())).collect();
    }

    /// Counts a live call that `budget` had no room for, and keeps it for the next heartbeat, from
    /// which the budget's alarm learns of it.
    pub fn budget_refused(&self, budget: &str, needed: Amount) {
        self.judges.refused(budget);
        self.activity.refused(budget, needed);
    }

    /// The registry, for series that only some processes have.
    pub fn series(&self) -> &Series {
        &self.series
    }

    /// Starts a rubric version's series at zero, since Prometheus sees no increase in a counter
    /// that first appears at 1.
    pub fn start_version(&self, rubric: &Rubric, version: u32, lane: Lane) {
        let version = version.to_string();
        let by_judge = self.models.read();
        let own = Vec::from_iter(rubric.judges().filter_map(|judge| by_judge.get(judge)));
        let joined = models::join(own.iter().map(|model| model.as_str())).unwrap_or_default();
        self.jobs.start_version(rubric.name(), &version, lane, &joined);
        self.verdicts.start_version(rubric, &version, lane);
        for model in own {
            self.judges.spent(rubric.name(), &version, model, lane, 0.0, Default::default());
        }
    }

    /// The names of the config's judges.
    pub fn judge_names(&self) -> Vec<String> {
        self.models.read().keys().cloned().collect()
    }
}

impl Series {
    /// Renders every series in Prometheus's text format.
    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.0.gather())
    }

    fn counter(&self, name: &str, help: &str, labels: &[&str]) -> CounterVec {
        self.register(CounterVec::new(Opts::new(name, help), labels))
    }

    /// Registers a counter with no labels.
    fn total(&self, name: &str, help: &str) -> prometheus::Counter {
        self.register(prometheus::Counter::new(name, help))
    }

    /// Registers a counter with one label, and starts each of `values` at zero.
    pub fn counter_by<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = &'a str>,
    ) -> CounterVec {
        let counter = self.counter(name, help, &[label]);
        values.into_iter().for_each(|value| drop(counter.with_label_values(&[value])));
        counter
    }

    pub fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.register(GaugeVec::new(Opts::new(name, help), labels))
    }

    fn histogram(&self, name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
        self.register(HistogramVec::new(
            HistogramOpts::new(name, help).buckets(buckets.into()),
            labels,
        ))
    }

    fn register<C: Collector + Clone + 'static>(&self, series: prometheus::Result<C>) -> C {
        let series = series.expect("its name and labels are valid");
        self.0.register(Box::new(series.clone())).expect("its name is used once");
        series
    }
}
