//! `juror label`.

use std::{io::Write, path::PathBuf};

use juror_analysis::LabelFile;
use juror_base::model::{DrawnSample, Label, Result, counted};
use juror_core::RubricRef;
use juror_store::{Removed, ReviewSelector};
use serde_json::json;

use super::{
    exit::Exit,
    flags::pair,
    terminal::{self, Format, Stdout, table},
};
use crate::app::{
    App,
    labels::{self, Imported},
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
        /// The samples were drawn at random, so these labels may correct an estimate. Rows that were passed over are recorded as skips
        #[arg(long)]
        random: bool,
        /// Take `id`, `label`, `by` or `note` from another column or path, as in label=grade
        #[arg(long, value_name = "FIELD=PATH", value_parser = pair)]
        map: Vec<(String, String)>,
    },
    /// Write the stored labels and skips, in a form that `import` reads
    Export {
        /// Only this rubric
        #[arg(long, short, value_name = "NAME")]
        rubric: Option<RubricRef>,
        /// Write CSV
        #[arg(long)]
        csv: bool,
    },
    /// Delete one person's labels and skips for a rubric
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
            format.print(&imported, |&Imported { stored, random, skipped, unmatched, blank }| {
                let skips = if skipped > 0 { format!(", and {}", counted(skipped, "skip")) } else { String::new() };
                format!(
                    "Stored {}, {random} of them drawn at random{skips}. Left out: {unmatched} whose id fits no sample or several, and {blank} blank.",
                    counted(stored, "label")
                )
            })?;
            Ok(Exit::incomplete_if(imported.unmatched > 0))
        }
        Command::Export { rubric, csv } => {
            let rubric = rubric.as_ref().map(|it| &*it.name);
            let listed = labels::list(app, rubric, None, usize::MAX).await?;
            let listed: Vec<_> = listed.into_iter().map(|(_, label)| label).collect();
            let skips = labels::skips(app, rubric).await?;
            if listed.is_empty() && skips.is_empty() {
                terminal::note("No labels match.");
            }
            export(&listed, &skips, csv, format).map(|()| Exit::Done)
        }
        Command::Delete { rubric, by, job } => {
            let selector =
                ReviewSelector { rubric: rubric.name, by, job_id: job, sample: None, kind: None };
            let Removed { labels, skips } = labels::delete(app, selector).await?;
            let text = |_: &_| {
                format!("Deleted {} and {}.", counted(labels, "label"), counted(skips, "skip"))
            };
            format.print(&json!({"deleted": labels, "skips": skips}), text)?;
            Ok(Exit::refused_if(labels + skips == 0))
        }
    }
}

/// Prints labels and skips as CSV, JSON Lines or a table.
fn export(labels: &[Label], skips: &[DrawnSample], csv: bool, format: Format) -> Result<()> {
    let of_skip = |skip: &DrawnSample| {
        let mut record = json!(skip);
        record["random"] = true.into();
        record["skipped"] = true.into();
        record
    };
    let records: Vec<_> =
        labels.iter().map(|label| json!(label)).chain(skips.iter().map(of_skip)).collect();
    let mut output = Vec::new();
    if csv {
        crate::app::export::spreadsheet::labels(&records, &mut output)?;
    } else if format == Format::Json {
        records.iter().try_for_each(|record| writeln!(output, "{record}"))?;
    } else if !records.is_empty() {
        let label_row = |Label { job_id, rubric, label, by, random, at, note, .. }: &Label| {
            let random = if *random { "yes" } else { "no" }.into();
            let note = note.clone().unwrap_or_default();
            [
                job_id.clone(),
                rubric.clone(),
                label.to_string(),
                by.clone(),
                random,
                format!("{at:.0}"),
                note,
            ]
        };
        let skip_row = |DrawnSample { job_id, rubric, by, at, note, .. }: &DrawnSample| {
            let note = note.clone().unwrap_or_default();
            [
                job_id.clone(),
                rubric.clone(),
                "(skipped)".into(),
                by.clone(),
                "yes".into(),
                format!("{at:.0}"),
                note,
            ]
        };
        let header = ["JOB", "RUBRIC", "LABEL", "BY", "RANDOM", "WHEN", "NOTE"];
        let rows = labels.iter().map(label_row).chain(skips.iter().map(skip_row));
        writeln!(output, "{}", table(header, rows))?;
    }
    Ok(Stdout.write_all(&output)?)
}
