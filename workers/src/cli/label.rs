//! `juror label`.

use std::{io::Write, path::PathBuf};

use juror_core::RubricRef;
use serde_json::json;

use super::{
    exit::Exit,
    flags::pair,
    spreadsheet,
    terminal::{self, Format, Stdout, table},
};
use crate::{
    analysis::LabelFile,
    app::{
        App,
        labels::{self, Imported, Whose},
    },
    model::{Label, Result, counted},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store the labels of a table or JSON, with each job's `id` and its `label`
    Import {
        /// CSV, xlsx or JSON, or - for standard input
        file: PathBuf,
        /// NAME, or NAME@N to read the labels on that version's scale
        #[arg(long, short)]
        rubric: RubricRef,
        /// Whose labels they are, for the rows that have no `by`
        #[arg(long, value_name = "NAME")]
        by: Option<String>,
        /// The samples were drawn at random, so these labels may correct an estimate
        #[arg(long)]
        random: bool,
        /// Take `id`, `label`, `by` or `note` from another column or path, as in label=grade
        #[arg(long, value_name = "FIELD=PATH", value_parser = pair)]
        map: Vec<(String, String)>,
    },
    /// Write the stored labels, in a form that `import` reads
    Export {
        /// Only this rubric
        #[arg(long, short, value_name = "NAME")]
        rubric: Option<RubricRef>,
        /// Write CSV
        #[arg(long)]
        csv: bool,
    },
    /// Delete one person's labels for a rubric
    Delete {
        /// The rubric that they are for
        #[arg(long, short, value_name = "NAME")]
        rubric: RubricRef,
        /// Whose labels they are
        #[arg(long, value_name = "NAME")]
        by: String,
        /// Only those of this job id
        #[arg(long, value_name = "ID")]
        job: Option<String>,
    },
}

pub(super) async fn run(command: Command, app: &App, format: Format) -> Result<Exit> {
    match command {
        Command::Import { file, rubric, by, random, map } => {
            let file = LabelFile::read(&file, &map, &rubric.name)?;
            let imported = labels::import(app, &file, &rubric, by.as_deref(), random).await?;
            format.print(&imported, |&Imported { stored, random, unmatched, blank }| {
                format!(
                    "Stored {}, {random} of them drawn at random. Left out: {unmatched} with no one sample, and {blank} blank.",
                    counted(stored, "label")
                )
            })?;
            Ok(Exit::incomplete_if(imported.unmatched > 0))
        }
        Command::Export { rubric, csv } => {
            let listed = labels::list(app, rubric.as_ref().map(|it| &*it.name), None, usize::MAX);
            let listed: Vec<_> = listed.await?.into_iter().map(|(_, label)| label).collect();
            if listed.is_empty() {
                terminal::note("No labels match.");
            }
            export(&listed, csv, format).map(|()| Exit::Done)
        }
        Command::Delete { rubric, by, job } => {
            let whose = Whose { rubric: rubric.name, by, job_id: job, sample: None };
            let deleted = labels::delete(app, whose).await?;
            let text = |_: &_| format!("Deleted {}.", counted(deleted, "label"));
            format.print(&json!({"deleted": deleted}), text)?;
            Ok(Exit::refused_if(deleted == 0))
        }
    }
}

fn export(labels: &[Label], csv: bool, format: Format) -> Result<()> {
    let mut output = Vec::new();
    if csv {
        spreadsheet::labels(labels, &mut output)?;
    } else if format == Format::Json {
        labels.iter().try_for_each(|label| writeln!(output, "{}", json!(label)))?;
    } else if !labels.is_empty() {
        let row = |Label { job_id, rubric, label, by, random, at, note, .. }: &Label| {
            let (random, at) = (if *random { "yes" } else { "no" }.into(), format!("{at:.0}"));
            let note = note.clone().unwrap_or_default();
            [job_id.clone(), rubric.clone(), label.to_string(), by.clone(), random, at, note]
        };
        let header = ["JOB", "RUBRIC", "LABEL", "BY", "RANDOM", "WHEN", "NOTE"];
        writeln!(output, "{}", table(header, labels.iter().map(row)))?;
    }
    Ok(Stdout.write_all(&output)?)
}
