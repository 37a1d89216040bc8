//! The flags and the summary of `juror submit`.

use std::path::PathBuf;

use juror_base::model::{Result, counted};

use super::{exit::Exit, flags::ReadFlags, terminal::Format};
use crate::app::{
    App,
    submit::{self, Submitted},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Jobs or exported traffic, as JSON, CSV, xlsx, Parquet or OTLP; or - for standard input
    file: PathBuf,
    #[command(flatten)]
    reading: ReadFlags,
    /// Score every job with this rubric: NAME or NAME@N
    #[arg(long, short)]
    rubric: Option<String>,
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let done = submit::run(app, &args.file, &args.reading.into(), args.rubric).await?;
    format.print(&done, |&Submitted { submitted, invalid }| {
        format!("{} submitted, {} left out", counted(submitted, "job"), counted(invalid, "line"))
    })?;
    Ok(Exit::incomplete_if(done.invalid > 0 || done.submitted == 0))
}
