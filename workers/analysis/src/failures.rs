//! Gives each kind of failure's share of all the traffic that a rubric scored, by joining the
//! rubric's scores to the labels of the rubric that follows it.

use std::{cmp::Reverse, collections::BTreeMap};

use futures_util::future::try_join;
use jiff::Timestamp;
use juror_base::model::{Error, Result, counted};
use juror_core::{
    Lane, RubricRef, Scale, Slice,
    stats::{Course, Observation, Traffic},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    Example, ResultSource,
    report::{Report, Tone, percent},
    sliced::{Row, Sliced},
    slices::Sorted,
    trend::{History, Trend},
};

/// The label for failures that fit no other.
pub const OTHER: &str = "other";
/// The kind of the runs that gave the user no reply, which no judge has to sort.
const NO_REPLY: &str = "no_reply";
/// A new list is worth drafting once `other` has this share of the latest sorted failures, and at
/// least the count below.
const REDRAFT_SHARE: f64 = 0.25;
const REDRAFT_COUNT: usize = 10;
const LATEST_FAILURES: usize = 200;

/// The report of `juror failures`.
#[derive(Serialize, JsonSchema)]
pub struct Failures {
    pub rubric: String,
    pub version: Option<u32>,
    pub lane: Option<Lane>,
    /// The version that sorts the failures, as `NAME@N`.
    pub sorted_by: String,
    /// The highest score that counts as a failure.
    pub max_score: f64,
    /// The start of the traffic that the shares are of, if they are not of all of it.
    pub since: Option<Timestamp>,
    /// The scores that were read.
    pub n: u64,
    /// The share of the results that was read, which is below 1 if there are very many.
    pub read_share: f64,
    /// The share of the traffic that failed, in any way.
    pub failure_share: Option<f64>,
    /// How many of the failures have no kind. The intervals allow for them to be of any.
    pub unsorted: u64,
    /// The commonest first.
    pub kinds: Vec<Kind>,
    /// Whether `other` has grown enough to draft the kinds again.
    pub draft_again: bool,
    pub notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FailureKind")]
pub struct Kind {
    pub name: String,
    pub description: Option<String>,
    /// Of all the traffic that the rubric scored. Null while no failure is sorted.
    pub share: Option<f64>,
    /// The 95% interval of `share`.
    pub interval: Option<[f64; 2]>,
    /// The failures of this kind.
    pub n: u64,
    pub state: Course,
    /// The share over time, oldest first.
    pub trend: Vec<TrendShare>,
    /// The latest.
    pub examples: Vec<Example>,
    /// The slice that holds these failures. Runs with no reply have none.
    #[schemars(with = "Option<String>")]
    pub slice: Option<Slice>,
}

#[derive(Serialize, JsonSchema)]
pub struct TrendShare {
    pub since: Timestamp,
    pub share: f64,
}

/// What came of one scored sample.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Passed,
    NoReply,
    /// A failure, with the index of its label.
    Sorted(usize),
    Unsorted,
}

