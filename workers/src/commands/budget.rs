//! `juror budget`.

use jiff::Timestamp;
use juror_core::{Account, Budget, Period, Scope, Usd, WhenExhausted};
use serde::Serialize;

use crate::{
    config::Config,
    exit::Exit,
    store::{Standing, Store},
    terminal::{Format, table},
};

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    per: Period,
    limit_usd: Option<Usd>,
    /// Presumed spend included.
    spent_usd: Usd,
    presumed_usd: Usd,
    held_usd: Usd,
    limit_tokens: Option<u64>,
    spent_tokens: u64,
    held_tokens: u64,
    limit_calls: Option<u64>,
    spent_calls: u64,
    held_calls: u64,
    resets_at: Option<Timestamp>,
    when_exhausted: WhenExhausted,
    scope: &'a Scope,
    #[serde(skip)]
    cap: String,
}

pub(super) async fn run(config: Config, format: Format) -> anyhow::Result<Exit> {
    let standings = match Store::open_existing(&config.store).await? {
        Some(store) => store.ledger.standings(&config.budgets).await?,
        None => {
            let unused = |budget: &Budget| Standing {
                window: budget.per.window(Timestamp::now()),
                account: Account::default(),
            };
            config.budgets.iter().map(unused).collect()
        }
    };
    let rows: Vec<_> = config.budgets.iter().zip(standings).map(row).collect();
    format.print(&rows, |rows| {
        if rows.is_empty() {
            return "The config has no budgets.".to_owned();
        }
        let header =
            ["BUDGET", "CAP", "PER", "SPENT", "PRESUMED", "HELD", "TOKENS", "CALLS", "RESETS"];
        table(header, rows.iter().map(cells))
    })?;
    Ok(Exit::Done)
}

fn row((budget, Standing { window, account }): (&Budget, Standing)) -> Row<'_> {
    Row {
        name: &budget.name,
        per: budget.per,
        limit_usd: budget.cap.usd,
        spent_usd: account.spent.usd,
        presumed_usd: account.presumed,
        held_usd: account.held.usd,
        limit_tokens: budget.cap.tokens,
        spent_tokens: account.spent.tokens,
        held_tokens: account.held.tokens,
        limit_calls: budget.cap.calls,
        spent_calls: account.spent.calls,
        held_calls: account.held.calls,
        resets_at: window.end,
        when_exhausted: budget.when_exhausted,
        scope: &budget.scope,
        cap: budget.cap.to_string(),
    }
}

fn cells(row: &Row<'_>) -> [String; 9] {
    [
        row.name.to_owned(),
        row.cap.clone(),
        row.per.as_str().to_owned(),
        row.spent_usd.to_string(),
        row.presumed_usd.to_string(),
        row.held_usd.to_string(),
        row.spent_tokens.to_string(),
        row.spent_calls.to_string(),
        row.resets_at.map_or("never".to_owned(), |at| at.to_string()),
    ]
}
