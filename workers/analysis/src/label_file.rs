//! Reads a file of people's labels into rows. `labels.rs` turns the rows into grades.

use std::{collections::BTreeSet, path::Path};

use juror_base::model::{Error, Result, ReviewerNames};
use juror_core::{
    Rubric, RubricRef,
    limits::{JOB_BYTES, clip},
};
use juror_files::{Input, LabelRow};
use juror_traffic::Mapping;

/// The fields that `--map` can set. `job_id` is another name for `id`.
const FIELDS: [&str; 5] = ["id", "job_id", "label", "by", "note"];

/// The rows of a label file that are for one rubric and were given by people.
pub struct LabelFile {
    name: String,
    /// The rows up to the last one that has an answer. A blank row among them was skipped.
    rows: Vec<LabelRow>,
    /// How many blank rows end the file. The reviewer has not come to them yet, so they are no
    /// skips.
    not_reached: u64,
}

impl LabelFile {
    /// Reads the file at `path`. `map` has the `--map` pairs, each a field and where the file has
    /// it. If the file says what each label is for, only the rows for `rubric` are kept.
    pub fn read(path: &Path, map: &[(String, String)], rubric: &str) -> Result<Self> {
        if let Some((field, _)) = map.iter().find(|(field, _)| !FIELDS.contains(&&**field)) {
            return Err(Error::invalid(format!(
                "labels have no `{field}`; --map takes `id` and `label`, and `by` and `note`"
            )));
        }
        let mapping = Mapping(
            map.iter().map(|(field, path)| (field.replace("job_", ""), path.clone())).collect(),
        );
        let column = mapping.0.get("label").map_or("label".to_owned(), |path| path.to_lowercase());
        let mut file = Input::open(path)?.records(&[&column], JOB_BYTES)?;
        let rubric = rubric.parse::<RubricRef>().ok().map(|reference| reference.name);

        let mut rows = Vec::new();
        while let Some(record) = file.next()? {
            let line = record.line;
            let of_record = LabelRow::all_of(record, &mapping, rubric.as_deref());
            rows.extend(of_record.map_err(|why| file.mistake(line, why))?);
        }
        // Keep the rows that answer this rubric's question, and that a person gave.
        let mistake = |why: &str| Error::invalid(format!("{}: {why}", file.name));
        keep_one_question(&mut rows, rubric.as_deref()).map_err(|why| mistake(&why))?;
        let has_machine_scores = rows.iter().any(|row| row.is_by_a_machine);
        rows.retain(|row| !row.is_by_a_machine);

        let mut names = ReviewerNames::default();
        for row in &mut rows {
            row.by = row.by.as_deref().map(|name| names.spelling_of(name));
        }
        // Tell the blank rows that were skipped from those that nobody has come to.
        let has_an_answer = |row: &LabelRow| !row.label.is_empty() || row.is_marked_skipped;
        let Some(last) = rows.iter().rposition(has_an_answer) else {
            return Err(mistake(if has_machine_scores {
                "its scores were given by a model or a program, and labels are people's"
            } else {
                "it has no labels; each needs `id` and `label`, or --map label=FIELD"
            }));
        };
        let not_reached = rows.drain(last + 1..).count() as u64;
        let question = rows.iter().find_map(|row| row.question.as_deref());
        if let Some((question, rubric)) = question.zip(rubric.as_deref())
            && !question.eq_ignore_ascii_case(rubric)
        {
            tracing::warn!(
                "{}: its labels are named `{}`, and are taken as labels for `{rubric}`; check that both ask the same question",
                file.name,
                clip(question, 80)
            );
        }
        Ok(Self { name: file.name.to_string(), rows, not_reached })
    }

    pub fn labelled_rows(&self, rubric: Option<&Rubric>) -> impl Iterator<Item = &LabelRow> {
        self.rows.iter().filter(move |row| row.has_a_label(rubric))
    }

    /// The rows that a reviewer has come to, with or without a label.
    pub fn reached_rows(&self) -> &[LabelRow] {
        &self.rows
    }

    /// How many rows have no label.
    pub fn blank_rows(&self, rubric: Option<&Rubric>) -> u64 {
        self.not_reached + (self.rows.len() - self.labelled_rows(rubric).count()) as u64
    }

    /// The row's location, as `FILE: line N`, for an error message.
    pub fn place(&self, row: &LabelRow) -> String {
        format!("{}: line {}", self.name, row.line)
    }
}

/// Keeps the rows that answer the question with the rubric's name. A file with only one question
/// may call it anything, as other tools do, unless its `rubric` column names another rubric.
fn keep_one_question(rows: &mut Vec<LabelRow>, rubric: Option<&str>) -> Result<(), String> {
    let is_the_rubric = |question: &str| rubric.is_some_and(|it| it.eq_ignore_ascii_case(question));
    let questions: BTreeSet<_> = rows.iter().filter_map(|row| row.question.as_deref()).collect();
    if let (1, Some(question), Some(rubric)) = (questions.len(), questions.first(), rubric)
        && !is_the_rubric(question)
        && rows.iter().any(|row| row.names_a_rubric)
    {
        return Err(format!(
            "its `rubric` column says that the labels are for `{question}`, and not for `{rubric}`; if they serve for both, remove that column"
        ));
    }
    if questions.len() <= 1 {
        return Ok(());
    }
    if !questions.iter().any(|question| is_the_rubric(question)) {
        return Err(format!(
            "it has labels under the names {}; keep one name's, or rename that one as the rubric",
            clip(&Vec::from_iter(questions).join(", "), 300)
        ));
    }
    rows.retain(|row| row.question.as_deref().is_none_or(is_the_rubric));
    Ok(())
}
