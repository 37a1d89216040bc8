//! Checks, publishes and shows rubrics.

mod check;
mod render;
mod test;
mod tune;
mod versions;

use juror_base::model::Result;
use juror_engine::catalog::{Catalog, Found};

pub use self::{
    check::{Checked, check},
    render::{Rendered, render},
    test::test,
    tune::{TuneRequest, tune},
    versions::{Described, Diff, Published, diff, list, publish, show},
};
use super::App;

/// Finds the rubric that `juror score --rubric CHOICE` would use, where a bare name means the file.
async fn as_scored(app: &App, choice: &str) -> Result<Found> {
    let store = app.existing_store().await?;
    let (catalog, reference) = Catalog::of_files(&app.config.rubrics, Some(choice))?;
    let reference = reference.expect("a choice gives a reference");
    Ok(catalog.with_store(store).find(&reference).await?)
}
