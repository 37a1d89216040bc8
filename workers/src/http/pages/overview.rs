//! The overview: whether quality is up or down, whether the money lasts, and whether anything is
//! broken.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};
use juror_base::model::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    card, health,
    layout::{self, Page, Tab, empty, link, tabs},
    money, results,
};
use crate::http::error::Handled;
use crate::{
    app::{App, browsing, summaries::View},
    http::{Server, access::Right, params::Query},
};

/// Each period's value in the URL, and its name on the page.
const PERIODS: [(&str, &str); 4] =
    [("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days"), ("all", "All time")];
const DEFAULT_PERIOD: &str = "7d";
/// How many of the worst recent samples are shown.
const WORST: usize = 6;

#[derive(Deserialize)]
pub(in crate::http) struct Choice {
    since: Option<String>,
}

/// Returns the view that the overview shows if no period is chosen.
pub(in crate::http) fn usual_view() -> View {
    view(DEFAULT_PERIOD)
}

fn view(period: &str) -> View {
    View { since: (period != "all").then(|| period.to_owned()), has_trend: true, ..View::default() }
}

pub(in crate::http) async fn overview(
    State(server): State<Arc<Server>>,
    Query(Choice { since }): Query<Choice>,
    headers: HeaderMap,
) -> Handled<Page> {
    let chosen =
        PERIODS.iter().map(|period| period.0).find(|period| Some(*period) == since.as_deref());
    let mut period = chosen.unwrap_or(DEFAULT_PERIOD);
    let mut summary = Box::pin(server.served.summaries.if_ready(&view(period))).await?;
    // Samples from a file keep their own times, which may be long ago. So if the default period is
    // empty, show all time.
    if chosen.is_none()
        && summary.as_ref().is_some_and(|(it, _)| it.rows.iter().all(|row| row.figures.n == 0))
    {
        period = "all";
        summary = Box::pin(server.served.summaries.if_ready(&view(period))).await?;
    }
    let app = server.app();
    let budgets = browsing::budgets(&app).await?;
    let may_read = server.access.allows(Right::Read, &headers);
    let health = health::section(&server, may_read).await?;
    let money = money::section(&app, &budgets, &app.config.budgets).await?;
    let worst = match may_read {
        true => worst(&app).await?,
        false => empty(
            "Samples need a token",
            html! { a href="/samples" { "Sign in" } ", with the token as the password." },
        ),
    };
    let periods = PERIODS.map(|(own, caption)| Tab {
        url: link("/", &[("since", own)]),
        caption,
        is_current: own == period,
    });
    let body = html! {
        div.heading { h1 { "Overview" } (tabs("Period", periods)) }
        (health)
        h2 { "Quality" @if period != "all" { " " span.quiet { "against the period before" } } }
        @match &summary {
            None => {
                meta http-equiv="refresh" content="2";
                (empty("Adding up the scores", html! { "The store is large, so the first look takes a moment." }))
            }
            Some((summary, age)) => {
                @let scored = Vec::from_iter(summary.rows.iter().filter(|row| row.figures.n > 0 || row.figures.unscored_share > 0.0));
                @if scored.is_empty() && period == "all" {
                    (empty("Nothing has been scored yet", html! {
                        "Send traces to " code { "juror serve" } ", or run " code { "juror score samples.jsonl" } " on the same store."
                    }))
                } @else if scored.is_empty() {
                    (empty("No scores in this period", html! { a href="/?since=all" { "Show all time" } }))
                }
                div.cards { @for rows in scored.chunk_by(|a, b| a.key.rubric == b.key.rubric) { (card::of(rows, period)) } }
                @if age.as_secs() >= 10 { p.quiet { "The scores were read " (age.as_secs()) " seconds ago." } }
            }
        }
        h2 { "Money" }
        (money)
        h2 { "Worst recent samples" }
        (worst)
    };
    Ok(layout::page("Overview", "/", body))
}

async fn worst(app: &App) -> Result<Markup> {
    let source = browsing::stored_rubrics(app).await?;
    let shown = browsing::worst_recent(app, &source, WORST).await?;
    Ok(match shown.is_empty() {
        true => html! { p.quiet { "No recent score is below the top of its scale." } },
        false => results::list(&shown, &source),
    })
}
