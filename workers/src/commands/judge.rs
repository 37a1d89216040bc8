//! `juror judge`.

use serde::Serialize;

use crate::{
    config::Config,
    exit::{Exit, bad_input},
    store::Store,
    terminal::Format,
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Let a judge that was halted for passing a hold take calls again
    Resume {
        #[arg(default_value = "default")]
        name: String,
    },
}

#[derive(Serialize)]
struct Resumed {
    judge: String,
    /// Null if it was not halted.
    was_halted_because: Option<String>,
}

pub(super) async fn run(
    Command::Resume { name }: Command,
    config: Config,
    format: Format,
) -> anyhow::Result<Exit> {
    if !config.judges.contains_key(&name) {
        return Err(bad_input(format!("the config has no judge `{name}`")));
    }
    let was_halted_because = match Store::open_existing(&config.store).await? {
        Some(store) => store.ledger.resume(&name).await?,
        None => None,
    };
    format.print(&Resumed { judge: name, was_halted_because }, |resumed| {
        let state = if resumed.was_halted_because.is_some() {
            "takes calls again"
        } else {
            "was not halted"
        };
        format!("The judge `{}` {state}.", resumed.judge)
    })?;
    Ok(Exit::Done)
}
