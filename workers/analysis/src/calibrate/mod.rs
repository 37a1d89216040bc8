//! Calibration measures how far a judge's scores agree with people's labels.

mod categories;
mod gate;
mod labelled;
mod labelled_time;
mod report;
mod skips;

use juror_base::model::{Result, counted};
use juror_core::{
    Category, Rubric, RubricId, RubricRef, Scale, Score,
    stats::{Agreement, Class, Confusion, Tally},
};
use serde::Serialize;

use self::{
    categories::CategoryRow,
    gate::{Gate, GateRequest},
    labelled::{LeftOut, Matched, Scored},
};
use crate::{
    Basis, Labels, People, ResultSource, Sample, labels,
    report::{Histogram, Report, percent},
};

/// The confusion matrix rounds a continuous scale to this many steps.
const CONTINUOUS_STEPS: f64 = 4.0;

pub struct CalibrateRequest {
    pub labels: Labels,
    /// Restricts the calibration to one variant, for when several variants share their job ids.
    pub variant: Option<String>,
    /// The kappa that the judge must reach to pass, if the calibration is a gate.
    pub min_kappa: Option<f64>,
    /// How many disagreements to show.
    pub limit: usize,
    /// Whether to take the model with the most scores where several have some. Otherwise that is an
    /// error, which asks the user to choose.
    pub takes_main_model: bool,
    /// Whether to look for traffic from times with no labels. That reads all the rubric's results.
    pub checks_labelled_time: bool,
}

/// The report of `juror calibrate`.
#[derive(Serialize)]
pub struct Calibration {
    rubric: RubricId,
    pub model: Option<String>,
    /// The figures on the random labels, or on the other labels if no scored sample has a random
    /// one.
    #[serde(flatten)]
    pub figures: Figures,
    /// The figures on the labels that are not random, if `figures` is on the random ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen: Option<Figures>,
    #[serde(flatten)]
    left_out: LeftOut,
    /// How many samples were drawn at random and then skipped by their reviewers.
    skipped_by_reviewers: usize,
    /// The share of the traffic from times with no labels, if it is too large to overlook.
    #[serde(skip_serializing_if = "Option::is_none")]
    unlabelled_share: Option<f64>,
    /// How far reviewers agree with each other, which is the ceiling for the judge.
    #[serde(skip_serializing_if = "Option::is_none")]
    people: Option<People>,
    /// The confusion matrix, whose rows are labels and whose columns are the judge's scores.
    confusion: Option<Confusion>,
    /// The precision and recall for each row of `confusion`.
    classes: Vec<Class>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    categories: Vec<CategoryRow>,
    /// For a pairwise rubric, the share of verdicts that changed when the two outputs were swapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    flip_rate: Option<f64>,
    /// The score that the judge gave to every sample, if it never gave another.
    constant_score: Option<Score>,
    #[serde(flatten)]
    pub gate: Gate,
    warnings: Vec<String>,
    #[serde(skip)]
    histograms: Vec<Histogram>,
}

/// How far the judge agrees with the labels of one basis.
#[derive(Serialize)]
pub struct Figures {
    pub basis: Basis,
    pub n: usize,
    #[serde(flatten)]
    pub agreement: Agreement,
    /// How many samples the judge and the labels disagree on.
    pub disagreeing: usize,
    /// The widest of those disagreements, up to the request's limit.
    pub disagreements: Vec<Disagreement>,
}

/// A sample on which the judge and the label disagree.
#[derive(Serialize)]
pub struct Disagreement {
    pub label: Score,
    /// For a categorical rubric, the category that people chose and then the judge's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub categories: Option<[String; 2]>,
    #[serde(flatten)]
    pub sample: Sample,
}

/// Holds the judge's scores against the request's labels. With `digest`, only results of the rubric
/// version with that digest are used.
pub async fn calibrate(
    source: &ResultSource,
    rubric: &RubricRef,
    digest: Option<&str>,
    request: CalibrateRequest,
) -> Result<Calibration> {
    let matched =
        labelled::find(&source.labelled(&request.labels), rubric, digest, &request).await?;
    let mut unlabelled_share = None;
    if request.checks_labelled_time {
        let variant = request.variant.as_deref();
        unlabelled_share =
            labelled_time::unlabelled_share(source, &matched, &rubric.name, variant).await?;
    }
    assess(source, matched, unlabelled_share, &request).await
}

