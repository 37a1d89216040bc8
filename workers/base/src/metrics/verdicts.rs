//! What verdicts have beside their scores: categories, flips, votes and audits.

use juror_core::{JobResult, Lane, Rubric, RubricKind};
use prometheus::CounterVec;

use super::{Series, means::weight_of};

pub struct Verdicts {
    categories: CounterVec,
    category_weights: CounterVec,
    pairs: CounterVec,
    juries: CounterVec,
    audits: CounterVec,
    failed_jurors: CounterVec,
    fallbacks: CounterVec,
}

impl Verdicts {
    pub(super) fn new(series: &Series) -> Self {
        let by =
            |name, help, label| series.counter(name, help, &["rubric", "version", "lane", label]);
        Self {
            categories: by("juror_labels_total", "Verdicts of categorical rubrics.", "label"),
            category_weights: series.counter(
                "juror_label_weight_total",
                "The samples that each label's verdicts stand for. A share's numerator.",
                &["rubric", "version", "lane", "label", "follows"],
            ),
            pairs: by("juror_pairs_total", "Pairs that were judged in both orders.", "flipped"),
            juries: by(
                "juror_jury_verdicts_total",
                "Verdicts of rubrics with a jury.",
                "escalated",
            ),
            audits: by(
                "juror_audits_total",
                "A jury's verdicts that the strong judge also saw.",
                "agreed",
            ),
            failed_jurors: by(
                "juror_failed_jurors_total",
                "Jurors that gave no vote on a job that was scored.",
                "judge",
            ),
            fallbacks: series.counter(
                "juror_fallback_results_total",
                "Scores from a fallback judge, which juror_score leaves out.",
                &["rubric"],
            ),
        }
    }

    /// Starts at zero the series that this rubric can produce.
    pub(super) fn start_version(&self, rubric: &Rubric, version: &str, lane: Lane) {
        let start = |series: &CounterVec, value: &str| {
            drop(series.with_label_values(&[rubric.name(), version, lane.as_str(), value]))
        };
        for (label, _) in rubric.labels() {
            start(&self.categories, label);
            self.add_weight(rubric, [version, lane.as_str(), label], 0.0);
        }
        rubric
            .jury()
            .into_iter()
            .flat_map(|jury| &jury.jurors)
            .for_each(|juror| start(&self.failed_jurors, juror));
        for (series, is_used) in [
            (&self.pairs, rubric.kind() == RubricKind::Pairwise),
            (&self.juries, rubric.jury().is_some()),
            (&self.audits, rubric.audit_share() > 0.0),
        ] {
            ["true", "false"]
                .into_iter()
                .filter(|_| is_used)
                .for_each(|value| start(series, value));
        }
        self.fallbacks.with_label_values(&[rubric.name()]);
    }

    fn add_weight(&self, rubric: &Rubric, [version, lane, label]: [&str; 3], weight: f64) {
        let leader = rubric.follows().map_or("", |follows| &follows.rubric);
        let labels = [rubric.name(), version, lane, label, leader];
        self.category_weights.with_label_values(&labels).inc_by(weight);
    }

    /// Counts a verdict. Call it only for a new score, so that a redelivery is not counted twice.
    pub fn scored(&self, result: &JobResult, of: &Rubric) {
        if let Some(label) = result.label.as_ref().filter(|_| !result.cut) {
            let version = result.rubric.version.unwrap_or_default().to_string();
            self.add_weight(of, [&version, result.lane.as_str(), label], weight_of(result));
        }
        let rubric = result.rubric.name.as_deref().unwrap_or_default();
        if result.fallback {
            return self.fallbacks.with_label_values(&[rubric]).inc();
        }
        let count = |series: &CounterVec, value: &str| {
            let version = result.rubric.version.unwrap_or_default().to_string();
            series.with_label_values(&[rubric, &version, result.lane.as_str(), value]).inc();
        };
        if let Some(label) = result.label.as_ref().filter(|_| !result.cut) {
            count(&self.categories, label);
        }
        result.failed_jurors.iter().for_each(|juror| count(&self.failed_jurors, juror));
        for (series, value) in [
            (&self.pairs, result.flipped),
            (&self.juries, result.escalated),
            (&self.audits, result.audit_agreed),
        ] {
            value.into_iter().for_each(|value| count(series, if value { "true" } else { "false" }));
        }
    }
}
