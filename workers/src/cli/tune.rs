//! The flags of `juror rubric tune`.

use std::path::PathBuf;

use juror_analysis::LabelFile;
use juror_base::model::Result;
use juror_core::Usd;
use juror_files::ReadOptions;

use super::{
    exit::Exit,
    flags::{Page, ReadFlags},
    terminal::Format,
};
use crate::app::{
    App,
    rubric::{self, TuneRequest},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// NAME, NAME@N or a rubric file
    rubric: String,
    /// Jobs or traffic, or - for standard input [default: the rubric's stored samples]
    file: Option<PathBuf>,
    /// How often the cheaper setting must agree, as 0.95 or 95%. Failures and passes may each be 0.05 lower
    #[arg(long, value_name = "SHARE", default_value = "0.95", value_parser = share)]
    target: f64,
    /// A table or JSON with `id` and `label`, to agree with in place of the strong judge [default: the stored random labels]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Agree with the strong judge, though labels are stored
    #[arg(long, conflicts_with = "labels")]
    no_labels: bool,
    /// The judges to try [default: the rubric's jury, or else all that are cheaper]
    #[arg(long, value_name = "JUDGES", value_delimiter = ',')]
    jury: Vec<String>,
    /// The judge to escalate to [default: the rubric's]
    #[arg(long, value_name = "JUDGE")]
    strong: Option<String>,
    /// Draw at most this many samples
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..=20_000))]
    limit: u16,
    /// A budget for this run, on top of any in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    #[command(flatten)]
    reading: ReadFlags,
    #[command(flatten)]
    page: Page,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    share
        .filter(|share| 0.0 < *share && *share < 1.0)
        .ok_or("give a share between 0 and 1, as 0.95 or 95%")
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args {
        rubric,
        file,
        target,
        labels,
        no_labels,
        jury,
        strong,
        limit,
        max_usd,
        reading,
        page,
    } = args;
    let mut reading = ReadOptions::from(reading);
    // `--map label=...` is about the file of labels, and the other mappings are about the jobs.
    let of_labels = Vec::from_iter(reading.map.extract_if(.., |(field, _)| field == "label"));
    let labels = labels.map(|path| LabelFile::read(&path, &of_labels, &rubric)).transpose()?;
    let limit = limit.into();
    let request = TuneRequest {
        rubric,
        file,
        reading,
        labels,
        ignores_stored_labels: no_labels,
        target,
        jury,
        strong,
        limit,
        max_usd,
    };
    let tuned = rubric::tune(app, request).await?;
    page.print(&tuned, &tuned.to_report(), format)?;
    Ok(Exit::refused_if(tuned.chosen.is_none()))
}
