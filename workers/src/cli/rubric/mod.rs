//! `juror rubric`.

mod check;
mod render;
mod test;
mod versions;

use std::path::PathBuf;

pub(super) use self::render::Rendered;
use crate::{
    catalog::{Catalog, Found},
    cli::{exit::Exit, terminal::Format},
    config::Config,
    model::{Error, Result},
    store::Store,
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check rubric files and their examples, with no model
    Check {
        /// Files, folders or names [default: the rubrics folder]
        rubrics: Vec<PathBuf>,
    },
    /// Run a rubric's own examples against its judge
    Test(test::Args),
    /// Show the messages that the judge would get
    Render {
        /// NAME, NAME@N or a rubric file
        rubric: String,
        /// Jobs as JSON Lines, or - for standard input [default: the rubric's examples]
        file: Option<PathBuf>,
    },
    /// Store a rubric file as the next version, unless its content is known
    Publish { file: PathBuf },
    /// List stored versions, and rubrics that are not stored yet
    List,
    /// Show a rubric's text
    Show {
        /// NAME for the live version, NAME@N, or a rubric file
        rubric: String,
    },
    /// Show how two rubrics differ, or how a rubric's file differs from its live version
    Diff {
        /// NAME for the live version, NAME@N, or a rubric file
        old: String,
        new: Option<String>,
    },
}

pub(super) async fn run(command: Command, config: Config, format: Format) -> Result<Exit> {
    match command {
        Command::Check { rubrics } => check::run(rubrics, &config, format).await,
        Command::Test(args) => test::run(args, config, format).await,
        Command::Render { rubric, file } => {
            render::run(&rubric, file.as_deref(), &config, format).await
        }
        Command::Publish { file } => versions::publish(&file, &config, format).await,
        Command::List => versions::list(&config, format).await,
        Command::Show { rubric } => versions::show(&rubric, &config, format).await,
        Command::Diff { old, new } => versions::diff(&old, new.as_deref(), &config, format).await,
    }
}

/// The rubric that `juror score --rubric CHOICE` would use.
async fn as_scored(choice: &str, config: &Config, store: Option<&Store>) -> Result<Found> {
    let (catalog, reference) = Catalog::of_files(&config.rubrics, Some(choice))?;
    let reference = reference.expect("a choice gives a reference");
    catalog.with_store(store).find(&reference).await?.map_err(Error::invalid)
}
