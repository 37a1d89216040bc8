//! The flags of `juror rubric improve`.

use std::path::PathBuf;

use juror_base::model::Result;
use juror_core::{RubricRef, Usd};

use super::{exit::Exit, terminal::Format};
use crate::app::{
    App,
    improve::{self, Request},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// NAME for the live version, or NAME@N
    rubric: RubricRef,
    /// A budget for this run, on top of those in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// The judge that writes the guidelines [default: the rubric's strongest]
    #[arg(long, value_name = "JUDGE")]
    writer: Option<String>,
    /// Write a guideline from at most this many disagreements
    #[arg(long, value_name = "N", default_value_t = 8)]
    guidelines: usize,
    /// Quote at most this many of them in the draft, where `forget` cannot erase them
    #[arg(long, value_name = "N", default_value_t = 0)]
    examples: usize,
    /// Also write the draft to this file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let Args { rubric, max_usd, writer, guidelines, examples, output } = args;
    let request = Request { rubric, writer, guidelines, examples, max_usd, output };
    let improved = Box::pin(improve::run(app, request)).await?;
    format.print(&improved, |improved| improved.to_report().to_text())?;
    Ok(Exit::incomplete_if(improved.has_errors()))
}
