//! `juror summary`.

use juror_analysis::SummaryRequest;
use juror_base::model::Result;
use juror_core::RubricRef;

use super::{exit::Exit, flags::SelectionFlags, terminal::Format};
use crate::app::{App, analyses};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this rubric: NAME, or NAME@N for one version
    #[arg(long, short)]
    rubric: Option<RubricRef>,
    /// Beside rubric, version, lane and model, split by any of: variant, day, tag:NAME
    #[arg(long, value_delimiter = ',', default_value = "variant")]
    by: Vec<String>,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let request = SummaryRequest { rubric: args.rubric, by: args.by, trend_since: None };
    let summary = analyses::summary(app, args.selection.into(), request).await?;
    format.print(&summary, |summary| summary.to_report().to_text())?;
    Ok(Exit::Done)
}
