//! The overview page's cards for budgets: what each has spent, and whether it will last.

use jiff::Timestamp;
use juror_analysis::report::percent;
use juror_base::model::Result;
use juror_core::{Budget, Usd};
use juror_store::BudgetStatus;
use maud::{Markup, html};

use super::{
    chart::{Line, Point, chart},
    layout::{empty, when},
};
use crate::app::{App, browsing};

/// The share of a window that must have passed for a forecast, which would be noise before then.
const EARLIEST_FORECAST: f64 = 0.02;

/// A card for each of `statuses`, and then one for each split budget among `configured`.
pub(super) async fn section(
    app: &App,
    statuses: &[BudgetStatus],
    configured: &[Budget],
) -> Result<Markup> {
    let mut cards = Vec::new();
    for status in statuses {
        cards.push(card(app, status).await?);
    }
    for budget in configured {
        let Some(tag) = &budget.each else { continue };
        cards.push(html! { article.card {
            h3 { (budget.name) }
            p { (budget.cap) " for each " (tag) ". " code { "juror budget" } " shows what each has spent." }
        } });
    }
    Ok(html! {
        @if cards.is_empty() {
            (empty("There are no budgets, so no judge is called", html! { "Add a " code { "[[budgets]]" } " table to juror.toml." }))
        }
        div.cards { @for card in cards { (card) } }
    })
}

async fn card(app: &App, status: &BudgetStatus) -> Result<Markup> {
    let BudgetStatus { budget, account, window, now, .. } = status;
    let used = budget.cap.share(account.spent);
    let mut lines = Vec::new();
    let cap = budget.cap.usd.map_or(0.0, f64::from);
    if budget.cap.usd.is_some() && used > 0.0 {
        let point = |(at, value): (Timestamp, f64)| Point { at, value, link: None };
        let start = window.end.map(|_| (window.start, Usd::ZERO));
        let history = start.into_iter().chain(browsing::spend_history(app, status).await?);
        let left = history.map(|(at, spent)| point((at, (cap - f64::from(spent)).max(0.0))));
        lines.push(Line {
            name: "dollars left".to_owned(),
            is_guide: false,
            points: left.collect(),
        });
        lines.extend(window.end.map(|end| Line {
            name: "an even pace".to_owned(),
            is_guide: true,
            points: [(window.start, cap), (end, 0.0)].map(point).into(),
        }));
    }
    let elapsed = now.duration_since(window.start);
    let gone = window.end.map(|end| elapsed.div_duration_f64(end.duration_since(window.start)));
    let chance = match budget.pace {
        true => Some(browsing::paced_share(app, &budget.name).await?),
        false => None,
    };
    Ok(html! {
        article.card {
            div.heading {
                h3 { (budget.name) }
                @match gone.filter(|gone| *gone >= EARLIEST_FORECAST) {
                    _ if used >= 0.99 => span.pill.bad { "Used up" },
                    Some(gone) if used > gone && !budget.pace => {
                        span.pill.warn { "At this rate, runs out " (when(window.start + elapsed.div_f64(used))) }
                    }
                    Some(_) => span.pill.good { "On course to last" },
                    None => {}
                }
            }
            dl.figures {
                div { dt { "Spent" } dd.big { (dollars(account.spent.usd)) } dd.quiet { "of " (budget.cap) } }
                div {
                    dt { "Used" }
                    dd.big { (percent(used)) }
                    dd.quiet { @match window.end { Some(end) => { "resets " (when(end)) } None => "never resets" } }
                }
            }
            @if lines.iter().all(|line| line.points.len() < 2) {
                progress value=(used) aria-label="Used" {}
            } @else {
                (chart(&format!("Dollars left in {}", budget.name), &lines, [0.0, cap]))
            }
            @if let Some(chance) = chance { p.quiet { (budget.name) " is paced, and now takes " (percent(chance)) " of the jobs." } }
            @if account.presumed > Usd::ZERO { p.quiet { (account.presumed) " is presumed, for calls whose cost is unknown." } }
        }
    })
}

/// Formats dollars to the cent, or exactly if the amount is under ten cents.
fn dollars(usd: Usd) -> String {
    match f64::from(usd) {
        amount @ 0.1.. => format!("${amount:.2}"),
        _ => usd.to_string(),
    }
}
