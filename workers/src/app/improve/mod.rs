//! Drafts a version of a rubric from the samples on which its judge and the reviewers disagree, and
//! measures the draft on labels that it has not seen.

mod held_out;
pub(super) mod lessons;
mod report;
mod wording;

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use juror_analysis::Basis;
use juror_base::model::{Error, JobState, Origin, Result, ResultView, counted, quotes::RubricText};
use juror_core::{Evaluator, Job, JobResult, Rubric, RubricRef, Usd};
use juror_engine::{
    catalog::{Catalog, Version},
    run::{Run, Scoring},
};
use juror_files::write_text;

pub use self::report::Improved;
use self::{
    held_out::{Measured, Split},
    lessons::Miss,
};
use super::{
    App,
    labels::{LabelledSample, labelled_samples},
    offline,
};

pub struct Request {
    pub rubric: RubricRef,
    /// The judge that writes the guidelines. The default is the rubric's strongest.
    pub writer: Option<String>,
    /// The most disagreements to write a guideline from.
    pub guidelines: usize,
    /// The most disagreements to quote in the draft.
    pub examples: usize,
    pub max_usd: Option<Usd>,
    /// A file to write the draft to, as well as to the store.
    pub output: Option<PathBuf>,
}

/// A run that is used for several lists of jobs, with what they have cost so far.
struct Asker {
    run: Run,
    /// When the samples were last known not to be forgotten.
    checked_at: Timestamp,
    /// Whether a version quotes samples as its examples, which then go out with each of its calls.
    quotes_examples: bool,
    spent_usd: Usd,
}

pub async fn run(app: &App, request: Request) -> Result<Improved> {
    // Find the base version, and split its labelled samples into those to learn from and the rest.
    let began_at = Timestamp::now();
    let store = app.known_store().await?;
    let name = &request.rubric.name;
    let unknown = || {
        let reference = &request.rubric;
        Error::not_found(format!("the store has no `{reference}`; `juror rubric list` shows them"))
    };
    let stored = store.rubrics.find(&request.rubric).await?.ok_or_else(unknown)?;
    if !stored.rubric.evaluators().eq([Evaluator::LlmJudge]) {
        return Err(Error::invalid(format!(
            "only a rubric whose one evaluator is `llm-judge` has wording to improve, and `{name}` has others"
        )));
    }
    let source = stored.source;
    let base = Arc::new(Version { number: stored.version, rubric: stored.rubric });
    let mut samples = labelled_samples(app, &base.rubric).await?;
    samples.retain(|sample| base.rubric.counts_verdict_on(&sample.job));
    let Split { seen, basis, mut held_out, mut chosen } = Split::of(&samples, name)?;

    let writer = lessons::writer(&base.rubric, request.writer.as_deref())?;
    let rubrics = [&*base.rubric, &writer];
    let origin = Origin::Test { afresh: None };
    let run = offline::start_run(app, Catalog::empty(), &rubrics, origin, request.max_usd).await?;
    offline::apply_retention(app, &run).await?;
    let mut asker =
        Asker { run, checked_at: began_at, quotes_examples: false, spent_usd: Usd::ZERO };

    // Find the samples that the base gets wrong.
    let verdicts = asker.ask(&base, jobs(&seen)).await?;
    let mut misses = Miss::all(&seen, verdicts, &base.rubric, &app.config.redactor);
    if misses.is_empty() {
        return Err(Error::conflict(format!(
            "{name}@{} agrees with all {} that a draft may learn from; label more, in the queue of the worst scores too",
            base.number,
            counted(seen.len() as u64, "label"),
        )));
    }

    // Have a guideline written for each of the most telling misses, and add those to the wording.
    let writer = Arc::new(Version { number: base.number, rubric: writer.into() });
    let questions = misses.iter().take(request.guidelines).map(|it| it.question(&base.rubric));
    let written = asker.ask(&writer, questions.collect()).await?;
    let base_text = RubricText::new(&base.rubric.to_json(), &source);
    let guidelines = lessons::guidelines(written, &misses, &samples, &base_text, app);
    // A `forget` waits for `known`, so it either is seen here, or finds the draft and names it.
    asker.checked_at = Timestamp::now();
    let known = store.forgettings.known();
    for samples in [&mut held_out, &mut chosen] {
        samples.retain(|sample| !known.covers(&(&sample.job).into(), began_at));
    }
    let disagreements = misses.len();
    misses.retain(|miss| !known.covers(&miss.keys, began_at));
    let examples = &misses[..misses.len().min(request.examples)];
    asker.quotes_examples = !examples.is_empty();
    let (rubric, text) = wording::draft(&base.rubric, &source, &guidelines, examples)?;

    // Keep the draft before measuring it, so that a run that stops from here on does not lose it.
    let number = store.rubrics.keep_draft(&rubric, &text).await?;
    drop(known);
    request.output.iter().try_for_each(|path| write_text(path, &text))?;
    if !examples.is_empty() {
        app.note(format_args!(
            "{name}@{number} quotes {}. They are redacted, by patterns that miss names, and \
             `juror forget` cannot reach them there. Read it before you use it.",
            counted(examples.len() as u64, "labelled sample"),
        ));
    }

    // Score the held-out samples with both versions.
    let draft = Arc::new(Version { number, rubric: rubric.into() });
    let unmeasured = |error: Error| error.context(format_args!("{name}@{number} is not measured"));
    let measured = asker.measure(&base, &draft, &held_out, basis).await.map_err(unmeasured)?;
    let chosen = match chosen.is_empty() {
        true => None,
        false => {
            Some(asker.measure(&base, &draft, &chosen, Basis::Chosen).await.map_err(unmeasured)?)
        }
    };
    Ok(Improved {
        name: name.clone(),
        base: base.number,
        version: number,
        digest: draft.rubric.digest().to_owned(),
        live: store.rubrics.rollout(name).await?.is_some_and(|rollout| rollout.live == number),
        learnt_from: seen.len(),
        disagreements,
        guidelines,
        examples: examples.iter().map(|miss| miss.keys.job_id.clone()).collect(),
        measured,
        chosen,
        spent_usd: asker.spent_usd,
    })
}

