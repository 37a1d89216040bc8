//! Writes a stored version to a file, so that one which was published in the browser can go in git.

use std::path::PathBuf;

use juror_base::{
    config::read_text,
    model::{Error, Result},
};
use juror_core::{Rubric, RubricRef};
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
/// only if the store has its wording, so that no edit is lost.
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
        let is_stored = match Rubric::from_yaml(&read_text(&file)?) {
            Ok(old) => old.name() == name && store.rubrics.version_of(&old).await?.is_some(),
            Err(_) => false,
        };
        if !is_stored {
            return Err(Error::conflict(format!(
                "{} holds no stored version of `{name}`, so its text would be lost; publish it, or name another file",
                file.display()
            )));
        }
    }
    write_text(&file, &stored.source)?;
    Ok(Saved { name: name.clone(), version: stored.version, file })
}
