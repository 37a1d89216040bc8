//! Writes a stored version to a file, so that one which was published in the browser can go in git.

use std::path::PathBuf;

use juror_base::{
    config::read_text,
    model::{Error, Result},
};
use juror_core::RubricRef;
use juror_engine::catalog::Catalog;
use juror_files::write_text;
use serde::Serialize;

use crate::app::App;

#[derive(Serialize)]
pub struct Saved {
    pub name: String,
    pub version: u32,
    pub file: PathBuf,
}

/// Writes to `file`, or else to the rubric's own file in the rubrics folder. A file is overwritten
/// only if the store has all of its text, so that no edit is lost.
pub async fn save(app: &App, reference: &RubricRef, file: Option<PathBuf>) -> Result<Saved> {
    let name = &reference.name;
    let store = app.known_store().await?;
    let stored = store.rubrics.find(reference).await?.ok_or_else(|| {
        Error::not_found(format!(
            "the store has no `{reference}`; `juror rubric list` shows what it has"
        ))
    })?;
    let folder = &app.config.rubrics;
    let file = match file {
        Some(file) => file,
        None => {
            std::fs::create_dir_all(folder)
                .map_err(|it| Error::invalid(it).context(folder.display()))?;
            let own = Catalog::of_files(folder, Some(name))?.0.file(name).and_then(|it| it.path);
            own.unwrap_or_else(|| folder.join(format!("{name}.yaml")))
        }
    };
    if file.exists() {
        let old = read_text(&file)?;
        let is_the_same = |text: &str| text.trim().lines().eq(old.trim().lines());
        let versions = store.rubrics.all().await?;
        let mut own = versions.iter().filter(|it| it.rubric.name() == name);
        if !own.any(|it| is_the_same(&it.source) || is_the_same(&it.text())) {
            return Err(Error::conflict(format!(
                "{} has text that no stored version of `{name}` has, which would be lost; move it away, or name another file",
                file.display()
            )));
        }
    }
    write_text(&file, &stored.text())?;
    Ok(Saved { name: name.clone(), version: stored.version, file })
}
