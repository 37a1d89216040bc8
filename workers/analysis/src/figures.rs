//! The figures of one row of a summary, or of one arm of a comparison: the mean, what the mean
//! leaves out, and the mean as people's labels correct it.

use std::sync::Arc;

use juror_base::model::Facts;
use juror_core::{
    Scale, Status,
    stats::{Audited, Audits, Corrected, Labelled, Observation, Traffic, Withheld},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    groups::Group,
    reviews::RandomReviews,
    shares::{Shares, Weights},
};
use crate::report::{figure, interval, percent};

/// One sample, as described by the result that counts for it.
#[derive(Clone)]
pub(super) struct Counted {
    pub(super) group: Arc<Group>,
    pub(super) sample: u64,
    pub(super) observation: Observation,
}

/// Running totals of samples, from which [`Figures`] are worked out.
pub(super) struct Gathered {
    pub(super) traffic: Traffic,
    missing: Missing,
    /// The rubric's random labels and skips, or `None` if nobody has labelled under the rubric.
    reviews: Option<RandomReviews>,
    /// The samples added so far that have a random label or were skipped.
    pub(super) labelled: Vec<Labelled>,
    /// This is set once a sample of a rubric that escalates is added.
    audits: Option<Box<Audits>>,
    weights: Weights,
    /// Whether the verdicts are labels with no scores, which have shares and no mean.
    only_sorts: bool,
}

/// How many samples have no verdict of a judge on all of their evidence, by cause.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Missing {
    pub errors: u64,
    /// Those skipped for want of budget.
    pub skipped: u64,
    /// Those judged on evidence that Juror had cut.
    pub cut: u64,
    /// Runs that gave the user no reply. They are in the mean if the rubric has `no_reply`.
    pub no_reply: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Figures {
    /// The scores in the mean.
    pub n: u64,
    /// The judge's own, of the samples that have a score.
    pub mean: Option<f64>,
    /// The 95% interval of the mean of all the samples, whatever the unscored would have scored.
    pub interval: Option<[f64; 2]>,
    /// Whether the scores have unequal weights, or come in clusters such as sessions.
    weighted: bool,
    /// The share of the traffic that has no score.
    pub unscored_share: f64,
    /// The share of the traffic in which the user got no reply.
    pub no_reply_rate: f64,
    #[serde(flatten)]
    pub missing: Missing,
    /// The mean that people would give, once enough samples were drawn at random and labelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected: Option<Corrected>,
    /// For a rubric that escalates, the mean that its strong judge would give.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audited: Option<Audited>,
    /// About how many more labels drawn at random `corrected` needs, for a rubric that has some labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels_needed: Option<u64>,
    /// The share of the traffic that is from times with no labels, if that withholds `corrected`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlabelled_share: Option<f64>,
    #[serde(flatten)]
    pub shares: Shares,
}

impl Counted {
    pub(super) fn new(group: &Arc<Group>, facts: &Facts) -> Self {
        let Facts { sample, score, draw, time, .. } = *facts;
        let observation = Observation { score, is_no_reply: group.is_no_reply, draw, time };
        Self { group: group.clone(), sample, observation }
    }
}

impl Gathered {
    pub(super) fn new(scale: Scale, reviews: Option<RandomReviews>) -> Self {
        Self {
            traffic: Traffic::new(scale),
            missing: Missing::default(),
            reviews,
            labelled: Vec::new(),
            audits: None,
            weights: Weights::default(),
            only_sorts: false,
        }
    }

    /// Counts one sample. A sample that is scored and has no score was judged on cut evidence.
    pub(super) fn add(&mut self, Counted { group, sample, observation }: &Counted) {
        self.traffic.add(*observation);
        self.only_sorts = group.meaning.as_ref().is_ok_and(|meaning| !meaning.has_scores);
        if let Ok(meaning) = &group.meaning
            && meaning.escalates
            && meaning.has_scores
        {
            let audits = self.audits.get_or_insert_with(|| Box::new(Audits::new(meaning.scale)));
            if group.is_settled && observation.score.is_some() {
                audits.add(*observation, group.audit);
            }
        }
        match (group.status, observation.score) {
            _ if group.is_no_reply => self.missing.no_reply += 1,
            (Status::Error, _) => self.missing.errors += 1,
            (Status::Skipped, _) => self.missing.skipped += 1,
            (Status::Scored, None) => self.missing.cut += 1,
            (Status::Scored, Some(_)) => self.weights.add(group, observation.draw.weight()),
        }
        if let Some(review) = self.reviews.as_ref().and_then(|reviews| reviews.get(sample)) {
            let given_at = Some(review.given_at);
            self.labelled.push(Labelled {
                label: review.label,
                sample: *observation,
                given_at,
                weight: review.weight,
            });
        }
    }

