//! The `judge_drift` alarm. A fixed set of stored samples is scored again and again, past the
//! cache, and the scores are compared with the first ones. The samples have not changed, so any
//! shift comes from the judge.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use juror_base::{
    config::Config,
    model::{Alarm, AlarmKind, Error, JobState, Log, Result, ResultView},
};
use juror_core::{
    Hasher, Job, JobIds, Lane, RubricRef, Scale, Score, Status, size, stats::mcnemar,
};
use juror_engine::{
    catalog::Version,
    judge::without_provider_text,
    pipeline::{Pipeline, Said},
    run::{self, Done, Run, Work},
};
use juror_store::{Cursor, Cycle, Order, ResultQuery, Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::{at, log, watched};

const CALLS_AT_ONCE: usize = 8;
const WAIT_FOR_SAMPLES: Duration = Duration::from_secs(5);
/// The longest wait before a check is paid for again, after it has failed or its worker has ended.
const RETRY: Duration = Duration::from_secs(3600);
/// The p-values of the sign test at which the alarm is raised and resolved. The gap between them
/// keeps the alarm from flapping.
const RAISED_BELOW: f64 = 0.01;
const RESOLVED_ABOVE: f64 = 0.1;

/// What the store remembers between the checks of one version.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// Each sample's first score, or `None` until it has one. The key is the id of a stored result,
    /// and no text is copied here, so `forget` and retention still reach the sample.
    first_scores: BTreeMap<String, Option<Score>>,
    /// The models that the first replies named.
    models: BTreeSet<String>,
    /// When the judge last scored as it did at first.
    unchanged_at: Option<Timestamp>,
}

/// How the names of a rubric's checks begin in the store, whatever their version and judges.
fn name_prefix(rubric: &str) -> String {
    format!("drift {rubric}@")
}

/// Whether `alarm` is a drift alarm whose version is still checked. Only a check may resolve it.
pub(super) fn is_watched(alarm: &Alarm, config: &Config, watched: &[StoredVersion]) -> bool {
    let is_its_subject = |stored: &StoredVersion| {
        stored.live && alarm.subject == format!("{}@{}", stored.rubric.name(), stored.version)
    };
    alarm.kind == AlarmKind::JudgeDrift
        && config.alarms.drift_samples > 0
        && watched.iter().any(is_its_subject)
}

/// Makes the rubric's check due now. When scores fall or recover, the check tells whether the judge
/// or the application is the cause.
pub(super) async fn hasten(store: &Store, fall: &Alarm) -> Result<()> {
    Ok(store.alarms.hasten(&name_prefix(fall.rubric.as_deref().unwrap_or_default()), false).await?)
}

/// Forgets the rubric's first scores, so that the judge as it is now becomes the reference.
pub(super) async fn start_afresh(store: &Store, rubric: &str) -> Result<()> {
    Ok(store.alarms.hasten(&name_prefix(rubric), true).await?)
}

/// Makes the checks that are due.
pub async fn check(store: &Store, config: &Config, pipeline: &Pipeline) -> Result<()> {
    if config.alarms.drift_samples == 0 {
        return Ok(());
    }
    for stored in watched(store).await?.into_iter().filter(|it| it.live) {
        let judges =
            Vec::from_iter(stored.rubric.judges().filter_map(|it| pipeline.admission.judge(it)));
        if judges.is_empty() {
            continue;
        }
        // A judge whose config has changed has not drifted, so each config has a check of its own.
        let set_up = judges.iter().fold(Hasher::new("judges"), |all, it| all.part(it.identity()));
        let start = name_prefix(stored.rubric.name());
        let number = stored.version;
        let cycle = store
            .alarms
            .begin_cycle(&format!("{start}{number} {}", set_up.finish().short()))
            .await?;
        if cycle.is_due {
            let version = Arc::new(Version { number, rubric: stored.rubric });
            Check { store, config, pipeline, version }.run(cycle).await?;
        }
    }
    Ok(())
}

/// One check of one live version.
struct Check<'a> {
    store: &'a Store,
    config: &'a Config,
    pipeline: &'a Pipeline,
    version: Arc<Version>,
}

/// What the judge says of the samples now.
#[derive(Default)]
struct Rescored {
    /// The scores, by the id of each sample's stored result.
    scores: BTreeMap<String, Score>,
    /// The models that the replies name.
    models: BTreeSet<String>,
}

/// One sample's first score, and its score in this check.
struct Pair {
    first: Score,
    now: Score,
}

