//! The fleet's one watch over scores, budgets and failures.
//!
//! The watch runs in cycles. Each cycle reads the new results, works out what is wrong now, raises
//! an alarm for each new problem, and resolves the alarms whose problem is gone. Any worker may run
//! a cycle that is due, and only the first to save it counts. So there is no leader, and no alarm
//! is raised twice.

mod audits;
mod budgets;
pub mod drift;
mod evidence;
mod failures;
mod feed;
pub mod notices;
mod overtaking;
mod reading;
mod scorers;
mod scores;
mod unscored;

use std::time::Duration;

use jiff::Timestamp;
use juror_base::{
    config::Config,
    model::{Alarm, AlarmKind, Error, Notice, Result},
};
use juror_core::Role;
use juror_store::{Author, Store, StoredVersion};
use serde::{Deserialize, Serialize};

use self::{
    audits::Audits,
    budgets::Budgets,
    failures::Failures,
    overtaking::Overtaking,
    reading::{Cursors, Reader},
    scorers::Scorers,
    scores::Scores,
    unscored::Unscored,
};
pub use self::{
    budgets::{EXHAUSTED, budget_subject},
    failures::{FailingJobs, judge_alarms, sink_alarms},
    feed::Feed,
    scores::WatchedScores,
};
use super::App;

/// The name under which the store keeps this watch's state.
const WATCH: &str = "traffic";
/// The time between two cycles, unless the watch is behind.
const INTERVAL: Duration = Duration::from_secs(1);
/// A cycle advances the watch's cursor by at most this much.
const RESULTS_PER_CYCLE: i64 = 8192;

/// What the watch remembers between cycles. It is stored as JSON, so the field names here and in
/// the types below it are a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    reading: Option<Cursors>,
    scores: Scores,
    scorers: Scorers,
    unscored: Unscored,
    overtaking: Overtaking,
    audits: Audits,
    budgets: Budgets,
    failures: Failures,
}

/// Runs a cycle if one is due, and returns how long to wait before the next. A process passes the
/// same `feed` every time.
pub async fn watch(store: &Store, config: &Config, feed: &mut Feed) -> Result<Duration> {
    let mut cycle = store.alarms.begin_cycle::<State>(WATCH).await?;
    if !cycle.is_due {
        return Ok(INTERVAL);
    }
    let now = cycle.now;
    let state = &mut cycle.state;
    let in_use =
        Vec::from_iter(store.rubrics.in_use().await?.into_iter().map(|(version, _)| version));
    let escalating = Vec::from_iter(in_use.iter().filter(|it| it.rubric.escalates()).cloned());
    let watched = Vec::from_iter(in_use.into_iter().filter(|it| it.role != Role::Info));
    let open = store.alarms.open().await?;
    let reader =
        Reader { store, config, watched: &watched, escalating: &escalating, open: &open, now };
    let progress = Box::pin(reader.read(state, feed)).await?;

    // Nothing is raised while a new watch still learns from old results, which are no news.
    let mut changes = Vec::new();
    if progress.is_in_the_present {
        let workers = store.members.workers().await?;
        let mut found = state.scores.alarms(store, config, &open, now).await?;
        found.extend(state.scorers.alarms(&state.scores, &open, now));
        found.extend(state.unscored.alarms(store, &open, now).await?);
        found.extend(state.audits.alarms(&escalating, &open, now));
        found.extend(state.budgets.alarms(store, config, &workers, &open).await?);
        found.extend(state.failures.alarms(store, config, &workers, &open, now).await?);
        // The drift check raises and resolves its own alarms, so they stay while it runs.
        found.extend(open.iter().filter(|it| drift::is_watched(it, config, &watched)).cloned());
        changes = changed_alarms(open, found, now, state);
    }

    // The save fails if another worker has finished this cycle first. That worker then logs.
    let wait = if progress.is_behind { Duration::ZERO } else { INTERVAL };
    if store.alarms.save(&mut cycle, wait, &changes).await? {
        changes.iter().for_each(log);
        for alarm in changes.iter().filter(|it| it.kind == AlarmKind::ScoreDrop) {
            drift::hasten(store, alarm).await?;
        }
    }
    Ok(wait)
}

/// The versions of guardrails and goals that are live or on trial.
async fn watched(store: &Store) -> Result<Vec<StoredVersion>> {
    let in_use = store.rubrics.in_use().await?.into_iter().map(|(version, _)| version);
    Ok(in_use.filter(|version| version.role != Role::Info).collect())
}

/// Whether any version of the rubric is watched.
fn watches_rubric(watched: &[StoredVersion], rubric: &str) -> bool {
    watched.iter().any(|version| version.rubric.name() == rubric)
}

fn find_open<'a>(open: &'a [Alarm], kind: AlarmKind, subject: &str) -> Option<&'a Alarm> {
    open.iter().find(|alarm| alarm.is_about(kind, subject))
}

