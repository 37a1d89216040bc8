//! Prometheus metrics. Labels come from the config and the store, never from a job's free text.

use std::{collections::HashSet, sync::Arc, time::Duration};

use juror_core::{Budget, CauseKind, JobResult};
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder, core::Collector,
};

use crate::{
    judge::Fault,
    store::{Standing, StopKind, Store},
};

const OUTCOMES: [&str; 6] =
    ["ok", "invalid_verdict", "rejected", "rate_limited", "unavailable", "blocked"];
const CALL_SECONDS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];

#[derive(Clone)]
pub struct Metrics(Arc<Series>);

struct Series {
    registry: Registry,
    results: IntCounterVec,
    cache_hits: IntCounter,
    dead_letters: IntCounterVec,
    postponed: IntCounter,
    shadow_dropped: IntCounter,
    calls: IntCounterVec,
    call_seconds: HistogramVec,
    fenced: IntCounterVec,
    overruns: IntCounterVec,
    paused: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let total = |name, help| register(&registry, IntCounter::new(name, help)?);
        let seconds = HistogramOpts::new("juror_judge_call_seconds", "How long judge calls take.");
        let paused =
            Opts::new("juror_judge_paused", "1 while this process has paused a failing judge.");
        Ok(Self(Arc::new(Series {
            results: counter(
                "juror_results_total",
                "Jobs that ended.",
                &["rubric", "version", "lane", "status"],
            )?,
            cache_hits: total("juror_cache_hits_total", "Jobs whose score was already known.")?,
            dead_letters: counter(
                "juror_dead_letters_total",
                "Jobs moved to the dead queue.",
                &["cause"],
            )?,
            postponed: total(
                "juror_jobs_postponed_total",
                "Times that a job went back to wait in the broker.",
            )?,
            shadow_dropped: total(
                "juror_shadow_jobs_dropped_total",
                "Shadow jobs that were given up without a result.",
            )?,
            calls: counter("juror_judge_calls_total", "Judge calls.", &["judge", "outcome"])?,
            call_seconds: register(
                &registry,
                HistogramVec::new(seconds.buckets(CALL_SECONDS.into()), &["judge"])?,
            )?,
            fenced: counter(
                "juror_fenced_verdicts_total",
                "Valid verdicts that came in a code fence.",
                &["judge"],
            )?,
            overruns: counter(
                "juror_hold_overruns_total",
                "Calls that took more than their hold.",
                &["judge"],
            )?,
            paused: register(&registry, IntGaugeVec::new(paused, &["judge"])?)?,
            registry,
        })))
    }

    /// Starts a judge's series at zero, and returns its paused gauge.
    pub fn judge(&self, judge: &str) -> IntGauge {
        for outcome in OUTCOMES {
            self.0.calls.with_label_values(&[judge, outcome]);
        }
        self.0.fenced.with_label_values(&[judge]);
        self.0.overruns.with_label_values(&[judge]);
        self.0.paused.with_label_values(&[judge])
    }

    pub fn result(&self, result: &JobResult, cache_hit: bool) {
        // Without a version, the name is only what some job wrote.
        let (rubric, version) = match (&result.rubric.name, result.rubric.version) {
            (Some(name), Some(version)) => (name.as_str(), version.to_string()),
            _ => ("unknown", "none".to_owned()),
        };
        let labels = [rubric, &version, result.lane.as_str(), result.status.as_str()];
        self.0.results.with_label_values(&labels).inc();
        self.0.cache_hits.inc_by(cache_hit.into());
    }

    pub fn dead_letter(&self, cause: CauseKind) {
        self.0.dead_letters.with_label_values(&[cause.as_str()]).inc();
    }

    pub fn postponed(&self) {
        self.0.postponed.inc();
    }

    pub fn shadow_dropped(&self) {
        self.0.shadow_dropped.inc();
    }

    pub fn judge_call(&self, judge: &str, fault: Option<&Fault>, took: Duration) {
        let [ok, invalid_verdict, rejected, rate_limited, unavailable, blocked] = OUTCOMES;
        let outcome = match fault {
            None => ok,
            Some(Fault::Malformed(_) | Fault::CutOff | Fault::Refused(_)) => invalid_verdict,
            Some(Fault::Rejected(_)) => rejected,
            Some(Fault::RateLimited { .. }) => rate_limited,
            Some(Fault::Unavailable { .. }) => unavailable,
            Some(Fault::Blocked(_) | Fault::Forbidden(_)) => blocked,
        };
        self.0.calls.with_label_values(&[judge, outcome]).inc();
        self.0.call_seconds.with_label_values(&[judge]).observe(took.as_secs_f64());
    }

    pub fn fenced_verdict(&self, judge: &str) {
        self.0.fenced.with_label_values(&[judge]).inc();
    }

    pub fn fenced_verdicts(&self) -> u64 {
        let families = self.0.fenced.collect();
        let series = families.iter().flat_map(|family| family.get_metric());
        series.map(|metric| metric.get_counter().get_value() as u64).sum()
    }

    pub fn overrun(&self, judge: &str) {
        self.0.overruns.with_label_values(&[judge]).inc();
    }

    /// This process's series, in the text format.
    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.0.registry.gather())
    }
}

