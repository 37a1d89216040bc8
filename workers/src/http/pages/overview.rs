//! The overview: whether quality is up or down and why, whether the money lasts, and whether
//! anything is broken.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};
use juror_analysis::{ResultSource, Summary, SummaryRow};
use juror_base::model::{Error, Result};
use juror_core::RubricRef;
use juror_store::ResultQuery;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    card::{self, Events},
    health,
    layout::{self, Page, empty},
    money, results,
    scope::{self, ALL_TIME, Scope},
};
use crate::{
    app::{App, browsing, summaries::View},
    http::{Server, access::Right, error::Handled, params::Query},
};

/// How many of the worst recent samples are shown.
const WORST: usize = 6;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::http) struct Choice {
    since: Option<String>,
    #[serde(default)]
    tag: Vec<String>,
    #[serde(default)]
    slice: Vec<String>,
}

/// Returns the view that the overview shows if no period is chosen.
pub(in crate::http) fn usual_view() -> View {
    Scope::usual().view()
}

/// Returns the scope's summary with its age, or `None` while a large store is being added up.
///
/// Samples from a file keep their own times, which may be long ago. So if no row that `is_wanted` has
/// a score in the default period, the scope becomes all time.
pub(super) async fn summary_of(
    server: &Server,
    scope: &mut Scope,
    is_wanted: impl Fn(&SummaryRow) -> bool,
) -> Result<Option<(Summary, std::time::Duration)>> {
    let summary = Box::pin(server.served.summaries.if_ready(&scope.view())).await?;
    let is_empty = |it: &Summary| !it.rows.iter().any(|row| is_wanted(row) && row.figures.n > 0);
    if !scope.has_default_period || !summary.as_ref().is_some_and(|(it, _)| is_empty(it)) {
        return Ok(summary);
    }
    scope.period = ALL_TIME.to_owned();
    Box::pin(server.served.summaries.if_ready(&scope.view())).await
}

/// Renders what stands in for figures that are being added up. The page then loads again.
pub(super) fn adding_up() -> Markup {
    html! {
        meta http-equiv="refresh" content="2";
        (empty("Adding up the scores", html! { "The store is large, so the first look takes a moment." }))
    }
}

pub(in crate::http) async fn overview(
    State(server): State<Arc<Server>>,
    Query(Choice { since, tag, slice }): Query<Choice>,
    headers: HeaderMap,
) -> Handled<Page> {
    let mut scope = Scope::new(since, &tag, &slice)?;
    // Trying values as a filter would show which customers exist.
    let may_read = server.access.allows(Right::Read, &headers);
    if scope.is_filtered() && !may_read {
        return Err(Error::invalid("a filter needs a token; sign in at /samples").into());
    }
    let path = if may_read && server.access.has_tokens() { "/samples" } else { "/" };
    let summary = summary_of(&server, &mut scope, |_| true).await?;

    let app = server.app();
    let source = browsing::stored_rubrics(&app).await?;
    let events = Events::read(&app, may_read).await?;
    let health = Box::pin(health::read(&server, &events, &headers)).await?;
    let money = Box::pin(money::section(&app)).await?;
    let (filter, worst) = match may_read {
        true => {
            let offered = scope::tag_choices(&source.recent_tags(None).await?, "tag:");
            (scope.filter(path, &[], &offered), Box::pin(worst(&app, &scope, &source)).await?)
        }
        false => {
            let advice =
                html! { a href="/samples" { "Sign in" } ", with the token as the password." };
            (html! {}, empty("Samples need a token", advice))
        }
    };

    let body = html! {
        div.heading { h1 { "Overview" } (scope.period_tabs(path, &[])) }
        (health.problems)
        div.heading.section {
            h2 { "Quality" @if scope.period != ALL_TIME { " " span.quiet { "against the period before" } } }
            (filter)
        }
        @match &summary {
            None => (adding_up()),
            Some((summary, age)) => {
                (cards(summary, &scope, &events, &source))
                @if age.as_secs() >= 10 { p.quiet { "The scores were read " (age.as_secs()) " seconds ago." } }
            }
        }
        h2 { "Money" }
        (money)
        h2 { "Worst recent samples" }
        (worst)
        (health.fleet)
    };
    Ok(layout::page("Overview", "/", body))
}

/// Renders a card for each rubric, with those under an alarm first and those with no scores last.
/// A follower's verdicts are on the page of the rubric that it follows.
fn cards(summary: &Summary, scope: &Scope, events: &Events, source: &ResultSource) -> Markup {
    let is_a_follower = |row: &SummaryRow| {
        let reference =
            RubricRef { name: row.key.rubric.clone().unwrap_or_default(), version: None };
        source.current(&reference).is_ok_and(|it| it.follows().is_some() && !it.has_scores())
    };
    let has_traffic = |row: &&SummaryRow| row.figures.n > 0 || row.figures.unscored_share > 0.0;
    let rows =
        Vec::from_iter(summary.rows.iter().filter(has_traffic).filter(|it| !is_a_follower(it)));
    let mut by_rubric = Vec::from_iter(rows.chunk_by(|a, b| a.key.rubric == b.key.rubric));
    by_rubric.sort_by_key(|rows| {
        let name = rows[0].key.rubric.as_deref().unwrap_or_default();
        (events.open_score_drop(name).is_none(), rows[0].meaning.is_none_or(|it| !it.has_scores))
    });
    html! {
        @if rows.is_empty() && scope.is_filtered() {
            (empty("No scores in these slices", html! { "Remove one, or choose a longer period." }))
        } @else if rows.is_empty() && scope.period == ALL_TIME {
            (empty("Nothing has been scored yet", html! {
                "Send traces to " code { "juror serve" } ", or run " code { "juror score samples.jsonl" } " on the same store."
            }))
        } @else if rows.is_empty() {
            (empty("No scores in this period", html! { a href="/?since=all" { "Show all time" } }))
        }
        div.cards.wide { @for rows in by_rubric { (card::of(rows, scope, events, card::Size::Half)) } }
    }
}

async fn worst(app: &App, scope: &Scope, source: &ResultSource) -> Result<Markup> {
    let query = ResultQuery { slices: scope.slices().to_vec(), ..ResultQuery::default() };
    let shown = browsing::worst_recent(app, query, source, WORST).await?;
    Ok(match shown.is_empty() {
        true => html! { p.quiet { "No recent score is below the top of its scale." } },
        false => results::list(shown.chunks(1), source),
    })
}
