//! Finds a cheaper way to judge a rubric, for `juror rubric tune`. It asks several judges about the
//! same samples, and stores as a draft the cheapest jury that is right often enough.

mod report;
mod samples;

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use juror_analysis::{Basis, LabelFile};
use juror_base::model::{Error, JobState, Origin, Result, counted};
use juror_core::{
    Job, Opinion, Rubric, RubricId, Score, Setting, TUNING_RISK, Tuning, TuningSample, Usage, Usd,
};
use juror_engine::{
    catalog::{Catalog, Version},
    judge,
    pipeline::Pipeline,
    run::{Done, Run, Work},
};
use juror_files::ReadOptions;
use serde::Serialize;

use self::samples::{Drawn, Sample};
use crate::app::{App, offline};

pub struct TuneRequest {
    /// `NAME`, `NAME@N` or a rubric file.
    pub rubric: String,
    /// A file of jobs to use in place of the rubric's stored samples.
    pub file: Option<PathBuf>,
    pub reading: ReadOptions,
    /// The labels to agree with. The default is the stored random labels, and if there are none,
    /// the strong judge counts as right.
    pub labels: Option<LabelFile>,
    pub ignores_stored_labels: bool,
    /// The share of samples on which a cheaper setting has to agree.
    pub target: f64,
    /// The cheap judges to try. If there are none, they are chosen from the rubric or the config.
    pub jury: Vec<String>,
    /// The judge to escalate to, in place of the rubric's.
    pub strong: Option<String>,
    /// How many samples to draw.
    pub limit: usize,
    pub max_usd: Option<Usd>,
}

/// What a tuning found.
#[derive(Serialize)]
pub struct Tuned {
    rubric: RubricId,
    /// What counted as right: `labels` or `strong_judge`.
    against: &'static str,
    /// How the labelled samples were picked, if labels counted as right.
    basis: Option<Basis>,
    target: f64,
    /// The chance that a certified agreement does not hold.
    risk: f64,
    n: usize,
    /// How many samples were left out, because the rubric gives them no verdict that counts.
    left_out: usize,
    /// About how many more samples would certify a setting that saves money.
    samples_needed: Option<u64>,
    spent_usd: Usd,
    pub chosen: Option<Setting>,
    /// The version that has the chosen setting.
    version: Option<u32>,
    #[serde(flatten)]
    tuning: Tuning,
}

pub async fn tune(app: &App, request: TuneRequest) -> Result<Tuned> {
    let store = app.store().await?;
    let (catalog, reference) = Catalog::of_files(&app.config.rubrics, Some(&request.rubric))?;
    let catalog = catalog.with_store(Some(store));
    let reference = reference.expect("a choice gives a reference");
    let found = catalog.find(&reference).await?;
    let rubric = found.rubric();
    let Contestants { strong, cheap } = judges(app, rubric, &request).await?;
    let drawn_at = Timestamp::now();
    let Drawn { samples: drawn, basis, left_out } = samples::draw(app, &request, rubric).await?;

    // Ask each judge alone, through a copy of the rubric that has it as its only juror. The strong
    // judge comes last.
    let number = catalog.resolve(&reference).await?.number;
    let alone = |judge: &String| {
        let rubric = rubric.with_one_juror(judge, *judge != strong).map_err(Error::invalid)?;
        Ok(Arc::new(Version { number, rubric: rubric.into() }))
    };
    let versions: Vec<_> = cheap.iter().chain([&strong]).map(alone).collect::<Result<_>>()?;
    let rubrics = Vec::from_iter(versions.iter().map(|version| &*version.rubric));
    let run = offline::start_run(app, catalog, &rubrics, Origin::Tuning, request.max_usd).await?;
    offline::apply_retention(app, &run).await?;
    let count = counted(drawn.len() as u64, "sample");
    app.note(format_args!("Asking {} and {strong} about {count}.", cheap.join(", ")));
    let (opinions, spent_usd) = ask(&run, &versions, &drawn, drawn_at).await?;

    // Work out from those opinions how each possible jury would have done.
    let with_opinions = |(opinions, Sample { label, draw, .. }): (Option<Vec<Opinion>>, Sample)| {
        let mut cheap = opinions?;
        let strong = cheap.pop()?;
        let truth = match label {
            Some(label) => Some((Score(label.score), label.name)),
            None => strong.verdict.as_ref().map(|it| (it.answer.score, it.answer.label.clone())),
        };
        Some(TuningSample { cheap, strong, truth, draw })
    };
    let samples: Vec<_> = opinions.into_iter().zip(drawn).filter_map(with_opinions).collect();
    if samples.iter().all(|sample| sample.truth.is_none()) {
        return Err(Error::unavailable(format!("`{strong}` gave no verdict on any sample")));
    }
    let tuning = rubric.tune(&strong, &cheap, &samples, request.target);

    let chosen = tuning.choice().cloned();
    let mut version = None;
    if let Some(setting) = &chosen {
        let (tuned, source) =
            rubric.with_setting(found.source(), setting, request.target).map_err(Error::invalid)?;
        version = Some(store.rubrics.keep_draft(&tuned, &source).await?);
    }
    Ok(Tuned {
        rubric: super::versions::identify(&found, Some(store)).await?,
        against: if basis.is_some() { "labels" } else { "strong_judge" },
        basis,
        target: request.target,
        risk: TUNING_RISK,
        n: samples.len(),
        left_out,
        samples_needed: tuning.samples_needed(),
        spent_usd,
        chosen,
        version,
        tuning,
    })
}