impl Calibration {
    pub fn to_report(&self) -> Report {
        report::of(self)
    }
}

/// Works out the figures, the warnings and the gate from labels that have been matched with scores.
async fn assess(
    source: &ResultSource,
    matched: Matched,
    unlabelled_share: Option<f64>,
    request: &CalibrateRequest,
) -> Result<Calibration> {
    let Matched { rubric, model, scale, random, others, left_out, mut warnings } = matched;
    let wording = source.rubric(&rubric).ok();
    let measuring = Measuring { source, wording, scale, limit: request.limit };

    // The random labels give the main figures. Any others are measured apart, since samples that
    // someone chose do not represent the traffic.
    let basis_of_others = request.labels.basis_of_others();
    let mut chosen = None;
    let (basis, group) = if random.scored.is_empty() {
        (basis_of_others, others)
    } else {
        if !others.scored.is_empty() {
            chosen = Some(measuring.figures(&others.scored, basis_of_others).await?);
        }
        (Basis::Random, random)
    };
    let samples = &group.scored;
    let figures = measuring.figures(samples, basis).await?;

    // Describe the labels and the scores, and warn of anything that makes the figures misleading.
    let pairs = Vec::from_iter(samples.iter().map(Scored::scores));
    let weights = Vec::from_iter(samples.iter().map(|it| basis.draw_of(it.draw).weight()));
    let grades = Vec::from_iter(samples.iter().map(|it| (&it.label, &it.verdict)));
    let indices = wording.and_then(|wording| labels::as_categories(&grades, wording));
    let categories = wording
        .zip(indices)
        .map(|(wording, indices)| categories::rows(wording, &indices, &weights));
    let flips: Vec<_> =
        samples.iter().filter_map(|sample| sample.result.flipped.map(f64::from)).collect();
    let scores = Tally::of(scale, pairs.iter().map(|pair| pair.1));
    let histogram =
        |name: &str, tally: &Tally| Histogram { name: name.to_owned(), bins: tally.histogram() };
    let mut histograms = vec![histogram("judge", &scores)];
    let off_scale = label_off_scale(samples, scale);
    if let Some(label) = off_scale {
        warnings.push(format!(
            "The label {label} is off the rubric's scale, {scale}, so only the order is compared."
        ));
    } else if pairs.iter().all(|pair| scale.allows(Score(pair.0))) {
        let labels = Tally::of(scale, pairs.iter().map(|pair| pair.0));
        histograms.push(histogram("labels", &labels));
    }
    let has_scores = wording.is_none_or(Rubric::has_scores);
    histograms.retain(|_| has_scores);
    let constant_score =
        (has_scores && scores.is_constant() && pairs.len() > 1).then(|| Score(pairs[0].1));
    if let Some(score) = constant_score {
        warnings.push(format!("The judge always gives {score}. Whatever its accuracy, it tells no sample from another."));
    }
    if samples.iter().all(|it| it.label == samples[0].label) {
        warnings.push(
            "All labels are the same, so they cannot show whether the judge tells good from bad."
                .to_owned(),
        );
    }
    if basis == Basis::Chosen {
        warnings.push(basis.meaning().to_owned());
    }
    let skipped_by_reviewers = group.skipped.len();
    if skipped_by_reviewers > 0 {
        warnings.push(format!(
            "Reviewers skipped {} of the random draw, so the figures describe only the kind of sample that they labelled.",
            counted(skipped_by_reviewers as u64, "sample")
        ));
    }
    if let Some(share) = unlabelled_share {
        warnings.push(format!(
            "{} of the traffic is from times with no labels, so the figures describe only the labelled time. Label more in the random queue, or narrow the time with --since.",
            percent(share)
        ));
    }

    // Build the confusion matrix. Continuous values are rounded to a few steps first, or nearly
    // every sample would have a cell of its own.
    let is_continuous = scale.category == Category::Continuous;
    let step = scale.range() / CONTINUOUS_STEPS;
    let nearest = |value: f64| {
        ((scale.min.0 + ((value - scale.min.0) / step).round() * step) * 1e6).round() / 1e6
    };
    let binned = pairs.iter().map(|&(label, score)| {
        (if off_scale.is_none() { nearest(label) } else { label }, nearest(score))
    });
    let counted = if is_continuous { binned.collect() } else { pairs.clone() };
    let confusion = Confusion::of(&counted, off_scale.is_none()).filter(|_| has_scores);
    let classes =
        confusion.as_ref().filter(|_| off_scale.is_none()).map(|it| it.classes(&counted, &weights));

    // Apply `--min-kappa`. On a continuous scale the kappa is quadratically weighted, so that a
    // near miss costs little.
    let is_quadratic = is_continuous && categories.is_none();
    let Agreement { kappa, quadratic_kappa, .. } = figures.agreement;
    let gate = request.min_kappa.map(|least| {
        let kappa = if is_quadratic { quadratic_kappa } else { kappa };
        let categories_of = wording.filter(|_| categories.is_some());
        Gate::of(
            &group,
            GateRequest { least, basis, kappa, is_quadratic, categories_of, unlabelled_share },
        )
    });
    Ok(Calibration {
        rubric,
        model,
        figures,
        chosen,
        left_out,
        skipped_by_reviewers,
        unlabelled_share,
        people: request.labels.people().cloned(),
        confusion,
        classes: classes.unwrap_or_default(),
        categories: categories.unwrap_or_default(),
        flip_rate: (!flips.is_empty()).then(|| flips.iter().sum::<f64>() / flips.len() as f64),
        constant_score,
        gate: gate.unwrap_or_default(),
        warnings,
        histograms,
    })
}

