//! `juror why`, `juror failures` and `juror discover`.

use std::path::PathBuf;

use jiff::Timestamp;
use juror_base::model::{Result, moment};
use juror_core::{RubricRef, Usd};

use super::{exit::Exit, flags::SelectionFlags, terminal::Format};
use crate::app::{
    App,
    discover::{self, Subject},
    why,
};

#[derive(clap::Args)]
#[command(mut_arg("since", |since| since.help(
    "When the fall began. It is held against the week before [default: the open alarm, or a day ago]"
)))]
pub(super) struct WhyArgs {
    /// NAME, or NAME@N for one version
    rubric: RubricRef,
    /// Only samples before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// In place of an earlier period, hold --candidate against this variant, over the time in which both had traffic
    #[arg(long, value_name = "VARIANT", requires = "candidate")]
    control: Option<String>,
    /// The variant that may do worse than --control
    #[arg(long, value_name = "VARIANT", requires = "control")]
    candidate: Option<String>,
    #[command(flatten)]
    selection: SelectionFlags,
}

#[derive(clap::Args)]
pub(super) struct FailuresArgs {
    /// The rubric whose low scores are sorted: NAME, or NAME@N for one version
    rubric: RubricRef,
    #[command(flatten)]
    selection: SelectionFlags,
}

#[derive(clap::Subcommand)]
pub(super) enum Discover {
    /// Draft the kinds of a rubric's failures, as the rubric RUBRIC_failures
    Failures {
        /// The rubric whose stored low scores are read
        rubric: RubricRef,
        /// The highest score that is a failure [default: the middle of the scale]
        #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
        max_score: Option<f64>,
        #[command(flatten)]
        drafting: Drafting,
    },
    /// Draft the topics of what users ask, as the rubric topics
    Topics {
        /// Only the requests that this rubric has scored
        #[arg(long, short)]
        rubric: Option<RubricRef>,
        #[command(flatten)]
        drafting: Drafting,
    },
}

#[derive(clap::Args)]
pub(super) struct Drafting {
    /// Only samples from this time on: 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Read at most this many samples, drawn at random
    #[arg(long, value_name = "N", default_value_t = 150, value_parser = clap::value_parser!(u16).range(10..=1000))]
    samples: u16,
    /// The judge that drafts, and then sorts [default: the rubric's strongest]
    #[arg(long, value_name = "JUDGE")]
    writer: Option<String>,
    /// A budget for this run, on top of those in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Another name for the draft
    #[arg(long)]
    name: Option<String>,
    /// Write the draft to this file, and not into the rubrics folder
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the cost, and stop there
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn why(args: WhyArgs, app: &App, format: Format) -> Result<Exit> {
    let WhyArgs { rubric, until, control, candidate, selection } = args;
    let variants = control.zip(candidate).map(<[String; 2]>::from);
    let request = why::Request { rubric, until, variants, alarm: None };
    let why = Box::pin(why::why(app, selection.into(), request)).await?;
    format.print(&why, |why| why.to_report().to_text())?;
    Ok(Exit::Done)
}

pub(super) async fn failures(args: FailuresArgs, app: &App, format: Format) -> Result<Exit> {
    let failures =
        Box::pin(why::failures(app, args.selection.into(), &args.rubric, why::MOST_SCORES)).await?;
    format.print(&failures, |failures| failures.to_report().to_text())?;
    Ok(Exit::Done)
}

pub(super) async fn discover(command: Discover, app: &App, format: Format) -> Result<Exit> {
    let (subject, drafting) = match command {
        Discover::Failures { rubric, max_score, drafting } => {
            (Subject::Failures { rubric, max_score }, drafting)
        }
        Discover::Topics { rubric, drafting } => (Subject::Topics { rubric }, drafting),
    };
    let Drafting { since, samples, writer, max_usd, name, output, dry_run } = drafting;
    let samples = samples.into();
    let request =
        discover::Request { subject, name, since, samples, writer, max_usd, dry_run, output };
    let discovered = Box::pin(discover::run(app, request)).await?;
    format.print(&discovered, |discovered| discovered.to_report().to_text())?;
    Ok(Exit::Done)
}