/// The names of the judges that a tuning compares.
struct Contestants {
    strong: String,
    /// The judges to try before the strong one.
    cheap: Vec<String>,
}

/// Takes the judges from the request, or else from the rubric's jury. With neither, it takes every
/// judge in the config that costs less than the strong one.
async fn judges(app: &App, rubric: &Rubric, request: &TuneRequest) -> Result<Contestants> {
    let all = app.judges().await?;
    let name = rubric.name();
    let strong = request.strong.as_deref().or(rubric.final_judge()).ok_or_else(|| {
        Error::invalid(match rubric.jury() {
            Some(_) => format!("`{name}` escalates to no judge; name the strong one with --strong"),
            None => format!("`{name}` asks no judge for a verdict, so there is nothing to tune"),
        })
    })?;
    let missing = || Error::invalid(judge::missing(name, strong));
    let typical = Usage { input_tokens: 1000, output_tokens: 100, ..Usage::default() };
    let price = |judge: &judge::Judge| judge.likely_cost(&typical, judge.config.batch);
    let strong_price = price(all.get(strong).ok_or_else(missing)?);
    let mut cheap = match rubric.jury() {
        _ if !request.jury.is_empty() => request.jury.clone(),
        Some(jury) if jury.jurors != [strong] => jury.jurors.clone(),
        _ => {
            let embeds =
                |judge: &str| judge == "embeddings" || rubric.judges().any(|it| it == judge);
            // A service checks one thing of its own, so it is tried only if it is named.
            let can_judge = |name: &str, it: &judge::Judge| {
                it.config.api != juror_base::config::Api::Http
                    && judge::can_answer((name, it.config.api), name, rubric).is_ok()
            };
            let cheaper = all.iter().filter(|(name, it)| {
                price(it) < strong_price && !embeds(name) && can_judge(name, it)
            });
            cheaper.map(|(name, _)| name.clone()).collect()
        }
    };
    let mut seen = std::collections::HashSet::from([strong.to_owned()]);
    cheap.retain(|judge| seen.insert(judge.clone()));
    match cheap.len() {
        0 => Err(Error::invalid(format!(
            "the config has no judge that is cheaper than `{strong}`; add one, or name some with --jury"
        ))),
        10.. => Err(Error::invalid("a jury has at most 9 judges; choose some with --jury")),
        _ => Ok(Contestants { strong: strong.to_owned(), cheap }),
    }
}

/// Returns, for each sample, the opinion of each version's judge, and then what they all cost. A
/// sample that has been forgotten meanwhile has none.
async fn ask(
    run: &Run,
    versions: &[Arc<Version>],
    samples: &[Sample],
    drawn_at: Timestamp,
) -> Result<(Vec<Option<Vec<Opinion>>>, Usd)> {
    let mut work = Vec::new();
    for sample in samples {
        let job = Arc::new(sample.job.clone());
        for version in versions {
            work.push(Asking { job: job.clone(), version: version.clone(), drawn_at });
        }
    }
    let total = work.len();
    let (opinions, summary) = run.collect(work).await;
    if opinions.len() < total {
        return Err(Error::unavailable(format!(
            "it stopped after {} of {total} verdicts and {}, since {}. They are cached, so the same command goes on from there",
            opinions.len(),
            summary.spent,
            summary.stopped_by.as_deref().unwrap_or("it was asked to"),
        )));
    }
    let by_sample = opinions.chunks(versions.len()).map(|of_one| of_one.iter().cloned().collect());
    Ok((by_sample.collect(), summary.spent))
}

/// Asks one judge for its opinion of one sample.
struct Asking {
    job: Arc<Job>,
    version: Arc<Version>,
    drawn_at: Timestamp,
}

impl Work for Asking {
    /// A forgotten sample gets no opinion.
    type Output = Option<Opinion>;

    const NOUN: &'static str = "verdict";
    /// The items go to several judges, and `concurrency` limits the calls to each one.
    const ITEMS_PER_CALL: usize = 4;

    async fn perform(self, pipeline: &Pipeline) -> Done<Option<Opinion>> {
        let mut state = JobState::of_stored_sample(self.drawn_at);
        let opinion = Box::pin(pipeline.opinion(&self.job, &self.version, &mut state)).await;
        let is_forgotten = pipeline.is_forgotten(&self.job, &state);
        Done::new(if is_forgotten { Ok(None) } else { opinion.map(Some) }, state.cost_usd)
    }
}
