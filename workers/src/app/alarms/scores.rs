//! `score_drop`: a detector for each version of a guardrail or a goal, on each judge model.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use juror_core::{Role, Scale, Score, stats::FallDetector};
use serde::{Deserialize, Serialize};

use super::{at, evidence};
use crate::{
    config::Config,
    model::{Alarm, AlarmKind, Result, ResultView},
    store::{Cursor, LiveScore, Store, StoredVersion},
};

/// By subject.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scores(BTreeMap<String, Series>);

#[derive(Serialize, Deserialize)]
pub(super) struct Series {
    pub(super) rubric: String,
    pub(super) version: u32,
    pub(super) model: Option<String>,
    range: [f64; 2],
    pub(super) detector: FallDetector,
}

/// What one detector holds new scores against.
#[derive(Serialize)]
pub struct WatchedScores {
    pub subject: String,
    pub reference: Option<f64>,
    pub reference_scores: u64,
    pub is_testing: bool,
}

/// The versions of guardrails and goals that are live or on trial.
pub(super) async fn watched(store: &Store) -> Result<Vec<StoredVersion>> {
    let in_use = store.rubrics.in_use().await?.into_iter().map(|(version, _)| version);
    Ok(in_use.filter(|version| version.role != Role::Info).collect())
}

impl Scores {
    /// Gives the place that it reached. Past `history` it stops at a change, so that each is told.
    pub(super) async fn read(
        &mut self,
        store: &Store,
        watched: &[StoredVersion],
        places: [i64; 2],
        history: i64,
    ) -> Result<i64> {
        let scale_of = |name: &str, number: u32| {
            let found = watched.iter().find(|it| it.rubric.name() == name && it.version == number);
            found.map(|it| it.rubric.scale())
        };
        self.0.retain(|_, series| scale_of(&series.rubric, series.version).is_some());
        let names = Vec::from_iter(watched.iter().map(|it| it.rubric.name()));
        let scores = store.alarms.scores(&names, places).await?;
        let models = models_of(store, &scores).await?;
        for LiveScore { place, rubric, version, facts } in scores {
            let (Some(scale), Some(model), Some(score)) =
                (scale_of(&rubric, version), models.get(&facts.group), facts.score)
            else {
                continue;
            };
            let by = model.as_ref().map(|model| format!(" by {model}")).unwrap_or_default();
            let series = self.0.entry(format!("{rubric}@{version}{by}"));
            let series =
                series.or_insert_with(|| Series::new(rubric, version, model.clone(), scale));
            let (score, weight) = (scale.normalise(Score(score)).0, 1.0 / facts.draw.rate);
            if series.detector.add(score, weight, place.0).is_some() && place.0 > history {
                return Ok(place.0);
            }
        }
        Ok(places[1])
    }

    pub(super) async fn alarms(
        &self,
        store: &Store,
        config: &Config,
        open: &[Alarm],
        now: Timestamp,
    ) -> Result<Vec<Alarm>> {
        let mut alarms = Vec::new();
        for (subject, series) in &self.0 {
            let Some(fall) = series.detector.fall() else { continue };
            if let Some(known) = open.iter().find(|it| it.is_about(AlarmKind::ScoreDrop, subject)) {
                alarms.push(known.clone());
                continue;
            }
            let (since, evidence) =
                evidence::gather(store, config, series, Cursor(fall.first())).await?;
            let (since, (level, count)) = (since.unwrap_or(now), fall.level());
            let [before, level] =
                [series.detector.reference().0, level].map(|it| series.on_scale(it));
            let (rubric, version) = (&series.rubric, series.version);
            let judge = match (&series.model, config.alarms.drift_samples) {
                (None, _) => "",
                (_, 0) => " With `drift_samples` set, Juror would say if the judge is the cause.",
                _ => " If the judge is the cause, a `judge_drift` alarm follows.",
            };
            alarms.push(Alarm {
                rubric: Some(rubric.clone()),
                version: Some(version),
                summary: format!(
                    "The mean of {rubric}@{version} has fallen by {:.3}, from {before:.3} to {level:.3}, \
                     over {count} scores since {}.",
                    before - level,
                    at(since)
                ),
                advice: format!(
                    "`juror results --rubric {rubric} --worst --since {since:.0} --samples` has more, and \
                     `juror alarms accept {rubric}` takes this level as the new one.{judge}"
                ),
                evidence: Some(evidence),
                since,
                ..Alarm::new(AlarmKind::ScoreDrop, subject.clone(), now)
            });
        }
        Ok(alarms)
    }

    pub(super) fn has(&self, subject: &str) -> bool {
        self.0.contains_key(subject)
    }

    pub(super) fn forget(&mut self, rubric: &str) {
        self.0.retain(|_, series| series.rubric != rubric);
    }

    pub(super) fn describe(&self) -> Vec<WatchedScores> {
        let describe = |(subject, series): (&String, &Series)| {
            let (mean, count) = series.detector.reference();
            WatchedScores {
                subject: subject.clone(),
                reference: (count > 0).then(|| series.on_scale(mean)),
                reference_scores: count,
                is_testing: count >= FallDetector::LEAST_REFERENCE,
            }
        };
        self.0.iter().map(describe).collect()
    }
}

impl Series {
    fn new(rubric: String, version: u32, model: Option<String>, scale: Scale) -> Self {
        let (range, detector) = ([scale.min.0, scale.max.0], FallDetector::default());
        Self { rubric, version, model, range, detector }
    }

    pub(super) fn on_scale(&self, share: f64) -> f64 {
        self.range[0] + share * (self.range[1] - self.range[0])
    }

    pub(super) fn share(&self, score: f64) -> f64 {
        (score - self.range[0]) / (self.range[1] - self.range[0])
    }
}

/// By group. The index has no model, but all results of one group have the same.
async fn models_of(store: &Store, scores: &[LiveScore]) -> Result<HashMap<u64, Option<String>>> {
    let places: HashMap<_, _> = scores.iter().map(|it| (it.facts.group, it.place)).collect();
    let groups: BTreeMap<_, _> = places.into_iter().map(|(group, place)| (place, group)).collect();
    let rows = store.records.rows_at(&Vec::from_iter(groups.keys().copied()), false).await?;
    let model = |json: &str| Some(ResultView::parse(json.as_bytes()).ok()?.model);
    Ok(rows.iter().filter_map(|row| Some((groups[&row.cursor], model(&row.json)?))).collect())
}
