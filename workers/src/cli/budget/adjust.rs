//! `juror budget adjust`.

use clap::builder::NonEmptyStringValueParser;
use juror_core::Usd;

use super::note_stops;
use crate::{
    cli::{audit::author, terminal},
    config::Config,
    model::{Error, Result},
    store::{Adjusted, Adjustment, Store},
};

const MOST: i64 = 1_000_000_000_000_000;

#[derive(clap::Args)]
pub(super) struct Args {
    pub(super) name: String,
    /// Dollars to add to its spend. A negative amount takes them off, down to zero at most
    #[arg(allow_negative_numbers = true, value_parser = signed_nanos)]
    usd: i64,
    /// Tokens to add, or to take off
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-MOST..=MOST))]
    tokens: i64,
    /// Calls to add, or to take off
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-MOST..=MOST))]
    calls: i64,
    /// The rubric whose spend it is
    #[arg(long, value_name = "NAME")]
    rubric: Option<String>,
    /// Leave every other budget as it is
    #[arg(long)]
    only: bool,
    /// Why, for `juror audit`
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: String,
}

fn signed_nanos(text: &str) -> Result<i64, String> {
    let (sign, amount) = text.strip_prefix('-').map_or((1, text), |amount| (-1, amount));
    Ok(sign * amount.parse::<Usd>()?.nanos() as i64)
}

/// Returns the names of the budgets that it changed.
pub(super) async fn run(args: Args, store: &Store, config: &Config) -> Result<Vec<String>> {
    let Args { name, usd, tokens, calls, rubric, only, reason } = args;
    let by = Adjusted([usd, tokens, calls]);
    if by.is_zero() {
        return Err(Error::invalid("the adjustment is zero; give dollars, --tokens or --calls"));
    }
    let adjustment = Adjustment { budget: name.clone(), by, rubric, only };
    let changed = store.ledger.adjust(&adjustment, &config.budgets, &author(Some(reason))).await?;
    let Some((_, made)) = changed.iter().find(|(budget, _)| *budget == name) else {
        return Err(Error::invalid(format!(
            "`{name}` has no such spend in this window; see `juror budget`"
        )));
    };
    if *made != by {
        terminal::note(format_args!(
            "Spend cannot go below zero, so `{name}` is adjusted by {made}."
        ));
    }
    note_stops(store).await?;
    Ok(changed.into_iter().map(|(budget, _)| budget).collect())
}
