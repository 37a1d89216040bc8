//! Stores the labels of a file, and the skips of one whose samples were drawn at random.

use std::collections::BTreeMap;

use juror_analysis::LabelFile;
use juror_base::model::{Error, Result, counted};
use juror_core::{Rubric, RubricRef, limits::clip};
use juror_files::LabelRow;
use serde::Serialize;

use super::{Checked, Checker, Given, JobId, NewLabel, with_samples};
use crate::app::App;

/// An import names this many of the rows that it leaves out.
const NAMED: usize = 10;

/// How many of a file's rows were stored or left out.
#[derive(Serialize)]
pub struct Imported {
    pub stored: u64,
    pub random: u64,
    /// Rows of a random draw that have no label, and are recorded as skips.
    pub skipped: u64,
    /// Rows whose id is that of no stored sample, or of several.
    pub unmatched: u64,
    /// The other rows that have no label.
    pub blank: u64,
}

struct Import<'a> {
    file: &'a LabelFile,
    reference: &'a RubricRef,
    rubric: &'a Rubric,
    by: Option<&'a str>,
    random: bool,
}

/// Stores a file's labels. `by` is the reviewer for the rows that name none. A mistake in any row
/// stores nothing, but a row whose sample is not found is only left out.
pub async fn import(
    app: &App,
    file: &LabelFile,
    reference: &RubricRef,
    by: Option<&str>,
    random: bool,
) -> Result<Imported> {
    let mut checker = Checker::new(app).await?;
    let source = checker.source.clone();
    let rubric = source.current(reference)?;
    // Where a file spells the name of `--by` in another case, the flag's spelling is stored.
    if let Some(by) = by {
        checker.names.spelling_of(by.trim());
    }
    let import = Import { file, reference, rubric, by, random };
    let (rows, checked): (Vec<_>, Vec<_>) = import.check(&mut checker)?.into_iter().unzip();
    let skip_rows = rows.iter().filter(|row| !row.has_a_label(Some(rubric))).count() as u64;

    let store = app.store().await?;
    let mut reviews = Vec::new();
    let mut unmatched = Vec::new();
    for (row, found) in rows.into_iter().zip(with_samples(store, checked).await?) {
        match found {
            Ok(review) => reviews.push(review),
            Err(error) => unmatched.push(error.context(file.place(row))),
        }
    }
    if reviews.is_empty() && !unmatched.is_empty() {
        return Err(unmatched.swap_remove(0).context("no label is for a stored sample"));
    }
    unmatched.iter().take(NAMED).for_each(|error| app.note(error));
    if let Some(more) = unmatched.len().checked_sub(NAMED).filter(|more| *more > 0) {
        app.note(format_args!("The same goes for {}.", counted(more as u64, "more row")));
    }

    store.labels.put(&mut reviews).await?;
    let labels: Vec<_> = reviews.iter().filter_map(|new| new.review.label()).collect();
    Ok(Imported {
        stored: labels.len() as u64,
        random: labels.iter().filter(|label| label.random).count() as u64,
        skipped: (reviews.len() - labels.len()) as u64,
        unmatched: unmatched.len() as u64,
        blank: file.blank_rows(Some(rubric)) - skip_rows,
    })
}

impl<'a> Import<'a> {
    /// Validates the rows, and returns those that give a label or a skip. A row that only repeats
    /// an earlier label is left out.
    fn check(&self, checker: &mut Checker<'_>) -> Result<Vec<(&'a LabelRow, Checked)>> {
        let rows = self.file.reached_rows();
        let mut checked = Vec::new();
        let mut given = BTreeMap::new();
        // People leave the whole row blank when they skip it, so a skip takes the name above it.
        let mut last_named = rows.iter().find_map(|row| row.by.as_deref());
        for row in rows {
            last_named = row.by.as_deref().or(last_named);
            let at_row = |error: Error| error.context(self.file.place(row));
            let Some(new) = self.new_label(row, last_named).map_err(at_row)? else { continue };
            let review = checker.check(new).map_err(at_row)?;
            if let Some(label) = review.review.label() {
                let key = (&row.job_id, &row.variant, label.by.clone());
                match given.insert(key, label.label.clone()) {
                    None => {}
                    Some(same) if same == label.label => continue,
                    Some(other) => {
                        let id = clip(&row.job_id, 80);
                        let why = format!("`{id}` is labelled both {other} and {}", label.label);
                        return Err(at_row(Error::invalid(why)));
                    }
                }
            }
            checked.push((row, review));
        }
        Ok(checked)
    }

    /// Reads one row. A row with no label is a skip if its sample was drawn at random, and
    /// otherwise gives `None`.
    fn new_label(&self, row: &LabelRow, last_named: Option<&str>) -> Result<Option<NewLabel>> {
        let has_a_label = row.has_a_label(Some(self.rubric));
        let random = self.random || row.random;
        if !has_a_label && !random {
            return Ok(None);
        }
        let by = row.by.as_deref().or(self.by).or(last_named.filter(|_| !has_a_label));
        let by =
            by.ok_or_else(|| Error::invalid("nothing says whose label it is; pass --by NAME"))?;
        Ok(Some(NewLabel {
            job_id: JobId::Text(row.job_id.clone()),
            rubric: self.reference.to_string(),
            label: has_a_label.then(|| Given::Text(row.label.clone())),
            skipped: Some(!has_a_label),
            by: by.to_owned(),
            note: row.note.clone(),
            random: Some(random),
            weight: row.weight,
            variant: row.variant.clone(),
            result_id: None,
        }))
    }
}