/// Reads about `most` of the rubric's results, spread evenly over all that the source has.
pub async fn failures(source: &ResultSource, rubric: &RubricRef, most: usize) -> Result<Failures> {
    // The follower's name is taken for its leader's.
    let leader = source.current(rubric)?.follows().map(|follows| follows.rubric.clone());
    let named_follower = leader.is_some().then(|| source.pinned(rubric));
    let rubric = &leader.map_or(rubric.clone(), |name| RubricRef { name, version: None });
    let name = &rubric.name;
    if !source.current(rubric)?.has_scores() {
        return Err(Error::invalid(format!(
            "`{name}` gives labels and no scores, so it has no failures; `juror summary --rubric {name}` shows its shares"
        )));
    }
    let follower = named_follower.or_else(|| source.follower_of(name)).ok_or_else(|| {
        Error::not_found(format!(
            "no stored rubric sorts the failures of `{name}`; `juror discover failures {name}` drafts one"
        ))
    })?;
    let sorter = source.current(&follower)?;

    let reading = Box::pin(Sliced::read(source, rubric, most));
    let (mut sliced, sorted) = try_join(reading, Box::pin(source.sorted_by(&follower))).await?;
    let main = Sliced::keep_main_pool(&mut [&mut sliced]);
    let meaning = main.as_ref().and_then(|group| group.meaning.as_ref().ok());
    let scale = meaning.map_or(source.current(rubric)?.scale(), |meaning| meaning.scale);
    let max_score = sorter.follows().expect("it is a follower").highest_failure(scale);
    let mut samples = fates(&sliced, &sorted, max_score);

    // Failures from before the sorting began are of no known kind, and may be unlike later ones.
    let mut since = source.query(None).since;
    let mut notes = Vec::new();
    let first_sorted = samples.iter().position(|(_, fate)| matches!(fate, Fate::Sorted(_)));
    let earlier = first_sorted.map_or(0, |first| count(&samples[..first], Fate::Unsorted));
    if let Some(first) = first_sorted.filter(|_| earlier >= REDRAFT_COUNT) {
        samples.drain(..first);
        since = samples[0].0.observation.time.and_then(|it| Timestamp::from_microsecond(it).ok());
        notes.push(format!(
            "The shares start when {follower} began to sort. {} came before that.",
            counted(earlier as u64, "failure")
        ));
    }

    let mut kinds = Vec::new();
    let has_no_replies = count(&samples, Fate::NoReply) > 0;
    let labels = (0..sorted.labels.len()).map(Fate::Sorted);
    for fate in Vec::from_iter(labels.chain(has_no_replies.then_some(Fate::NoReply))) {
        let mut kind = Box::pin(kind(source, &samples, fate)).await?;
        if let Fate::Sorted(label) = fate {
            kind.name.clone_from(&sorted.labels[label].0);
            kind.description = sorter.description_of(&kind.name).map(str::to_owned);
            kind.slice = Some(Slice { kind: sorted.kind.clone(), value: kind.name.clone() });
        }
        kinds.push(kind);
    }
    kinds.sort_by(|a, b| b.share.unwrap_or_default().total_cmp(&a.share.unwrap_or_default()));

    let weight = weight_of(&samples, |_| true);
    Ok(Failures {
        rubric: name.clone(),
        version: main.as_ref().and_then(|group| group.rubric.version),
        lane: main.and_then(|group| group.lane),
        sorted_by: follower.to_string(),
        max_score,
        since,
        n: samples.len() as u64,
        read_share: sliced.read_share,
        failure_share: (weight > 0.0)
            .then(|| weight_of(&samples, |it| it != Fate::Passed) / weight),
        unsorted: count(&samples, Fate::Unsorted) as u64,
        kinds,
        draft_again: is_worth_redrafting(&samples, &sorted),
        notes,
    })
}

/// Lists the scored samples in the order of time, each with what came of it.
fn fates<'a>(sliced: &'a Sliced, sorted: &Sorted, max_score: f64) -> Vec<(&'a Row, Fate)> {
    let with_fate = |row: &'a Row| {
        let fate = match row.observation.score? {
            score if score > max_score => Fate::Passed,
            _ if row.observation.is_no_reply => Fate::NoReply,
            _ => sorted.label_of(row.sample).map_or(Fate::Unsorted, Fate::Sorted),
        };
        Some((row, fate))
    };
    let mut samples = Vec::from_iter(sliced.rows.iter().filter_map(with_fate));
    samples.sort_by_key(|(row, _)| row.observation.time);
    samples
}

fn count(samples: &[(&Row, Fate)], wanted: Fate) -> usize {
    samples.iter().filter(|(_, fate)| *fate == wanted).count()
}

fn weight_of(samples: &[(&Row, Fate)], is_wanted: impl Fn(Fate) -> bool) -> f64 {
    samples
        .iter()
        .filter(|(_, fate)| is_wanted(*fate))
        .fold(0.0, |sum, it| sum + it.0.observation.draw.weight())
}

