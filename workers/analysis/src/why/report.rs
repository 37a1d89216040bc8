//! Puts the explanation of a fall into words, for the terminal, the pages and alarms.

use juror_core::{Scale, stats::SliceChange};

use super::{Finding, FoundSlice, Side, Why};
use crate::report::{Report, Tone, figure, interval, percent};

/// With fewer scores than this, a slice that is a tenth worse than the rest may go unseen.
const ENOUGH_SCORES: u64 = 1000;

pub(super) fn summary(why: &Why, scale: Scale) -> String {
    let Why { before, after, causes, .. } = why;
    let [from, to] = [before.mean, after.mean].map(figure);
    let fall = why.fall.unwrap_or_default();
    let moved = match before.variant.as_ref().zip(after.variant.as_ref()) {
        Some((control, candidate)) => {
            format!("{candidate} has a mean of {to}, and {control} of {from}.")
        }
        None if fall > scale.range() / 2000.0 => format!("The mean fell from {from} to {to}."),
        None => format!("The mean went from {from} to {to}."),
    };
    match why.finding {
        Finding::Causes => {
            let explained = figure(Some(causes.iter().filter_map(|it| it.fall).sum()));
            match causes.len() {
                1 => format!("{moved} One slice lowers it by {explained}."),
                count => format!("{moved} {count} slices lower it by {explained}."),
            }
        }
        Finding::Everything if after.n.min(before.n) < ENOUGH_SCORES => format!(
            "{moved} No slice stands out: everything fell alike, as far as {} scores can tell.",
            after.n.min(before.n)
        ),
        Finding::Everything => format!("{moved} No slice stands out: everything fell alike."),
        Finding::NoClearFall => {
            format!("{moved} That is no clear fall, and no slice has got worse.")
        }
        Finding::NothingToCompare => {
            let lacking = if after.n == 0 { after } else { before };
            let hint = if lacking.variant.is_none() {
                " Choose another time for the fall, as with --since."
            } else {
                ""
            };
            format!("There are no scores to compare for {}.{hint}", name_of(lacking))
        }
    }
}

pub(super) fn notes(why: &Why) -> Vec<String> {
    let Why { before, after, coincides, .. } = why;
    let mut notes = Vec::new();
    if !coincides.is_empty() {
        let names = Vec::from_iter(coincides.iter().map(ToString::to_string)).join(" and ");
        notes.push(format!(
            "At that time {names} took over all the traffic, so there is none left to hold it against."
        ));
    }
    if after.no_reply_rate > before.no_reply_rate + 0.005 {
        let [from, to] = [before.no_reply_rate, after.no_reply_rate].map(percent);
        notes.push(format!("Runs with no reply went from {from} to {to} of the traffic."));
    }
    if before.unscored_share.max(after.unscored_share) >= 0.01 {
        let [from, to] = [before.unscored_share, after.unscored_share].map(percent);
        notes.push(format!(
            "The means leave out the traffic that has no score: {from}, and then {to}."
        ));
    }
    for feedback in why.feedback.iter().filter(|it| (it.share - it.share_before).abs() >= 0.005) {
        let [from, to] = [feedback.share_before, feedback.share].map(percent);
        notes.push(format!(
            "Beside that, the feedback {} went from {from} to {to} of the traffic.",
            feedback.slice
        ));
    }
    if before.read_share.min(after.read_share) < 1.0 {
        notes.push("There are very many results, so an even spread of them was read.".to_owned());
    }
    notes
}

fn name_of(side: &Side) -> String {
    let time = |at: jiff::Timestamp| at.strftime("%F %R UTC");
    match (&side.variant, side.since, side.until) {
        (Some(variant), ..) => format!("the variant {variant}"),
        (None, Some(since), Some(until)) => format!("{} to {}", time(since), time(until)),
        (None, Some(since), None) => format!("the time from {}", time(since)),
        (None, None, _) => "that time".to_owned(),
    }
}

