//! Checks, publishes and shows rubrics.

mod check;
mod draft;
mod render;
mod save;
mod test;
mod tune;
mod versions;

use std::path::Path;

use juror_base::model::{Error, Result};
use juror_core::Rubric;
use juror_engine::catalog::{Catalog, Found, Written};

pub use self::{
    check::{Checked, check},
    draft::{Offers, draft, offers, publish_draft, starting_text, text_for_a_question},
    render::{Rendered, render},
    save::{Saved, save},
    test::test,
    tune::{TuneRequest, tune},
    versions::{Described, Diff, Published, diff, list, publish, show},
};
use super::App;

/// Reads a rubric's file, and checks it with [`check_fit`].
async fn read_checked(app: &App, file: &Path) -> Result<Written> {
    let written = Written::read(file)?;
    check_fit(app, &written.rubric).await.map_err(|error| error.context(file.display()))?;
    Ok(written)
}

/// Checks that a rubric's judges can answer it, and that any rubric that it follows can be followed.
pub async fn check_fit(app: &App, rubric: &Rubric) -> Result<()> {
    juror_engine::judge::check_abilities(&app.config.judges, rubric).map_err(Error::invalid)?;
    if let Some(follows) = rubric.follows() {
        let (catalog, _) = Catalog::of_files(&app.config.rubrics, Some(&follows.rubric))?;
        catalog.with_store(app.existing_store().await?).check_leader(rubric).await?;
    }
    Ok(())
}

/// Finds the rubric that `juror score --rubric CHOICE` would use, where a bare name means the file.
pub async fn as_scored(app: &App, choice: &str) -> Result<Found> {
    let store = app.existing_store().await?;
    let (catalog, reference) = Catalog::of_files(&app.config.rubrics, Some(choice))?;
    let reference = reference.expect("a choice gives a reference");
    Ok(catalog.with_store(store).find(&reference).await?)
}
