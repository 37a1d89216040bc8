//! Is quality up or down, is the money lasting, and is anything broken.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};
use juror_core::{Lane, Score, Status, stats::Corrected};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    chart::{Line, Point, chart},
    health,
    layout::{self, Page, empty, link, tabs},
    money, results,
};
use crate::{
    analysis::{ResultSource, SummaryRow, Trend},
    app::{self, results::Listed, summaries::View},
    http::{Server, access::Right, params::Query},
    model::{Result, counted},
    report::{figure, interval, percent},
    store::{Order, ResultQuery},
};

const PERIODS: [(&str, &str); 4] =
    [("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days"), ("all", "All time")];
const USUAL: &str = "7d";
/// The worst samples are among so many of the latest results.
const LATEST: usize = 500;
const WORST: usize = 6;

#[derive(Deserialize)]
pub(in crate::http) struct Choice {
    since: Option<String>,
}

pub(in crate::http) fn usual_view() -> View {
    view(USUAL)
}

fn view(period: &str) -> View {
    View { since: (period != "all").then(|| period.to_owned()), has_trend: true, ..View::default() }
}

pub(in crate::http) async fn overview(
    State(server): State<Arc<Server>>,
    Query(Choice { since }): Query<Choice>,
    headers: HeaderMap,
) -> Result<Page> {
    let chosen =
        PERIODS.iter().map(|period| period.0).find(|period| Some(*period) == since.as_deref());
    let mut period = chosen.unwrap_or(USUAL);
    let mut summary = Box::pin(server.summaries.if_ready(&view(period))).await?;
    // Samples from a file keep their own times.
    if chosen.is_none()
        && summary.as_ref().is_some_and(|(it, _)| it.rows.iter().all(|row| row.n == 0))
    {
        period = "all";
        summary = Box::pin(server.summaries.if_ready(&view(period))).await?;
    }
    let (store, all) = (&server.status.store, (ResultQuery::default(), None));
    let (mut latest, _) =
        app::results::page(&server.app(), all, (Order::Newest, None), LATEST, false).await?;
    latest.retain(|it| it.result.lane != Lane::Shadow);
    let budgets = store.ledger.peek(&server.app().config.budgets).await?;
    let may_read = server.access.allows(Right::Read, &headers);
    let health = health::section(&server, may_read).await?;
    let money = money::section(store, &budgets, &server.app().config.split_budgets).await?;
    let worst = match may_read {
        true => worst(&server, latest).await?,
        false => empty(
            "Samples need a token",
            html! { a href="/samples" { "Sign in" } ", with the token as the password." },
        ),
    };
    let periods = PERIODS.map(|(own, words)| (link("/", &[("since", own)]), words, own == period));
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
                @let scored = Vec::from_iter(summary.rows.iter().filter(|row| row.n > 0));
                @if scored.is_empty() && period == "all" {
                    (empty("Nothing has been scored yet", html! {
                        "Send traces to " code { "juror serve" } ", or run " code { "juror score samples.jsonl" } " on the same store."
                    }))
                } @else if scored.is_empty() {
                    (empty("No scores in this period", html! { a href="/?since=all" { "Show all time" } }))
                }
                div.cards { @for rows in scored.chunk_by(|a, b| a.key.rubric == b.key.rubric) { (card(rows, period)) } }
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

/// One rubric. Its figures are those of the newest version that is no candidate, on its main model.
fn card(rows: &[&SummaryRow], period: &str) -> Markup {
    let rank = |row: &&&SummaryRow| {
        (row.meaning.is_some_and(|it| !it.is_candidate), row.key.version, row.n)
    };
    let Some((row, meaning)) =
        rows.iter().max_by_key(rank).and_then(|row| Some((row, row.meaning?)))
    else {
        return html! {};
    };
    let (name, version) =
        (row.key.rubric.as_deref().unwrap_or_default(), row.key.rubric_id().to_string());
    let (scale, since) = (meaning.scale, if period == "all" { "" } else { period });
    let alike =
        Vec::from_iter(rows.iter().filter(|it| it.meaning.is_some_and(|it| it.scale == scale)));
    let points = Trend::points(&Vec::from_iter(alike.iter().map(|row| &row.trend)));
    let line = |(own, points): (&&SummaryRow, Vec<_>)| {
        let version = own.key.rubric_id().to_string();
        let point = |it: crate::analysis::TrendPoint| {
            let query = [
                ("rubric", &*version),
                ("since", &it.since.to_string()),
                ("until", &it.until.to_string()),
            ];
            let words = format!(
                "{} from {} UTC, mean {:.3}",
                counted(it.n, "sample"),
                it.since.strftime("%b %-d, %R"),
                it.mean
            );
            Point { at: it.since, value: it.mean, link: Some((link("/results", &query), words)) }
        };
        let name = format!("{version} {}", own.key.model.as_deref().unwrap_or_default());
        Line { name, is_guide: false, points: points.into_iter().map(point).collect() }
    };
    let lines = Vec::from_iter(alike.into_iter().zip(points).map(line));
    let review = link("/review", &[("rubric", name)]);
    html! {
        article.card {
            div.heading {
                h3 { a href=(link("/rubric", &[("name", name)])) { (name) } " " span.quiet { (meaning.role) } }
                @match row.trend.change.and_then(|it| Some((it.difference?, it))) {
                    Some((by, it)) if it.is_significant_rise() => span.pill.good { "▲ up " (figure(Some(by))) },
                    Some((by, it)) if it.is_significant() => span.pill.bad { "▼ down " (figure(Some(-by))) },
                    Some(_) => span.pill { "No clear change" },
                    None => {}
                }
            }
            dl.figures {
                div { dt { "The judge" } dd.big { (figure(row.mean)) } dd.quiet { (interval(row.interval)) } }
                div.corrected {
                    dt { "Corrected by labels" }
                    @if let Some(it) = row.readings.corrected {
                        dd.big { (figure(Some(it.mean))) }
                        dd.quiet { (interval(Some([it.low, it.high]))) " · " a href=(review) { (it.labels) " labels" } }
                    } @else {
                        dd.big.quiet { "–" }
                        dd { a href=(review) { "Label " (row.readings.labels_needed.unwrap_or(Corrected::LEAST_LABELS)) " more" } }
                    }
                }
            }
            (chart(&format!("Mean of {name}"), &lines, [scale.min.0, scale.max.0]))
            @for (label, share) in &row.readings.shares.shares {
                a.share href=(link("/results", &[("rubric", &version), ("label", label), ("since", since)])) {
                    span { (label) } progress value=(share) {} span { (percent(*share)) }
                }
            }
            p.quiet {
                a href=(link("/results", &[("rubric", &version), ("since", since)])) { (counted(row.n, "score")) }
                " by " (version)
                @if let Some(rate) = row.readings.shares.flip_rate { " · " (percent(rate)) " flipped" }
                @for (count, status, words) in [(row.errors, "error", "failed"), (row.skipped, "skipped", "skipped")] {
                    @if count > 0 {
                        " · " a href=(link("/results", &[("rubric", name), ("status", status), ("since", since)])) { (count) " " (words) }
                    }
                }
            }
        }
    }
}

async fn worst(server: &Server, latest: Vec<Listed>) -> Result<Markup> {
    let (store, source) = (&server.status.store, ResultSource::of(&server.status.store).await?);
    let share = |it: &Listed| {
        let score: Score = it.result.score.filter(|_| it.result.status == Status::Scored)?;
        Some(source.rubric(&it.result.rubric).ok()?.scale().normalise(score).0)
            .filter(|share| *share < 1.0)
    };
    let mut low = Vec::from_iter(latest.into_iter().filter_map(|it| Some((share(&it)?, it))));
    low.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut shown = Vec::new();
    for (_, listed) in low.into_iter().take(WORST) {
        shown.push(Listed { job: store.records.job_of(&listed.result.id).await?, ..listed });
    }
    Ok(match shown.is_empty() {
        true => html! { p.quiet { "No recent score is below the top of its scale." } },
        false => results::list(&shown, &source),
    })
}
