//! `judge_drift`: a fixed set of samples is scored again, and held against its first such scores.
//! The samples have not changed, so a shift is the judge's.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use juror_core::{Hasher, Job, JobIds, Lane, RubricRef, Scale, Score, Status, stats::mcnemar};
use serde::{Deserialize, Serialize};

use super::{at, log, scores::watched};
use crate::{
    catalog::Version,
    config::Config,
    judge::without_quotes,
    model::{Alarm, AlarmKind, Error, Result, ResultView},
    pipeline::Pipeline,
    store::{Order, ResultQuery, Store, StoredVersion, Turn},
};

const CALLS_AT_ONCE: usize = 8;
const WAIT_FOR_SAMPLES: Duration = Duration::from_secs(5);
/// A check that fails, or whose worker ends, is not paid for again before this.
const RETRY: Duration = Duration::from_secs(3600);
/// The sign test's levels for raising the alarm, and for resolving it.
const RAISED_BELOW: f64 = 0.01;
const RESOLVED_ABOVE: f64 = 0.1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// By the id of a stored result, so that `forget` and retention reach the sample.
    first_scores: BTreeMap<String, Option<Score>>,
    /// Those that the first replies named.
    models: BTreeSet<String>,
    /// When the judge last scored as it did at first.
    unchanged_at: Option<Timestamp>,
}

fn start_of_name(rubric: &str) -> String {
    format!("drift {rubric}@")
}

pub(super) fn is_watched(alarm: &Alarm, config: &Config, watched: &[StoredVersion]) -> bool {
    let is_its = |it: &StoredVersion| {
        it.live
            && Some(it.version) == alarm.version
            && Some(it.rubric.name()) == alarm.rubric.as_deref()
    };
    alarm.kind == AlarmKind::JudgeDrift
        && config.alarms.drift_samples > 0
        && watched.iter().any(is_its)
}

/// A fall in scores, or its end, asks at once whether the judge is the cause.
pub(super) async fn hasten(store: &Store, fall: &Alarm) -> Result<()> {
    Ok(store
        .alarms
        .hasten(&start_of_name(fall.rubric.as_deref().unwrap_or_default()), false)
        .await?)
}

pub(super) async fn start_afresh(store: &Store, rubric: &str) -> Result<()> {
    Ok(store.alarms.hasten(&start_of_name(rubric), true).await?)
}

/// Makes the checks that are due.
pub async fn check(store: &Store, config: &Config, pipeline: &Pipeline) -> Result<()> {
    if config.alarms.drift_samples == 0 {
        return Ok(());
    }
    for stored in watched(store).await?.into_iter().filter(|it| it.live) {
        let judges =
            Vec::from_iter(stored.rubric.judges().filter_map(|it| pipeline.gate.judge(it)));
        if judges.is_empty() {
            continue;
        }
        // A judge that someone has set up differently has not drifted.
        let set_up = judges.iter().fold(Hasher::new("judges"), |all, it| all.part(it.identity()));
        let (start, number) = (start_of_name(stored.rubric.name()), stored.version);
        let turn =
            store.alarms.turn(&format!("{start}{number} {}", set_up.finish().short())).await?;
        if turn.is_due {
            let version = Version { number, rubric: stored.rubric.into() };
            Check { store, config, pipeline, version }.run(turn).await?;
        }
    }
    Ok(())
}

struct Check<'a> {
    store: &'a Store,
    config: &'a Config,
    pipeline: &'a Pipeline,
    version: Version,
}

