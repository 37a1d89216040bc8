//! The `score_drop` alarm. Each scorer of each version of a guardrail or a goal has its own
//! detector, since scores from different scorers or versions do not compare.

use std::collections::BTreeMap;

use jiff::Timestamp;
use juror_base::{
    config::Config,
    model::{Alarm, AlarmKind, Result, Scorer},
};
use juror_core::{Score, limits::clip, stats::FallDetector};
use juror_store::{Cursor, Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::{
    at, evidence,
    feed::Weighed,
    find_open,
    scorers::{Age, LONGEST_NAME, Provenance},
    version_of, watches_rubric,
};

/// A scorer counts as replaced once other scorers have given this many of its version's scores in a
/// row.
const REPLACED_AFTER: u64 = 300;
/// How many series one rubric version may have. A router may name another model in every reply.
const MOST_SCORERS: usize = 16;

/// Every series, by the subject of its alarm.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scores(BTreeMap<String, Series>);

/// The scores of one rubric version from one scorer, with the detector that watches them.
///
/// The fields have defaults because Juror 0.2.0 stored only the first five.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Series {
    pub(super) rubric: String,
    pub(super) version: u32,
    model: Option<String>,
    /// The lowest and the highest score of the version's scale.
    range: [f64; 2],
    pub(super) detector: FallDetector,
    /// The models that the judge's replies name. This is empty until a reply has named one.
    reply_models: Vec<String>,
    judge_settings: Option<String>,
    /// Whether `judge_settings` has been learnt, so that `None` there means no settings.
    knows_settings: bool,
    is_fallback: bool,
    /// How many of the version's scores other scorers have given since this scorer's last.
    missed: u64,
    was_live: bool,
    /// Whether the version is no longer in use, so that the series stays only for its open alarm.
    is_retired: bool,
}

/// The level that one detector holds new scores against.
#[derive(Serialize)]
pub struct WatchedScores {
    pub subject: String,
    /// The reference mean on the rubric's scale, once there is a score.
    pub reference: Option<f64>,
    /// How many scores the reference rests on.
    pub reference_scores: u64,
    /// Whether the reference has enough scores for the detector to test new ones.
    pub is_testing: bool,
}

impl Scores {
    /// Forgets the series of versions that are no longer watched. A fall in a live version's scores
    /// is the application's, so that series stays for as long as its rubric is watched.
    pub(super) fn keep_only(&mut self, watched: &[StoredVersion]) {
        self.0.retain(|_, series| {
            let version = version_of(watched, &series.rubric, series.version);
            series.was_live |= version.is_some_and(|version| version.live);
            series.is_retired = version.is_none();
            let has_successor = watches_rubric(watched, &series.rubric);
            version.is_some() || (series.is_incident() && has_successor)
        });
    }

    /// Adds a judge's score to the series of its scorer, which is started if it is new. Returns
    /// whether an alarm starts or ends with the score.
    pub(super) fn add_judged(
        &mut self,
        result: &Weighed,
        version: &StoredVersion,
        by: &Provenance,
        age: Age,
    ) -> bool {
        let knows_settings = by.knows_settings(age);
        let fitting = self.of_version(result).filter(|(_, it)| it.fits(&by.scorer, knows_settings));
        let closest =
            fitting.min_by_key(|(_, it)| (it.reply_models != by.scorer.reply_models, it.missed));
        let subject = match closest {
            Some((subject, _)) => subject.clone(),
            None => self.start(result, version, &by.scorer),
        };
        for (own_subject, series) in &mut self.0 {
            if *own_subject == subject {
                series.scored_by(by, knows_settings);
            } else if series.is_of(result) {
                series.missed += 1;
            }
        }
        self.add(result, version, Some(&subject))
    }

    /// Adds a score that needed no judge to the series of the version's most recent scorer, which
    /// is the one that would have been asked. Returns whether an alarm starts or ends with the
    /// score.
    pub(super) fn add_unjudged(&mut self, result: &Weighed, version: &StoredVersion) -> bool {
        let latest = self.of_version(result).min_by_key(|(_, series)| series.missed);
        let subject = latest.map(|(subject, _)| subject.clone());
        self.add(result, version, subject.as_deref())
    }

