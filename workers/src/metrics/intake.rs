//! What the intake takes, and what it passes over.

use juror_core::{sampling::Rule, traffic::PassedOver};
use prometheus::{Counter, CounterVec};

use super::Series;

pub struct IntakeMetrics {
    pub requests: CounterVec,
    pub jobs: Counter,
    pub passed_over: CounterVec,
    pub matches: CounterVec,
}

impl IntakeMetrics {
    pub fn new(series: &Series, rules: &[Rule]) -> Self {
        let (causes, rules) =
            (PassedOver::ALL.map(PassedOver::as_str), rules.iter().map(|rule| &*rule.name));
        Self {
            requests: series.counter_by(
                "juror_intake_requests_total",
                "Requests with traffic.",
                "outcome",
                ["accepted", "refused", "unavailable"],
            ),
            jobs: series.total("juror_intake_jobs_total", "Jobs that the broker confirmed."),
            passed_over: series.counter_by(
                "juror_intake_passed_over_total",
                "Traffic that gave no job.",
                "cause",
                causes,
            ),
            matches: series.counter_by(
                "juror_intake_rule_matches_total",
                "Traffic that each rule matched.",
                "rule",
                rules,
            ),
        }
    }
}
