//! Budgets' standings, for people and for programs.

use std::{cmp::Reverse, io};

use jiff::{SignedDuration, Timestamp};
use juror_core::{Account, Period, Scope, Usd, WhenExhausted};
use serde::Serialize;

use crate::{
    cli::terminal::{Format, table},
    store::{BudgetStatus, CostKey},
};

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    per: Period,
    limit_usd: Option<Usd>,
    /// Whether `juror budget set` chose it.
    limit_is_override: bool,
    /// Presumed spend included.
    spent_usd: Usd,
    presumed_usd: Usd,
    held_usd: Usd,
    /// What `juror budget adjust` has added to the spend in this window, less what it has taken.
    adjusted_usd: f64,
    adjusted_tokens: i64,
    adjusted_calls: i64,
    limit_tokens: Option<u64>,
    spent_tokens: u64,
    held_tokens: u64,
    limit_calls: Option<u64>,
    spent_calls: u64,
    held_calls: u64,
    resets_at: Option<Timestamp>,
    resets_in_seconds: Option<i64>,
    when_exhausted: WhenExhausted,
    scope: &'a Scope,
    breakdown: Vec<Part<'a>>,
    #[serde(skip)]
    cap: String,
    #[serde(skip)]
    adjusted: Option<String>,
}

/// What one version of one rubric took, on one model.
#[derive(Serialize)]
struct Part<'a> {
    rubric: Option<&'a str>,
    version: Option<u32>,
    model: Option<&'a str>,
    spent_usd: Usd,
    presumed_usd: Usd,
    held_usd: Usd,
    spent_tokens: u64,
    spent_calls: u64,
}

pub(super) fn print(statuses: &[BudgetStatus], format: Format) -> io::Result<()> {
    let rows: Vec<_> = statuses.iter().map(row).collect();
    format.print(&rows, |rows| {
        if rows.is_empty() {
            return "The config has no budgets.".to_owned();
        }
        let header =
            ["BUDGET", "CAP", "PER", "SPENT", "PRESUMED", "HELD", "TOKENS", "CALLS", "RESETS"];
        let totals = table(header, rows.iter().map(cells));
        let parts: Vec<_> = rows
            .iter()
            .flat_map(|row| row.breakdown.iter().map(|part| part_cells(row.name, part)))
            .collect();
        let header = ["BUDGET", "RUBRIC", "MODEL", "SPENT", "PRESUMED", "HELD", "TOKENS", "CALLS"];
        let parts = (!parts.is_empty()).then(|| table(header, parts));
        let adjusted = rows.iter().filter_map(|row| {
            let by = row.adjusted.as_ref()?;
            Some(format!("The spend of `{}` is adjusted by {by}; see `juror audit`.", row.name))
        });
        [totals].into_iter().chain(parts).chain(adjusted).collect::<Vec<_>>().join("\n\n")
    })
}

fn row(
    BudgetStatus { budget, overridden, window, now, account, lines, adjusted }: &BudgetStatus,
) -> Row<'_> {
    let [nanos, adjusted_tokens, adjusted_calls] = adjusted.0;
    let used = lines.iter().filter(|(_, account)| *account != Account::default());
    let mut breakdown: Vec<_> = used.map(part).collect();
    breakdown.sort_by_key(|part| Reverse(part.spent_usd));
    Row {
        name: &budget.name,
        per: budget.per,
        limit_usd: budget.cap.usd,
        limit_is_override: *overridden,
        spent_usd: account.spent.usd,
        presumed_usd: account.presumed,
        held_usd: account.held.usd,
        adjusted_usd: nanos as f64 / 1e9,
        adjusted_tokens,
        adjusted_calls,
        limit_tokens: budget.cap.tokens,
        spent_tokens: account.spent.tokens,
        held_tokens: account.held.tokens,
        limit_calls: budget.cap.calls,
        spent_calls: account.spent.calls,
        held_calls: account.held.calls,
        resets_at: window.end,
        resets_in_seconds: window.end.map(|end| end.as_second() - now.as_second()),
        when_exhausted: budget.when_exhausted,
        scope: &budget.scope,
        breakdown,
        adjusted: (!adjusted.is_zero()).then(|| adjusted.to_string()),
        cap: format!("{}{}", budget.cap, if *overridden { " (override)" } else { "" }),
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
        row.resets_in_seconds.map_or("never".to_owned(), in_words),
    ]
}

fn in_words(seconds: i64) -> String {
    let minutes = (seconds + 59) / 60;
    match minutes / (24 * 60) {
        days @ 2.. => format!("in {days} days"),
        _ => format!("in {:#}", SignedDuration::from_mins(minutes)),
    }
}

fn part((line, account): &(Option<CostKey>, Account)) -> Part<'_> {
    Part {
        rubric: line.as_ref().map(|line| &*line.rubric),
        version: line.as_ref().map(|line| line.version),
        model: line.as_ref().map(|line| &*line.model),
        spent_usd: account.spent.usd,
        presumed_usd: account.presumed,
        held_usd: account.held.usd,
        spent_tokens: account.spent.tokens,
        spent_calls: account.spent.calls,
    }
}

fn part_cells(budget: &str, part: &Part<'_>) -> [String; 8] {
    let rubric = part.rubric.zip(part.version).map(|(name, version)| format!("{name}@{version}"));
    [
        budget.to_owned(),
        rubric.unwrap_or_else(|| "-".to_owned()),
        part.model.unwrap_or("-").to_owned(),
        part.spent_usd.to_string(),
        part.presumed_usd.to_string(),
        part.held_usd.to_string(),
        part.spent_tokens.to_string(),
        part.spent_calls.to_string(),
    ]
}
