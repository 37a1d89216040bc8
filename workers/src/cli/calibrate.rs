//! The flags of `juror calibrate`.

use std::path::PathBuf;

use juror_base::model::Result;

use super::{
    exit::Exit,
    flags::{LabelFlags, Page, SelectionFlags},
    terminal::Format,
};
use crate::app::{App, analyses};

#[derive(clap::Args)]
pub(super) struct Args {
    /// NAME, NAME@N or a rubric file
    #[arg(long, short)]
    rubric: String,
    /// A table or JSON, with each job's `id` and its right score as `label` [default: the stored labels]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// First score the labelled samples that this version has not seen
    #[arg(long, conflicts_with = "results")]
    rescore: bool,
    /// A budget for that, on top of any in the config
    #[arg(long, value_name = "USD", requires = "rescore")]
    max_usd: Option<juror_core::Usd>,
    #[command(flatten)]
    reading: LabelFlags,
    /// Only this variant's samples, where several share their ids
    #[arg(long)]
    variant: Option<String>,
    /// Exit 1 unless random labels, or those of --labels, show this kappa; for a continuous rubric, the quadratically weighted one
    #[arg(long, value_name = "KAPPA", allow_negative_numbers = true, value_parser = kappa)]
    min_kappa: Option<f64>,
    /// Show this many disagreements, the widest first
    #[arg(long, default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    page: Page,
}

fn kappa(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|kappa| (-1.0..=1.0).contains(kappa)).ok_or("kappa is from -1 to 1")
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args {
        rubric,
        labels,
        rescore,
        max_usd,
        reading,
        variant,
        min_kappa,
        limit,
        selection,
        page,
    } = args;
    let labels = labels.map(|path| reading.read(&path, &rubric)).transpose()?;
    let request = analyses::Calibrate { labels, rescore, max_usd, variant, min_kappa, limit };
    let calibration = analyses::calibrate(app, selection.into(), &rubric, request).await?;
    page.print(&calibration, &calibration.to_report(), format)?;
    Ok(Exit::refused_if(calibration.gate.passed == Some(false)))
}