fn jobs(samples: &[&LabelledSample]) -> Vec<Job> {
    samples.iter().map(|sample| sample.job.clone()).collect()
}

/// Whether the result agrees with the sample's label, or `None` if the result has no score.
fn agrees(sample: &LabelledSample, result: &JobResult, rubric: &Rubric) -> Option<bool> {
    let score = ResultView::from(result).verdict()?;
    Some(sample.grade.agrees_with(score, result.label.as_deref(), rubric))
}

impl Asker {
    async fn measure(
        &mut self,
        base: &Arc<Version>,
        draft: &Arc<Version>,
        samples: &[&LabelledSample],
        basis: Basis,
    ) -> Result<Measured> {
        let before = self.ask(base, jobs(samples)).await?;
        let after = self.ask(draft, jobs(samples)).await?;
        Ok(Measured::of(samples, basis, &before, &after, &base.rubric))
    }

    /// Returns a result for each job, in order. It fails if the run stops, as when a budget runs
    /// out.
    async fn ask(&mut self, version: &Arc<Version>, jobs: Vec<Job>) -> Result<Vec<JobResult>> {
        let state = || match self.quotes_examples {
            true => JobState::quoting_samples(self.checked_at),
            false => JobState::of_stored_sample(self.checked_at),
        };
        let work = Scoring::each(jobs, version, state);
        let (results, summary) = self.run.collect(work).await;
        self.spent_usd += summary.spent;
        match summary.why_incomplete() {
            None => Ok(results),
            Some(why) => Err(Error::unavailable(format!(
                "stopped after {}: {why}. Run it again to go on; no verdict is paid for twice",
                self.spent_usd
            ))),
        }
    }
}
