//! Checks rubric files and their examples, with no model.

use std::path::{Path, PathBuf};

use juror_base::model::{Error, Result};
use juror_engine::catalog::{Found, is_rubric_file, rubric_files};
use serde::Serialize;

use crate::app::App;

/// The outcome of checking one file.
#[derive(Serialize)]
pub struct Checked {
    pub file: PathBuf,
    pub name: Option<String>,
    /// The stored version with this content, if there is one.
    pub version: Option<u32>,
    pub digest: Option<String>,
    pub error: Option<String>,
}

/// Checks the rubrics that `choices` name as files, folders or names. With no choices, it checks
/// the rubrics folder.
pub async fn check(app: &App, mut choices: Vec<PathBuf>) -> Result<Vec<Checked>> {
    let config = &app.config;
    if choices.is_empty() {
        choices.push(config.rubrics.clone());
    }
    let store = app.existing_store().await?;
    let mut checked = Vec::new();
    for choice in &choices {
        for file in files(choice, &config.rubrics)? {
            checked.push(match super::read_checked(app, &file).await {
                Ok(written) => {
                    let found = Found::Written(written);
                    let id = super::versions::identify(&found, store).await?;
                    Checked {
                        file,
                        name: id.name,
                        version: id.version,
                        digest: id.digest,
                        error: None,
                    }
                }
                Err(error) => {
                    app.note(&error);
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
    Ok(checked)
}

/// Lists the files that one argument means. Finding none is an error, so that a typo cannot pass
/// the check.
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
