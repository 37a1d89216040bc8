//! `juror rubric try` and `juror rubric probe`.

use juror_base::model::{Error, Result};
use juror_core::Usd;
use parking_lot::Mutex;

use super::{
    exit::Exit,
    filters::FilterFlags,
    terminal::{self, Format},
};
use crate::app::{
    App, rubric,
    trial::{self, Choice, Kind, Outcome},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A rubric file, NAME or NAME@N
    #[arg(value_name = "RUBRIC")]
    wording: String,
    /// How many samples, the newest first
    #[arg(long, value_name = "N", default_value_t = trial::DEFAULT_SAMPLES)]
    limit: usize,
    /// A budget for this run, on top of any in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Only show the worst-case cost
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filters: FilterFlags,
}

pub(super) async fn run(kind: Kind, args: Args, app: &App, format: Format) -> Result<Exit> {
    let rubric = rubric::as_scored(app, &args.wording).await?.into_rubric();
    rubric::check_fit(app, &rubric).await?;
    let choice = Choice { query: args.filters.into(), reviewed: None, limit: args.limit };
    let plan = Box::pin(trial::plan(app, rubric, kind, &choice)).await?;
    if plan.sample_count() == 0 {
        let advice = match kind {
            Kind::Try => "Score some first, or loosen the filters.",
            Kind::Probe => "Score some first, or give the rubric `examples`.",
        };
        let why = plan.left_out().unwrap_or(advice.to_owned());
        return Err(Error::not_found(format!("no stored sample fits `{}`. {why}", args.wording)));
    }
    terminal::note(plan.describe());
    let outcome = Mutex::new(Outcome::default());
    if !args.dry_run {
        Box::pin(trial::run(app, &plan, args.max_usd, &outcome)).await?;
    } else if format != Format::Json {
        return Ok(Exit::Done);
    }
    let mut outcome = outcome.into_inner();
    outcome.keep_only_what_is_stored(app).await?;

    let mut exit = Exit::Done;
    match kind {
        Kind::Try => format.print(&outcome.tried(&plan), |tried| tried.to_report().to_text())?,
        Kind::Probe => {
            let probed = outcome.probed(&plan);
            format.print(&probed, |probed| probed.to_report().to_text())?;
            exit = Exit::refused_if(!probed.flagged.is_empty());
        }
    }
    if let Some(why) = outcome.why_incomplete() {
        terminal::note(format_args!("The trial is not complete: {why}"));
        exit = Exit::Incomplete;
    }
    Ok(exit)
}
