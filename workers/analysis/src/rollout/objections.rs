//! Lists the objections to promoting a candidate version. Each blocks a promotion without
//! `--force`.

use juror_base::model::counted;
use juror_core::{MissedFailures, MissedFailuresFinding, stats::Difference};
use serde::Serialize;

use super::{Study, constant::ConstantCandidate};
use crate::report::{p_value, percent, signed};

/// The kind of the objection that `--accept-shift` withdraws.
pub(super) const SHIFT: &str = "shift";

#[derive(Serialize)]
pub(super) struct Objection {
    /// A stable name for programs to match on.
    pub(super) kind: &'static str,
    pub(super) message: String,
}

/// What the objections need to know beyond the figures that a [`Study`] shows.
pub(super) struct Evidence {
    pub(super) min_pairs: usize,
    /// The number of pairs, with all the turns of one session counted as one.
    pub(super) independent_pairs: usize,
    /// The candidate's error rate less the live version's.
    pub(super) errors: Difference,
    pub(super) constant: Option<ConstantCandidate>,
    pub(super) has_label_file: bool,
    /// The missed failures among the pairs of the lane that the figures leave out.
    pub(super) failures_apart: MissedFailures,
}

pub(super) fn of(study: &Study, evidence: &Evidence) -> Vec<Objection> {
    let mut objections = Vec::new();
    let mut object = |kind, message| objections.push(Objection { kind, message });

    let Evidence { min_pairs, independent_pairs, errors, .. } = evidence;
    let has_too_few_pairs = independent_pairs < min_pairs;
    if has_too_few_pairs {
        let sessions =
            if *independent_pairs < study.pairs { ", with each session as one" } else { "" };
        object(
            "too_few_pairs",
            format!(
                "Promotion needs {min_pairs} pairs, and there are {independent_pairs}{sessions}. A shadow or a backfill makes pairs; a canary does not."
            ),
        );
    }
    if errors.is_significant_rise() {
        let p = p_value(errors.p_value);
        object("error_rate", format!("The candidate's error rate is higher (p = {p})."));
    }
    match &study.labels {
        None if evidence.has_label_file => {
            object("labels", "No label is for a sample that both versions scored.".to_owned());
        }
        Some(labels) if labels.side_with_live() => object(
            "labels",
            format!(
                "The candidate agrees less with the labels: it fixes {} and breaks {} (p = {}).",
                labels.fixed,
                labels.broken,
                p_value(Some(labels.p_value))
            ),
        ),
        _ => {}
    }
    match &study.failures {
        Some(failures) if failures.finding == MissedFailuresFinding::Misses => {
            object("missed_failures", misses_message(failures, "the pairs"));
        }
        _ if evidence.failures_apart.finding == MissedFailuresFinding::Misses => {
            let pairs = "the pairs that are kept apart";
            object("missed_failures", misses_message(&evidence.failures_apart, pairs));
        }
        Some(failures)
            if failures.finding == MissedFailuresFinding::Unproven && !has_too_few_pairs =>
        {
            object("too_few_failures", too_few_failures_message(failures));
        }
        _ => {}
    }
    if let Some(ConstantCandidate { score, differing }) = &evidence.constant {
        object(
            "constant_score",
            format!(
                "The candidate gives about {score} to every sample, so it tells none from another. The live version gives another score to {}. If the candidate is right, label the samples on which the versions differ.",
                counted(*differing as u64, "sample")
            ),
        );
    }
    if study.shift.is_significant() {
        let by = signed(study.shift.difference);
        let p = p_value(study.shift.p_value);
        object(
            SHIFT,
            format!(
                "Scores shift by {by} (p = {p}). If the new wording intends that, pass --accept-shift."
            ),
        );
    }
    objections
}

fn misses_message(failures: &MissedFailures, pairs: &str) -> String {
    let mut message = format!(
        "The candidate misses failures that the live version catches. Among {pairs}, {} It may miss under {} of them. If the candidate is right, label the samples on which the versions differ.",
        describe_misses(failures),
        percent(failures.margin),
    );
    if failures.unscored > 0 {
        message += " `juror backfill --retry-errors` tries its errors again.";
    }
    message
}

fn too_few_failures_message(failures: &MissedFailures) -> String {
    let mut message = format!(
        "Too few failures are compared to show that the candidate misses under {} of them. Among the pairs, {}",
        percent(failures.margin),
        describe_misses(failures),
    );
    if let Some(more) = failures.pairs_needed {
        message += &format!(" About {more} more pairs would settle it.");
    }
    if failures.not_compared > 0 {
        let others = counted(failures.not_compared as u64, "other sample");
        message += &format!(" The live version has failed {others}, which a backfill would pair.");
    }
    if failures.passed + failures.unscored > failures.cleared_by_labels {
        message += " A miss does not count once a label says that the sample passes.";
    }
    message
}

/// The end of a sentence that says how many of the live version's failures the candidate misses.
pub(super) fn describe_misses(failures: &MissedFailures) -> String {
    let MissedFailures { failures, passed, unscored, cleared_by_labels, .. } = failures;
    let mut text =
        format!("the live version fails {failures}, of which the candidate passes {passed}");
    if *unscored > 0 {
        text += &format!(" and has no score for {unscored}");
    }
    if *cleared_by_labels > 0 {
        text += &format!("; labels pass {cleared_by_labels} of these too");
    }
    text + "."
}