/// The ledger's series, read at each scrape so that they cover every process and are never stale.
pub async fn render_ledger(
    store: &Store,
    budgets: &[Budget],
    judges: &[String],
) -> anyhow::Result<String> {
    let (standings, stops) =
        (store.ledger.standings(budgets).await?, store.controls.stops().await?);
    // A name labels one series, though the fleet may disagree about its period.
    let mut names = HashSet::new();
    let standings: Vec<_> = standings.iter().filter(|it| names.insert(&it.budget.name)).collect();
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, label| {
        register(&registry, GaugeVec::new(Opts::new(name, help), &[label])?)
    };
    for unit in ["usd", "tokens", "calls"] {
        let series = |part, help| gauge(&format!("juror_budget_{part}_{unit}"), help, "budget");
        let limit = series("limit", "The cap of each window.")?;
        let spent = series("spent", "Charged in the current window, presumed spend included.")?;
        let held = series("held", "Held for calls in flight.")?;
        for Standing { budget, account, .. } in &standings {
            let cap = budget.cap;
            let amounts = [account.spent, account.held];
            let (cap, [spent_now, held_now]) = match unit {
                "usd" => (cap.usd.map(f64::from), amounts.map(|amount| amount.usd.into())),
                "tokens" => {
                    (cap.tokens.map(|cap| cap as f64), amounts.map(|amount| amount.tokens as f64))
                }
                _ => (cap.calls.map(|cap| cap as f64), amounts.map(|amount| amount.calls as f64)),
            };
            if let Some(cap) = cap {
                limit.with_label_values(&[&budget.name]).set(cap);
            }
            spent.with_label_values(&[&budget.name]).set(spent_now);
            held.with_label_values(&[&budget.name]).set(held_now);
        }
    }
    let presumed =
        gauge("juror_budget_presumed_usd", "Spend that was charged at its worst case.", "budget")?;
    for Standing { budget, account, .. } in &standings {
        presumed.with_label_values(&[&budget.name]).set(account.presumed.into());
    }
    for (kind, name, help) in [
        (StopKind::Halt, "juror_judge_halted", "1 while a judge is halted for passing a hold."),
        (StopKind::Pause, "juror_judge_paused_by_operator", "1 after `juror judge pause`."),
        (
            StopKind::Throttle,
            "juror_judge_throttled",
            "1 while a 429 keeps the fleet from a judge.",
        ),
    ] {
        let series = gauge(name, help, "judge")?;
        for judge in judges {
            let stopped = stops.iter().any(|stop| stop.kind == kind && stop.covers(judge));
            series.with_label_values(&[judge]).set(stopped.into());
        }
    }
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    series: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(series.clone()))?;
    Ok(series)
}
