//! A rubric's versions, how each agrees with the labels, and how the one on trial differs from the live one.

use std::collections::HashMap;

use juror_analysis::{CalibrateRequest, Calibration, Labels, People, ResultSource, recent};
use juror_base::model::{Error, ErrorKind, Label, Result};
use juror_core::{
    Category, Lane, RubricRef, Score, Status, Trial,
    limits::clip,
    stats::{self, Difference, Draw},
};
use juror_store::{ResultQuery, Store, StoredVersion};

use crate::app::App;

/// How many of the newest versions are compared with the labels. The live version always is.
const VERSIONS_TO_CALIBRATE: usize = 4;

/// What a rubric's page shows.
pub struct History {
    /// The stored versions, oldest first.
    pub versions: Vec<StoredVersion>,
    pub trial: Option<Trial>,
    pub rival: Option<Rival>,
    pub labels: Vec<Label>,
    /// How well the reviewers agree with each other.
    pub people: Option<People>,
    /// Each calibrated version's number with its calibration, newest first.
    pub calibrations: Vec<(u32, Calibration)>,
}

/// How the version on trial compares with the live one, on the recent samples that both have
/// scored.
pub struct Rival {
    pub pairs: usize,
    pub agreeing: usize,
    pub shift: Difference,
    /// How many of the samples the live version fails.
    pub failures: usize,
    /// How many of those failures the candidate fails too.
    pub caught: usize,
}

/// The live version's calibration lists at most `disagreements` samples.
pub async fn history(app: &App, name: &str, disagreements: usize) -> Result<History> {
    let store = app.store().await?;
    let mut versions = store.rubrics.all().await?;
    versions.retain(|version| version.rubric.name() == name);
    let Some(current) = versions.iter().find(|version| version.live).or(versions.last()) else {
        return Err(Error::not_found(format!("the store has no rubric `{}`", clip(name, 80))));
    };
    let source = ResultSource::of(store).await?;
    let labels = store.labels.all(Some(name)).await?;
    let people = Labels::of_store(&labels, &current.rubric).people().cloned();
    let mut calibrations = Vec::new();
    for (age, version) in versions.iter().rev().enumerate().filter(|_| !labels.is_empty()) {
        if age >= VERSIONS_TO_CALIBRATE && !version.live {
            continue;
        }
        let request = CalibrateRequest {
            labels: Labels::of_store(&labels, &version.rubric),
            variant: None,
            min_kappa: None,
            limit: if version.version == current.version { disagreements } else { 0 },
            takes_main_model: true,
            checks_labelled_time: false,
        };
        let reference = RubricRef { name: name.to_owned(), version: Some(version.version) };
        match Box::pin(juror_analysis::calibrate(&source, &reference, None, request)).await {
            Ok(calibration) => calibrations.push((version.version, calibration)),
            // This version has scored no labelled sample, so there is nothing to show for it.
            Err(error) if error.kind() == ErrorKind::Invalid => {}
            Err(error) => return Err(error),
        }
    }
    let trial = store.rubrics.rollout(name).await?.and_then(|rollout| rollout.trial);
    let rival = match trial {
        Some(trial) => Some(rival(store, &source, current, trial.version).await?),
        None => None,
    };
    Ok(History { versions, trial, rival, labels, people, calibrations })
}

async fn rival(
    store: &Store,
    source: &ResultSource,
    live: &StoredVersion,
    candidate: u32,
) -> Result<Rival> {
    let all = RubricRef { name: live.rubric.name().to_owned(), version: None };
    let query = ResultQuery { status: Some(Status::Scored), ..ResultQuery::of_rubric(Some(&all)) };
    let scores = recent::latest(store, &query).await?;
    let page = store.index.latest(&query, recent::RECENT).await?;
    let facts = page.results().into_iter().map(|(_, stored)| stored.facts());
    let draw_by_sample: HashMap<_, _> = facts.map(|it| (it.sample, it.draw)).collect();
    let mut scale = live.rubric.scale();

    // Pair the two versions' scores. A run with no reply is left out, since no judge scored it.
    // Files are not pooled with live traffic, and only the latest pair of scorers counts.
    let mut matched = recent::pairs(&scores, live.version);
    matched.retain(|[own, other]| {
        other.like.rubric.version == Some(candidate) && !own.like.is_no_reply()
    });
    if matched.iter().any(|[own, _]| own.like.traffic_lane() == Some(Lane::Live)) {
        matched.retain(|[own, _]| own.like.traffic_lane() == Some(Lane::Live));
    }
    let scorers = |pair: &[&recent::Scored; 2]| pair.map(|it| it.like.scorer());
    let is_whole =
        |pair: &&[&recent::Scored; 2]| !pair.iter().any(|it| source.lacks_a_model(&it.like));
    let latest = matched.iter().rfind(is_whole).map(scorers);
    matched.retain(|pair| !is_whole(&pair) || Some(scorers(pair)) == latest);

    // Put the candidate's scores on the live version's scale, and compare them.
    let on_one_scale = matched.iter().filter_map(|[own, other]| {
        let stretched = source.stretched(&other.like.rubric, other.score, scale)?;
        Some(((own.score, stretched), *draw_by_sample.get(&own.sample)?))
    });
    let (pairs, draws): (Vec<(f64, f64)>, Vec<Draw>) = on_one_scale.unzip();
    let agreeing = pairs.iter().filter(|(a, b)| scale.agree(Score(*a), Score(*b))).count();
    if pairs.iter().any(|(_, stretched)| stretched.fract() != 0.0) {
        scale.category = Category::Continuous;
    }
    let failures = || pairs.iter().filter(|(own, _)| scale.is_failure(Score(*own)));
    Ok(Rival {
        pairs: pairs.len(),
        agreeing,
        shift: stats::shift_of_traffic(&pairs, &draws, scale),
        failures: failures().count(),
        caught: failures().filter(|(_, other)| scale.is_failure(Score(*other))).count(),
    })
}
