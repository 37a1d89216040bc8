//! Finds the score that goes with each label, from one wording and one judge model.

use std::collections::{BTreeMap, HashSet};

use juror_core::{RubricId, RubricRef, Scale, Status};
use serde::Serialize;

use crate::{
    evidence::{Evidence, Seen},
    exit::bad_input,
    labels::Labels,
};

pub(super) struct Matched {
    pub(super) rubric: RubricId,
    pub(super) model: Option<String>,
    pub(super) scale: Scale,
    /// Label, score and result.
    pub(super) samples: Vec<(f64, f64, Seen)>,
    pub(super) left_out: LeftOut,
    pub(super) warnings: Vec<String>,
}

/// Labels that are not counted.
#[derive(Default, Serialize)]
pub(super) struct LeftOut {
    pub(super) errors: u64,
    pub(super) skipped: u64,
    /// No result has their id.
    pub(super) unmatched: u64,
    /// Different samples have their id.
    pub(super) ambiguous: u64,
    pub(super) blank: u64,
}

/// With `digest`, only that wording counts.
pub(super) async fn find(
    evidence: &Evidence,
    reference: &RubricRef,
    digest: Option<&str>,
    variant: Option<&str>,
    labels: &Labels,
) -> anyhow::Result<Matched> {
    let mut by_job = BTreeMap::<String, Vec<Seen>>::new();
    let keep = |seen: Seen| {
        // A shadow result is all that a candidate may have, so naming its version asks for those.
        if labels.by_job.contains_key(&seen.job_id)
            && (seen.counts() || (reference.version.is_some() && seen.status != Status::Skipped))
            && variant.is_none_or(|variant| seen.variant.as_deref() == Some(variant))
            && digest.is_none_or(|digest| seen.rubric.digest.as_deref() == Some(digest))
        {
            by_job.entry(seen.job_id.clone()).or_default().push(seen);
        }
        Ok(())
    };
    evidence.each(Some(reference), keep).await?;
    let mut warnings = Vec::new();
    let (rubric, model) = choose(evidence, reference, by_job.values().flatten(), &mut warnings)?;
    let scale = evidence.meaning(&rubric).map_err(bad_input)?.scale;

    let unmatched = (labels.by_job.len() - by_job.len()) as u64;
    let (mut samples, mut left_out) =
        (Vec::new(), LeftOut { unmatched, blank: labels.blank, ..LeftOut::default() });
    for (job_id, mut results) in by_job {
        results.retain(|seen| {
            (seen.rubric == rubric || seen.rubric.version.is_none())
                && (seen.model == model
                    || seen.score().is_none()
                    || goes_with(evidence, seen, &model))
        });
        let scored: HashSet<_> =
            results.iter().filter(|seen| seen.score().is_some()).map(Seen::sample_key).collect();
        let has = |status| results.iter().any(|seen| seen.status == status);
        *match scored.len() {
            0 if has(Status::Error) => &mut left_out.errors,
            0 if has(Status::Skipped) => &mut left_out.skipped,
            0 => &mut left_out.unmatched,
            1 => {
                let first = results.into_iter().find_map(|seen| Some((seen.score()?, seen)));
                samples.extend(first.map(|(score, seen)| (labels.by_job[&job_id], score, seen)));
                continue;
            }
            _ => &mut left_out.ambiguous,
        } += 1;
    }
    if samples.is_empty() {
        return Err(bad_input("each labelled id belongs to several samples; choose one --variant"));
    }
    Ok(Matched { rubric, model, scale, samples, left_out, warnings })
}

/// A score that needed no call to a model is the same whichever model that is.
fn goes_with(evidence: &Evidence, seen: &Seen, model: &Option<String>) -> bool {
    evidence.lacks_a_model(seen) && model.as_deref().is_some_and(|model| seen.could_be_by(model))
}

type Stratum = (RubricId, Option<String>);

/// The only one with scores, or else the newer of the live version and the file's.
fn choose<'a>(
    evidence: &Evidence,
    reference: &RubricRef,
    results: impl Iterator<Item = &'a Seen>,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Stratum> {
    let mut strata = Vec::<Stratum>::new();
    let scored = results.filter(|seen| seen.score().is_some());
    let (lacking, whole): (Vec<_>, Vec<_>) = scored.partition(|seen| evidence.lacks_a_model(seen));
    // One that lacks a model makes a stratum only for a wording that has no other.
    let first_lacking = whole.len();
    for (at, seen) in whole.into_iter().chain(lacking).enumerate() {
        let holds_it = |(rubric, model): &Stratum| {
            *rubric == seen.rubric && (*model == seen.model || at >= first_lacking)
        };
        if !strata.iter().any(holds_it) {
            strata.push((seen.rubric.clone(), seen.model.clone()));
        }
    }
    let name = |(rubric, model): &Stratum| {
        format!("{rubric} by {}", model.as_deref().unwrap_or("no model"))
    };
    let all = strata.iter().map(name).collect::<Vec<_>>().join(", ");
    let current: Vec<_> = evidence.current_digests(&reference.name).map(Some).collect();
    let in_use = strata
        .iter()
        .map(|stratum| &stratum.0)
        .filter(|it| current.contains(&it.digest.as_deref()));
    if let Some(newest) = in_use.max_by_key(|it| it.version).filter(|_| strata.len() > 1).cloned() {
        strata.retain(|stratum| stratum.0 == newest);
        warnings.push(format!(
            "There are scores from {all}. Only {newest} counts here; NAME@N chooses another."
        ));
    }
    match <[_; 1]>::try_from(strata) {
        Ok([only]) => Ok(only),
        Err(none) if none.is_empty() => Err(bad_input(format!(
            "no labelled id is the `job_id` of a result that `{reference}` scored; score the labelled samples first"
        ))),
        Err(_) => Err(bad_input(format!(
            "there are scores from {all}; choose with --rubric NAME@N and --model"
        ))),
    }
}