impl Check<'_> {
    async fn run(self, mut turn: Turn<State>) -> Result<()> {
        let (alarms, interval) = (&self.store.alarms, self.config.alarms.drift_interval());
        let (name, number) = (self.version.rubric.name(), self.version.number);
        let is_ready = self.choose(&mut turn.state).await?;
        let wait = if is_ready { RETRY.min(interval.max(RETRY / 6)) } else { WAIT_FOR_SAMPLES };
        if !alarms.save(&mut turn, wait, &[]).await? || !is_ready {
            return Ok(());
        }
        let failed = |error: Error| {
            error.context(format!("the judge of `{name}` was not checked for drift"))
        };
        let (scores, models) = self.score(&turn.state).await.map_err(failed)?;
        let (state, now) = (&mut turn.state, turn.now);
        let mut pairs = Vec::new();
        for (id, score) in scores {
            let first = state.first_scores.entry(id).or_default();
            pairs.extend(first.map(|first| (first, score)));
            first.get_or_insert(score);
        }
        if state.models.is_empty() {
            state.models = models.clone();
        }
        let (p_value, shift) = compare(&pairs, self.version.rubric.scale());
        let is_another = !models.is_empty() && !models.is_subset(&state.models);
        let subject = format!("{name}@{number}");
        let open = alarms
            .open()
            .await?
            .into_iter()
            .find(|it| it.is_about(AlarmKind::JudgeDrift, &subject));
        let change = match open {
            None if p_value < RAISED_BELOW || is_another => {
                let [now_named, first_named] = [&models, &state.models]
                    .map(|it| Vec::from_iter(it.iter().cloned()).join(", "));
                let renamed =
                    format!(" Its replies name {now_named}, and named {first_named} before.");
                let since = state.unchanged_at.unwrap_or(now);
                Some(Alarm {
                    rubric: Some(name.to_owned()),
                    version: Some(number),
                    summary: format!(
                        "The judge of {subject} has changed since {}. {shift}{}",
                        at(since),
                        if is_another { &renamed } else { "" }
                    ),
                    advice: format!(
                        "Scores from before and after do not compare. Pin the model's version, or check it with \
                         `juror calibrate` and run `juror alarms accept {name}`."
                    ),
                    since,
                    ..Alarm::new(AlarmKind::JudgeDrift, subject.clone(), now)
                })
            }
            Some(_) if p_value <= RESOLVED_ABOVE || is_another => None,
            open => {
                state.unchanged_at = Some(now);
                open.map(|alarm| {
                    alarm.resolved(now, "The judge scores its samples as it did at first.")
                })
            }
        };
        if alarms.save(&mut turn, interval, change.as_slice()).await? {
            tracing::info!("checked the judge of {subject} for drift");
            change.iter().for_each(log);
        }
        Ok(())
    }

    /// Fills the set up with the latest samples. Says whether there are enough to score.
    async fn choose(&self, State { first_scores, .. }: &mut State) -> Result<bool> {
        let (records, wanted) =
            (&self.store.records, usize::from(self.config.alarms.drift_samples));
        let mut kept = BTreeMap::new();
        for (id, first) in std::mem::take(first_scores).into_iter().take(wanted) {
            if first.is_some() && records.job_of(&id).await?.is_some() {
                kept.insert(id, first);
            }
        }
        let name = self.version.rubric.name().to_owned();
        let query = ResultQuery {
            lane: Some(Lane::Live),
            status: Some(Status::Scored),
            ..ResultQuery::of_rubric(Some(&RubricRef { name, version: Some(self.version.number) }))
        };
        if kept.len() < wanted && self.config.store_samples {
            let (rows, _) = records.page(&query, (Order::Newest, None), wanted, false).await?;
            let ids = rows.iter().filter_map(|row| ResultView::parse(row.json.as_bytes()).ok()?.id);
            let new =
                Vec::from_iter(ids.filter(|id| !kept.contains_key(id)).take(wanted - kept.len()));
            kept.extend(new.into_iter().map(|id| (id, None)));
        }
        *first_scores = kept;
        Ok(first_scores.len() == wanted || first_scores.values().any(Option::is_some))
    }

    /// By id, with the models that the replies name. After a failure, no more calls start.
    async fn score(&self, state: &State) -> Result<(Vec<(String, Score)>, BTreeSet<String>)> {
        let has_failed = AtomicBool::new(false);
        let one = async |id: String| {
            let job = self.store.records.job_of(&id).await?.map(|job| job.to_string());
            let job = job.and_then(|job| Job::decode(job.as_bytes(), &mut JobIds::default()).ok());
            let Some(job) = job.filter(|_| !has_failed.load(Relaxed)) else { return Ok(None) };
            let (opinion, models) =
                self.pipeline.recheck(&job, &self.version).await.map_err(|why| {
                    has_failed.store(true, Relaxed);
                    Error::unavailable(without_quotes(&why))
                })?;
            Result::<_>::Ok(opinion.verdict.map(|verdict| ((id, verdict.answer.score), models)))
        };
        let calls = Vec::from_iter(state.first_scores.keys().map(|id| Box::pin(one(id.clone()))));
        let ended: Vec<_> = stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect().await;
        let (scores, models): (_, Vec<_>) =
            ended.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().unzip();
        Ok((scores, models.into_iter().flatten().collect()))
    }
}

/// A judge that is only noisy moves as many scores up as down. Gives the sign test's p-value, and the shift in words.
fn compare(pairs: &[(Score, Score)], scale: Scale) -> (f64, String) {
    let moved = pairs.iter().filter(|(first, now)| !scale.agree(*first, *now));
    let (higher, lower): (Vec<&(Score, Score)>, Vec<_>) =
        moved.partition(|(first, now)| now > first);
    let mean = |side: fn(&(Score, Score)) -> f64| {
        pairs.iter().map(side).sum::<f64>() / pairs.len().max(1) as f64
    };
    let words = format!(
        "Of {} unchanged samples it scores {} lower and {} higher, and their mean goes from {:.3} to {:.3}.",
        pairs.len(),
        lower.len(),
        higher.len(),
        mean(|pair| pair.0.0),
        mean(|pair| pair.1.0)
    );
    (mcnemar(higher.len() as u64, lower.len() as u64), words)
}
