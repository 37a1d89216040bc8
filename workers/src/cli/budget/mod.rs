//! `juror budget`.

mod adjust;
mod report;

use juror_base::model::Result;
use juror_core::Usd;

use super::{audit::Why, exit::Exit, terminal::Format};
use crate::app::{App, budget};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Override a budget's dollar cap in every process, in this window and later ones
    Set {
        /// The budget
        name: String,
        /// Its new cap, in US dollars
        #[arg(allow_negative_numbers = true)]
        usd: Usd,
        #[command(flatten)]
        why: Why,
    },
    /// Go back to the cap in the configs
    Unset {
        /// The budget
        name: String,
        #[command(flatten)]
        why: Why,
    },
    /// Correct the spend in a budget's current window, and in the others that counted the same
    Adjust(adjust::Args),
}

pub(super) async fn run(args: Args, app: &App, format: Format) -> Result<Exit> {
    let rows = match args.change {
        None => budget::list(app).await?,
        Some(Change::Set { name, usd, why }) => budget::set(app, &name, usd, &why.author()).await?,
        Some(Change::Unset { name, why }) => budget::unset(app, &name, &why.author()).await?,
        Some(Change::Adjust(args)) => adjust::run(args, app).await?,
    };
    report::print(&rows, format)?;
    Ok(Exit::Done)
}
