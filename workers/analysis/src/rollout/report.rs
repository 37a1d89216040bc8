//! Lays out a rollout's study as a [`Report`].

use std::fmt;

use juror_core::{Stage, Trial};

use super::{AgainstLabels, Flip, Opinion, RolloutState, Side, Study, objections};
use crate::{
    Basis,
    report::{Estimate, Histogram, Plot, Report, Tone, figure, interval, p_value, signed},
};

impl fmt::Display for RolloutState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, live, trial } = self;
        let Some(Trial { stage, version, percent }) = *trial else {
            return write!(f, "{name}@{live} is live, and no other version is on trial.");
        };
        let how =
            if stage == Stage::Shadow { "as well, in shadow" } else { "in its place, as a canary" };
        write!(f, "{name}@{live} is live. {name}@{version} scores {percent}% of its jobs {how}.")
    }
}

impl Study {
    pub fn to_report(&self) -> Report {
        of(self)
    }
}

fn of(study: &Study) -> Report {
    let Study { name, live, shift, trial, .. } = study;
    let mut report = Report::new(format!("Rollout of {name}"));
    match study.promoted.zip(study.candidate_version()) {
        Some((true, version)) => report.verdict(
            Tone::Good,
            format!("{name}@{version} is live. `juror rollout rollback {name}` undoes that."),
        ),
        Some((false, _)) => report.verdict(
            Tone::Bad,
            format!("Not promoted: {name}@{} stays live. --force overrides this.", live.version),
        ),
        None => report.text(
            RolloutState { name: name.clone(), live: live.version, trial: *trial }.to_string(),
        ),
    }
    let Some(candidate) = &study.candidate else { return report };
    let names = [live, candidate].map(|side| format!("{name}@{}", side.version));
    study.objections.iter().for_each(|objection| report.verdict(Tone::Open, &objection.message));
    if study.promoted.is_none() && study.objections.is_empty() {
        report.verdict(Tone::Good, format!("Nothing speaks against promoting {}.", names[1]));
    }
    study.notes.iter().for_each(|note| report.text(note));
    if let Some(failures) = &study.failures {
        report.text(format!("Among the pairs, {}", objections::describe_misses(failures)));
    }
    for labels in study.labels.iter().chain(&study.chosen_labels) {
        let AgainstLabels { basis, n, fixed, broken, p_value: p, .. } = labels;
        let mut text = format!(
            "On {n} {}, the candidate fixes {fixed} and breaks {broken} (p = {}).",
            basis.labels(),
            p_value(Some(*p))
        );
        if *basis != Basis::Random {
            text += " That describes only their samples, and not the traffic.";
        }
        report.text(text);
    }
    report.table(
        &["Pairs", "Agreement", "Kappa", "Up", "Down", "Shift", "95% interval", "p", "Test"],
        [[
            study.pairs.to_string(),
            figure(study.agreement),
            figure(study.kappa),
            study.up.to_string(),
            study.down.to_string(),
            signed(shift.difference),
            interval(shift.interval),
            p_value(shift.p_value),
            shift.test.to_string(),
        ]],
    );
    let sides = || names.iter().cloned().zip([live, candidate]);
    let header = [
        "Version",
        "Model",
        "Mean of pairs",
        "Scored",
        "Errors",
        "Skipped",
        "Error rate",
        "Cost",
        "A job",
    ];
    report.table(&header, sides().map(|(name, side)| side_row(name, side)));
    report.probes(&Vec::from_iter(sides().map(|(name, side)| (name, side.probe.as_ref()))));
    if let Some((difference, interval)) = shift.difference.zip(shift.interval) {
        let shares = sides().map(|(name, side)| Histogram { name, bins: side.histogram.clone() });
        report.plot("Share of pairs by score", Plot::Shares(shares.collect()));
        if let Some(confusion) = &study.confusion {
            let [row_title, column_title] = names.clone();
            let plot = Plot::Confusion { matrix: confusion.clone(), row_title, column_title };
            report.plot("Pairs by both scores", plot);
        }
        report.plot(
            "Candidate less live, with its 95% interval",
            Plot::Intervals(vec![Estimate { name: "shift".to_owned(), difference, interval }]),
        );
    }
    if study.up + study.down > 0 {
        report.heading(format!(
            "Samples that flipped: {} of {}",
            study.flipped.len(),
            study.up + study.down
        ));
    }
    report.table(&["Job", &names[0], &names[1], "Output"], study.flipped.iter().map(flip_row));
    report
}

fn side_row(name: String, side: &Side) -> [String; 9] {
    [
        name,
        side.model.clone().unwrap_or_default(),
        figure(side.mean),
        side.scored.to_string(),
        side.errors.to_string(),
        side.skipped.to_string(),
        figure(side.error_rate),
        format!("${:.4}", side.cost_usd),
        side.cost_per_job_usd.map_or("-".to_owned(), |usd| format!("${usd:.6}")),
    ]
}

fn flip_row(flip: &Flip) -> [String; 4] {
    let opinion = |Opinion { score, reason }: &Opinion| {
        format!(
            "{}: {}",
            score.map(|score| score.to_string()).unwrap_or_default(),
            reason.as_deref().unwrap_or_default()
        )
    };
    [
        flip.job_id.clone(),
        opinion(&flip.live),
        opinion(&flip.candidate),
        flip.output.clone().unwrap_or_default(),
    ]
}
