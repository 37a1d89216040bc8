//! Decides whether a judge passes `juror calibrate --min-kappa`.

use juror_base::model::{Grade, counted};
use juror_core::{
    Rubric,
    stats::{KAPPA_MARGIN, KappaGate, LabelledVerdict},
};
use serde::Serialize;

use super::labelled::LabelledSet;
use crate::{
    labels::{self, Basis},
    report::{figure, percent},
};

/// The outcome of `--min-kappa`. Without that flag, every field is `None`.
#[derive(Default, Serialize)]
pub struct Gate {
    min_kappa: Option<f64>,
    pub passed: Option<bool>,
    /// The lower confidence bound of kappa. It takes each sample that lacks a score or a label as
    /// misjudged, and allows for the chance in a random draw.
    #[serde(skip_serializing_if = "Option::is_none")]
    kappa_lower_bound: Option<f64>,
    /// About how many more random labels would settle whether the judge passes.
    #[serde(skip_serializing_if = "Option::is_none")]
    labels_needed: Option<u64>,
    /// A sentence that says why the judge passed or failed.
    #[serde(rename = "gate", skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
}

pub(super) struct GateRequest<'a> {
    /// The kappa that the judge must reach.
    pub(super) least: f64,
    pub(super) basis: Basis,
    /// The measured kappa, or `None` if these samples leave it undefined.
    pub(super) kappa: Option<f64>,
    /// Whether `kappa` is quadratically weighted, as it is for a continuous scale.
    pub(super) is_quadratic: bool,
    /// The rubric, if labels and verdicts are compared as its categories.
    pub(super) categories_of: Option<&'a Rubric>,
    /// The share of the traffic from times with no labels, if it is too large to overlook.
    pub(super) unlabelled_share: Option<f64>,
}

impl Gate {
    pub(super) fn of(group: &LabelledSet, request: GateRequest<'_>) -> Self {
        let GateRequest { least, basis, kappa, is_quadratic, categories_of, unlabelled_share } =
            request;
        let name = if is_quadratic { "quadratic kappa" } else { "kappa" };
        let failed = |reason: String| Self {
            min_kappa: Some(least),
            passed: Some(false),
            reason: Some(format!("Failed: {reason}")),
            ..Self::default()
        };
        // Each of these fails the judge whatever the confidence bound would be.
        if basis == Basis::Chosen {
            return failed(
                "the gate needs labels on samples that were drawn at random. Label some in the random queue, or import them with --random. To gate on a fixed set of samples, pass it with --labels."
                    .to_owned(),
            );
        }
        if kappa.is_none_or(|kappa| kappa < least - 1e-12) {
            return failed(format!("{name} does not reach {least}."));
        }
        if let Some(share) = unlabelled_share {
            return failed(format!(
                "{name} reaches {least} in the labelled time, but {} of the traffic is from times with no labels.",
                percent(share)
            ));
        }

        // Kappa itself is high enough. Its lower bound must be too, so collect every sample of the
        // draw, including those that lack a score or a label.
        let value = |grade: &Grade| {
            categories_of
                .and_then(|rubric| labels::category_of(grade, rubric))
                .unwrap_or(grade.score)
        };
        let scored = group.scored.iter().map(|sample| LabelledVerdict {
            label: Some(value(&sample.label)),
            verdict: Some(value(&sample.verdict)),
            draw: basis.draw_of(sample.draw),
        });
        let unscored = group.unscored.iter().map(|sample| LabelledVerdict {
            label: Some(value(&sample.label)),
            verdict: None,
            draw: basis.draw_of(sample.draw),
        });
        let skipped = group.skipped.iter().map(|sample| LabelledVerdict {
            label: None,
            verdict: sample.verdict.as_ref().map(value),
            draw: sample.draw,
        });
        let gate = KappaGate { least, is_quadratic, is_of_traffic: basis == Basis::Random };
        let finding = gate.check(&Vec::from_iter(scored.chain(unscored).chain(skipped)));

        let bound = figure(finding.lower_bound);
        let mut reason = match finding.passed {
            true => format!("Passed: {name} is at least {least}, and its lower bound is {bound}."),
            false => format!(
                "Failed: {name} reaches {least}, but its lower bound of {bound} is more than {KAPPA_MARGIN} below that."
            ),
        };
        if !group.unscored.is_empty() {
            let unscored = counted(group.unscored.len() as u64, "labelled sample");
            reason += &format!(" The bound takes {unscored} with no score as misjudged.");
        }
        if !group.skipped.is_empty() {
            let skipped = counted(group.skipped.len() as u64, "sample");
            reason += &format!(" The bound takes {skipped} that reviewers skipped as misjudged.");
        }
        if let Some(more) = finding.labels_needed {
            reason += &format!(" About {more} more random labels would settle it.");
        }
        Self {
            min_kappa: Some(least),
            passed: Some(finding.passed),
            kappa_lower_bound: finding.lower_bound,
            labels_needed: finding.labels_needed,
            reason: Some(reason),
        }
    }
}
