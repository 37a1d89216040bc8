//! Matches each label with the judge's score for the same sample. All the scores come from one
//! rubric version and one scorer, since scores from different ones do not compare.

use std::collections::{BTreeMap, HashMap, HashSet};

use juror_base::model::{Error, Grade, Result, ResultView, Scorer};
use juror_core::{Lane, RubricId, RubricRef, Scale, Status, stats::Draw};
use serde::Serialize;

use super::skips::{Drawn, Skipped};
use crate::{CalibrateRequest, ResultSource};

/// The labelled samples with their scores, and the rubric version and model that gave those.
pub(super) struct Matched {
    pub(super) rubric: RubricId,
    pub(super) model: Option<String>,
    pub(super) scale: Scale,
    /// The samples that were drawn at random to be labelled.
    pub(super) random: LabelledSet,
    /// The samples that someone chose, or that came in a file which does not say how.
    pub(super) others: LabelledSet,
    pub(super) left_out: LeftOut,
    pub(super) warnings: Vec<String>,
}

/// Labelled samples that were all selected in the same way.
#[derive(Default)]
pub(super) struct LabelledSet {
    pub(super) scored: Vec<Scored>,
    pub(super) unscored: Vec<Unscored>,
    /// The samples that reviewers skipped. Only a random draw records skips.
    pub(super) skipped: Vec<Skipped>,
}

/// A labelled sample with a score that counts.
pub(super) struct Scored {
    pub(super) label: Grade,
    pub(super) verdict: Grade,
    pub(super) draw: Draw,
    pub(super) result: ResultView,
}

/// A labelled sample whose job failed or was skipped, or was scored on evidence that Juror cut.
pub(super) struct Unscored {
    pub(super) label: Grade,
    pub(super) draw: Draw,
}

/// How many labels enter no figure, by reason.
#[derive(Default, Serialize)]
pub(super) struct LeftOut {
    /// The sample's job ended in an error.
    pub(super) errors: u64,
    /// The sample's job was skipped.
    pub(super) skipped: u64,
    /// Juror cut evidence that the rubric reads.
    pub(super) cut: u64,
    /// The user got no reply, so no judge was asked.
    pub(super) no_reply: u64,
    /// Another snapshot of the model scored the sample, or the same model under other settings.
    pub(super) of_another_scorer: u64,
    /// The label is a random one on a file's sample, and live traffic has random labels too.
    pub(super) of_files: u64,
    /// No result has the label's id.
    pub(super) unmatched: u64,
    /// Several different samples have the label's id.
    pub(super) ambiguous: u64,
    /// The row of the label file has no label.
    pub(super) blank: u64,
    /// The sample's reviewers are evenly split.
    pub(super) disputed: u64,
    /// The label was given under a version of the rubric that had another scale.
    pub(super) on_another_scale: u64,
}

