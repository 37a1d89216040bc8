//! `juror judge`.

use serde_json::json;

use super::audit::{Why, store_to_change};
use crate::{
    cli::{exit::Exit, terminal::Format},
    config::Config,
    model::{Error, Result},
    store::{BlockKind, Store},
};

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

pub(super) async fn run(command: Command, config: Config, format: Format) -> Result<Exit> {
    let pausing = matches!(command, Command::Pause(_));
    let (Command::Pause(Target { name, why }) | Command::Resume(Target { name, why })) = command;
    let (judge, store) = (name.as_deref(), store_to_change(&config).await?);
    if let Some(name) = judge {
        check_is_known(name, &config, &store).await?;
    }
    let who = judge.map_or("Every judge".to_owned(), |name| format!("The judge `{name}`"));

    if pausing {
        store.controls.pause(judge, &why.author()).await?;
        format.print(&json!({"judge": judge, "paused": true}), |_| {
            format!("{who} is paused in {}. Calls in flight will finish.", config.store)
        })?;
        return Ok(Exit::Done);
    }

    let lifted = store.controls.resume(judge, &why.author()).await?;
    let still_paused = store.controls.blocks().await?.iter().any(|block| block.judge().is_none());
    let of_kind = |kind| lifted.iter().find(|block| block.kind == kind);
    let resumed = json!({
        "judge": judge,
        "paused": still_paused,
        "was_paused": of_kind(BlockKind::Pause).is_some(),
        "was_halted_because": of_kind(BlockKind::Halt).map(|halt| &halt.reason),
    });
    format.print(&resumed, |_| match (still_paused, lifted.is_empty()) {
        (true, _) => "Every judge is still paused; run `juror judge resume` with no name.".into(),
        (false, true) => "There was no pause or halt to end.".to_owned(),
        (false, false) => format!("{who} takes calls again."),
    })?;
    Ok(if still_paused { Exit::Refused } else { Exit::Done })
}

async fn check_is_known(name: &str, config: &Config, store: &Store) -> Result<()> {
    let known = config.judges.contains_key(name)
        || store.members.shares().await?.contains_key(name)
        || store.controls.blocks().await?.iter().any(|block| block.judge() == Some(name));
    if !known {
        return Err(Error::invalid(format!(
            "the config has no judge `{name}`, and nor has any worker"
        )));
    }
    Ok(())
}