    /// Gives the score to the detector of `subject`, and to that of any incident which it may end.
    fn add(&mut self, result: &Weighed, version: &StoredVersion, subject: Option<&str>) -> bool {
        let Some(score) = result.score else { return false };
        let score = version.rubric.scale().normalise(Score(score)).0;
        let has_incident =
            self.0.values().any(|series| series.rubric == result.rubric && series.is_incident());
        let mut has_changed = false;
        for (own_subject, series) in &mut self.0 {
            let takes_score = if Some(own_subject.as_str()) == subject {
                // A new version or scorer must not learn the level of an incident as normal.
                series.detector.has_reference() || !has_incident
            } else {
                // A replaced series gets no scores of its own, so only its successor's can show
                // that its incident is over.
                let is_replaced = series.is_retired || series.missed > REPLACED_AFTER;
                series.rubric == result.rubric
                    && series.is_incident()
                    && is_replaced
                    && version.live
            };
            if takes_score {
                has_changed |=
                    series.detector.add(score, result.score_weight, result.cursor).is_some();
            }
        }
        has_changed
    }

    fn of_version(&self, result: &Weighed) -> impl Iterator<Item = (&String, &Series)> {
        self.0.iter().filter(|(_, series)| series.is_of(result))
    }

    /// Starts a series for a new scorer, and returns its subject.
    fn start(&mut self, result: &Weighed, version: &StoredVersion, scorer: &Scorer) -> String {
        // Make room by dropping the series that has gone longest without a score, if possible one
        // with no fall.
        if self.of_version(result).count() >= MOST_SCORERS {
            let longest_gone = self
                .of_version(result)
                .max_by_key(|(_, series)| (series.detector.fall().is_none(), series.missed))
                .map(|(subject, _)| subject.clone());
            self.0.retain(|subject, _| Some(subject) != longest_gone.as_ref());
        }
        // A model's first series has the plain subject, and later ones say how they differ.
        let name = format!("{}@{}", result.rubric, result.version);
        let plain =
            scorer.model.as_ref().map_or(name.clone(), |model| format!("{name} by {model}"));
        let detailed = format!("{name} by {}", clip(&scorer.to_string(), LONGEST_NAME));
        let numbered = (2..).map(|number| format!("{detailed} #{number}"));
        let mut subjects = [plain, detailed.clone()].into_iter().chain(numbered);
        let subject = subjects.find(|it| !self.0.contains_key(it)).expect("the numbers never end");
        let scale = version.rubric.scale();
        let series = Series {
            rubric: result.rubric.clone(),
            version: result.version,
            model: scorer.model.clone(),
            range: [scale.min.0, scale.max.0],
            was_live: version.live,
            ..Series::default()
        };
        self.0.insert(subject.clone(), series);
        subject
    }