fn version_of<'a>(
    watched: &'a [StoredVersion],
    rubric: &str,
    number: u32,
) -> Option<&'a StoredVersion> {
    watched.iter().find(|it| it.rubric.name() == rubric && it.version == number)
}

/// Compares the `open` alarms with those `found` to hold now, and returns the alarms to save: first
/// the open ones that are resolved or have a new summary, and then the new ones.
fn changed_alarms(
    open: Vec<Alarm>,
    mut found: Vec<Alarm>,
    now: Timestamp,
    state: &State,
) -> Vec<Alarm> {
    let mut changed = Vec::new();
    for alarm in open {
        match found.extract_if(.., |it| it.is_about(alarm.kind, &alarm.subject)).last() {
            Some(again) if again.id == alarm.id && again.summary != alarm.summary => {
                changed.push(again);
            }
            Some(_) => {}
            None => {
                let how = state.resolution(&alarm);
                changed.push(alarm.resolved(now, how));
            }
        }
    }
    [changed, found].concat()
}

impl State {
    /// The sentence that says why an alarm no longer holds.
    fn resolution(&self, alarm: &Alarm) -> &'static str {
        let rubric = alarm.rubric.as_deref().unwrap_or_default();
        match alarm.kind {
            AlarmKind::ScoreDrop if self.scores.has(&alarm.subject) => {
                "The scores are back at their level."
            }
            AlarmKind::JudgeDrift if self.scorers.raised(alarm) => "The judge is as it was before.",
            AlarmKind::JudgeDrift if self.audits.raised(alarm) => {
                "The audits agree as often as they should."
            }
            AlarmKind::Unscored if self.unscored.has(rubric) => "The share is back at its level.",
            AlarmKind::ScoreDrop | AlarmKind::JudgeDrift | AlarmKind::Unscored => {
                "That version is no longer watched."
            }
            AlarmKind::Budget => "The budget has room again.",
            AlarmKind::Failing => "That has stopped happening.",
        }
    }
}

fn log(alarm: &Alarm) {
    let kind = <&str>::from(alarm.kind);
    let subject = &alarm.subject;
    match &alarm.resolution {
        Some(how) => tracing::info!(kind, subject, "an alarm is resolved: {how}"),
        None => tracing::warn!(kind, subject, "alarm: {}", alarm.summary),
    }
}

/// Keeps any cycle that is under way from being saved, since it may have read data that `juror
/// forget` has just deleted.
pub(super) async fn void_watch_cycle(store: &Store) -> Result<(), juror_store::StoreError> {
    store.alarms.hasten(WATCH, false).await
}

/// The open alarms, and the resolved ones too if `with_resolved`, oldest first.
pub async fn list(app: &App, with_resolved: bool) -> Result<Vec<Notice>> {
    let Some(store) = app.existing_store().await? else { return Ok(Vec::new()) };
    let alarms =
        if with_resolved { store.alarms.all().await? } else { store.alarms.open().await? };
    Ok(alarms.into_iter().map(Notice::from).collect())
}

/// The reference level that each `score_drop` detector has learnt.
pub async fn watched_scores(store: &Store) -> Result<Vec<WatchedScores>> {
    Ok(store.alarms.begin_cycle::<State>(WATCH).await?.state.scores.describe())
}

/// Accepts a rubric's current scores, unscored share and judge as the new normal. Returns the
/// alarms that this resolves.
pub async fn accept(app: &App, rubric: &str, by: &Author) -> Result<Vec<Notice>> {
    let store = app.known_store().await?;
    let is_watched = |it: &StoredVersion| {
        it.rubric.name() == rubric && (it.role != Role::Info || it.rubric.escalates())
    };
    if !store.rubrics.in_use().await?.iter().any(|(version, _)| is_watched(version)) {
        return Err(Error::not_found(format!(
            "no guardrail or goal is named `{rubric}`; `juror rubric list` shows them"
        )));
    }
    drift::start_afresh(store, rubric).await?;
    // Try again if a worker saves a cycle between this read and this save.
    loop {
        let mut cycle = store.alarms.begin_cycle::<State>(WATCH).await?;
        cycle.state.scores.forget(rubric);
        cycle.state.scorers.accept(rubric);
        cycle.state.unscored.accept(rubric);
        cycle.state.audits.accept(rubric);
        let mut open = store.alarms.open().await?;
        open.retain(|alarm| {
            matches!(alarm.kind, AlarmKind::ScoreDrop | AlarmKind::JudgeDrift | AlarmKind::Unscored)
                && alarm.rubric.as_deref() == Some(rubric)
        });
        let how = format!("{} accepted the new level.", by.actor);
        let resolved = Vec::from_iter(open.into_iter().map(|it| it.resolved(cycle.now, &how)));
        let entry = (format!("alarms accept {rubric}"), by);
        if store.alarms.save_audited(&mut cycle, &resolved, entry).await? {
            return Ok(resolved.into_iter().map(Notice::from).collect());
        }
    }
}

/// Formats a time for an alarm's message.
fn at(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}
