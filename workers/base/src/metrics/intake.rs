//! What the intake takes, and what it passes over. A worker that closes idle traces has these too.

use std::{collections::BTreeMap, time::Duration};

use juror_core::{Job, tags::CUT_TAG};
use juror_traffic::{NoJobCause, Rule};
use prometheus::{Counter, CounterVec, GaugeVec};

use super::{Activity, Metrics};

#[derive(Clone)]
pub struct IntakeMetrics {
    requests: CounterVec,
    jobs: Counter,
    cut: Counter,
    spans_kept: Counter,
    passed_over: CounterVec,
    matches: CounterVec,
    open: GaugeVec,
    overdue: GaugeVec,
    activity: Activity,
}

/// The counts for one piece of traffic. They reach the metrics only once its jobs are confirmed,
/// since traffic that fails is sent again.
#[derive(Default)]
pub struct TrafficTally {
    pub jobs: u64,
    pub spans_kept: u64,
    pub passed_over: BTreeMap<&'static str, u64>,
    cut: u64,
    matches: BTreeMap<String, u64>,
}

impl TrafficTally {
    pub fn add_job(&mut self, job: &Job) {
        self.jobs += 1;
        self.cut += u64::from(job.tags.contains_key(CUT_TAG) && job.has_field("cut"));
    }

    pub fn pass_over(&mut self, why: NoJobCause) {
        *self.passed_over.entry(why.as_str()).or_default() += 1;
    }

    pub fn add_match(&mut self, rule: &Rule) {
        *self.matches.entry(rule.name.clone()).or_default() += 1;
    }
}

impl IntakeMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let series = metrics.series();
        let causes = NoJobCause::all().iter().map(|it| it.as_str());
        Self {
            activity: metrics.activity.clone(),
            requests: series.counter_by(
                "juror_intake_requests_total",
                "Requests with traffic.",
                "outcome",
                ["accepted", "refused", "unavailable"],
            ),
            jobs: series.total("juror_intake_jobs_total", "Jobs that the broker confirmed."),
            cut: series.total(
                "juror_intake_jobs_cut_total",
                "Jobs of traces and sessions that were past the limits.",
            ),
            spans_kept: series.total(
                "juror_intake_spans_kept_total",
                "Spans that were stored to wait for their trace.",
            ),
            passed_over: series.counter_by(
                "juror_intake_passed_over_total",
                "Traffic that gave no job.",
                "cause",
                causes,
            ),
            matches: series.counter(
                "juror_intake_rule_matches_total",
                "Traffic that each rule matched.",
                &["rule"],
            ),
            open: series.gauge(
                "juror_open_traces",
                "Traces and sessions that wait to go idle, in the whole fleet.",
                &["scope"],
            ),
            overdue: series.gauge(
                "juror_open_traces_overdue_seconds",
                "How long ago the first of them went idle.",
                &["scope"],
            ),
        }
    }

    /// Starts each rule's series at zero.
    pub fn start(&self, rules: &[Rule]) {
        rules.iter().for_each(|rule| drop(self.matches.with_label_values(&[&rule.name])));
    }

    pub fn request(&self, outcome: &str) {
        self.requests.with_label_values(&[outcome]).inc();
    }

    pub fn count(&self, tally: &TrafficTally) {
        self.jobs.inc_by(tally.jobs as f64);
        self.cut.inc_by(tally.cut as f64);
        self.spans_kept.inc_by(tally.spans_kept as f64);
        for (cause, count) in &tally.passed_over {
            self.passed_over.with_label_values(&[cause]).inc_by(*count as f64);
        }
        for (rule, count) in &tally.matches {
            self.activity.rule_matched(rule);
            self.matches.with_label_values(&[rule]).inc_by(*count as f64);
        }
    }

    pub fn show_open(&self, scope: &str, count: u64, overdue: Duration) {
        self.open.with_label_values(&[scope]).set(count as f64);
        self.overdue.with_label_values(&[scope]).set(overdue.as_secs_f64());
    }
}
