//! Raises `judge_drift` when live results name a judge model, or judge settings, that earlier
//! results of their rubric version did not. Unlike the check in `drift.rs`, this makes no calls.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_base::model::{Alarm, AlarmKind, Result, ResultView, Scorer};
use juror_core::limits::clip;
use juror_store::{Cursor, Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::{at, feed::Weighed, find_open, scores::Scores, version_of, watches_rubric};

/// A new name is forgotten once this many scores in a row have not had it.
const GONE_AFTER: u64 = 2000;
/// Providers choose the names of models, so the stored state bounds their number.
const MOST_NAMES: usize = 32;
/// A name is clipped to this many bytes.
pub(super) const LONGEST_NAME: usize = 200;

/// Who gave the scores of one group of results.
pub(super) struct Provenance {
    pub(super) scorer: Scorer,
    /// The models that the replies name. Unlike `scorer.reply_models`, these include the jurors'.
    reply_models: Vec<String>,
    pub(super) is_fallback: bool,
    /// False for a score that the rubric's other evaluators settled with no call to a judge.
    pub(super) asked_every_judge: bool,
    /// The time of the group's first sample among those that were read.
    time: Option<Timestamp>,
}

/// The scorers that have been seen, by rubric version as `NAME@N`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scorers(BTreeMap<String, VersionScorers>);

/// The scorers that have been seen under one rubric version.
#[derive(Default, Serialize, Deserialize)]
struct VersionScorers {
    rubric: String,
    version: u32,
    was_live: bool,
    /// The configured models, each with its settings.
    setups: Names,
    /// The models that the judges' replies name.
    reply_models: Names,
}

/// Names that have been seen, split into the expected ones and those that raise the alarm.
#[derive(Default, Serialize, Deserialize)]
struct Names {
    accepted: BTreeSet<String>,
    new: BTreeMap<String, NewName>,
}

#[derive(Serialize, Deserialize)]
struct NewName {
    since: Timestamp,
    /// How many scores in a row have not had this name.
    scores_without: u64,
}

/// What follows from how long ago a result was stored.
#[derive(Clone, Copy)]
pub(super) struct Age {
    /// Whether the result is from before the watch began, so that what it shows is no news.
    pub(super) is_history: bool,
    /// False if a release that recorded no `judge_settings` may have stored the result.
    pub(super) records_settings: bool,
}

impl Provenance {
    /// Finds the provenance of each group among `results`. The index has no scorers, so this reads
    /// the first scored result of each group in full.
    pub(super) async fn of_groups(
        store: &Store,
        watched: &[StoredVersion],
        results: &[Weighed],
    ) -> Result<HashMap<u64, Self>> {
        let scored = results.iter().filter(|result| result.score.is_some());
        // The order is reversed so that the first result of a group overwrites the later ones.
        let first_of_groups: HashMap<_, _> = scored.rev().map(|it| (it.group, it)).collect();
        let by_cursor: BTreeMap<_, _> =
            first_of_groups.into_values().map(|it| (Cursor(it.cursor), it)).collect();
        let cursors = Vec::from_iter(by_cursor.keys().copied());
        let mut found = HashMap::new();
        let mut rows = store.records.rows_at(cursors, false);
        while let Some(row) = rows.try_next().await? {
            let result = by_cursor[&row.cursor];
            let version = version_of(watched, &result.rubric, result.version);
            let provenance = version.and_then(|version| Self::read(&row.json, version));
            found.extend(provenance.map(|provenance| (result.group, provenance)));
        }
        Ok(found)
    }

    fn read(json: &str, version: &StoredVersion) -> Option<Self> {
        #[derive(Deserialize)]
        struct Replies {
            #[serde(default)]
            reply_models: Vec<String>,
        }
        let view = ResultView::parse(json.as_bytes()).ok()?;
        Some(Self {
            scorer: view.scorer(),
            reply_models: serde_json::from_str::<Replies>(json).ok()?.reply_models,
            is_fallback: view.fallback,
            asked_every_judge: !view.lacks_a_model(version.rubric.judges().count()),
            time: view.time(),
        })
    }

    /// Whether the scorer's `judge_settings` can be trusted. In an old result, `None` may only mean
    /// that they were not recorded.
    pub(super) fn knows_settings(&self, age: Age) -> bool {
        age.records_settings || self.scorer.judge_settings.is_some()
    }
}

impl Scorers {
    /// Forgets the versions that are no longer watched. A version that was live stays while it has
    /// a change that nobody has accepted, so that promoting another version does not hide that
    /// change.
    pub(super) fn keep_only(&mut self, watched: &[StoredVersion]) {
        self.0.retain(|_, known| match version_of(watched, &known.rubric, known.version) {
            Some(version) => {
                known.was_live |= version.live;
                true
            }
            None => {
                known.was_live
                    && known.changed_at().is_some()
                    && watches_rubric(watched, &known.rubric)
            }
        });
    }

    /// Notes who gave a judged score.
    pub(super) fn add(&mut self, result: &Weighed, by: &Provenance, age: Age, now: Timestamp) {
        // A fallback judge stands in on purpose, so its scores are no sign of drift.
        let Some(model) = by.scorer.model.as_ref().filter(|_| !by.is_fallback) else { return };
        let known = self.0.entry(format!("{}@{}", result.rubric, result.version));
        let known = known.or_insert_with(|| VersionScorers {
            rubric: result.rubric.clone(),
            version: result.version,
            ..VersionScorers::default()
        });
        let since = (!age.is_history).then(|| by.time.unwrap_or(now));
        if by.knows_settings(age) {
            let setup = Scorer { reply_models: Vec::new(), ..by.scorer.clone() };
            known.setups.note(&[setup.to_string()], 1, since);
        }
        // Expect a name for each judge, since a jury's strong judge may first answer long after its
        // jurors.
        let judges = BTreeSet::from_iter(model.split('+')).len();
        known.reply_models.note(&by.reply_models, judges, since);
    }

    /// An alarm for each rubric version that has a name which nobody has accepted.
    pub(super) fn alarms(&self, scores: &Scores, open: &[Alarm], now: Timestamp) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        for (name, known) in &self.0 {
            let Some(since) = known.changed_at() else { continue };
            let rubric = &known.rubric;
            let sentences = [
                Some(format!("The judge of {name} has changed since {}.", at(since))),
                known.setups.describe("It is set up as", "was set up as"),
                known.reply_models.describe("Its replies name", "named"),
                scores.means_by_scorer(rubric, known.version),
            ];
            let summary = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
            let subject = format!("{name} model");
            alarms.push(match find_open(open, AlarmKind::JudgeDrift, &subject) {
                Some(raised) => Alarm { summary, ..raised.clone() },
                None => Alarm {
                    rubric: Some(rubric.clone()),
                    version: Some(known.version),
                    summary,
                    advice: format!(
                        "Scores from before and after do not compare, so a fall that came with the change \
                         raises no `score_drop`. Check the judge with `juror calibrate`, and run \
                         `juror alarms accept {rubric}`."
                    ),
                    since,
                    ..Alarm::new(AlarmKind::JudgeDrift, subject, now)
                },
            });
        }
        alarms
    }

    /// Whether the alarm came from [`Self::alarms`], for a version that is still watched.
    pub(super) fn raised(&self, alarm: &Alarm) -> bool {
        alarm.subject.strip_suffix(" model").is_some_and(|name| self.0.contains_key(name))
    }

    /// Accepts the rubric's new names. The earlier names stay accepted, so a judge that alternates
    /// between models raises no more alarms.
    pub(super) fn accept(&mut self, rubric: &str) {
        for known in self.0.values_mut().filter(|known| known.rubric == rubric) {
            known.setups.accept();
            known.reply_models.accept();
        }
    }
}

