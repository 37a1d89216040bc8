//! The overview page's cards for budgets: what each has spent, and whether it will last.

use jiff::Timestamp;
use juror_analysis::report::percent;
use juror_base::model::Result;
use juror_core::Usd;
use juror_store::BudgetStatus;
use maud::{Markup, html};

use super::{
    chart::{Chart, Line, Point},
    layout::{empty, when},
};
use crate::app::{
    App, browsing,
    budget::{Forecast, Forecaster},
};

/// The share of a window that must have passed for a forecast, which would be noise before then.
const EARLIEST_FORECAST: f64 = 0.02;

/// A card for each whole budget, and then one for each split budget.
pub(super) async fn section(app: &App) -> Result<Markup> {
    let forecaster = Box::pin(Forecaster::read(app)).await?;
    let mut cards = Vec::new();
    for status in &browsing::budgets(app).await? {
        cards.push(card(app, status, forecaster.of(status)).await?);
    }
    for budget in &app.config.budgets {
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
        div.cards.wide { @for card in cards { (card) } }
    })
}

async fn card(app: &App, status: &BudgetStatus, forecast: Option<Forecast>) -> Result<Markup> {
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
    let gone = gone.filter(|gone| *gone >= EARLIEST_FORECAST);
    // Today's rules say best when the dollars run out. Other caps, and a budget that live traffic
    // does not use, go by the spend so far.
    let has_only_dollars = budget.cap.tokens.is_none() && budget.cap.calls.is_none();
    let by_rules = forecast.as_ref().filter(|_| has_only_dollars).map(|it| it.runs_out_at);
    let is_ahead = gone.is_some_and(|gone| used > gone) && !budget.pace;
    let runs_out_at =
        by_rules.unwrap_or_else(|| is_ahead.then(|| window.start + elapsed.div_f64(used)));
    let chance = match budget.pace {
        true => Some(browsing::paced_share(app, &budget.name).await?),
        false => None,
    };
    Ok(html! {
        article.card {
            div.heading {
                h3 { (budget.name) }
                @match runs_out_at {
                    _ if used >= 0.99 => span.pill.bad { "Used up" },
                    Some(at) => span.pill.warn { "At this rate, runs out " (when(at)) },
                    None if window.end.is_some() && (by_rules.is_some() || gone.is_some()) => span.pill.good { "On course to last" },
                    None => {}
                }
            }
            dl.figures {
                div { dt { "Spent" } dd.big { (account.spent.usd) } dd.quiet { "of " (budget.cap) } }
                div {
                    dt { "Used" }
                    dd.big { (percent(used)) }
                    dd.quiet { @match window.end { Some(end) => { "resets " (when(end)) } None => "never resets" } }
                }
            }
            @if lines.iter().all(|line| line.points.len() < 2) {
                progress value=(used) aria-label="Used" {}
            } @else {
                (Chart { title: &format!("Dollars left in {}", budget.name), lines: &lines, marks: Vec::new(), values: [0.0, cap], width: 540.0 }.draw())
            }
            @if let Some(Forecast { usd_per_day, rubrics, .. }) = &forecast {
                p { "A day of today's rules takes about " b { (usd_per_day) } "." }
                @for cost in rubrics {
                    div.share { span { (cost.rubric) } progress value=(f64::from(cost.usd) / f64::from(*usd_per_day).max(1e-9)) {} span { (cost.usd) } }
                }
            }
            @if let Some(chance) = chance { p.quiet { (budget.name) " is paced, and now takes " (percent(chance)) " of the jobs." } }
            @if account.presumed > Usd::ZERO { p.quiet { (account.presumed) " is presumed, for calls whose cost is unknown." } }
        }
    })
}
