//! `juror rubric check`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{
    catalog::{Found, Written, is_rubric_file, rubric_files},
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    config::Config,
    model::{Error, Result},
    store::Store,
};

#[derive(Serialize)]
struct Checked {
    file: PathBuf,
    name: Option<String>,
    /// The stored version with this content, if there is one.
    version: Option<u32>,
    digest: Option<String>,
    error: Option<String>,
}

pub(super) async fn run(
    mut choices: Vec<PathBuf>,
    config: &Config,
    format: Format,
) -> Result<Exit> {
    if choices.is_empty() {
        choices.push(config.rubrics.clone());
    }
    let store = Store::open_existing(&config.store).await?;
    let mut checked = Vec::new();
    for choice in &choices {
        for file in files(choice, &config.rubrics)? {
            checked.push(match Written::read(&file) {
                Ok(written) => {
                    let found = Found::Written(written);
                    let id = super::versions::identify(&found, store.as_ref()).await?;
                    Checked {
                        file,
                        name: id.name,
                        version: id.version,
                        digest: id.digest,
                        error: None,
                    }
                }
                Err(error) => {
                    terminal::note(&error);
                    Checked {
                        file,
                        name: None,
                        version: None,
                        digest: None,
                        error: Some(error.to_string()),
                    }
                }
            });
        }
    }
    format.print(&checked, |checked| {
        let line = |file: &Checked| {
            format!(
                "{:<6} {}\n",
                if file.error.is_none() { "ok" } else { "FAILED" },
                file.file.display()
            )
        };
        checked.iter().map(line).collect()
    })?;
    Ok(if checked.iter().any(|file| file.error.is_some()) { Exit::Refused } else { Exit::Done })
}

/// The files that one argument means. Checking nothing is never a pass.
fn files(choice: &Path, rubrics: &Path) -> Result<Vec<PathBuf>> {
    let files = if choice.is_dir() {
        rubric_files(choice)?
    } else if choice.exists() || is_rubric_file(choice) {
        choice.exists().then(|| choice.to_owned()).into_iter().collect()
    } else {
        let mut files = rubric_files(rubrics)?;
        files.retain(|file| file.file_stem() == Some(choice.as_os_str()));
        files
    };
    if files.is_empty() {
        return Err(Error::invalid(format!(
            "{}: there is no rubric file to check",
            choice.display()
        )));
    }
    Ok(files)
}