    /// An alarm for each series whose scores have fallen. An open alarm is kept as it was raised.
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
            if let Some(known) = find_open(open, AlarmKind::ScoreDrop, subject) {
                alarms.push(known.clone());
                continue;
            }
            let Series { rubric, version, .. } = series;
            let first = Cursor(fall.first());
            let since = store.alarms.earliest_sample(rubric, first).await?.unwrap_or(now);
            let new = Alarm::new(AlarmKind::ScoreDrop, subject.clone(), now);
            let evidence = evidence::gather(store, config, series, (&new.id, first, since)).await?;
            let before = series.on_scale(series.detector.reference().mean);
            let level = series.on_scale(fall.level().mean);
            let judge = match (&series.model, config.alarms.drift_samples) {
                (None, _) => "",
                (_, 0) => " With `drift_samples` set, Juror would say if the judge is the cause.",
                _ => " If the judge is the cause, a `judge_drift` alarm follows.",
            };
            alarms.push(Alarm {
                rubric: Some(rubric.clone()),
                version: Some(*version),
                summary: format!(
                    "The mean of {rubric}@{version} has fallen by {:.3}, from {before:.3} to {level:.3}, \
                     over {} scores since {}.",
                    before - level,
                    fall.level().scores,
                    at(since)
                ),
                advice: format!(
                    "`juror why {rubric}` names the causes from all the scores so far, `juror results --rubric \
                     {rubric} --lane live --worst --since {since:.0} --samples` has the samples, and `juror alarms accept {rubric}` takes this level as the new one.{judge}"
                ),
                evidence: Some(evidence),
                since,
                first_result: Some(first.0),
                ..new
            });
        }
        Ok(alarms)
    }

    /// A sentence that gives the mean of each of a version's scorers, once at least two have one.
    pub(super) fn means_by_scorer(&self, rubric: &str, version: u32) -> Option<String> {
        let mut means = Vec::new();
        for series in self.0.values().filter(|it| it.rubric == rubric && it.version == version) {
            let reference = series.detector.reference();
            if reference.scores > 0 && !series.is_fallback {
                let scorer = series.scorer().to_string();
                let mean = series.on_scale(reference.mean);
                means.push(format!("{mean:.2} by {}", clip(&scorer, LONGEST_NAME)));
            }
        }
        (means.len() > 1).then(|| format!("The mean is {}.", means.join(", and ")))
    }

    pub(super) fn has(&self, subject: &str) -> bool {
        self.0.contains_key(subject)
    }

    /// Drops the rubric's series, so that they learn their reference levels afresh.
    pub(super) fn forget(&mut self, rubric: &str) {
        self.0.retain(|_, series| series.rubric != rubric);
    }

    pub(super) fn describe(&self) -> Vec<WatchedScores> {
        let describe = |(subject, series): (&String, &Series)| {
            let reference = series.detector.reference();
            WatchedScores {
                subject: subject.clone(),
                reference: (reference.scores > 0).then(|| series.on_scale(reference.mean)),
                reference_scores: reference.scores,
                is_testing: series.detector.has_reference(),
            }
        };
        self.0.iter().map(describe).collect()
    }
}

impl Series {
    fn is_of(&self, result: &Weighed) -> bool {
        self.rubric == result.rubric && self.version == result.version
    }

    /// Whether users are getting worse replies now. A fall in a version on trial is no incident,
    /// since its wording may be the cause.
    fn is_incident(&self) -> bool {
        self.was_live && self.detector.fall().is_some()
    }

    /// Whether `scorer` may be the scorer of this series. A detail that either of them does not
    /// record counts as no difference.
    fn fits(&self, scorer: &Scorer, knows_settings: bool) -> bool {
        let both_name_models = !self.reply_models.is_empty() && !scorer.reply_models.is_empty();
        let both_know_settings = self.knows_settings && knows_settings;
        self.model == scorer.model
            && (!both_name_models || self.reply_models == scorer.reply_models)
            && (!both_know_settings || self.judge_settings == scorer.judge_settings)
    }

    /// Notes that this series' scorer gave a score, and learns the details that were not yet known.
    fn scored_by(&mut self, by: &Provenance, knows_settings: bool) {
        self.missed = 0;
        self.is_fallback = by.is_fallback;
        if self.reply_models.is_empty() {
            self.reply_models.clone_from(&by.scorer.reply_models);
        }
        if knows_settings && !self.knows_settings {
            self.judge_settings.clone_from(&by.scorer.judge_settings);
            self.knows_settings = true;
        }
    }

    fn scorer(&self) -> Scorer {
        Scorer {
            model: self.model.clone(),
            reply_models: self.reply_models.clone(),
            judge_settings: self.judge_settings.clone(),
        }
    }

    /// Converts a share of the scale, as the detector keeps it, to a score.
    fn on_scale(&self, share: f64) -> f64 {
        self.range[0] + share * (self.range[1] - self.range[0])
    }
}