    pub(super) fn audited(&self) -> Option<Audited> {
        Some(self.audits.as_ref()?.estimate(&self.traffic))
    }

    /// Works out the figures. The labels come from `reviewed`, which is either `self` or a later
    /// gathering of only the reviewed samples, so that new labels count without reading all again.
    pub(super) fn figures(&self, reviewed: &Self) -> Figures {
        let scores = self.traffic.scores();
        let is_labelled = reviewed.reviews.is_some() && scores.n() > 0 && !self.only_sorts;
        let corrected = is_labelled.then(|| self.traffic.corrected(&reviewed.labelled));
        let withheld = corrected.and_then(Result::err);
        Figures {
            n: scores.n(),
            mean: scores.mean().filter(|_| !self.only_sorts),
            interval: self.traffic.interval().filter(|_| !self.only_sorts),
            weighted: scores.is_weighted(),
            unscored_share: self.traffic.unscored_share(),
            no_reply_rate: self.traffic.no_reply_rate(),
            missing: self.missing,
            corrected: corrected.and_then(Result::ok),
            audited: self.audited(),
            labels_needed: withheld.map(Withheld::labels_needed),
            unlabelled_share: match withheld {
                Some(Withheld::UnlabelledTime { share }) => Some(share),
                _ => None,
            },
            shares: self.weights.shares(),
        }
    }
}

fn audited_cell(audited: Audited) -> String {
    let audits = audited.audits;
    match audited.figure() {
        Some(Corrected { mean, low, high, .. }) => {
            format!("{} ({}; {audits} audits)", figure(Some(mean)), interval(Some([low, high])))
        }
        None if audits < Corrected::LEAST_LABELS => {
            format!("needs {} more audits", Corrected::LEAST_LABELS - audits)
        }
        None => "much is from times with no audits".to_owned(),
    }
}

impl Figures {
    pub(super) const HEADER: [&str; 10] = [
        "n",
        "Mean",
        "95% interval",
        "Not scored",
        "No reply",
        "Audited",
        "Corrected",
        "Its interval",
        "Shares",
        "Position flips",
    ];

    /// The table cells under [`Self::HEADER`]. A cell that does not apply is empty.
    pub(super) fn cells(&self) -> [String; 10] {
        let [shares, flips] = self.shares.cells();
        let corrected =
            self.corrected.map(|Corrected { mean, labels, skipped, .. }| match skipped {
                0 => format!("{} ({labels} labels)", figure(Some(mean))),
                _ => format!("{} ({labels} labels, {skipped} skipped)", figure(Some(mean))),
            });
        [
            self.n.to_string(),
            figure(self.mean)
                + if self.weighted && self.mean.is_some() { " (weighted)" } else { "" },
            interval(self.interval),
            self.not_scored(),
            if self.missing.no_reply > 0 { percent(self.no_reply_rate) } else { String::new() },
            self.audited.map(audited_cell).unwrap_or_default(),
            corrected.or_else(|| self.why_not_corrected()).unwrap_or_default(),
            self.corrected.map(|it| interval(Some([it.low, it.high]))).unwrap_or_default(),
            shares,
            flips,
        ]
    }

    /// The cell with the unscored share and its causes. Missing replies have a column of their own.
    fn not_scored(&self) -> String {
        let Missing { errors, skipped, cut, .. } = self.missing;
        let causes = [(errors, "failed"), (skipped, "over budget"), (cut, "cut")];
        let causes = causes.into_iter().filter(|(count, _)| *count > 0);
        let causes = Vec::from_iter(causes.map(|(count, words)| format!("{count} {words}")));
        match causes.is_empty() {
            true => percent(self.unscored_share),
            false => format!("{} ({})", percent(self.unscored_share), causes.join(", ")),
        }
    }

    fn why_not_corrected(&self) -> Option<String> {
        let more = self.labels_needed?;
        Some(match self.unlabelled_share {
            Some(share) => {
                format!("{} is from times with no labels; label {more} more", percent(share))
            }
            None => format!("needs {more} more labels"),
        })
    }
}
