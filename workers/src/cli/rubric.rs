//! `juror rubric`.

use std::{io::Write, path::PathBuf};

use juror_base::model::Result;
use juror_core::{RubricRef, Usd};

use super::{
    exit::Exit,
    terminal::{Format, Stdout, table},
};
use crate::app::{
    App,
    rubric::{self, Checked, Described, Diff, Published, Rendered, Saved},
    trial::Kind,
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check rubric files and their examples, with no model
    Check {
        /// Files, folders or names [default: the rubrics folder]
        rubrics: Vec<PathBuf>,
    },
    /// Run a rubric's own examples against its judge
    Test(TestArgs),
    /// Score stored samples with a wording, beside the live version, and store nothing
    Try(Box<super::trial::Args>),
    /// Test the judge for unstable scores, and for empty, padded and injected replies
    Probe(Box<super::trial::Args>),
    /// Find the cheapest jury that agrees often enough, and store it as a version
    Tune(Box<super::tune::Args>),
    /// Draft a version from where the judge and the reviewers disagree, and measure it
    Improve(super::improve::Args),
    /// Show the messages that the judge would get
    Render {
        /// NAME, NAME@N or a rubric file
        rubric: String,
        /// Jobs as JSON Lines, or - for standard input [default: the rubric's examples]
        file: Option<PathBuf>,
    },
    /// Store a rubric file as the next version, unless its content is known
    Publish {
        /// A rubric as YAML, or the name of a shipped rubric
        file: PathBuf,
    },
    /// Write a stored version to a file, as for git
    Save {
        /// NAME for the live version, or NAME@N
        rubric: RubricRef,
        /// Where to write it [default: its file in the rubrics folder]
        file: Option<PathBuf>,
    },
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
        /// The rubric to compare OLD with [default: OLD's file]
        new: Option<String>,
    },
}

#[derive(clap::Args)]
pub(super) struct TestArgs {
    /// NAME, NAME@N or a rubric file
    rubric: String,
    /// A budget for this run, on top of any in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Ask the judge afresh
    #[arg(long)]
    no_cache: bool,
}

pub(super) async fn run(command: Command, app: &App, format: Format) -> Result<Exit> {
    match command {
        Command::Check { rubrics } => {
            let checked = rubric::check(app, rubrics).await?;
            format.print(&checked, |checked| checked.iter().map(check_line).collect())?;
            return Ok(Exit::refused_if(checked.iter().any(|file| file.error.is_some())));
        }
        Command::Test(args) => {
            let tested = rubric::test(app, &args.rubric, args.max_usd, args.no_cache).await?;
            format.print(&tested, |tested| tested.to_report().to_text())?;
            return Ok(
                Exit::refused_if(tested.has("fail")).max(Exit::incomplete_if(tested.has("error")))
            );
        }
        Command::Try(args) => return super::trial::run(Kind::Try, *args, app, format).await,
        Command::Probe(args) => return super::trial::run(Kind::Probe, *args, app, format).await,
        Command::Save { rubric, file } => format.print(
            &rubric::save(app, &rubric, file).await?,
            |Saved { name, version, file }| {
                format!("Wrote {name}@{version} to {}.", file.display())
            },
        )?,
        Command::Improve(args) => return super::improve::run(args, app, format).await,
        Command::Tune(args) => return super::tune::run(*args, app, format).await,
        Command::Render { rubric, file } => {
            let show = |location: &str, rendered: &Rendered| {
                writeln!(
                    Stdout,
                    "{}",
                    format.item(rendered, |it| format!("=== {location}\n{it}\n"))?
                )
            };
            let failed = rubric::render(app, &rubric, file.as_deref(), show).await?;
            return Ok(Exit::incomplete_if(failed > 0));
        }
        Command::Publish { file } => format
            .print(&rubric::publish(app, &file, &super::audit::author(None)).await?, published)?,
        Command::List => format.print(&rubric::list(app).await?, |all| {
            table(["NAME", "VERSION", "STATE", "CATEGORY", "ROLE", "DIGEST"], all.iter().map(cells))
        })?,
        Command::Show { rubric } => format.print(&rubric::show(app, &rubric).await?, |shown| {
            let reference = RubricRef { name: shown.name.clone(), version: shown.version };
            format!(
                "# {reference} {}\n{}",
                shown.digest,
                shown.source.as_deref().unwrap_or_default()
            )
        })?,
        Command::Diff { old, new } => format.print(
            &rubric::diff(app, &old, new.as_deref()).await?,
            |Diff { diff, same_digest, .. }| {
                diff.clone()
                    + if *same_digest { "Nothing that can change a score differs." } else { "" }
            },
        )?,
    }
    Ok(Exit::Done)
}

fn check_line(Checked { file, error, .. }: &Checked) -> String {
    format!("{:<6} {}\n", if error.is_none() { "ok" } else { "FAILED" }, file.display())
}

fn published(Published { name, version, minted, live, live_version, .. }: &Published) -> String {
    let done = if *minted { "Published" } else { "Already published as" };
    if *live {
        return format!("{done} {name}@{version}, which is live.");
    }
    format!(
        "{done} {name}@{version}. {name}@{live_version} stays live; `juror rollout shadow {name}@{version} --percent 10` tries this one."
    )
}

/// Returns one row of the table that `juror rubric list` prints.
fn cells(rubric: &Described) -> [String; 6] {
    let state = match &rubric.origin {
        Some(origin) => format!("not stored: {origin}"),
        None => if rubric.live { "live" } else { "stored" }.to_owned(),
    };
    [
        rubric.name.clone(),
        rubric.version.map_or("-".to_owned(), |version| version.to_string()),
        state,
        rubric.category.to_string(),
        rubric.role.to_string(),
        rubric.digest.chars().take("sha256:".len() + 12).collect(),
    ]
}
