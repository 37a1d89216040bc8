//! Checks, publishes and shows rubrics.

mod check;
mod render;
mod test;
mod tune;
mod versions;

use std::path::Path;

use juror_base::model::{Error, Result};
use juror_engine::catalog::{Catalog, Found, Written};

pub use self::{
    check::{Checked, check},
    render::{Rendered, render},
    test::test,
    tune::{TuneRequest, tune},
    versions::{Described, Diff, Published, diff, list, publish, show},
};
use super::App;

/// Reads a rubric's file, and checks that its judges can answer it, and that any rubric that it follows can be followed.
async fn read_checked(app: &App, file: &Path) -> Result<Written> {
    let written = Written::read(file)?;
    let answerable = juror_engine::judge::check_abilities(&app.config.judges, &written.rubric);
    answerable.map_err(|why| Error::invalid(why).context(file.display()))?;
    if let Some(follows) = written.rubric.follows() {
        let (catalog, _) = Catalog::of_files(&app.config.rubrics, Some(&follows.rubric))?;
        let checked =
            catalog.with_store(app.existing_store().await?).check_leader(&written.rubric).await;
        checked.map_err(|error| error.context(file.display()))?;
    }
    Ok(written)
}

/// Finds the rubric that `juror score --rubric CHOICE` would use, where a bare name means the file.
async fn as_scored(app: &App, choice: &str) -> Result<Found> {
    let store = app.existing_store().await?;
    let (catalog, reference) = Catalog::of_files(&app.config.rubrics, Some(choice))?;
    let reference = reference.expect("a choice gives a reference");
    Ok(catalog.with_store(store).find(&reference).await?)
}
