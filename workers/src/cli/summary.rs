//! `juror summary`.

use juror_analysis::SummaryRequest;
use juror_base::model::Result;
use juror_core::RubricRef;

use super::{exit::Exit, flags::SelectionFlags, terminal::Format};
use crate::app::{App, analyses};

const ROWS_FOR_A_PERSON: usize = 15;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this rubric: NAME, or NAME@N for one version
    #[arg(long, short)]
    rubric: Option<RubricRef>,
    /// Beside rubric, version, lane and model, split by: variant, day, tag:NAME, tool, tool_error, document or category:RUBRIC
    #[arg(long, value_delimiter = ',', default_value = "variant")]
    by: Vec<String>,
    /// Of a breakdown, only this many rows that cost the mean most [default: 15, and all as JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let limit = args.limit.or((format == Format::Text).then_some(ROWS_FOR_A_PERSON));
    let request = SummaryRequest { rubric: args.rubric, by: args.by, limit, ..Default::default() };
    let summary = analyses::summary(app, args.selection.into(), request).await?;
    format.print(&summary, |summary| summary.to_report().to_text())?;
    Ok(Exit::Done)
}
