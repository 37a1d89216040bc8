//! Reads labelled samples with their text, for the commands that ask a judge about them.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, stream};
use juror_analysis::{Labels, ResultSource};
use juror_base::model::{Grade, JobState, Label, Priority, Result, ResultView, counted};
use juror_core::{Job, JobIds, JobResult, Lane, Rubric, RubricRef, Usd};
use juror_engine::{
    catalog::Catalog,
    run::{Run, Scoring},
};
use juror_store::{KeptSample, Store};

use super::finding::{self, Wanted};
use crate::app::{
    App,
    rescoring::{self, Rescored},
};

pub struct LabelledSample {
    /// The sample as a job, which names the rubric and no version.
    pub job: Job,
    /// The grade that the sample's reviewers agree on.
    pub grade: Grade,
    /// Each reviewer's own label, with its note. It is empty if the labels came from a file.
    pub labels: Vec<Label>,
    /// One of the sample's results, which may be another rubric's.
    pub result: JobResult,
    /// The sample's key, which is the same in every lane and version.
    pub key: u64,
}

impl LabelledSample {
    /// The draw by which the sample's random label stands for the traffic.
    pub fn draw(&self) -> juror_core::stats::Draw {
        let weight = self.labels.iter().find_map(|label| label.weight);
        ResultView::from(&self.result).draw().times(weight.unwrap_or(1.0))
    }
}

/// Reads a rubric's labelled samples, with their grades on this version's scale. They are in the
/// order of their hashes, which is fixed and as good as random. A sample is left out if its
/// reviewers are evenly split, or if its text is not kept.
pub async fn labelled_samples(app: &App, rubric: &Rubric) -> Result<Vec<LabelledSample>> {
    let Some(store) = app.existing_store().await? else { return Ok(Vec::new()) };
    let stored = store.labels.all(Some(rubric.name())).await?;
    let labels = Labels::of_store(&stored, rubric);
    let mut samples = samples_of(store, &labels, rubric).await?;
    note_those_without_text(app, &labels, samples.len());
    let mut by_sample = HashMap::<_, Vec<_>>::new();
    stored.into_iter().for_each(|label| by_sample.entry(label.sample).or_default().push(label));
    for sample in &mut samples {
        sample.labels = by_sample.remove(&sample.key).unwrap_or_default();
    }
    Ok(samples)
}

fn note_those_without_text(app: &App, labels: &Labels, with_text: usize) {
    let without_text = labels.count().saturating_sub(with_text);
    if without_text > 0 {
        app.note(format_args!(
            "{} passed over: the store has no sample, as after `retention_days`.",
            counted(without_text as u64, "label")
        ));
    }
}

/// Reads the samples of `labels`: from the copies that stored labels keep, or else from the
/// results.
async fn samples_of(
    store: &Store,
    labels: &Labels,
    rubric: &Rubric,
) -> Result<Vec<LabelledSample>> {
    let kept = if labels.are_stored() {
        store.labels.samples(rubric.name(), true).await?
    } else {
        let wanted = labels.keys().map(|(job_id, variant, _)| Wanted {
            job_id: job_id.clone(),
            rubric: rubric.name().to_owned(),
            variant: variant.clone(),
            result_id: None,
        });
        let mut kept = Vec::new();
        for found in finding::find(store, &wanted.collect::<Vec<_>>()).await?.into_iter().flatten()
        {
            kept.extend(store.labels.sample_at(&found.source).await?);
        }
        kept
    };
    let sample = |KeptSample { result, job, .. }| {
        let result: JobResult = serde_json::from_str(&result).ok()?;
        let key = ResultView::from(&result).sample_key();
        let (_, grade) = labels.of(&result.job_id, result.variant.as_deref(), key)?;
        let mut job = Job::decode(job?.as_bytes(), &mut JobIds::default()).ok()?;
        job.set_rubric(rubric.name());
        Some(LabelledSample { job, grade: grade.clone(), labels: Vec::new(), result, key })
    };
    Ok(kept.into_iter().filter_map(sample).collect())
}

/// Scores the labelled samples that the version has not scored. The results go to the shadow lane,
/// since samples that people chose must not move a mean of the traffic. Returns the version, with
/// its number, and what was scored.
pub(in crate::app) async fn rescore(
    app: &App,
    choice: &str,
    labels: &Labels,
    max_usd: Option<Usd>,
) -> Result<(RubricRef, Rescored)> {
    let store = app.known_store().await?;
    let (catalog, reference) = Catalog::of_files(&app.config.rubrics, Some(choice))?;
    let catalog = catalog.with_store(Some(store));
    let reference = reference.expect("a choice gives a reference");
    let version = catalog.resolve(&reference).await?;
    let rubric = &version.rubric;
    let reference = RubricRef { version: Some(version.number), ..reference };

    // Leave out the samples that have a score already. A fallback judge's score does not count.
    let mut samples = samples_of(store, labels, rubric).await?;
    let mut seen = HashSet::new();
    note_those_without_text(app, labels, samples.len());
    let note = |result: ResultView| {
        seen.extend(result.verdict().filter(|_| !result.fallback).map(|_| result.sample_key()));
        Ok(())
    };
    ResultSource::of(store).await?.labelled(labels).each(Some(&reference), note).await?;
    samples.retain(|sample| !seen.contains(&sample.key));

    // Say what the rest may cost, and score them.
    let judges = app.judges().await?;
    let mut rescored = Rescored { samples: samples.len() as u64, ..Rescored::default() };
    for sample in &samples {
        rescored.worst_case_usd += Run::estimate(&judges, rubric, &sample.job)?;
    }
    let count = counted(rescored.samples, "sample");
    let most = rescored.worst_case_usd;
    app.note(format_args!(
        "{count} to score with {reference}, for at most {most} with one attempt each."
    ));
    if !samples.is_empty() {
        let run = rescoring::start_run(app, catalog, &[rubric], Priority::Low, max_usd).await?;
        let work = stream::iter(samples).map(|LabelledSample { job, result, .. }| {
            let state = JobState { replaces_in: Some(Lane::Shadow), ..JobState::again(&result) };
            Ok(Scoring { version: Some(version.clone()), state, ..Scoring::of(job) })
        });
        let work = work.boxed();
        rescored.score(&run, work).await;
    }
    Ok((reference, rescored))
}
