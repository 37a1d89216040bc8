//! Budgets, as tables.

use std::io;

use jiff::SignedDuration;
use juror_analysis::DailyCost;
use juror_core::Usd;
use juror_store::Saved;

use crate::{
    app::budget::{Forecast, Part, Row, ValueRow},
    cli::terminal::{Format, table},
};

const VALUES_SHOWN: usize = 20;

pub(super) fn print(rows: &[Row], format: Format) -> io::Result<()> {
    format.print(&rows, |rows| {
        if rows.is_empty() {
            return "The config has no budgets.".to_owned();
        }
        let header =
            ["BUDGET", "CAP", "PER", "SPENT", "PRESUMED", "HELD", "TOKENS", "CALLS", "RESETS"];
        let totals = table(header, rows.iter().map(cells));
        let parts: Vec<_> = rows
            .iter()
            .flat_map(|row| row.breakdown.iter().map(|part| part_cells(&row.name, part)))
            .collect();
        let header = ["BUDGET", "RUBRIC", "MODEL", "SPENT", "PRESUMED", "HELD", "TOKENS", "CALLS"];
        let parts = (!parts.is_empty()).then(|| table(header, parts));
        let saved: Vec<_> =
            rows.iter().filter(|row| row.saved_usd != Saved::default()).map(saved_cells).collect();
        let saved = (!saved.is_empty())
            .then(|| table(["BUDGET", "SAVED BY CACHE", "BY BATCHES", "BY ESCALATION"], saved));
        let adjusted = rows.iter().filter_map(|row| {
            let by = row.adjusted.as_ref()?;
            Some(format!("The spend of `{}` is adjusted by {by}; see `juror audit`.", row.name))
        });
        [totals]
            .into_iter()
            .chain(parts)
            .chain(rows.iter().filter_map(forecast))
            .chain(rows.iter().filter_map(values))
            .chain(saved)
            .chain(adjusted)
            .collect::<Vec<_>>()
            .join("\n\n")
    })
}

fn cells(row: &Row) -> [String; 9] {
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

/// What a day of today's rules takes from a budget, by rubric, and how long the money lasts.
fn forecast(row: &Row) -> Option<String> {
    let Forecast { usd_per_day, rubrics, runs_out_at } = row.forecast.as_ref()?;
    let outlook = match (runs_out_at, row.resets_at) {
        (Some(at), _) => format!(" It runs out at about {} UTC.", at.strftime("%F %R")),
        (None, Some(_)) if row.limit_usd.is_some() => " It lasts until it resets.".to_owned(),
        (None, _) => String::new(),
    };
    let cells = |it: &DailyCost| [it.rubric.clone(), it.jobs.to_string(), it.usd.to_string()];
    Some(format!(
        "A day of today's rules takes about {usd_per_day} from `{}`.{outlook}\n{}",
        row.name,
        table(["RUBRIC", "JOBS A DAY", "COST A DAY"], rubrics.iter().map(cells))
    ))
}

/// The table of a split budget's dearest values. The JSON has them all.
fn values(row: &Row) -> Option<String> {
    let all = row.values.as_ref().filter(|all| !all.is_empty())?;
    let cells = |it: &ValueRow| {
        let cap = it.limit_usd.map_or("-".to_owned(), |usd| usd.to_string());
        let whose = if it.value.is_empty() { " (jobs without the tag)" } else { "" };
        [
            format!("{}={}{whose}", row.name, it.value),
            cap,
            it.spent_usd.to_string(),
            it.held_usd.to_string(),
            it.spent_calls.to_string(),
        ]
    };
    let rest = all.len().checked_sub(VALUES_SHOWN).filter(|rest| *rest > 0);
    let rest = rest.map(|rest| format!("\n--json has {rest} more.")).unwrap_or_default();
    Some(
        table(
            ["BUDGET", "CAP", "SPENT", "HELD", "CALLS"],
            all.iter().take(VALUES_SHOWN).map(cells),
        ) + &rest,
    )
}

fn saved_cells(
    Row { name, saved_usd: Saved { cache, batches, escalation }, .. }: &Row,
) -> [String; 4] {
    let dollars = |usd: &f64| {
        format!(
            "{}{}",
            if *usd < 0.0 { "-" } else { "" },
            Usd::from_nanos((usd.abs() * 1e9).round() as u64)
        )
    };
    [name.clone(), dollars(cache), dollars(batches), dollars(escalation)]
}

/// The time until a budget resets, rounded up to a minute.
fn in_words(seconds: i64) -> String {
    let minutes = (seconds + 59) / 60;
    match minutes / (24 * 60) {
        days @ 2.. => format!("in {days} days"),
        _ => format!("in {:#}", SignedDuration::from_mins(minutes)),
    }
}

fn part_cells(budget: &str, part: &Part) -> [String; 8] {
    let rubric = part.rubric.as_ref().zip(part.version).map(|(name, version)| match version {
        0 => format!("{name} (unpublished)"),
        _ => format!("{name}@{version}"),
    });
    [
        budget.to_owned(),
        rubric.unwrap_or_else(|| "-".to_owned()),
        part.model.as_deref().unwrap_or("-").to_owned(),
        part.spent_usd.to_string(),
        part.presumed_usd.to_string(),
        part.held_usd.to_string(),
        part.spent_tokens.to_string(),
        part.spent_calls.to_string(),
    ]
}
