//! Compares two variants of the application on each rubric, and recommends whether to ship the
//! candidate.

mod feedback;
mod gather;
mod report;
mod stratum;

use jiff::Timestamp;
use juror_base::model::{Error, Result, Scorer};
use juror_core::{
    Category, Lane, Role, RubricRef,
    experiment::{self, Finding, Measure, Options, Recommendation},
    stats::Overlap,
};
use serde::Serialize;

pub use self::feedback::FeedbackGoal;
use self::{feedback::FeedbackMetric, stratum::Stratum};
use crate::{ResultSource, Sample, figures::Figures, report::Report};

/// A judge that gives the same score to at least this many samples is reported as [`Unmoved`].
const UNMOVED_AFTER: u64 = 100;

pub struct CompareRequest {
    pub control: String,
    pub candidate: String,
    pub rubric: Option<RubricRef>,
    pub feedback: Vec<FeedbackGoal>,
    pub options: Options,
}

/// The report of `juror compare`.
#[derive(Serialize)]
pub struct Comparison {
    pub recommendation: Recommendation,
    reasons: Vec<String>,
    /// About how many more samples of each variant might settle an inconclusive comparison.
    more_samples_per_arm: Option<u64>,
    control: String,
    candidate: String,
    /// Whether the tests allow for the comparison being repeated as more samples come in.
    sequential: bool,
    /// How far a guardrail may fall and still hold, as a share of its scale.
    margin: f64,
    metrics: Vec<Metric>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    feedback: Vec<FeedbackMetric>,
    unmoved: Vec<Unmoved>,
    notes: Vec<String>,
}

/// The comparison under one rubric version, scorer and lane.
#[derive(Serialize)]
struct Metric {
    #[serde(skip)]
    name: String,
    rubric: Option<String>,
    version: Option<u32>,
    digest: Option<String>,
    lane: Option<Lane>,
    #[serde(flatten)]
    scorer: Scorer,
    role: Role,
    category: Category,
    /// The width of the rubric's scale.
    #[serde(skip)]
    range: f64,
    #[serde(flatten)]
    finding: Finding,
    /// Whether one variant ran after the other, so that the difference includes anything else that
    /// changed between them.
    before_and_after: bool,
    /// The start and the end of the time in which both variants had traffic, if they overlap only
    /// in part.
    #[serde(skip_serializing_if = "Option::is_none")]
    shared_time: Option<[Timestamp; 2]>,
    /// The difference that people would find, if both arms have enough random labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    corrected: Option<CorrectedDifference>,
    /// The difference that the strong judge would find, if both arms have enough audits.
    #[serde(skip_serializing_if = "Option::is_none")]
    audited: Option<CorrectedDifference>,
    control: Side,
    candidate: Side,
}

#[derive(Serialize)]
struct CorrectedDifference {
    difference: f64,
    interval: [f64; 2],
}

/// One variant's figures under one metric.
#[derive(Serialize)]
struct Side {
    #[serde(flatten)]
    figures: Figures,
    /// The samples with the lowest scores.
    lowest: Vec<Sample>,
    #[serde(skip)]
    histogram: Vec<(String, f64)>,
}

/// A rubric whose judge gave every sample the same score, and so guards nothing for its cost.
#[derive(Serialize)]
struct Unmoved {
    rubric: Option<String>,
    version: Option<u32>,
    n: u64,
    score: f64,
    spent_usd: f64,
}