/// Finds the score for each of the request's labels. With `digest`, only results of the rubric
/// version with that digest are used.
pub(super) async fn find(
    source: &ResultSource,
    reference: &RubricRef,
    digest: Option<&str>,
    request: &CalibrateRequest,
) -> Result<Matched> {
    // Collect the results of every labelled sample.
    let labels = &request.labels;
    let variant = request.variant.as_deref();
    let mut by_job = BTreeMap::<_, (&Grade, Vec<ResultView>)>::new();
    // The position of each scorer's latest result, which shows who has scored most recently.
    let mut latest = HashMap::<Scorer, usize>::new();
    let mut position = 0;
    let mut drawn = Drawn::default();
    let keep = |result: ResultView| {
        if variant.is_some_and(|variant| result.variant.as_deref() != Some(variant)) {
            return Ok(());
        }
        if result.counts() || result.verdict().is_some() {
            drawn.note(labels, &result);
        }
        // Shadow results are used if the request names a version, since a candidate may have no
        // others.
        if let Some((key, label)) =
            labels.of(&result.job_id, result.variant.as_deref(), result.sample_key())
            && (result.counts()
                || (reference.version.is_some() && result.status != Status::Skipped))
            && (reference.version.is_none() || result.rubric.version == reference.version)
            && digest.is_none_or(|digest| result.rubric.digest.as_deref() == Some(digest))
        {
            position += 1;
            latest.insert(result.scorer(), position);
            by_job.entry(key).or_insert((label, Vec::new())).1.push(result);
        }
        Ok(())
    };
    // With skips, all versions are read: a skipped sample may have a result only under another.
    let version = reference.version.filter(|_| !labels.has_skips());
    let to_read = RubricRef { name: reference.name.clone(), version };
    source.each(Some(&to_read), keep).await?;

    // Settle on one rubric version, one model and, of that model's scorers, the most recent.
    if request.takes_main_model {
        let mut counts = BTreeMap::<_, usize>::new();
        for result in by_job.values().flat_map(|(_, results)| results) {
            *counts.entry(result.model.clone()).or_default() += 1;
        }
        let main = counts.into_iter().max_by_key(|(_, count)| *count).and_then(|(model, _)| model);
        for (_, results) in by_job.values_mut() {
            results.retain(|result| result.model == main || result.model.is_none());
        }
    }
    let all_results = || by_job.values().flat_map(|(_, results)| results);
    let mut warnings = Vec::new();
    let Stratum { rubric, model } = choose(source, reference, all_results(), &mut warnings)?;
    let scale = source.meaning(&rubric).map_err(Error::invalid)?.scale;

    let is_judged_by_model = |result: &&ResultView| {
        result.rubric == rubric && result.model == model && names_its_scorer(source, result)
    };
    let judged = all_results().filter(is_judged_by_model);
    let scorer = judged.map(ResultView::scorer).max_by_key(|scorer| latest.get(scorer).copied());
    let only_in_files = samples_only_in_files(source, reference, request).await?;

    // Put each label with its score, or count the reason why it is left out.
    let mut random = LabelledSet::default();
    let mut others = LabelledSet::default();
    let mut left_out = LeftOut {
        unmatched: (labels.count() - by_job.len()) as u64,
        blank: labels.blank,
        disputed: labels.disputed,
        on_another_scale: labels.on_another_scale,
        ..LeftOut::default()
    };
    for (key, (label, mut results)) in by_job {
        results.retain(|result| {
            (result.rubric == rubric || result.rubric.version.is_none())
                && (result.model == model
                    || result.verdict().is_none()
                    || fits_model(source, result, &model))
        });
        let of_any_scorer = results.len();
        results.retain(|it| !names_its_scorer(source, it) || Some(it.scorer()) == scorer);
        let scored = results.iter().filter(|result| result.verdict().is_some());
        let scored_samples: HashSet<_> = scored.map(ResultView::sample_key).collect();

        // The most informative result stands for the sample: a score, or else an error, or a skip.
        let has_other_scorers = results.len() < of_any_scorer;
        let rank = |it: &ResultView| (it.verdict().is_none(), it.status != Status::Error);
        let Some(result) = results.into_iter().min_by_key(rank) else {
            match has_other_scorers {
                true => left_out.of_another_scorer += 1,
                false => left_out.unmatched += 1,
            }
            continue;
        };
        let label = label.clone();
        let group = if labels.is_random(key) { &mut random } else { &mut others };
        if scored_samples.len() > 1 {
            left_out.ambiguous += 1;
        } else if result.is_no_reply() {
            left_out.no_reply += 1;
        } else if only_in_files.contains(&result.sample_key()) {
            left_out.of_files += 1;
        } else if let Some(score) = result.counted_verdict() {
            let verdict = Grade { score, name: result.label.clone() };
            group.scored.push(Scored { label, verdict, draw: labels.draw_of(&result), result });
        } else {
            match result.status {
                Status::Scored => left_out.cut += 1,
                Status::Error => left_out.errors += 1,
                Status::Skipped => left_out.skipped += 1,
            }
            group.unscored.push(Unscored { label, draw: labels.draw_of(&result) });
        }
    }
    if random.scored.is_empty() && others.scored.is_empty() {
        return Err(Error::invalid(match left_out.ambiguous {
            0 => {
                "no labelled sample has a judge's score on whole evidence; label others, or raise the rule's `max_evidence_bytes`"
            }
            _ => "each labelled id belongs to several samples; choose one --variant",
        }));
    }
    random.skipped = drawn.skips_beside(&random.scored, labels);
    Ok(Matched { rubric, model, scale, random, others, left_out, warnings })
}

