//! What becomes of deliveries. Each is counted once as it comes, and once as it ends.

use jiff::Timestamp;
use juror_core::{CauseKind, JobResult, Lane, Scale, Status, Usd};
use prometheus::{Counter, CounterVec, Gauge, HistogramVec};

use super::{Series, means::Means};

const SCORES: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];
const SECONDS: [f64; 12] =
    [0.025, 0.1, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 86_400.0];
const OTHER_VARIANT: &str = "other";

pub struct Jobs {
    variants: Vec<String>,
    received: Counter,
    resumed: Counter,
    in_progress: Gauge,
    results: CounterVec,
    postponed: Counter,
    unanswered: CounterVec,
    causes: CounterVec,
    causes_by_rubric: CounterVec,
    dead_letters: CounterVec,
    shadow_dropped: Counter,
    cache_hits: Counter,
    saved: Counter,
    scores: HistogramVec,
    means: Means,
    seconds: HistogramVec,
}

/// How a delivery ends without a result or a wait.
#[derive(Clone, Copy)]
pub enum Unanswered {
    Dead,
    DroppedShadow,
    /// The intake sent the job only in case its rule always judges it.
    NotDrawn,
}

impl Jobs {
    pub(super) fn new(series: &Series, variants: Vec<String>) -> Self {
        let causes = || CauseKind::ALL.map(CauseKind::as_str);
        let seconds = series.histogram(
            "juror_job_seconds",
            "The time from submission to result.",
            &["lane"],
            &SECONDS,
        );
        seconds.with_label_values(&[Lane::Live.as_str()]);
        let results = series.counter(
            "juror_results_total",
            "Jobs that ended.",
            &["rubric", "version", "lane", "status"],
        );
        results.with_label_values(&[
            "unknown",
            "none",
            Lane::Live.as_str(),
            Status::Error.as_str(),
        ]);
        let causes_by_rubric = series.counter(
            "juror_rubric_unscored_total",
            "Live results that are errors or skips, by rubric.",
            &["rubric", "cause"],
        );
        for cause in causes() {
            causes_by_rubric.with_label_values(&["unknown", cause]);
        }
        Self {
            variants,
            received: series
                .total("juror_jobs_received_total", "Deliveries of jobs that have not waited."),
            resumed: series.total(
                "juror_jobs_resumed_total",
                "Deliveries of jobs that come back from a wait.",
            ),
            in_progress: series
                .register(Gauge::new("juror_jobs_in_progress", "Deliveries that have not ended.")),
            results,
            postponed: series.total(
                "juror_jobs_postponed_total",
                "Times that a job went back to wait, in the broker or for a batch.",
            ),
            unanswered: series.counter_by(
                "juror_jobs_unanswered_total",
                "Jobs that ended without a result.",
                "end",
                ["dead", "dropped_shadow", "not_drawn"],
            ),
            causes: series.counter_by(
                "juror_unscored_total",
                "Live results that are errors or skips.",
                "cause",
                causes(),
            ),
            causes_by_rubric,
            dead_letters: series.counter_by(
                "juror_dead_letters_total",
                "Jobs moved to the dead queue.",
                "cause",
                causes(),
            ),
            shadow_dropped: series.total(
                "juror_shadow_jobs_unsent_total",
                "Shadow jobs that the broker did not take.",
            ),
            cache_hits: series
                .total("juror_cache_hits_total", "Jobs whose score was already known."),
            saved: series
                .total("juror_cache_saved_usd_total", "What the verdicts from the cache had cost."),
            scores: series.histogram(
                "juror_score",
                "Scores on whole evidence, scaled to 0..1, without their sampling weights.",
                &["rubric", "version", "lane", "variant"],
                &SCORES,
            ),
            means: Means::new(series),
            seconds,
        }
    }

