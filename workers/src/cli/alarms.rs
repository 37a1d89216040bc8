//! `juror alarms` lists the alarms, or accepts a rubric's current level as normal.

use juror_base::model::{Notice, Result};

use super::{audit::Why, exit::Exit, terminal::Format};
use crate::app::{App, alarms};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Args {
    /// Also those of the last 30 days that are resolved
    #[arg(long)]
    all: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a rubric's scores, unscored share and judge as they are now for the new reference
    Accept {
        /// The rubric's name
        rubric: String,
        #[command(flatten)]
        why: Why,
    },
}

pub(super) async fn run(Args { all, command }: Args, app: &App, format: Format) -> Result<Exit> {
    let (notices, if_empty) = match command {
        Some(Command::Accept { rubric, why }) => (
            alarms::accept(app, &rubric, &why.author()).await?,
            "No alarm was open. The reference starts afresh.",
        ),
        None => (alarms::list(app, all).await?, "There are no alarms."),
    };
    let describe = |Notice { alarm, message, .. }: &Notice| {
        format!("{} at {:.0}\n{message}\n\n", <&str>::from(alarm.kind), alarm.raised_at)
    };
    format.print(&notices, |all| {
        if all.is_empty() { if_empty.to_owned() } else { all.iter().map(describe).collect() }
    })?;
    Ok(Exit::Done)
}
