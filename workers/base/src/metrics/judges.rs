//! Calls to judges, and what they cost.

use std::time::Duration;

use juror_core::{Budget, Lane, Usage};
use prometheus::{CounterVec, Gauge, GaugeVec, HistogramVec, core::Collector};
use strum::{IntoStaticStr, VariantNames};

use super::Series;

const SECONDS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];

#[derive(Clone, Copy, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum CallOutcome {
    Ok,
    InvalidVerdict,
    Rejected,
    RateLimited,
    Unavailable,
    Blocked,
}

pub struct Judges {
    calls: CounterVec,
    seconds: HistogramVec,
    spend: CounterVec,
    tokens: CounterVec,
    fenced: CounterVec,
    overruns: CounterVec,
    paused: GaugeVec,
    sample_rate: GaugeVec,
    refusals: CounterVec,
}

impl Judges {
    pub(super) fn new(series: &Series) -> Self {
        Self {
            refusals: series.counter(
                "juror_budget_refusals_total",
                "Live calls for which a budget had too little left.",
                &["budget"],
            ),
            calls: series.counter("juror_judge_calls_total", "Judge calls.", &["judge", "outcome"]),
            seconds: series.histogram(
                "juror_judge_call_seconds",
                "How long judge calls take.",
                &["judge"],
                &SECONDS,
            ),
            spend: series.counter(
                "juror_spend_usd_total",
                "What this process's calls were charged.",
                &["rubric", "version", "model", "lane"],
            ),
            tokens: series.counter(
                "juror_tokens_total",
                "Tokens that judges reported.",
                &["rubric", "version", "model", "kind"],
            ),
            fenced: series.counter(
                "juror_fenced_verdicts_total",
                "Valid verdicts that came in a code fence.",
                &["judge"],
            ),
            overruns: series.counter(
                "juror_hold_overruns_total",
                "Calls that took more than their hold.",
                &["judge"],
            ),
            paused: series.gauge(
                "juror_judge_paused",
                "1 while this process has paused a failing judge.",
                &["judge"],
            ),
            sample_rate: series.gauge(
                "juror_budget_sample_ratio",
                "The chance that a budget gives each job: 1 unless it is paced.",
                &["budget"],
            ),
        }
    }

    pub(super) fn start_budget(&self, budget: &str) {
        self.refusals.with_label_values(&[budget]);
    }

    /// Removes the paused gauge of a judge that has left the config.
    pub(super) fn end(&self, judge: &str) {
        let _ = self.paused.remove_label_values(&[judge]);
    }

    /// Starts a judge's series at zero, and returns its paused gauge.
    pub fn start(&self, judge: &str) -> Gauge {
        for outcome in CallOutcome::VARIANTS {
            self.calls.with_label_values(&[judge, outcome]);
        }
        self.seconds.with_label_values(&[judge]);
        self.fenced.with_label_values(&[judge]);
        self.overruns.with_label_values(&[judge]);
        self.paused.with_label_values(&[judge])
    }

    /// Counts a call without timing it, as for a call in a batch, whose time says nothing of the
    /// judge.
    pub fn answered(&self, judge: &str, outcome: CallOutcome) {
        self.calls.with_label_values(&[judge, outcome.into()]).inc();
    }

    pub fn called(&self, judge: &str, outcome: CallOutcome, took: Duration) {
        self.answered(judge, outcome);
        self.seconds.with_label_values(&[judge]).observe(took.as_secs_f64());
    }

    pub fn spent(
        &self,
        rubric: &str,
        version: &str,
        model: &str,
        lane: Lane,
        usd: f64,
        usage: Usage,
    ) {
        self.spend.with_label_values(&[rubric, version, model, lane.as_str()]).inc_by(usd);
        let fresh = usage.input_tokens.saturating_sub(usage.cache_read_tokens);
        for (kind, tokens) in [
            ("input", fresh),
            ("cached_input", usage.cache_read_tokens),
            ("output", usage.output_tokens),
        ] {
            self.tokens.with_label_values(&[rubric, version, model, kind]).inc_by(tokens as f64);
        }
    }

    pub fn fenced_verdict(&self, judge: &str) {
        self.fenced.with_label_values(&[judge]).inc();
    }

    /// How many verdicts have come in a code fence, from all judges.
    pub fn fenced_verdicts(&self) -> u64 {
        let families = self.fenced.collect();
        let series = families.iter().flat_map(|family| family.get_metric());
        series.map(|metric| metric.get_counter().get_value() as u64).sum()
    }

    pub fn overrun(&self, judge: &str) {
        self.overruns.with_label_values(&[judge]).inc();
    }

    pub(super) fn refused(&self, budget: &str) {
        // A tag's value is customers' data, and unbounded, so it is never a Prometheus label.
        self.refusals.with_label_values(&[Budget::base_name(budget)]).inc();
    }

    pub fn sample_rate(&self, budget: &str, chance: f64) {
        self.sample_rate.with_label_values(&[budget]).set(chance);
    }
}