pub async fn compare(source: &ResultSource, request: CompareRequest) -> Result<Comparison> {
    let CompareRequest { control, candidate, rubric, feedback, options } = request;
    if control == candidate {
        return Err(Error::invalid("--control and --candidate name the same variant"));
    }
    let (strata, notes) = Box::pin(gather::strata(
        source,
        rubric.as_ref(),
        [&control, &candidate],
        !feedback.is_empty(),
    ))
    .await?;
    let mut measures: Vec<_> = strata.iter().map(|stratum| measure(stratum, &strata)).collect();
    for goal in &feedback {
        measures.push(goal.measure(source, &strata).await?);
    }
    let mut decision = experiment::decide(&measures, options);
    let of_feedback =
        measures.split_off(strata.len()).into_iter().zip(decision.findings.split_off(strata.len()));
    let feedback =
        feedback.into_iter().zip(of_feedback).map(|(goal, it)| goal.metric(it.0, it.1)).collect();
    if strata.iter().any(|it| it.overlap == Overlap::BeforeAndAfter) {
        decision.reasons.push(
            "This is a before and after comparison: the variants did not have traffic at the same \
             time, so anything else that changed is in the difference."
                .to_owned(),
        );
    }
    let unmoved = strata.iter().filter_map(unmoved).collect();
    let mut metrics = Vec::new();
    for ((stratum, measure), finding) in strata.into_iter().zip(measures).zip(decision.findings) {
        metrics.push(Box::pin(metric(source, stratum, measure.name, finding)).await?);
    }
    Ok(Comparison {
        recommendation: decision.recommendation,
        reasons: decision.reasons,
        more_samples_per_arm: decision.more_samples,
        control,
        candidate,
        sequential: options.sequential,
        margin: options.margin,
        metrics,
        feedback,
        unmoved,
        notes,
    })
}

impl Comparison {
    pub fn to_report(&self) -> Report {
        report::of(self)
    }
}

/// Puts a stratum in the form that [`experiment::decide`] takes.
fn measure(stratum: &Stratum, all: &[Stratum]) -> Measure {
    let [control, candidate] =
        stratum.arms.each_ref().map(|arm| arm.traffic.estimate_from_labels_only(&arm.labelled));
    Measure {
        name: stratum.name(all),
        role: stratum.meaning.role,
        arms: stratum.arms.each_ref().map(|arm| arm.traffic.clone()),
        is_partial: stratum.is_partial,
        is_minor: stratum.is_minor,
        by_labels: candidate.zip(control).map(|(candidate, control)| candidate.less(&control)),
        by_audits: audited_difference(stratum),
    }
}

fn audited_difference(stratum: &Stratum) -> Option<(f64, [f64; 2])> {
    let [control, candidate] = stratum.arms.each_ref().map(|arm| arm.audited()?.figure());
    Some(candidate?.less(&control?))
}

async fn metric(
    source: &ResultSource,
    stratum: Stratum,
    name: String,
    finding: Finding,
) -> Result<Metric> {
    let control = side(source, &stratum, 0).await?;
    let candidate = side(source, &stratum, 1).await?;
    let corrected = candidate.figures.corrected.zip(control.figures.corrected);
    let corrected = corrected.map(|(candidate, control)| {
        let (difference, interval) = candidate.less(&control);
        CorrectedDifference { difference, interval }
    });
    Ok(Metric {
        name,
        audited: audited_difference(&stratum)
            .map(|(difference, interval)| CorrectedDifference { difference, interval }),
        before_and_after: stratum.overlap == Overlap::BeforeAndAfter,
        shared_time: stratum.shared_time(),
        rubric: stratum.rubric.name,
        version: stratum.rubric.version,
        digest: stratum.rubric.digest,
        lane: stratum.lane,
        scorer: stratum.scorer,
        role: stratum.meaning.role,
        category: stratum.meaning.scale.category,
        range: stratum.meaning.scale.range(),
        finding,
        corrected,
        control,
        candidate,
    })
}

async fn side(source: &ResultSource, stratum: &Stratum, arm: usize) -> Result<Side> {
    let gathered = &stratum.arms[arm];
    let lowest = stratum.lowest[arm].iter().map(|low| low.result.clone()).collect();
    Ok(Side {
        figures: gathered.figures(gathered),
        lowest: source.samples(lowest).await?,
        histogram: gathered.traffic.scores().histogram(),
    })
}

fn unmoved(stratum: &Stratum) -> Option<Unmoved> {
    let mut arms = stratum.arms.iter().map(|arm| arm.traffic.scores()).filter(|arm| arm.n() > 0);
    let score = arms.clone().next()?.mean()?;
    let n = stratum.scored();
    let is_constant = arms
        .all(|arm| arm.is_constant() && arm.mean().is_some_and(|mean| (mean - score).abs() < 1e-9));
    (stratum.meaning.judges > 0 && is_constant && n >= UNMOVED_AFTER).then(|| Unmoved {
        rubric: stratum.rubric.name.clone(),
        version: stratum.rubric.version,
        n,
        score,
        spent_usd: (stratum.spent_usd * 1e9).round() / 1e9,
    })
}
