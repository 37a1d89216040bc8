//! For a categorical rubric, how often people and the judge chose each category.

use juror_core::Rubric;
use serde::Serialize;

use crate::report::{Report, figure, percent};

/// The figures of one category, and its row of the confusion matrix.
#[derive(Serialize)]
pub(super) struct CategoryRow {
    #[serde(rename = "label")]
    category: String,
    people_share: f64,
    judge_share: f64,
    precision: Option<f64>,
    recall: Option<f64>,
    /// Of the samples that people put in this category, how many the judge put in each category, in
    /// the order of the rows.
    judged_as: Vec<usize>,
}

/// Makes a row for each of the rubric's categories. For each sample, `indices` has the index of the
/// category that people chose, and then that of the judge's.
pub(super) fn rows(rubric: &Rubric, indices: &[(f64, f64)], weights: &[f64]) -> Vec<CategoryRow> {
    let count = rubric.labels().count();
    let mut matrix = vec![vec![0; count]; count];
    indices.iter().for_each(|(label, verdict)| matrix[*label as usize][*verdict as usize] += 1);
    let mut weighted = vec![vec![0.0; count]; count];
    for ((label, verdict), weight) in indices.iter().zip(weights) {
        weighted[*label as usize][*verdict as usize] += weight;
    }
    let total: f64 = weights.iter().sum();
    let share = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
    let row = |(at, (name, _)): (usize, (&str, _))| {
        let people: f64 = weighted[at].iter().sum();
        let judge: f64 = weighted.iter().map(|row| row[at]).sum();
        CategoryRow {
            category: name.to_owned(),
            people_share: people / total,
            judge_share: judge / total,
            precision: share(weighted[at][at], judge),
            recall: share(weighted[at][at], people),
            judged_as: matrix[at].clone(),
        }
    };
    rubric.labels().enumerate().map(row).collect()
}

pub(super) fn table(report: &mut Report, rows: &[CategoryRow]) {
    let judged = Vec::from_iter(rows.iter().map(|row| format!("Judged {}", row.category)));
    let header = ["Label", "People", "Judge", "Precision", "Recall"].into_iter();
    let cells = |row: &CategoryRow| {
        let shares = [row.people_share, row.judge_share].map(percent);
        let cells = [row.category.clone()].into_iter().chain(shares);
        let cells = cells.chain([row.precision, row.recall].map(figure));
        Vec::from_iter(cells.chain(row.judged_as.iter().map(usize::to_string)))
    };
    report.table(
        &Vec::from_iter(header.chain(judged.iter().map(String::as_str))),
        rows.iter().map(cells),
    );
}
