//! The fleet's one watch over scores, budgets and failures. Each turn works out what is wrong now,
//! raises an alarm for what is new, and resolves those of what is wrong no more.

mod budgets;
pub mod drift;
mod evidence;
mod failures;
pub mod notices;
mod scores;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::{budgets::Budgets, failures::Failures, scores::Scores};
pub use self::{
    budgets::{EXHAUSTED, budget_subject},
    failures::{judge_alarms, rubric_alarm},
    scores::WatchedScores,
};
use super::App;
use crate::{
    config::Config,
    model::{Alarm, AlarmKind, Error, Notice, Result},
    store::{Author, Store, Turn},
};

const WATCH: &str = "traffic";
const TURN: Duration = Duration::from_secs(1);
/// The most results in one turn.
const STEP: i64 = 8192;
/// A store that has not been watched gives its references this many of its latest results.
const HISTORY: i64 = 50_000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    reading: Option<Reading>,
    scores: Scores,
    budgets: Budgets,
    failures: Failures,
}

/// Places among the results.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Reading {
    done: i64,
    /// The last that there was a turn ago. PostgreSQL may commit results out of their order, so later ones wait.
    ripe: i64,
    /// The last from before the watch began.
    history: i64,
}

/// Takes a turn if one is due, and says how long it is until the next.
pub async fn watch(store: &Store, config: &Config) -> Result<Duration> {
    let mut turn: Turn<State> = store.alarms.turn(WATCH).await?;
    if !turn.is_due {
        return Ok(TURN);
    }
    let (now, State { reading, scores, budgets, failures }) = (turn.now, &mut turn.state);
    let (first, last) = store.index.extent().await?;
    let start = Reading { done: (last - HISTORY).max(first - 1), ripe: last, history: last };
    // SQLite uses the places of the latest results again once those are deleted.
    let Reading { done, ripe, history } = reading.unwrap_or(start);
    let [done, ripe, history] = [done, ripe, history].map(|place| place.min(last));

    let watched = scores::watched(store).await?;
    let reached = scores.read(store, &watched, [done, ripe.min(done + STEP)], history).await?;
    failures.count(store.alarms.endings([done.max(history), reached]).await?, now);
    let is_behind = reached < ripe;
    *reading = Some(Reading { done: reached, ripe: if is_behind { ripe } else { last }, history });

    let mut changes = Vec::new();
    if reached >= history {
        let (open, workers) = (store.alarms.open().await?, store.members.workers().await?);
        let mut found = scores.alarms(store, config, &open, now).await?;
        found.extend(budgets.alarms(store, config, &workers, &open).await?);
        found.extend(failures.alarms(store, config, &workers, &open, now).await?);
        found.extend(open.iter().filter(|it| drift::is_watched(it, config, &watched)).cloned());
        changes = differences(open, found, now, scores);
    }
    let wait = if is_behind { Duration::ZERO } else { TURN };
    if store.alarms.save(&mut turn, wait, &changes).await? {
        changes.iter().for_each(log);
        for alarm in changes.iter().filter(|it| it.kind == AlarmKind::ScoreDrop) {
            drift::hasten(store, alarm).await?;
        }
    }
    Ok(wait)
}

fn differences(
    open: Vec<Alarm>,
    mut found: Vec<Alarm>,
    now: Timestamp,
    scores: &Scores,
) -> Vec<Alarm> {
    let mut resolved = Vec::new();
    for alarm in open {
        if found.extract_if(.., |it| it.is_about(alarm.kind, &alarm.subject)).count() > 0 {
            continue;
        }
        let how = match alarm.kind {
            AlarmKind::ScoreDrop if scores.has(&alarm.subject) => {
                "The scores are back at their level."
            }
            AlarmKind::ScoreDrop | AlarmKind::JudgeDrift => "That version is no longer watched.",
            AlarmKind::Budget => "The budget has room again.",
            AlarmKind::Failing => "That has stopped happening.",
        };
        resolved.push(alarm.resolved(now, how));
    }
    [resolved, found].concat()
}

fn log(alarm: &Alarm) {
    let (kind, subject) = (<&str>::from(alarm.kind), &alarm.subject);
    match &alarm.resolution {
        Some(how) => tracing::info!(kind, subject, "an alarm is resolved: {how}"),
        None => tracing::warn!(kind, subject, "alarm: {}", alarm.summary),
    }
}

/// Oldest first.
pub async fn list(app: &App, with_resolved: bool) -> Result<Vec<Notice>> {
    let Some(store) = app.existing_store().await? else { return Ok(Vec::new()) };
    let alarms =
        if with_resolved { store.alarms.all().await? } else { store.alarms.open().await? };
    Ok(alarms.into_iter().map(Notice::from).collect())
}

pub async fn watched_scores(store: &Store) -> Result<Vec<WatchedScores>> {
    Ok(store.alarms.turn::<State>(WATCH).await?.state.scores.describe())
}

/// Takes a rubric's scores, and its judge, as they are from now on. Gives the alarms that this resolves.
pub async fn accept(app: &App, rubric: &str, by: &Author) -> Result<Vec<Notice>> {
    let store = app.known_store().await?;
    if !scores::watched(store).await?.iter().any(|it| it.rubric.name() == rubric) {
        return Err(Error::not_found(format!(
            "no guardrail or goal is named `{rubric}`; `juror rubric list` shows them"
        )));
    }
    drift::start_afresh(store, rubric).await?;
    loop {
        let mut turn: Turn<State> = store.alarms.turn(WATCH).await?;
        turn.state.scores.forget(rubric);
        let mut open = store.alarms.open().await?;
        open.retain(|it| {
            matches!(it.kind, AlarmKind::ScoreDrop | AlarmKind::JudgeDrift)
                && it.rubric.as_deref() == Some(rubric)
        });
        let how = format!("{} accepted the new level.", by.actor);
        let resolved = Vec::from_iter(open.into_iter().map(|it| it.resolved(turn.now, &how)));
        let entry = (format!("alarms accept {rubric}"), by);
        if store.alarms.save_audited(&mut turn, &resolved, entry).await? {
            return Ok(resolved.into_iter().map(Notice::from).collect());
        }
    }
}

/// For a message.
fn at(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}
