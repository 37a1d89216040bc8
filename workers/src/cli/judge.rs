//! The flags and the messages of `juror judge pause` and `juror judge resume`.

use juror_base::model::Result;

use super::{audit::Why, exit::Exit, terminal::Format};
use crate::app::{App, judge};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Let no process start a call. Queued jobs wait, and use no attempt
    Pause(Target),
    /// Let calls start again after a pause, a halt or a 429
    Resume(Target),
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The judge [default: all of them]
    name: Option<String>,
    #[command(flatten)]
    why: Why,
}

pub(super) async fn run(command: Command, app: &App, format: Format) -> Result<Exit> {
    let (Command::Pause(target) | Command::Resume(target)) = &command;
    let who =
        target.name.as_ref().map_or("Every judge".to_owned(), |name| format!("The judge `{name}`"));
    match command {
        Command::Pause(Target { name, why }) => {
            format.print(&judge::pause(app, name, &why.author()).await?, |_| {
                format!("{who} is paused in {}. Calls in flight will finish.", app.config.store)
            })?;
            Ok(Exit::Done)
        }
        Command::Resume(Target { name, why }) => {
            let resumed = judge::resume(app, name, &why.author()).await?;
            format.print(&resumed, |resumed| match (resumed.paused, resumed.was_blocked) {
                (true, _) => {
                    "Every judge is still paused; run `juror judge resume` with no name.".into()
                }
                (false, false) => "There was no pause or halt to end.".to_owned(),
                (false, true) => format!("{who} takes calls again."),
            })?;
            Ok(Exit::refused_if(resumed.paused))
        }
    }
}
