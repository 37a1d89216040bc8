//! `juror budget`.

mod adjust;
mod report;

use jiff::Timestamp;
use juror_core::Usd;

use super::audit::{Why, store_to_change};
use crate::{
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    config::Config,
    model::{Error, Result},
    store::{BlockKind, BudgetStatus, Store},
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

pub(super) async fn run(args: Args, config: Config, format: Format) -> Result<Exit> {
    let statuses = match args.change {
        Some(change) => apply(change, &config).await?,
        None => look(&config).await?,
    };
    report::print(&statuses, format)?;
    Ok(Exit::Done)
}

async fn look(config: &Config) -> Result<Vec<BudgetStatus>> {
    let Some(store) = Store::open_existing(&config.store).await? else {
        terminal::note(format_args!("There is no store at {} yet.", config.store));
        let unused = |budget| BudgetStatus::unused(budget, Timestamp::now());
        return Ok(config.budgets.iter().cloned().map(unused).collect());
    };
    note_stops(&store).await?;
    Ok(store.ledger.statuses(&config.budgets).await?)
}

async fn note_stops(store: &Store) -> Result<()> {
    for block in store.controls.blocks().await? {
        let who = block.judge().map_or("Every judge".to_owned(), |name| format!("`{name}`"));
        match block.kind {
            BlockKind::Halt => terminal::note(format_args!(
                "{who} is halted: {}; then run `juror judge resume`.",
                block.reason
            )),
            BlockKind::Pause => terminal::note(format_args!("{who} is {}.", block.reason)),
            BlockKind::Throttle => {}
        }
    }
    Ok(())
}

/// Returns the new standing of each budget that it changed.
async fn apply(change: Change, config: &Config) -> Result<Vec<BudgetStatus>> {
    let store = store_to_change(config).await?;
    let known = store.ledger.statuses(&config.budgets).await?;
    let known: Vec<_> = known.iter().map(|status| status.budget.name.as_str()).collect();
    let unknown = |name: &str| {
        let others = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        Error::invalid(format!(
            "there is no budget `{name}`; the config and the workers have {others}"
        ))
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
    let mut statuses = store.ledger.statuses(&config.budgets).await?;
    statuses.retain(|status| names.contains(&status.budget.name));
    Ok(statuses)
}
