//! The counters from which Prometheus works out a mean, and the share of the traffic that the mean
//! leaves out. A result counts by its sampling weight: one that was drawn at 10% counts as ten.

use std::collections::HashMap;

use juror_core::{CauseKind, JobResult, Status, limits::clip};
use parking_lot::Mutex;
use prometheus::CounterVec;
use strum::{IntoStaticStr, VariantArray};

use super::Series;
use crate::model::Scorer;

/// The most values of the `scorer` label for one rubric version. A provider chooses the model names
/// in its replies, so their number and their length must be bounded.
const MOST_SCORERS: usize = 8;
const LONGEST_SCORER: usize = 120;
const OTHER_SCORER: &str = "other";

/// The values of the labels `rubric`, `version`, `lane` and `variant`.
type Labels<'a> = [&'a str; 4];

pub(super) struct Means {
    traffic: CounterVec,
    weights: CounterVec,
    weighted_scores: CounterVec,
    /// For each rubric version, the values that the `scorer` label has had.
    scorers: Mutex<HashMap<String, ScorerLabels>>,
}

#[derive(Default)]
struct ScorerLabels {
    all: Vec<String>,
    /// The scorer of the latest score that the rubric's own judges gave, and its label.
    latest: Option<(Scorer, String)>,
}

/// The values of the `outcome` label of `juror_traffic_total`.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Outcome {
    Scored,
    ScoredNoReply,
    NoReply,
    Cut,
    Error,
    Skipped,
}

impl Means {
    pub(super) fn new(series: &Series) -> Self {
        let by = |name, help, label| {
            series.counter(name, help, &["rubric", "version", "lane", "variant", label])
        };
        Self {
            traffic: by(
                "juror_traffic_total",
                "The samples that a rubric applies to, estimated from those that were drawn.",
                "outcome",
            ),
            weights: by(
                "juror_score_weight_total",
                "The samples that scores stand for. A mean's denominator.",
                "scorer",
            ),
            weighted_scores: by(
                "juror_weighted_score_total",
                "Scores, scaled to 0..1, times their sampling weights. A mean's numerator.",
                "scorer",
            ),
            scorers: Mutex::default(),
        }
    }

    /// Starts the series with these labels at zero.
    pub(super) fn start(&self, labels: Labels<'_>, scorer: &str) {
        for outcome in Outcome::VARIANTS {
            add(&self.traffic, labels, outcome.into(), 0.0);
        }
        add(&self.weights, labels, scorer, 0.0);
        add(&self.weighted_scores, labels, scorer, 0.0);
    }

    /// Counts a result as traffic, unless it was passed over on purpose.
    pub(super) fn ended(&self, labels: Labels<'_>, result: &JobResult) {
        let outcome = match (result.status, result.cause.as_ref().map(|cause| cause.kind)) {
            (_, Some(cause)) if cause.is_outside_figures() => return,
            (Status::Scored, Some(CauseKind::NoReply)) => Outcome::ScoredNoReply,
            (_, Some(CauseKind::NoReply)) => Outcome::NoReply,
            (Status::Scored, _) if result.cut => Outcome::Cut,
            (Status::Scored, _) => Outcome::Scored,
            (Status::Error, _) => Outcome::Error,
            (Status::Skipped, _) => Outcome::Skipped,
        };
        add(&self.traffic, labels, outcome.into(), weight_of(result));
    }

    /// Adds a score from 0 to 1 to its scorer's mean.
    pub(super) fn scored(&self, labels: Labels<'_>, result: &JobResult, score: f64) {
        let scorer = {
            let mut by_version = self.scorers.lock();
            by_version.entry(result.rubric.to_string()).or_default().label_for(result)
        };
        add(&self.weights, labels, &scorer, weight_of(result));
        add(&self.weighted_scores, labels, &scorer, weight_of(result) * score);
    }
}

impl ScorerLabels {
    /// The value of the `scorer` label for a result, so that scores from different models are never
    /// averaged together.
    fn label_for(&mut self, result: &JobResult) -> String {
        // Jurors answer only when they are needed, so their replies do not name one set of models.
        let names_every_judge = result.votes.is_empty();
        let scorer = Scorer {
            model: result.model.clone(),
            reply_models: if names_every_judge { result.reply_models.clone() } else { Vec::new() },
            judge_settings: result.judge_settings.clone(),
        };
        // A score that needed no call, as for a run with no reply, joins those of its judge.
        if let Some((latest, label)) = &self.latest
            && (scorer.reply_models.is_empty() || scorer.reply_models == latest.reply_models)
            && (scorer.model.is_none() || scorer.model == latest.model)
            && (scorer.model.is_none() || scorer.judge_settings == latest.judge_settings)
        {
            return label.clone();
        }
        let mut label = clip(&scorer.to_string(), LONGEST_SCORER);
        if !self.all.contains(&label) {
            if self.all.len() < MOST_SCORERS {
                self.all.push(label.clone());
            } else {
                label = OTHER_SCORER.to_owned();
            }
        }
        if scorer.model.is_some() && !result.fallback {
            self.latest = Some((scorer, label.clone()));
        }
        label
    }
}

/// How many samples a result stands for.
pub(super) fn weight_of(result: &JobResult) -> f64 {
    1.0 / result.sample_rate.clamp(1e-12, 1.0)
}

fn add(counter: &CounterVec, [rubric, version, lane, variant]: Labels<'_>, last: &str, by: f64) {
    counter.with_label_values(&[rubric, version, lane, variant, last]).inc_by(by);
}