    /// Starts a rubric version's series at zero. `model` names the models of its judges, and is
    /// empty if it has none.
    pub(super) fn start_version(&self, rubric: &str, version: &str, lane: Lane, model: &str) {
        for status in [Status::Scored, Status::Error, Status::Skipped] {
            self.results.with_label_values(&[rubric, version, lane.as_str(), status.as_str()]);
        }
        for cause in CauseKind::ALL {
            self.causes_by_rubric.with_label_values(&[rubric, cause.as_str()]);
        }
        for variant in self.variants.iter().map(String::as_str).chain([OTHER_VARIANT]) {
            let labels = [rubric, version, lane.as_str(), variant];
            self.scores.with_label_values(&labels);
            self.means.start(labels, model);
        }
    }

    pub fn delivered(&self, has_waited: bool) {
        if has_waited { &self.resumed } else { &self.received }.inc();
        self.in_progress.inc();
    }

    /// How many deliveries have come so far.
    pub fn deliveries(&self) -> f64 {
        self.received.get() + self.resumed.get()
    }

    /// Counts a delivery that ended with a result. `is_repeat` means that the result was already
    /// stored.
    pub fn answered(&self, result: &JobResult, is_repeat: bool, submitted_at: Timestamp) {
        let (rubric, version) = names(result);
        self.results
            .with_label_values(&[rubric, &version, result.lane.as_str(), result.status.as_str()])
            .inc();
        self.in_progress.dec();
        self.cache_hits.inc_by((result.cached || is_repeat).into());
        if !is_repeat {
            let labels = [rubric, &version, result.lane.as_str(), self.variant_of(result)];
            self.means.ended(labels, result);
        }
        // A run with no reply has a cause even where its rubric scores it.
        if let Some(cause) = &result.cause
            && result.lane == Lane::Live
            && result.status != Status::Scored
        {
            self.causes.with_label_values(&[cause.kind.as_str()]).inc();
            self.causes_by_rubric.with_label_values(&[rubric, cause.kind.as_str()]).inc();
        }
        let took = Timestamp::now().duration_since(submitted_at).as_secs_f64();
        self.seconds.with_label_values(&[result.lane.as_str()]).observe(took.max(0.0));
    }

    pub fn postponed(&self) {
        self.postponed.inc();
        self.in_progress.dec();
    }

    pub fn unanswered(&self, how: Unanswered) {
        let end = match how {
            Unanswered::Dead => "dead",
            Unanswered::DroppedShadow => "dropped_shadow",
            Unanswered::NotDrawn => "not_drawn",
        };
        self.unanswered.with_label_values(&[end]).inc();
        self.in_progress.dec();
    }

    /// Adds a score to the means and the histogram. Call it only for a new score, so that a
    /// redelivery moves no mean.
    pub fn scored(&self, result: &JobResult, scale: Scale) {
        let Some(score) = result.score.filter(|_| !result.cut) else { return };
        let score = scale.normalise(score).0;
        let (rubric, version) = names(result);
        let labels = [rubric, &version, result.lane.as_str(), self.variant_of(result)];
        self.means.scored(labels, result, score);
        if !result.fallback {
            self.scores.with_label_values(&labels).observe(score);
        }
    }

    fn variant_of<'a>(&self, result: &'a JobResult) -> &'a str {
        let listed = result.variant.as_ref().filter(|variant| self.variants.contains(variant));
        listed.map_or(OTHER_VARIANT, String::as_str)
    }

    pub fn saved(&self, usd: Usd) {
        self.saved.inc_by(usd.into());
    }

    pub fn dead_letter(&self, cause: CauseKind) {
        self.dead_letters.with_label_values(&[cause.as_str()]).inc();
    }

    pub fn shadow_unsent(&self) {
        self.shadow_dropped.inc();
    }
}

/// A result's rubric and version, as label values. Without a version, the name is only what some
/// job wrote, so it is not used.
fn names(result: &JobResult) -> (&str, String) {
    match (&result.rubric.name, result.rubric.version) {
        (Some(name), Some(version)) => (name, version.to_string()),
        _ => ("unknown", "none".to_owned()),
    }
}
