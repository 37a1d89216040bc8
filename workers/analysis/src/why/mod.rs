//! Explains why a rubric's mean is lower in one period than in another, or under one variant than
//! under another. It reads the store, and calls no judge. `juror_core::stats::weak_slices` has the
//! method.

mod findings;
mod report;

use futures_util::future::try_join;
use jiff::{SignedDuration, Timestamp};
use juror_base::model::{Error, Result, Scorer};
use juror_core::{
    Lane, RubricRef, Scale,
    stats::{Observation, SliceChange, Traffic},
};
use juror_store::Cursor;
use schemars::JsonSchema;
use serde::Serialize;

use self::findings::{Outcome, Search};
use crate::{
    Example, FeedbackShare, NamedSlice, ResultSource, feedback,
    sliced::{Row, Sliced, traffic_of},
};

/// How much time before the fall it is held against.
const EARLIER_PERIOD: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Of a period with more results than this, an even spread is read. That many scores show a slice
/// that costs the mean a thousandth.
const MOST_RESULTS: usize = 50_000;

pub struct WhyRequest {
    pub rubric: RubricRef,
    pub sides: Sides,
    pub until: Option<Timestamp>,
}

/// What is held against what.
#[derive(Clone)]
pub enum Sides {
    /// The samples from this time on, against those of the week before.
    Since(Timestamp),
    /// The results from an alarm's first on, against the earlier ones of the week before `since`.
    Alarm { first: Cursor, since: Timestamp },
    /// An experiment's candidate, against its control.
    Variants { control: String, candidate: String, since: Option<Timestamp> },
}

