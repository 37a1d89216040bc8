//! Lays out a comparison as a [`Report`].

use juror_core::experiment::{Change, Recommendation};

use super::{Comparison, Metric, Side, Unmoved};
use crate::{
    figures::Figures,
    report::{Estimate, Histogram, Plot, Report, Tone, figure, interval, p_value, percent, signed},
};

pub(super) fn of(comparison: &Comparison) -> Report {
    let Comparison { control, candidate, metrics, .. } = comparison;
    let mut report = Report::new(format!("{candidate} against {control}"));
    let (tone, word) = match comparison.recommendation {
        Recommendation::Ship => (Tone::Good, "Ship"),
        Recommendation::Block => (Tone::Bad, "Block"),
        Recommendation::Inconclusive => (Tone::Open, "Inconclusive"),
    };
    report.verdict(tone, format!("{word}. {}", comparison.reasons.join(" ")));
    if let Some(more) = comparison.more_samples_per_arm {
        report.text(format!("About {more} more samples in each arm may settle it."));
    }
    let has = |count: fn(&Figures) -> u64| {
        metrics.iter().any(|it| count(&it.control.figures) + count(&it.candidate.figures) > 0)
    };
    if comparison.recommendation == Recommendation::Inconclusive {
        if has(|it| it.missing.errors + it.missing.skipped) {
            report.text("`juror retry` scores the samples that failed or were over budget.");
        }
        if has(|it| it.missing.cut) {
            report.text("A rule's `max_evidence_bytes` keeps long evidence from being cut.");
        }
    }
    for metric in metrics.iter().filter(|metric| metric.finding.change == Change::Worse) {
        let rubric = metric.rubric.as_deref().unwrap_or_default();
        report.text(format!(
            "`juror why {rubric} --control {control} --candidate {candidate}` says where it does worse."
        ));
    }
    comparison.notes.iter().for_each(|note| report.text(note));
    for Unmoved { rubric, n, score, spent_usd, .. } in &comparison.unmoved {
        let rubric = rubric.as_deref().unwrap_or_default();
        report.text(format!("{rubric} gave {score} to all {n} samples, for ${spent_usd:.4}. A score that never moves guards nothing."));
    }
    for metric in metrics.iter().filter(|metric| metric.finding.lopsided_errors) {
        report.verdict(
            Tone::Open,
            format!(
                "{} has more unscored samples in one arm, which can bias its means.",
                metric.name
            ),
        );
    }
    let header = [
        "Rubric",
        "Role",
        "Control (n)",
        "Candidate (n)",
        "Difference",
        "95% interval",
        "p",
        "Test",
        "Reading",
    ];
    report.table(&header, metrics.iter().map(row));
    let of_feedback = comparison.feedback.iter().map(|it| {
        let [control, candidate] =
            [it.control_rate, it.candidate_rate].map(|rate| rate.map(percent).unwrap_or_default());
        let found = it.finding.difference;
        [
            it.name.clone(),
            control,
            candidate,
            signed(found.difference),
            interval(found.interval),
            p_value(found.p_value),
        ]
    });
    report.table(&["Feedback", "Control", "Candidate", "Gain", "95% interval", "p"], of_feedback);
    let intervals = metrics.iter().filter_map(|Metric { name, finding, range, .. }| {
        Some(Estimate {
            name: name.clone(),
            difference: finding.difference.difference? / range,
            interval: finding.difference.interval?.map(|end| end / range),
        })
    });
    let intervals: Vec<_> = intervals.collect();
    if !intervals.is_empty() {
        report.plot(
            "Candidate less control, as a share of the scale, with 95% intervals",
            Plot::Intervals(intervals),
        );
    }
    for metric in metrics {
        details(
            &mut report,
            &metric.name,
            [(control, &metric.control), (candidate, &metric.candidate)],
        );
        for (source, found) in [("audits", &metric.audited), ("labels", &metric.corrected)] {
            let Some(found) = found else { continue };
            let difference = signed(Some(found.difference));
            let ends = interval(Some(found.interval));
            report.text(format!(
                "Corrected by the {source}, the difference is {difference} ({ends})."
            ));
        }
    }
    report
}

fn row(metric: &Metric) -> [String; 9] {
    let finding = &metric.finding;
    let found = finding.difference;
    let mean = |side: &Side| format!("{} ({})", figure(side.figures.mean), side.figures.n);
    // Holm's adjustment for testing several rubrics is shown only where it changes the p-value.
    let holm = finding.adjusted_p_value.filter(|adjusted| Some(*adjusted) != found.p_value);
    let reading = match finding.change {
        Change::Better => "better",
        Change::Worse => "worse",
        Change::Unclear if finding.holds == Some(true) => "holds",
        Change::Unclear => "unclear",
        Change::Untested => "too few",
    };
    [
        metric.name.clone(),
        metric.role.to_string(),
        mean(&metric.control),
        mean(&metric.candidate),
        signed(found.difference),
        interval(found.interval),
        p_value(found.p_value)
            + &holm.map(|p| format!(" (Holm {})", p_value(Some(p)))).unwrap_or_default(),
        found.test.to_string(),
        reading.to_owned(),
    ]
}

/// Adds one metric's section: each variant's figures, histogram and lowest scores.
fn details(report: &mut Report, name: &str, sides: [(&String, &Side); 2]) {
    report.heading(name);
    let row = |(variant, side): (&String, &Side)| {
        [std::slice::from_ref(variant), &side.figures.cells()[..]].concat()
    };
    report.table(&[&["Variant"], &Figures::HEADER[..]].concat(), sides.map(row));
    let shares = sides
        .map(|(variant, side)| Histogram { name: variant.clone(), bins: side.histogram.clone() });
    report.plot("Share of samples by score", Plot::Shares(shares.into()));
    if sides.iter().all(|(_, side)| side.lowest.is_empty()) {
        report.text("No score is below the top of the scale.");
    }
    let lowest = sides.iter().rev().flat_map(|(variant, side)| {
        side.lowest.iter().map(|low| {
            let [input, output] =
                [&low.input, &low.output].map(|text| text.clone().unwrap_or_default());
            [
                (*variant).clone(),
                low.job_id.clone(),
                low.score.to_string(),
                low.reason.clone(),
                input,
                output,
            ]
        })
    });
    report.table(&["Lowest of", "Job", "Score", "Reason", "Input", "Output"], lowest);
}
