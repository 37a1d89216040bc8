//! `juror compare`.

use juror_core::{RubricRef, experiment::Recommendation};

use super::{
    exit::Exit,
    flags::{Page, SelectionFlags},
    terminal::Format,
};
use crate::{
    analysis::CompareRequest,
    app::{App, analyses},
    model::Result,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The `variant` that runs today
    #[arg(long, value_name = "VARIANT")]
    control: String,
    /// The `variant` that might take its place
    #[arg(long, value_name = "VARIANT")]
    candidate: String,
    /// Only this rubric: NAME, or NAME@N for one version
    #[arg(long, short)]
    rubric: Option<RubricRef>,
    /// Use a test that stays valid however often you look
    #[arg(long)]
    sequential: bool,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    page: Page,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args { control, candidate, rubric, sequential, selection, page } = args;
    let request = CompareRequest { control, candidate, rubric, sequential };
    let comparison = analyses::compare(app, selection.into(), request).await?;
    page.print(&comparison, &comparison.to_report(), format)?;
    Ok(Exit::refused_if(comparison.recommendation == Recommendation::Block))
}