/// The report of `juror why`. For an experiment, `before` is the control and `after` the candidate.
#[derive(Serialize, JsonSchema)]
pub struct Why {
    pub rubric: String,
    pub version: Option<u32>,
    pub lane: Option<Lane>,
    #[serde(flatten)]
    pub scorer: Scorer,
    pub finding: Finding,
    /// The finding in a sentence or two.
    pub summary: String,
    pub before: Side,
    pub after: Side,
    /// The mean before, less the mean after.
    pub fall: Option<f64>,
    /// The part of `fall` that no cause accounts for.
    pub unexplained: Option<f64>,
    /// The slices that made the mean fall, the largest part first.
    pub causes: Vec<FoundSlice>,
    /// The slices that do badly in both periods.
    pub weak: Vec<FoundSlice>,
    /// If the rubric does not score runs with no reply, the slices that made those more common.
    /// Their `mean` is the share of runs with a reply.
    pub no_reply_causes: Vec<FoundSlice>,
    /// The slices that took over all the traffic at that time. Nothing is left to hold them against.
    pub coincides: Vec<NamedSlice>,
    /// How common the worst of each kind of feedback was. That is an effect, and never a cause.
    pub feedback: Vec<FeedbackShare>,
    /// The lowest of the later scores.
    pub examples: Vec<Example>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// Some slices have a clear part in the fall.
    Causes,
    /// The mean has fallen, and no slice has fallen more than the rest.
    Everything,
    NoClearFall,
    /// One side has no scores by the same rubric version and judge as the other.
    NothingToCompare,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WhySide")]
pub struct Side {
    pub mean: Option<f64>,
    /// The scores that were read.
    pub n: u64,
    /// The 95% interval of the mean, whatever the unscored samples would have scored.
    pub interval: Option<[f64; 2]>,
    pub unscored_share: f64,
    pub no_reply_rate: f64,
    /// The share of the results that was read, which is below 1 for a period of very many.
    pub read_share: f64,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

/// A slice that does worse than the traffic around it.
#[derive(Serialize, JsonSchema)]
pub struct FoundSlice {
    #[serde(flatten)]
    pub name: NamedSlice,
    /// Other slices that hold the very same samples, and so cannot be told from this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub same_as: Vec<NamedSlice>,
    /// For a cause, how it came to cost more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<SliceChange>,
    /// For a cause, its part of the fall.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fall: Option<f64>,
    /// The slice's share of the later traffic.
    pub share: f64,
    pub mean: Option<f64>,
    pub n: u64,
    pub share_before: f64,
    pub mean_before: Option<f64>,
    /// The commonest kind of failure in the slice, if a rubric sorts the failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_kind: Option<NamedSlice>,
    pub examples: Vec<Example>,
}

pub async fn why(source: &ResultSource, request: WhyRequest) -> Result<Why> {
    let WhyRequest { rubric, sides, until } = request;
    let current = source.current(&rubric)?;
    if !current.has_scores() {
        return Err(Error::invalid(format!(
            "`{rubric}` gives labels and no scores, so it has no mean that could fall"
        )));
    }

    // Read both sides, and keep the scores that compare.
    let sources = sources(&source.rereadable()?, &sides, until)?;
    let read = |source| Box::pin(Sliced::read(source, &rubric, MOST_RESULTS));
    let (mut before, mut after) = try_join(read(&sources[0]), read(&sources[1])).await?;
    if before.rows.is_empty()
        && after.rows.is_empty()
        && let Some(message) = source.why_nothing_matches(&source.query(None)).await?
    {
        return Err(Error::invalid(message));
    }
    let had_scores =
        [&before, &after].map(|it| it.rows.iter().any(|row| row.observation.score.is_some()));
    let main = Sliced::keep_main_pool(&mut [&mut before, &mut after]);
    let is_experiment = matches!(sides, Sides::Variants { .. });
    let mut notes = Vec::new();
    if is_experiment {
        notes.extend(keep_shared_time([&mut before, &mut after]));
    }
    let meaning = main.as_ref().and_then(|group| group.meaning.as_ref().ok());
    let scale = meaning.map_or(current.scale(), |meaning| meaning.scale);
    let periods = [&before, &after];
    let traffic = periods.map(|period| traffic_of(scale, &period.rows));

    // Look for causes in the scores, and among the runs with no reply that have none.
    let search = Box::pin(Search::prepare(&sources, &rubric.name, periods, is_experiment)).await?;
    let found = Box::pin(search.weak_slices(Outcome::Score(scale))).await?;
    let (causes, weak): (Vec<_>, _) = found.into_iter().partition(|it| it.change.is_some());
    let is_unscored_run = |it: &Observation| it.is_no_reply && it.score.is_none();
    let mut no_reply_causes = Vec::new();
    if after.rows.iter().any(|row| is_unscored_run(&row.observation)) {
        no_reply_causes = Box::pin(search.weak_slices(Outcome::Reply)).await?;
        no_reply_causes.retain(|it| it.change.is_some());
    }

    let change = traffic[1].change_from(&traffic[0]);
    let fall = change.difference.map(|rise| -rise);
    let finding = match fall {
        None => Finding::NothingToCompare,
        Some(_) if !causes.is_empty() => Finding::Causes,
        Some(fall) if fall > 0.0 && change.is_significant() => Finding::Everything,
        Some(_) => Finding::NoClearFall,
    };
    if finding == Finding::NothingToCompare && had_scores == [true; 2] {
        notes.push(format!(
            "The two sides were scored by different versions or judges, or in different lanes, and \
             such scores do not compare. `juror backfill {}@N` scores both with one version.",
            rubric.name
        ));
    }
    if finding == Finding::Everything
        && !periods.iter().any(|period| period.has_slices_of_samples())
    {
        notes.push(
            "No tools or documents were seen, so none could be named. They are read from the samples, \
             which takes `store_samples`, or `juror results --samples` for a file."
                .to_owned(),
        );
    }
    let side = |at: usize| side(&sources[at], &traffic[at], periods[at].read_share);
    let mut why = Why {
        rubric: rubric.name.clone(),
        version: main.as_ref().and_then(|group| group.rubric.version),
        lane: main.as_ref().and_then(|group| group.lane),
        scorer: main.map(|group| group.scorer.clone()).unwrap_or_default(),
        finding,
        summary: String::new(),
        before: side(0),
        after: side(1),
        fall,
        unexplained: fall.map(|fall| fall - causes.iter().filter_map(|it| it.fall).sum::<f64>()),
        coincides: match finding {
            Finding::Causes | Finding::Everything => Box::pin(search.took_over()).await?,
            Finding::NoClearFall | Finding::NothingToCompare => Vec::new(),
        },
        causes,
        weak,
        no_reply_causes,
        feedback: Box::pin(feedback::shares(&sources[0], periods)).await?,
        examples: source.examples(lowest(&after, scale)).await?,
        notes,
    };
    if let Sides::Alarm { since, .. } = sides {
        why.before.until = Some(since);
    }
    why.put_in_words(scale);
    Ok(why)
}

/// Narrows the source to each of the two sides.
fn sources(
    source: &ResultSource,
    sides: &Sides,
    until: Option<Timestamp>,
) -> Result<[ResultSource; 2]> {
    let week_before = |since: Timestamp| since.saturating_sub(EARLIER_PERIOD).ok();
    Ok(match sides.clone() {
        Sides::Since(since) if until.is_some_and(|until| until <= since) => {
            return Err(Error::invalid(format!(
                "`until` must be later than `since`, which is {since:.0}"
            )));
        }
        Sides::Since(since) => [
            source.narrowed(|it| (it.since, it.until) = (week_before(since), Some(since))),
            source.narrowed(|it| (it.since, it.until) = (Some(since), until)),
        ],
        Sides::Alarm { first, since } => [
            source.narrowed(|it| (it.since, it.before) = (week_before(since), Some(first))),
            source.narrowed(|it| {
                (it.since, it.until, it.after) = (Some(since), until, Some(Cursor(first.0 - 1)))
            }),
        ],
        Sides::Variants { control, candidate, .. } if control == candidate => {
            return Err(Error::invalid("the control and the candidate name the same variant"));
        }
        Sides::Variants { control, candidate, since } => [control, candidate].map(|variant| {
            source.narrowed(|it| (it.since, it.until, it.variant) = (since, until, Some(variant)))
        }),
    })
}

/// Keeps the samples from the time in which both variants had traffic, since anything else that
/// changed would be blamed on the candidate. Returns a note if that matters to the reader.
fn keep_shared_time(arms: [&mut Sliced; 2]) -> Option<String> {
    let span = |arm: &Sliced| {
        let dated = arm.rows.iter().filter(|row| !row.group.is_undated);
        let times = dated.filter_map(|row| row.observation.time);
        times.clone().min().zip(times.max())
    };
    let [control, candidate] = [span(arms[0])?, span(arms[1])?];
    let shared = control.0.max(candidate.0)..=control.1.min(candidate.1);
    let is_shared = |row: &Row| row.observation.time.is_some_and(|it| shared.contains(&it));
    let counts = arms.each_ref().map(|arm| arm.rows.iter().filter(|row| is_shared(row)).count());
    let sizes = arms.each_ref().map(|arm| arm.rows.len());
    if counts[0].min(counts[1]) * 10 < sizes[0].min(sizes[1]) {
        return Some(
            "The variants did not have traffic at the same time, so anything else that changed is in \
             the difference."
                .to_owned(),
        );
    }
    if counts[0] * 10 >= sizes[0] * 9 && counts[1] * 10 >= sizes[1] * 9 {
        return None;
    }
    arms.into_iter().for_each(|arm| arm.rows.retain(is_shared));
    Some(
        "Only the samples from the time in which both variants had traffic are compared."
            .to_owned(),
    )
}

/// The rows with a score below the top of the scale, the lowest first and then the latest.
fn lowest(period: &Sliced, scale: Scale) -> Vec<&Row> {
    let score = |row: &Row| row.observation.score.unwrap_or(scale.max.0);
    let mut low = Vec::from_iter(period.rows.iter().rev().filter(|row| score(row) < scale.max.0));
    low.sort_by(|a, b| score(a).total_cmp(&score(b)));
    low
}

fn side(source: &ResultSource, traffic: &Traffic, read_share: f64) -> Side {
    let query = source.query(None);
    Side {
        mean: traffic.scores().mean(),
        n: traffic.scores().n(),
        interval: traffic.interval(),
        unscored_share: traffic.unscored_share(),
        no_reply_rate: traffic.no_reply_rate(),
        read_share,
        since: query.since,
        until: query.until,
        variant: query.variant,
    }
}

impl Why {
    fn put_in_words(&mut self, scale: Scale) {
        self.summary = report::summary(self, scale);
        self.notes.extend(report::notes(self));
    }
}
