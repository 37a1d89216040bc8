//! `juror budget adjust`.

use clap::builder::NonEmptyStringValueParser;
use juror_base::model::Result;
use juror_core::Usd;
use juror_store::{Adjusted, Adjustment};

use crate::{
    app::{
        App,
        budget::{self, Row},
    },
    cli::audit::author,
};

/// The largest adjustment of tokens or calls.
const MOST: i64 = 1_000_000_000_000_000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The budget
    name: String,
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

/// Parses dollars, which may be negative, into nano-dollars.
fn signed_nanos(text: &str) -> Result<i64, String> {
    let (sign, amount) = text.strip_prefix('-').map_or((1, text), |amount| (-1, amount));
    Ok(sign * amount.parse::<Usd>()?.nanos() as i64)
}

pub(super) async fn run(args: Args, app: &App) -> Result<Vec<Row>> {
    let Args { name, usd, tokens, calls, rubric, only, reason } = args;
    let adjustment = Adjustment { budget: name, by: Adjusted([usd, tokens, calls]), rubric, only };
    budget::adjust(app, &adjustment, &author(Some(reason))).await
}
