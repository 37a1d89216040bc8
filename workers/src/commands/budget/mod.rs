//! `juror budget`.

mod adjust;
mod report;

use jiff::Timestamp;
use juror_core::Usd;

use super::audit::{Why, store_to_change};
use crate::{
    config::Config,
    exit::{Exit, bad_input},
    store::{Standing, StopKind, Store},
    terminal::{self, Format},
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Override a budget's dollar cap in every process, in this window and later ones
    Set {
        name: String,
        #[arg(allow_negative_numbers = true)]
        usd: Usd,
        #[command(flatten)]
        why: Why,
    },
    /// Go back to the cap in the configs
    Unset {
        name: String,
        #[command(flatten)]
        why: Why,
    },
    /// Correct the spend in a budget's current window, and in the others that counted the same
    Adjust(adjust::Args),
}

pub(super) async fn run(args: Args, config: Config, format: Format) -> anyhow::Result<Exit> {
    let standings = match args.change {
        Some(change) => apply(change, &config).await?,
        None => look(&config).await?,
    };
    report::print(&standings, format)?;
    Ok(Exit::Done)
}

async fn look(config: &Config) -> anyhow::Result<Vec<Standing>> {
    let Some(store) = Store::open_existing(&config.store).await? else {
        terminal::note(format_args!("There is no store at {} yet.", config.store));
        let unused = |budget| Standing::unused(budget, Timestamp::now());
        return Ok(config.budgets.iter().cloned().map(unused).collect());
    };
    note_stops(&store).await?;
    Ok(store.ledger.standings(&config.budgets).await?)
}

async fn note_stops(store: &Store) -> anyhow::Result<()> {
    for stop in store.controls.stops().await? {
        let who = stop.judge().map_or("Every judge".to_owned(), |name| format!("`{name}`"));
        match stop.kind {
            StopKind::Halt => terminal::note(format_args!(
                "{who} is halted: {}; then run `juror judge resume`.",
                stop.reason
            )),
            StopKind::Pause => terminal::note(format_args!("{who} is {}.", stop.reason)),
            StopKind::Throttle => {}
        }
    }
    Ok(())
}

/// Returns the new standing of each budget that it changed.
async fn apply(change: Change, config: &Config) -> anyhow::Result<Vec<Standing>> {
    let store = store_to_change(config).await?;
    let known = store.ledger.standings(&config.budgets).await?;
    let known: Vec<_> = known.iter().map(|standing| standing.budget.name.as_str()).collect();
    let unknown = |name: &str| {
        let others = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        bad_input(format!("there is no budget `{name}`; the config and the workers have {others}"))
    };
    let names = match change {
        Change::Set { name, .. } | Change::Adjust(adjust::Args { name, .. })
            if !known.contains(&&*name) =>
        {
            return Err(unknown(&name));
        }
        Change::Adjust(args) => adjust::run(args, &store, config).await?,
        Change::Set { name, usd, why } => {
            store.controls.set_budget(&name, usd, &why.author()).await?;
            vec![name]
        }
        Change::Unset { name, why } => {
            if !store.controls.unset_budget(&name, &why.author()).await? && !known.contains(&&*name)
            {
                return Err(unknown(&name));
            }
            vec![name]
        }
    };
    let mut standings = store.ledger.standings(&config.budgets).await?;
    standings.retain(|standing| names.contains(&standing.budget.name));
    Ok(standings)
}
