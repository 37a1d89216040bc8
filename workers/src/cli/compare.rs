//! `juror compare`.

use juror_analysis::{CompareRequest, FeedbackGoal};
use juror_base::model::Result;
use juror_core::{
    RubricRef, Slice,
    experiment::{DEFAULT_MARGIN, Options, Recommendation},
};

use super::{
    exit::Exit,
    flags::{Page, SelectionFlags},
    terminal::Format,
};
use crate::app::{App, analyses};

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
    /// Make the p-values and `block` valid however often you look, as `ship` always is
    #[arg(long)]
    sequential: bool,
    /// How far a guardrail may fall and still hold, as a share of its scale
    #[arg(long, value_name = "SHARE", default_value_t = DEFAULT_MARGIN, value_parser = share)]
    margin: f64,
    /// A goal: less of this feedback for each sample, such as score:thumbs=0
    #[arg(long, value_name = "SLICE")]
    fewer: Vec<Slice>,
    /// A goal: more of this feedback for each sample, such as score:resolved=1
    #[arg(long, value_name = "SLICE")]
    more: Vec<Slice>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    page: Page,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or("give a share above 0 and at most 1, such as 0.05")
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args { control, candidate, rubric, sequential, margin, fewer, more, selection, page } =
        args;
    let goals = |slices: Vec<_>, wants_fewer| {
        slices.into_iter().map(move |slice| FeedbackGoal { slice, wants_fewer })
    };
    let feedback = goals(fewer, true).chain(goals(more, false)).collect();
    let request = CompareRequest {
        control,
        candidate,
        rubric,
        feedback,
        options: Options { sequential, margin },
    };
    let comparison = analyses::compare(app, selection.into(), request).await?;
    page.print(&comparison, &comparison.to_report(), format)?;
    Ok(Exit::refused_if(comparison.recommendation == Recommendation::Block))
}