impl Check<'_> {
    async fn run(self, mut cycle: Cycle<State>) -> Result<()> {
        let alarms = &self.store.alarms;
        let interval = self.config.alarms.drift_interval();
        let name = self.version.rubric.name();
        let number = self.version.number;

        // Put the check off before paying for it. Only one worker's save succeeds, so only one
        // pays.
        let is_ready = self.choose(&mut cycle.state).await?;
        let wait = if is_ready { RETRY.min(interval.max(RETRY / 6)) } else { WAIT_FOR_SAMPLES };
        if !alarms.save(&mut cycle, wait, &[]).await? || !is_ready {
            return Ok(());
        }

        // Score the samples. A sample's first score is only kept, for later checks to compare with.
        let failed = |error: Error| {
            error.context(format!("the judge of `{name}` was not checked for drift"))
        };
        let Rescored { scores, models } = self.score(&cycle.state).await.map_err(failed)?;
        let now = cycle.now;
        let state = &mut cycle.state;
        let mut pairs = Vec::new();
        for (id, score) in scores {
            let first = state.first_scores.entry(id).or_default();
            pairs.extend(first.map(|first| Pair { first, now: score }));
            first.get_or_insert(score);
        }
        if state.models.is_empty() {
            state.models = models.clone();
        }

        // Raise the alarm, leave it open, or resolve it.
        let (p_value, shift) = compare(&pairs, self.version.rubric.scale());
        let has_new_model = !models.is_empty() && !models.is_subset(&state.models);
        let subject = format!("{name}@{number}");
        let open = alarms
            .open()
            .await?
            .into_iter()
            .find(|it| it.is_about(AlarmKind::JudgeDrift, &subject));
        let change = match open {
            None if p_value < RAISED_BELOW || has_new_model => {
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
                        if has_new_model { &renamed } else { "" }
                    ),
                    advice: format!(
                        "Scores from before and after do not compare. Pin the model's version, or check it with \
                         `juror calibrate` and run `juror alarms accept {name}`."
                    ),
                    since,
                    ..Alarm::new(AlarmKind::JudgeDrift, subject.clone(), now)
                })
            }
            Some(_) if p_value <= RESOLVED_ABOVE || has_new_model => None,
            open => {
                state.unchanged_at = Some(now);
                open.map(|alarm| {
                    alarm.resolved(now, "The judge scores its samples as it did at first.")
                })
            }
        };
        if alarms.save(&mut cycle, interval, change.as_slice()).await? {
            tracing::info!("checked the judge of {subject} for drift");
            change.iter().for_each(log);
        }
        Ok(())
    }

    /// Drops the samples that are no longer stored, and fills the set up with the latest ones.
    /// Returns whether to score now: the first check waits for a full set, and later ones do not.
    async fn choose(&self, State { first_scores, .. }: &mut State) -> Result<bool> {
        let records = &self.store.records;
        let wanted = usize::from(self.config.alarms.drift_samples);
        let mut kept = BTreeMap::new();
        first_scores.retain(|_, first| first.is_some());
        let stored = records.cursors_of(first_scores.keys()).await?;
        for (id, first) in std::mem::take(first_scores).into_iter().take(wanted) {
            if self.job_at(stored.get(&id).copied()).await?.is_some() {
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

    /// Asks the judge about each sample again. After one failure, no further sample is started.
    async fn score(&self, state: &State) -> Result<Rescored> {
        // The token is a child of the worker's, so that a check that stops does not stop the
        // worker.
        let stop = self.pipeline.admission.closing().child_token();
        let run = Run::new(self.pipeline.clone(), CALLS_AT_ONCE, Arc::new(Log), stop);
        let stored = self.store.records.cursors_of(state.first_scores.keys()).await?;
        let work = stream::iter(stored).then(|(id, cursor)| self.recheck_of(id, cursor).boxed());
        let work = work.try_filter_map(|recheck| std::future::ready(Ok(recheck))).boxed();

        let mut rescored = Rescored::default();
        let mut running = run.start(work, run::Order::AsFinished, None);
        while let Some((id, said)) = running.next().await {
            if let Some(verdict) = said.opinion.verdict {
                rescored.scores.insert(id, verdict.answer.score);
                rescored.models.extend(said.reply_models);
            }
        }
        match running.finish().why_incomplete() {
            // The error is logged, and a provider's message may quote the sample.
            Some(why) => Err(Error::unavailable(without_provider_text(&why))),
            None => Ok(rescored),
        }
    }

    /// The work for the sample of a stored result, or `None` if the sample is no longer stored.
    async fn recheck_of(&self, result_id: String, cursor: Cursor) -> Result<Option<Recheck>> {
        let read_at = Timestamp::now();
        let job = self.job_at(Some(cursor)).await?;
        let job = job.and_then(|job| Job::decode(job.as_bytes(), &mut JobIds::default()).ok());
        Ok(job.map(|job| Recheck { result_id, job, read_at, version: self.version.clone() }))
    }

    /// Reads the job of the result at `cursor` as JSON, if it is still stored.
    async fn job_at(&self, cursor: Option<Cursor>) -> Result<Option<String>> {
        let row = self.store.records.rows_at(Vec::from_iter(cursor), true).try_next().await?;
        Ok(row.and_then(|row| row.job))
    }
}

/// Asks the judge about one stored sample again.
struct Recheck {
    result_id: String,
    job: Job,
    read_at: Timestamp,
    version: Arc<Version>,
}

impl Work for Recheck {
    type Output = (String, Said);

    fn bytes(&self) -> usize {
        size::of_job(&self.job)
    }

    async fn perform(self, pipeline: &Pipeline) -> Done<Self::Output> {
        // A recheck goes without the sample's tags, so any `forget` stops the check. Going on with
        // fewer samples could resolve an alarm for want of evidence.
        let mut state = JobState::quoting_samples(self.read_at);
        let said = Box::pin(pipeline.recheck(self.job, &self.version, &mut state)).await;
        Done::new(said.map(|said| (self.result_id, said)), state.cost_usd)
    }
}

/// Returns the p-value of a sign test, and the shift in words. A judge that is only noisy moves
/// about as many scores up as down.
fn compare(pairs: &[Pair], scale: Scale) -> (f64, String) {
    let moved = pairs.iter().filter(|pair| !scale.agree(pair.first, pair.now));
    let (higher, lower): (Vec<&Pair>, Vec<_>) = moved.partition(|pair| pair.now > pair.first);
    let mean =
        |side: fn(&Pair) -> f64| pairs.iter().map(side).sum::<f64>() / pairs.len().max(1) as f64;
    let words = format!(
        "Of {} unchanged samples it scores {} lower and {} higher, and their mean goes from {:.3} to {:.3}.",
        pairs.len(),
        lower.len(),
        higher.len(),
        mean(|pair| pair.first.0),
        mean(|pair| pair.now.0)
    );
    (mcnemar(higher.len() as u64, lower.len() as u64), words)
}
