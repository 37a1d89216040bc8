//! Lays out a calibration as a [`Report`].

use juror_core::stats::Confusion;

use super::{Calibration, Disagreement, Figures};
use crate::{
    Basis,
    report::{Plot, Report, Tone, figure, percent},
};

pub(super) fn of(calibration: &Calibration) -> Report {
    let Calibration { rubric, figures, chosen, gate, left_out, .. } = calibration;
    let by = calibration.model.as_ref().map(|model| format!(" by {model}")).unwrap_or_default();
    let mut report = Report::new(format!("{rubric}{by} against the labels"));
    if let Some(reason) = &gate.reason {
        report.verdict(if gate.passed == Some(true) { Tone::Good } else { Tone::Bad }, reason);
    }
    calibration.warnings.iter().for_each(|warning| report.verdict(Tone::Open, warning));
    // The sentence about the basis would overstate labels that have gaps, and a warning above has
    // already said what those describe.
    let has_gaps = calibration.skipped_by_reviewers > 0 || calibration.unlabelled_share.is_some();
    if figures.basis != Basis::Chosen && !has_gaps {
        report.text(figures.basis.meaning());
    }
    let left_out = [
        (left_out.errors, "whose job ended in an error"),
        (left_out.skipped, "whose job was skipped"),
        (left_out.cut, "whose evidence Juror cut"),
        (left_out.no_reply, "whose user got no reply"),
        (left_out.of_another_scorer, "that an earlier model or other settings scored"),
        (left_out.of_files, "on files, which are not pooled with live traffic"),
        (left_out.unmatched, "with no result"),
        (left_out.ambiguous, "whose id several samples have (see --variant)"),
        (left_out.blank, "blank"),
        (left_out.disputed, "on which the reviewers are evenly split"),
        (left_out.on_another_scale, "given on another scale"),
    ];
    let left_out: Vec<_> = left_out
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, why)| format!("{count} {why}"))
        .collect();
    if !left_out.is_empty() {
        report.text(format!("Labels left out: {}.", left_out.join(", ")));
    }
    report.table(
        &["On", "n", "Accuracy", "Kappa", "Linear kappa", "Quadratic kappa", "Spearman", "Tau-b"],
        [figures].into_iter().chain(chosen).map(row),
    );
    if chosen.is_some() {
        report
            .text("The chosen labels describe only their own samples, and enter no other figure.");
    }
    if let Some(people) = &calibration.people {
        report.text(format!(
            "On the {} samples that several people labelled, their own accuracy is {} and their kappa {}. Expect no more of a judge.",
            people.samples,
            figure(people.agreement.accuracy),
            figure(people.agreement.kappa),
        ));
    }
    report.plot("Share of samples by score", Plot::Shares(calibration.histograms.clone()));
    if let Some(rate) = calibration.flip_rate {
        report
            .text(format!("{} of the verdicts changed with the order of the two.", percent(rate)));
    }
    if !calibration.categories.is_empty() {
        super::categories::table(&mut report, &calibration.categories);
    } else if let Some(confusion) = &calibration.confusion {
        report.plot(
            "Confusion matrix",
            Plot::Confusion {
                matrix: confusion.clone(),
                row_title: "label".to_owned(),
                column_title: "judge".to_owned(),
            },
        );
        matrix(&mut report, confusion, calibration);
    }
    [figures].into_iter().chain(chosen).for_each(|figures| disagreements(&mut report, figures));
    report
}

fn row(Figures { basis, n, agreement, .. }: &Figures) -> Vec<String> {
    let figures = [
        agreement.accuracy,
        agreement.kappa,
        agreement.linear_kappa,
        agreement.quadratic_kappa,
        agreement.spearman,
        agreement.kendall_tau,
    ];
    [vec![basis.labels().to_owned(), n.to_string()], figures.map(figure).into()].concat()
}

fn disagreements(report: &mut Report, figures: &Figures) {
    if figures.disagreeing > 0 {
        report.heading(format!(
            "Disagreements with the {}: {} of {}",
            figures.basis.labels(),
            figures.disagreements.len(),
            figures.disagreeing
        ));
    }
    let rows = figures.disagreements.iter().map(|Disagreement { label, categories, sample }| {
        let [label, score] =
            categories.clone().unwrap_or([label.to_string(), sample.score.to_string()]);
        let [input, output] =
            [&sample.input, &sample.output].map(|text| text.clone().unwrap_or_default());
        [sample.job_id.clone(), label, score, sample.reason.clone(), input, output]
    });
    report.table(&["Job", "Label", "Score", "Reason", "Input", "Output"], rows);
}

/// Adds the confusion matrix as a table, with each label's precision and recall.
fn matrix(report: &mut Report, confusion: &Confusion, calibration: &Calibration) {
    let scores: Vec<_> = confusion.columns.iter().map(|score| format!("Judge {score}")).collect();
    let header = ["Label"]
        .into_iter()
        .chain(scores.iter().map(String::as_str))
        .chain(["Precision", "Recall"]);
    let rows =
        confusion.rows.iter().zip(&confusion.counts).enumerate().map(|(index, (label, counts))| {
            let class = calibration
                .classes
                .get(index)
                .map(|class| [class.precision, class.recall].map(figure));
            let cells = [label.to_string()].into_iter().chain(counts.iter().map(u64::to_string));
            cells.chain(class.unwrap_or_default()).collect::<Vec<_>>()
        });
    report.table(&header.collect::<Vec<_>>(), rows);
}