impl VersionScorers {
    /// When the earliest name that is still unaccepted first appeared.
    fn changed_at(&self) -> Option<Timestamp> {
        self.setups.new.values().chain(self.reply_models.new.values()).map(|new| new.since).min()
    }
}

impl Names {
    /// Notes the names that one score has. An unknown name is accepted at once while fewer than
    /// `expected` names are accepted, or if `since` is `None`, as it is for a result from before
    /// the watch began. Otherwise it is new since that time.
    fn note(&mut self, names: &[String], expected: usize, since: Option<Timestamp>) {
        if names.is_empty() {
            return;
        }
        self.new.retain(|_, new| {
            new.scores_without += 1;
            new.scores_without < GONE_AFTER
        });
        let since = since.filter(|_| self.accepted.len() >= expected);
        for name in names {
            let name = clip(name, LONGEST_NAME);
            if let Some(new) = self.new.get_mut(&name) {
                new.scores_without = 0;
            } else if !self.accepted.contains(&name) && self.new.len() < MOST_NAMES {
                match since {
                    Some(since) => {
                        self.new.insert(name, NewName { since, scores_without: 0 });
                    }
                    None => self.accept_name(name),
                }
            }
        }
    }

    fn accept(&mut self) {
        for name in std::mem::take(&mut self.new).into_keys() {
            self.accept_name(name);
        }
    }

    fn accept_name(&mut self, name: String) {
        if self.accepted.len() >= MOST_NAMES {
            self.accepted.pop_first();
        }
        self.accepted.insert(name);
    }

    /// A sentence that sets the new names against the accepted ones, if any is new.
    fn describe(&self, is_now: &str, was_before: &str) -> Option<String> {
        let new = Vec::from_iter(self.new.keys().map(String::as_str)).join(", ");
        let accepted = Vec::from_iter(self.accepted.iter().map(String::as_str)).join(", ");
        (!new.is_empty()).then(|| format!("{is_now} {new}, and {was_before} {accepted} before."))
    }
}