impl FoundSlice {
    /// Says in a few words what has happened to the slice.
    pub fn what_changed(&self) -> String {
        let [mean_before, mean] = [self.mean_before, self.mean].map(figure);
        let [share_before, share] = [self.share_before, self.share].map(percent);
        match self.change {
            Some(SliceChange::New) => {
                format!("is new, and scores {mean} on {share} of the traffic")
            }
            Some(SliceChange::Worse) => {
                format!("got worse, from {mean_before} to {mean}, on {share} of the traffic")
            }
            Some(SliceChange::Grew) => {
                format!("scores {mean}, and grew from {share_before} to {share} of the traffic")
            }
            Some(SliceChange::WorseAndGrew) => format!(
                "got worse, from {mean_before} to {mean}, and grew from {share_before} to {share} of the traffic"
            ),
            None => format!("scores {mean} on {share} of the traffic"),
        }
    }

    /// The slice, with any others that hold the same samples.
    pub fn names(&self) -> String {
        let all = [&self.name].into_iter().chain(&self.same_as);
        Vec::from_iter(all.map(ToString::to_string)).join(", or ")
    }
}

impl Why {
    /// Says it all in a few lines, for an alarm.
    pub fn in_brief(&self) -> String {
        let cause = |it: &FoundSlice| {
            format!(
                "{} {}. Its part of the fall is {}.",
                it.names(),
                it.what_changed(),
                figure(it.fall)
            )
        };
        let of_replies = |it: &FoundSlice| format!("{} has more runs with no reply.", it.names());
        // The alarm has its own level to compare with, which is from a longer time.
        let lines = [format!("Against the week before: {}", self.summary)]
            .into_iter()
            .chain(self.causes.iter().map(cause));
        let lines = lines.chain(self.no_reply_causes.iter().map(of_replies));
        Vec::from_iter(lines.chain(self.notes.iter().cloned())).join("\n")
    }

    pub fn to_report(&self) -> Report {
        let version = self.version.map(|version| format!("@{version}")).unwrap_or_default();
        let mut report = Report::new(match &self.after.variant {
            Some(candidate) => {
                format!("Where {candidate} does worse under {}{version}", self.rubric)
            }
            None => format!("Why {}{version} fell", self.rubric),
        });
        let has_fallen = matches!(self.finding, Finding::Causes | Finding::Everything);
        report.verdict(if has_fallen { Tone::Bad } else { Tone::Open }, &self.summary);
        let side = |(name, side): (&str, &Side)| {
            [
                name.to_owned(),
                name_of(side),
                side.n.to_string(),
                figure(side.mean),
                interval(side.interval),
            ]
        };
        let names = if self.after.variant.is_some() {
            ["Control", "Candidate"]
        } else {
            ["Before", "After"]
        };
        let sides = [(names[0], &self.before), (names[1], &self.after)].map(side);
        report.table(&["", "Traffic", "n", "Mean", "95% interval"], sides);

        let row = |it: &FoundSlice| {
            let kind = it.failure_kind.as_ref().map(|kind| kind.slice.value.clone());
            let example = it.examples.first().map(|example| example.job_id.clone());
            let fall = it.fall.map(|fall| figure(Some(fall)));
            [
                fall.unwrap_or_default(),
                it.names(),
                it.what_changed(),
                kind.unwrap_or_default(),
                example.unwrap_or_default(),
            ]
        };
        for (heading, slices) in [
            ("Causes", &self.causes),
            (
                "Causes of more runs with no reply, with the share of runs that got one",
                &self.no_reply_causes,
            ),
            ("Weak, and no cause", &self.weak),
        ] {
            if !slices.is_empty() {
                report.heading(heading);
                report.table(
                    &["Part", "Slice", "What it does", "Fails by", "Example"],
                    slices.iter().map(row),
                );
            }
        }
        if self.finding == Finding::Causes {
            let meaning = if self.unexplained < Some(0.0) {
                ", since the rest of the traffic rose"
            } else {
                ""
            };
            report.text(format!("\nUnexplained: {}{meaning}", figure(self.unexplained)));
        }
        self.notes.iter().for_each(|note| report.text(note));
        report
    }
}