/// Works out the figures of one kind, which the caller names unless it is that of no reply.
async fn kind(source: &ResultSource, samples: &[(&Row, Fate)], wanted: Fate) -> Result<Kind> {
    let is_unknown = |fate: Fate| fate == Fate::Unsorted && wanted != Fate::NoReply;
    let observation = |(row, fate): &(&Row, Fate)| Observation {
        score: (!is_unknown(*fate)).then_some(f64::from(*fate == wanted)),
        is_no_reply: false,
        ..row.observation
    };
    let observations = Vec::from_iter(samples.iter().map(observation));
    let traffic = Traffic::of(Scale::BINARY, observations.iter().copied());

    // The share takes the unsorted failures to be like the sorted ones. The interval does not.
    let sorted = weight_of(samples, |fate| matches!(fate, Fate::Sorted(_)));
    let unknown = weight_of(samples, is_unknown);
    let own = weight_of(samples, |fate| fate == wanted);
    let own_of_unknown = if unknown > 0.0 { own / sorted } else { 0.0 };
    let share = (own + unknown * own_of_unknown) / weight_of(samples, |_| true);
    let mut history = History::default();
    for observation in &observations {
        history
            .add(Observation { score: observation.score.or(Some(own_of_unknown)), ..*observation });
    }
    let points = Trend::points(&[&history.trend(&traffic)]).into_iter().flatten();
    let points = points.filter(|point| point.mean.is_finite());

    let mut latest = Vec::from_iter(samples.iter().filter(|it| it.1 == wanted).map(|it| it.0));
    latest.sort_by_key(|row| Reverse(row.observation.time));
    Ok(Kind {
        name: NO_REPLY.to_owned(),
        description: Some("The application gave the user no reply".to_owned()),
        share: share.is_finite().then_some(share),
        interval: traffic.interval(),
        n: latest.len() as u64,
        state: Course::of(&observations),
        trend: points.map(|point| TrendShare { since: point.since, share: point.mean }).collect(),
        examples: source.examples(latest).await?,
        slice: None,
    })
}

fn is_worth_redrafting(samples: &[(&Row, Fate)], sorted: &Sorted) -> bool {
    let labels = samples.iter().rev().filter_map(|(_, fate)| match fate {
        Fate::Sorted(label) => Some(sorted.labels[*label].0.eq_ignore_ascii_case(OTHER)),
        _ => None,
    });
    let mut counts = BTreeMap::from([(false, 0), (true, 0)]);
    labels.take(LATEST_FAILURES).for_each(|is_other| *counts.entry(is_other).or_default() += 1);
    let [named, other] = [counts[&false], counts[&true]];
    other >= REDRAFT_COUNT && other as f64 >= REDRAFT_SHARE * (named + other) as f64
}

impl Kind {
    /// The kind's state in a word or two, or nothing if it is steady.
    pub fn news(&self) -> &'static str {
        match self.state {
            Course::New => "new",
            Course::Back => "came back",
            Course::Growing => "growing",
            Course::Shrinking => "shrinking",
            Course::Gone => "stopped",
            Course::Steady => "",
        }
    }

    /// The interval of the share, in percent.
    pub fn range(&self) -> String {
        self.interval
            .map_or("-".to_owned(), |[low, high]| format!("{} to {}", percent(low), percent(high)))
    }
}

impl Failures {
    pub fn to_report(&self) -> Report {
        let Self { rubric, sorted_by, max_score, .. } = self;
        let mut report = Report::new(format!("Kinds of failure of {rubric}"));
        let Some(failure_share) = self.failure_share else {
            report.text("No scores match.");
            return report;
        };
        let since = self.since.map(|since| format!(" from {} UTC on", since.strftime("%F %R")));
        report.text(format!(
            "{} of the traffic{} scored {max_score} or less, by {}.",
            percent(failure_share),
            since.unwrap_or_default(),
            counted(self.n, "score")
        ));
        let row = |kind: &Kind| {
            [
                kind.name.clone(),
                kind.share.map_or("-".to_owned(), percent),
                kind.range(),
                kind.n.to_string(),
                kind.news().to_owned(),
                kind.examples.first().map(|it| it.job_id.clone()).unwrap_or_default(),
            ]
        };
        let header = ["Kind", "Share of traffic", "95% interval", "n", "Lately", "Example"];
        report.table(&header, self.kinds.iter().map(row));
        self.notes.iter().for_each(|note| report.text(note));
        if self.unsorted > 0 {
            report.text(format!(
                "The intervals allow for {} with no kind. `juror backfill {sorted_by} --max-usd USD` sorts those.",
                counted(self.unsorted, "failure")
            ));
        }
        if self.draft_again {
            let advice = format!(
                "Many of the latest failures are `{OTHER}`. `juror discover failures {rubric}` drafts new kinds."
            );
            report.verdict(Tone::Open, advice);
        }
        report
    }
}