/// Whether the result is a score for which all of the rubric's judges were asked. Only such a
/// result names its scorer in full.
fn names_its_scorer(source: &ResultSource, result: &ResultView) -> bool {
    result.verdict().is_some() && !result.is_no_reply() && !source.lacks_a_model(result)
}

/// Finds the randomly labelled samples that came only in files, which must not be pooled with live
/// traffic. The set is empty unless other such samples came as live traffic.
///
/// Every version is read, since an older backfill of live traffic looks like a file.
async fn samples_only_in_files(
    source: &ResultSource,
    reference: &RubricRef,
    request: &CalibrateRequest,
) -> Result<HashSet<u64>> {
    let labels = &request.labels;
    let mut in_files = HashSet::new();
    let mut in_traffic = HashSet::new();
    let note_lane = |result: ResultView| {
        let sample = result.sample_key();
        let label = labels.of(&result.job_id, result.variant.as_deref(), sample);
        if label.is_some_and(|(key, _)| labels.is_random(key)) {
            in_traffic.extend((result.traffic_lane() == Some(Lane::Live)).then_some(sample));
            in_files.extend((result.traffic_lane() == Some(Lane::Offline)).then_some(sample));
        }
        Ok(())
    };
    if labels.has_random() && source.store_to_read().is_some() {
        let all_versions = RubricRef { name: reference.name.clone(), version: None };
        source.each(Some(&all_versions), note_lane).await?;
    }
    in_files.retain(|sample| !in_traffic.is_empty() && !in_traffic.contains(sample));
    Ok(in_files)
}

/// Whether the result did not ask all of its judges, and would have been the same under `model`.
fn fits_model(source: &ResultSource, result: &ResultView, model: &Option<String>) -> bool {
    source.lacks_a_model(result) && model.as_deref().is_some_and(|model| result.could_be_by(model))
}

/// A rubric version and a model. Scores from different strata are never pooled.
struct Stratum {
    rubric: RubricId,
    model: Option<String>,
}

/// Chooses the stratum to calibrate. If several have scores, it takes the live version or the one
/// in the rubric's file, whichever is newer, and warns. If that leaves a choice, the user must make
/// it.
fn choose<'a>(
    source: &ResultSource,
    reference: &RubricRef,
    results: impl Iterator<Item = &'a ResultView>,
    warnings: &mut Vec<String>,
) -> Result<Stratum> {
    let mut strata = Vec::<Stratum>::new();
    let scored = results.filter(|result| result.verdict().is_some());
    let (lacking, complete): (Vec<_>, Vec<_>) =
        scored.partition(|result| source.lacks_a_model(result));
    // A result that lacks a model starts a stratum only if its rubric version has none yet.
    let first_lacking = complete.len();
    for (at, result) in complete.into_iter().chain(lacking).enumerate() {
        let covers_result = |Stratum { rubric, model }: &Stratum| {
            *rubric == result.rubric && (*model == result.model || at >= first_lacking)
        };
        if !strata.iter().any(covers_result) {
            strata.push(Stratum { rubric: result.rubric.clone(), model: result.model.clone() });
        }
    }
    let name = |Stratum { rubric, model }: &Stratum| {
        format!("{rubric} by {}", model.as_deref().unwrap_or("no model"))
    };
    let all = strata.iter().map(name).collect::<Vec<_>>().join(", ");
    let current: Vec<_> = source.current_digests(&reference.name).map(Some).collect();
    let in_use = strata
        .iter()
        .map(|stratum| &stratum.rubric)
        .filter(|rubric| current.contains(&rubric.digest.as_deref()));
    if let Some(newest) = in_use.max_by_key(|it| it.version).filter(|_| strata.len() > 1).cloned() {
        strata.retain(|stratum| stratum.rubric == newest);
        warnings.push(format!(
            "There are scores from {all}. Only {newest} counts here; NAME@N chooses another."
        ));
    }
    match <[_; 1]>::try_from(strata) {
        Ok([only]) => Ok(only),
        Err(none) if none.is_empty() => Err(Error::invalid(format!(
            "no labelled id is the `job_id` of a result that `{reference}` scored; score the labelled samples first, as --rescore does"
        ))),
        Err(_) => Err(Error::invalid(format!(
            "there are scores from {all}; choose with --rubric NAME@N and --model"
        ))),
    }
}