/// The first label that lies outside the rubric's scale, if there is one.
fn label_off_scale(samples: &[Scored], scale: Scale) -> Option<f64> {
    let mut labels = samples.iter().map(|sample| sample.label.score);
    labels.find(|label| !(scale.min..=scale.max).contains(&Score(*label)))
}

/// What is needed to work out [`Figures`] for a set of labelled samples.
struct Measuring<'a> {
    source: &'a ResultSource,
    /// The rubric version that gave the scores, if it is known.
    wording: Option<&'a Rubric>,
    scale: Scale,
    /// How many disagreements to show.
    limit: usize,
}

impl Measuring<'_> {
    async fn figures(&self, samples: &[Scored], basis: Basis) -> Result<Figures> {
        // Labels on another scale can be compared with scores only by their order.
        let is_on_scale = label_off_scale(samples, self.scale).is_none();
        let agreement = if is_on_scale {
            let grades = Vec::from_iter(samples.iter().map(|it| (&it.label, &it.verdict)));
            let weight = |sample: &Scored| 1.0 / basis.draw_of(sample.draw).rate;
            labels::agreement(&grades, &Vec::from_iter(samples.iter().map(weight)), self.wording)
        } else {
            Agreement::of_ranks(&Vec::from_iter(samples.iter().map(Scored::scores)))
        };

        let disagrees = |sample: &&Scored| {
            let (label, verdict) = sample.scores();
            (is_on_scale && !self.scale.agree(Score(label), Score(verdict)))
                || sample.categories().is_some_and(|[own, other]| own != other)
        };
        let mut disagreeing = Vec::from_iter(samples.iter().filter(disagrees));
        let gap = |sample: &Scored| (sample.label.score - sample.verdict.score).abs();
        disagreeing
            .sort_by(|a, b| gap(b).total_cmp(&gap(a)).then(a.result.job_id.cmp(&b.result.job_id)));
        let mut disagreements = Vec::new();
        for scored in disagreeing.iter().take(self.limit) {
            disagreements.push(Disagreement {
                label: Score(scored.label.score),
                categories: scored.categories(),
                sample: self.source.sample(scored.result.clone()).await?,
            });
        }
        let disagreeing = disagreeing.len();
        Ok(Figures { basis, n: samples.len(), agreement, disagreeing, disagreements })
    }
}

impl Scored {
    /// The label's score and the judge's score.
    fn scores(&self) -> (f64, f64) {
        (self.label.score, self.verdict.score)
    }

    /// The label's category and the judge's category, if both name one.
    fn categories(&self) -> Option<[String; 2]> {
        Some([self.label.name.clone()?, self.verdict.name.clone()?])
    }
}
